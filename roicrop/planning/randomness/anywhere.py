"""`--anywhere`: which copies leave their box, and where in the volume they then lie."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from roicrop.frozen import frozen
from roicrop.geometry.arrays import Bools, Floats, Ints
from roicrop.geometry.grid import Grid, transform
from roicrop.geometry.overlap import shift_inside
from roicrop.options.patch_options import PatchOptions
from roicrop.planning.frames import Frames, by_volume_axes, snapped_centers
from roicrop.planning.randomness.draws import Keys, Purpose, uniform


def lies_anywhere(keys: Keys, numbers: Ints, share: float | None) -> Bools:
    """Return which of these copies leave their box."""
    return uniform(keys, numbers, Purpose.ANYWHERE)[:, 0] < (share or 0)


@frozen(eq=False)
class LabelledPlaces:
    """The labelled voxels of `--within`, as one bit each, so that a sampler can hold many."""

    grid: Grid
    bits_by_slice: NDArray[np.uint8]
    ends: Ints  # how many are labelled in each slice and those before it

    @classmethod
    def of(cls, grid: Grid, inside_kji: Bools) -> "LabelledPlaces":
        bits = np.packbits(inside_kji.reshape(len(inside_kji), -1), axis=1)
        return cls(grid, bits, np.cumsum([np.count_nonzero(plane) for plane in inside_kji]))

    def draw(self, keys: Keys, numbers: Ints) -> Floats:
        """Return a uniform place in LPS mm for each copy."""
        ranks = (uniform(keys, numbers, Purpose.VOXEL)[:, 0] * self.ends[-1]).astype(np.int64)
        slices = np.searchsorted(self.ends, ranks, side="right")
        ranks -= self.ends[slices]  # from the end of its slice, so the last voxel is -1
        indices = uniform(keys, numbers, Purpose.PLACE) - 0.5
        for k in np.unique(slices).tolist():
            here = slices == k
            labelled = np.flatnonzero(np.unpackbits(self.bits_by_slice[k]).view(bool))
            j, i = np.divmod(labelled[ranks[here]], self.grid.shape[0])
            indices[here] += np.column_stack([i, j, slices[here]])
        return transform(self.grid.voxel_to_world, self.grid.coordinates(indices))


def centers_anywhere(
    frames: Frames,
    keys: Keys,
    numbers: Ints,
    grid: Grid,
    patch: PatchOptions,
    within_mm: Floats | None,
) -> Floats:
    """Return the centres in LPS mm of copies that are already turned and scaled.

    `within_mm` are their places in `--within`, if it is given.
    """
    edges_mm = frames.edges_mm
    edges_mm[frames.flat, :, 2] = 0
    low, high = grid.faces
    if within_mm is None:
        reach = np.abs(grid.world_to_voxel[:3, :3] @ edges_mm).sum(axis=2) / 2
        # A patch that is longer than the volume may lie wherever it holds all of that length.
        play = np.minimum(np.abs((high - low) / 2 - reach), (high - low) / 2)
        # Snapping then brings as many draws to the first and the last place as to any other.
        play += 0.5 * by_volume_axes(frames.snapped, frames, grid)
        center = (low + high) / 2 + play * (2 * uniform(keys, numbers, Purpose.PLACE) - 1)
    else:
        center = np.clip(transform(grid.world_to_voxel, within_mm), low, high)
    center_mm = transform(grid.voxel_to_world, center)

    if frames.flat.any():
        indices = grid.indices(center_mm[frames.flat])
        indices[:, 2] = np.clip(np.rint(indices[:, 2]), 0, grid.shape[2] - 1)
        center_mm[frames.flat] = transform(grid.voxel_to_world, grid.coordinates(indices))
    center_mm = snapped_centers(replace(frames, center_mm=center_mm), grid, patch)
    return center_mm + shift_inside(center_mm, edges_mm, grid, in_slice=frames.flat)
