"""Reading only the rows and columns that patches need gives the patches that whole slices do."""

import os

import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.transform import Rotation

from roicrop.errors import VolumeError
from roicrop.volumes.buffers import Buffers
from roicrop.volumes.formats.block import BlockVolume
from roicrop.volumes.formats.cutouts import Cutout
from tests.helpers import noise, patches, write_nifti, write_table
from tests.volumes.formats.reading import open_volume
from tests.volumes.formats.test_itk import write_itk

SHAPE = (71, 60, 400)


@pytest.fixture
def cutouts_read(monkeypatch):
    """The cutouts that are read. Each is set among values that would show in a patch."""
    seen, read = [], BlockVolume.read_cutouts
    monkeypatch.setattr(Buffers, "_block", lambda _, size: np.full(size, 0xFF, np.uint8))
    monkeypatch.setattr(
        BlockVolume,
        "read_cutouts",
        lambda self, some, *rest, **named: seen.extend(some) or read(self, some, *rest, **named),
    )
    return seen


def scattered_boxes(rng):
    """Boxes in separate slices: upright or turned, on or off the grid, inside or at a face."""
    for z in range(5, SHAPE[2], 25):
        turn = Rotation.random(None, rng).as_matrix() if rng.random() < 0.5 else np.eye(3)
        x, y = (
            rng.choice([rng.uniform(0, n), rng.integers(n), rng.integers(n) + 0.5, 0, n])
            for n in np.subtract(SHAPE[:2], 1)
        )
        yield {
            **{"space": "ras", "cx": x, "cy": y, "cz": z},
            **{f"size_{axis}": rng.integers(1, 10) for axis in "xyz"},
            **{f"r{i + 1}{j + 1}": turn[i, j] for i, j in np.ndindex(3, 3)},
        }


@pytest.mark.parametrize("fill", [None, "edge"])
@pytest.mark.parametrize("size", [3, 17])
@pytest.mark.parametrize("interp", ["nearest", "linear", "cubic"])
def test_the_patches_are_those_of_whole_slices(
    tmp_path, monkeypatch, cutouts_read, interp, size, fill
):
    rng = np.random.default_rng(size)
    scan, mask = tmp_path / "v.nii", tmp_path / "mask.nii.gz"
    nib.save(nib.Nifti1Image(noise((*SHAPE, 2), np.float32), np.eye(4)), scan)
    nib.save(nib.Nifti1Image(rng.integers(0, 4, SHAPE, np.uint8), np.eye(4)), mask)
    boxes = write_table(tmp_path / "boxes.csv", *scattered_boxes(rng))
    options = {"size": size, "interp": interp, "fill": fill, "mask": mask}

    found = patches(scan, boxes, **options)
    monkeypatch.setattr(BlockVolume, "can_read_cutouts", False)
    expected = patches(scan, boxes, **options)

    assert np.median([len(y) * len(x) for _, y, x in cutouts_read]) < SHAPE[0] * SHAPE[1] / 10
    assert [patch.status for patch in found] == ["ok"] * 16
    for ours, whole in zip(found, expected, strict=True):
        assert_array_equal(ours.array, whole.array)
        assert_array_equal(ours.mask, whole.mask)


@pytest.mark.parametrize("name", ["v.nii", "v.nii.gz", "v.mhd", "v.mha", "v.nrrd"])
def test_each_cutout_holds_its_voxels_in_little_more_than_their_memory(tmp_path, name):
    voxels, path = noise(SHAPE), tmp_path / name
    _ = write_nifti(path, voxels) if ".nii" in name else write_itk(path, voxels, name != "v.mhd")
    cutouts = [
        Cutout(range(2), range(60), range(71)),
        Cutout(range(7, 107), range(3, 9), range(40, 50)),
        Cutout(range(107, 399), range(60), range(1)),
        Cutout(range(399, 400), range(59, 60), range(71)),
    ]
    slabs = open_volume(path).read_cutouts(cutouts, range(1), verify=True)
    for cutout, slab in zip(cutouts, slabs, strict=True):
        assert slab.slices == cutout.slices
        assert_array_equal(cutout.of(slab.voxels_czyx)[0], voxels.T[np.ix_(*cutout)])
    low, high = np.lib.array_utils.byte_bounds(slabs[1].voxels_czyx)
    assert high - low < 1.2 * 100 * 6 * 10 * voxels.itemsize


def test_a_file_cut_short_beyond_the_cutout_is_an_error(tmp_path):
    volume = open_volume(write_nifti(tmp_path / "v.nii", noise(SHAPE)))
    os.truncate(volume.path, volume.path.stat().st_size - 2)
    with pytest.raises(VolumeError, match="changed while"):
        volume.read_cutouts([Cutout(range(2), range(3, 9), range(5))], range(1), verify=True)


def test_a_wrong_checksum_is_found_beyond_the_cutout(tmp_path):
    path = write_nifti(tmp_path / "v.nii.gz", noise(SHAPE))
    path.write_bytes(path.read_bytes()[:-8] + b"sum!" + path.read_bytes()[-4:])
    with pytest.raises(VolumeError, match="damaged"):
        open_volume(path).read_cutouts(
            [Cutout(range(2), range(3, 9), range(5))], range(1), verify=True
        )
