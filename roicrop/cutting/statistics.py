"""A patch's own statistics, for clipping and normalizing by them."""

import math
from collections.abc import Iterable
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roicrop.frozen import frozen
from roicrop.geometry.arrays import Bools, Floats
from roicrop.geometry.grid import Grid
from roicrop.kernels import cpu
from roicrop.kernels.batch import SNAP, Batch, Slab
from roicrop.kernels.values import Bounds, Moments, moments
from roicrop.options.image_options import StatsOf

_ONE_VOXEL = Slab(np.ones((1, 1, 1, 1), np.uint8), 0, 1)
# A patch with fewer voxels is cut in less time than it takes to shrink its volume.
_WORTH_SHRINKING = 1 << 16


def reached_voxels(grid: Grid, patch: Batch) -> Bools:
    """Return which voxels of one patch have a sample in the volume, by cutting it from all ones.

    `patch` is linear, with a fill of 0. Cutting is quicker if the volume is shrunk to one voxel.
    """
    if math.prod(patch.size) >= _WORTH_SHRINKING and (shrunk := _on_one_voxel(grid, patch)):
        slab, patch = _ONE_VOXEL, shrunk
    else:
        ones = np.broadcast_to(np.uint8(1), (1, *grid.shape[::-1]))
        slab = Slab(ones, 0, grid.shape[2], grid.slice_positions)
    reached: Bools = cpu.sample(slab, patch)[0, 0] > 0
    return reached


def _on_one_voxel(grid: Grid, patch: Batch) -> Batch | None:
    """Return None for a patch so slightly turned that the kernels would then take it as upright."""
    # A sample counts as inside up to SNAP beyond a face, in either volume.
    edge = 0.5 + SNAP
    low, high = grid.coordinates(np.array([[-edge] * 3, [side - 1 + edge for side in grid.shape]]))
    matrices = patch.patch_to_voxel.copy()
    matrices[0, :3, 3] -= (low + high) / 2
    matrices[0, :3] *= (2 * edge / (high - low))[:, None]
    if _drift(matrices, patch.size) < SNAP and _drift(patch.patch_to_voxel, patch.size) > SNAP / 8:
        return None
    return replace(patch, patch_to_voxel=matrices)


def _drift(matrices: Floats, size: tuple[int, int, int]) -> float:
    """Return by how many voxels the first patch's edges stray from the volume's axes."""
    edges = np.abs(matrices[0, :3, :3]) * size
    return float(edges.sum() - edges.max(axis=0).sum())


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
