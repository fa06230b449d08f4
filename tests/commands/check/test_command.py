import re
import shlex

import numpy as np
import pytest
from numpy.testing import assert_allclose
from rich.console import Console
from rich.text import Text

import roicrop
from roicrop.volumes.formats.block import BlockVolume
from roicrop_cli import check, convert, paste
from tests.commands.check.checking import checked
from tests.helpers import (
    LPS,
    SAMPLE_DATA,
    SHAPE,
    apply,
    centered,
    corners,
    noise,
    point,
    positions,
    rotation,
    run,
    tree,
    write_dicom,
    write_nifti,
    write_table,
)


@pytest.fixture
def volume(tmp_path):
    return write_nifti(tmp_path / "scans/a.nii.gz", noise())


@pytest.fixture
def good(tmp_path):
    return write_table(tmp_path / "good.csv", corners(2, 3, 4, 8, 9, 10))


@pytest.fixture
def mixed(tmp_path, volume):
    """A folder of scans, and a table with a box of every kind of trouble."""
    write_nifti(volume.with_name("unused.nii"), noise())
    volume.with_name("broken.nii").write_text("no scan")
    rows = {
        "good": corners(2, 3, 4, 8, 9, 10),
        "same_in_mm": centered(apply(LPS, (4.5, 5.5, 6.5)), (9, 12, 15)),
        "quarter_out": corners(16, 0, 0, 24, 4, 4),
        "half_out": corners(-2, 0, 0, 2, 4, 4),
        "near": corners(24, 0, 0, 28, 4, 4),
        "far": corners(90, 0, 0, 94, 4, 4),
        "flat": corners(2, 2, 2, 2, 5, 5),
        "long": corners(0, 0, 0, 20, 4, 4),
        "text": corners("many", 0, 0, 4, 4, 4),
        "absent": corners(0, 0, 0, 4, 4, 4, volume="b"),
        "unreadable": corners(0, 0, 0, 4, 4, 4, volume="broken"),
        "healthy": {},
    }
    table = ({"id": name, "volume": "a"} | row for name, row in rows.items())
    return volume.parent, write_table(tmp_path / "mixed.csv", *table), "--size", 16, "--spacing", 1


def test_every_kind_of_trouble_is_listed_with_the_worst_first(mixed):
    report = checked(*mixed)
    assert report["findings"] == {
        "unmatched": ["absent"],
        "outside": ["far", "near"],
        "empty": ["flat"],
        "failed": ["text", "unreadable"],
        "partly_outside": ["half_out", "quarter_out"],
        "cut_short": ["long"],
        "duplicated": ["same_in_mm"],
    }
    assert report["volumes"] == {"matched": 2, "without_boxes": ["unused"]}
    rows = {row["id"]: row for row in report["rows"]}
    assert (rows["half_out"]["inside"], rows["quarter_out"]["inside"]) == (0.5, 0.75)
    assert rows["long"]["covered"] == pytest.approx(16 / 30)
    assert (report["sides_mm"]["shortest"]["min"], report["sides_mm"]["longest"]["max"]) == (6, 30)


@pytest.mark.parametrize("extra", [(), ("--skip-missing",)])
def test_it_foretells_what_crop_does(mixed, tmp_path, extra):
    report, before = checked(*mixed, *extra, "-o", tmp_path / "out"), tree(tmp_path)
    assert "out" not in before
    assert run("crop", *mixed, *extra, "-o", tmp_path / "out").exit_code == report["exit"] == 1
    cells = ("id", "status", "message")
    assert [[row[c] for c in cells] for row in report["rows"]] == [
        [row[c] for c in cells] for row in roicrop.read_manifest(tmp_path / "out")
    ]


def test_the_report_reads_well_and_quiet_keeps_only_errors(mixed):
    result = run("check", *mixed)
    assert re.search(r"Boxes +12: 5 to cut, 1 skipped, 6 failing", result.stdout)
    assert "mixed.csv, row 5 (half_out): 50% of it is inside the volume" in result.stderr
    assert result.stderr.endswith("crop would cut 5 patches and fail 6 boxes.\n")
    quiet = run("check", *mixed, "--quiet")
    assert (quiet.stdout, quiet.stderr.count("error:"), "warning" in quiet.stderr) == ("", 4, False)


def test_no_voxel_is_read_unless_it_draws(volume, good, monkeypatch):
    monkeypatch.setattr(BlockVolume, "read", None)
    assert checked(volume, good)["exit"] == 0
    assert run("check", volume, good, "--show").exit_code == 2


def test_damage_found_while_drawing_fails_the_boxes(volume, good, tmp_path):
    volume.write_bytes(volume.read_bytes()[:-200])
    report = checked(volume, good, "--png", tmp_path / "sheet.png")
    assert (report["exit"], "truncated" in report["rows"][0]["message"]) == (1, True)
    assert not (tmp_path / "sheet.png").exists()


@pytest.mark.parametrize("format", ["npy", "nii", "tar"])
def test_the_disk_space_is_what_crop_then_takes(volume, tmp_path, format):
    boxes = write_table(tmp_path / "b.csv", *(corners(n, 3, 4, 8, 9, 10) for n in range(4)))
    options = (volume, boxes, "--format", format, "--size", 50, "--mask", volume)
    run("crop", *options, "-o", tmp_path / "out")
    written = sum(len(data or b"") for data in tree(tmp_path / "out").values())
    assert checked(*options)["disk"]["bytes"] == pytest.approx(written, rel=0.02)


def test_it_warns_of_a_folder_that_crop_would_refuse_or_fill(volume, good, tmp_path):
    run("crop", volume, good, "-o", tmp_path / "out")
    (refusal,) = checked(volume, good, "-o", tmp_path / "out", "--size", 8)["warnings"]
    assert "--size was 64,64,64, now 8,8,8" in refusal
    rows = (corners(n / 5000, 3, 4, 8, 9, 10) for n in range(20_000))
    options = (write_table(tmp_path / "many.csv", *rows), "--size", 1000, "-o", tmp_path / "new")
    assert "the patches may need 80.0 TB" in run("check", volume, *options).stderr


def test_the_labelled_share_is_the_masks_mean_over_the_box(volume, tmp_path):
    labels = noise(seed=1) // 150 * 5
    mask = write_nifti(tmp_path / "mask.nii", labels)
    rows = (corners(2, 3, 4, 9, 8, 13), corners(2, 3, 9, 8, slice=6))
    report = checked(volume, write_table(tmp_path / "b.csv", *rows), "--mask", mask)
    expected = [(labels[2:9, 3:8, 4:13] > 0).mean(), (labels[2:9, 3:8, 6] > 0).mean()]
    assert_allclose([row["labelled"] for row in report["rows"]], expected, atol=1e-5)


def test_mirrored_boxes_are_not_duplicates(volume, tmp_path):
    center = apply(LPS, (10, 9, 7))
    rows = (centered(center, (12, 4, 4), axes=rotation("z", turn)) for turn in (30, -30, 210))
    report = checked(volume, write_table(tmp_path / "b.csv", *rows))
    assert report["findings"] == {"duplicated": ["a_0003"]}


def test_it_repeats_crops_warnings_and_no_identity_tag(tmp_path):
    folder = write_dicom(tmp_path / "ct", noise(), slices=[*range(8), *range(9, 15)])
    boxes = write_table(tmp_path / "b.csv", point(5, 5, 8), point(5, 5, 2))
    files = ("--png", tmp_path / "s.png", "--html", tmp_path / "p.html")
    result = run("check", folder, boxes, "--box-size", 3, *files, "--json")
    assert "ct_0001: the patch spans a gap" in result.stderr
    assert not re.search(r"Doe\^|19610203", result.output + files[3].read_text())


def test_without_boxes_each_volume_is_one(volume, tmp_path):
    report = checked(volume, "--png", tmp_path / "sheet.png")
    assert report["rows"][0]["sides_mm"] == [33, 36, 35]
    assert (tmp_path / "sheet.png").exists()


def test_the_terminal_shows_a_marker_on_the_side_marked_l(tmp_path, monkeypatch):
    monkeypatch.setenv("COLUMNS", "80")
    left = positions(SHAPE, LPS)[..., 0] > 12
    volume = write_nifti(tmp_path / "v.nii", left.astype(np.uint8))
    note = "[bold red]x[/] \x1b]0;title\x07"
    boxes = write_table(tmp_path / "b.csv", corners(8, 6, 5, 14, 12, 9, note=note))
    output = run("check", volume, boxes, "--show", "--window", "0,1").stdout
    assert "[bold red]x[/] \\x1b]0;title\\x07" in output
    lines = [Text.from_ansi(line) for line in output.splitlines() if "\u2580" in line]
    assert max(map(len, lines)) <= 80
    line = next(line for line in lines if line.plain.startswith("R"))

    def level(column):
        return min(line.get_style_at_offset(Console(), column).color.get_truecolor())

    assert level(line.plain.index("L") - 5) > 200
    assert level(5) < 50


@pytest.mark.parametrize("option", ["--png", "--html"])
def test_it_replaces_its_own_pictures_and_no_other_file(volume, good, tmp_path, option):
    own, table = tmp_path / "new/picture", good.read_bytes()
    assert [run("check", volume, good, option, own).exit_code for _ in range(2)] == [0, 0]
    (theirs := tmp_path / "theirs.csv").write_bytes(table)
    result = run("check", volume, good, option, theirs)
    assert (result.exit_code, theirs.read_bytes()) == (2, table)
    assert "--overwrite" in result.stderr


@pytest.mark.parametrize(
    ("options", "message"),
    [
        (("--window", "liver"), "Give lung, soft, bone, brain"),
        (("--window", "5,1"), "the lower number first"),
        (("--limit", "0"), "--limit is 0"),
        (("--limit", "501", "--png", "a"), "or write a page with --html"),
        (("--limit", "20001", "--html", "a"), "--limit is 20001"),
        (("--png", "."), "is not a file"),
        (("--png", ""), "--png is ''"),
        (("--png", "a", "--html", "./a"), "both name"),
    ],
)
def test_bad_options_are_refused(volume, good, options, message):
    result = run("check", volume, good, *options)
    assert (result.exit_code, message in result.stderr) == (2, True)


@pytest.mark.parametrize("command", [check, convert, paste])
def test_the_examples_in_the_help_run(command, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sample_data").symlink_to(SAMPLE_DATA)
    results = [run(*shlex.split(line)[1:]) for line in command.EXAMPLES.splitlines()[1:]]
    assert {(result.exit_code, "warning" in result.stderr) for result in results} == {(0, False)}


def test_one_value_is_not_given_as_a_range(tmp_path):
    scan = write_nifti(tmp_path / "v.nii", noise(), np.eye(4))
    result = run("check", scan, write_table(tmp_path / "b.csv", corners(1, 1, 1, 3, 4, 6)))
    assert re.findall(r"side +(.*mm.*)", result.stdout) == ["2 mm", "5 mm"]
