"""The sampling rule in plain NumPy and float64: slow, and the measure of the compiled kernels."""

from dataclasses import replace
from itertools import product

import numpy as np

from roicrop.geometry.arrays import Floats, Ints
from roicrop.geometry.grid import slice_index, transform
from roicrop.kernels.batch import LABEL_TIE, SNAP, Batch, Interp, Slab


def sample(slab: Slab, batch: Batch) -> Floats:
    """Return the patches, indexed [box, channel, z, y, x]."""
    boxes = zip(batch.patch_to_voxel, batch.samples, strict=True)
    cut = _label_patch if batch.interp is Interp.LABEL else _patch
    return np.stack([cut(slab, batch, matrix, samples) for matrix, samples in boxes])


def _label_patch(slab: Slab, batch: Batch, patch_to_voxel: Floats, samples: Ints) -> Floats:
    values = slab.voxels_czyx.astype(np.float64) * slab.slope + slab.intercept
    labels = np.unique(np.append(values[~np.isnan(values)], batch.fill or 0))
    labels = labels[np.argsort(labels == 0, kind="stable")]
    shares = []
    for label in labels:
        alone = replace(slab, voxels_czyx=values == label, slope=1, intercept=0)
        fill = None if batch.fill is None else float(batch.fill == label)
        linear = replace(batch, interp=Interp.LINEAR, fill=fill)
        shares.append(_patch(alone, linear, patch_to_voxel, samples))
    greatest = np.max(shares, axis=0)
    first_to_tie = np.argmax(shares >= greatest - LABEL_TIE, axis=0)
    return np.where(greatest > 0, labels[first_to_tie], np.nan)


def _patch(slab: Slab, batch: Batch, patch_to_voxel: Floats, samples: Ints) -> Floats:
    values = slab.voxels_czyx.astype(np.float64) * slab.slope + slab.intercept
    shape = np.array([values.shape[3], values.shape[2], slab.depth])

    along = [(np.arange(n * g) + 0.5) / g - 0.5 for n, g in zip(batch.size, samples, strict=True)]
    z, y, x = np.meshgrid(*along[::-1], indexing="ij")
    index = transform(patch_to_voxel, np.stack([x, y, z], axis=-1))
    index[..., 2] = slice_index(index[..., 2], slab.slice_positions)

    taps = []
    for axis, steps in enumerate(patch_to_voxel[:3, :3]):
        uneven = slab.slice_positions if axis == 2 else None
        positions = np.arange(shape[axis], dtype=np.float64) if uneven is None else uneven
        tie_up = bool(steps[np.abs(steps).argmax()] >= 0)
        taps.append(_taps(index[..., axis], positions, batch.interp, tie_up))

    sampled = np.zeros((len(values), *x.shape))
    with np.errstate(invalid="ignore"):
        for (i, wi), (j, wj), (k, wk) in product(*taps):
            weight = wi * wj * wk
            held = np.clip(k, slab.slices[0], slab.slices[-1]) - slab.first_slice
            sampled += np.where(weight != 0, weight * values[:, held, j, i], 0)
        if batch.fill is not None:
            inside = ((index >= -0.5 - SNAP) & (index <= shape - 0.5 + SNAP)).all(axis=-1)
            sampled = np.where(inside, sampled, batch.fill)
        (nx, ny, nz), (gx, gy, gz) = batch.size, samples
        patch: Floats = sampled.reshape(-1, nz, gz, ny, gy, nx, gx).mean(axis=(2, 4, 6))
    return patch


def _taps(
    index: Floats, positions: Floats, interp: Interp, tie_up: bool
) -> list[tuple[Ints, Floats]]:
    """Return the voxels that samples read along one axis, each with its weight."""
    last = len(positions) - 1
    index = np.clip(index, 0, last)
    if interp is Interp.NEAREST:
        nearest = np.floor(index + 0.5 + (SNAP if tie_up else -SNAP)).astype(np.int64)
        return [(nearest, np.ones_like(index))]

    below = np.floor(index + SNAP).astype(np.int64)
    t = np.where(index - below > SNAP, index - below, 0)
    weights = {0: 1 - t, 1: t}
    if interp is Interp.CUBIC:
        # A Hermite spline whose slope at a voxel is that between its two neighbours.
        steps = np.pad(np.diff(positions), (1, 2), "edge") if last else np.ones(3)
        before, step, after = steps[below], steps[below + 1], steps[below + 2]
        rise = 3 * t**2 - 2 * t**3
        leave = (t**3 - 2 * t**2 + t) * step / (before + step)
        arrive = (t**3 - t**2) * step / (step + after)
        weights = {-1: -leave, 0: 1 - rise - arrive, 1: rise + leave, 2: arrive}
    return [(np.clip(below + offset, 0, last), weight) for offset, weight in weights.items()]
