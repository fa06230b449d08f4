"""Boxes and regions by their *ends*: (..., 2, 3) low and high edges, in a volume's voxels."""

import math
from dataclasses import dataclass
from itertools import product

import numpy as np

from roicrop.geometry.arrays import Bools, Floats, Ints
from roicrop.geometry.axes import PERPENDICULAR
from roicrop.geometry.grid import Grid, slice_index, transform
from roicrop.planning.placement import Placed


@dataclass(frozen=True, eq=False)
class Targets:
    """What the boxes of one volume may have been drawn around."""

    ends: Floats
    # Each one's region of the mask. None for boxes of `--against`.
    regions: Ints | None = None


def ends_of(boxes: Placed, grid: Grid) -> Floats:
    """A box that is not along the volume's axes gets the ends that enclose it."""
    center = transform(grid.world_to_voxel, boxes.center_mm)
    edges = grid.world_to_voxel[:3, :3] @ boxes.edges_mm
    edges[boxes.flat, :, 2] = 0
    reach = np.abs(edges).sum(axis=2) / 2
    reach[boxes.round] = boxes.round_size_mm[boxes.round] / grid.spacing_mm / 2
    reach[boxes.flat, 2] = 0
    ends: Floats = np.stack([center - reach, center + reach], axis=1)
    ends[:, :, 2] = slice_index(ends[:, :, 2], grid.slice_positions)
    ends[boxes.flat, :, 2] += (-0.5, 0.5)
    ends += 0.5  # from indices to edges
    return ends


def extents_of_region(
    marked_xyz: Bools, corner: list[int], own: Grid, grid: Grid, *, by_slice: bool, parts: int
) -> Floats:
    """Return the ends in `grid` of a region and of its largest connected `parts`, each once.

    `marked_xyz` holds the region, and starts at the voxel `corner` of its `own` grid. With
    `by_slice`, the ends are those in each slice, of which a mask at an angle has none.
    """
    from scipy import ndimage

    cosines = np.abs(grid.axes.T @ own.axes)
    is_aligned = cosines.max(axis=1).min() > 1 - PERPENDICULAR**2
    if by_slice and not is_aligned:
        return np.zeros((0, 2, 3))
    # Keeps the layout in memory, and so is several times as quick.
    by_part, count = ndimage.label(marked_xyz.T, np.ones((3, 3, 3), bool))
    blocks: list[tuple[slice, ...]] = []
    for numbered in [marked_xyz.view(np.uint8)] + [by_part.T] * (count > 1):
        found = ndimage.find_objects(numbered.T)
        largest = sorted(enumerate(found, 1), key=lambda pair: -_voxels(pair[1]))[:parts]
        for number, block in ((number, block[::-1]) for number, block in largest):
            if by_slice:
                blocks += _in_each_slice(numbered[block] == number, block, cosines[2].argmax())
            else:
                blocks.append(block)
    ends = np.array([[[s.start for s in b], [s.stop for s in b]] for b in blocks], float)
    return _carried_over(np.unique(ends, axis=0) + corner, own, grid)


def _voxels(block: tuple[slice, ...]) -> int:
    return math.prod(side.stop - side.start for side in block)


def _in_each_slice(
    marked: Bools, block: tuple[slice, ...], axis: np.intp
) -> list[tuple[slice, ...]]:
    from scipy import ndimage

    shape = [-1 if own == axis else 1 for own in range(3)]
    numbered = marked * np.arange(1, marked.shape[axis] + 1, dtype=np.int32).reshape(shape)
    return [
        tuple(slice(b.start + s.start, b.start + s.stop) for b, s in zip(block, own, strict=True))
        for own in filter(None, ndimage.find_objects(numbered))
    ]


def _carried_over(ends: Floats, own: Grid, grid: Grid) -> Floats:
    corners = np.stack([ends[:, picks, range(3)] for picks in product((0, 1), repeat=3)], axis=1)
    found = grid.indices(transform(own.voxel_to_world, own.coordinates(corners - 0.5))) + 0.5
    return np.stack([found.min(axis=1), found.max(axis=1)], axis=1)
