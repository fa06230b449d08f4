"""Under `--anywhere`, a scan without a box gives patches too."""

import numpy as np
import pytest
from scipy import stats

import roicrop
from tests.helpers import corners, noise, patches, run, write_dicom, write_nifti, write_table

SHAPE = (8, 9, 5)
CUTTING = {"size": 3, "spacing": "native", "anywhere": 0.5}


def box(volume, **cells):
    return corners(2, 2, 1, 6, 7, 4, volume=volume, **cells)


def no_box(volume, **cells):
    return dict.fromkeys(box(volume), "") | {"volume": volume, **cells}


def write_scans(folder, *names):
    for seed, name in enumerate(names):
        write_nifti(folder / f"{name}.nii", noise(SHAPE, seed=seed))
    return folder


def volumes_of(found):
    return sorted({patch.row["volume"] for patch in found if patch.array is not None})


def test_it_gives_as_many_copies_as_a_box_from_every_place_and_the_others_do_not_change(tmp_path):
    scans, options = write_scans(tmp_path, "ill", "well"), {**CUTTING, "size": (7, 7, 4)}
    boxes = [box("ill", finding="cyst")]
    found = patches(scans, [*boxes, no_box("well")], copies=240, **options)
    found = [patch for patch in found if patch.status != "skipped"]
    for patch, alone in zip(found, patches(scans / "ill.nii", boxes, copies=240, **options)):  # noqa: B905
        assert patch.id == alone.id
        assert np.array_equal(patch.array, alone.array)

    assert [patch.id for patch in found[240:]] == [f"well_anywhere_c{n}" for n in range(1, 241)]
    windows = np.lib.stride_tricks.sliding_window_view(noise(SHAPE, seed=1), (7, 7, 4))
    counts = np.zeros((2, 3, 2), int)
    for patch in found[240:]:
        assert (patch.row["roicrop_kind"], patch.row["finding"]) == ("anywhere", "")
        counts += (windows == patch.array).all(axis=(3, 4, 5))
    assert counts.sum() == 240
    assert stats.chisquare(counts.ravel()).pvalue > 0.001


def test_a_scan_that_another_box_file_keeps_for_validation_gives_none(tmp_path):
    scans = write_scans(tmp_path, "train", "val")
    assert volumes_of(patches(scans, [box("train")], copies=8, **CUTTING)) == ["train"]


def test_nor_does_one_of_another_split_where_some_scan_is_in_two(tmp_path):
    boxes = [box("a", split="train"), box("b", split="val"), no_box("c", split="val")]
    boxes += [box("d", split="val"), box("d", split="test"), no_box("e", split="train")]
    found = patches(write_scans(tmp_path, *"abcde"), boxes, where="split==train", **CUTTING)
    assert volumes_of(found) == ["a", "e"]


def test_a_split_takes_only_its_own_scans_and_no_mask(tmp_path):
    scans = write_scans(tmp_path, "a", "b", "c", "d", "e", "e_seg")
    boxes = [box("a", split="train"), box("b", split="val")]
    boxes += [no_box("c", split="train"), no_box("d", split="val")]
    for where, expected in (("split==train", ["a", "c"]), ("split!=train", ["b", "d"])):
        assert volumes_of(patches(scans, boxes, where=where, **CUTTING)) == expected


def test_a_scan_keeps_its_patients_fold(tmp_path):
    names = [f"{visit}{n}" for visit in "ab" for n in range(8)]
    boxes = [(box if name[0] == "a" else no_box)(name, patient=name[1]) for name in names]
    found = patches(write_scans(tmp_path, *names), boxes, folds=2, **CUTTING)
    found = [patch for patch in found if patch.status == "ok"]
    folds = {patch.row["volume"]: patch.row["roicrop_fold"] for patch in found}
    assert len(found) == 16
    assert [folds[name] for name in names[:8]] == [folds[name] for name in names[8:]]


def test_a_scan_that_may_hide_a_finding_gives_none(tmp_path):
    scans = write_scans(tmp_path, "ill", "case_007", "typo")
    boxes = [box("ill"), box("Case7"), no_box("case_007"), box("typo") | {"x1": "two"}]
    found = patches(scans, boxes, skip_missing=True, **CUTTING)
    assert volumes_of(found) == ["ill"]
    assert "names 'Case7', which may mean case_007" in found[-1].message


def test_a_series_in_the_frame_of_one_with_a_box_gives_none(tmp_path):
    shared = {"FrameOfReferenceUID": "1.2.3", "PatientID": "p"}
    for uid, name in (("1.2.4", "early"), ("1.2.5", "late")):
        write_dicom(tmp_path / name, noise(SHAPE), SeriesInstanceUID=uid, **shared)
    with pytest.warns(UserWarning, match="shares its frame of reference"):
        assert volumes_of(patches(tmp_path, [box("early"), no_box("late")], **CUTTING)) == ["early"]


def test_without_a_fixed_extent_the_run_says_that_it_gives_none(tmp_path):
    scans = write_scans(tmp_path, "ill", "well")
    with pytest.warns(UserWarning, match="such as well, gave no patches.*--spacing and --size"):
        found = patches(scans, [box("ill"), no_box("well")], size=4, anywhere=0.5)
    assert volumes_of(found) == ["ill"]


@pytest.mark.parametrize("more", [{"slices": True}, {"tile": True}, {"negatives": 1, "size": 1}])
def test_it_is_never_divided_and_has_the_shape_of_the_other_patches(tmp_path, more):
    scans = write_scans(tmp_path, "ill", "well")
    found = patches(scans, [box("ill"), no_box("well")], copies=2, **CUTTING | more)
    assert [one.id for one in found[-2:]] == ["well_anywhere_c1", "well_anywhere_c2"]
    assert {one.array.shape for one in found[-2:]} == {found[0].array.shape}


def test_an_emptied_box_file_does_not_make_every_scan_healthy(tmp_path):
    with pytest.warns(UserWarning, match="no box to cut"):
        found = patches(write_scans(tmp_path, "a", "b"), [no_box("a")], **CUTTING)
    assert volumes_of(found) == []


def test_the_sampler_gives_crops_patches_and_gains_no_class(tmp_path):
    scans = write_scans(tmp_path, "ill", "well")
    boxes = [box("ill", finding="cyst"), box("ill", finding="stone") | {"x1": 0}, no_box("well")]
    expected = {one.id: one.array for one in patches(scans, boxes, copies=4, **CUTTING)}
    sampler = roicrop.PatchSampler(
        scans, boxes, label="finding", all_boxes=True, batch_size=3, shuffle=False, **CUTTING
    )
    assert sampler.classes == ["", "cyst", "stone"]  # the cells of the box file
    for epoch in range(1, 5):
        (batch,) = sampler
        assert (batch["id"][2], batch["row"]["roicrop_kind"][2]) == ("well_anywhere", "anywhere")
        assert batch["boxes"][2].shape == (0, 6)
        for id_, patch in zip(batch["id"], batch["patch"], strict=True):
            np.testing.assert_array_equal(patch[0], expected[f"{id_}_c{epoch}"])


def test_an_empty_label_map_gives_patches_where_the_others_are_centred_on_labels():
    labels = {"ill": np.zeros(SHAPE, np.uint8), "well": np.zeros(SHAPE, np.uint8)}
    labels["ill"][3, 4, 2] = 1
    scans = dict.fromkeys(labels, (noise(SHAPE), np.eye(4)))
    maps = {name: (own, np.eye(4)) for name, own in labels.items()}
    options = {**CUTTING, "center": "random", "mask": maps}
    assert volumes_of(roicrop.iter_patches(scans, maps, **options)) == ["ill", "well"]
    (batch,) = roicrop.PatchSampler(scans, maps, balance="volume", batch_size=2, **options)
    assert sorted(batch["row"]["volume"]) == ["ill", "well"]


def test_check_counts_and_draws_it(tmp_path):
    scans = write_scans(tmp_path / "scans", "ill", "well")
    boxes = write_table(tmp_path / "b.csv", box("ill"), no_box("well"))
    options = ("--anywhere", 0.5, "--copies", 3, "--size", 6, "--spacing", 2)
    result = run("check", scans, boxes, *options, "--png", tmp_path / "sheet.png")
    assert result.exit_code == 0
    assert "and 1 volume without a box" in result.stdout
