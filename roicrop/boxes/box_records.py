"""For formats that fix what their numbers mean: records with the standard column names."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from roicrop.boxes.box_file import BoxFile
from roicrop.boxes.box_table import BoxTable, empty_table
from roicrop.boxes.stated_grid import StatedGrid
from roicrop.boxes.tabular.cells import as_text, cells_from_records
from roicrop.boxes.tabular.cells_to_boxes import boxes_from_cells
from roicrop.errors import BoxFileError
from roicrop.options.column_roles import NUMERIC, role_of
from roicrop.runtime.faults import Fault, FaultKind


@dataclass(slots=True)
class BoxRecord:
    """One box, as the cells of a row in a plain table."""

    cells: dict[str, Any] = field(default_factory=dict)
    row: int | None = None  # as an editor numbers it; by default, records count from 1
    fault: Fault | None = None
    kept: bool = True  # False where a filter drops the box
    stated_grid: StatedGrid | None = None
    warning: str = ""  # or, for a record without numbers, the sentence that says why it is skipped

    def set_numbers(self, roles: tuple[str, ...], values: Any) -> None:
        """Give each role its number from a list. A list of another length fails the row."""
        if not isinstance(values, list) or len(values) != len(roles):
            found = as_text(values)[:80] or "Nothing"
            message = f"{found} stands where {len(roles)} numbers should."
            self.fault, values = Fault(message, FaultKind.NOT_A_NUMBER), [0] * len(roles)
        self.cells.update(zip(roles, values, strict=True))


def expect(path: Path, holds: object, title: str, what: str) -> None:
    if not holds:
        raise BoxFileError(
            f"{path} is not valid {title}: it should have {what}.",
            "Save it again, or check --preset.",
        )


def fields_to_carry(item: dict[str, Any], but: set[str]) -> dict[str, Any]:
    """Return an object's single values. A name that has a role, such as x, becomes source_x."""
    return {
        f"source_{name}" if role_of(name) or name == "volume" else name: value
        for name, value in item.items()
        if name not in but and not isinstance(value, list | dict)
    }


def boxes_from_records(
    file: BoxFile,
    title: str,
    records: Iterable[BoxRecord],
    space: str | None = None,
    *,
    user_says_meaning: bool = False,
    takes: tuple[str, ...] = (),
) -> BoxTable:
    """With `user_says_meaning`, options such as `--one-based` apply as they do to a plain table.

    Without it, only those in `takes` do.
    """
    path, options = file.path, file.options
    faults: dict[int, Fault] = {}
    dropped: list[int] = []
    warnings: dict[int, str] = {}
    grids: list[StatedGrid | None] = []

    def numbered() -> Iterator[tuple[int, dict[str, Any]]]:
        for index, record in enumerate(records):
            if record.fault:
                faults[index] = record.fault
            if record.warning:
                warnings[index] = record.warning
            if not record.kept:
                dropped.append(index)
            grids.append(record.stated_grid)
            yield record.row or index + 1, record.cells

    if space == "voxel" and options.space not in (None, "voxel"):
        raise BoxFileError(f"{path} is {title}, which has its own space.", "Leave --space out.")
    file.release()  # `records` holds what it still needs
    cells = cells_from_records(path, title, numbered())
    cells.faults = faults
    meaning = {
        "--columns": options.columns,
        "--layout": options.layout,
        "--one-based": options.one_based,
        "--inclusive-end": options.inclusive_end,
        "--mirror": options.mirror,
        "--drawn-on": options.drawn_on,
    }
    refused = frozenset(["--columns"] if user_says_meaning else meaning.keys() - takes)
    if given := [option for option, value in meaning.items() if value and option in refused]:
        raise BoxFileError(
            f"{path} is {title}, which says what its numbers mean.", f"Leave {given[0]} out."
        )

    if set(NUMERIC) & set(cells.names):
        columns = {"volume": "volume" if "volume" in cells.names else ""}
        table = boxes_from_cells(cells, replace(options, columns=columns, layout=None), space)
    else:
        table = empty_table(path, cells.rows)
        table.reading = f"{title}: no boxes"
    table.kept[dropped] = table.chosen[dropped] = False
    table.warning[list(warnings)] = list(warnings.values())
    table.stated_grid = np.array(grids, object) if any(grids) else None
    table.order_unstated[:] = user_says_meaning
    table.refuses = refused
    return table
