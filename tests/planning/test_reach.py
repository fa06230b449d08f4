"""No copy leaves the bounds within which the sampler keeps voxels."""

from itertools import product

import numpy as np
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose

from roicrop.geometry.grid import Grid
from roicrop.options.patch_options import PatchOptions
from roicrop.options.sample_options import SampleOptions
from roicrop.planning.frames import Frames, kept_inside
from roicrop.planning.randomness.copies import varied
from roicrop.planning.randomness.draws import keys_of
from roicrop.planning.randomness.reach import reach_of
from tests.helpers import LPS, apply, rotation, turned
from tests.planning.locators import SHEARED

SHAPE, COPIES = (40, 30, 20), 300
CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))


def triples(low, high):
    return st.tuples(*[st.floats(low, high)] * 3)


def frames_at(center_mm, axes, spacing_mm):
    center, axes, spacing, size = (
        np.repeat([one], COPIES, axis=0) for one in (center_mm, axes, spacing_mm, (9, 5, 7))
    )
    flat, no_axis = np.zeros(COPIES, bool), np.zeros((COPIES, 3), bool)
    return Frames(center, axes, spacing, size, flat, no_axis, no_axis, center, axes, spacing)


def extremes(frames, grid):
    corners_mm = frames.center_mm[:, None] + CORNERS @ frames.edges_mm.transpose(0, 2, 1)
    corners = apply(grid.world_to_voxel, corners_mm)
    return corners.min(axis=(0, 1)), corners.max(axis=(0, 1))


@given(
    lps=st.sampled_from([LPS, turned(LPS), SHEARED]),
    place=triples(-0.1, 1.1),
    angles=triples(0, 180),
    spacing_mm=triples(0.3, 4),
    jitter=st.none() | triples(0, 9),
    rotate=st.none() | triples(0, 25) | triples(0, 360),
    scale=st.sampled_from([None, (0.5, 0.7), (0.9, 1.6)]),
    keep_inside=st.booleans(),
)
def test_every_copy_lies_within_reach(
    lps, place, angles, spacing_mm, jitter, rotate, scale, keep_inside
):
    grid = Grid(SHAPE, lps)
    frames = frames_at(apply(lps, np.multiply(place, SHAPE)), rotation("xyz", angles), spacing_mm)
    more = SampleOptions(jitter=jitter, rotate=rotate, scale=scale, flip="xyz")
    copies = varied(frames, keys_of(["box"], 0), np.arange(COPIES), more)
    least, most = extremes(kept_inside(copies, grid) if keep_inside else copies, grid)
    low, high = reach_of(frames, grid, PatchOptions(keep_inside=keep_inside), more).coordinates(
        grid
    )
    assert (low[0] <= least + 1e-9).all()
    assert (high[0] >= most - 1e-9).all()


def test_a_patch_that_does_not_move_reaches_only_its_own_corners():
    grid = Grid(SHAPE, SHEARED)
    frames = frames_at(apply(SHEARED, (9, 9, 9)), rotation("xz", (20, 40)), (1.0, 2, 3))
    low, high = reach_of(frames, grid, PatchOptions(), SampleOptions()).coordinates(grid)
    assert_allclose((low[0], high[0]), extremes(frames, grid))
