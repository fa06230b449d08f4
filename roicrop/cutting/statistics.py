"""A patch's own statistics, for clipping and normalizing by them."""

import math
from collections.abc import Iterable
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roicrop.frozen import frozen
from roicrop.geometry.arrays import Bools
from roicrop.kernels.values import Bounds, Moments, moments
from roicrop.options.image_options import StatsOf


def included_in_statistics(values: NDArray[Any], stats_of: StatsOf) -> Bools:
    """Return which values count, as far as they themselves tell."""
    counted: Bools = ~np.isnan(values)
    if stats_of is StatsOf.NONZERO:
        counted &= values != 0
    elif stats_of is StatsOf.POSITIVE:
        counted &= values > 0
    return counted


def pooled(parts: Iterable[Moments | None]) -> Moments | None:
    """Return the moments of all the parts' values together."""
    if not (found := [part for part in parts if part]):
        return None
    counts, least, greatest, means, stds = np.array(found).T
    mean = np.average(means, weights=counts)
    variance = np.average(stds**2 + (means - mean) ** 2, weights=counts)
    ends = float(least.min()), float(greatest.max())
    return Moments(int(counts.sum()), *ends, float(mean), math.sqrt(variance))


def finite(values: NDArray[np.float32]) -> NDArray[np.float32]:
    is_finite = np.isfinite(values)
    return values if is_finite.all() else values[is_finite]


@frozen(eq=False)
class PatchVoxels:
    """A patch's voxels. `among` marks those that may count, [z, y, x]; None means all of them."""

    patch_czyx: NDArray[np.float32]
    stats_of: StatsOf
    among: Bools | None

    @property
    def channels(self) -> int:
        return len(self.patch_czyx)

    def percentiles(self, percents: list[float]) -> list[list[float] | None]:
        each = map(self.counted, self.patch_czyx)
        return [np.percentile(some, percents).tolist() if some.size else None for some in each]

    def moments(self, bounds: list[Bounds | None]) -> list[Moments | None]:
        zeros = self.stats_of not in (StatsOf.NONZERO, StatsOf.POSITIVE)
        negatives = self.stats_of is not StatsOf.POSITIVE
        return [
            moments(channel, own, among=self.among, zeros=zeros, negatives=negatives)
            for channel, own in zip(self.patch_czyx, bounds, strict=True)
        ]

    def counted(self, channel: NDArray[np.float32]) -> NDArray[np.float32]:
        """Return those of one of its channels' values that count in percentiles."""
        counted = included_in_statistics(channel, self.stats_of)
        if self.among is not None:
            counted &= self.among
        return finite(channel if counted.all() else channel[counted])


@frozen(eq=False)
class JointPatchVoxels:
    """All the channels of some images of one patch, as one channel."""

    parts: list[PatchVoxels]
    channels = 1

    def percentiles(self, percents: list[float]) -> list[list[float] | None]:
        each = [part.counted(channel) for part in self.parts for channel in part.patch_czyx]
        values = np.concatenate(each, axis=None)
        if not values.size:
            return [None]
        return [np.percentile(values, percents, overwrite_input=True).tolist()]

    def moments(self, bounds: list[Bounds | None]) -> list[Moments | None]:
        return [pooled(one for part in self.parts for one in part.moments(bounds * part.channels))]
