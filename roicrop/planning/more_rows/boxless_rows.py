"""Adding rows that come from a volume, and not from a box, after the others.

Such a row is a negative, which is a point, or stands for a whole scan that has no box.
"""

from dataclasses import replace

import numpy as np

from roicrop.boxes.box_table import BoxTable, MadeColumns, Shape, blank_texts, concatenate, texts
from roicrop.geometry.arrays import Bools, Ints
from roicrop.names import counted, distinct, safe_name
from roicrop.planning.matching import Group, Matches
from roicrop.planning.more_rows.patients import GroupColumn
from roicrop.planning.plan import Plan
from roicrop.runtime.faults import Note, WarningKind
from roicrop.volumes.source import Source


def are_flat(plan: Plan, table: BoxTable) -> bool:
    """Whether such rows are 2D. `table` has the filtered rows too."""
    given = table.flat[table.shape != Shape.NONE]
    return plan.options.more.slices or bool(len(given) and given.all())


def with_boxless_rows(
    plan: Plan,
    made: dict[Source, BoxTable],
    table: BoxTable,
    named: dict[Source, Ints],
    group: GroupColumn | None,
) -> Plan:
    """Give the rows their volume's name, key, joined cells and group, and append them.

    `table` has the filtered rows too, and `named` its rows for each of the volumes.
    """
    join = plan.inputs.join
    mixed, all_cells = [], group.cells(table) if group else table.key
    for source, rows in made.items():
        own = named[source]
        rows.volume[:] = source.name
        rows.key[:] = min(table.key[own].tolist(), default=source.name)
        for name, cell in (join.cells_of(source) if join else {}).items():
            rows.carried[name] = texts([cell]).repeat(len(rows))
        if group is None or group.name == "id":
            continue
        cells = sorted(set(all_cells[own].tolist()) - {""})
        if cells and group.carried:
            rows.carried[group.name] = texts(cells[:1]).repeat(len(rows))
        if len(cells) > 1:
            mixed.append(source.name)
    plan = replace(plan, matches=_appended(plan.matches, made))
    if not (mixed and plan.options.more.folds):
        return plan
    text = (
        f"the rows of {counted(len(mixed), 'volume')}, such as {mixed[0]}, are in several "
        "groups; patches that come from no box take the first in alphabetical order"
    )
    return plan.with_notes([Note(text, WarningKind.FOLDS)])


def _appended(old: Matches, made: dict[Source, BoxTable]) -> Matches:
    parts = [old.table, *made.values()]
    joined, read = concatenate(parts), old.table.how_read
    before, count = len(old.table), len(joined) - len(old.table)
    given, given_rows = old.as_given()
    given_rows = np.concatenate([given_rows, np.full(count, -1)])
    keys = [np.zeros(len(t), "u8") if t.made.draw_key is None else t.made.draw_key for t in parts]
    table = replace(
        joined,
        added_columns=old.table.added_columns,
        how_read=replace(joined.how_read, summary=read.summary, columns=read.columns),
        made=MadeColumns(boxless=given_rows < 0, draw_key=np.concatenate(keys)),
    )

    groups, ids, start = {group.source: group for group in old.groups}, old.ids.tolist(), before
    for source, rows in made.items():
        stem = safe_name(source.name.rpartition("/")[2])
        ids += [
            f"{stem}_anywhere" if shape == Shape.WHOLE else f"{stem}_n{number}"
            for number, shape in enumerate(rows.shape.tolist(), 1)
        ]
        if len(new := start + np.flatnonzero(rows.fault == "")):
            own = groups.get(source) or Group(source, new[:0], source.name)
            groups[source] = replace(own, rows=np.concatenate([own.rows, new]))
        start += len(rows)
    return replace(
        old,
        table=table,
        ids=texts(distinct(ids)),
        groups=list(groups.values()),
        volume_names=np.concatenate([old.volume_names, table.volume[before:]]),
        skipped=np.concatenate([old.skipped, blank_texts(count)]),
        without_volume=np.concatenate([old.without_volume, np.zeros(count, bool)]),
        renamed=np.concatenate([old.renamed, np.zeros(count, bool)]),
        given=(replace(given, unfiltered=None), given_rows),
    )


def is_negative(table: BoxTable) -> Bools:
    negative: Bools = table.is_boxless & (table.shape != Shape.WHOLE)
    return negative


def is_boxless_scan(table: BoxTable) -> Bools:
    return table.is_boxless & ~is_negative(table)
