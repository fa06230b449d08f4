"""What two headers alone can tell of whether their volumes line up."""

from itertools import product

import numpy as np

from roicrop.geometry.arrays import Floats
from roicrop.geometry.grid import Grid, transform
from roicrop.geometry.overlap import fraction_within
from roicrop.volumes.volume import Header

# Follows the name of a mask or another image.
LOST_HEADER = (
    "has the image's shape but another geometry, the default for a bare array, so it most likely "
    "lost its header and does not line up; save it with the image's header"
)
OTHER_FRAME = "it does not share the volume's frame of reference, so may not line up"

# In voxels. Headers of one grid differ by their rounding.
_SAME_PLACE = 0.05
# Two grids of one size differ in volume by less than this share.
_SAME_SIZE = 0.01


def fill_same_space(one: Grid, other: Grid) -> bool:
    """True in whatever order of axes, and at whatever spacing."""
    gaps = np.linalg.norm(_corners_mm(one)[:, None] - _corners_mm(other), axis=2).min(axis=0)
    return bool(gaps.max() < _SAME_PLACE * other.spacing_mm.min())


def lost_its_header(other: Header, image: Header) -> bool:
    """Whether `other` seems to be an array of `image`'s voxels that was saved with no geometry."""
    # Libraries disagree on the order of an array's axes, so the shape may be transposed.
    if sorted(other.grid.shape) != sorted(image.grid.shape):
        return False
    if other.oriented != image.oriented:
        return image.oriented
    return _is_default(other.grid, image.grid) and not fill_same_space(other.grid, image.grid)


def is_bare_copy(other: Grid, image: Grid) -> bool:
    """Whether `other`, of any shape, has the geometry of a bare array where `image` has its own."""
    return _is_default(other, image) and not _is_default(image, image)


def in_other_frames(one: Header, other: Header) -> bool:
    frames = {one.frame_of_reference, other.frame_of_reference}
    return len(frames) == 2 and all(frames)


def is_crop_of(part: Grid, whole: Grid) -> bool:
    """Whether `part` is the smaller, and lies mostly within `whole`."""
    low, high = part.faces
    to_whole = whole.world_to_voxel @ part.voxel_to_world
    center, edges = transform(to_whole, (low + high) / 2), to_whole[:3, :3] * (high - low)
    smaller = abs(np.linalg.det(edges)) < np.ptp(whole.faces, axis=0).prod() * (1 - _SAME_SIZE)
    return bool(smaller and fraction_within(center[None], edges[None], *whole.faces)[0] > 0.5)


def _is_default(grid: Grid, image: Grid) -> bool:
    """A default grid starts at the origin and runs along the world's axes, in RAS or in LPS.

    Its voxels are 1 mm, unless the image's spacing was copied and nothing else.
    """
    spacing_mm = grid.spacing_mm
    unplaced = np.allclose(np.abs(grid.voxel_to_world), np.diag([*spacing_mm, 1]))
    copied = np.allclose(np.sort(spacing_mm), np.sort(image.spacing_mm), rtol=1e-3)
    return unplaced and (copied or np.allclose(spacing_mm, 1))


def _corners_mm(grid: Grid) -> Floats:
    return transform(grid.voxel_to_world, np.array(list(product(*zip(*grid.faces, strict=True)))))
