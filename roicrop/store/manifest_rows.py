"""An outcome as a row of the manifest."""

import math
import operator
import re
from collections.abc import Callable
from functools import cached_property

import numpy as np

from roicrop.boxes.box_table import TEXT, Texts
from roicrop.frozen import frozen
from roicrop.geometry.arrays import Ints
from roicrop.outcomes import Outcome, Placement
from roicrop.records.manifest import (
    AFTER_IMAGES,
    KEY,
    PLACEMENT,
    Row,
    format_float,
    format_numbers,
    path_columns,
)


@frozen(eq=False)
class ManifestRows:
    """What is known of a run's rows before any is cut. Each array has an item for each row."""

    columns: list[str]
    image_columns: list[str]
    carried_names: dict[str, str]  # what the manifest calls each of the boxes' own columns
    ids: Texts
    volumes: Texts
    box_files: Texts
    box_rows: Ints  # 0 where no row of a file gave the box
    keys: Texts  # the cells of `roicrop_key`
    # These two are worked out only when they are needed.
    read_carried: Callable[[], list[Texts]]
    notes_of: Callable[[int], list[str]]

    @cached_property
    def _carried(self) -> list[Texts]:
        return self.read_carried()

    @cached_property
    def _path_columns(self) -> list[str]:
        return path_columns(self.columns)

    def _source_cells(self, index: int) -> list[str]:
        row = self.box_rows[index]
        return [self.volumes[index], self.box_files[index], str(row) if row else ""]

    def of_box(self, index: int) -> Row:
        """Return a row's cells that say where its box is from, and those that it carries."""
        carried = zip(self.carried_names.values(), self._carried, strict=True)
        source = zip(AFTER_IMAGES, self._source_cells(index), strict=True)
        return dict(source) | {name: column[index] for name, column in carried}

    def box_columns(self, indices: Ints) -> dict[str, Texts]:
        """Return, for many rows at once, the columns that come from the box and not its patch."""
        rows = self.box_rows[indices]
        columns = {
            "id": self.ids[indices],
            "volume": self.volumes[indices],
            "box_file": self.box_files[indices],
            "row": np.where(rows == 0, "", rows.astype(TEXT)),
        }
        names, own = [*self.carried_names.values(), KEY], [*self._carried, self.keys]
        return columns | {name: cells[indices] for name, cells in zip(names, own, strict=True)}

    def cells(self, outcome: Outcome, paths: dict[str, str]) -> list[str]:
        return self._cells(outcome, paths, placement_cells(outcome.placement))

    def renewed(self, outcome: Outcome, earlier: Row) -> list[str]:
        """Return today's cells for a patch that an earlier attempt wrote and placed."""
        paths = {column: earlier[column] for column in self._path_columns}
        return self._cells(outcome, paths, [earlier[column] for column in PLACEMENT])

    def _cells(self, outcome: Outcome, paths: dict[str, str], placement: list[str]) -> list[str]:
        index = outcome.index
        notes = [*self.notes_of(index), *outcome.notes]
        message = outcome.fault.message if outcome.fault else "; ".join(filter(None, notes))
        if "\n" in message:
            message = re.sub(r"(:?)\n *", lambda match: ": " if match[1] else "; ", message)
        return [
            self.ids[index],
            outcome.status,
            message,
            *[paths.get(column, "") for column in self._path_columns],
            *self._source_cells(index),
            *placement,
            *[column[index] for column in self._carried],
            self.keys[index],
        ]


def placement_cells(placement: Placement | None) -> list[str]:
    """Return the cells from center_l to affine_ras."""
    if placement is None:
        return [""] * len(PLACEMENT)
    affine, size, inside, covered, box_in_patch, fill = placement
    # NumPy takes several times as long over so few numbers.
    left, back, up, last = affine.tolist()
    i, j, k = [(side - 1) / 2 for side in size.tolist()]
    center = [row[3] + (row[0] * i + row[1] * j + row[2] * k) for row in (left, back, up)]
    spacing = map(math.hypot, left[:3], back[:3], up[:3])
    return [
        *map(format_float, [*center, *spacing, inside, covered]),
        format_numbers(box_in_patch.tolist()),
        "" if inside == 1 else "edge" if fill is None else format_float(fill),
        format_numbers([*map(operator.neg, left + back), *up, *last]),  # from LPS to RAS
    ]
