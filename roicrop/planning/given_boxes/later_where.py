"""`--where` on what a box file lacks: a row's `volume` and `id`, and the columns of `--join`."""

from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from roicrop.boxes.box_table import BoxTable, texts
from roicrop.boxes.tabular.cells import Cells
from roicrop.boxes.tabular.roles import listing
from roicrop.boxes.tabular.where import apply_where, where_notes
from roicrop.errors import BoxFileError
from roicrop.options.column_roles import plain_name
from roicrop.options.parsers import parse_clause
from roicrop.planning.matching import identify
from roicrop.runtime.faults import Note
from roicrop.volumes.discovery.catalog import Catalog
from roicrop.volumes.source import Source

if TYPE_CHECKING:
    from roicrop.planning.joining.join import Join

_ROLES = {"volume": 0, "id": 1}


def apply_untested(
    table: BoxTable, sources: list[Source] | None, catalog: Catalog, join: "Join | None" = None
) -> list[Note]:
    """Filter by the table's `untested` clauses, and return warnings. `sources` are as for `match`.

    A row without a partner passes those on joined columns, so that its fault shows.
    """
    of_rows = tuple(c for c in table.how_read.untested if plain_name(parse_clause(c)[0]) in _ROLES)
    joined = tuple(clause for clause in table.how_read.untested if clause not in of_rows)
    for clause in joined:
        if not (join and join.adds_column_of(clause)):
            error = table.how_read.untested[clause]
            more = f" --join adds: {listing(join.cells.names)}." if join else ""
            raise BoxFileError(error.message, f"{error.hint}{more}")
    notes: list[Note] = []
    if of_rows:
        rows = identify(table, catalog, sources)
        columns = [texts(rows.names)[rows.owner], rows.ids]
        cells = Cells(Path("BOXES"), "CSV", list(_ROLES), columns, table.row)
        kept, misses = apply_where(cells, of_rows, _ROLES)
        table.kept &= kept
        notes += where_notes([misses])
    if join and joined:
        judged = np.flatnonzero(join.rows >= 0)
        columns = [table.carried[name][judged] for name in join.cells.names]
        cells = replace(join.cells, columns=columns, rows=join.cells.rows[join.rows[judged]])
        kept, misses = apply_where(cells, joined, {})
        table.kept[judged] &= kept
        notes += where_notes([misses] if len(judged) else [])
    return notes
