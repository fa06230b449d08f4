"""`--table` serves as BOXES, and `--strict` fails a CI job."""

import csv
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose

import roicrop
from roicrop.errors import BoxFileError
from tests.commands.check.checking import checked
from tests.helpers import (
    LPS,
    SAMPLE_DATA,
    apply,
    centered,
    corners,
    noise,
    patches,
    point,
    rotation,
    run,
    turned,
    write_locator,
    write_nifti,
    write_table,
)

ADDED = ["roicrop_findings", "roicrop_odd", "roicrop_why"]
GOOD, OVERHANGING = corners(2, 3, 4, 8, 10, 9), corners(18, 3, 4, 26, 10, 9)


@pytest.fixture
def volume(tmp_path):
    return write_nifti(tmp_path / "scans/v.nii", noise())


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def table_of(volumes, boxes, *options, name="t.csv"):
    checked(volumes, boxes, *options, "--table", path := boxes.with_name(name))
    return path


def assert_same_patches(expected, found):
    assert [(p.id, p.status) for p in found] == [(p.id, p.status) for p in expected]
    assert any(patch.status == "ok" for patch in expected)
    for one, other in zip(expected, found, strict=True):
        if one.status == "ok":
            assert_allclose(other.array, one.array, atol=1e-3)


@pytest.mark.parametrize("suffix", [".csv", ".tsv", ".json", ".jsonl"])
@pytest.mark.parametrize("lps", [LPS, turned(LPS)], ids=["upright", "oblique"])
def test_the_table_gives_the_same_ids_and_patches(tmp_path, lps, suffix):
    volume, middle = write_locator(tmp_path / "v.nii", lps), apply(lps, (10, 8, 6))
    boxes = write_table(
        tmp_path / "b.csv",
        GOOD,
        corners(40, 3, 4, 48, 10, 9),
        centered(middle * (-1, -1, 1), (5, 7, 9), "ras"),
        corners(2, 3, 4, "eight", 10, 9),
        centered(middle, (5, 7, 9), axes=rotation("zx", (30, 15))),
        point(*middle, diameter=6),
        corners(2, 3, 8, 10, slice=5),
        {"space": "voxel"},
        OVERHANGING,
    )
    table = table_of(volume, boxes, "--one-based", "--mirror", "y", name=f"t{suffix}")
    expected = patches(volume, boxes, one_based=True, mirror="y", size=6)
    assert_same_patches(expected, patches(volume, table, size=6))


def test_the_table_of_regions_gives_their_ids_and_patches(tmp_path):
    given = SAMPLE_DATA / "ct.nii.gz", SAMPLE_DATA / "labels.nii.gz"
    checked(*given, "--mask", "self", "--table", tmp_path / "t.csv")
    assert_same_patches(patches(*given, size=8), patches(given[0], tmp_path / "t.csv", size=8))


def test_the_table_is_what_convert_writes_and_three_more_columns(volume, tmp_path):
    boxes = write_table(tmp_path / "b.csv", GOOD | {"who": "007"}, OVERHANGING | {"who": "é, b"})
    assert run("convert", volume, boxes, "-o", tmp_path / "c.csv").exit_code == 0
    converted, rows = read(tmp_path / "c.csv"), read(table_of(volume, boxes))
    assert list(rows[0]) == [*converted[0], *ADDED]
    assert [{name: row[name] for name in converted[0]} for row in rows] == converted
    assert [[row[name] for name in ADDED] for row in rows] == [
        ["", "", ""],
        ["partly_outside", "", "50% of it is inside the volume"],
    ]


def test_a_row_with_a_fault_stays_with_its_cells(volume, tmp_path):
    rows = [GOOD, corners(2, 3, 4, "8..5", 10, 9), corners(9, 3, 4, 2, 10, 9), GOOD]
    rows = [row | {"volume": name} for row, name in zip(rows, ["v", "v", "v", "gone"], strict=True)]
    _, *faulty = read(table_of(volume.parent, write_table(tmp_path / "b.csv", *rows)))
    assert [row["roicrop_findings"] for row in faulty] == ["failed", "empty", "unmatched"]
    for given, kept in zip(rows[1:], faulty, strict=True):
        assert [kept[name].removesuffix(".0") for name in given] == list(map(str, given.values()))


def test_copies_and_negatives_add_no_row(volume, tmp_path):
    boxes = write_table(tmp_path / "b.csv", GOOD | {"id": "a"}, OVERHANGING | {"id": "b"})
    table = table_of(volume, boxes, "--copies", 2, "--jitter", 1, "--negatives", 1, "--box-size", 2)
    assert [row["id"] for row in read(table)] == ["a", "b"]


def test_marks_survive_another_check_and_filter_a_crop(volume, tmp_path):
    marks = [("good", ""), ("bad", "=1+1"), ("", 'a "note",\nin two lines')]
    rows = [
        corners(n, 3, 4, n + 3, 10, 9, id=f"b{n}", review=mark, review_note=note)
        for n, (mark, note) in enumerate(marks)
    ]
    first = table_of(volume, write_table(tmp_path / "b.csv", *rows))
    second = table_of(volume, first, name="again.csv")
    assert second.read_bytes() == first.read_bytes()
    assert list(read(second)[0])[-5:] == [*ADDED, "review", "review_note"]
    assert [row["review_note"] for row in read(second)] == ["", "'=1+1", marks[2][1]]

    result = run("crop", volume, second, "--where", "review!=bad", "-o", tmp_path / "out")
    assert result.exit_code == 0, result.stderr
    assert [row["id"] for row in read(tmp_path / "out/manifest.csv")] == ["b0", "b2"]


def test_the_table_replaces_no_file_unasked_and_never_an_input(volume, tmp_path):
    boxes = write_table(tmp_path / "b.csv", GOOD)
    (table := tmp_path / "t.csv").write_text("marks")
    before = boxes.read_bytes()
    for more in ([table], [boxes, "--overwrite"], [tmp_path / "t.xlsx"]):
        result = run("check", volume, boxes, "--table", *more)
        assert result.exit_code == 2
        assert more[0].name in result.stderr
    assert (table.read_text(), boxes.read_bytes()) == ("marks", before)
    assert run("check", volume, boxes, "--table", table, "--overwrite").exit_code == 0
    assert len(read(table)) == 1


@pytest.mark.parametrize(("option", "name"), [("--table", "t.csv"), ("--html", "p.html")])
def test_an_unwritable_file_is_not_said_to_resume(volume, tmp_path, option, name):
    boxes = write_table(tmp_path / "b.csv", GOOD)
    result = run("check", volume, boxes, option, boxes / name)
    assert result.exit_code == 2
    assert f"{name} cannot be written" in result.stderr
    assert result.stderr.endswith("or choose another folder.\n")


def test_a_volume_that_is_damaged_past_its_header_fails_its_rows(tmp_path):
    volume = write_nifti(tmp_path / "v.nii.gz", noise((40, 40, 40)))
    volume.write_bytes(volume.read_bytes()[:30_000])
    boxes = write_table(tmp_path / "b.csv", corners(2, 3, 30, 8, 10, 39))
    (row,) = read(table_of(volume, boxes))
    assert row["roicrop_findings"] == "failed"
    assert_allclose(
        [float(row[f"size_{axis}"]) for axis in "xyz"], np.abs(np.diag(LPS)[:3] * (6, 7, 9))
    )


@pytest.mark.parametrize(("row", "code"), [(GOOD, 0), (OVERHANGING, 1)])
def test_strict_exits_with_1_on_a_finding(volume, tmp_path, row, code):
    boxes = write_table(tmp_path / "b.csv", row)
    assert run("check", volume, boxes).exit_code == 0
    result = run("check", volume, boxes, "--strict", "--quiet", "--json")
    assert (result.exit_code, json.loads(result.stdout)["clean"]) == (code, not code)
    assert ("partly outside" in result.stderr) == bool(code)


def test_strict_exits_with_1_on_a_hint_alone(tmp_path):
    mask = np.zeros((30, 30, 30), np.uint8)
    mask[4:24, 3:25, 2:26] = 1
    volume = write_nifti(tmp_path / "v.nii", mask)
    boxes = write_table(tmp_path / "b.csv", corners(5, 4, 3, 25, 26, 27))
    report = checked(volume, boxes, "--mask", volume, "--strict")
    assert (report["findings"], report["exit"]) == ({}, 1)
    assert "--one-based" in report["hints"][0]


def test_strict_raises_in_python_once_the_table_is_written(volume, tmp_path):
    boxes = write_table(tmp_path / "b.csv", OVERHANGING)
    with pytest.raises(BoxFileError, match="1 box partly outside"):
        roicrop.check(volume, boxes, strict=True, table=tmp_path / "t.csv")
    assert len(read(tmp_path / "t.csv")) == 1


def test_the_columns_that_describe_a_patch_stay_out_of_the_table(tmp_path):
    scan, boxes, mask = (SAMPLE_DATA / n for n in ("ct.nii.gz", "boxes.csv", "labels.nii.gz"))
    options = ["--mask", mask, "--mask-labels", "1,5", "--mask-channels", "--folds", "2"]
    checked(scan, boxes, *options, "--table", tmp_path / "t.csv")
    assert [name for name in read(tmp_path / "t.csv")[0] if name.startswith("roicrop_")] == ADDED


@pytest.mark.parametrize("options", [{}, {"space": "voxel"}])
def test_a_row_that_was_not_converted_says_what_to_do(volume, tmp_path, options):
    boxes = write_table(tmp_path / "b.csv", corners(5, 2, 2, 3, 4, 4))
    checked(volume, boxes, "--one-based", "--table", tmp_path / "t.csv")
    (patch,) = roicrop.iter_patches(volume, tmp_path / "t.csv", **options)
    assert "delete the word 'unconverted'" in patch.message
