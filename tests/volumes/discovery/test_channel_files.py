"""nnU-Net's numbered files as the channels of one volume."""

import json
import os

import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_array_equal

from roicrop.errors import VolumeError
from roicrop.volumes.discovery.catalog import Catalog, VolumeReading
from tests.helpers import FLIP_XY, LPS, SHAPE, corners, noise, one, run, write_nifti
from tests.volumes.formats.reading import read_slices


def stacked(path):
    return Catalog(str(path), None, VolumeReading(stack=True))


def write(folder, *names):
    for seed, name in enumerate(names):
        write_nifti(folder / f"{name}.nii", noise(seed=seed))
    return folder


def write_scaled(path, stored, slope, intercept):
    image = nib.Nifti1Image(stored, FLIP_XY @ LPS, dtype=stored.dtype)
    image.header.set_slope_inter(slope, intercept)
    nib.save(image, path)
    return stored * np.float64(slope) + intercept


@pytest.mark.parametrize(
    ("storages", "held_as"),
    [
        ([("i2", 2, -7)] * 3, "i2"),
        ([("i4", 2, -7)] * 3, "f4"),
        ([("i2", 1, 0), ("i2", 0.5, 0), ("i2", 1, -1024)], "f4"),
        ([("u1", 1, 0), ("f8", 0.25, 3), ("i2", -300, 0)], "f4"),
    ],
)
@pytest.mark.parametrize("channels", [range(3), range(1, 2), range(1, 3)])
def test_each_channel_has_its_own_files_values(tmp_path, storages, held_as, channels):
    expected = np.array(
        [
            write_scaled(tmp_path / f"case_{n:04d}.nii.gz", noise(dtype=kind, seed=n), *scale).T
            for n, (kind, *scale) in enumerate(storages)
        ]
    )
    catalog, spans = stacked(tmp_path), [range(1, 3), range(6, 14)]
    volume = catalog.open(catalog.resolve("case"))
    assert volume.header.channels == 3
    for slab, span in zip(read_slices(volume, spans, channels, verify=True), spans, strict=True):
        assert (slab.slices, slab.voxels_czyx.dtype) == (span, held_as)
        real = slab.voxels_czyx * float(slab.slope) + slab.intercept
        assert_array_equal(real, expected[channels][:, span])


@pytest.mark.parametrize("volumes", ["", "*.nii", "{id}.nii", "{id}_*.nii"])
def test_a_case_goes_by_its_own_name(tmp_path, volumes):
    write(tmp_path / "in", "c_0000_0000", "c_0000_0001", "c_0001_0000", "c_0001_0001")
    labels = Catalog(str(write(tmp_path / "labels", "c_0000", "c_0001") / "{id}.nii"), None)
    catalog = stacked(tmp_path / "in" / volumes)
    sources = catalog.sources()
    assert [(s.name, len(s.paths)) for s in sources] == [("c_0000", 2), ("c_0001", 2)]
    assert [catalog.resolve(row) for row in ("c_0000", "c_0001_0000.nii")] == sources
    assert [labels.partner(s, "", catalog).name for s in sources] == ["c_0000", "c_0001"]
    assert catalog.warnings == []


def test_numbers_that_are_no_channels_stay_apart(tmp_path):
    write(tmp_path / "subjects", "s_0001", "s_0002")
    write(tmp_path / "mixed", "c_0007_0000", "c_0007_0001", "c_0007", "plain")
    assert sorted(len(source.paths) for source in stacked(tmp_path).sources()) == [1, 1, 1, 1, 2]


@pytest.mark.parametrize(
    ("name", "array", "lps", "cause"),
    [
        ("c_0003.nii", noise(), LPS, "there is no c_0002"),
        ("c_0001.nii.gz", noise(), LPS, "the same channel"),
        ("c_0002.nii", noise((22, 18, 13)), LPS, "22x18x13, not 22x18x14"),
        ("c_0002.nii", noise(), LPS @ np.diag([1, 1, 1.01, 1]), "origin, spacing or axes"),
        ("c_0002.nii", noise(), LPS @ np.diag([-1, 1, 1, 1]), "origin, spacing or axes"),
        ("d_0001.nii", noise(), LPS, "there is no d_0000"),
    ],
)
def test_files_that_do_not_make_one_volume_fail_their_case(tmp_path, name, array, lps, cause):
    write_nifti(write(tmp_path, "c_0000", "c_0001", "e_0000") / name, array, lps)
    catalog = stacked(tmp_path)
    with pytest.raises(VolumeError, match=cause):
        catalog.open(catalog.resolve(name[0]))
    assert catalog.open(catalog.resolve("e")).header.grid.shape == SHAPE
    assert "differ in their number of channels" in catalog.warnings[0]


def test_a_change_to_any_file_is_seen(tmp_path):
    last = write(tmp_path, "c_0000", "c_0001") / "c_0001.nii"
    (source,) = stacked(tmp_path).sources()
    stamp, identity, status = source.stamp(), source.identity(), last.stat()
    assert source.size_bytes() == 2 * status.st_size
    write_nifti(tmp_path / "new.nii", noise(seed=9)).replace(last)
    os.utime(last, ns=(0, status.st_mtime_ns))
    assert (source.stamp() == stamp, source.identity() == identity) == (True, False)
    os.utime(last, ns=(0, 1))
    assert source.stamp() != stamp


@pytest.mark.parametrize(
    ("rows", "warns"),
    [(["c"], True), (["c_0000"], True), (["c_0000", "c_0001"], False), (["d"], False), ([], False)],
)
def test_without_the_option_channels_that_are_passed_over_get_a_warning(tmp_path, rows, warns):
    catalog = Catalog(str(write(tmp_path, "c_0000", "c_0001", "d_0000")), None)
    for row in rows:
        catalog.resolve(row)
    assert ["--stack" in text for text in catalog.warnings] == [True] * warns
    assert len(catalog.sources()) == 3


def test_a_run_without_the_option_cuts_the_first_channel_and_says_so(cut, tmp_path):
    folder = write(tmp_path / "in", "c_0000", "c_0001")
    with pytest.warns(UserWarning, match="--stack"):
        patch = one(cut(folder, corners(0, 0, 0, *SHAPE, volume="c"), size=SHAPE))
    assert_array_equal(patch.array, noise())
    done = run("crop", folder, tmp_path / "boxes.csv", "-o", tmp_path / "out", "--size", 2)
    assert "c_0001.nii, are passed over; add --stack" in done.stderr


@pytest.mark.parametrize(
    ("files", "flags", "hints"),
    [
        (2, [], True),
        (2, ["--foreground", 0], True),
        (2, ["--stack"], False),
        (1, [], False),
        (9, [], False),
    ],
)
def test_without_boxes_channels_that_are_cut_apart_get_a_hint(tmp_path, files, flags, hints):
    folder = write(tmp_path / "in", *[f"c_{n:04d}" for n in range(files)])
    done = run("crop", folder, "-o", tmp_path / "out", "--size", 2, *flags)
    assert (done.exit_code, "add --stack" in done.stderr) == (0, hints)


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_info_lists_cases_and_warns_of_archives(tmp_path, flags):
    (write(tmp_path, "c_0000", "c_0001") / "more.7z").touch()
    done = run("info", tmp_path, "--stack", *flags)
    assert "warning: passed over" in done.stderr
    assert "more.7z" in done.stderr
    if flags:
        assert [(v["volume"], v["channels"]) for v in json.loads(done.stdout)] == [("c", 2)]
    else:
        assert "channel 1: file c_0001.nii" in done.stdout
