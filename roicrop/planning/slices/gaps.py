"""Boxes that lie where several of a volume's slices are missing."""

import numpy as np

from roicrop.geometry.arrays import Bools, Floats
from roicrop.geometry.grid import TIE, Grid, slice_index, transform

# With one slice lost a step is twice the usual, and with two it is three times.
_SEVERAL_LOST = 2.5
# A step is compared with this many on each side, since a scan may change to thicker slices.
_NEIGHBOURS = 3


def mostly_in_gaps(center_mm: Floats, edges_mm: Floats, grid: Grid) -> Bools:
    """Whether over half of each box's depth in the volume has no slice, or a point has none.

    A box whose ends lie midway between slices counts those slices, so it names what is there.
    """
    positions = grid.slice_positions
    if positions is None:
        return np.zeros(len(center_mm), bool)
    middle = transform(grid.world_to_voxel, center_mm)[:, 2]
    half = np.maximum(np.abs(grid.world_to_voxel[2, :3] @ edges_mm).sum(axis=1) / 2, TIE)
    low, high = np.clip([middle - half, middle + half], grid.faces[0][2], grid.faces[1][2])
    missing = np.zeros(len(middle))
    for start, stop in _gaps(positions):
        missing += (np.minimum(high, stop) - np.maximum(low, start)).clip(min=0)
    ends = slice_index(np.array([low, high]), positions)
    counts_slices = (np.abs(ends % 1 - 0.5) < TIE).all(axis=0) & (ends[1] - ends[0] > 0.5)
    found: Bools = (missing > (high - low) / 2) & ~counts_slices
    return found


def _gaps(positions: Floats) -> list[tuple[float, float]]:
    """Return the stretches that no slice stands for, in voxel coordinates."""
    steps, found = np.diff(positions), []
    for k in np.flatnonzero(steps > _SEVERAL_LOST * steps.min()).tolist():
        sides = steps[max(k - _NEIGHBOURS, 0) : k], steps[k + 1 : k + 1 + _NEIGHBOURS]
        usual = max(np.median(side) for side in sides if len(side))
        if steps[k] > _SEVERAL_LOST * usual:
            found.append((positions[k] + usual / 2, positions[k + 1] - usual / 2))
    return found
