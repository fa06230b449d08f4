"""Whether boxes hug their regions of the mask or their matches, and if not, what would mend it."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from roicrop.diagnosis.alternatives import (
    as_given,
)
from roicrop.diagnosis.hints import (
    DRAWN_ON,
    LISTED,
    Diagnosis,
    Suggestion,
    listed,
    scaled_suggestion,
    suggestion,
)
from roicrop.diagnosis.labelled import ANY
from roicrop.diagnosis.search import MOST, Attempt, Search
from roicrop.diagnosis.trial import Case, Matched, Trial
from roicrop.names import counted
from roicrop.planning.plan import Plan

# Readings whose costs differ by less than this cannot be told apart.
_UNDECIDED = 3
# In voxels: what a hint may say of how closely boxes hug, and what it forgives on top.
_WITHIN, _ROUNDING = (0, 1, 2, 4), 0.1


@dataclass(frozen=True, eq=False)
class Hugging:
    """How the boxes lie as given and at best, and the diagnosis if those differ."""

    search: Search
    given: Matched
    best: Matched
    diagnosis: Diagnosis | None
    # With `--drawn-on`: other counts of voxels, whose effect the copy's rounding hides.
    as_good: list[str]

    @property
    def is_settled(self) -> bool:
        """Whether the boxes lie around their targets, as given or as the diagnosis says."""
        return self.diagnosis is not None or self.given.around.mean() >= MOST

    def counts(self) -> dict[str, int]:
        """Sort the boxes that were tried by how they lie, as given."""
        around, flush = self.given.around, self.given.flush(self.search.slack)
        enclosing = self.given.enclosing(self.search.slack)
        kinds = {
            "flush": flush,
            "loose": around & enclosing & ~flush,
            "cutting": around & ~enclosing,
            "astray": ~around & ~flush,
        }
        return {"tried": len(around)} | {name: int(own.sum()) for name, own in kinds.items()}


def diagnose_by_targets(plan: Plan, cases: list[Case], *, missing: bool) -> Hugging:
    """`plan` is that of the given boxes. `missing` says that many touch no target, as given."""
    search = Search(plan, cases, missing)
    given, attempts = search.attempt(as_given(plan.options)), search.unscaled()
    on_copies = search.on_copies(attempts[0])
    if on_copies and search.beats(on_copies[0], attempts[0]):
        attempts = on_copies
    elif not search.beats(attempts[0], given):
        # The given reading may still be off by a voxel.
        attempts = [search.best_count(given.reading)]
    best = attempts[0]
    is_new = best.is_of_a_copy or best.reading.changes
    diagnosis = _diagnosis(plan, search, given, attempts) if is_new else None
    as_good = []
    if plan.options.reading.drawn_on and not diagnosis:
        others = search.counts_of(given.reading)[1:]
        limit = given.matched.cost + _UNDECIDED
        as_good = [one.reading.options for one in others if one.matched.cost < limit]
    return Hugging(search, given.matched, best.matched, diagnosis, as_good)


def _diagnosis(plan: Plan, search: Search, given: Attempt, attempts: list[Attempt]) -> Diagnosis:
    best, *others = attempts
    rivals = [best]
    for one in others:
        is_new = not any(_same_boxes(one, earlier) for earlier in (given, *rivals))
        if is_new and one.matched.cost < best.matched.cost + _UNDECIDED:
            rivals.append(one)
    by_region = any((case.regions != ANY).any() for case in search.trial.cases)
    what = "their region" if by_region else "a region" if search.by_mask else "a match"
    verb, count = _strictest_test(best.matched, search.most)
    return Diagnosis(
        boxes=sum(len(group.rows) for group in plan.matches.groups),
        tried=len(search.trial),
        fit=count(given.matched),
        by_mask=search.by_mask,
        suggestions=[_suggestion(search.trial, one, count(one.matched)) for one in rivals[:LISTED]],
        by_region=by_region,
        test=verb.format(what),
        readings=len(rivals),
    )


def _same_boxes(one: Attempt, other: Attempt) -> bool:
    return np.allclose(one.matched.boxes, other.matched.boxes, rtol=0, atol=0.01, equal_nan=True)


def _strictest_test(best: Matched, share: float) -> tuple[str, Callable[[Matched], int]]:
    """Return a test that this share of the boxes pass, in words, and a function that counts."""
    passed = (n for n in _WITHIN if best.flush(n + _ROUNDING).mean() >= share)
    if (voxels := next(passed, None)) is None:
        return "are centred on {}", lambda matched: int(matched.around.sum())
    words = "hug {}" + (f" to within {counted(voxels, 'voxel')}" if voxels else "")
    return words, lambda matched: int(matched.flush(voxels + _ROUNDING).sum())


def _suggestion(trial: Trial, attempt: Attempt, count: int) -> Suggestion:
    if attempt.offset is not None:
        plus = listed(attempt.offset.round(1) + 0.0, ", ")
        words = f"moved by {plus} voxels, as from a cropped copy"
        return suggestion(attempt.reading.adding(DRAWN_ON, words), count)
    if attempt.scale is None:
        return suggestion(attempt.reading, count)
    factors, case = attempt.scale.factors(trial)[0], trial.cases[0]
    voxel_mm = listed((factors * case.header.grid.spacing_mm).round(2), " x ")
    copy = "a copy" if len(trial.cases) == 1 else f"a copy of {case.group.source.name}"
    words = f"x, y and z times {{}}, as on {copy} with voxels of {voxel_mm} mm"
    return scaled_suggestion(attempt.reading, count, factors, words)
