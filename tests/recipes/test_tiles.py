"""Tiles through a model, and back."""

import itertools

import nibabel as nib
import numpy as np
import torch
from numpy.testing import assert_allclose

from tests.helpers import FLIP_XY
from tests.recipes.page import recipe
from tests.recipes.scans import Scan, assert_close, grid, rows_of, tissue, windowed

SIDE = 96


def model(tiles):
    """Its second score depends on the whole tile and the place in it, so overlaps disagree."""
    ramp = torch.linspace(0, 1, SIDE).view(SIDE, 1, 1)
    return torch.cat([tiles**2, tiles.mean() + ramp * tiles], dim=1)


def sliding_window(array):
    """Return the blended scores, [x, y, z, channel], and the number of tiles."""
    lacking = np.maximum(SIDE - np.array(array.shape), 0)
    padded = np.pad(array, [(n // 2, n - n // 2) for n in lacking])
    counts = np.ceil((np.array(padded.shape) - SIDE) / (0.75 * SIDE)).astype(int) + 1
    starts = map(np.linspace, [0] * 3, np.array(padded.shape) - SIDE, counts)

    bell = np.exp(-0.5 * ((np.arange(SIDE) - (SIDE - 1) / 2) / (SIDE / 8)) ** 2)
    weight = np.einsum("i,j,k->ijk", bell, bell, bell)
    sums, weights = np.zeros((2, *padded.shape)), np.zeros(padded.shape)
    for start in itertools.product(*starts):
        tile = tuple(slice(round(n), round(n) + SIDE) for n in start)
        sums[:, *tile] += weight * model(torch.from_numpy(padded[tile])[None, None])[0].numpy()
        weights[tile] += weight
    unpadded = map(slice, lacking // 2, lacking // 2 + array.shape)
    return np.moveaxis(sums / weights, 0, -1)[tuple(unpadded)], counts.prod()


@recipe("Tiles through a model", cut=0, predict=1, paste=2)
def test_scores_are_blended_on_the_scans_grid(cut, predict, paste):
    array = tissue((180, 110, 20), -900, 900)
    array[0, 0, 0] = -1000
    scan = Scan(array, grid((0.8, -0.9, 2.5))).save("scans/case_1.nii.gz")

    cut.run()
    predict.run(model=model)
    paste.run()

    expected, tiles = sliding_window(windowed(array, -160, 240).astype(np.float32))
    whole = nib.load("whole/case_1.nii.gz")
    assert len(rows_of("tiles")) == tiles == 6
    assert_allclose(FLIP_XY @ whole.affine, scan.lps, atol=1e-4)
    assert_close(whole.get_fdata(), expected, 1e-4)
