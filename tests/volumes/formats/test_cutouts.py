"""Reading only the rows and columns that patches need gives the patches that whole slices do."""

import os

import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy.spatial.transform import Rotation

from roicrop.errors import VolumeError
from roicrop.kernels.batch import Cutout
from roicrop.regions.mask_volumes import RenumberedMask
from roicrop.volumes.formats.block import BlockVolume
from roicrop.volumes.stacked_volume import stack_volumes
from roicrop.volumes.volume import MovedVolume, widened
from tests.helpers import noise, patches, write_nifti, write_table
from tests.volumes.formats.reading import open_volume
from tests.volumes.formats.test_itk import write_itk

SHAPE = (71, 60, 400)


@pytest.fixture
def cutouts_read(monkeypatch):
    """The rows and columns of each slab that a file gives."""
    seen, read = [], BlockVolume.read

    def noting(*arguments, **named):
        slabs = read(*arguments, **named)
        seen.extend((slab.rows, slab.columns) for slab in slabs)
        return slabs

    monkeypatch.setattr(BlockVolume, "read", noting)
    return seen


def read_whole_slices(monkeypatch, reader):
    read = reader.read

    def whole(volume, cutouts, channels, *, verify):
        return read(volume, widened(volume.header.grid, cutouts), channels, verify=verify)

    monkeypatch.setattr(reader, "read", whole)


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
    assert np.median([len(y) * len(x) for y, x in cutouts_read]) < SHAPE[0] * SHAPE[1] / 10
    read_whole_slices(monkeypatch, BlockVolume)
    expected = patches(scan, boxes, **options)

    assert [patch.status for patch in found] == ["ok"] * 16
    for ours, whole in zip(found, expected, strict=True):
        assert_array_equal(ours.array, whole.array)
        assert_array_equal(ours.mask, whole.mask)


@pytest.mark.parametrize("name", ["v.nii", "v.nii.gz", "v.mhd", "v.mha", "v.nrrd"])
def test_each_cutout_holds_its_voxels_and_no_others(tmp_path, name):
    voxels, path = noise(SHAPE), tmp_path / name
    _ = write_nifti(path, voxels) if ".nii" in name else write_itk(path, voxels, name != "v.mhd")
    cutouts = [
        Cutout(range(2), range(60), range(71)),
        Cutout(range(7, 107), range(3, 9), range(40, 50)),
        Cutout(range(107, 399), range(60), range(1)),
        Cutout(range(399, 400), range(59, 60), range(71)),
    ]
    slabs = open_volume(path).read(cutouts, range(1), verify=True)
    for cutout, slab in zip(cutouts, slabs, strict=True):
        ranges = cutout.slices, cutout.rows, cutout.columns
        assert (slab.slices, slab.rows, slab.columns) == ranges
        assert slab.volume_shape == SHAPE
        assert_array_equal(slab.voxels_czyx[0], voxels.T[np.ix_(*ranges)])


@pytest.mark.parametrize("dtype", ["<i2", ">i2", "<i8", ">f4"])
@pytest.mark.parametrize("wrap", ["moved", "stacked", "renumbered"])
def test_a_wrapped_volume_reads_only_its_cutouts(tmp_path, cutouts_read, wrap, dtype):
    voxels, path = noise((30, 20, 9), np.uint8), tmp_path / "v.nii"
    header = nib.Nifti1Header(endianness=dtype[0])
    nib.save(nib.Nifti1Image(voxels, np.eye(4), header, dtype=dtype), path)
    stored = open_volume(path)
    volume = {
        "moved": MovedVolume(stored.header, stored),
        "stacked": stack_volumes({path: stored, tmp_path / "other.nii": stored}),
        "renumbered": RenumberedMask(stored.header, stored, path, lambda label: label, []),
    }[wrap]
    cutout, channels = Cutout(range(2, 5), range(3, 9), range(11, 20)), volume.header.channels
    (slab,) = volume.read([cutout], range(channels), verify=True)
    assert_array_equal(slab.part(cutout).real(), [voxels.T[2:5, 3:9, 11:20]] * channels)
    # A mask of a type that can hold other values than labels is checked in whole slices.
    is_checked = wrap == "renumbered" and dtype[1:] != "i2"
    assert set(cutouts_read) == {
        (range(20), range(30)) if is_checked else (cutout.rows, cutout.columns)
    }

    (kept,), planes = volume.planes([cutout], range(channels), verify=True)
    sums = {(plane.channel, plane.slice): plane.stored.sum() for plane in planes}
    assert sums == {(c, k): voxels[..., k].sum() for c, k in np.ndindex(channels, 9)}
    assert_array_equal(kept.part(cutout).real(), slab.part(cutout).real())


def test_a_file_cut_short_beyond_the_cutout_is_an_error(tmp_path):
    volume = open_volume(write_nifti(tmp_path / "v.nii", noise(SHAPE)))
    os.truncate(volume.path, volume.path.stat().st_size - 2)
    with pytest.raises(VolumeError, match="changed while"):
        volume.read([Cutout(range(2), range(3, 9), range(5))], range(1), verify=True)


def test_a_wrong_checksum_is_found_beyond_the_cutout(tmp_path):
    path = write_nifti(tmp_path / "v.nii.gz", noise(SHAPE))
    path.write_bytes(path.read_bytes()[:-8] + b"sum!" + path.read_bytes()[-4:])
    with pytest.raises(VolumeError, match="damaged"):
        open_volume(path).read([Cutout(range(2), range(3, 9), range(5))], range(1), verify=True)
