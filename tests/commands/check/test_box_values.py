"""The values that `check` compares boxes by."""

import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_allclose

from roicrop.commands.check.survey import empty_survey, measure
from roicrop.planning.opening import open_plan
from roicrop.taking.arguments import take_arguments
from tests.helpers import corners


@pytest.mark.parametrize("suffix", [".nii", ".nii.gz"])
@pytest.mark.parametrize("room", [0, 60], ids=["most of the scan", "little of it"])
def test_they_come_from_the_middles_of_512_equal_cells(tmp_path, monkeypatch, suffix, room):
    monkeypatch.setattr("roicrop.commands.check.box_values._VOXELS_OF_A_BOX", 1)
    stored = np.random.default_rng(0).integers(-99, 99, (30, 26 + room, 27), np.int16)
    image = nib.Nifti1Image(stored, np.diag([-1.0, 2, 3, 1]))
    image.header.set_slope_inter(2, -5)
    nib.save(image, scan := tmp_path / f"v{suffix}")
    boxes = [corners(2, 1, 0, 26, 25, 24), corners(22, 0, 21, 30, 8, 29)]
    with open_plan(take_arguments(scan, boxes, {}).options("npy")) as plan:
        found = measure(empty_survey(plan), plan.matches.groups[0], read_values=True)

    overhanging = np.pad(stored, ((0, 0), (0, 0), (0, 2)), "edge")[22:30, :8, 21:]
    for values, picked in zip(
        found.columns["values"], [stored[3:26:3, 2:25:3, 1:24:3], overhanging], strict=True
    ):
        own = np.sort(picked.ravel() * 2.0 - 5)
        assert_allclose(values, [own[256], own[:128].mean(), own[-128:].mean()])
