"""More rows from the given ones: negatives, and then each box's slices, tiles and copies."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from roicrop.boxes.box_table import ANYWHERE, FROM, KIND, TEXT, BoxTable, Shape, Space, Texts, texts
from roicrop.errors import OptionError
from roicrop.geometry.arrays import Bools, Floats, Ints
from roicrop.geometry.grid import TIE, Grid, slice_index, transform
from roicrop.names import distinct
from roicrop.options.patch_options import Center
from roicrop.options.sample_options import MAX_MADE_ROWS, SampleOptions
from roicrop.planning import features
from roicrop.planning.frames import frames_of
from roicrop.planning.more_rows.boxless_rows import is_boxless_scan, is_negative
from roicrop.planning.more_rows.tiles import tiling_of
from roicrop.planning.placement import Placed, place
from roicrop.planning.plan import Plan
from roicrop.planning.randomness.draws import keys_of
from roicrop.records.manifest import FOLD
from roicrop.runtime.schedule import Unreadable, each

# Bounds the temporary arrays.
_ROWS_AT_ONCE = 1 << 14


def with_more_rows(plan: Plan, *, draws_later: bool) -> Plan:
    """Add the boxless rows and the folds, and then divide the rows into slices, tiles and copies.

    With `draws_later`, a box gets the key of its copies, but no row for each of them.
    """
    more = plan.options.more
    group = None
    if more.folds:
        group = features.group_column(plan.table, more.group)
    if more.negatives:
        plan = features.with_negatives(plan, group)
    if more.anywhere and plan.options.boxes is not None:
        from roicrop.planning.more_rows.boxless_scans import with_boxless_scans

        plan = with_boxless_scans(plan)
    table = plan.table
    folds = None
    if more.folds:
        patients = features.patients_of(plan, group)
        folds, notes = features.folds_of(patients.names, more.folds)
        plan = plan.with_notes(patients.notes + notes)
        table.how_read.summary += f"; folds by {patients.basis}"
    plan = replace(plan, matches=replace(plan.matches, unfiltered=None))
    if more.slices or more.tile or more.copy_count or draws_later:
        table.add_column(FROM, np.where(table.is_boxless, "", plan.matches.ids))
    if more.negatives or more.anywhere is not None:
        kinds = is_negative(table) + 2 * is_boxless_scan(table)
        table.add_column(KIND, texts(["box", "negative", ANYWHERE])[kinds])
    if folds is not None:
        table.add_column(FOLD, folds)

    if more.slices:
        plan = _as_slices(plan)
    if more.tile:
        plan = _as_tiles(plan)
    if draws_later:
        _give_draw_keys(plan)
    elif more.copy_count:
        plan = _as_copies(plan)
    if plan.options.patch.center is not Center.BOX:
        plan.table.made.anchor_mm = features.anchors_of(plan)
    if more.anywhere and not draws_later:
        plan = features.with_rows_anywhere(plan)
    return plan


def _placed(plan: Plan) -> Iterator[tuple[Ints, BoxTable, Placed, Grid]]:
    """Place the boxes of the volumes that can be opened, some at a time."""
    boxless = plan.table.is_boxless
    for found in each(plan.matches.groups, plan.header_of, jobs=plan.options.jobs):
        if isinstance(found, Unreadable):
            continue
        group, header = found
        own = group.rows[~boxless[group.rows]]
        for start in range(0, len(own), _ROWS_AT_ONCE):
            numbers = own[start : start + _ROWS_AT_ONCE]
            rows = plan.table.take(numbers)
            boxes = place(rows, header, plan.options.patch, group.source.name)
            yield numbers, rows, boxes, header.grid


def _require_room(more: SampleOptions, counts: Floats, option: str) -> None:
    """Refuse too many rows. `counts` is how many each becomes, or 0 if it stays as it is."""
    copies = max(1, more.copy_count)
    require_few_enough(counts.sum() * copies + (counts == 0).sum(), option)


def _as_slices(plan: Plan) -> Plan:
    """Give each box a row for each slice. One that cannot be placed stays, and fails later."""
    table = plan.table.copy()
    table.volume = table.volume.copy()
    firsts, counts = np.zeros(len(table), np.int64), np.zeros(len(table))
    for numbers, rows, boxes, grid in _placed(plan):
        ok = rows.fault == ""
        first, count = flatten(rows, boxes, grid)
        firsts[numbers[ok]], counts[numbers[ok]] = first[ok], count[ok]
        for (text, _), applies in boxes.warnings.items():
            rows.warning[applies] += np.where(rows.warning[applies] == "", text, f"; {text}")
        for name in ("shape", "space", "flat", "order_unstated", "center", "size", "warning"):
            getattr(table, name)[numbers[ok]] = getattr(rows, name)[ok]
        table.count_own_voxels(numbers[ok])
        # A row may name its volume by one image's UID, which would also name a 2D box's slice.
        table.volume[numbers[ok]] = ""
    _require_room(plan.options.more, counts, "--slices")
    flat = replace(plan, matches=replace(plan.matches, table=table, given=plan.matches.as_given()))
    plan, slices = repeated(flat, counts, firsts, "s")
    plan.table.slice = np.where(slices < 0, plan.table.slice, slices)
    return plan


def _as_tiles(plan: Plan) -> Plan:
    patch, more = plan.options.patch, plan.options.more
    counts = np.zeros(len(plan.table))
    for numbers, rows, boxes, grid in _placed(plan):
        tiling = tiling_of(rows, frames_of(rows, boxes, grid, patch, more), more.overlap)
        counts[numbers] = np.where(rows.fault == "", tiling.counts.prod(axis=1), 0)
    _require_room(plan.options.more, counts, "--tile")
    plan, numbers = repeated(plan, counts, 1, "t")
    plan.table.made.tile_number = np.maximum(numbers, 0)
    return plan


def _give_draw_keys(plan: Plan) -> Bools:
    """Let each row stand for its first copy. Return those that can have others.

    A negative is random already, so it stays one patch, with the draw that it was tested by.
    """
    table = plan.table
    copied = ~is_negative(table)
    copied[plan.matches.settled_rows()] = False
    if table.made.draw_key is None:
        table.made.draw_key = np.zeros(len(table), np.uint64)
    table.made.draw_key[copied] = keys_of(plan.matches.ids[copied], plan.options.more.seed)
    table.made.copy_number = np.ones(len(table), np.int64)
    return copied


def _as_copies(plan: Plan) -> Plan:
    copied = _give_draw_keys(plan).astype(float)
    _require_room(plan.options.more, copied, "--copies")
    plan, numbers = repeated(plan, copied * plan.options.more.copy_count, 1, "c")
    plan.table.made.copy_number = np.maximum(numbers, 1)
    return plan


def flatten(rows: BoxTable, boxes: Placed, grid: Grid) -> tuple[Ints, Ints]:
    """Make the rows 2D boxes in voxels, and return each one's first slice and its count of them.

    A box that is not along the volume's axes gets the rectangle that encloses it.
    """
    center = transform(grid.world_to_voxel, boxes.center_mm)
    edges = grid.world_to_voxel[:3, :3] @ boxes.edges_mm
    edges[boxes.flat, :, 2] = 0
    reach = np.abs(edges).sum(axis=2) / 2
    low, high = (
        slice_index(center[:, 2] + way * reach[:, 2], grid.slice_positions) for way in (-1, 1)
    )
    first = np.clip(np.floor(low + 0.5 + TIE), 0, grid.shape[2] - 1)
    last = np.clip(np.floor(high + 0.5 - TIE), first, grid.shape[2] - 1)

    sizeless = ~boxes.edges_mm[:, :, 0].any(axis=1)
    rows.shape[:] = np.where(sizeless, Shape.POINT, Shape.CORNERS)
    rows.space[:], rows.flat[:], rows.order_unstated[:] = Space.VOXEL, True, False
    # The way through mm leaves noise, which would keep whole voxels from being copied.
    rows.center[:, :2] = np.round(center + np.where(sizeless, 0, 0.5)[:, None], 9)[:, :2]
    rows.size[:, :2] = np.round(2 * reach[:, :2], 9)
    rows.center[:, 2] = rows.size[:, 2] = 0
    return first.astype(np.int64), (last - first + 1).astype(np.int64)


def require_few_enough(rows: float, option: str) -> None:
    if rows > MAX_MADE_ROWS:
        raise OptionError(
            f"With {option} the run would have {rows:,.0f} rows, past the limit of 2^24.",
            "Ask for fewer, or split the volumes among several runs.",
        )


def repeated(plan: Plan, counts: Floats, first: Ints | int, letter: str) -> tuple[Plan, Ints]:
    """Replace each row by `counts` rows, which are numbered from `first`, as in `<id>_c1`.

    A row with a count of 0 stays as it is. Returns each new row's number too, or -1 for those.
    """
    old, times = plan.matches, np.maximum(counts, 1).astype(np.int64)
    parents = np.repeat(np.arange(len(times)), times)
    starts = np.cumsum(times) - times
    stays = (counts == 0)[parents]
    numbers = np.where(stays, -1, np.arange(len(parents)) + (first - starts)[parents])
    ids = old.ids[parents]
    ids[~stays] += f"_{letter}" + numbers[~stays].astype(TEXT)

    def children(rows: Ints) -> Ints:
        own = times[rows]
        found: Ints = np.arange(own.sum()) + np.repeat(starts[rows] - (np.cumsum(own) - own), own)
        return found

    given, given_rows = old.as_given()
    matches = replace(
        old,
        table=old.table.take(parents),
        ids=_distinct_from(ids, np.flatnonzero(stays), letter),
        groups=[replace(group, rows=children(group.rows)) for group in old.groups],
        volume_names=old.volume_names[parents],
        skipped=old.skipped[parents],
        without_volume=old.without_volume[parents],
        renamed=old.renamed[parents],
        given=(given, given_rows[parents]),
    )
    return replace(plan, matches=matches), numbers


def _distinct_from(ids: Texts, stayed: Ints, letter: str) -> Texts:
    """Rename the rows that `stayed` undivided, if their ids happen to equal a new one."""
    if not any(f"_{letter}" in own.casefold() for own in ids[stayed].tolist()):
        return ids
    # Those that stayed give way, so that no patch's id depends on another row.
    order = np.concatenate([np.delete(np.arange(len(ids)), stayed), stayed])
    ids[order] = texts(distinct(ids[order].tolist()))
    return ids
