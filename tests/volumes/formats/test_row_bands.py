"""Reading only the rows that patches need gives the patches that whole slices do."""

import os

import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.transform import Rotation

from roicrop.errors import VolumeError
from roicrop.volumes.buffers import Buffers
from roicrop.volumes.formats.block import BlockVolume
from roicrop.volumes.formats.row_bands import Band
from tests.helpers import noise, patches, write_nifti, write_table
from tests.volumes.formats.reading import open_volume
from tests.volumes.formats.test_itk import write_itk

SHAPE = (21, 90, 400)


@pytest.fixture
def bands_read(monkeypatch):
    """The bands that are read. Each is set among rows that would show in a patch."""
    seen, read = [], BlockVolume.read_bands
    monkeypatch.setattr(Buffers, "_block", lambda _, size: np.full(size, 0x7F, np.uint8))
    monkeypatch.setattr(
        BlockVolume,
        "read_bands",
        lambda self, bands, *rest, **named: seen.extend(bands) or read(self, bands, *rest, **named),
    )
    return seen


def scattered_boxes(rng):
    """Boxes in separate slices: upright or turned, on or off the grid, inside or at a face."""
    for z in range(5, SHAPE[2], 25):
        turn = Rotation.random(None, rng).as_matrix() if rng.random() < 0.5 else np.eye(3)
        y = rng.choice([rng.uniform(-1, 90), rng.integers(90), rng.integers(90) + 0.5, 0, 89])
        yield {
            **{"space": "ras", "cx": rng.uniform(0, 20), "cy": y, "cz": z},
            **{f"size_{axis}": rng.integers(1, 10) for axis in "xyz"},
            **{f"r{i + 1}{j + 1}": turn[i, j] for i, j in np.ndindex(3, 3)},
        }


@pytest.mark.parametrize("fill", [None, "edge"])
@pytest.mark.parametrize("size", [3, 17])
@pytest.mark.parametrize("interp", ["nearest", "linear", "cubic"])
def test_the_patches_are_those_of_whole_slices(
    tmp_path, monkeypatch, bands_read, interp, size, fill
):
    rng = np.random.default_rng(size)
    scan, mask = tmp_path / "v.nii", tmp_path / "mask.nii.gz"
    nib.save(nib.Nifti1Image(noise((*SHAPE, 2), np.float32), np.eye(4)), scan)
    nib.save(nib.Nifti1Image(rng.integers(0, 4, SHAPE, np.uint8), np.eye(4)), mask)
    boxes = write_table(tmp_path / "boxes.csv", *scattered_boxes(rng))
    options = {"size": size, "interp": interp, "fill": fill, "mask": mask}

    found = patches(scan, boxes, **options)
    monkeypatch.setattr(BlockVolume, "can_read_bands", False)
    expected = patches(scan, boxes, **options)

    assert np.median([len(band.rows) for band in bands_read]) < SHAPE[1] / 4
    assert [patch.status for patch in found] == ["ok"] * 16
    for ours, whole in zip(found, expected, strict=True):
        assert_array_equal(ours.array, whole.array)
        assert_array_equal(ours.mask, whole.mask)


@pytest.mark.parametrize("name", ["v.nii", "v.nii.gz", "v.mhd", "v.mha", "v.nrrd"])
def test_each_band_holds_its_rows_in_little_more_than_their_memory(tmp_path, name):
    voxels, path = noise(SHAPE), tmp_path / name
    _ = write_nifti(path, voxels) if ".nii" in name else write_itk(path, voxels, name != "v.mhd")
    bands = [
        Band(range(2), range(90)),
        Band(range(7, 107), range(3, 9)),
        Band(range(399, 400), range(89, 90)),
    ]
    slabs = open_volume(path).read_bands(bands, range(1), verify=True)
    for (slices, rows), slab in zip(bands, slabs, strict=True):
        assert slab.slices == slices
        assert_array_equal(slab.voxels_czyx[0][:, rows], voxels.T[slices][:, rows])
    low, high = np.lib.array_utils.byte_bounds(slabs[1].voxels_czyx)
    assert high - low < 1.2 * 100 * 6 * voxels[:, 0, 0].nbytes


def test_a_file_cut_short_beyond_the_band_is_an_error(tmp_path):
    volume = open_volume(write_nifti(tmp_path / "v.nii", noise(SHAPE)))
    os.truncate(volume.path, volume.path.stat().st_size - 2)
    with pytest.raises(VolumeError, match="changed while"):
        volume.read_bands([Band(range(2), range(3, 9))], range(1), verify=True)


def test_a_wrong_checksum_is_found_beyond_the_band(tmp_path):
    path = write_nifti(tmp_path / "v.nii.gz", noise(SHAPE))
    path.write_bytes(path.read_bytes()[:-8] + b"sum!" + path.read_bytes()[-4:])
    with pytest.raises(VolumeError, match="damaged"):
        open_volume(path).read_bands([Band(range(2), range(3, 9))], range(1), verify=True)
