"""The rule in docs/cluster.md, under a real make."""

import os
import re
import shlex
import shutil
import subprocess
from pathlib import Path

import pytest

import roicrop
from tests.helpers import COMMAND, corners, noise, write_nifti, write_table

PAGE = Path(__file__).parents[3] / "docs" / "cluster.md"


@pytest.mark.skipif(not (shutil.which("make") or os.environ.get("CI")), reason="needs make")
def test_make_runs_again_after_a_failed_box_and_not_after_that(tmp_path):
    (rule,) = re.findall(r"```make\n(.*?)```", PAGE.read_text(encoding="utf-8"), re.DOTALL)
    (tmp_path / "Makefile").write_text(rule.replace("\troicrop ", f"\t{shlex.join(COMMAND)} "))
    boxes = [corners(1, 2, 3, 9, 9, 9, volume=name) for name in ("a b", "late")]
    write_table(tmp_path / "boxes.csv", *boxes)
    write_nifti(tmp_path / "scans/a b.nii", noise())

    def make(*arguments):
        return subprocess.run(["make", *arguments], cwd=tmp_path, check=False).returncode

    def statuses():
        return [row["status"] for row in roicrop.read_manifest(tmp_path / "out")]

    assert make() != 0
    assert statuses() == ["ok", "failed"]
    # With an old date, as from `rsync -a`, so that only the failure can make it run again.
    os.utime(write_nifti(tmp_path / "scans/late.nii", noise()), (1e9, 1e9))
    assert make() == 0
    assert statuses() == ["ok", "ok"]
    assert make("--question") == 0
    assert make("--question", "--what-if", "scans/a b.nii") == 1
