"""ULS23's lesions, TotalSegmentator's organs, and a radiotherapy case."""

import json
import shutil
from pathlib import Path

import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import ndimage

from tests.helpers import FLIP_XY, apply, write_dicom
from tests.recipes.page import recipe
from tests.recipes.scans import Scan, assert_close, ct, grid, rows_of, shift_from, tissue, written
from tests.recipes.structures import filled, triangles, write_structures
from tests.volumes.formats.dicom.nuclear import write_dose

ORGANS = ["spleen", "kidney_left", "kidney_right"]


def start_in(scan, patch):
    """Return the voxel of the scan at which a patch starts. It must lie on the scan's grid."""
    start = shift_from(scan.lps, patch)
    assert_allclose(start, start.round(), atol=1e-3)
    return start.round().astype(int)


def assert_copied(row, scan, mask):
    """The row's files must hold the scan's and the mask's own voxels. Return where they start."""
    patch = written("out", row)
    start, shape = start_in(scan, patch), patch.array.shape
    assert_close(patch.array, scan.block(start, shape, -1024).array, 0)
    labels = scan.holding(mask.astype(np.uint8)).block(start, shape, 0).array
    assert np.array_equal(written("out", row, "mask").array, labels)
    return start


@recipe("ULS23", command=0)
def test_each_lesion_is_copied_about_one_of_its_voxels(command):
    scan = ct((40, 34, 20), grid((-0.8, 0.9, 2.5)))  # along R, P and S
    labels = np.ones(scan.array.shape, np.uint8)
    labels[3:9, 4:8, 2:5] = labels[9:12, 8:12, 5:7] = 2  # they touch at a corner
    labels[20:24, 20, 10] = 2  # the least that the script keeps
    labels[30:33, 5, 15] = 2
    scan.save("imagesTr/liver_7.nii.gz").holding(labels).save("labelsTr/liver_7.nii.gz")

    command.run()

    in_ras = scan.oriented("RAS")
    parts, _ = ndimage.label(scan.holding(labels == 2).oriented("RAS").array, np.ones((3, 3, 3)))
    sizes = []
    for row in rows_of("out"):
        patch = written("out", row)
        assert patch.array.shape == (256, 256, 128)
        assert (row["patch"][:9], row["mask"][:9]) == ("imagesTr/", "labelsTr/")
        lesion = parts == parts[tuple(start_in(in_ras, patch) + np.array([128, 127, 64]))]
        assert_copied(row, in_ras, lesion)
        sizes.append(lesion.sum())
    assert sorted(sizes) == [4, 72 + 24]
    assert json.loads(Path("out/dataset.json").read_text())["numTraining"] == 2


def assert_organs_are_cropped(rows, scan, masks):
    assert sorted(row["name"] for row in rows) == sorted(masks)
    for row in rows:
        mask = masks[row["name"]]
        start = assert_copied(row, scan, mask)
        stop, inside = start + written("out", row).array.shape, np.argwhere(mask)
        margins = np.array([inside.min(axis=0) - start, stop - inside.max(axis=0) - 1])
        assert set((margins - (10 // scan.spacing)).ravel()) <= {0, 1}


@recipe("TotalSegmentator's organs", command=0)
def test_organs_are_picked_from_each_subjects_folder(command):
    blocks = {
        "spleen": np.s_[1:9, 20:28, 9:14],  # its margin passes the scan's edge
        "kidney_left": np.s_[12:18, 10:17, 5:9],
        "kidney_right": np.s_[26:31, 11:19, 4:10],
        "kidney_cyst_left": np.s_[14:16, 12:14, 6:8],
        "liver": np.s_[20:36, 5:10, 8:14],
    }
    subjects = {}
    for n, subject in enumerate(["s0001", "s0002"]):
        scan = ct((40, 34, 18), grid((1.5, -1.8, 3)), n).save(f"data/{subject}/ct.nii.gz")
        subjects[subject] = scan, {}
        for name, block in blocks.items():
            mask = np.zeros(scan.array.shape, np.uint8)
            mask[block] = (scan.array[block] > 0) & ((subject, name) != ("s0002", "spleen"))
            scan.holding(mask).save(f"data/{subject}/segmentations/{name}.nii.gz")
            if name in ORGANS and mask.any():
                subjects[subject][1][name] = mask

    command.run()

    for subject, (scan, masks) in subjects.items():
        rows = [row for row in rows_of("out") if subject in row["volume"]]
        assert_organs_are_cropped(rows, scan, masks)


@recipe("TotalSegmentator's organs", command=1)
def test_organs_are_picked_from_a_real_label_map(command, real_data):
    for folder, name in {"scans": "ct", "segmentations": "seg"}.items():
        Path(folder).mkdir()
        shutil.copy(real_data / f"abdomen/{name}.nii.gz", f"{folder}/case.nii.gz")

    command.run()

    image, labels = nib.load("scans/case.nii.gz"), nib.load("segmentations/case.nii.gz").dataobj
    # These are the organs' numbers in TotalSegmentator's class map.
    numbers = {"spleen": 1, "kidney_right": 2, "kidney_left": 3}
    masks = {name: np.asarray(labels) == number for name, number in numbers.items()}
    scan = Scan(np.asarray(image.dataobj), FLIP_XY @ image.affine)
    assert_organs_are_cropped(rows_of("out"), scan, masks)


def write_plan(n):
    """Write a patient's export into one folder. Return the CT, the dose in Gy and the targets."""
    folder, frame, series = Path(f"plans/patient_{n}"), f"1.2.9.{n}", f"1.2.3.{n}"
    tags = {"PatientID": f"RT{n}", "FrameOfReferenceUID": frame}
    scan = ct((48, 40, 16), grid((-1.9, -2.1, 3), (58.1, 42.7, -105.1)), n)  # lying prone
    write_dicom(folder, *scan, prefix="CT", series=series, **tags)

    # The dose has a grid of its own, which ends within the margin.
    tags |= {"PixelSpacing": [3.5, 4.5], "GridFrameOffsetVector": [4 * k for k in range(9)]}
    tags |= {"series": f"1.2.7.{n}", "DoseGridScaling": 0.001}
    stored = tissue((14, 17, 9), 0, 70_000, n, np.uint32)
    dose = Scan(stored / 1000, grid((4.5, 3.5, 4), (-17.4, -25.3, -99.2)))
    write_dose(folder / "RD.dcm", stored, dose.lps[:3, 3], **tags)

    heights = apply(scan.lps, [(0, 0, k) for k in range(5, 10)])[:, 2]
    targets = {
        "PTV_70": triangles((10 + n, 2), 11, heights[1:4]),
        "ptv56": triangles((12, 0), 17, heights),
    }
    structures = {"Cord": triangles((30, -20), 5, heights)} | targets
    write_structures(folder / "RS.dcm", structures, f"RT{n}", series, frame)
    return scan, dose, targets


@recipe("A radiotherapy case", command=0)
def test_each_target_gets_its_ct_dose_and_mask(command):
    plans = {f"patient_{n}": write_plan(n) for n in (1, 2)}

    command.run()

    rows = rows_of("out")
    assert [row["name"] for row in rows] == ["PTV_70", "ptv56"] * 2
    for row in rows:
        scan, whole_dose, targets = plans[row["volume"]]
        contours = targets[row["name"]]
        assert_copied(row, scan, filled(contours, scan))

        dose = written("out", row, "with_dose")
        assert_close(dose.array, whole_dose.resampled(dose.lps, dose.array.shape, 0), 1e-3)
        assert (dose.array.min(), dose.array.max() > 50) == (0, True)
        assert_array_equal(dose.lps, written("out", row).lps)
        extent_mm = np.ptp(np.vstack(contours), axis=0) + np.array([0, 0, 3])
        assert dose.array.shape == pytest.approx((extent_mm + 40) / scan.spacing, abs=0.5)


@recipe("A radiotherapy case", command=0)
def test_a_plan_with_several_doses_fails_alone(command):
    write_plan(1)
    write_plan(2)
    tags = {"PatientID": "RT2", "FrameOfReferenceUID": "1.2.9.2", "series": "1.2.7.2"}
    write_dose(Path("plans/patient_2/RD_beam.dcm"), np.ones((4, 3, 2)), **tags)

    command.run(exit_code=1)

    assert {row["volume"] for row in rows_of("out")} == {"patient_1"}
    assert ["RD_beam" in row["message"] for row in rows_of("out", "failed")] == [True, True]
