"""For formats that fix what their numbers mean: records with the standard columns.

Some also state the grid that their boxes were drawn on, which a volume's must then match.
"""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np

from roicrop.boxes.box_file import BoxFile
from roicrop.boxes.box_table import BoxTable, ReadingOption, empty_table
from roicrop.boxes.tabular.cells import as_text, cells_from_records
from roicrop.boxes.tabular.cells_to_boxes import boxes_from_cells
from roicrop.errors import BoxFileError
from roicrop.frozen import frozen
from roicrop.geometry.arrays import Floats
from roicrop.options.column_roles import NUMERIC, role_of
from roicrop.runtime.faults import Fault, FaultKind
from roicrop.volumes.volume import Header

# These forgive numbers that were rounded, or stored as float32.
_SAME_SPACING = 0.005  # of the spacing
_SAME_ORIGIN = 0.1  # of the smallest spacing
_SAME_DIRECTION = 0.02


@frozen
class StatedGrid:
    """Along i, j, k, and in LPS. What the file does not state is empty, or a size of 0."""

    shape: tuple[float, ...] = ()  # two numbers for a picture
    spacing_mm: tuple[float, ...] = ()
    origin_mm: tuple[float, ...] = ()
    direction: tuple[float, ...] = ()  # a 3 x 3 matrix by rows, with the axes in its columns

    def difference(self, header: Header) -> tuple[str, str, str] | None:
        """Return the first thing that differs, with its stated value and the volume's."""
        grid = header.grid
        shape = grid.shape[: len(self.shape)]
        if any(stated not in (0, own) for stated, own in zip(self.shape, shape, strict=True)):
            return "size", _listed(self.shape, " x "), _listed(shape, " x ")

        spacing, origin = grid.spacing_mm, grid.voxel_to_world[:3, 3]
        checks: list[tuple[str, tuple[float, ...], Floats, Floats | float]] = [
            ("spacing", self.spacing_mm, spacing, _SAME_SPACING * spacing)
        ]
        if header.oriented:
            checks.append(("origin (LPS)", self.origin_mm, origin, _SAME_ORIGIN * spacing.min()))
        # Programs square up a sheared volume's axes in different ways.
        if header.oriented and not grid.is_sheared:
            checks.append(("direction", self.direction, grid.axes.ravel(), _SAME_DIRECTION))
        for what, stated, own, allowed in checks:
            if stated and not (np.abs(stated - own) <= allowed).all():
                return what, _listed(stated, ", "), _listed(own, ", ")
        return None


def _listed(values: Iterable[float], separator: str) -> str:
    return separator.join(f"{value + 0.0:g}" for value in values)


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
    takes: tuple[ReadingOption, ...] = (),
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
        ReadingOption.COLUMNS: options.columns,
        ReadingOption.LAYOUT: options.layout,
        ReadingOption.ONE_BASED: options.one_based,
        ReadingOption.INCLUSIVE_END: options.inclusive_end,
        ReadingOption.MIRROR: options.mirror,
        ReadingOption.DRAWN_ON: options.drawn_on,
    }
    refused = frozenset([ReadingOption.COLUMNS] if user_says_meaning else meaning.keys() - takes)
    if given := [option for option, value in meaning.items() if value and option in refused]:
        raise BoxFileError(
            f"{path} is {title}, which says what its numbers mean.", f"Leave {given[0]} out."
        )

    if set(NUMERIC) & set(cells.names):
        columns = {"volume": "volume" if "volume" in cells.names else ""}
        table = boxes_from_cells(cells, replace(options, columns=columns, layout=None), space)
    else:
        table = empty_table(path, cells.rows)
        table.how_read.summary = f"{title}: no boxes"
    table.kept[dropped] = table.chosen[dropped] = False
    table.warning[list(warnings)] = list(warnings.values())
    table.stated_grid = np.array(grids, object) if any(grids) else None
    table.order_unstated[:] = user_says_meaning
    table.how_read.refuses = refused
    return table
