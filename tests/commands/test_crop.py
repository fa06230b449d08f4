"""The command as a user meets it."""

import contextlib
import json
import os
import pty
import re
import shlex
import subprocess
import sys

import nibabel as nib
import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal

import roicrop
from tests.helpers import (
    COMMAND,
    FLIP_XY,
    LPS,
    SAMPLE_DATA,
    app,
    corners,
    noise,
    patches,
    run,
    run_process,
    write_nifti,
    write_table,
)

CT, BOXES = SAMPLE_DATA / "ct.nii.gz", SAMPLE_DATA / "boxes.csv"
SLOW_TO_IMPORT = {"torch", "SimpleITK", "cuda", "nibabel", "pydicom", "pydantic", "rich", "scipy"}
# What a crop of one scan by a CSV file has no use for.
UNUSED = {
    *("fsspec", "pickletools", "psutil", "socket", "tarfile", "zipfile"),
    *("roicrop_cli.check", "roicrop.commands.check", "roicrop.diagnosis", "roicrop.training"),
    *("roicrop.boxes.formats.coco", "roicrop.boxes.formats.region_boxes"),
    *("roicrop.regions.mask_volumes", "roicrop.regions.mask_finder", "roicrop.regions.combining"),
    *("roicrop.regions.region", "roicrop.regions.labels", "roicrop.boxes.tabular.json_records"),
    *("roicrop.planning.more_rows", "roicrop.planning.randomness", "roicrop.planning.other_images"),
    *("roicrop.cutting.mask_cutter", "roicrop.cutting.statistics"),
    *("roicrop.volumes.memory", "roicrop.kernels.gpu.driver"),
    *("roicrop.boxes.formats.slicer", "roicrop.regions.sources.label_map"),
    *("roicrop.commands.cluster", "roicrop.commands.resume.safeguards", "roicrop.store.edits"),
    *("roicrop.records.written_files", "roicrop.store.migrations", "roicrop.store.user_files"),
    *SLOW_TO_IMPORT,
}
DICOM_READERS, ITK_READERS = "roicrop.volumes.formats.dicom", "roicrop.volumes.formats.itk"


@pytest.mark.parametrize("command", app.registered_commands, ids=lambda c: c.callback.__name__)
def test_each_help_ends_with_examples_that_run(tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "sample_data").symlink_to(SAMPLE_DATA)
    printed = run(command.callback.__name__, "--help").stdout.partition("Examples:\n")[2]
    examples = [shlex.split(line) for line in printed.splitlines()]
    assert command.callback.__name__ in [example[1] for example in examples]
    for _, *arguments in examples:
        done = run(*arguments)
        assert done.exit_code == 0, (arguments, done.stderr)


def test_version():
    assert run("--version").stdout == f"roicrop {roicrop.__version__}\n"


@pytest.mark.parametrize(
    ("arguments", "absent"),
    [
        (["crop", "--help"], {"numpy", *SLOW_TO_IMPORT}),
        (
            ["crop", CT, BOXES, "-o", "out", "-j", "2", "--where", "id!=x"],
            {
                DICOM_READERS,
                ITK_READERS,
                "roicrop.volumes.cache",
                "roicrop.cutting.whole_volume",
                *UNUSED,
            },
        ),
        (["crop", "ct.mhd", BOXES, "-o", "out"], {DICOM_READERS, *UNUSED}),
        (["crop", SAMPLE_DATA / "dicom", BOXES, "-o", "out"], UNUSED),
    ],
)
def test_only_what_a_run_needs_is_imported(tmp_path, arguments, absent):
    sitk.WriteImage(sitk.ReadImage(CT), tmp_path / "ct.mhd")
    # Where there is a GPU, `auto` rightly imports the code that weighs it up.
    arguments = [*arguments, "--device", "cpu"]
    done = run_process(*arguments, cwd=tmp_path, env=os.environ | {"PYTHONVERBOSE": "1"})
    imported = set(re.findall(r"^import '(.*?)'", done.stderr, re.MULTILINE))
    assert done.returncode == 0
    assert imported & {"typer", *absent} == {"typer"}


def test_the_workers_that_read_dicom_headers_start_without_numpy():
    code = (
        "import sys, roicrop.volumes.formats.dicom.headers.builtin; print('numpy' in sys.modules)"
    )
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_a_script_needs_no_main_guard(tmp_path):
    script = tmp_path / "script.py"
    script.write_text(
        f"import roicrop\nprint(roicrop.crop({str(SAMPLE_DATA / 'dicom')!r}, out='out').ok)"
    )
    done = subprocess.run([sys.executable, script], cwd=tmp_path, capture_output=True, check=True)
    assert (done.stdout, done.stderr) == (b"1\n", b"")


def test_the_sample_boxes_hold_nodules_in_both_copies_of_the_phantom():
    options = {"size": 33, "orient": "RAS", "mask": SAMPLE_DATA / "labels.nii.gz"}
    pairs = zip(
        patches(CT, BOXES, **options), patches(SAMPLE_DATA / "dicom", BOXES, **options), strict=True
    )
    for nifti, dicom in pairs:
        assert_allclose(nifti.array, dicom.array, atol=0.05)
        assert nifti.mask[16, 16, 16] == 5
        assert nifti.array[16, 16, 16] > -450


def test_the_sample_data_is_what_its_script_makes(tmp_path):
    subprocess.run([sys.executable, SAMPLE_DATA / "make.py", tmp_path], check=True)
    made, kept = (nib.load(folder / "ct.nii.gz") for folder in (tmp_path, SAMPLE_DATA))
    assert_allclose(made.dataobj, kept.dataobj, atol=4)  # one stored step, for other platforms
    assert_array_equal(made.affine, kept.affine)
    assert (tmp_path / "boxes.csv").read_bytes() == BOXES.read_bytes()
    assert sum(path.stat().st_size for path in SAMPLE_DATA.rglob("*")) < 3_000_000


@pytest.fixture
def mixed(tmp_path):
    """Two sound volumes stored in different directions, a truncated one, and a bad row."""
    write_nifti(tmp_path / "in/a.nii.gz", noise())
    write_nifti(tmp_path / "in/b.nii.gz", noise(), np.eye(4))
    (tmp_path / "in/short.nii.gz").write_bytes((tmp_path / "in/a.nii.gz").read_bytes()[:-300])
    rows = [corners(1, 1, 1, 5, 5, 5, volume=name) for name in ("a", "short", "short", "b", "b")]
    rows[-1]["y2"] = "[red]\x1b[2J"
    return [
        "crop",
        tmp_path / "in",
        write_table(tmp_path / "boxes.csv", *rows),
        "-o",
        tmp_path / "out",
    ]


def test_a_bad_row_and_a_truncated_volume_fail_alone_with_exit_1(tmp_path, mixed):
    done = run(*mixed)
    assert (done.exit_code, done.stdout) == (1, "")
    assert f"boxes.csv, row 3 and 1 more: {tmp_path}/in/short.nii.gz is truncated" in done.stderr
    assert r"boxes.csv, row 6: y2 is '[red]\x1b[2J'" in done.stderr
    assert "2 patches from 2 volumes" in done.stderr
    rows = roicrop.read_manifest(tmp_path / "out")
    assert [row["status"] for row in rows] == ["ok", "failed", "failed", "ok", "failed"]
    written = {str(path.relative_to(tmp_path / "out")) for path in tmp_path.glob("out/patches/*/*")}
    assert written == {rows[0]["patch"], rows[3]["patch"]}


def test_json_goes_to_standard_output_and_quiet_keeps_only_errors(mixed):
    done = run(*mixed, "--json", "--quiet", "--orient", "RAS")
    summary = json.loads(done.stdout)
    assert (summary["ok"], summary["failed"], summary["warnings"]) == (2, 3, [])
    assert [(failure["row"], failure["boxes"]) for failure in summary["failures"]] == [
        (3, 2),
        (6, 1),
    ]
    assert [line[:6] for line in done.stderr.splitlines()] == ["error:"] * 2


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["absent.nii", BOXES], "absent.nii does not exist"),
        ([CT, "absent.csv"], "absent.csv does not exist"),
        ([BOXES, CT], "volumes first"),
        ([CT, ""], "BOXES is ''"),
        ([CT, BOXES, "--format", "jpeg"], "nii.gz, nii, npy"),
        ([CT, BOXES, "--with", "adc"], "NAME=PATH"),
        ([CT, BOXES, "--clip", "0,1", "--clip", "2,3"], "twice"),
        ([CT, BOXES, "--device", "tpu"], "auto, cpu, cuda"),
        ([CT, BOXES, "--device", "cuda:99"], "--device cpu"),
    ],
)
def test_a_run_that_cannot_start_is_exit_2_and_leaves_nothing(tmp_path, arguments, words):
    done = run("crop", *arguments, "-o", tmp_path / "out")
    assert (done.exit_code, list(tmp_path.iterdir())) == (2, [])
    assert done.stderr.startswith("error: ")
    assert words in done.stderr
    assert "Traceback" in run("crop", *arguments, "-o", tmp_path / "out", "--debug").stderr


def test_a_terminal_gets_a_progress_bar(tmp_path):
    ours, theirs = pty.openpty()
    command = [*COMMAND, "crop", CT, BOXES, "-o", tmp_path / "out"]
    shown = b""
    with subprocess.Popen(command, stderr=theirs, env=os.environ | {"TERM": "xterm"}):
        os.close(theirs)
        with os.fdopen(ours, "rb", buffering=0) as terminal, contextlib.suppress(OSError):
            while chunk := terminal.read(4096):
                shown += chunk
    assert "━" in shown.decode()
    assert "4/4" in shown.decode()


def test_info_lists_volumes_and_names_those_it_cannot_read(tmp_path, mixed):
    (tmp_path / "in/empty.nii").touch()
    done = run("info", tmp_path / "in")
    assert done.stdout.splitlines()[1].split() == [
        "a",
        "22x18x14",
        "1.5",
        "2",
        "2.5",
        "LAS",
        "int16",
        "NIfTI-1",
    ]
    assert done.exit_code == 1
    assert "empty.nii is named as NIfTI, but it is empty" in done.stderr
    assert_allclose(
        json.loads(run("info", tmp_path / "in/a.nii.gz", "--json").stdout)[0]["affine_ras"],
        FLIP_XY @ LPS,
    )
