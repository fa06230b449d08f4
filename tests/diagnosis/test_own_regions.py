"""`check` knows which region a box should hold, and takes no class for a region's number."""

import shlex
from dataclasses import replace

import nibabel as nib
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import ndimage

from roicrop.volumes.discovery.catalog import Catalog
from tests.commands.check.checking import checked
from tests.helpers import corners, noise, run, write_dicom, write_nifti, write_table

# Six cubes of 3 voxels, none of which lies where another does with two axes swapped.
LOW = np.array([[1, 6, 12], [6, 1, 17], [17, 12, 6], [12, 17, 1], [1, 12, 17], [17, 6, 1]])
SIX = [1, 2, 3, 4, 5, 6]


@pytest.fixture
def case(tmp_path):
    """Return check's arguments for boxes on the cubes. Around them all is label 9."""

    def case(labels, numbers=SIX, low=LOW, column="label", **other):
        mask = np.full((21, 21, 21), 9, np.uint8)
        for (x, y, z), number in zip(LOW, numbers, strict=True):
            mask[x : x + 3, y : y + 3, z : z + 3] = number
        volume = write_nifti(tmp_path / "v.nii", mask)
        rows = (
            corners(*low[n], *low[n] + 3, id=f"b{n}", **{column: label})
            | {name: cells[n] for name, cells in other.items()}
            for n, label in enumerate(labels)
        )
        return volume, write_table(tmp_path / "b.csv", *rows), "--mask", volume

    return case


def regions(report):
    return [row["region"] for row in report["rows"]]


def test_the_real_abdomen_with_x_and_z_swapped_is_not_called_fine(real_data, tmp_path):
    mask = real_data / "abdomen/seg.nii.gz"
    labels = np.asarray(nib.load(mask).dataobj).astype(np.uint8)
    found = {n: f for n, f in enumerate(ndimage.find_objects(labels), 1) if f}
    rows = (
        corners(*(s.start for s in f[::-1]), *(s.stop for s in f[::-1]), id=n, label=n)
        for n, f in found.items()
    )
    given = mask.with_name("ct.nii.gz"), write_table(tmp_path / "b.csv", *rows), "--mask", mask
    report = checked(*given)
    failed = {row["id"] for row in report["rows"] if row["status"] != "ok"}
    missed = {str(n) for n, f in found.items() if not (labels[f[::-1]] == n).any()}
    assert set(report["findings"]["unlabelled"]) == missed - failed >= {"1"}
    (suggestion,) = report["diagnosis"]["suggestions"]
    assert (suggestion["meaning"], suggestion["fit"]) == ("x and z swapped", 61)

    mended = checked(*given, *shlex.split(suggestion["options"]))
    assert (mended["findings"], regions(mended)) == ({}, list(found))
    shares = [(labels[f] == n).mean() for n, f in found.items()]
    assert_allclose([row["labelled"] for row in mended["rows"]], shares, atol=1e-4)


@pytest.mark.parametrize("column", ["label", "Label"])
def test_a_box_on_another_region_is_unlabelled_and_fails_nothing(case, column):
    arguments = case([2, 1, "3.0", 4, 77, ""], column=column)
    report = checked(*arguments)
    assert (report["exit"], report["findings"]) == (0, {"unlabelled": ["b0", "b1"]})
    assert regions(report) == [2, 1, 3, 4, None, None]
    assert "(b0): it holds none of label 2" in run("check", *arguments).stderr


@pytest.mark.parametrize(
    ("labels", "numbers"),
    [
        ([0, 1, 1, 0, 1, 0], SIX),
        ([0, 1, 1, 1, 1, 1], [1, 1, 1, 1, 1, 2]),
        ([1] * 6, SIX),
        ([2, 1, 1, 2, 2, 1], SIX),
        ([3, 5, 3, 1, 4, 2], SIX),
        ([0, 1, 2, 3, 4, 5], SIX),
        ([2, 1], SIX),
        ([4], SIX),
        ([3, 1, 2, 5, 4, 6], [7, 1, 7, 7, 7, 7][::-1]),
        (["benign", "nan", "1e99", -1, 1.5, "inf"], SIX),
    ],
)
def test_classes_raise_no_alarm(case, labels, numbers):
    report = checked(*case(labels, numbers))
    assert (report["exit"], report["findings"], report["hints"]) == (0, {}, [])
    assert set(regions(report)) == {None}


def test_numbers_that_repeat_count_if_the_boxes_bear_them_out(case):
    numbers = [1, 1, 2, 2, 3, 3]
    assert regions(checked(*case(numbers, numbers))) == numbers
    swapped = checked(*case(numbers, numbers, LOW[:, ::-1]))
    assert len(swapped["findings"]["unlabelled"]) == 6
    assert "0 of 6 hug a region as given; all 6 hug" in swapped["hints"][0]


@pytest.fixture
def named(monkeypatch):
    """Every volume names its labels."""

    def open_named(catalog, source, plain=Catalog.open):
        volume = plain(catalog, source)
        names = (("Spleen", 1), ("liver", 2), ("rib", 3), ("rib", 4), ("absent", 8))
        object.__setattr__(volume, "header", replace(volume.header, label_names=names))
        return volume

    monkeypatch.setattr(Catalog, "open", open_named)


@pytest.mark.parametrize("column", ["name", "label"])
def test_a_name_picks_the_region(case, named, column):
    arguments = case([" SPLEEN", "spleen", "rib", "rib", "absent", "other"], column=column)
    report = checked(*arguments)
    assert (regions(report), report["findings"]) == ([1, 1, *[None] * 4], {"unlabelled": ["b1"]})
    assert "it holds none of Spleen (label 1)" in run("check", *arguments).stderr


def test_numbers_beside_other_names_are_not_the_masks(case, named):
    report = checked(*case(SIX[::-1], name=["spleen", "liver", "GTV", "PTV", "cord", "body"]))
    assert (regions(report), report["findings"]) == ([1, 2, *[None] * 4], {})


def test_a_regions_share_is_right_among_uneven_slices(tmp_path):
    labels = np.zeros_like(noise())
    labels[3:9, 4:8, 5:10], labels[12:, :3, 8:], labels[:2, :2, :2] = 1, 2, 3
    slices = [*range(7), *range(10, 17)]
    rows = [
        corners(2, 3, 4, 7, 9, 12, label=1),
        corners(10, 0, 6, 15, 5, 11, label=2),
        corners(0, 0, 0, 3, 3, 3, label=3),
    ]
    mask = write_dicom(tmp_path / "ct", labels, slices=slices)
    own = checked(mask, write_table(tmp_path / "own.csv", *rows), "--mask", mask)
    unnumbered = write_table(tmp_path / "any.csv", *(row | {"label": ""} for row in rows))
    shares = [row["labelled"] for row in checked(mask, unnumbered, "--mask", mask)["rows"]]
    assert (regions(own), min(shares) > 0.1) == ([1, 2, 3], True)
    assert_allclose([row["labelled"] for row in own["rows"]], shares, atol=1e-5)


def test_the_verdict_claims_no_more_than_was_measured(case):
    assert "Each box holds some of its own region" in run("check", *case(SIX)).stderr
    assert "The boxes fit their volumes; only" in run("check", *case(SIX)[:2]).stderr
    result = run("check", *case([0, 1] * 3))
    assert "need not be the right one" in result.stderr
    assert "label was taken for a class" in result.stdout
