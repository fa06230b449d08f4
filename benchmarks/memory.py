"""Show that `crop`'s peak memory does not grow with the number of volumes.

    python benchmarks/memory.py

Each volume is a link to one gzipped 512x512x300 int16 CT, with 10 boxes cut to 64³ at 1 mm.
"""

import multiprocessing
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

BOXES = 10
COUNTS = (10, 100)


def make_data(folder):
    import nibabel as nib
    import numpy as np

    rng = np.random.default_rng(0)
    voxels = rng.standard_normal((300, 512, 512), dtype=np.float32).T * 12 - 500
    affine = np.diag([0.7, 0.7, 1.25, 1])
    nib.save(nib.Nifti1Image(voxels.astype(np.int16), affine), folder / "ct.nii.gz")
    for count in COUNTS:
        (folder / f"in{count}").mkdir()
        with (folder / f"boxes{count}.csv").open("w") as boxes:
            boxes.write("volume,x,y,z,space\n")
            for n in range(count):
                (folder / f"in{count}/ct{n}.nii.gz").symlink_to(folder / "ct.nii.gz")
                for x, y, z in rng.uniform((60, 60, 50), (450, 450, 250), (BOXES, 3)):
                    boxes.write(f"ct{n},{x},{y},{z},voxel\n")


def measure(folder, count):
    """Return the whole command's seconds and peak MiB."""
    paths = [folder / f"in{count}", folder / f"boxes{count}.csv", "-o", folder / f"out{count}"]
    command = [sys.executable, "-m", "roicrop_cli", "crop", *paths, "--spacing", "1", "--quiet"]
    start = time.perf_counter()
    with subprocess.Popen([*command, "--device", "cpu"]) as process:
        _, status, usage = os.wait4(process.pid, 0)
    seconds = time.perf_counter() - start
    assert status == 0
    assert len(list(folder.glob(f"out{count}/patches/*/*"))) == count * BOXES
    return seconds, usage.ru_maxrss / 1024


def main():
    with tempfile.TemporaryDirectory() as name:
        # A child's peak starts from its parent's, so this process must stay small.
        maker = multiprocessing.Process(target=make_data, args=(Path(name),))
        maker.start()
        maker.join()
        results = [measure(Path(name), count) for count in COUNTS]
    print("| Volumes | Time | Peak memory | Ratio |\n| --- | --- | --- | --- |")
    for count, (seconds, peak) in zip(COUNTS, results, strict=True):
        print(f"| {count} | {seconds:.1f} s | {peak:.0f} MiB | {peak / results[0][1]:.2f} |")


if __name__ == "__main__":
    main()
