"""Which options would bring boxes into their volumes, or onto some of a mask. None is applied."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import partial
from typing import NamedTuple

import numpy as np

from roicrop.boxes.box_table import BoxTable, ReadingOption, Shape, Space
from roicrop.diagnosis.alternatives import (
    Alternative,
    alternatives_to,
    as_given,
    with_each_count,
    with_each_mirror,
)
from roicrop.diagnosis.hints import (
    FIT,
    HOLD_A_LABEL,
    HOLD_THEIR_REGION,
    LISTED,
    Diagnosis,
    Suggestion,
    scaled_suggestion,
    suggestion,
)
from roicrop.diagnosis.labelled import ANY, Labelled
from roicrop.diagnosis.measures import share_inside
from roicrop.diagnosis.trial import Trial, evenly_spaced, spread
from roicrop.geometry.arrays import Bools, Floats, Ints
from roicrop.geometry.grid import Grid
from roicrop.options.patch_options import SliceOrder
from roicrop.planning.matching import Group
from roicrop.planning.placement import Placed
from roicrop.planning.plan import Plan
from roicrop.volumes.volume import Header

Headers = dict[Group, Header]

# Shares this close to whole are whole: coordinates in files are rounded.
WHOLE = 0.999
# A box fits if this much of it is in its volume. Rounding and margins cost the rest.
_INSIDE = 0.95
# With less than this it is lost, and not merely overhanging.
NEAR = 0.5
# Every reading is tried on a small sample, and the best few are then counted on a large one.
_SMALL_SAMPLE = 12, 600  # volumes, rows
_LARGE_SAMPLE = 500, 10_000
_FINALISTS = 8
# No copy is resampled more finely than this. Such numbers are in some other unit.
_LEAST_FACTOR = 0.05


class ByMask(NamedTuple):
    """How to judge boxes by their masks."""

    mask_of: Callable[[Group], Labelled]
    by_number: bool  # whether the rows' `label` is the number of their region


class _Fit(NamedTuple):
    """How many boxes fit under one reading."""

    fit: int
    near: int  # those that fit, and those that overhang
    with_region: int  # those that have a region of their own to hold


def like_fractions(rows: BoxTable) -> Bools:
    """Mark boxes whose numbers all lie in 0..1 without being fractions: they fit, as specks."""
    round_ = ((rows.shape == Shape.SPHERE) | (rows.shape == Shape.POINT))[:, None]
    # --one-based and --inclusive-end may have moved them by a voxel.
    small = (np.abs(rows.center) <= 1) & (round_ | (np.abs(rows.size) < 2))
    # A whole voxel in the corner, or a point at the origin, is an ordinary box.
    fractional = (2 * rows.center != np.rint(2 * rows.center)).any(axis=1)
    found: Bools = small.all(axis=1) & fractional & (rows.space != Space.NORMALIZED)
    return found


def inside_if_sound(rows: BoxTable, boxes: Placed, grid: Grid) -> Floats:
    """Return each box's share in its volume, or 0 if its row has failed or it is a mere speck."""
    return np.where(_is_sound(rows), share_inside(boxes, grid), 0)


def fitting(rows: BoxTable, inside: Floats) -> Bools:
    return _is_sound(rows) & (inside >= _INSIDE)


def _is_sound(rows: BoxTable) -> Bools:
    sound: Bools = (rows.fault == "") & ~like_fractions(rows)
    return sound


def hints_for(plan: Plan, groups: list[Group]) -> list[str]:
    """Diagnose a run whose boxes mostly failed, from the headers of a few of its volumes."""
    diagnosis = diagnose(plan, plan.headers_of(spread(groups, _SMALL_SAMPLE[0])))
    return list(diagnosis.sentences()) if diagnosis else []


def diagnose(plan: Plan, headers: Headers, by_mask: ByMask | None = None) -> Diagnosis | None:
    """Return the readings that fit clearly better than the given one, if there are any."""
    # Other readings are readings of the given boxes, and not of the rows that were made from them.
    plan, by_source = plan.given, {group.source: header for group, header in headers.items()}
    headers = {g: by_source[g.source] for g in plan.matches.groups if g.source in by_source}
    if not headers or plan.options.boxes is None:
        return None
    sample = _sample(headers, *_SMALL_SAMPLE)
    rows = plan.table.take(np.concatenate([group.rows[:2000] for group in sample]))
    readings = alternatives_to(rows, as_given(plan.options))
    if by_mask:  # no box leaves its volume by being mirrored, so only a mask can tell
        mirrored = (new for one in readings for new in with_each_mirror(rows, one)[1:])
        readings += [one for one in mirrored if len(one.changes) <= 2]
    readings = readings[1:]

    tried, given, scores = _score(plan, headers, sample, readings, by_mask)
    ranked = _ranked(readings, scores)
    larger = _sample(headers, *_LARGE_SAMPLE)
    promising = [reading for reading, score in ranked[:_FINALISTS] if score > given]
    if by_mask is None and promising and sum(map(len, larger.values())) > tried:
        sample = larger
        tried, given, scores = _score(plan, headers, sample, promising, None)
        ranked = _ranked(promising, scores)

    better = [(r, score.fit) for r, score in ranked if _clearly_better(score, given, tried)]
    by_changes = [
        (len(reading.changes), suggestion(reading, fit))
        for reading, fit in better
        if better[0][1] - fit <= 0.02 * tried
    ]
    # Nearly any boxes fit once shrunk, so that is offered beside the other readings, never instead.
    if by_mask is None and 5 * (tried - given.near) >= tried:
        by_changes += [(1, found) for found in _shrunk_to_fit(plan, headers, sample)]
    if not by_changes:
        return None
    # One mistake is likelier than two, so among nearly equal fits the fewest changes come first.
    close = [found for _, found in sorted(by_changes, key=lambda pair: pair[0])]
    by_region = given.with_region > 0
    return Diagnosis(
        boxes=sum(len(group.rows) for group in plan.matches.groups),
        tried=tried,
        fit=given.fit,
        by_mask=by_mask is not None,
        suggestions=close[:LISTED],
        by_region=by_region,
        test=HOLD_THEIR_REGION if by_region else HOLD_A_LABEL if by_mask else FIT,
        readings=len(close),
    )


def diagnose_overhang(plan: Plan, group: Group, header: Header) -> Diagnosis | None:
    """Return the way to count voxels, if any, that leaves none of one volume's boxes overhanging.

    Boxes that are counted from 1 pass a volume's far faces by exactly one voxel.
    """
    trial = Trial(plan, [(header, group.rows[: _LARGE_SAMPLE[1]])])
    readings, tried = with_each_count(trial.rows, as_given(plan.options)), len(trial.rows)
    given, *counts = (trial.measured(readings, inside_if_sound) >= WHOLE).sum(axis=1).tolist()
    pairs = zip(readings[1:], counts, strict=True)
    better = [suggestion(one, tried) for one, count in pairs if count == tried]
    return Diagnosis(tried, tried, given, False, better, readings=len(better)) if better else None


def _shrunk_to_fit(plan: Plan, headers: Headers, sample: dict[Group, Ints]) -> Iterator[Suggestion]:
    """Yield the factors that bring voxel boxes into their volumes, if they lack nothing else."""
    table = plan.table.take(np.concatenate(list(sample.values())))
    if plan.options.reading.drawn_on or ReadingOption.DRAWN_ON in table.how_read.refuses:
        return
    shapes = [np.tile(headers[g].grid.shape, (len(rows), 1)) for g, rows in sample.items()]
    half = np.where((table.shape == Shape.SPHERE)[:, None], 0, table.size / 2)
    low, high = table.center - half, table.center + half
    high[table.flat, 2] = np.nan_to_num(table.slice[table.flat])
    if plan.options.patch.slice_order is SliceOrder.NUMBER:  # which may start anywhere
        low[:, 2] = high[:, 2] = 0
    sound = (table.space == Space.VOXEL) & ((high >= low) & (low > -half / 4 - 1)).all(axis=1)
    factors = 1 / (high / np.concatenate(shapes)).max(axis=0, initial=1)
    if sound.mean() >= 0.99 and _LEAST_FACTOR <= factors.min() < _INSIDE:
        words = "x, y and z times at most {}, as on a copy with more voxels"
        yield scaled_suggestion(as_given(plan.options), int(sound.sum()), factors, words)


def _sample(headers: Headers, volumes: int, rows: int) -> dict[Group, Ints]:
    """Return about so many rows of the plan's table, from at most so many volumes."""
    groups = spread(list(headers), volumes)
    share = min(1, rows / sum(len(group.rows) for group in groups))
    return {g: g.rows[evenly_spaced(len(g.rows), math.ceil(len(g.rows) * share))] for g in groups}


def _score(
    plan: Plan,
    headers: Headers,
    sample: dict[Group, Ints],
    readings: list[Alternative],
    by_mask: ByMask | None,
) -> tuple[int, _Fit, list[_Fit]]:
    """Return how many boxes were tried, their score as given, and that in each reading."""
    readings = [as_given(plan.options), *readings]
    counts = np.zeros((len(readings), 3), np.int64)
    for group, rows in sample.items():
        # The order of slices moves no box out of its volume, and a row that lacks it says so.
        header = headers[group]
        if plan.options.patch.slice_order is None:
            header = replace(header, instance_order=None)
        trial = Trial(plan, [(header, rows)])
        if by_mask:
            mask = by_mask.mask_of(group)
            regions = mask.regions(plan.table.take(rows), by_number=by_mask.by_number)
            held = trial.measured(readings, partial(_holds, mask, regions))
            counts[:, :2] += np.count_nonzero(held, axis=1)[:, None]
            counts[:, 2] += (regions != ANY).sum()
        else:
            inside = trial.measured(readings, inside_if_sound)
            counts[:, 0] += (inside >= _INSIDE).sum(axis=1)
            counts[:, 1] += (inside >= NEAR).sum(axis=1)
    first, *others = (_Fit(*score) for score in counts.tolist())
    return sum(map(len, sample.values())), first, others


def _holds(mask: Labelled, regions: Ints, rows: BoxTable, boxes: Placed, grid: Grid) -> Bools:
    """Mark the boxes that hold some of their region. `regions` are for the rows of one reading."""
    holds = inside_if_sound(rows, boxes, grid) >= NEAR
    if len(near := np.flatnonzero(holds)):
        holds[near] = mask.share(boxes, near, regions[near % len(regions)]) > 0
    return holds


def _ranked(readings: list[Alternative], scores: list[_Fit]) -> list[tuple[Alternative, _Fit]]:
    pairs = zip(readings, scores, strict=True)
    return sorted(pairs, key=lambda pair: (-pair[1].fit, len(pair[0].changes)))


def _clearly_better(other: _Fit, given: _Fit, tried: int) -> bool:
    """Right boxes overhang too, and among dozens of readings one will give them more room.

    So a reading must either fit them all, or bring back most of many that were lost.
    """

    def beyond_chance(before: int, after: int) -> bool:
        return before > after and before - after >= 2 * math.sqrt(before + after)

    misfits, lost, still_lost = tried - given.fit, tried - given.near, tried - other.near
    if other.fit >= 0.99 * tried:
        return 2 * lost >= tried or beyond_chance(misfits, tried - other.fit)
    return 5 * lost >= tried and 4 * still_lost <= lost and beyond_chance(lost, still_lost)
