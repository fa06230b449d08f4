"""Time `roicrop check` on 100 gzipped CTs, beside SimpleITK reading three of them.

    python benchmarks/check.py

roicrop is timed as a whole command, with Python's start and its imports. SimpleITK is timed
already imported, and only while it reads. They take turns, and each figure is the median of its
rounds. The CTs are hard links to one file, so both read from the page cache.
"""

import argparse
import json
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import SimpleITK as sitk
from scans import phantom, points, write_nifti

VOLUMES, BOXES_EACH, READ = 100, 5, 3


def write_inputs(folder):
    (folder / "scans").mkdir()
    scans = [folder / f"scans/ct_{n:03d}.nii.gz" for n in range(VOLUMES)]
    write_nifti(scans[0], phantom(0))
    for scan in scans[1:]:
        os.link(scans[0], scan)
    rng, lines = np.random.default_rng(1), ["volume,x,y,z,diameter,space"]
    for scan in scans:
        for x, y, z in points(rng, BOXES_EACH):
            lines.append(f"{scan.name},{x:.2f},{y:.2f},{z:.2f},20,lps")
    (folder / "boxes.csv").write_text("\n".join(lines))
    return scans


def with_roicrop(folder):
    command = [sys.executable, "-m", "roicrop_cli", "check", "scans", "boxes.csv", "--json"]
    report = json.loads(subprocess.run(command, cwd=folder, capture_output=True, check=True).stdout)
    if (report["ok"], report["volumes"]["matched"]) != (VOLUMES * BOXES_EACH, VOLUMES):
        sys.exit("check did not pass every box")


def with_simpleitk(scans):
    for scan in scans[:READ]:
        sitk.ReadImage(scan)


def timed(function, argument):
    began = time.perf_counter()
    function(argument)
    return time.perf_counter() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--rounds", type=int, default=5)
    rounds = parser.parse_args().rounds
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        scans = write_inputs(folder)
        print(f"Each CT is {scans[0].stat().st_size / 1e6:.0f} MB gzipped.")
        times = [(timed(with_roicrop, folder), timed(with_simpleitk, scans)) for _ in range(rounds)]
    ours, theirs = map(statistics.median, zip(*times, strict=True))
    print(f"roicrop check, {VOLUMES} CTs and {VOLUMES * BOXES_EACH} boxes: {ours:.2f} s")
    print(f"SimpleITK {sitk.Version.VersionString()}, reading {READ} CTs: {theirs:.2f} s")
    print(f"check takes {ours / theirs:.2f} of that time.")


if __name__ == "__main__":
    main()
