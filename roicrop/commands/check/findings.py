"""What is wrong or odd about the boxes, kind by kind, each with its worst box first."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from roicrop.boxes.box_table import Shape, Space, rows_anywhere
from roicrop.commands.check.judging import Judgement
from roicrop.commands.check.survey import Survey
from roicrop.diagnosis.fitting import WHOLE, like_fractions
from roicrop.diagnosis.holding import ENOUGH
from roicrop.diagnosis.labelled import ANY
from roicrop.diagnosis.margins import departures
from roicrop.geometry.arrays import Bools, Floats, Ints

_ROUNDING = 1 - WHOLE


@dataclass(frozen=True, eq=False)
class Finding:
    """The boxes that share one kind of trouble. `detail` words it for one of them."""

    kind: str
    title: str
    fails: bool  # whether `crop` fails these boxes
    rows: Ints
    detail: Callable[[int], str]


def percent(share: float) -> str:
    """Never round a little to none, or most to all."""
    if 0 < share < 0.01:
        return "under 1%"
    return f"{min(share, 0.99) if share < WHOLE else 1:.0%}"


def find(survey: Survey, judgement: Judgement, unmatched: Bools) -> list[Finding]:
    """Return the kinds that some box has, those that fail first. A box may be in several."""
    table, ids, ok, failed = (
        survey.plan.table,
        survey.plan.matches.ids,
        survey.ok,
        survey.fault != "",
    )
    outside = failed & ~np.isnan(survey.outside_mm)
    sized = ~np.isin(table.shape, (Shape.NONE, Shape.POINT, Shape.WHOLE))
    sides = np.where(table.flat[:, None] & np.array([False, False, True]), 1, table.size)
    either_order = (table.shape == Shape.CORNERS) & np.isin(table.space, (Space.LPS, Space.RAS))
    no_extent = (np.where(either_order[:, None], np.abs(sides), sides) <= 0).any(axis=1)
    empty = failed & sized & no_extent & ~unmatched & (table.fault == "")
    other = failed & ~(unmatched | outside | empty)

    def finding(
        kind: str, title: str, which: Bools, detail: Callable[[int], str], by: Floats | None = None
    ) -> Finding:
        rows = np.flatnonzero(which)
        if by is not None:
            rows = rows[np.argsort(by[rows], kind="stable")]
        return Finding(kind, title, bool(failed[rows].any()), rows, detail)

    def fault(row: int) -> str:
        return str(survey.fault[row] or survey.skipped[row])

    def lacks(row: int) -> str:
        if survey.region[row] == ANY:
            return "the mask has no label in it"
        return f"it holds none of {survey.region_title(row)}"

    # What is odd about a box is said once, and not for each of its copies, tiles or slices.
    boxes = ok & survey.is_first_of_box
    unlabelled = boxes & (survey.labelled == 0)
    by_region = (survey.region[unlabelled] != ANY).any()
    is_judged = boxes & judgement.drawn_around & ~unlabelled
    held, (spare, short) = np.full(len(ok), np.nan), np.zeros((2, len(ok)))
    if holding := judgement.holding:
        held, holds_it = holding.held, is_judged & (holding.held >= ENOUGH - _ROUNDING)
        spare[holds_it], short[holds_it] = departures(holding.take(holds_it))

    def target(row: int) -> str:
        assert holding
        is_own = holding.region[row] == survey.region[row]
        return survey.region_title(row) if is_own else f"label {holding.region[row]}"

    moves = survey.plan.options.more.moves
    findings = [
        finding("unmatched", "without a volume", unmatched, fault),
        finding("outside", "outside the volume", outside, fault, -survey.outside_mm),
        finding("empty", "with no extent", empty, fault),
        finding("failed", "failing for another reason", other, fault),
        finding(
            "tiny",
            "with every number between 0 and 1",
            boxes & like_fractions(table),
            lambda row: "its numbers look like fractions of the volume",
        ),
        finding(
            "unlabelled",
            "missing the region that the row names" if by_region else "without a label in the mask",
            unlabelled,
            lacks,
        ),
        finding(
            "cuts_region",
            "leaving out over a fifth of the region",
            is_judged & (held < ENOUGH - _ROUNDING),
            lambda row: f"it leaves out {percent(1 - held[row])} of {target(row)}",
            held,
        ),
        finding(
            "tight",
            "far tighter than the others",
            short > 0,
            lambda row: f"it ends {short[row]:,.0f} mm short of the end of {target(row)}",
            -short,
        ),
        finding(
            "loose",
            "far looser than the others",
            spare > 0,
            lambda row: f"it reaches {spare[row]:,.0f} mm further past {target(row)} than is usual",
            -spare,
        ),
        finding(
            "partly_outside",
            "partly outside the volume",
            boxes & (survey.inside < WHOLE),
            lambda row: f"{percent(survey.inside[row])} of it is inside the volume",
            survey.inside,
        ),
        finding(
            "cut_short",
            "cut short by --spacing" + (", or by a copy's move" if moves else ""),
            ok & (survey.covered < WHOLE) & _should_hold_its_box(survey),
            lambda row: f"its patch holds {percent(survey.covered[row])} of it",
            survey.covered,
        ),
        finding(
            "duplicated",
            "duplicated",
            boxes & (survey.repeats >= 0),
            lambda row: f"the same box as {ids[survey.repeats[row]]}",
        ),
        finding(
            "near_duplicate",
            "nearly duplicated",
            boxes & (survey.nearly_repeats >= 0),
            lambda row: (
                f"nearly the same box as {ids[survey.nearly_repeats[row]]}, "
                f"with an IoU of {min(survey.overlap[row], 0.99):.2f}"
            ),
            -survey.overlap,
        ),
    ]
    return [finding for finding in findings if len(finding.rows)]


def _should_hold_its_box(survey: Survey) -> Bools:
    """A tile and a middle slice are meant to hold a part of their box, and --anywhere to leave it.

    Unless --spacing and --size fix it, a patch follows its box, and loses only what rounding or
    its own move takes.
    """
    patch, more = survey.plan.options.patch, survey.plan.options.more
    fixed = bool(patch.spacing and patch.size) and not more.tile
    table = survey.plan.table
    return (table.flat | (not patch.one_slice)) & fixed & ~rows_anywhere(table, more.anywhere)
