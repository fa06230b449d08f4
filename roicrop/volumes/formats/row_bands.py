"""Memory for slabs of which only a band of rows is read.

A box seldom needs more than a fifth of its slices' rows. The kernels are still given an array of
the slices' full height, so that a patch's coordinates, and so its rounding, do not depend on which
rows were read. In memory, though, each slice's band follows the one before, and a row outside the
band is some other slice's row. Such rows are safe to read, but mean nothing.
"""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roicrop.volumes.buffers import Buffers


class Band(NamedTuple):
    """The same rows of several consecutive slices."""

    slices: range
    rows: range


def room_for(
    bands: list[Band],
    channels: int,
    shape_yx: tuple[int, int],
    dtype: np.dtype[Any],
    buffers: Buffers,
) -> list[NDArray[Any]]:
    """Return an array [channel, z, y, x] for each band, in which only its rows are to be used."""
    height, width = shape_yx
    row_bytes = width * dtype.itemsize
    # The rows above the first slice's band, and those below the last's, need room of their own.
    rows = [(channels * len(band.slices) - 1) * len(band.rows) + height for band in bands]
    blocks = buffers.take([(count, width) for count in rows], dtype)
    arrays = []
    for band, block in zip(bands, blocks, strict=True):
        step = len(band.rows) * row_bytes
        strides = (len(band.slices) * step, step, row_bytes, dtype.itemsize)
        shape = (channels, len(band.slices), height, width)
        arrays.append(np.ndarray(shape, dtype, buffer=block, strides=strides))
    return arrays
