"""Whether boxes hug their regions of the mask or their matches, and if not, what would mend it."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

import numpy as np

from roicrop.diagnosis.alternatives import Alternative, as_given
from roicrop.diagnosis.hints import (
    DRAWN_ON,
    LISTED,
    Criterion,
    Diagnosis,
    Suggestion,
    listed,
    scaled_suggestion,
    suggestion,
)
from roicrop.diagnosis.labelled import ANY
from roicrop.diagnosis.pairing import Matched, PairedTrial, VolumeWithTargets
from roicrop.diagnosis.ranking import MOST, Hypothesis, Search
from roicrop.planning.plan import Plan

# Readings whose costs differ by less than this cannot be told apart.
_UNDECIDED = 3
# A reading that is this far behind the best is not offered, even if the best is not.
_FAR_BEHIND = 8
# The distances, in voxels, by which a hint may say how closely boxes hug, each with its words.
_WITHIN = {0: "", 0.5: "half a voxel", 1: "a voxel"} | {n: f"{n} voxels" for n in (1.5, 2, 3, 5)}
_ROUNDING = 0.05  # in voxels, allowed on top of each


@dataclass(frozen=True, eq=False)
class Hugging:
    """How the boxes lie as given and at best, and the diagnosis if those differ."""

    search: Search
    given: Matched
    best: Matched
    diagnosis: Diagnosis | None
    # With `--drawn-on`: other readings, whose effect the copy's rounding hides.
    as_good: list[Alternative]
    # The diagnosis's first reading, unless that needs a copy's factors or offset.
    reading: Alternative | None = None

    @property
    def is_settled(self) -> bool:
        """Whether the boxes lie around their targets, as given or as the diagnosis says."""
        return self.diagnosis is not None or self.given.around.mean() >= MOST


def diagnose_by_targets(
    plan: Plan,
    volumes: list[VolumeWithTargets],
    *,
    missing: bool,
    among: list[Alternative] | None = None,
) -> Hugging:
    """`plan` is that of the given boxes. The keywords are as for `Search`."""
    search = Search(plan, volumes, missing, among)
    given, ranked = search.hypothesis(as_given(plan.options)), search.unscaled()
    ranked = sorted([*ranked, *search.on_copies(ranked[0])], key=lambda one: one.cost)
    near = [one for one in ranked if one.matched.around.mean() >= search.most]
    leading = [one for one in near if one.cost < near[0].cost + _FAR_BEHIND]
    better = [one for one in leading if search.beats(one, given)]
    # If none is clearly better, the given reading may still be off by a voxel.
    best = better[0] if better else search.best_count(given.reading)
    if best.is_of_a_copy or best.reading.changes:
        diagnosis = _diagnosis(plan, search, given, [best, *_as_good(best, better, given)])
        reading = None if best.is_of_a_copy else best.reading
        return Hugging(search, given.matched, best.matched, diagnosis, [], reading)
    others = [*search.counts_of(given.reading), *ranked] if plan.options.reading.drawn_on else []
    as_good = [one.reading for one in _as_good(given, others, given)]
    return Hugging(search, given.matched, given.matched, None, as_good[:LISTED])


def _as_good(best: Hypothesis, others: list[Hypothesis], given: Hypothesis) -> list[Hypothesis]:
    """Return those that do about as well as `best`, and put the boxes somewhere new."""
    found: list[Hypothesis] = []
    for one in others:
        is_new = not any(_same_boxes(one, earlier) for earlier in (given, best, *found))
        if is_new and one.misfit < best.misfit + _UNDECIDED:
            found.append(one)
    return found


def _diagnosis(
    plan: Plan, search: Search, given: Hypothesis, rivals: list[Hypothesis]
) -> Diagnosis:
    by_region = any((volume.regions != ANY).any() for volume in search.trial.volumes)
    what = "their region" if by_region else "a region" if search.by_mask else "a match"
    verb, count = _telling_test(given.matched, rivals[0].matched, search.most)
    rivals = [one for one in rivals if 2 * count(one.matched) >= count(rivals[0].matched)]
    return Diagnosis(
        boxes=sum(len(group.rows) for group in plan.matches.groups),
        tried=len(search.trial),
        fit=count(given.matched),
        by_mask=search.by_mask,
        suggestions=[_suggestion(search.trial, one, count(one.matched)) for one in rivals[:LISTED]],
        by_region=by_region,
        test=Criterion(verb.format(what)),
        readings=len(rivals),
    )


def _same_boxes(one: Hypothesis, other: Hypothesis) -> bool:
    return np.allclose(one.matched.boxes, other.matched.boxes, rtol=0, atol=0.01, equal_nan=True)


def _telling_test(
    given: Matched, best: Matched, share: float
) -> tuple[str, Callable[[Matched], int]]:
    """Return a test that shows the difference, in words, and a function that counts who passes.

    It is the strictest that this `share` of the boxes pass, or else the one that most newly pass.
    """
    tests: list[tuple[str, Callable[[Matched], int]]] = [
        (f"hug {{}} to within {words}" if words else "hug {}", partial(_count_flush, voxels))
        for voxels, words in _WITHIN.items()
    ]
    tests.append(("are centred on {}", lambda matched: int(matched.around.sum())))
    for words, count in tests:
        if count(best) >= share * len(best.pairs) and count(best) > 2 * count(given):
            return words, count
    return max(tests, key=lambda test: test[1](best) - test[1](given))


def _count_flush(voxels: float, matched: Matched) -> int:
    return int(matched.flush(voxels + _ROUNDING).sum())


def _suggestion(trial: PairedTrial, hypothesis: Hypothesis, count: int) -> Suggestion:
    if hypothesis.offset is not None:
        plus = listed(hypothesis.offset.round(1) + 0.0, ", ")
        words = f"moved by {plus} voxels, as from a cropped copy"
        return suggestion(hypothesis.reading.adding(DRAWN_ON, words), count)
    if hypothesis.scale is None:
        return suggestion(hypothesis.reading, count)
    factors, volume = hypothesis.scale.factors(trial)[0], trial.volumes[0]
    voxel_mm = listed((factors * volume.header.grid.spacing_mm).round(2), " x ")
    copy = "a copy" if len(trial.volumes) == 1 else f"a copy of {volume.group.source.name}"
    words = f"x, y and z times {{}}, as on {copy} with voxels of {voxel_mm} mm"
    return scaled_suggestion(hypothesis.reading, count, factors, words)
