"""Memory for slabs of which only some rows and columns are read.

A box seldom needs more than a twentieth of its slices. The kernels are still given an array of the
slices' full size, so that a patch's coordinates, and so its rounding, do not depend on what was
read. In memory, though, the cutout's rows follow one another, and a voxel outside the cutout is
some other voxel. Such voxels are safe to read, but mean nothing.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roicrop.volumes.buffers import Buffers


class Cutout(NamedTuple):
    """The same rows and columns of several consecutive slices."""

    slices: range
    rows: range
    columns: range

    def of(self, voxels_czyx: NDArray[Any]) -> NDArray[Any]:
        """Return its part of an array that holds its slices."""
        rows, columns = self.rows, self.columns
        return voxels_czyx[:, :, rows.start : rows.stop, columns.start : columns.stop]


def room_for(
    cutouts: list[Cutout],
    channels: int,
    shape_yx: tuple[int, int],
    dtype: np.dtype[Any],
    buffers: Buffers,
) -> list[NDArray[Any]]:
    """Return an array [channel, z, y, x] for each cutout, of which only that part is to be used."""
    shapes = np.array([(channels, len(cutout.slices), *shape_yx) for cutout in cutouts])
    # In voxels: the strides that arrays of just the cutouts would have.
    strides = np.array(
        [(len(z) * len(y) * len(x), len(y) * len(x), len(x), 1) for z, y, x in cutouts]
    )
    # The voxels before a cutout's first and after its last need some room of their own.
    lengths = ((shapes - 1) * strides).sum(axis=1) + 1
    blocks = buffers.take([(length,) for length in lengths.tolist()], dtype)
    return [
        np.ndarray(tuple(shape), dtype, buffer=block, strides=tuple(own * dtype.itemsize))
        for shape, own, block in zip(shapes, strides, blocks, strict=True)
    ]
