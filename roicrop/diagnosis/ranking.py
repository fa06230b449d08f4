"""The search for the readings that bring boxes closest to their targets.

Readings that move a box far are ranked by cost on a few boxes. The best of them are then tried on
more, each with the count, from 0 or 1 and with or without the last voxel, that suits it.
"""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from roicrop.boxes.box_table import ReadingOption, Space
from roicrop.diagnosis import scaling
from roicrop.diagnosis.alternatives import (
    Alternative,
    alternatives_to,
    as_given,
    with_each_count,
    with_each_mirror,
    with_each_slice_order,
)
from roicrop.diagnosis.extents import FLUSH
from roicrop.diagnosis.pairing import Matched, PairedTrial, VolumeWithTargets
from roicrop.diagnosis.scaling import Scale
from roicrop.geometry.arrays import Floats
from roicrop.planning.plan import Plan

_FEW_BOXES, _MANY_BOXES = 16, 300
_FINALISTS = 6
# About the most rows for the first round and the second, where all of a volume's must be placed.
_FEW_ROWS, _MANY_ROWS = 300, 3000
# A reading is offered only if it puts this share of the boxes around their regions.
MOST = 0.8
# The same for `--against`. It is lower, as a detector misses some and finds others that are false.
_MOST_OF_MATCHES = 0.5
# Accept a one-voxel correction only if the mean error left is under this share of it. Otherwise it
# would only even out a margin.
_MOST_ERROR_LEFT = 0.4
# The penalty for each option changed. A cost is the log of a chance, so penalties add.
_PENALTY_FOR_A_CHANGE = 1.5
# The penalty for a fitted scale or offset, which lowers any cost a little.
_PENALTY_FOR_FITTING = 8
# Fewer boxes than this can lie near some target by chance.
_BEYOND_CHANCE = 6
# With fewer, the factors have nearly as many numbers to choose as there are to fit.
_ENOUGH_FOR_FACTORS = 3
# Among more targets for each box than this, some factors or other will find one.
_TOO_MANY_FOR_FACTORS = 1000
# In voxels. Smaller offsets come from rounding, or from the count of voxels.
_LEAST_OFFSET = 1.5
# In voxels: copies differ this much in where they put their first voxel.
_UNKNOWN_ORIGIN = 0.5


@dataclass(frozen=True, eq=False)
class Hypothesis:
    """A reading, perhaps with a scale or an offset, and where it puts the boxes."""

    reading: Alternative
    matched: Matched
    scale: Scale | None = None
    offset: Floats | None = None

    @property
    def is_of_a_copy(self) -> bool:
        return self.scale is not None or self.offset is not None

    @property
    def misfit(self) -> float:
        """Its boxes' cost, and the penalty for a fitted scale or offset."""
        return self.matched.cost + (_PENALTY_FOR_FITTING if self.is_of_a_copy else 0)

    @cached_property
    def cost(self) -> float:
        mistakes = len(self.reading.changes) + len(self.reading.reading.mirror or "") / 10
        return self.misfit + _PENALTY_FOR_A_CHANGE * mistakes


class Search:
    """The readings of a plan's boxes. `missing` says that many touch no target, as given.

    All are tried, unless some are given as `among`.
    """

    def __init__(
        self,
        plan: Plan,
        volumes: list[VolumeWithTargets],
        missing: bool,
        among: list[Alternative] | None,
    ) -> None:
        self._plan, self._missing, self._among = plan, missing, among
        self.trial = PairedTrial(plan, _affordable(volumes, _MANY_ROWS), _MANY_BOXES)
        self.by_mask = volumes[0].targets.regions is not None
        self.most = MOST if self.by_mask else _MOST_OF_MATCHES

    @cached_property
    def _copy_steps(self) -> Floats | None:
        """With `--drawn-on`, the size of that volume's voxels in those of the first volume."""
        volume = self.trial.volumes[0]
        other = self._plan.inputs.drawn_on_header(volume.group)
        if other is None:
            return None
        return np.sort(other.grid.spacing_mm) / np.sort(volume.header.grid.spacing_mm)

    @property
    def slack(self) -> float:
        """Boxes that were drawn on another grid are no truer than its voxels or the volume's."""
        return FLUSH if self._copy_steps is None else max(float(self._copy_steps.max()), 1)

    @cached_property
    def _few(self) -> PairedTrial:
        return PairedTrial(self._plan, _affordable(self.trial.volumes, _FEW_ROWS), _FEW_BOXES)

    @cached_property
    def _readings(self) -> list[Alternative]:
        if self._among is not None:
            return [as_given(self._plan.options), *self._among]
        rows = self.trial.rows
        readings = alternatives_to(rows, as_given(self._plan.options))
        orders = (volume.header.instance_order for volume in self.trial.volumes)
        if any(order is not None and (np.diff(order) != 1).any() for order in orders):
            readings = [new for one in readings for new in with_each_slice_order(rows, one)]
        return [new for one in readings for new in with_each_mirror(rows, one)]

    @cached_property
    def _ends_of_few(self) -> Floats:
        """Where the last voxel counts, a box of one slice has no extent until that is said."""
        ends = self._few.ends(self._readings)
        rows = self._few.rows
        if ((rows.size == 0) & (rows.size.any(axis=1) & ~rows.flat)[:, None]).any():
            longer = [with_each_count(rows, one)[-1] for one in self._readings]
            ends = np.where(np.isnan(ends), self._few.ends(longer), ends)
        return ends

    def hypothesis(self, reading: Alternative) -> Hypothesis:
        return Hypothesis(reading, self.trial.matched(self.trial.ends([reading])[0]))

    def unscaled(self) -> list[Hypothesis]:
        """Return the best readings, the very best first."""
        given = self.best_count(self._readings[0])
        if given.matched.flush(self.slack).all() and self.slack == FLUSH:
            return [given]
        costs = self._few.costs(self._ends_of_few)
        costs += [_PENALTY_FOR_A_CHANGE * len(one.changes) for one in self._readings]
        best = [n for n in np.argsort(costs, kind="stable")[:_FINALISTS].tolist() if n]
        hypotheses = [given, *(self.best_count(self._readings[n]) for n in best)]
        return sorted(hypotheses, key=lambda hypothesis: hypothesis.cost)

    def on_copies(self, rival: Hypothesis) -> list[Hypothesis]:
        """Return the best readings with a scale or an offset, unless `rival` leaves no need."""
        rows, matched = self.trial.rows, rival.matched
        if self._plan.options.reading.drawn_on or ReadingOption.DRAWN_ON in rows.how_read.refuses:
            return []
        if len(self.trial.box_of) > _TOO_MANY_FOR_FACTORS * len(self.trial):
            return []
        # Among hundreds of readings, some are near a box or two by chance.
        is_likely = len(self.trial) >= _ENOUGH_FOR_FACTORS or not rival.reading.changes
        is_near = is_likely and matched.around.mean() >= MOST
        if is_near and matched.enclosing(self.slack).mean() >= MOST:
            return []
        hypotheses = [*self._scaled(), *self._shifted()]
        if is_near:  # already, so a scale or an offset must do more than even out margins
            hypotheses = [
                one for one in hypotheses if _mends(one.matched, matched, _UNKNOWN_ORIGIN)
            ]
        return hypotheses

    def _shifted(self) -> Iterator[Hypothesis]:
        trial, reading = self.trial, self._readings[0]
        if len(trial) >= _BEYOND_CHANCE and reading.has_space(trial.rows, Space.VOXEL):
            (ends,) = trial.ends([reading])
            offset = scaling.best_offset(trial, ends)
            if offset is not None and np.abs(offset).max() >= _LEAST_OFFSET:
                yield Hypothesis(reading, trial.matched(ends + offset), offset=offset)

    def _scaled(self) -> Iterator[Hypothesis]:
        rows = self.trial.rows
        guesses = [
            (found[0] + _PENALTY_FOR_A_CHANGE * len(one.changes), one, found[1])
            for one, ends in zip(self._readings, self._ends_of_few, strict=True)
            if one.has_space(rows, Space.VOXEL)
            and (found := scaling.best_guess(self._few, one, ends))
        ]
        for _, reading, guess in sorted(guesses, key=lambda guess: guess[0])[:_FINALISTS]:
            scale = guess
            (ends,) = self.trial.ends([reading])
            for any_shift in (False, False, True):
                scale = scaling.refined(self.trial, reading, ends, scale, any_shift=any_shift)
            yield self.best_count(reading, scale)

    def counts_of(self, reading: Alternative, scale: Scale | None = None) -> list[Hypothesis]:
        """Return the reading, and then the same with each other way to count voxels."""
        readings = with_each_count(self.trial.rows, reading)
        ends = self.trial.ends(readings)
        if scale:
            ends = scale.applied(self.trial, reading, ends)
        if scale and len(self.trial) >= scaling.ENOUGH_FOR_A_SLOPE:
            ends -= np.array([self.trial.matched(own).shift(_UNKNOWN_ORIGIN) for own in ends])[
                :, None, None
            ]
        pairs = zip(readings, ends, strict=True)
        return [Hypothesis(one, self.trial.matched(own), scale) for one, own in pairs]

    def best_count(self, reading: Alternative, scale: Scale | None = None) -> Hypothesis:
        """Return the reading, with another count of voxels if that makes its boxes flush."""
        first, *others = self.counts_of(reading, scale)
        # Resampling can move all of a region's ends the same way, by half of the smaller voxel.
        forgiven = 0 if self._copy_steps is None else min(float(self._copy_steps.min()), 1) / 2
        if scale and len(self.trial) < scaling.ENOUGH_FOR_A_SLOPE:
            return first
        mending = [
            other
            for other in others
            if other.matched.around.mean() >= self.most
            and _mends(other.matched, first.matched, forgiven)
        ]
        return min(mending, key=lambda other: other.matched.bias(forgiven), default=first)

    def beats(self, other: Hypothesis, given: Hypothesis) -> bool:
        """Whether `other` puts most boxes on their targets, and does better than chance would."""
        ours, theirs, count = other.matched, given.matched, len(self.trial)
        gain = given.misfit - other.misfit
        if ours.around.mean() < self.most or gain <= 0:
            return False
        flush = ours.flush(self.slack)
        is_flush = flush.mean() >= self.most and flush.sum() > theirs.flush(self.slack).sum()
        if is_flush and not other.is_of_a_copy and (count > 1 or ours.sized.any()):
            return True

        # Small boxes that are scattered in a large region can be read as large ones around it.
        if _is_scattered(ours):
            return False
        if count < (_ENOUGH_FOR_FACTORS if other.scale else _BEYOND_CHANCE):
            # A small box within a large region, as of a nodule in a lung, may well be right.
            is_plausible = theirs.around.mean() >= self.most or theirs.within.any()
            if (is_plausible and not self._missing) or (other.scale and not _sizes_agree(ours)):
                return False
        return gain >= (0 if self._missing else 4) + 4 * math.sqrt(count)


def _is_scattered(matched: Matched) -> bool:
    """Whether the centres typically miss by more than jitter or uneven padding would explain."""
    boxes, targets = matched.boxes[matched.around], matched.targets[matched.around]
    beyond = np.abs((boxes - targets).mean(axis=1)) - (2 + np.ptp(targets, axis=1) / 10)
    return bool(np.median(beyond.max(axis=1)) > 0)


def _sizes_agree(matched: Matched) -> bool:
    """Factors can put a box's centre anywhere, so only its size bears them out."""
    box, target = np.ptp(matched.boxes, axis=1), np.ptp(matched.targets, axis=1)
    return bool(matched.sized.any() and (np.abs(box - target) <= 2 + target / 8).all())


def _affordable(volumes: list[VolumeWithTargets], rows: int) -> list[VolumeWithTargets]:
    so_far = np.cumsum([len(volume.regions) if volume.from_targets else 0 for volume in volumes])
    return volumes[: max(1, int((so_far <= rows).sum()))]


def _mends(after: Matched, before: Matched, forgiven_shift: float) -> bool:
    """Whether a change leaves the ends flush on average, as they were not before."""
    both = (after.pairs == before.pairs) & after.around & ~np.isnan(before.boxes[:, 0, 0])
    moves = np.abs(after.boxes - before.boxes)[both]
    # Boxes that had no extent have gained at least their last voxel.
    move = float(np.linalg.norm(moves.mean(axis=0))) if len(moves) else math.sqrt(3)
    return after.bias(forgiven_shift) < _MOST_ERROR_LEFT * move < before.bias(forgiven_shift)
