"""The rows of the copies that lie anywhere: their cells, and their places in `--within`."""

from dataclasses import replace

import numpy as np

from roicrop.boxes.box_table import ANYWHERE, KIND, PATCH_COLUMNS
from roicrop.errors import VolumeError
from roicrop.geometry.arrays import Bools
from roicrop.planning.matching import Group
from roicrop.planning.more_rows.boxless_rows import is_boxless_scan, is_negative
from roicrop.planning.more_rows.patients import group_column
from roicrop.planning.plan import Plan
from roicrop.planning.randomness.anywhere import LabelledPlaces, lies_anywhere
from roicrop.planning.randomness.within import labels_of, masked_by_within
from roicrop.runtime.schedule import Unreadable, each
from roicrop.runtime.threads import WHOLE_VOLUME_THREADS


def columns_of_boxes(plan: Plan) -> list[str]:
    """Return the carried columns that describe a box, and so not a patch that has left it."""
    table, more = plan.table, plan.options.more
    group = group_column(table, more.group)
    of_volumes = {*PATCH_COLUMNS, *([group.name] if group and group.carried else [])}
    if plan.inputs.join and plan.inputs.join.keys.are_of_scans:
        of_volumes.update(plan.inputs.join.cells.names)
    return [name for name in table.carried if name not in of_volumes]


def with_rows_anywhere(plan: Plan) -> Plan:
    table = plan.table
    assert table.made.draw_key is not None
    assert table.made.copy_number is not None
    anywhere = lies_anywhere(
        table.made.draw_key, table.made.copy_number, plan.options.more.anywhere
    )
    anywhere |= is_boxless_scan(table)
    anywhere &= table.made.draw_key != 0  # a row that had already failed was never copied
    anywhere &= ~is_negative(table)  # which stays where it was found clear of the boxes
    table.carried[KIND][anywhere] = ANYWHERE
    for name in columns_of_boxes(plan):
        table.carried[name][anywhere] = ""
    masked = masked_by_within(plan)
    return plan if masked is None else _anchored(plan, masked, anywhere)


def labelled_places(masked: Plan, group: Group) -> LabelledPlaces:
    """Read a volume's `--within`. `masked` is from `masked_by_within`. Raises VolumeError."""
    within = labels_of(masked, group)
    if within.inside_kji is None or within.is_empty:
        raise VolumeError(
            f"--within: the mask of {group.source.name} has no label for --anywhere to lie in.",
            "Correct the mask, or leave the volume out.",
        )
    return LabelledPlaces.of(within.grid, within.inside_kji)


def _anchored(plan: Plan, masked: Plan, anywhere: Bools) -> Plan:
    table, faults = plan.table, dict(plan.volume_faults)
    assert table.made.draw_key is not None
    assert table.made.copy_number is not None
    if table.made.anchor_mm is None:
        table.made.anchor_mm = np.full((len(table), 3), np.nan)
    groups = [group for group in plan.matches.groups if anywhere[group.rows].any()]
    jobs = min(plan.options.jobs, WHOLE_VOLUME_THREADS)
    for found in each(groups, lambda group: labelled_places(masked, group), jobs=jobs):
        if isinstance(found, Unreadable):
            faults[found.item.source] = found.error
        else:
            group, places = found
            rows = group.rows[anywhere[group.rows]]
            table.made.anchor_mm[rows] = places.draw(
                table.made.draw_key[rows], table.made.copy_number[rows]
            )
    return replace(plan, volume_faults=faults)
