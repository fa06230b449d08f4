"""With `--mask` or `--against`, the hint is the reading under which boxes hug their targets."""

import json
import shutil

import numpy as np
import pytest
from numpy.testing import assert_allclose

from tests.commands.check.checking import checked
from tests.helpers import LPS, corners, point, run, write_dicom, write_nifti, write_table

SHAPE = np.array((48, 40, 32))
RNG = np.random.default_rng(5)
# Eight blocks, one in each corner of the volume, with unequal sides and places.
LOW = np.indices((2, 2, 2)).reshape(3, -1).T * SHAPE // 2 + RNG.integers(2, 8, (8, 3))
HIGH = LOW + RNG.integers(3, 9, (8, 3))
Y = np.array([False, True, False])


def blocks(numbers=range(1, 9)):
    labels = np.zeros(SHAPE, np.uint8)
    for low, high, number in zip(LOW, HIGH, numbers, strict=True):
        labels[tuple(map(slice, low, high))] = number
    return labels


def mirrored(low, high, axes=Y):
    return np.where(axes, SHAPE - high, low), np.where(axes, SHAPE - low, high)


def table(path, low, high, **others):
    return write_table(path, *(corners(*row, **others) for row in np.hstack([low, high])))


def hinted(*arguments):
    diagnosis = checked(*arguments)["diagnosis"]
    return [one["options"] for one in diagnosis["suggestions"]] if diagnosis else []


@pytest.fixture
def volume(tmp_path):
    return write_nifti(tmp_path / "v.nii", blocks())


@pytest.mark.parametrize("evidence", ["--mask", "--against"])
@pytest.mark.parametrize(
    ("ends", "given", "hint"),
    [
        ((LOW + 1, HIGH + 1), [], "--one-based"),
        ((LOW, HIGH - 1), [], "--inclusive-end"),
        (mirrored(LOW, HIGH), [], "--mirror y"),
        (np.add(mirrored(LOW, HIGH), [[[1]], [[0]]]), [], "--mirror y --one-based --inclusive-end"),
        (mirrored(LOW - 2, HIGH + 2), [], "--mirror y"),
        (mirrored(LOW, HIGH), ["--mirror", "x", "--one-based"], "--mirror y, without --one-based"),
        ((LOW, HIGH), ["--columns", "x1=y1,y1=x1,x2=y2,y2=x2"], "without --columns"),
    ],
)
def test_a_mistake_that_still_fits_is_named(volume, tmp_path, evidence, ends, given, hint):
    assert hinted(volume, table(tmp_path / "b.csv", *ends), evidence, volume, *given) == [hint]


@pytest.mark.parametrize(("before", "after"), [(0, 0), (2, 2), (0, 2), (1, 0), (-1, -1), (0, 5)])
def test_a_margin_is_no_mistake(volume, tmp_path, before, after):
    report = checked(
        volume, table(tmp_path / "b.csv", LOW - before, HIGH + after), "--mask", volume
    )
    kind = "cutting" if before < 0 else "loose" if before or after else "flush"
    assert (report["hints"], report["hugging"][kind]) == ([], 8)


def test_small_boxes_within_a_large_region_get_no_hint(tmp_path):
    lung = np.zeros(SHAPE, np.uint8)
    lung[2:30, 2:38, 2:30] = lung[38:42, 6:10, 6:10] = 1
    volume = write_nifti(tmp_path / "v.nii", lung)
    # Mirrored in x, it would be a voxel from the speck.
    boxes = write_table(tmp_path / "b.csv", corners(7, 6, 7, 11, 10, 10))
    assert hinted(volume, boxes, "--mask", volume) == []


def test_small_boxes_that_miss_a_large_region_are_mirrored_onto_it(tmp_path):
    lung = np.zeros((96, 40, 18), np.uint8)
    lung[56:92, 4:36, 2:16] = 1
    volume = write_nifti(tmp_path / "v.nii", lung)
    low = np.random.default_rng(2).integers((8, 6, 4), (32, 30, 10), (12, 3))
    report = checked(volume, table(tmp_path / "b.csv", low, low + 2), "--mask", volume)
    assert (
        "0 of 12 hold a label as given; all 12 hold a label with --mirror x " in report["hints"][0]
    )
    assert "nothing here tells them apart" in report["hints"][-1]


def test_the_parts_of_one_label_are_targets_in_a_mask_stored_otherwise(volume, tmp_path):
    stored = LPS @ np.array([[0, 1, 0, 0], [-1, 0, 0, SHAPE[1] - 1], [0, 0, 1, 0], [0, 0, 0, 1]])
    mask = write_nifti(tmp_path / "m.nii", blocks([1] * 8)[:, ::-1].swapaxes(0, 1), stored)
    assert hinted(volume, table(tmp_path / "b.csv", LOW + 1, HIGH + 1), "--mask", mask) == [
        "--one-based"
    ]


def test_points_and_2d_boxes(volume, tmp_path):
    centers = np.mean(mirrored(LOW, HIGH), axis=0) - 0.5
    points = write_table(tmp_path / "p.csv", *(point(*c + 1, "voxel") for c in centers))
    assert hinted(volume, points, "--mask", volume, "--box-size", 9) == ["--mirror y --one-based"]
    low, high = mirrored(LOW, HIGH)
    rows = (corners(*a[:2], *b[:2] - 1, slice=a[2] + 1) for a, b in zip(low, high, strict=True))
    flat = write_table(tmp_path / "f.csv", *rows)
    assert hinted(volume, flat, "--mask", volume) == ["--mirror y --inclusive-end"]


def test_coco_is_offered_only_what_it_takes(tmp_path):
    volume = write_nifti(tmp_path / "v.nii", blocks()[:, :, :16].max(axis=2, keepdims=True))
    low, high = (ends[::2, :2] for ends in mirrored(LOW, HIGH))
    for shift in (0, 1):  # --one-based would be refused
        boxes = [{"image_id": 1, "bbox": b} for b in np.hstack([low + shift, high - low]).tolist()]
        coco = {"images": [{"id": 1, "file_name": "v.nii"}], "annotations": boxes}
        (tmp_path / "b.json").write_text(json.dumps(coco))
        assert hinted(volume, tmp_path / "b.json", "--mask", volume) == ["--mirror y"]


def test_a_reversed_series_gets_its_slice_order(tmp_path):
    scan = write_dicom(tmp_path / "ct", blocks(), each={"InstanceNumber": range(32, 0, -1)})
    boxes = table(tmp_path / "b.csv", *mirrored(LOW, HIGH, [False, False, True]))
    assert hinted(scan, boxes, "--mask", scan) == ["--slice-order instance"]


def test_copies_with_one_size_of_voxel_give_factors_and_that_size(tmp_path):
    rows = []
    for n, spacing in enumerate([(0.6, 0.6, 2.5), (0.9, 0.9, 3), (0.7, 0.7, 5), (0.8, 0.8, 2)]):
        write_nifti(tmp_path / f"scans/{n}v.nii", blocks(), np.diag([*spacing, 1]))
        ends = np.hstack([LOW * spacing, HIGH * spacing])[2 * n : 2 * n + 2] / 0.5
        rows += [corners(*row, volume=f"{n}v") for row in ends]
    shutil.copytree(tmp_path / "scans", tmp_path / "seg")
    boxes = write_table(tmp_path / "b.csv", *rows)
    (found,) = checked(tmp_path / "scans", boxes, "--mask", tmp_path / "seg")["diagnosis"][
        "suggestions"
    ]
    assert (found["options"], found["fit"]) == ("--drawn-on PATH", 8)
    assert "a copy of 0v with voxels of 0.5 x 0.5 x 0.5 mm" in found["meaning"]
    assert_allclose(found["factors"], 0.5 / np.array([0.6, 0.6, 2.5]), atol=1e-3)


def test_a_cropped_copy_gives_its_offset(volume, tmp_path):
    boxes = table(tmp_path / "b.csv", LOW - [2, 0, 3], HIGH - [2, 0, 3])
    (hint,) = checked(volume, boxes, "--mask", volume)["hints"]
    assert hint.endswith("with --drawn-on PATH (moved by 2, 0, 3 voxels, as from a cropped copy)")


def test_a_detector_is_diagnosed_among_its_false_positives(volume, tmp_path):
    rng = np.random.default_rng(1)
    strays = rng.uniform(0, SHAPE - 8, (100, 3))
    found = rng.normal([LOW, HIGH], 0.3)[:, :6]
    low, high = np.vstack([strays, found[0]]), np.vstack([strays + 5, found[1]])
    truth = "--against", table(tmp_path / "truth.csv", LOW, HIGH)
    assert hinted(volume, table(tmp_path / "b.csv", low, high), *truth) == []
    assert hinted(volume, table(tmp_path / "b.csv", strays, strays + 5), *truth) == []
    assert hinted(volume, table(tmp_path / "b.csv", *mirrored(low, high)), *truth) == ["--mirror y"]


def test_readings_that_hug_equally_are_listed(tmp_path):
    labels = np.zeros((30, 30, 9), np.uint8)
    labels[3:8, 20:25, 2:5], labels[22:27, 5:10, 2:5] = 1, 2
    volume = write_nifti(tmp_path / "v.nii", labels)
    boxes = write_table(tmp_path / "b.csv", corners(3, 5, 2, 8, 10, 5))
    assert hinted(volume, boxes, "--mask", volume)[:2] == ["--mirror x", "--mirror y"]
    assert "nothing here tells them apart" in run("check", volume, boxes, "--mask", volume).stderr


def test_without_a_mask_factors_are_one_reading_among_those_that_fit(volume, tmp_path):
    boxes = table(tmp_path / "b.csv", 2 * LOW, 2 * HIGH)
    (found,) = checked(volume, boxes)["diagnosis"]["suggestions"]
    assert found["options"] == "--drawn-on PATH"
    assert_allclose(found["factors"], SHAPE / (2 * HIGH.max(axis=0)), atol=1e-3)
    assert "a wrong box can fit too" in run("check", volume, boxes).stderr


def test_factors_do_not_push_out_a_reading_that_leaves_overhangs(tmp_path):
    volume = write_nifti(tmp_path / "v.nii", np.zeros((90, 20, 9), np.uint8))
    low = np.array([(2, x, 2) for x in range(30, 89, 3)])
    assert hinted(volume, table(tmp_path / "b.csv", low, low + 5))[:2] == [
        "--columns x1=y1,y1=x1,x2=y2,y2=x2",
        "--drawn-on PATH",
    ]


def test_numbers_far_too_large_are_not_blamed_on_a_copy(volume, tmp_path):
    assert hinted(volume, table(tmp_path / "b.csv", 1000 * LOW, 1000 * HIGH)) == []


def test_crop_lists_the_readings_that_fit_and_says_that_it_cannot_choose(tmp_path):
    volume = write_nifti(tmp_path / "v.nii", np.zeros((40, 40, 8), np.uint8), np.eye(4))
    boxes = write_table(tmp_path / "b.csv", corners(-20, -30, 2, -10, -25, 6, space="lps"))
    said = " ".join(run("crop", volume, boxes, "-o", tmp_path / "out").stderr.split())
    assert "all 1 fit with --space ras (RAS mm)" in said
    assert "(RAS mm, x and y swapped)" in said
    assert "nothing here tells them apart" in said
