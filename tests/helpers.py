"""Builders of volumes and box files, and ways to run roicrop, for all the tests."""

import csv
import io
import re
import subprocess
import sys
import tarfile
from pathlib import Path

import nibabel as nib
import numpy as np
from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from scipy.spatial.transform import Rotation
from typer.testing import CliRunner

import roicrop
from roicrop_cli.main import make_app

app = make_app()
SAMPLE_DATA = Path(__file__).parents[1] / "sample_data"
FLIP_XY = np.diag([-1.0, -1, 1, 1])
COMMAND = [sys.executable, "-m", "roicrop_cli"]

# Unequal sides and spacings and a flipped axis: cubes hide swaps. All of it is exact in float32.
SHAPE = (22, 18, 14)
LPS = np.array([[1.5, 0, 0, -10], [0, -2, 0, 60], [0, 0, 2.5, 100], [0, 0, 0, 1]])


def rotation(axes, degrees):
    return Rotation.from_euler(axes, degrees, degrees=True).as_matrix()


def turned(lps, axes="zx", degrees=(20, 10)):
    result = lps.copy()
    result[:3, :3] = rotation(axes, degrees) @ lps[:3, :3]
    return result


def apply(affine, points):
    return np.asarray(points) @ affine[:3, :3].T + affine[:3, 3]


def positions(shape, affine):
    """Return [x, y, z, 3]: where each voxel lies."""
    return apply(affine, np.moveaxis(np.indices(shape), 0, -1))


def noise(shape=SHAPE, dtype=np.int16, seed=0):
    return np.random.default_rng(seed).integers(0, 200, shape).astype(dtype)


def write_nifti(path, array, lps=LPS):
    """`array` is indexed [x, y, z] or [x, y, z, channel]; `lps` maps indices to LPS mm."""
    path.parent.mkdir(parents=True, exist_ok=True)
    nib.save(nib.Nifti1Image(array, FLIP_XY @ lps, dtype=array.dtype), path)
    return path


def write_locator(path, lps=LPS, shape=SHAPE):
    """Write a volume whose three channels are each voxel's L, P and S.

    Linear sampling keeps that true, so a patch of it says where it was really cut.
    """
    return write_nifti(path, positions(shape, lps).astype(np.float32), lps)


def dicom_slice(pixels_xy, position, series="1.2.3", syntax=uid.ExplicitVRLittleEndian, **tags):
    image = Dataset()
    image.file_meta = FileMetaDataset()
    image.file_meta.TransferSyntaxUID = syntax
    image.SOPClassUID = uid.CTImageStorage
    image.SOPInstanceUID = uid.generate_uid(entropy_srcs=[series, str(position), str(tags)])
    image.SeriesInstanceUID, image.StudyInstanceUID = series, "1.2"
    image.PatientName, image.PatientID, image.PatientBirthDate = "Doe^Jane", "P0", "19610203"
    image.Modality, image.FrameOfReferenceUID = "CT", "1.2.9"
    image.ImagePositionPatient = [round(float(n), 6) for n in position]
    image.ImageOrientationPatient, image.PixelSpacing = [1, 0, 0, 0, 1, 0], [1, 1]
    pixels = np.ascontiguousarray(pixels_xy.T)
    image.set_pixel_data(pixels, "MONOCHROME2", pixels.itemsize * 8, generate_instance_uid=False)
    for keyword, value in tags.items():
        if value is None:
            image.pop(keyword, None)
        else:
            setattr(image, keyword, value)
    return image


def save_dicom(path, image):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save_as(path, enforce_file_format=True)
    return path


def write_dicom(folder, array, lps=None, *, slices=None, prefix="", each=None, **tags):
    """Write `array` [x, y, z] as a series.

    `slices` gives each one's coordinate along k, and `each` a list of values for some tags.
    """
    lps = np.eye(4) if lps is None else lps
    spacing = np.linalg.norm(lps[:3, :2], axis=0)
    geometry = {
        "ImageOrientationPatient": np.round((lps[:3, :2] / spacing).T.ravel(), 9).tolist(),
        "PixelSpacing": np.round(spacing[::-1], 9).tolist(),
    }
    for k, at in enumerate(range(array.shape[2]) if slices is None else slices):
        own = {"InstanceNumber": k + 1} | {tag: values[k] for tag, values in (each or {}).items()}
        image = dicom_slice(array[:, :, k], apply(lps, (0, 0, at)), **geometry | tags | own)
        save_dicom(folder / f"{prefix}{k:03d}.dcm", image)
    return folder


def write_table(path, *rows):
    """Write dicts as CSV."""
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("w", newline="", encoding="utf-8") as file:
        table = csv.DictWriter(file, list(dict.fromkeys(key for row in rows for key in row)))
        table.writeheader()
        table.writerows(rows)
    return path


def corners(*numbers, space="voxel", **others):
    names = ("x1", "y1", "z1", "x2", "y2", "z2") if len(numbers) == 6 else ("x1", "y1", "x2", "y2")
    return dict(zip(names, numbers, strict=True)) | {"space": space} | others


def centered(center, size, space="lps", axes=None, **others):
    row = dict(zip(("cx", "cy", "cz", "size_x", "size_y", "size_z"), (*center, *size), strict=True))
    if axes is not None:
        row |= {f"r{i + 1}{j + 1}": axes[i][j] for i in range(3) for j in range(3)}
    return row | {"space": space} | others


def point(x, y, z, space="lps", **others):
    return {"x": x, "y": y, "z": z, "space": space} | others


def patches(volumes, boxes=None, **options):
    return list(roicrop.iter_patches(volumes, boxes, **{"jobs": 1} | options))


def one(results):
    """Return the only patch, which must be ok."""
    assert [(patch.status, patch.message) for patch in results if patch.status != "ok"] == []
    (patch,) = results
    return patch


def failure(results):
    """Return the message of the only patch, which must have failed."""
    (patch,) = results
    assert (patch.status, patch.array) == ("failed", None)
    return patch.message


def lps_of(patch):
    return FLIP_XY @ patch.affine_ras


def numbers(cell):
    return np.array(cell.split(), dtype=float)


def run(*arguments):
    """Run the command in this process. The result has exit_code, stdout and stderr."""
    return CliRunner().invoke(app, [str(a) for a in arguments], catch_exceptions=False)


def run_process(*arguments, **options):
    command = [*COMMAND, *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, check=False, **options)


def tree(folder):
    """Return every file's bytes, hidden ones too, by relative path. A folder's are None."""
    return {
        str(path.relative_to(folder)): path.read_bytes() if path.is_file() else None
        for path in sorted(Path(folder).rglob("*"))
    }


def contents(out):
    """Like `tree`, but with the members of tars in their place: their grouping may vary."""
    found = tree(out)
    if tars := [name for name in found if name.startswith("shards/") and name.endswith(".tar")]:
        members = []
        for name in tars:
            with tarfile.open(fileobj=io.BytesIO(found.pop(name))) as tar:
                members += [(m.name, m.mtime, tar.extractfile(m).read()) for m in tar]
        found["members"] = sorted(members)
        found["manifest.csv"] = re.sub(rb"shards/[\w-]+\.tar#", b"", found["manifest.csv"])
        del found[".roicrop/done.jsonl"]
    return found
