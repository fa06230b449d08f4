"""What the sampler takes from the boxes' columns: which rows it wants, their labels and kinds."""

from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roicrop.boxes.box_table import KIND, Texts
from roicrop.boxes.tabular.cells import Cells
from roicrop.errors import OptionError
from roicrop.geometry.arrays import Bools, Ints
from roicrop.planning.for_store import manifest_rows
from roicrop.planning.more_rows.boxless_rows import is_boxless_scan
from roicrop.planning.plan import Plan
from roicrop.planning.randomness.anywhere_rows import columns_of_boxes
from roicrop.training.columns import Column, column_of, label_needs_box, name_of, passing


@dataclass(frozen=True, eq=False)
class BoxLabels:
    """The arrays have an entry for each row of the plan's table."""

    wanted: Bools
    kinds: Ints  # numbers the values of `balance`; all 0 without it
    label: Column | None
    boxes: Bools  # False for a row that has failed or is skipped
    warnings: list[str]

    @property
    def classes(self) -> list[str]:
        return self.label.classes if self.label else []

    def values(self, rows: Ints) -> NDArray[Any] | None:
        return self.label.of(rows, self.boxes) if self.label else None


def labels_patches(plan: Plan, labels: BoxLabels) -> bool:
    """Whether `label` holds for every patch. If not, it must be for the boxes in each."""
    if not (labels.label and plan.options.more.anywhere):
        return True
    titles = manifest_rows(plan).carried_names
    name = name_of(labels.label.cells, labels.label.name, "label")
    if name == KIND:
        raise OptionError(
            f"label={KIND!r} is no class: a patch that lies anywhere may hold a box too.",
            "Use all_boxes, and count the boxes in each patch.",
        )
    if name not in (titles[column] for column in columns_of_boxes(plan)):
        return True
    if not plan.options.all_boxes:
        raise label_needs_box(labels.label.name)
    return False


def label_boxes(
    plan: Plan,
    where: tuple[str, ...],
    label: str | None,
    negative_label: str | None,
    balance: str | None,
) -> BoxLabels:
    count, path = len(plan.table), Path(str(plan.options.boxes or "The boxes"))
    columns = manifest_rows(plan).box_columns(np.arange(count))
    wanted, warnings = passing(_cells(path, columns), where)

    # The classes are taken before `where`, so that the parts of one table agree on them.
    filtered = plan.matches.filtered_cells
    cells = _cells(
        path, {name: _with_filtered(filtered, name, own) for name, own in columns.items()}
    )
    column = None
    if label is not None:
        column = column_of(_of_boxes_only(plan, cells), label, "label", negative_label)
    kinds = np.zeros(count, np.int64)
    if balance is not None:
        by = column_of(cells, balance, "balance", negative_label if balance == label else None)
        # Negatives without a value are a kind of their own, whatever values the boxes have.
        kinds = np.unique(np.where(by.unlabelled, -np.inf, by.values), return_inverse=True)[1]
    boxes = np.arange(len(cells.rows)) < count
    boxes[plan.matches.settled_rows()] = False
    return BoxLabels(wanted, kinds[:count], column, boxes, warnings)


def _of_boxes_only(plan: Plan, cells: Cells) -> Cells:
    """Give scans without a box the first row's cells of a box, so that they bring no class."""
    if not len(scans := np.flatnonzero(is_boxless_scan(plan.table))):
        return cells
    titles, rows = manifest_rows(plan).carried_names, np.arange(len(cells.rows))
    of_boxes, rows[scans] = {titles[name] for name in columns_of_boxes(plan)}, 0
    pairs = zip(cells.names, cells.columns, strict=True)
    return replace(cells, columns=[own[rows] if name in of_boxes else own for name, own in pairs])


def _with_filtered(filtered: dict[str, Texts], name: str, own: Texts) -> Texts:
    """Filtered rows lack the columns that the plan adds, and must bring no class of their own."""
    return np.concatenate([own, filtered.get(name, np.resize(own[:1], len(filtered["volume"])))])


def _cells(path: Path, columns: dict[str, Texts]) -> Cells:
    rows = np.arange(len(columns["id"])) + 1
    return Cells(path, "CSV", list(columns), list(columns.values()), rows)
