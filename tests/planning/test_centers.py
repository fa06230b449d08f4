"""`--center`: a patch on its region's centroid, or on one of its voxels."""

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage, stats

import roicrop
from roicrop.geometry.grid import Grid
from roicrop.planning.randomness.centers import centroid_mm
from roicrop.regions.region import Voxels
from tests.helpers import (
    LPS,
    SHAPE,
    apply,
    corners,
    noise,
    patches,
    turned,
    write_nifti,
    write_table,
)
from tests.planning.locators import center_of

SMALL = {"size": 2, "spacing": 1}
# The label map has a grid of its own.
FINER = turned(LPS) @ np.diag([0.5, 0.8, 1, 1])


def two_regions():
    labels = np.zeros(SHAPE, np.uint8)
    labels[3:9, 4, 2] = labels[3, 4:8, 2] = labels[3, 4, 2:5] = 1
    labels[12:15, 9:11, 6] = labels[12, 9, 7:12] = 2
    return labels


@pytest.fixture
def inputs(tmp_path):
    volume = write_nifti(tmp_path / "v.nii", noise(), turned(LPS))
    return volume, write_nifti(tmp_path / "labels.nii", two_regions(), FINER)


def test_the_centroid_is_scipys(inputs):
    labels = two_regions()
    expected = apply(FINER, np.array(ndimage.center_of_mass(labels > 0, labels, [1, 2])))
    found = patches(*inputs, center="centroid", **SMALL)
    assert_allclose([center_of(patch) for patch in found], expected, atol=1e-4)


def test_a_thicker_slice_weighs_more_in_the_centroid():
    # The slices at 1 and 2 reach from 0.5 to 1.5 and from 1.5 to 4.
    grid = Grid((2, 1, 4), np.eye(4), np.array([0.0, 1, 2, 6]))
    inside_kji = np.array([[[True, False]], [[False, True]]])
    found = centroid_mm(Voxels(inside_kji, (1, 0, 0), grid))
    assert_allclose(found, np.average([(0, 0, 1), (1, 0, 2)], axis=0, weights=[1, 2.5]))


def test_each_copy_lies_on_an_evenly_drawn_voxel_of_its_own_region(inputs):
    copies = patches(*inputs, center="random", copies=150, **SMALL)
    indices = apply(np.linalg.inv(FINER), np.array([center_of(patch) for patch in copies]))
    assert_allclose(indices, np.rint(indices), atol=1e-4)
    for label, own in enumerate(np.split(np.rint(indices), 2), 1):
        voxels, counts = np.unique(own, axis=0, return_counts=True)
        assert voxels.tolist() == np.argwhere(two_regions() == label).tolist()
        assert stats.chisquare(counts).pvalue > 0.001

    (alone,) = patches(*inputs, center="random", labels=2, **SMALL)
    assert alone.affine_ras.tobytes() == copies[150].affine_ras.tobytes()


def test_the_foreground_has_a_centroid(inputs):
    (patch,) = patches(inputs[1], foreground=0, center="centroid", **SMALL)
    expected = apply(FINER, np.argwhere(two_regions()).mean(axis=0))
    assert_allclose(center_of(patch), expected, atol=1e-4)


def test_a_resume_follows_a_region_that_changes_within_its_box(inputs, tmp_path):
    options = {"out": tmp_path / "out", "center": "centroid", "jobs": 1, **SMALL}
    roicrop.crop(*inputs, **options)
    labels = two_regions()
    labels[8, 7, 4] = 1
    write_nifti(inputs[1], labels, FINER)
    assert roicrop.crop(*inputs, **options).resumed == 1
    row = roicrop.read_manifest(tmp_path / "out")[0]
    expected = apply(FINER, np.argwhere(labels == 1).mean(axis=0))
    assert_allclose([float(row[f"center_{axis}"]) for axis in "lps"], expected, atol=1e-4)


def test_plain_boxes_have_no_centroid(inputs, tmp_path):
    boxes = write_table(tmp_path / "b.csv", corners(1, 1, 1, 4, 4, 4, label=1))
    with pytest.raises(roicrop.OptionError, match=r"--center centroid .*b\.csv holds only boxes"):
        patches(inputs[0], boxes, center="centroid")
