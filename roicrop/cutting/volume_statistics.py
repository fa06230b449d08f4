"""Exact statistics of a volume that is seen one slice at a time.

Nothing here depends on how many slices are in memory at once, so neither do the patches.
"""

import math
import sys
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roicrop.cutting.footprint import fits_one_histogram
from roicrop.cutting.statistics import included_in_statistics, pooled
from roicrop.frozen import frozen
from roicrop.geometry.arrays import Floats, Ints
from roicrop.kernels.histogram import BINS, Histogram
from roicrop.kernels.values import Bounds, Moments, moments
from roicrop.options.image_options import StatsOf
from roicrop.volumes.volume import Plane

# Of the two halves of a float32 in memory, the one that holds its sign and exponent, and the other.
_HIGH, _LOW = (1, 0) if sys.byteorder == "little" else (0, 1)
_NEGATIVE = BINS // 2  # from this high half on
_VALUES_AT_ONCE = 1 << 20


# Goes over a volume's planes, each channel's in order. They all have the same type and scale.
# Each is flat, and holds only the voxels under the mask if that decides.
Planes = Callable[[], Iterator[Plane]]


class Counts(NamedTuple):
    """Distinct values in ascending order, and how often each occurs."""

    values: Floats
    times: NDArray[Any]


NO_COUNTS = Counts(np.empty(0), np.empty(0, np.int64))


def added(one: Counts, other: Counts) -> Counts:
    values, times = (np.concatenate(pair) for pair in zip(one, other, strict=True))
    order = np.argsort(values, kind="stable")  # which merges the two sorted runs in one pass
    starts = np.flatnonzero(np.diff(values[order], prepend=-np.inf))
    return Counts(values[order[starts]], np.add.reduceat(times[order], starts))


def voxels_of(planes: Planes, channels: int, stats_of: StatsOf) -> "VolumeVoxels":
    """Count a volume of short integers, in one pass. Any other is gone over for each question."""
    histograms: dict[int, Histogram] = defaultdict(Histogram)
    for channel, _, stored, slope, intercept in planes():
        if not fits_one_histogram(stored.dtype):
            return RealVoxels(partial(_real_values, planes, stats_of), channels)
        wide = np.dtype(np.uint16 if stored.dtype.kind == "u" else np.int16)
        histograms[channel].add(stored.astype(wide, copy=False))
        scale = slope, intercept

    values = np.arange(BINS, dtype=np.uint16).view(wide) * float(scale[0]) + scale[1]
    counted = included_in_statistics(values, stats_of) & np.isfinite(values)
    tallies = []
    for channel in range(channels):
        counts = histograms.pop(channel).counts()
        bins = np.flatnonzero(counted & (counts > 0))
        bins = bins[np.argsort(values[bins])]
        tallies.append(Counts(values[bins], counts[bins]))
    return CountedVoxels(tallies)


@frozen(eq=False)
class CountedVoxels:
    """The counts of each channel's values."""

    tallies: list[Counts]

    @property
    def channels(self) -> int:
        return len(self.tallies)

    def percentiles(self, percents: list[float]) -> list[list[float] | None]:
        found: list[list[float] | None] = []
        for values, counts in self.tallies:
            ranks, shares = _ranks(int(counts.sum()), percents)
            found.append(_between(values[_find(counts, ranks)[0]], shares) if len(values) else None)
        return found

    def moments(self, bounds: list[Bounds | None]) -> list[Moments | None]:
        return [
            _weighted(values.clip(*own) if own else values, counts) if len(values) else None
            for (values, counts), own in zip(self.tallies, bounds, strict=True)
        ]


def _weighted(values: Floats, counts: Ints) -> Moments:
    mean = np.average(values, weights=counts)
    variance = np.average((values - mean) ** 2, weights=counts)
    least, greatest = float(values[0]), float(values[-1])
    return Moments(int(counts.sum()), least, greatest, float(mean), math.sqrt(variance))


def _real_values(planes: Planes, stats_of: StatsOf) -> Iterator[tuple[int, NDArray[np.float32]]]:
    for channel, _, stored, slope, intercept in planes():
        with np.errstate(over="ignore", invalid="ignore"):
            if (slope, intercept) != (1, 0):
                stored = stored.astype(np.float64) * slope + intercept
            values = np.ascontiguousarray(stored, np.float32)
        counted = included_in_statistics(values, stats_of)
        yield channel, values if counted.all() else values[counted]


@frozen(eq=False)
class RealVoxels:
    """Voxels taken as float32, which is what their patches are sampled in."""

    # Goes over the values that count, some at a time, each time with their channel.
    each: Callable[[], Iterator[tuple[int, NDArray[np.float32]]]]
    channels: int

    def percentiles(self, percents: list[float]) -> list[list[float] | None]:
        """Find the high 16 bits of each wanted value in one pass, and its low 16 in a second."""
        highs = [Histogram() for _ in range(self.channels)]
        for channel, values in self.each():
            highs[channel].add(values.view(np.uint16)[_HIGH::2])

        starts = (np.arange(BINS, dtype=np.uint32) << 16).view(np.float32)
        ascending = np.concatenate([np.arange(_NEGATIVE, BINS)[::-1], np.arange(_NEGATIVE)])
        ascending = ascending[np.isfinite(starts[ascending])]
        wanted = {}  # by channel: each value's high half, its rank among those, and the shares
        for channel, histogram in enumerate(highs):
            if total := int((counts := histogram.counts()[ascending]).sum()):
                ranks, shares = _ranks(total, percents)
                bins, ranks_in_bin = _find(counts, ranks)
                wanted[channel] = ascending[bins].tolist(), ranks_in_bin, shares
        del highs

        lows = {c: {high: Histogram() for high in found[0]} for c, found in wanted.items()}
        for channel, values in self.each():
            halves = values.view(np.uint16)
            for high, histogram in lows.get(channel, {}).items():
                histogram.add(halves[_LOW::2][halves[_HIGH::2] == high])

        result: list[list[float] | None] = [None] * self.channels
        for channel, (halves_wanted, ranks_in_bin, shares) in wanted.items():
            pairs = zip(halves_wanted, ranks_in_bin, strict=True)
            ends = [_value(high, lows[channel][high].counts(), rank) for high, rank in pairs]
            result[channel] = _between(np.array(ends), shares)
        return result

    def moments(self, bounds: list[Bounds | None]) -> list[Moments | None]:
        of_planes = defaultdict(list)
        for channel, values in self.each():
            if found := moments(values, bounds[channel]):
                of_planes[channel].append(found)
        return [pooled(of_planes[channel]) for channel in range(len(bounds))]


VolumeVoxels = CountedVoxels | RealVoxels


def as_one_channel(parts: Iterable[VolumeVoxels]) -> VolumeVoxels:
    """Join all the channels of some images."""
    counts, real = NO_COUNTS, []
    for part in parts:
        if isinstance(part, RealVoxels):
            real.append(part)
        else:
            counts = reduce(added, part.tallies, counts)

    def each() -> Iterator[tuple[int, NDArray[np.float32]]]:
        yield from ((0, values) for part in real for _, values in part.each())
        yield from ((0, values) for values in _repeated(counts))

    return RealVoxels(each, 1) if real else CountedVoxels([counts])


def _repeated(counts: Counts) -> Iterator[NDArray[np.float32]]:
    """Yield each value as often as it occurs, some at a time."""
    values, ends = counts.values.astype(np.float32), np.cumsum(counts.times)
    for start in range(0, counts.times.sum(), _VALUES_AT_ONCE):
        yield np.repeat(values, np.diff(ends.clip(start, start + _VALUES_AT_ONCE), prepend=start))


def _value(high: int, low_counts: Ints, rank: int) -> float:
    """Return the value of this rank among those with this high half."""
    if high >= _NEGATIVE:  # greater bits are a lesser value
        rank = int(low_counts.sum()) - 1 - rank
    low = int(_find(low_counts, np.array([rank]))[0][0])
    return float(np.uint32(high << 16 | low).view(np.float32))


def _ranks(total: int, percents: list[float]) -> tuple[Ints, Floats]:
    """Return the two ranks that each percentile lies between, in turn, and how far along it is."""
    exact = (total - 1) * (np.array(percents) / 100)
    ranks = np.column_stack([np.floor(exact), np.ceil(exact)]).astype(np.int64)
    return ranks.ravel(), exact - np.floor(exact)


def _between(ends: Floats, shares: Floats) -> list[float]:
    below, above = ends[::2], ends[1::2]
    values: list[float] = (below + (above - below) * shares).tolist()
    return values


def _find(counts: Ints, ranks: Ints) -> tuple[Ints, Ints]:
    """Return the bin that holds each rank, from 0, and the rank within that bin."""
    ends = np.cumsum(counts)
    bins = np.searchsorted(ends, ranks, side="right")
    return bins, ranks - (ends - counts)[bins]
