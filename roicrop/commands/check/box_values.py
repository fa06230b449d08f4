"""The values within each box, from a few voxels that are spread over it."""

import math
from dataclasses import replace
from itertools import islice

import numpy as np
from numpy.typing import NDArray

from roicrop.cutting.blocks import reading
from roicrop.cutting.cutter import LoadedImage, sampled
from roicrop.geometry.arrays import Floats, Ints
from roicrop.geometry.grid import slice_index
from roicrop.kernels.backend import CpuBackend
from roicrop.kernels.batch import SNAP, Interp
from roicrop.planning.images import Image
from roicrop.planning.patches import Patches
from roicrop.planning.placement import Placed
from roicrop.planning.sampling import plan_sampling

_SAMPLES_ALONG = 8
# Picking a box's samples in passing takes about as much memory as holding so many voxels.
_VOXELS_OF_A_BOX = 1 << 14


def values_within(image: Image, boxes: Placed, rows: Ints, verify: bool) -> Floats:
    """Return (N, 3) for these boxes: the median, and the means of the lowest and highest quarter.

    They are of the first channel. Beyond its faces, the volume's edge is repeated.
    """
    steps = boxes.edges_mm[rows] / _SAMPLES_ALONG
    to_world = np.tile(np.eye(4), (len(rows), 1, 1))
    to_world[:, :3, :3] = steps
    to_world[:, :3, 3] = boxes.center_mm[rows] - steps.sum(axis=2) * (_SAMPLES_ALONG - 1) / 2
    none, size = np.zeros(len(rows)), (_SAMPLES_ALONG,) * 3
    grids = Patches(to_world, np.tile(size, (len(rows), 1)), boxes.flat[rows], none, none)
    sampling = plan_sampling(grids, image.volume.header.grid, Interp.NEAREST, None)

    options = replace(image.options, interp=Interp.NEAREST, fill="edge")
    own = Image(options, image.source, image.volume, image.channels[:1])
    own.add_patches(sampling.spans, sampling.rows, sampling.columns)
    if _is_mostly_needed(own) and _are_few(len(rows), own):
        samples = _picked_in_passing(own, to_world, verify)
    else:
        cuts = LoadedImage.read(own, CpuBackend(), verify).cuts(grids, sampling)
        samples = np.empty((len(rows), _SAMPLES_ALONG**3), np.float32)
        for n, values in sampled(cuts, 1):
            samples[n] = values.ravel()

    samples.sort(axis=1)
    quarter = samples.shape[1] // 4
    with np.errstate(invalid="ignore"):
        ends = (part.mean(axis=1, dtype=float) for part in np.split(samples, 4, axis=1)[::3])
        found = np.column_stack([samples[:, 2 * quarter], *ends])
    return np.where(np.isfinite(found), found, np.nan)


def _is_mostly_needed(image: Image) -> bool:
    """Whether to pass over whole slices is quicker than to hold the rows under the boxes."""
    assert image.areas is not None
    _, height, depth = image.volume.header.grid.shape
    rows = np.maximum(image.areas[:, 1] - image.areas[:, 0], 0).sum()
    return image.volume.access.streams and bool(2 * rows > height * depth)


def _are_few(boxes: int, image: Image) -> bool:
    return boxes * _VOXELS_OF_A_BOX < math.prod(image.volume.header.grid.shape)


def _picked_in_passing(image: Image, to_world: Floats, verify: bool) -> NDArray[np.float32]:
    """Return each box's samples, while holding one slice at a time."""
    grid = image.volume.header.grid
    lattice = np.indices((_SAMPLES_ALONG,) * 3).reshape(3, -1)
    to_voxel = grid.world_to_voxel[:3] @ to_world
    steps = to_voxel[:, :, :3]
    places = steps @ lattice + to_voxel[:, :, 3:]
    places[:, 2] = slice_index(places[:, 2], grid.slice_positions)
    # As in the kernels, a tie goes the way that the box's nearest axis points.
    places += SNAP * np.sign(np.take_along_axis(steps, np.abs(steps).argmax(2, keepdims=True), 2))
    nearest = np.floor(places + 0.5).clip(0, np.array(grid.shape)[:, None] - 1).astype(np.int32)
    i, j, k = nearest.swapaxes(0, 1).reshape(3, -1)
    order = np.argsort(k, kind="stable")
    starts = np.searchsorted(k[order], np.arange(grid.shape[2] + 1))
    samples = np.empty(len(k), np.float32)
    with reading(image):
        planes = image.volume.planes([], image.channels, verify=verify)[1]
        for plane in planes if verify else islice(planes, k.max() + 1):
            here = order[starts[plane.slice] : starts[plane.slice + 1]]
            samples[here] = plane.stored[j[here], i[here]] * float(plane.slope) + plane.intercept
    return samples.reshape(len(to_world), -1)
