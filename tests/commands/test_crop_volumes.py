"""A long run, which is shared among processes."""

import errno
import multiprocessing
import os
import signal
import subprocess
import sys
from dataclasses import replace

import psutil
import pytest

import roicrop
from roicrop.commands import crop, crop_volumes
from roicrop.cutting.volume_cutter import VolumeCutter
from roicrop.runtime import forks, memory
from roicrop.store import writer
from tests.helpers import contents, corners, noise, write_dicom, write_nifti, write_table

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="only Linux forks")


@pytest.fixture
def inputs(tmp_path):
    """Twelve volumes of three boxes each, with every kind of ending among them."""
    for n in range(10):
        write_nifti(tmp_path / f"in/v{n}.nii.gz", noise(seed=n))
    write_dicom(tmp_path / "in/v10", noise(seed=10))
    (tmp_path / "in/v11.nii").write_bytes(b"no scan")
    rows = [
        corners(x, 1.5, 2, x + 9, 9, 9, volume=f"v{n}", id=f"box {n}/{x}")
        for x in (0, 3, 900)
        for n in range(12)
    ]
    return tmp_path / "in", write_table(tmp_path / "boxes.csv", *rows)


@pytest.fixture
def forked(monkeypatch):
    """Every run counts as long. This lists how many processes each one took."""
    counts, in_forks = [], forks.in_forks
    monkeypatch.setattr(crop_volumes, "LONG_RUN_ROWS", 1)
    monkeypatch.setattr(crop, "is_only_thread", lambda: True)
    monkeypatch.setattr(forks, "in_forks", lambda n, *rest: counts.append(n) or in_forks(n, *rest))
    return counts


def said(summary):
    return replace(summary, out="", seconds=0)


@pytest.mark.parametrize("format", ["nii.gz", "tar"])
def test_processes_write_and_say_what_one_thread_does(inputs, tmp_path, forked, format):
    alone = roicrop.crop(*inputs, out=tmp_path / "one", size=8, format=format, jobs=1)
    shared = roicrop.crop(*inputs, out=tmp_path / "three", size=8, format=format, jobs=3)
    assert (forked, shared.ok, shared.failed) == ([3], 22, 14)
    assert said(shared) == said(alone)
    assert contents(tmp_path / "three") == contents(tmp_path / "one")
    assert roicrop.crop(*inputs, out=tmp_path / "three", size=8, format=format).resumed == 22


@pytest.mark.parametrize(
    ("write", "ending", "counts"), [(write_dicom, "", [2]), (write_nifti, ".nii", [])]
)
def test_eight_volumes_make_a_long_run_only_if_they_are_dicom(
    tmp_path, forked, monkeypatch, write, ending, counts
):
    monkeypatch.setattr(crop_volumes, "LONG_RUN_ROWS", 1000)
    for n in range(8):
        write(tmp_path / f"in/v{n}{ending}", noise(), **({} if ending else {"series": f"1.2.{n}"}))
    assert roicrop.crop(tmp_path / "in", out=tmp_path / "out", size=2, jobs=2).ok == 8
    assert forked == counts


def test_tars_are_numbered_without_gaps(inputs, tmp_path, forked, monkeypatch):
    monkeypatch.setattr("roicrop.store.formats.tar.MAX_TAR_BYTES", 1)
    roicrop.crop(*inputs, out=tmp_path / "out", size=8, format="tar", jobs=4)
    names = sorted(path.name for path in (tmp_path / "out/shards").iterdir())
    assert (forked, names) == ([4], [f"patches-0000-{n:06d}.tar" for n in range(22)])


@pytest.mark.parametrize(
    ("rows", "jobs", "count"),
    [
        ([500] * 4, 2, 2),
        ([500] * 3, 2, 1),  # one process would do two volumes, and the other one
        ([5000] + [1] * 99, 8, 1),  # only threads can share a volume
        ([500] * 16, 64, 16),
        ([500] * 888, 64, 64),
        ([500] * 4000, 128, 100),
    ],
)
def test_processes_are_as_many_as_can_end_together(rows, jobs, count):
    assert crop_volumes.process_count(rows, jobs, most=100) == count


def test_a_volume_beyond_a_processs_share_of_memory_is_cut_by_the_first(
    inputs, tmp_path, forked, monkeypatch
):
    write_nifti(tmp_path / "in/v3.nii.gz", noise((600, 600, 12)))
    first, cut_here, start = os.getpid(), [], VolumeCutter.__init__
    monkeypatch.setattr(
        memory.Budget, "room_bytes", lambda _: 1 << (30 if os.getpid() == first else 23)
    )
    monkeypatch.setattr(
        VolumeCutter, "__init__", lambda *a: cut_here.append(a[1].group.source.name) or start(*a)
    )
    ends = {f"v{n}": (9, 9, 9) for n in range(10)} | {"v3": (600, 600, 12)}
    rows = [corners(0, 0, 0, *end, volume=name) for name, end in ends.items()]
    boxes = write_table(tmp_path / "boxes.csv", *rows)
    assert roicrop.crop(inputs[0], boxes, out=tmp_path / "out", size=8, jobs=2).ok == 10
    assert (forked, cut_here) == ([2], ["v3"])


@pytest.mark.parametrize(
    ("mishap", "message"),
    [
        (lambda: os.kill(os.getpid(), signal.SIGKILL), "processes was killed"),
        (lambda: os.write(-1, b""), "cannot be written"),
    ],
    ids=["killed", "cannot write"],
)
def test_a_mishap_in_one_process_stops_the_run_which_then_resumes(
    inputs, tmp_path, forked, monkeypatch, mishap, message
):
    def write_whole(path, *pieces, check, write=writer.write_whole):
        with writer.writing(path):
            return mishap() if "/v5/" in path else write(path, *pieces, check=check)

    with monkeypatch.context() as patched:
        patched.setattr(writer, "write_whole", write_whole)
        with pytest.raises(roicrop.RoicropError, match=message):
            roicrop.crop(*inputs, out=tmp_path / "out", size=8, jobs=2)
    assert not multiprocessing.active_children()
    for name in ("out", "clean"):
        roicrop.crop(*inputs, out=tmp_path / name, size=8, jobs=1)
    assert contents(tmp_path / "out") == contents(tmp_path / "clean")


def test_a_pools_worker_which_may_have_no_children_uses_threads(
    inputs, tmp_path, forked, monkeypatch
):
    monkeypatch.setattr(multiprocessing.current_process(), "daemon", True)
    assert (roicrop.crop(*inputs, out=tmp_path / "out", size=8, jobs=2).ok, forked) == (22, [])


@pytest.mark.parametrize("action", [signal.SIG_IGN, lambda *_: None])
def test_a_caller_that_ignores_or_handles_its_childrens_ends(inputs, tmp_path, forked, action):
    before = signal.signal(signal.SIGCHLD, action)
    try:
        assert (roicrop.crop(*inputs, out=tmp_path / "out", size=8, jobs=2).ok, forked) == (22, [2])
    finally:
        assert signal.signal(signal.SIGCHLD, before) == action


def test_processes_need_no_shared_memory(inputs, tmp_path, forked, monkeypatch):
    def full(*_):
        raise OSError(errno.ENOSPC, "No space left on device")

    monkeypatch.setattr("multiprocessing.heap.Arena", full)
    monkeypatch.setattr("_multiprocessing.SemLock", full)
    assert (roicrop.crop(*inputs, out=tmp_path / "out", size=8, jobs=2).ok, forked) == (22, [2])


# Python drops what a signal's handler raises within such a hook.
TERMINATED_IN_A_HOOK = """
import os, signal, time
from roicrop.commands import crop_volumes
from roicrop_cli.main import main

crop_volumes.LONG_RUN_ROWS = 1
os.register_at_fork(after_in_parent=lambda: os.kill(os.getpid(), signal.SIGTERM) or time.sleep(0.1))
main()
"""


def test_a_signal_that_comes_while_the_run_forks_stops_it(inputs, tmp_path):
    command = [sys.executable, "-c", TERMINATED_IN_A_HOOK, "crop", *inputs, "-o", tmp_path / "out"]
    done = subprocess.run([*command, "-j", "2"], capture_output=True, text=True, check=False)
    said = ["Starting: 36 rows in 12 volumes.", "Interrupted. The same command resumes."]
    assert (done.returncode, done.stderr.splitlines()) == (143, said)


# It has no `__main__` guard. Each of its processes hangs at its first patch.
HANGING = """
import signal, sys, time
from pathlib import Path
from roicrop.commands import crop_volumes
from roicrop.store import writer
from roicrop_cli.main import main

signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job starts without it
crop_volumes.LONG_RUN_ROWS = 1
writer.write_whole = lambda *_, **__: print(flush=True) or time.sleep(600)
main()
"""


@pytest.mark.parametrize(
    ("number", "to_all", "code"),
    [(signal.SIGINT, True, 130), (signal.SIGTERM, True, 143), (signal.SIGKILL, False, -9)],
)
def test_no_process_outlives_the_run(inputs, tmp_path, number, to_all, code):
    command = [sys.executable, "-c", HANGING, "crop", *inputs, "-o", tmp_path / "out", "-j", "2"]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    with subprocess.Popen(command, process_group=0, text=True, **pipes) as run:
        assert run.stdout.read(2) == "\n\n"
        assert len(psutil.Process(run.pid).children()) == 2
        (os.killpg if to_all else os.kill)(run.pid, number)
        # The pipes close only once every process that holds them has ended.
        _, errors = run.communicate(timeout=60)
    assert (run.returncode, "Traceback" in errors) == (code, False)
