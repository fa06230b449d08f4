"""The given boxes as `convert` writes them, for `--table` and for the page to save."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roicrop.boxes.box_table import PATCH_COLUMNS, BoxTable, Shape, Space, Texts
from roicrop.boxes.tabular.cells_to_boxes import UNCONVERTED
from roicrop.commands.convert.box_writers import Columns, columns_of
from roicrop.commands.convert.other_spaces import Restated
from roicrop.diagnosis.alternatives import undo_counting
from roicrop.geometry.arrays import Bools
from roicrop.options.column_roles import NUMERIC, plain_name
from roicrop.planning.matching import Group
from roicrop.planning.placement import place
from roicrop.planning.plan import Plan
from roicrop.runtime.faults import FaultKind
from roicrop.tally import Notice, Notices
from roicrop.volumes.volume import Header

FINDINGS, ODD, WHY = "roicrop_findings", "roicrop_odd", "roicrop_why"
MARK, NOTE = "review", "review_note"

_WRITTEN_LAST = {plain_name(name) for name in (FINDINGS, ODD, WHY, MARK, NOTE)}


def marks_of(table: BoxTable) -> dict[str, Texts]:
    """Return those of the two columns of marks that the boxes came with."""
    by_name = {plain_name(name): cells for name, cells in table.carried.items()}
    return {name: by_name[plain_name(name)] for name in (MARK, NOTE) if plain_name(name) in by_name}


def box_columns(plan: Plan, headers: dict[Group, Header]) -> tuple[Columns, list[str]]:
    """Return the columns that serve as BOXES, and warnings about them.

    `headers` has those of the volumes' headers that are read already.
    """
    plan, known = plan.given, {group.source: header for group, header in headers.items()}
    headers = {g: known[g.source] for g in plan.matches.groups if g.source in known}
    headers |= plan.headers_of([group for group in plan.matches.groups if group not in headers])
    restated, noted = Restated(plan), Notices()
    for group, header in headers.items():
        rows = plan.table.take(group.rows)
        boxes = place(rows, header, plan.options.patch, group.source.name)
        for note, applies in restated.add(group, rows, boxes, header, Space.LPS).items():
            if len(some := group.rows[applies & (rows.fault == "")]):
                noted.add(Notice(note.message, len(some), plan.matches.ids[some[0]]))

    table = restated.table
    table.carried = {
        name: cells
        for name, cells in table.carried.items()
        if plain_name(name) not in _WRITTEN_LAST
        and not (name in PATCH_COLUMNS and name in table.added_columns)
    }
    warnings = [one.line(f"in the table, {one.id}") for one in noted.in_order()]
    left = ~restated.done & (table.shape != Shape.NONE)
    return _with_rows_as_they_were(table, left, plan), warnings


def _with_rows_as_they_were(table: BoxTable, rows: Bools, plan: Plan) -> Columns:
    """`rows` could not be placed, and so have only the numbers that they were read with."""
    own = table.take(rows)
    undo_counting(own, plan.options.reading)
    table.center[rows], table.size[rows], table.slice[rows] = own.center, own.size, own.slice
    failed = {} if table.failed_cells is None else dict(enumerate(table.failed_cells.tolist()))
    failed = {row: cells for row, cells in failed.items() if cells}
    shapes, flat = table.shape.copy(), table.flat.copy()
    shapes[list(failed)], flat[list(failed)] = Shape.NONE, False
    columns = columns_of(replace(table, shape=shapes, flat=flat))
    if not rows.any():
        return columns

    cells: dict[str, NDArray[Any]] = defaultdict(lambda: np.full(len(table), np.nan, object))
    cells |= {name: column.astype(object) for name, column in columns.cells.items()}
    for row, said in failed.items():
        cells["space"][row] = Space(table.space[row]).name.lower() if table.space[row] else ""
        for role, cell in said.items():
            cells[role][row] = cell
    cells["space"][rows & _could_be_misread(plan, failed)] += f" {UNCONVERTED}"
    first = ["volume", "id", *(role for role in NUMERIC if role in cells)]
    return Columns({name: cells[name] for name in (*first, *cells)}, columns.indices)


def _could_be_misread(plan: Plan, failed: dict[int, dict[str, float | str]]) -> Bools:
    """Mark the rows whose cells alone would give another box than was meant, or hide a fault."""
    table, reading = plan.table, plan.options.reading
    counts_voxels = ~np.isin(table.space, (Space.LPS, Space.RAS)) | table.flat
    needs_options = counts_voxels & bool(
        reading.one_based or reading.inclusive_end or reading.mirror or reading.drawn_on
    )
    if table.stated_grid is not None:
        needs_options |= table.stated_grid.astype(bool)
    fails_again = plan.matches.without_volume.copy()
    for row, said in failed.items():
        in_a_cell = table.fault_kind[row] in (FaultKind.NOT_A_NUMBER, FaultKind.UNKNOWN_SPACE)
        fails_again[row] = in_a_cell and any(isinstance(cell, str) for cell in said.values())
    doubtful: Bools = needs_options | ((table.fault != "") & ~fails_again)
    return doubtful
