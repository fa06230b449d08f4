"""`--anywhere`: a row for each scan that has no box, all of whose copies lie anywhere."""

from collections.abc import Iterator

import numpy as np

from roicrop.boxes.box_table import BoxTable, Shape, empty_table
from roicrop.geometry.arrays import Ints
from roicrop.names import counted
from roicrop.planning.given_boxes.claims import SameFrame, Unmatched, rows_by_volume
from roicrop.planning.more_rows.boxless_rows import are_flat, with_boxless_rows
from roicrop.planning.more_rows.negative_volumes import picked_volumes
from roicrop.planning.more_rows.patients import group_column
from roicrop.planning.plan import Plan
from roicrop.runtime.faults import Fault, Note, WarningKind
from roicrop.volumes.source import Source


def with_boxless_scans(plan: Plan) -> Plan:
    """Add the scans that BOXES names, that `--where` takes, and that are left with no box.

    A scan that it does not name may be unlabelled, or be kept for validation in another box file.
    """
    given, catalog = plan.given, plan.inputs.volumes
    passed = rows_by_volume(given.matches, catalog)
    boxed = _with_a_box(given.table, passed)
    # No box at all is likelier a failed export than a set of healthy scans.
    if not boxed:
        return plan
    everything = plan.matches.unfiltered or given.matches
    table, named = everything.table, rows_by_volume(everything, catalog)
    if boxed.issuperset(named):
        return plan
    picked = picked_volumes(given, table, named, [])
    volumes = [source for source in picked.volumes if source not in boxed]
    if picked.tests_boxes:  # a scan may have lost its rows for being of another split
        sure = passed.keys() - _with_a_box(table, named)
        volumes = [source for source in volumes if source in sure]
    same_frame = SameFrame(boxed)
    twins = [source for source in volumes if same_frame.others_of(source)]
    why = "gave no patches, since each shares its frame of reference with a series that has one"
    notes = list(_warning(twins, why))
    volumes = [source for source in volumes if not same_frame.others_of(source)]
    if not (plan.options.patch.spacing and plan.options.patch.size):
        why = "gave no patches. For --anywhere to draw from such scans, give --spacing and --size"
        return plan.with_notes([*notes, *_warning(volumes, why)])

    unmatched, flat = Unmatched(everything, named), are_flat(plan, table)
    made = {source: _row_of(source, plan, unmatched, flat=flat) for source in volumes}
    plan = plan.with_notes(notes)
    if not made:
        return plan
    group = group_column(table, plan.options.more.group)
    return with_boxless_rows(plan, made, table, named, group)


def _with_a_box(table: BoxTable, rows_of: dict[Source, Ints]) -> set[Source]:
    is_box = table.is_box
    return {source for source, rows in rows_of.items() if is_box[rows].any()}


def _row_of(source: Source, plan: Plan, unmatched: Unmatched, *, flat: bool) -> BoxTable:
    row = empty_table(None, np.zeros(1, np.int64))
    row.shape[:], row.flat[:], row.made.boxless = Shape.WHOLE, flat, np.ones(1, bool)
    if flat:
        row.slice[:] = 0  # each copy draws its own
    if doubt := unmatched.doubt_about(source):
        row.fail(0, f"No patch was drawn: {doubt}, so that may hold a finding. Correct the row.")
    if plan.inputs.join and isinstance(fault := plan.inputs.join.partner_of(source), Fault):
        row.fail(0, f"No patch was drawn: {fault.message}")
    return row


def _warning(volumes: list[Source], what: str) -> Iterator[Note]:
    if volumes:
        some = f"{counted(len(volumes), 'volume')} without a box, such as {volumes[0].name},"
        yield Note(f"{some} {what}", WarningKind.NEGATIVES)
