"""The samplers for nnU-Net's patches and BraTS, with smaller patches than the page's."""

import tomllib
from collections import Counter
from pathlib import Path

import numpy as np
from numpy.testing import assert_allclose, assert_array_equal

from tests.helpers import FLIP_XY, write_nifti
from tests.recipes.page import recipe
from tests.recipes.scans import Scan, assert_close, center_of, ct, grid, patches_in, tissue

NNUNET = "nnU-Net's patches"
SHAPE = (40, 34, 28)


def two_labels():
    labels = np.zeros(SHAPE, np.uint8)
    labels[10:16, 12:20, 9:13], labels[22:25, 14:17, 15:18] = 1, 2
    return labels


def brain(seed):
    """Return a channel with zeros around the head."""
    array = np.zeros(SHAPE, np.float32)
    array[5:33, 6:29, 4:24] = tissue((28, 23, 20), 10, 300 * (seed + 1), seed)
    return array


def z_scored(array, by):
    """Zeros stay 0, and do not count in `by`."""
    tissues = by[by != 0].astype(float)
    return np.where(array == 0, 0, (array - tissues.mean()) / tissues.std())


def copied(scan, lps, shape):
    """Return the voxels of a grid that must lie on the scan's own, and inside it."""
    indices = scan.index_of(np.indices(shape).reshape(3, -1).T @ lps[:3, :3].T + lps[:3, 3])
    assert_allclose(indices, np.rint(indices), atol=1e-4)
    assert indices.min() > -0.5
    return scan.array[tuple(np.rint(indices).astype(int).T)].reshape(shape)


@recipe(NNUNET, measure=0, call=1)
def test_ct_takes_the_data_sets_statistics_and_a_third_lies_on_labels(measure, call):
    cases = {}
    for n, (steps, kept) in enumerate(
        [((0.8, -0.8, 2), 3), ((1, -1, 3), 1), ((1.4, -1.4, 2.5), 0)]
    ):
        scan = ct(SHAPE, grid(steps), n).save(f"imagesTr/liver_{n}_0000.nii.gz")
        labels = scan.holding(two_labels() & kept).save(f"labelsTr/liver_{n}.nii.gz")
        cases[f"liver_{n}_0000"] = scan, labels

    measure.run()
    sampler = call.edited("size=128", "size=8").edited("batch_size=2", "batch_size=50").run()

    # nnU-Net draws as many voxels from each scan that has any.
    first, second = (scan.array[labels.array > 0] for scan, labels in [*cases.values()][:2])
    drawn = np.concatenate([first.repeat(len(second)), second.repeat(len(first))])
    low, high = np.percentile(drawn, [0.5, 99.5])
    plan = tomllib.loads(Path("plan.toml").read_text(encoding="utf-8"))
    assert_allclose(plan["spacing"], (1, 1, 2.5))
    kinds, volumes, centered_on = Counter(), Counter(), set()
    for batch in sampler["sampler"]:
        kinds.update(batch["row"]["roicrop_kind"])
        volumes.update(batch["row"]["volume"])
        for n, patch in enumerate(patches_in(batch)[:10]):
            scan, labels = cases[batch["row"]["volume"][n]]
            # Any sample outside the scan would be NaN.
            expected = scan.cubic(patch.lps, [8] * 3, np.nan).clip(low, high)
            assert_close(patch.array, (expected - drawn.mean()) / drawn.std(), 1e-3)
            assert_allclose(patch.spacing, (1, 1, 2.5))
            if batch["row"]["roicrop_kind"][n] == "box":
                label = labels.array[*np.rint(scan.index_of(center_of(patch))).astype(int)]
                assert label in batch["mask"][n, 0, 3:5, 3:5, 3:5]
                centered_on.add(label)
    assert sorted(volumes.values()) == [166, 167, 167]
    assert abs(kinds["box"] / (500 - volumes["liver_2_0000"]) - 1 / 3) < 0.06
    assert centered_on == {1, 2}


@recipe(NNUNET, call=2)
def test_each_channel_of_mr_has_its_own_z_score_and_keeps_its_zeros(call):
    lps = grid((1, -1, 1))
    channels = [Scan(brain(n), lps).save(f"imagesTr/brain_7_000{n}.nii.gz") for n in range(2)]
    labels = Scan(two_labels(), lps).save("labelsTr/brain_7.nii.gz")

    sampler = call.edited("size=128", "size=16").edited("length=500", "length=12").run()["sampler"]

    for batch in sampler:
        for patch, mask, affine in zip(
            batch["patch"], batch["mask"], batch["affine_ras"], strict=True
        ):
            where = FLIP_XY @ affine.numpy(), (16, 16, 16)
            expected = [z_scored(copied(one, *where), by=one.array) for one in channels]
            assert_close(patch.numpy(), np.array(expected), 1e-4)
            assert_array_equal(mask[0], copied(labels, *where))


@recipe("BraTS", call=0)
def test_random_patches_have_three_overlapping_masks(call):
    lps, size = grid((1, 1, 1), (0, -239, 0)), (36, 32, 22)
    channels = [Scan(brain(n), lps) for n in range(4)]
    labels = Scan(two_labels(), lps)
    labels.array[12:14, 14:17, 10:12] = 3
    stacked = np.stack([one.array for one in channels], axis=-1)
    write_nifti(Path("Task01_BrainTumour/imagesTr/BRATS_001.nii.gz"), stacked, lps)
    labels.save("Task01_BrainTumour/labelsTr/BRATS_001.nii.gz")
    Path("Task01_BrainTumour/imagesTr/._BRATS_001.nii.gz").write_text("as in the download")

    sampler = call.edited("(224, 224, 144)", str(size)).run()["sampler"]

    directions, starts = [], []
    for (batch,) in (sampler for _ in range(24)):
        where = FLIP_XY @ batch["affine_ras"][0].numpy(), size
        patch = [copied(one, *where) for one in channels]
        assert_close(batch["patch"][0].numpy(), np.array([z_scored(a, by=a) for a in patch]), 1e-4)
        own = copied(labels, *where)
        assert_array_equal(batch["mask"][0], [own >= 2, own >= 1, own == 3])
        directions.append(np.diag(where[0])[:3])
        starts.append(labels.index_of(center_of(Scan(own, where[0]))) - (np.array(size) - 1) / 2)
    assert_allclose(np.ptp(directions, axis=0), 2)
    assert_allclose(np.ptp(starts, axis=0), np.subtract(SHAPE, size), atol=1)
