"""`--series` and `--modality`, where files of other formats lie beside the DICOM."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.helpers import corners, failure, noise, one, patches, write_dicom, write_nifti

SIZE = (4, 3, 3)
CT, MR, OTHER = (noise(SIZE, np.uint16, seed) for seed in range(3))
PICKS = [{"modality": "MR"}, {"series": "1.4"}]


def write_study(folder, *, has_mr):
    tags = {"PatientID": "P", "FrameOfReferenceUID": "1.9", "RescaleIntercept": 0}
    write_dicom(folder / "a", CT, series="1.3", **tags)
    if has_mr:
        write_dicom(folder / "b", MR, series="1.4", Modality="MR", **tags)


def box(**others):
    return [corners(0, 0, 0, *SIZE, **others)]


def cut(volumes, boxes, **options):
    return patches(volumes, boxes, size=SIZE, slice_order="position", **options)


def with_mr(volumes, folder, pick):
    named = {option: {"mr": value} for option, value in pick.items()}
    return cut(volumes, box(), with_={"mr": folder}, **named)


@pytest.mark.parametrize("pick", PICKS)
@pytest.mark.parametrize("name", ["a_mask.nii", "a.nii"])
def test_a_file_named_after_the_volume_is_not_taken_for_the_series_asked_for(tmp_path, pick, name):
    write_study(tmp_path, has_mr=True)
    write_nifti(tmp_path / name, OTHER, np.eye(4))
    assert_allclose(one(with_mr(tmp_path / "a", tmp_path, pick)).with_["mr"], MR)


@pytest.mark.parametrize("pick", PICKS)
def test_nor_is_it_taken_where_that_series_is_absent(tmp_path, pick):
    write_study(tmp_path, has_mr=False)
    write_nifti(tmp_path / "a_mask.nii", OTHER, np.eye(4))
    assert "matches no series" in failure(with_mr(tmp_path / "a", tmp_path, pick))


@pytest.mark.parametrize("pick", PICKS)
def test_a_row_takes_the_series_asked_for_and_never_a_file_beside_it(tmp_path, pick):
    for patient in ("p1", "p2"):
        write_study(tmp_path / patient, has_mr=patient == "p1")
        write_nifti(tmp_path / patient / "mask.nii", OTHER, np.eye(4))
    first, second = cut(tmp_path, box(volume="p1") + box(volume="p2"), **pick)
    assert_allclose(first.array, MR)
    assert "matches no series" in failure([second])
    assert "matches no series" in failure(cut(tmp_path / "p2", box(), **pick))


@pytest.mark.parametrize(("name", "expected"), [("scan.nii", OTHER), ("scan_seg.nii", MR)])
def test_a_file_with_the_volumes_name_goes_before_its_patients_series_unless_it_is_a_mask(
    tmp_path, name, expected
):
    write_study(tmp_path / "others", has_mr=True)
    (tmp_path / "others/a").rename(tmp_path / "scan")
    write_nifti(tmp_path / "others" / name, OTHER, np.eye(4))
    patch = one(with_mr(tmp_path / "scan", tmp_path / "others", PICKS[0]))
    assert_allclose(patch.with_["mr"], expected)


def test_a_subject_with_no_dicom_is_still_read_from_its_file(tmp_path):
    write_study(tmp_path / "others" / "p1", has_mr=True)
    write_nifti(tmp_path / "others" / "p2.nii", OTHER, np.eye(4))
    write_nifti(tmp_path / "p2.nii", CT, np.eye(4))
    assert_allclose(one(cut(tmp_path / "others", box(volume="p2"), modality="MR")).array, OTHER)
    patch = one(with_mr(tmp_path / "p2.nii", tmp_path / "others", PICKS[0]))
    assert_allclose(patch.with_["mr"], OTHER)
