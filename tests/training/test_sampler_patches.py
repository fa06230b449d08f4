"""A sampler's patches are those of `crop --copies`, on every device."""

import pickle

import numpy as np
import pytest
import torch
from numpy.testing import assert_allclose, assert_array_equal
from torch.utils.data import DataLoader

import roicrop
from roicrop.planning.randomness.reach import Reach
from tests.helpers import (
    LPS,
    apply,
    centered,
    corners,
    noise,
    patches,
    point,
    rotation,
    turned,
    write_dicom,
    write_nifti,
    write_table,
)
from tests.planning.locators import SHEARED, UNEVEN_SLICES
from tests.training.limits import least_memory

pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")

# Large enough for each box to keep a block of its own.
WIDE = (70, 60, 14)
MOVES = {"jitter": 3, "rotate": 25, "scale": (0.8, 1.3), "flip": "xyz"}
# With no rotation, and samples close to the patch's faces, the bound has nothing to spare.
TIGHT = {"interp": "cubic", "jitter": 0.05, "spacing": 0.2}
PASSES = 3
CUT = {}


@pytest.fixture(scope="module")
def scans(tmp_path_factory):
    """Four grids and three stored types, with masks and second images on grids of their own."""
    folder, rows = tmp_path_factory.mktemp("scans"), []
    upright = turned(LPS) @ np.diag([1, 1, -1, 1])
    for n, (name, lps) in enumerate(
        {"a": LPS, "b": turned(LPS), "c": SHEARED, "d": upright}.items()
    ):
        values = noise(WIDE, seed=n) * 6 - 700
        values[:, :20] = 0
        if name == "d":
            write_dicom(folder / "ct/d", values, lps, slices=UNEVEN_SLICES)
        else:
            values = (
                np.where(values == -700, np.nan, values).astype("f4") if name == "b" else values
            )
            write_nifti(folder / f"ct/{name}.nii.gz", values, lps)
        coarse = lps @ np.diag([2.1, 1.9, 1.1, 1])
        labels = noise((12, 10, 5), np.uint8, n).repeat(3, 0).repeat(3, 1).repeat(3, 2) % 4
        write_nifti(folder / f"mask/{name}.nii", labels, coarse)
        write_nifti(folder / f"adc/{name}.nii", noise((34, 32, 13, 2), np.uint8, n), coarse)
        rows += [
            corners(1, 2, 0, 7, 8, 5, volume=name, id=f"{name}_corner", kind="x"),
            corners(30, 16, 4, 36, 23, 9, volume=name, id=f"{name}_middle", kind="y"),
            centered(
                apply(lps, (61, 52, 9)), (9, 8, 7), axes=rotation("xz", (30, 50)), volume=name,
                id=f"{name}_turned", kind="x",
            ),
        ]  # fmt: skip
    write_table(folder / "boxes.csv", *rows)
    return folder


def assert_as_crop(volumes, boxes, device, *, atol=2e-3, copies=PASSES, own=None, **options):
    if (key := str((volumes, boxes, options))) not in CUT:  # once for all the devices
        CUT[key] = {
            p.id: p for p in patches(volumes, boxes, copies=copies, device="cpu", **options)
        }
    cut = CUT[key]
    sampler = roicrop.PatchSampler(
        volumes, boxes, device=device, batch_size=5, **own or {}, **options
    )
    unseen = {name for name, patch in cut.items() if patch.status == "ok"}
    assert unseen
    for number in range(1, copies + 1):
        for batch in sampler:
            for n, name in enumerate(batch["id"]):
                patch = cut.get(f"{name}_c{number}") or cut[name]  # a negative has no copies
                unseen.discard(patch.id)
                assert_allclose(batch["affine_ras"][n].cpu(), patch.affine_ras, atol=1e-9)
                arrays = {"patch": patch.array, **{f"with_{k}": v for k, v in patch.with_.items()}}
                for column, array in arrays.items():
                    ours = batch[column][n].cpu().numpy()
                    assert_allclose(ours, array.reshape(ours.shape), atol=atol, err_msg=patch.id)
                    assert ours.dtype == array.dtype or array.dtype == np.uint16
                    assert ours.shape[1:] == array.shape[-3:]
                if patch.mask is not None:
                    assert_array_equal(batch["mask"][n, 0].cpu(), patch.mask, err_msg=patch.id)
    assert not unseen


@pytest.mark.parametrize(
    "options",
    [
        {"copies": 1},
        {"spacing": "native", "flip": "xy"},
        MOVES,
        MOVES | {"interp": "cubic", "fill": "edge", "spacing": 1.7},
        TIGHT,
        MOVES | {"interp": "nearest", "mask_interp": "nearest", "orient": "RAS"},
        {"rotate": (0, 0, 180), "samples": 1, "spacing": 2, "margin": "3mm"},
        MOVES | {"keep_inside": True, "spacing": 2},
        MOVES | {"negatives": 2, "spacing": 1.5},
        {"tile": True, "spacing": 1.2, "jitter": 1, "where": "kind=y"},
        MOVES | {"size": (6, 5)},
        MOVES | {"slices": True, "size": (6, 5), "where": "kind=y"},
        MOVES | {"stack": True},
    ],
    ids=str,
)
def test_places_masks_and_other_images(scans, device, options):
    others = {"mask": scans / "mask", "with_": {"adc": scans / "adc"}}
    options = {"size": (6, 5, 7)} | others | options
    assert_as_crop(scans / "ct", scans / "boxes.csv", device, **options)


@pytest.mark.parametrize(("end", "axis"), [(0, 0), (1, 1), (1, 2)])
def test_a_bound_one_voxel_short_is_an_error(scans, device, monkeypatch, end, axis):
    voxels = Reach.voxels

    def short(reach, grid):
        ends = voxels(reach, grid)
        ends[:, end, axis] += -1 if end else 1
        return ends

    monkeypatch.setattr(Reach, "voxels", short)
    options = TIGHT | {"size": (6, 5, 7), "where": "kind=y", "device": device}
    with pytest.raises(ValueError, match="does not hold"):
        list(roicrop.PatchSampler(scans / "ct", scans / "boxes.csv", **options))


@pytest.mark.parametrize(
    "options",
    [
        {"clip": "lung", "normalize": "minmax"},
        {"clip": (-500, 100), "normalize": "minmax", "range": (0, 255), "dtype": "uint8"},
        {"normalize": (30, 200), "dtype": "float16"},
        {"dtype": "uint16"},
        {"normalize": "minmax", "range": (-1, 1)},
        {"normalize": "zscore", "clip": (-300, 300)},
        {"normalize": "zscore", "stats_of": "nonzero"},
        {"normalize": "zscore", "stats_of": "mask", "clip": "2%,98%"},
        {"normalize": "minmax", "stats_of": "positive", "clip": "5%,90%"},
        {"clip": "0,60%"},
        {"clip": "80%,0", "normalize": (0, 100), "stats_of": "positive"},
        {"normalize": "zscore", "stats": "volume", "clip": "1%,99%", "stats_of": "mask"},
        {"normalize": "zscore", "stats_of": "mask", "background": -9, "dtype": "float16"},
        {"normalize": "zscore", "stats": "volume", "stats_of": "positive", "background": 0},
        {"stats_of": "mask", "background": -1000},
    ],
    ids=str,
)
def test_intensities(scans, device, options):
    atol = 1 if "int" in options.get("dtype", "") else 4e-3
    options = MOVES | options | {"size": (6, 5, 7), "spacing": 2.5, "mask": scans / "mask"}
    assert_as_crop(
        scans / "ct", scans / "boxes.csv", device, atol=atol, where="volume!=d", **options
    )


@pytest.mark.parametrize(
    ("stack", "values"),
    [
        (False, {"normalize": "zscore", "clip": "3%,95%"}),
        (True, {"normalize": "zscore", "clip": "3%,95%", "stats_of": "mask", "background": 2}),
        (True, {"normalize": "minmax", "dtype": "float16"}),
        (True, {"normalize": "zscore", "stats": "volume"}),
    ],
    ids=str,
)
def test_joint_statistics(scans, device, stack, values):
    options = MOVES | {name: {"all": value} for name, value in values.items()}
    options |= {"size": (6, 5, 7), "spacing": 2.5, "mask": scans / "mask", "where": "volume!=d"}
    options |= {"with_": {"adc": scans / "adc"}, "stack": stack, "joint_stats": True}
    assert_as_crop(scans / "ct", scans / "boxes.csv", device, atol=4e-3, copies=1, **options)


@pytest.mark.parametrize("normalize", ["minmax", "zscore"])
def test_each_series_keeps_its_own_window_in_a_batch(tmp_path, device, normalize):
    for n, center in enumerate((50, 120)):
        tags = {"series": f"1.2.{n}", "WindowCenter": center, "WindowWidth": 60}
        write_dicom(tmp_path / f"in/{n}", noise((9, 8, 4), seed=n), **tags)
    options = {"size": (6, 5, 3), "clip": "dicom", "normalize": normalize, "flip": "x"}
    assert_as_crop(tmp_path / "in", None, device, copies=1, **options)


@pytest.mark.parametrize("more", [{}, {"jitter": 2, "rotate": 20}, {"spacing": "native"}], ids=str)
@pytest.mark.parametrize("center", ["centroid", "random"])
def test_regions_as_boxes_and_as_their_own_masks(scans, tmp_path, device, center, more):
    labels = np.zeros(WIDE, np.uint8)
    labels[2:40, 3:6, 1:4] = labels[2:5, 3:50, 1:12] = 1
    labels[50:70, 40:60, 6:14] = 2
    write_nifti(tmp_path / "a.nii", labels)
    options = {"size": (6, 5, 7), "spacing": 1.9, "center": center, "mask": "self", "flip": "x"}
    assert_as_crop(scans / "ct/a.nii.gz", tmp_path / "a.nii", device, copies=12, **options | more)


@pytest.mark.parametrize(("interp", "fill"), [("cubic", "edge"), ("cubic", 7), ("nearest", "edge")])
def test_copies_that_do_not_turn_read_no_voxel_that_was_let_go(tmp_path, interp, fill):
    """Without a turn the bound is tight. `short` ends before the patches on either side."""
    short = LPS @ np.array([[1, 0, 0, 30], [0, 1, 0, 25], [0, 0, 1, 12], [0, 0, 0, 1]])
    volume = write_nifti(tmp_path / "v.nii", noise((70, 60, 30)))
    other = write_nifti(tmp_path / "short.nii", noise((9, 8, 5), seed=1), short)
    places = [(8.3, 7.6, 4.2), (34.5, 8.1, 14), (9, 28.4, 14.7), (33.2, 29.9, 24.6), (60.7, 51, 14)]
    boxes = [point(*place, "voxel") for place in places]
    options = {"size": (4, 3, 3), "spacing": 0.7, "jitter": 0.3, "samples": 3, "interp": interp}
    for box in boxes:
        assert_as_crop(volume, [box], "cpu", with_={"short": other}, fill=fill, **options)


@pytest.mark.parametrize("dtype", ["float32", "int16"])
def test_only_the_ct_among_stacked_channels_is_filled_with_air(tmp_path, dtype):
    scans = np.stack([noise(), noise(seed=1) - 900, noise(seed=2)], axis=-1)
    volume = write_nifti(tmp_path / "v.nii", scans)
    boxes = write_table(tmp_path / "b.csv", *[corners(-1, 0, 0, 3, 5, 6)] * 2)
    options = {"size": (4, 5, 6), "stack": True, "dtype": dtype, "batch_size": 2}
    (batch,) = roicrop.PatchSampler(volume, boxes, **options)
    expected = np.concatenate([np.full((1, 5, 6, 3), [0, -1024, 0]), scans[:3, :5, :6]])
    assert_array_equal(batch["patch"], [np.moveaxis(expected, -1, 0)] * 2)


def test_a_real_ct_and_its_organs(real_data):
    volume, organs = real_data / "abdomen/ct.nii.gz", real_data / "abdomen/seg.nii.gz"
    options = MOVES | {"size": 12, "spacing": 3, "mask": organs, "center": "random"}
    assert_as_crop(volume, organs, "cpu", copies=2, atol=0.01, **options)


def test_scans_that_come_in_groups(scans, device):
    options = MOVES | {"size": 4, "spacing": 6, "mask": scans / "mask", "jobs": 1}
    least = least_memory(scans / "ct", scans / "boxes.csv", device=device, batch_size=5, **options)
    assert_as_crop(scans / "ct", scans / "boxes.csv", device, own={"memory": least}, **options)


def test_a_batch_is_what_a_data_loader_makes_of_the_written_patches(scans, tmp_path, device):
    options = MOVES | {"size": 6, "mask": scans / "mask", "with_": {"adc": scans / "adc"}}
    inputs = scans / "ct", scans / "boxes.csv"
    roicrop.crop(*inputs, out=tmp_path, device="cpu", **options)
    (theirs,) = DataLoader(roicrop.PatchDataset(tmp_path, label="kind"), batch_size=12)
    sampler = roicrop.PatchSampler(
        *inputs, batch_size=12, shuffle=False, label="kind", device=device, **options
    )
    (ours,) = sampler
    assert ours.keys() == theirs.keys()
    assert sampler.classes == ["x", "y"]
    assert [f"{name}_c1" for name in ours.pop("id")] == theirs.pop("id")
    our_rows, their_rows = pickle.loads(pickle.dumps(ours.pop("row"))), theirs.pop("row")
    for name, tensor in ours.items():
        assert tensor.is_contiguous()
        torch.testing.assert_close(tensor.cpu(), theirs[name], atol=2e-3, rtol=0, equal_nan=True)
    assert list(our_rows) == list(their_rows)
    for name in our_rows.keys() - {"id", "message", "patch", "mask", "with_adc"}:
        assert our_rows[name] == their_rows[name], name
