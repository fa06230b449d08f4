"""The fewest evenly spread patches that cover a box."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from roicrop.boxes.box_table import BoxTable
from roicrop.geometry.arrays import Floats, Ints
from roicrop.geometry.grid import TIE
from roicrop.options.parsers import Lengths
from roicrop.planning.frames import Frames


class Tiling(NamedTuple):
    """Along each axis, (N, 3): the tiles, and where they start, in voxels from the frame."""

    counts: Floats  # whole numbers, which may be too large for integers
    first: Floats
    last: Floats


def tiling_of(rows: BoxTable, frames: Frames, overlap: Lengths) -> Tiling:
    """Lay tiles over each box and its margin, and mark in `rows` those that fail."""
    size, snapped = frames.size, frames.snapped
    middle, half = frames.box_middle(), frames.wanted_mm / frames.spacing_mm / 2
    # A snapped axis covers every voxel that the box touches.
    first = np.where(snapped, np.floor(middle - half + TIE), middle - half)
    last = np.where(snapped, np.ceil(middle + half - TIE), middle + half) - size

    step = size * (1 - np.array(overlap.percent) / 100) - np.array(overlap.mm) / frames.spacing_mm
    step = np.where(size == 1, 1, np.where(snapped, np.floor(step + 1e-9), step))
    one = frames.thin | (last - first <= TIE)
    stuck = ~one & (step <= 0)
    rows.fail(stuck.any(axis=1), f"--overlap {overlap} is as long as its tiles. Give less.")
    counts = np.ceil((last - first - TIE) / np.where(step > 0, step, 1)) + 1
    counts[one | (rows.fault != "")[:, None]] = 1

    # A lone tile stays in the frame, unless snapping left an end of the box outside that.
    alone = np.where(snapped & ~frames.thin, np.clip(0, last, first), 0)
    return Tiling(counts, np.where(one, alone, first), np.where(one, alone, last))


def as_tiles(rows: BoxTable, frames: Frames, overlap: Lengths, numbers: Ints) -> Frames:
    """Move each frame to its tile. Tiles count from 1, x fastest; 0 leaves the frame as it is."""
    tiling = tiling_of(rows, frames, overlap)
    counts = tiling.counts
    before = np.cumprod(counts, axis=1) / counts
    place = (numbers[:, None] - 1) // before % counts
    start = tiling.first + (tiling.last - tiling.first) * place / np.maximum(counts - 1, 1)
    start = np.where(frames.snapped, np.ceil(start - 0.5 - 1e-9), start)
    start[numbers == 0] = 0
    return replace(frames, center_mm=frames.moved(start * frames.spacing_mm))
