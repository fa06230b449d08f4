"""Regions as masks: overlaps, memory, and labels.json across resumes."""

import json
import tracemalloc

import nibabel as nib
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_array_equal

import roicrop
from tests.helpers import corners, failure, noise, one, patches, run, tree, write_nifti, write_table
from tests.regions.samples import SERIES_LPS, write_rtstruct
from tests.regions.scene import (
    BLOCKS,
    NATIVE,
    as_folder,
    as_layers,
    as_nifti,
    as_rtstruct,
    label_map,
)


@pytest.fixture
def ct(tmp_path):
    return write_nifti(tmp_path / "ct.nii", noise(), SERIES_LPS)


def test_where_regions_overlap_the_smaller_wins(ct, tmp_path):
    large, small = [np.s_[2:15, 2:12, 1:9]], [np.s_[4:7, 4:7, 3:5]]
    masks = as_folder(tmp_path, {"a_small": small, "b_large": large})
    patch = one(patches(ct, mask=masks, **NATIVE))
    assert_array_equal(patch.mask, label_map({"b": large, "a": small}, {"a": 1, "b": 2}))
    assert "overlap" in patch.message
    assert one(patches(ct, masks, labels="b*", mask="self", **NATIVE)).mask.all()


@pytest.mark.parametrize("options", [{}, {"size": (9, 7, 5), "margin": "3mm"}, {"spacing": 0.9}])
def test_an_own_mask_is_resampled_as_the_whole_binary_mask_is(ct, tmp_path, options):
    liver = as_folder(tmp_path) / "Liver.nii.gz"
    own = one(patches(ct, as_nifti(tmp_path), labels="liver", mask="self", **options))
    assert_array_equal(own.mask, one(patches(ct, liver, mask=liver, **options)).mask)


def test_a_contour_that_cannot_be_filled_fails_its_own_box(ct, tmp_path):
    structures = pydicom.dcmread(path := as_rtstruct(tmp_path))
    structures.ROIContourSequence[1].ContourSequence[0].ContourGeometricType = "OPEN_PLANAR"
    structures.save_as(path)
    gtv, kidney, liver = patches(ct, path, mask="self", size=4)
    assert (gtv.status, liver.status) == ("ok", "ok")
    assert "'kidney_left' cannot be filled" in failure([kidney])


def test_a_folder_of_117_masks_holds_only_their_extents(tmp_path):
    shape = (128, 96, 80)
    ct = write_nifti(tmp_path / "ct.nii", np.zeros(shape, np.uint8))
    for number in range(117):
        mask = np.zeros(shape, np.uint8)
        mask[number, 10:14, 20:25] = 1
        write_nifti(tmp_path / f"masks/{number:03d}.nii.gz", mask)
    masks = tmp_path / "masks"
    patches(ct, masks / "000.nii.gz", mask="self", size=2)  # so that imports are not counted
    tracemalloc.start()
    try:
        found = patches(ct, masks, mask=masks, **NATIVE)
        _, peak = tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()
    assert [np.unique(patch.mask).tolist() for patch in found] == [[n] for n in range(1, 118)]
    assert peak < 12 * np.prod(shape)


def test_a_resume_that_would_renumber_the_masks_is_refused(ct, tmp_path):
    out, masks = tmp_path / "out", as_folder(tmp_path)
    options = {"out": out, "mask": masks, "jobs": 1, **NATIVE}
    roicrop.crop(ct, **options)
    assert roicrop.crop(ct, **options).resumed == 1
    aorta = {"aorta": [np.s_[20:22, 15:17, 0:9]]}
    as_folder(tmp_path, aorta)
    before = tree(out)
    with pytest.raises(roicrop.OutputError, match="'GTV' was 1, and would be 2") as refusal:
        roicrop.crop(ct, **options)
    assert f"--label-names {out / 'labels.json'}" in refusal.value.hint
    assert tree(out) == before

    numbers = json.loads((out / "labels.json").read_text()) | {"aorta": 4}
    (out / "labels.json").write_text(json.dumps(numbers))
    roicrop.crop(ct, label_names=out / "labels.json", **options)
    (path,) = (out / "masks").rglob("*.nii.gz")
    assert_array_equal(nib.load(path).dataobj, label_map(BLOCKS | aorta, numbers))


def test_mask_self_needs_regions(ct, tmp_path):
    boxes = write_table(tmp_path / "boxes.csv", corners(1, 1, 1, 5, 5, 5))
    with pytest.raises(roicrop.OptionError, match="holds only boxes"):
        patches(ct, boxes, mask="self")


def test_a_folder_called_self_is_still_that_folder(ct, tmp_path, monkeypatch):
    write_nifti(tmp_path / "self/ct.nii", label_map(), SERIES_LPS)
    monkeypatch.chdir(tmp_path)
    assert_array_equal(one(patches(ct, mask="self", **NATIVE)).mask, label_map())


@pytest.mark.parametrize("options", [{}, {"skip_empty": True}, {"tile": True}, {"jitter": 0.1}])
def test_a_region_that_is_lost_in_its_own_patch_fails(ct, tmp_path, options):
    """The patch's voxels are eight times the region's size, and it lies on a corner of eight."""
    seg = as_nifti(tmp_path, {"node": [np.s_[9:10, 9:10, 7:8]]})
    found = patches(ct, seg, mask="self", size=4, spacing=(12, 16, 20), **options)
    assert "finer --spacing" in failure(found)


NODE_BESIDE_ORGAN = {"node": [np.s_[9:10, 9:10, 7:8]], "organ": [np.s_[10:20, 0:18, 0:12]]}
COARSE = {"size": 4, "spacing": (12, 16, 20)}


@pytest.mark.parametrize("write", [as_nifti, as_folder, as_layers, as_rtstruct])
@pytest.mark.parametrize(
    ("options", "is_lost"),
    [
        ({}, True),
        ({"mask_channels": True}, True),
        ({"labels": "nodes=no*"}, True),
        ({"mask_labels": "rest=organ,lesion=node"}, True),
        ({"mask_labels": "organ"}, False),
        ({"mask_labels": "any=node+organ"}, False),
        ({"spacing": "native"}, False),
    ],
)
def test_a_region_that_is_lost_in_a_mask_of_the_boxes_fails(ct, tmp_path, write, options, is_lost):
    seg = write(tmp_path, NODE_BESIDE_ORGAN)
    (patch,) = patches(ct, seg, mask=seg, **{"labels": "node"} | COARSE | options)
    assert (patch.status == "failed") == is_lost
    assert ("finer --spacing" in patch.message) == is_lost


def test_a_label_map_in_memory_is_known_as_the_mask_and_another_is_not(ct):
    seg = (
        label_map(NODE_BESIDE_ORGAN, {"node": 1, "organ": 2}),
        np.diag([-1, -1, 1, 1]) @ SERIES_LPS,
    )
    assert "finer --spacing" in failure(patches(ct, seg, mask=seg, labels=1, **COARSE))
    assert one(patches(ct, seg, mask=(seg[0] * 0, seg[1]), labels=1, **COARSE))


def test_a_region_that_smaller_ones_cover_is_not_lost(ct, tmp_path):
    halves = {"left": [np.s_[2:5, 2:8, 2:8]], "right": [np.s_[5:8, 2:8, 2:8]]}
    masks = as_folder(tmp_path, {"both": [np.s_[2:8, 2:8, 2:8]], **halves})
    assert set(one(patches(ct, masks, mask=masks, labels="both", **NATIVE)).mask.flat) == {2, 3}


@pytest.mark.parametrize("is_self", [True, False])
def test_check_and_the_sampler_know_of_a_lost_region(ct, tmp_path, is_self):
    seg = as_nifti(tmp_path, {"node": [np.s_[9:10, 9:10, 7:8]], "all": [np.s_[10:, :, :]]})
    mask = "self" if is_self else seg
    result = run("check", ct, seg, "--mask", mask, "--size", 4, "--spacing", "12,16,20")
    assert (result.exit_code, "finer --spacing" in " ".join(result.output.split())) == (1, True)
    with pytest.warns(UserWarning, match="finer --spacing"):
        (batch,) = roicrop.PatchSampler(ct, seg, mask=mask, size=4, spacing=(12, 16, 20))
    assert batch["mask"].any()


@pytest.mark.parametrize("options", [{"size": 2}, {"size": 2, "tile": True}, {"slices": True}])
def test_a_patch_of_part_of_the_box_may_miss_the_region(ct, tmp_path, options):
    seg = as_nifti(tmp_path, {"ends": [np.s_[2:4, 2:4, 2:4], np.s_[8:10, 8:10, 8:10]]})
    found = patches(ct, seg, mask="self", **NATIVE | options)
    assert {patch.status for patch in found} == {"ok"}
    assert not all(patch.mask.any() for patch in found)


def test_a_contour_around_no_voxels_centre_fails(tmp_path):
    scan = write_nifti(tmp_path / "scan.nii", noise(), np.eye(4))
    path = write_rtstruct(tmp_path / "rs.dcm", [[2.1, 2.1, 3, 2.9, 2.1, 3, 2.9, 2.9, 3]])
    assert "centre of no voxel" in failure(patches(scan, path, labels="gtv", mask="self", size=4))
