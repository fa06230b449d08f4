"""Drawing copies: frames shifted, turned, scaled, mirrored or put anywhere, at random.

`crop` draws the copies that its rows stand for, and the sampler new ones in each pass.
"""

from collections.abc import Iterator
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from roicrop.boxes.box_table import BoxTable, rows_anywhere
from roicrop.geometry.arrays import Bools, Floats, Ints
from roicrop.geometry.grid import Grid
from roicrop.options.patch_options import PatchOptions
from roicrop.options.sample_options import SampleOptions
from roicrop.planning.frames import THIRD, Frames, kept_inside
from roicrop.planning.randomness.anywhere import centers_anywhere
from roicrop.planning.randomness.draws import Keys, Purpose, uniform


class Draws(NamedTuple):
    """Which copy to make of each of N frames."""

    keys: Keys
    numbers: Ints  # from 1
    anywhere: Bools  # it leaves its box
    within_mm: Floats | None  # (N, 3): where in `--within` it then lies, if that is given


def drawn_frames(
    rows: BoxTable, frames: Frames, grid: Grid, patch: PatchOptions, more: SampleOptions
) -> Frames:
    """Return where the copies lie that one volume's rows stand for."""
    made = rows.made
    assert made.draw_key is not None
    assert made.copy_number is not None
    anywhere = rows_anywhere(rows, more.anywhere)
    draws = Draws(
        made.draw_key, made.copy_number, anywhere, made.anchor_mm if more.within else None
    )
    return draw_copies(frames, draws, [grid], np.zeros(len(rows), np.int64), patch, more)


def draw_copies(
    frames: Frames,
    draws: Draws,
    grids: list[Grid],
    grid_of: Ints,
    patch: PatchOptions,
    more: SampleOptions,
) -> Frames:
    """Return where the copies lie. Frame n is in the volume of `grids[grid_of[n]]`."""
    frames = varied(frames, draws.keys, draws.numbers, more)
    # The centres may be the very array of the boxes' own.
    frames = replace(frames, center_mm=frames.center_mm.copy())
    for some, grid in by_grid(draws.anywhere, grids, grid_of):
        within_mm = None if draws.within_mm is None else draws.within_mm[some]
        frames.center_mm[some] = centers_anywhere(
            frames.take(some), draws.keys[some], draws.numbers[some], grid, patch, within_mm
        )
    for some, grid in by_grid(np.full(len(grid_of), patch.keep_inside), grids, grid_of):
        frames.center_mm[some] = kept_inside(frames.take(some), grid).center_mm
    return frames


def by_grid(which: Bools, grids: list[Grid], grid_of: Ints) -> Iterator[tuple[Bools, Grid]]:
    """Split the marked frames by their volumes."""
    for number in set(grid_of[which].tolist()):
        yield which & (grid_of == number), grids[number]


def varied(frames: Frames, keys: Keys, numbers: Ints, options: SampleOptions) -> Frames:
    """Return copy `numbers[n]` of frame n, which depends on only that number and `keys[n]`."""

    def either_way(most: tuple[float, ...], purpose: Purpose) -> Floats:
        return (2 * uniform(keys, numbers, purpose) - 1) * most

    # A 2D box stays in its slice: it moves along x and y, and turns about z.
    flat = frames.flat[:, None]
    center_mm, axes, spacing_mm = frames.center_mm, frames.axes, frames.spacing_mm
    if options.jitter:
        shifts_mm = either_way(options.jitter, Purpose.JITTER)
        center_mm = frames.moved(np.where(flat & THIRD, 0, shifts_mm))
    if options.rotate:
        degrees = either_way(options.rotate, Purpose.ROTATE)
        axes = _turned(axes, np.radians(np.where(flat & ~THIRD, 0, degrees)))
    if options.scale:
        low, high = options.scale
        factors = low + (high - low) * uniform(keys, numbers, Purpose.SCALE)[:, :1]
        spacing_mm = np.where(frames.thin, spacing_mm, spacing_mm * factors)
    if options.flip:
        flips = flips_of(keys, numbers, frames.flat, options.flip)
        axes = np.where(flips[:, None, :], -axes, axes)
    return replace(frames, center_mm=center_mm, axes=axes, spacing_mm=spacing_mm)


def flips_of(keys: Keys, numbers: Ints, flat: Bools, letters: str) -> Bools:
    """Return (N, 3): the axes that each copy is mirrored along."""
    may_flip = np.array([letter in letters for letter in "xyz"]) & ~(flat[:, None] & THIRD)
    flips: Bools = may_flip & (uniform(keys, numbers, Purpose.FLIP) < 0.5)
    return flips


def _turned(axes: Floats, radians: Floats) -> Floats:
    """Turn each set of axes about its own x, then about its y as that now lies, and then its z."""
    axes = axes.copy()
    for about in range(3):
        a, b = (about + 1) % 3, (about + 2) % 3
        cos, sin = np.cos(radians[:, about, None]), np.sin(radians[:, about, None])
        first, second = axes[:, :, a], axes[:, :, b]
        axes[:, :, a], axes[:, :, b] = cos * first + sin * second, cos * second - sin * first
    return axes
