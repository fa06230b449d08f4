"""`--anywhere`: a row for each scan that has no box, all of whose copies lie anywhere."""

from collections.abc import Iterator

import numpy as np

from roicrop.boxes.box_table import BoxTable, Shape, empty_table
from roicrop.names import counted
from roicrop.planning.given_boxes.claims import SameFrame, Unmatched, rows_by_volume
from roicrop.planning.more_rows.boxless_rows import are_flat, with_boxless_rows
from roicrop.planning.more_rows.negative_volumes import volumes_to_draw_from
from roicrop.planning.more_rows.patients import group_column
from roicrop.planning.plan import Plan
from roicrop.runtime.faults import Fault, Note, WarningKind
from roicrop.volumes.source import Source


def with_boxless_scans(plan: Plan) -> Plan:
    """Add the scans that BOXES names and that would give negatives, if filters leave them no box.

    A scan that it does not name may be unlabelled, or be kept for validation in another box file.
    """
    given, catalog = plan.given, plan.inputs.volumes
    is_box = (given.table.shape != Shape.NONE) | (given.table.fault != "")
    boxed = {s for s, rows in rows_by_volume(given.matches, catalog).items() if is_box[rows].any()}
    # No box at all is likelier a failed export than a set of healthy scans.
    if not boxed:
        return plan
    everything = plan.matches.unfiltered or given.matches
    table, named = everything.table, rows_by_volume(everything, catalog)
    if boxed.issuperset([*named, *catalog.sources()]):
        return plan
    volumes, notes = volumes_to_draw_from(given, table, named, "patches of --anywhere")
    same_frame = SameFrame(boxed)
    why = (
        "gave no patches of --anywhere, since BOXES does not name such scans. If one is free of "
        "findings, add a row with no coordinates for it"
    )
    notes += _warning([source for source in volumes if source not in named], why)
    volumes = [source for source in volumes if source in named and source not in boxed]
    twins = [source for source in volumes if same_frame.others_of(source)]
    why = "gave no patches, since each shares its frame of reference with a series that has one"
    notes += _warning(twins, why)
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
