"""The values within each box, from a few voxels that are spread over it."""

from dataclasses import replace

import numpy as np

from roicrop.cutting.cutter import LoadedImage, sampled
from roicrop.geometry.arrays import Floats, Ints
from roicrop.kernels.backend import CpuBackend
from roicrop.kernels.batch import Interp
from roicrop.planning.images import Image
from roicrop.planning.patches import Patches
from roicrop.planning.placement import Placed
from roicrop.planning.sampling import plan_sampling

_SAMPLES_ALONG = 8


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
