"""Masks and other images whose headers show that they do not line up with their volume."""

import re

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_array_equal

import roicrop
from tests.helpers import (
    FLIP_XY,
    SHAPE,
    corners,
    failure,
    noise,
    one,
    patches,
    run,
    write_dicom,
    write_nifti,
    write_table,
)
from tests.regions.samples import SERIES_LPS
from tests.regions.scene import as_rtstruct

LITTLE = "it covers under half"
# It overlaps the default grids of both RAS and LPS.
AROUND_ORIGIN = nib.affines.from_matvec(np.diag([2.0, 2, 3]), (-20, -17, -10))


def moved(i, j, k):
    return AROUND_ORIGIN @ nib.affines.from_matvec(np.eye(3), (i, j, k))


def mask():
    array = np.zeros(SHAPE, np.uint8)
    array[2:6, 3:7, 1:5] = 1
    return array


def said(*arguments):
    return " ".join(run(*arguments).output.split())


@pytest.fixture
def scan(tmp_path):
    return write_nifti(tmp_path / "scan.nii", noise(), AROUND_ORIGIN)


@pytest.fixture
def boxes(tmp_path):
    return write_table(tmp_path / "boxes.csv", corners(4, 4, 4, 14, 14, 8))


BARE_WRITERS = {
    "ras.nii": lambda path: write_nifti(path, mask(), FLIP_XY),
    "none.nii": lambda path: nib.save(nib.Nifti1Image(mask(), None), path),
    "spacing.nii": lambda path: write_nifti(path, mask(), np.diag([2.0, 2, 3, 1])),
    "lps.nrrd": lambda path: sitk.WriteImage(sitk.GetImageFromArray(mask().T), path),
    "transposed.mha": lambda path: sitk.WriteImage(sitk.GetImageFromArray(mask()), path),
}


COPIED = {"size": "auto", "spacing": "native"}


@pytest.mark.parametrize("name", BARE_WRITERS)
def test_any_default_geometry_fails_until_the_user_insists(tmp_path, scan, name):
    BARE_WRITERS[name](path := tmp_path / name)
    forms = {"boxes": {"boxes": path}, "mask": {"mask": path}, "b": {"with_": {"b": path}}}
    for image, given in forms.items():
        assert f"--transform {image}=identity" in failure(patches(scan, **given, size=2))
        found = patches(scan, **given, **COPIED, transform={image: "voxels"})
        if name == "transposed.mha":
            assert "has 14x18x22 voxels and its volume 22x18x14" in failure(found)
        elif image == "boxes":
            assert_array_equal(one(found).array, noise()[2:6, 3:7, 1:5])
        else:
            assert_array_equal(
                one(found).mask if image == "mask" else one(found).with_["b"], mask()
            )


def test_identity_takes_a_header_as_it_is(tmp_path, scan):
    path = write_nifti(tmp_path / "m.nii", mask(), np.diag([2.0, 2, 3, 1]))
    patch = one(patches(scan, path, **COPIED, transform={"boxes": "identity"}))
    assert float(patch.row["center_l"]) == pytest.approx(7)


def test_a_bare_array_is_refused_by_every_command(tmp_path, scan, boxes):
    path = write_nifti(tmp_path / "m.nii", mask(), FLIP_XY)
    within = [boxes, "--within", path, "--negatives", 1, "--spacing", 1]
    against = [boxes, "--against", path]
    forms = [[boxes, "--mask", path], [boxes, "--drawn-on", path], [path], within, against]
    for n, given in enumerate(forms):
        for command in (["check"], ["crop", "-o", tmp_path / f"out{n}"]):
            result = run(*command, scan, *given, "--size", 2)
            assert result.exit_code == 1
            assert "lost its header" in " ".join(result.output.split())


def test_a_folder_of_masks_goes_file_by_file(tmp_path, scan):
    write_nifti(tmp_path / "masks/kept.nii", mask()[::-1].copy(), AROUND_ORIGIN)
    write_nifti(tmp_path / "masks/lost.nii", mask(), FLIP_XY)
    given = {"mask": tmp_path / "masks", **COPIED}
    assert "lost.nii has its volume's shape" in failure(patches(scan, **given))
    patch = one(patches(scan, **given, transform={"mask": "voxels"}))
    assert_array_equal(patch.mask, mask()[::-1] + 2 * mask())


@pytest.mark.parametrize("lps", [FLIP_XY, moved(500, 0, 0)])
def test_an_empty_mask_is_right_wherever_it_lies(tmp_path, scan, lps):
    assert not one(patches(scan, mask=write_nifti(tmp_path / "m.nii", 0 * mask(), lps))).mask.any()


def test_what_misses_the_whole_scan_fails_and_what_misses_one_patch_does_not(tmp_path, scan, boxes):
    far = write_nifti(tmp_path / "far.nii", mask(), moved(22, 0, 0))
    near = write_nifti(tmp_path / "near.nii", mask(), moved(19, 0, 0))
    for name, option in (("mask", lambda p: {"mask": p}), ("b", lambda p: {"with_": {"b": p}})):
        assert "wholly outside its volume" in failure(patches(scan, boxes, size=2, **option(far)))
        one(patches(scan, boxes, size=2, **option(far), transform={name: "identity"}))
        one(patches(scan, boxes, size=2, **option(near)))


def test_a_mask_that_itk_drew_by_the_qform_goes_voxel_for_voxel(tmp_path):
    image = nib.Nifti1Image(mask(), None)
    image.set_qform(FLIP_XY @ AROUND_ORIGIN, 1)
    image.set_sform(FLIP_XY @ moved(3, 1, 0), 2)
    nib.save(image, scan := tmp_path / "scan.nii")
    sitk.WriteImage(sitk.ReadImage(scan), path := tmp_path / "m.nii")
    assert_array_equal(one(patches(scan, mask=path, **COPIED)).mask, mask())
    own = one(patches(scan, path, mask="self", **COPIED))
    assert own.array.all()
    assert own.mask.all()
    insisted = one(patches(scan, mask=path, **COPIED, transform={"mask": "identity"}))
    assert_array_equal(insisted.mask[:-3, :-1], mask()[3:, 1:])


def test_so_does_one_that_it_drew_on_uneven_slices(tmp_path):
    heights = [0, 1, 2, 3, 4, 5, 6, 7, 8, 10, 12, 14, 16, 18]
    scan = write_dicom(tmp_path / "ct", mask().astype(np.int16), AROUND_ORIGIN, slices=heights)
    drawn = sitk.ReadImage(sitk.ImageSeriesReader.GetGDCMSeriesFileNames(str(scan))) > 0
    sitk.WriteImage(drawn, path := tmp_path / "m.nii")
    assert_array_equal(one(patches(scan, path, **COPIED)).array, np.ones((4, 4, 4)))


OTHER = {"PatientID": "P1", "StudyInstanceUID": "1.3", "FrameOfReferenceUID": "1.3.9"}


@pytest.mark.parametrize(
    ("differing", "fault"),
    [
        (["PatientID"], ""),
        (["FrameOfReferenceUID"], ""),
        (["PatientID", "StudyInstanceUID"], ""),
        (["PatientID", "FrameOfReferenceUID"], ""),
        (["StudyInstanceUID", "FrameOfReferenceUID"], "another study and frame"),
        (list(OTHER), "another patient"),
    ],
)
def test_a_series_must_share_the_frame_or_the_study(tmp_path, boxes, differing, fault):
    scan, tags = write_dicom(tmp_path / "ct", noise()), {tag: OTHER[tag] for tag in differing}
    other = write_dicom(tmp_path / "pet", noise(), series="1.2.4", **tags)
    for name, given in (("b", {"with_": {"b": other}}), ("boxes", {"drawn_on": other})):
        (patch,) = patches(scan, boxes, size=2, **given)
        assert (patch.status, fault in patch.message) == ("failed" if fault else "ok", True)
        insisted = patches(scan, boxes, size=2, **given, transform={name: "identity"})
        assert one(insisted).message == ""


def test_identity_takes_another_patients_structures(tmp_path):
    scan = write_dicom(tmp_path / "ct", noise(), SERIES_LPS)
    regions = {"a": [np.s_[2:6, 3:7, 1:5]]}
    path = as_rtstruct(tmp_path, regions, series="1.3.3", frame="1.3.9", patient="P1")
    assert "--transform boxes=identity" in failure(patches(scan, path, size=2))
    both = dict.fromkeys(["boxes", "mask"], "identity")
    assert one(patches(scan, path, mask=path, **COPIED, transform=both)).mask.all()
    with pytest.raises(roicrop.OptionError, match="boxes takes no file"):
        patches(scan, path, transform={"boxes": "rigid.tfm"})


@pytest.mark.parametrize("image_lps", [AROUND_ORIGIN, np.eye(4)])
def test_a_true_affine_gets_no_warning(tmp_path, boxes, image_lps):
    scan = write_nifti(tmp_path / "scan.nii", noise(), image_lps)
    flipped = nib.affines.from_matvec(np.diag([1, -1, 1]), (0, SHAPE[1] - 1, 0))
    for change in (np.eye(4), flipped, nib.affines.from_matvec(np.eye(3), (1, 0.5, 0))):
        path = write_nifti(tmp_path / "m.nii", mask(), image_lps @ change)
        assert one(patches(scan, boxes, mask=path, size=2)).message == ""
        assert one(patches(scan, path, size=2)).message == ""


@pytest.mark.parametrize(("shift", "warns"), [(8, False), (10, True), (13, True)])
def test_an_image_that_covers_under_half_is_named(tmp_path, scan, boxes, shift, warns):
    path = write_nifti(tmp_path / "far.nii", mask(), moved(shift, 0, 0))
    for name, given in {"the mask": ["--mask", path], "adc": ["--with", f"adc={path}"]}.items():
        for command in (["check"], ["crop", "-o", tmp_path / name, "--size", 2]):
            assert (f"{name}: {LITTLE}" in said(*command, scan, boxes, *given)) == warns


def test_only_a_mask_may_be_cropped_to_its_labels(tmp_path, scan, boxes):
    path = write_nifti(tmp_path / "m.nii", mask()[2:6, 3:7, 1:5], moved(2, 3, 1))
    assert one(patches(scan, boxes, mask=path, size=2)).message == ""
    assert LITTLE in said("check", scan, boxes, "--with", f"adc={path}")


def test_what_the_volume_itself_does_not_cover_is_not_counted(tmp_path, scan):
    overhanging = write_table(tmp_path / "boxes.csv", corners(-30, 4, 4, 4, 14, 8))
    assert LITTLE not in said("check", scan, overhanging, "--with", f"adc={scan}")


def test_real_masks_get_no_warning(real_data):
    for folder in ("CT", "MR_T1", "PET"):
        path = real_data / "contours" / folder / "mask.nii.gz"
        assert one(patches(path.parent / "image", path, mask=path, size=2)).message == ""


def test_a_bare_array_that_is_boxes_and_mask_is_told_both_options(tmp_path, scan):
    path = write_nifti(tmp_path / "m.nii", mask(), FLIP_XY)
    message = failure(patches(scan, path, mask=path))
    assert message.startswith("The label map has")
    words = dict(re.findall(r"--transform (\w+)=(voxels)", message))
    assert one(patches(scan, path, mask=path, transform=words, **COPIED)).mask.all()
