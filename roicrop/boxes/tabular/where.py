"""`--where`: the rows that pass one comparison. The clause is parsed, and never evaluated."""

import numpy as np

from roicrop.boxes.box_table import Miss
from roicrop.boxes.tabular.cells import Cells, read_numbers
from roicrop.boxes.tabular.roles import find_column
from roicrop.errors import BoxFileError
from roicrop.geometry.arrays import Bools
from roicrop.options.parsers import NUMBER, ORDERS, parse_clause
from roicrop.runtime.faults import Note, WarningKind

_LISTED = 30


def lacking_columns(
    cells: Cells, clauses: tuple[str, ...], roles: dict[str, int]
) -> dict[str, BoxFileError]:
    """Return the clauses that cannot be tested on these cells, each with the reason."""
    lacking = {}
    for clause in clauses:
        try:
            _column_of(cells, clause, roles)
        except BoxFileError as error:
            lacking[clause] = error.with_traceback(None)
    return lacking


def _column_of(cells: Cells, clause: str, roles: dict[str, int]) -> int:
    name = parse_clause(clause)[0]
    return roles[name] if name in roles else find_column(cells, name, "--where")


def apply_where(
    cells: Cells, clauses: tuple[str, ...], roles: dict[str, int]
) -> tuple[Bools, dict[str, Miss]]:
    """Return the rows that pass every clause, and if there are none, what each clause met."""
    columns = {clause: _column_of(cells, clause, roles) for clause in clauses}
    passing = {clause: _passing(cells, clause, n, roles) for clause, n in columns.items()}
    kept: Bools = np.all([np.ones(len(cells.rows), bool), *passing.values()], axis=0)
    if kept.any():
        return kept, {}
    return kept, {
        clause: Miss(bool(passing[clause].any()), set(np.strings.strip(cells.columns[n]).tolist()))
        for clause, n in columns.items()
    }


def where_notes(files: list[dict[str, Miss]]) -> tuple[Note, ...]:
    """Given each file's misses, say what the columns hold if no file has a row left."""
    if not files or not all(files):
        return ()
    clauses = [clause for clause in files[0] if all(clause in misses for misses in files)]
    hopeless = [c for c in clauses if not any(misses[c].keeps_some for misses in files)]
    together = "" if hopeless else " together with the other --where"
    notes = []
    for clause in hopeless or clauses:
        name, _, wanted = parse_clause(clause)
        values = set().union(*(misses[clause].values for misses in files))
        text = f"--where {clause!r} keeps no row{together}: {name} holds {_listed(values, wanted)}"
        notes.append(Note(text, WarningKind.NO_BOXES))
    return tuple(notes)


def _listed(values: set[str], wanted: str) -> str:
    """Of many values, show the least and greatest numbers, or the words most like `wanted`."""
    numeric = all(NUMBER.fullmatch(value) for value in values if value)
    shown = sorted(values, key=lambda v: (float(v or "-inf"), v)) if numeric else sorted(values)
    if len(shown) > _LISTED and numeric:
        shown = shown[: _LISTED // 2] + shown[-_LISTED // 2 :]
    elif len(shown) > _LISTED:
        start = wanted.strip("'\"").casefold()[:3]
        shown = sorted(shown, key=lambda value: not value.casefold().startswith(start))[:_LISTED]
    more = f" and {len(values) - len(shown):,} more" if len(shown) < len(values) else ""
    return ", ".join(repr(value[:60]) for value in shown) + more


def _passing(cells: Cells, clause: str, column: int, roles: dict[str, int]) -> Bools:
    name, comparison, value = parse_clause(clause)
    if comparison in ORDERS:
        numbers = read_numbers(cells, [column])[column]
        if numbers.bad.any():
            at = int(numbers.bad.argmax())
            raise BoxFileError(
                f"{cells.path}, row {cells.rows[at]}: {name} is {cells.columns[column][at]!r}, "
                f"which --where {clause!r} cannot compare.",
                "Make it a number, or leave it empty.",
            )
        kept: Bools = ORDERS[comparison](numbers.values, float(value))
        return kept

    quoted = len(value) > 1 and value[0] == value[-1] and value[0] in "'\""
    equal: Bools = np.strings.strip(cells.columns[column]) == (value[1:-1] if quoted else value)
    # 1 and 1.0 are one label, but 7 and 007 are two names.
    if NUMBER.fullmatch(value) and column not in (roles.get("volume"), roles.get("id")):
        equal |= read_numbers(cells, [column])[column].values == float(value)
    return ~equal if comparison == "!=" else equal
