"""Three of RSNA's challenges: abdominal trauma, the lumbar spine and aneurysms."""

from pathlib import Path

import numpy as np
import pydicom
import pytest
from numpy.testing import assert_allclose

from tests.helpers import apply, turned, write_dicom, write_table
from tests.recipes.page import quoted, recipe
from tests.recipes.scans import (
    Scan,
    assert_close,
    center_of,
    ct,
    grid,
    moved,
    patches_in,
    rows_of,
    tissue,
    windowed,
    written,
)

ANEURYSMS = "RSNA aneurysms"


@recipe("RSNA abdominal trauma", command=0)
def test_organs_get_their_series_window_and_their_patients_labels(command):
    labels = np.zeros((40, 36, 14), np.float32)
    labels[2:18, 4:20, 6:13], labels[30:37, 15:25, 8:12], labels[19:22, 2:30, 1:4] = 1, 2, 5
    labels[26:31, 22:30, 2:7], labels[8:14, 24:32, 1:5] = 3, 4
    boxes = {
        "liver": np.s_[2:18, 4:20, 6:13],
        "spleen": np.s_[30:37, 15:25, 8:12],
        "kidneys": np.s_[8:31, 22:32, 1:7],
    }
    series = {"21057": ("10004", 50), "51033": ("10004", 35), "60001": ("10005", 40)}
    scans = {}
    for name, (patient, level) in (series | {"70001": ("10007", 40)}).items():
        scans[name] = scan = ct(labels.shape, grid((2, 2.1, 5)), level)
        tags = {"PatientID": patient, "WindowCenter": level, "WindowWidth": 10 * level}
        write_dicom(Path("train_images", patient, name), *scan, series=f"1.2.{name}", **tags)
        if name in series:
            scan.holding(labels).oriented("LAS").save(f"segmentations/{name}.nii")
    injuries = {"10004": "1", "10005": "0", "10007": "0"}
    table = [{"patient_id": patient, "liver_low": cell} for patient, cell in injuries.items()]
    write_table(Path("train.csv"), *table)

    command.run()

    rows = rows_of("out")
    assert [(row["volume"], row["name"]) for row in rows] == [(s, b) for s in series for b in boxes]
    for row in rows:
        patient, level = series[row["volume"]]
        organ = scans[row["volume"]].array[boxes[row["name"]]]
        assert_close(written("out", row).array, windowed(organ, -4 * level, 6 * level), 1e-6)
        assert row["liver_low"] == injuries[patient]
    assert len({row["roicrop_fold"] for row in rows[:6]}) == 1


@recipe("RSNA lumbar spine", command=0, read=1)
def test_five_slices_are_cut_from_the_marked_stack(command, read):
    shape, study = (90, 80, 5), {"Modality": "MR", "PatientID": "4003253"}
    axial = [moved(turned(grid((0.8, 0.7, 4.4)), "x", [a]), (0, 0, -a)) for a in (5, 15)]
    sagittal = grid((-4, 0.8, -0.7))[:, [1, 2, 0, 3]]
    stacks = [Scan(tissue(shape, 0, 900, n), lps) for n, lps in enumerate([*axial, sagittal])]
    for n, (series, first) in enumerate([(71, 5), (71, 10), (72, 5)]):
        each = {"InstanceNumber": range(first, first - 5, -1)}
        folder = Path(f"train_images/4003253/{series}")
        write_dicom(folder, *stacks[n], prefix=f"{n}_", series=f"1.{series}", each=each, **study)
    # Each point's series, InstanceNumber, condition and level; and so its stack, slice and grade.
    points = [
        (71, 3, "Left Subarticular Stenosis", "L4/L5", stacks[0], 2, "Severe"),
        (71, 9, "Left Subarticular Stenosis", "L5/S1", stacks[1], 1, "Normal/Mild"),
        (72, 3, "Spinal Canal Stenosis", "L4/L5", stacks[2], 2, "Moderate"),
    ]
    names = ("series_id", "instance_number", "condition", "level")
    shared = {"study_id": 4003253, "x": 44.3, "y": 40.9}
    table = [shared | dict(zip(names, point[:4], strict=True)) for point in points]
    write_table(Path("train_label_coordinates.csv"), *table)
    grades = {
        "spinal_canal_stenosis_l4_l5": "Moderate",
        "left_subarticular_stenosis_l4_l5": "Severe",
        "left_subarticular_stenosis_l5_s1": "Normal/Mild",
    }
    write_table(Path("train.csv"), {"study_id": 4003253} | grades)

    command.run()
    dataset = read.run()["dataset"]

    for item, (*_, stack, k, grade) in zip(dataset, points, strict=True):
        steps = np.diag([*(50 / 128 / stack.spacing[:2]), 1, 1])
        lps = moved(moved(stack.lps, (44.3, 40.9, k)) @ steps, (-63.5, -63.5, -2))
        expected = stack.cubic(lps, (128, 128, 5), 0)
        inside = expected[:, :, 2 - k :]
        assert_close(item["patch"][0].numpy(), (expected - inside.mean()) / inside.std(), 1e-3)
        assert item["grade"] == grade


def write_aneurysms():
    """Return each series' scan, and its aneurysms' places in mm by their artery."""
    series, listed, marked = {}, [], []
    arteries = {"Basilar Tip": (40.3, 38.7, 22), "Left Middle Cerebral Artery": (47.9, 30.2, 27)}
    for n, (modality, own) in enumerate([("CTA", arteries), ("CTA", {}), ("MRA", arteries)]):
        uid, scan = f"1.2.826.{n}", ct((130, 80, 48), grid((1.1, 1, 1.5)), n)
        tags = {"Modality": modality[:2], "PatientID": f"P{n}"}
        each = {"InstanceNumber": range(48, 0, -1)}
        files = sorted(
            write_dicom(Path("series", uid), *scan, series=uid, each=each, **tags).iterdir()
        )
        for artery, (x, y, k) in own.items():
            image = pydicom.dcmread(files[k]).SOPInstanceUID
            row = {"SeriesInstanceUID": uid, "SOPInstanceUID": image}
            marked.append(row | {"coordinates": {"x": x, "y": y}, "location": artery})
        listed.append({"SeriesInstanceUID": uid, "Modality": modality})
        series[uid] = scan, {artery: apply(scan.lps, index) for artery, index in own.items()}
    write_table(Path("train.csv"), *listed)
    write_table(Path("train_localizers.csv"), *marked)
    return series


@pytest.mark.filterwarnings("ignore:.*negative")
@pytest.mark.parametrize("is_ct", [True, False])
@recipe(ANEURYSMS, call=0)
def test_patches_tell_of_every_aneurysm_in_them(call, is_ct):
    series = write_aneurysms()
    call = call.edited("128, 128, 128", "32, 32, 32").edited("0.5, 0.5, 0.5", "2, 2, 2")
    if not is_ct:
        call = call.edited('where="Modality==CTA"', quoted(ANEURYSMS, "where="))
        call = call.edited("clip=(-100, 600)", quoted(ANEURYSMS, "stats="))

    sampler, seen = call.run()["sampler"], set()

    for batch in (batch for _ in range(8) for batch in sampler):
        for n, patch in enumerate(patches_in(batch)):
            uid, kind = batch["row"]["volume"][n], batch["row"]["roicrop_kind"][n]
            scan, aneurysms = series[uid]
            window = (-100, 600) if is_ct else (scan.array.min(), scan.array.max())
            expected = scan.resampled(patch.lps, [32] * 3, -1024 * is_ct)
            assert_close(patch.array, windowed(expected, *window), 1e-3)

            places = {artery: patch.index_of(mm) + 0.5 for artery, mm in aneurysms.items()}
            held = {artery: at for artery, at in places.items() if np.abs(at - 16).max() < 16}
            assert [sampler.classes[label] for label in batch["box_labels"][n]] == list(held)
            centers = batch["boxes"][n].reshape(-1, 2, 3).mean(dim=1)
            assert_allclose(centers, np.reshape([*held.values()], (-1, 3)), atol=1e-3)
            if kind == "box":
                chosen_mm = aneurysms[batch["row"]["location"][n]]
                assert np.abs(center_of(patch) - chosen_mm).max() <= 10
            seen.add((uid, kind))
    ill = "1.2.826.0" if is_ct else "1.2.826.2"
    healthy = {("1.2.826.1", "negative")} if is_ct else set()
    assert seen == {(ill, "box"), (ill, "anywhere"), (ill, "negative")} | healthy
