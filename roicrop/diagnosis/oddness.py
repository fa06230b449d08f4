"""How far each box lies from the others of its kind, in its sides, its place and its values.

Each trait of a box gets a robust z-score among its kind, and the greatest is the box's oddness.
Bodies differ, so what all the boxes of a volume share, such as a tilt or a gain, is taken out.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass, fields
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray

from roicrop.boxes.box_table import Shape
from roicrop.diagnosis.extents import OUTWARD
from roicrop.diagnosis.robust import (
    FEWEST_OF_A_KIND,
    middle_and_spread,
    quantiles,
    robust_lines,
    robust_planes,
)
from roicrop.geometry.arrays import Bools, Floats, Ints

NOTABLY_ODD = 6.0

# A volume needs this many kinds to show where its body lies, and how large and bright it is.
_KINDS_FOR_A_BODY = 4
# The most by which a body's size, and a scan's values, are taken to be scaled either way.
_MOST_STRETCH, _MOST_GAIN = 1.5, 1000
# The usual tilt of a body, about 3 degrees, as mm sideways in every 100 mm.
_TILT_MM_IN_100 = 5
# The least spread of sides, as a ratio, and of values, as a share of their range in the boxes.
_LEAST_SIDE_SPREAD, _LEAST_VALUE_SPREAD = 0.05, 0.04
# Where a kind has one box in this share of its volumes, a second one is notably odd.
_MOSTLY_ALONE = 0.95
# Lowers the score of one end, so that a box's length or place is named as the reason first.
_WEIGHT_OF_AN_END = 0.8

_ALONG = ("from side to side", "from front to back", "from head to foot")
_TOWARDS = (
    ("further right", "further left"),
    ("further forward", "further back"),
    ("lower", "higher"),
)
_ENDS = (("right side", "left side"), ("front", "back"), ("bottom", "top"))
_VALUES = ("median value", "darkest quarter", "brightest quarter")

# Takes a box's value, the expected one, and the words for the others of its kind.
Words = Callable[[float, float, str], str]


@dataclass(frozen=True, eq=False)
class Traits:
    """N boxes. Lengths are in mm, along the volume's axes that lie nearest L, P and S."""

    kind: Ints
    volume: Ints
    ends_mm: Floats  # (N, 2, 3): the low and the high ends, from the volume's centre
    face_mm: Floats  # (N, 3): from the volume's centre to its faces
    sized: Bools  # (N, 3): false for a point, and across a 2D box's slice
    voxel_mm: Floats  # (N, 3)
    values: Floats  # (N, 3), as in `_VALUES`. NaN if the voxels were not read

    @cached_property
    def at_face(self) -> Bools:
        """(N, 2, 3): the volume ends where the box does, so the object may go on."""
        found: Bools = self.ends_mm * OUTWARD > (self.face_mm - self.voxel_mm / 2)[:, None]
        return found

    def take(self, boxes: Bools) -> "Traits":
        return Traits(*(getattr(self, field.name)[boxes] for field in fields(self)))

    @staticmethod
    def joined(parts: "list[Traits]") -> "Traits":
        names = [field.name for field in fields(Traits)]
        return Traits(*(np.concatenate([getattr(p, name) for p in parts]) for name in names))


def sized_axes(shape: NDArray[np.int8], flat: Bools, ends_mm: Floats, voxel_mm: Floats) -> Bools:
    """Return `Traits.sized`. A 2D box's slice is where the box is one voxel thick."""
    sized = np.tile((shape != Shape.POINT)[:, None], 3)
    voxels = np.ptp(ends_mm[flat], axis=1) / voxel_mm[flat]
    sized[flat, np.abs(voxels - 1).argmin(axis=1)] = False
    return sized


@dataclass(frozen=True, eq=False)
class Oddness:
    """`odd` is NaN for a box that has too few others of its kind."""

    odd: Floats
    shows_body: Bools  # its volume has enough kinds of box to tell their places in the body
    _trait: Ints
    _value: Floats
    _expected: Floats
    _words: list[Words]

    def why(self, box: int, others: str) -> str:
        """Word the trait in which a box stands out most."""
        if self.odd[box] < 1:
            return f"much like {others}"
        words = self._words[int(self._trait[box])]
        return words(float(self._value[box]), float(self._expected[box]), others)


@dataclass(frozen=True, eq=False)
class _Trait:
    """One trait of every box."""

    value: Floats
    expected: Floats
    z: Floats
    words: Words


def oddness_of(traits: Traits, on_trial: Bools | None = None) -> Oddness:
    """Boxes that are `on_trial` are scored too, but do not count towards what is usual."""
    count = len(traits.kind)
    comparison = _Comparison(traits, np.ones(count, bool) if on_trial is None else ~on_trial)
    worst, trait = np.full(count, -1.0), np.zeros(count, np.int64)
    value, expected = np.zeros(count), np.zeros(count)
    words: list[Words] = []
    for score in comparison.scores() if comparison.is_compared.any() else ():
        worse = (np.abs(score.z) > worst) & comparison.is_compared
        worst[worse], trait[worse] = np.abs(score.z[worse]), len(words)
        value[worse], expected[worse] = score.value[worse], score.expected[worse]
        words.append(score.words)
    odd = np.where(worst < 0, np.nan, worst)
    return Oddness(odd, comparison.shows_body, trait, value, expected, words)


class _Comparison:
    """Scores all the boxes by what is usual among those that `count`."""

    def __init__(self, traits: Traits, count: Bools) -> None:
        self._traits, self._count = traits, count
        self.is_compared = np.bincount(traits.kind, count)[traits.kind] >= FEWEST_OF_A_KIND
        kinds = traits.kind.max(initial=0) + 1
        pairs, pair, alike = np.unique(
            traits.volume * kinds + traits.kind, return_inverse=True, return_counts=True
        )
        self._in_volume = alike[pair]
        known_kinds = np.bincount(pairs // kinds, np.bincount(pair, self.is_compared) > 0)
        self.shows_body: Bools = known_kinds[traits.volume] >= _KINDS_FOR_A_BODY

    def scores(self) -> Iterator[_Trait]:
        yield self._repeats()
        for axis in range(3):
            yield from self._along(axis)
        if not np.isnan(self._traits.values).all():
            yield from self._values()

    def _repeats(self) -> _Trait:
        kind, is_alone = self._traits.kind, self._in_volume == 1
        alone = np.bincount(kind, is_alone & self._count)
        volumes = np.bincount(kind, self._count / self._in_volume)
        z = np.where((alone >= _MOSTLY_ALONE * volumes)[kind] & ~is_alone, NOTABLY_ODD, np.nan)
        return _Trait(self._in_volume.astype(float), np.ones(len(z)), z, _repeat_words)

    def _along(self, axis: int) -> Iterator[_Trait]:
        traits = self._traits
        ends, voxel = traits.ends_mm[:, :, axis], traits.voxel_mm[:, axis]
        at_face = traits.at_face[:, :, axis]
        free = np.where(at_face, np.nan, ends)
        shift, stretch = self._fit_bodies(free, float(np.median(voxel)), _MOST_STRETCH)
        shift += stretch * self._tilt((free - shift[:, None]) / stretch[:, None], voxel)

        sides = np.where(traits.sized[:, axis], ends[:, 1] - ends[:, 0], np.nan)
        logs = np.log(sides / stretch)
        usual, spread, is_fair = self._usual(logs)
        spread = np.maximum(spread, np.maximum(voxel / np.exp(usual) / 2, _LEAST_SIDE_SPREAD))
        # A box that the volume cuts off is shorter than whole ones for that reason alone.
        excess = np.where(logs > usual, 1, is_fair * self._wholeness) * (logs - usual)
        yield _Trait(logs, usual, np.sinh(excess) / np.sinh(spread), partial(_side_words, axis))

        centres = (free.mean(axis=1) - shift) / stretch
        usual, spread, _ = self._usual(centres)
        z = (centres - usual) / np.maximum(spread, voxel)
        yield _Trait(centres, usual, z, partial(_place_words, axis))

        for end, sign in enumerate((-1, 1) if at_face.any() else ()):
            reach = sign * (ends[:, end] - shift) / stretch
            face = (traits.face_mm[:, axis] - sign * shift) / stretch
            usual, z = self._of_end(reach, face, at_face[:, end], voxel)
            z[~self.shows_body] = np.nan
            z[~np.isnan(centres)] *= _WEIGHT_OF_AN_END
            yield _Trait(sign * reach, sign * usual, z, partial(_end_words, axis, end))

    def _of_end(
        self, reach: Floats, face: Floats, at_face: Bools, voxel: Floats
    ) -> tuple[Floats, Floats]:
        """Return how far each box should reach, at most to its volume's `face`, and the z-score."""
        kind, count = self._traits.kind, self._count & self.shows_body
        of_free, spread = middle_and_spread(np.where(count & ~at_face, reach, np.nan), kind)
        of_all = quantiles(np.where(count, reach, np.nan), kind, 0.5)[0][kind]
        usual = np.minimum(np.fmax(of_free, of_all), face)
        # Where nearly all are cut off, nothing says how far is too far.
        is_open = (
            np.isnan(of_free)
            | (np.bincount(kind, count & at_face) > np.bincount(kind, count) * 0.5)[kind]
        )
        if not np.isnan(spread).all():
            spread[np.isnan(spread)] = np.nanmedian(spread)
        excess = np.where(is_open, np.minimum(reach - usual, 0), reach - usual)
        return usual, excess / np.maximum(spread, voxel)

    def _values(self) -> Iterator[_Trait]:
        values = self._traits.values
        low, high = np.nanpercentile(values, [5, 95])
        least = max(_LEAST_VALUE_SPREAD * (high - low), 1e-30)
        shift, gain = self._fit_bodies(values, least, _MOST_GAIN)
        for name, own in zip(_VALUES, values.T, strict=True):
            plain = (own - shift) / gain
            usual, spread, _ = self._usual(plain)
            z = (plain - usual) / np.maximum(spread, least) * self._wholeness
            yield _Trait(own, usual * gain + shift, z, partial(_value_words, name))

    @cached_property
    def _wholeness(self) -> Floats:
        """From 0 to 1. A sliver that the volume's face leaves of an organ is like no other."""
        traits, found = self._traits, np.ones(len(self._count))
        for axis in np.flatnonzero(traits.at_face.any(axis=(0, 1))).tolist():
            sides, is_cut = (
                np.ptp(traits.ends_mm[:, :, axis], axis=1),
                traits.at_face[:, :, axis].any(axis=1),
            )
            (long,) = quantiles(np.where(self._count, sides, np.nan), traits.kind, 0.75)
            is_sliver = is_cut & traits.sized[:, axis] & (sides < long[traits.kind])
            found[is_sliver] = np.minimum(found, sides / long[traits.kind].clip(1e-9))[is_sliver]
        return found

    @cached_property
    def _peers(self) -> Ints:
        """Boxes that reach a face of their volume differ from whole ones, and go by themselves."""
        is_cut = self._traits.at_face.any(axis=(1, 2))
        peers: Ints = 4 * self._traits.kind + 2 * self.shows_body + is_cut
        return peers

    def _usual(self, values: Floats) -> tuple[Floats, Floats, Bools]:
        """Return what is usual for each box, the spread, and whether the comparison is fair.

        A box with too few peers gets those of its whole kind, which is fair unless it is cut off.
        """
        counted = np.where(self._count, values, np.nan)
        usual, spread = middle_and_spread(counted, self._peers)
        lacking = np.isnan(usual) & ~np.isnan(values)
        if lacking.any():
            of_kind = middle_and_spread(counted, self._traits.kind)
            usual[lacking], spread[lacking] = (own[lacking] for own in of_kind)
        return usual, spread, ~lacking | (self._peers % 2 == 0)

    def _tilt(self, ends: Floats, voxel: Floats) -> Floats:
        """Return how far along one axis each box is moved by the tilt of its body.

        `ends` is (N, 2), with the body's shift and size taken out.
        """
        traits = self._traits
        box, end = np.nonzero(~np.isnan(ends) & (self.shows_body & self.is_compared)[:, None])
        if not len(box):
            return np.zeros(len(ends))
        counted = np.where(self._count[box], ends[box, end], np.nan)
        usual, spread = middle_and_spread(counted, 2 * traits.kind[box] + end)
        known, places = ~np.isnan(usual), traits.ends_mm.mean(axis=1) / 100
        box, off, spread = box[known], (ends[box, end] - usual)[known], spread[known]
        planes = np.zeros((traits.volume.max() + 1, 4))
        spread = np.maximum(spread, voxel[box])
        fitted = robust_planes(places[box], off, spread, traits.volume[box], _TILT_MM_IN_100)
        planes[: len(fitted)] = fitted
        moves: Floats = planes[traits.volume, 0] + (planes[traits.volume, 1:] * places).sum(axis=1)
        return moves

    def _fit_bodies(self, values: Floats, least: float, most: float) -> tuple[Floats, Floats]:
        """Return for each box the shift and factor that turn the usual values into its volume's.

        `values` is (N, traits). They are 0 and 1 for a volume that does not show its body.
        """
        traits = self._traits
        shift, factor = np.zeros(traits.volume.max() + 1), np.ones(traits.volume.max() + 1)
        box, column = np.nonzero(~np.isnan(values) & (self.shows_body & self.is_compared)[:, None])
        volume, item = traits.volume[box], traits.kind[box] * values.shape[1] + column
        seen, counts = values[box, column], self._count[box]
        for _ in range(3 if len(box) else 0):
            plain = np.where(counts, (seen - shift[volume]) / factor[volume], np.nan)
            usual, spread = middle_and_spread(plain, item)
            known = ~np.isnan(usual)
            own = usual[known], seen[known], np.maximum(spread[known], least), volume[known]
            fitted = np.unique(volume[known])
            shift[fitted], factor[fitted] = (line[fitted] for line in robust_lines(*own, most))
        return shift[traits.volume], factor[traits.volume]


def _repeat_words(count: float, usual: float, others: str) -> str:
    return f"one of {count:.0f} in its volume, where {others} are alone in theirs"


def _side_words(axis: int, log: float, usual: float, others: str) -> str:
    return f"{_rounded(np.exp(log - usual), 2)} times as long as {others}, {_ALONG[axis]}"


def _place_words(axis: int, place: float, usual: float, others: str) -> str:
    return f"{abs(place - usual):,.0f} mm {_TOWARDS[axis][place > usual]} than {others}"


def _end_words(axis: int, end: int, place: float, usual: float, others: str) -> str:
    return f"its {_ENDS[axis][end]} is {_place_words(axis, place, usual, f'in {others}')}"


def _value_words(name: str, value: float, usual: float, others: str) -> str:
    return f"its {name} is {_rounded(value, 3)}, where {others} have {_rounded(usual, 3)}"


def _rounded(value: float, digits: int) -> str:
    return f"{value:,.0f}" if 10 ** (digits - 1) <= abs(value) < 1e9 else f"{value:.{digits}g}"
