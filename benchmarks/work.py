"""The benchmark's data on disk, and the command by which each tool cuts it."""

import os
import shutil
import sys
from concurrent.futures import ProcessPoolExecutor
from dataclasses import dataclass
from pathlib import Path

import nibabel as nib
import numpy as np
import scans
from processes import Command

ROICROP = Path(sys.executable).with_name("roicrop")
PEERS = {
    "pool": ["with_simpleitk.py", "--pool"],
    "script": ["with_simpleitk.py"],
    "MONAI": ["with_monai.py"],
    "TorchIO": ["with_torchio.py"],
}
_SUFFIXES = {"gz": ".nii.gz", "nii": ".nii", "dicom": "", "j2k": ""}
_COUNTS = {"gz": 8, "nii": 8, "dicom": 8, "j2k": 2}


def make_scans(data):
    """Write the scans, unless an earlier run has left them whole."""
    if (data / "made").exists():
        return
    for kind in _COUNTS:
        shutil.rmtree(data / kind, ignore_errors=True)
        (data / kind).mkdir(parents=True)
    with ProcessPoolExecutor() as pool:
        list(pool.map(_write_scan, [data] * 8, range(8)))
    (data / "made").touch()


def _write_scan(data, number):
    voxels = scans.phantom(number)
    scans.write_nifti(data / f"gz/ct{number}.nii.gz", voxels)
    scans.write_nifti(data / f"nii/ct{number}.nii", voxels)
    scans.write_dicom(data / f"dicom/ct{number}", voxels)
    if number < _COUNTS["j2k"]:
        scans.write_dicom(data / f"j2k/ct{number}", voxels, jpeg_2000=True)


@dataclass(frozen=True)
class Work:
    """`each` points in each of `count` scans of one kind. `seed` picks the points."""

    data: Path
    kind: str
    count: int
    each: int
    seed: int = 0

    def __post_init__(self):
        self.folder.mkdir(parents=True, exist_ok=True)
        rng, lines = np.random.default_rng(self.seed), ["id,volume,x,y,z,space"]
        for number, name in enumerate(self.names):
            for n, (x, y, z) in enumerate(scans.points(rng, self.each)):
                lines.append(f"box{number}_{n},{name},{x:.3f},{y:.3f},{z:.3f},lps")
        self.boxes.write_text("\n".join(lines))
        if self.count > _COUNTS[self.kind] and not self.scans.exists():
            self.scans.mkdir()
            for number, name in enumerate(self.names):
                original = self.names[number % _COUNTS[self.kind]]
                os.link(self.data / self.kind / original, self.scans / name)

    @property
    def names(self):
        return [f"ct{number}{_SUFFIXES[self.kind]}" for number in range(self.count)]

    @property
    def folder(self):
        return self.data / f"runs/{self.kind}-{self.count}x{self.each}-{self.seed}"

    @property
    def scans(self):
        """More scans than were made are hard links to those."""
        return self.folder / "scans" if self.count > _COUNTS[self.kind] else self.data / self.kind

    @property
    def boxes(self):
        return self.folder / "boxes.csv"

    def roicrop(self, *options, name="roicrop", cores=None):
        out = self.folder / name
        arguments = [ROICROP, "crop", self.scans, self.boxes, "-o", out, "--spacing", "1"]
        return Command([*arguments, *options], out, cores)

    def peer(self, name):
        return self._script(name, *PEERS[name])

    def floor(self, patch):
        return self._script("floor", "floor.py", patch)

    def _script(self, name, script, *options):
        out, script = self.folder / name, Path(__file__).with_name("peers") / script
        return Command([sys.executable, script, self.scans, self.boxes, out, *options], out)

    def patches(self, command):
        """Return the files that a command has written, by name. It must have written them all."""
        found = {path.name: path for path in command.out.rglob("*.nii.gz")}
        if len(found) != self.count * self.each:
            sys.exit(f"{command.out} holds {len(found)} patches.")
        return found

    def check_agreement(self, ours, theirs):
        """Stop unless two commands' patches have the same place and, to 0.1 HU, the same values."""
        others = self.patches(theirs)
        for name, path in self.patches(ours).items():
            one, other = nib.load(path), nib.load(others[name])
            if other.get_data_dtype() != np.float32:
                sys.exit(f"{others[name]} is not float32.")
            where = f"{path} against {others[name]}"
            np.testing.assert_allclose(one.affine, other.affine, atol=1e-4, err_msg=where)
            np.testing.assert_allclose(one.dataobj, other.dataobj, atol=0.1, rtol=0, err_msg=where)
