"""The room that a file's boxes leave around their regions, and the boxes that depart from it."""

import numpy as np

from roicrop.diagnosis.extents import OUTWARD
from roicrop.diagnosis.holding import Holding
from roicrop.geometry.arrays import Bools, Floats

_FEWEST_TO_COMPARE = 3
# However alike the others are, an end may be off by so many voxels, or this share of its region.
_LEAST_VOXELS, _LEAST_SHARE = 2, 0.05
# A box that holds this much of its region leaves out only stray voxels, however far those lie.
_ALL_BUT_SPECKS = 0.98


def departures(holding: Holding) -> tuple[Floats, Floats]:
    """Return how many mm each box reaches past the usual margin, and ends short of its region.

    Each is that of its worst end, and is 0 unless it is far more than among the other boxes.
    """
    sized = np.stack([holding.sides_mm > 0] * 2, axis=1)
    spare, short = np.zeros((2, *sized.shape))
    if len(sized) >= _FEWEST_TO_COMPARE and sized.any():
        room = holding.sides_mm[:, None] / 2 - holding.target_mm * OUTWARD
        lengths = np.broadcast_to(np.ptp(holding.target_mm, axis=1, keepdims=True), sized.shape)
        beyond = _beyond_usual(room, lengths, sized)
        room, lengths = room[sized], lengths[sized]
        voxel_mm = np.stack([holding.voxel_mm] * 2, axis=1)[sized]
        least = np.maximum(_LEAST_VOXELS * voxel_mm, _LEAST_SHARE * lengths) + 1e-3
        is_loose = beyond > np.maximum(least, _by_chance(beyond, lengths))
        is_short = (-room > least) & (-beyond > np.maximum(least, _by_chance(-beyond, lengths)))
        spare[sized], short[sized] = beyond * is_loose, np.where(is_short, -room, 0)
    short[holding.held >= _ALL_BUT_SPECKS] = 0
    return spare.max(axis=(1, 2), initial=0), short.max(axis=(1, 2), initial=0)


def _beyond_usual(room: Floats, lengths: Floats, sized: Bools) -> Floats:
    """Return the room of each `sized` end, less the margin that the file gives such an end.

    Files give their boxes room in several ways, so take the way that best explains this one.
    """
    longest = (lengths * sized).max(axis=2, keepdims=True)
    ways = []
    for wanted in (lengths, longest):  # the second makes cubes
        rest = room - (wanted - lengths) / 2
        ways.append(rest - np.median(rest[sized]))  # a margin in mm
        ways.append(rest - np.median((rest / wanted)[sized]) * wanted)  # one in percent
    ways.append(room + lengths / 2 - np.median((room + lengths / 2)[sized]))  # one size for all
    best: Floats = min((way[sized] for way in ways), key=lambda way: np.quantile(np.abs(way), 0.75))
    return best


def _by_chance(off_mm: Floats, lengths: Floats) -> Floats:
    """Return how far above 0 each end could lie by chance, going by the scatter of all.

    The scatter may be the same for every region or grow with its length, whichever fits best.
    """

    def limits(power: float) -> Floats:
        off = off_mm / lengths**power
        # For normal errors, both terms are nearly 6 standard deviations. The first is not moved
        # by many wrong boxes, and the second is tighter where margins have an upper bound.
        limit = min(5 * np.quantile(np.abs(off), 0.75), 3.5 * np.quantile(off, 0.95))
        found: Floats = max(limit, 1e-9) * lengths**power
        return found

    return min(map(limits, (0, 0.5, 1)), key=lambda own: np.log(own).mean())
