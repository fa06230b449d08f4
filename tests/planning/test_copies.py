"""Copies, and their draws."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats
from scipy.spatial.transform import Rotation

import roicrop
from roicrop.planning.randomness.draws import nth_key
from tests.helpers import (
    LPS,
    SHAPE,
    apply,
    corners,
    lps_of,
    noise,
    numbers,
    one,
    patches,
    run,
    turned,
    write_nifti,
    write_table,
)
from tests.planning.locators import center_of, in_patch

BOX = corners(6, 5, 4, 12, 9, 8, id="a")
VARIED = {"jitter": 2, "rotate": 40, "scale": (0.8, 1.2), "flip": "xyz"}


@pytest.fixture
def cut(tmp_path):
    volume = write_nifti(tmp_path / "v.nii", noise(), turned(LPS))

    def cut(*rows, **options):
        return patches(volume, write_table(tmp_path / "b.csv", *rows), **{"size": 2} | options)

    return cut


def test_the_hash_is_splitmix64():
    """These are the outputs of its published code for the seed 1234567."""
    found = nth_key(np.array([1234567], np.uint64), np.arange(1, 4))
    assert found.tolist() == [6457827717110365317, 3203168211198807973, 9817491932198370423]


def test_draws_are_uniform_within_their_limits_and_independent(cut):
    plain = one(cut(BOX))
    options = {"jitter": (1, 2, 3), "rotate": (10, 20, 30), "scale": (0.5, 2)}
    copies = cut(BOX, copies=400, **options)
    steps = np.array([lps_of(copy)[:3, :3] for copy in copies])
    spacing = np.linalg.norm(lps_of(plain)[:3, :3], axis=0)
    axes, lengths = lps_of(plain)[:3, :3] / spacing, np.linalg.norm(steps, axis=1)
    factors = lengths / spacing
    assert_allclose(factors, factors[:, [0, 0, 0]], rtol=1e-6)

    shifts = [axes.T @ (center_of(copy) - center_of(plain)) for copy in copies]
    turns = Rotation.from_matrix(axes.T @ (steps / lengths[:, None])).as_euler("XYZ", degrees=True)
    scaled = [np.divide(shifts, (1, 2, 3)), turns / (10, 20, 30), (factors[:, :1] - 1.25) / 0.75]
    draws = np.hstack(scaled)
    assert np.abs(draws).max() <= 1 + 1e-5
    assert stats.kstest(draws, stats.uniform(-1, 2).cdf).pvalue.min() > 0.001
    assert np.abs(np.corrcoef(draws.T) - np.eye(7)).max() < 0.2


def test_a_flip_copies_voxels_and_takes_only_the_named_axes(cut):
    block = noise()[6:12, 5:9, 4:8]
    ways = [block, block[::-1], block[:, :, ::-1], block[::-1, :, ::-1]]
    copies = cut(BOX, copies=200, flip="zx", size="auto", spacing="native")
    counts = [sum(np.array_equal(copy.array, way) for copy in copies) for way in ways]
    assert sum(counts) == 200
    assert stats.chisquare(counts).pvalue > 0.001


def test_a_draw_depends_only_on_the_seed_the_id_and_the_number(cut):
    def affines(*rows, **options):
        return {p.id: p.affine_ras.tobytes() for p in cut(*rows, **VARIED | options)}

    few, many = affines(BOX, copies=2), affines(BOX | {"id": "b"}, BOX, copies=5)
    assert list(few) == ["a_c1", "a_c2"]
    assert few.items() <= many.items()
    assert affines(BOX) == {"a_c1": few["a_c1"]}
    assert len({*many.values(), *affines(BOX, copies=5, seed=1).values()}) == 15


def test_box_in_patch_encloses_the_box_itself(cut):
    ends = np.stack(np.meshgrid((5.5, 11.5), (4.5, 8.5), (3.5, 7.5)), -1).reshape(-1, 3)
    for copy in cut(BOX, copies=5, size=(9, 7, 5), **VARIED):
        at = in_patch(copy, apply(turned(LPS), ends))
        assert_allclose(numbers(copy.row["box_in_patch"]), [*at.min(0), *at.max(0)], atol=1e-4)


def test_a_copy_of_a_2d_box_stays_in_its_slice(cut):
    for copy in cut(corners(6, 5, 12, 9, slice=7), copies=5, size=(4, 3), **VARIED):
        to_voxel = np.linalg.inv(turned(LPS)) @ lps_of(copy)
        assert_allclose(to_voxel[2], (0, 0, 1, 7), atol=1e-5)


def test_native_gives_a_moved_copy_only_its_voxel_size(cut):
    copies = cut(BOX, copies=9, jitter=0.4, spacing="native", size=(6, 4, 4))
    assert len({center_of(copy).round(3).tobytes() for copy in copies}) == 9
    assert_allclose(lps_of(copies[0])[:3, :3], turned(LPS)[:3, :3], atol=1e-5)


def test_a_mask_gains_no_label(cut, tmp_path):
    labels = np.random.default_rng(0).choice(np.array([0, 3, 9], np.uint8), SHAPE)
    mask = write_nifti(tmp_path / "m.nii", labels, turned(LPS))
    copies = cut(BOX, copies=4, size=8, mask=mask, **VARIED)
    assert_array_equal(np.unique([copy.mask for copy in copies]), [0, 3, 9])


def test_a_box_with_copies_may_move_to_another_volume_between_runs(tmp_path):
    for name in "uv":
        write_nifti(tmp_path / f"scans/{name}.nii", noise())
    for name in "uv":
        boxes = write_table(tmp_path / "b.csv", BOX | {"volume": name})
        options = {"out": tmp_path / "out", "size": 2, "copies": 2, "jitter": 1, "jobs": 1}
        summary = roicrop.crop(tmp_path / "scans", boxes, **options)
        assert (summary.ok, summary.resumed) == (2, 0)


def test_a_row_that_failed_stays_one_row_and_gives_way_to_a_copy(cut):
    found = cut(BOX | {"id": "a_c2", "x1": "?"}, BOX, copies=2, flip="x")
    assert [(p.id, p.status) for p in found] == [
        ("a_c2_2", "failed"),
        ("a_c1", "ok"),
        ("a_c2", "ok"),
    ]


@pytest.mark.parametrize(
    "options",
    [
        "--copies 3 --jitter 2 --rotate 170 --scale 0.8,1.2 --flip xyz --margin 2mm",
        "--tile --overlap 25% --spacing 1.3 --negatives 2",
        "--spacing native --orient kji --keep-inside",
    ],
)
def test_convert_writes_boxes_that_give_the_same_patches(cut, tmp_path, options):
    cut(BOX)
    volume, options = tmp_path / "v.nii", [*options.split(), "--size", "6,5,4"]
    for command, out in (("convert", "made.csv"), ("crop", "out")):
        assert (
            run(command, volume, tmp_path / "b.csv", "-o", tmp_path / out, *options).exit_code == 0
        )
    again = patches(volume, tmp_path / "made.csv", size=(6, 5, 4), orient="box")
    rows = roicrop.read_manifest(tmp_path / "out")
    assert [patch.id for patch in again] == [row["id"] for row in rows]
    for patch, row in zip(again, rows, strict=True):
        assert_allclose(patch.affine_ras.ravel(), numbers(row["affine_ras"]), atol=1e-5)
