"""The same regions give the same boxes and masks in every form, and in every command."""

import csv
import json

import nibabel as nib
import pytest
from numpy.testing import assert_array_equal

import roicrop
from tests.commands.check.checking import checked
from tests.helpers import SHAPE, corners, noise, one, patches, run, write_nifti, write_table
from tests.regions.samples import SERIES_LPS, write_series
from tests.regions.scene import BLOCKS, FORMS, NATIVE, NUMBERS, extent, label_map, mask_of


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("scene")
    write_series(folder / "ct")
    write_nifti(folder / "ct.nii", noise(), SERIES_LPS)
    return folder


@pytest.fixture(scope="module")
def forms(folder):
    return {form: write(folder) for form, write in FORMS.items()}


@pytest.fixture(params=FORMS)
def drawn(request, forms):
    return forms[request.param]


def only(*forms):
    """For what does not depend on how a region was read."""
    return pytest.mark.parametrize("drawn", forms, indirect=True)


@pytest.fixture
def ct(folder):
    return folder / "ct.nii"


def test_each_region_is_a_box_with_its_own_mask(ct, drawn):
    found = {patch.row["name"]: patch for patch in patches(ct, drawn, mask="self", **NATIVE)}
    assert set(found) == set(BLOCKS)
    for name, blocks in BLOCKS.items():
        mask = mask_of(blocks)
        assert_array_equal(found[name].array, noise()[extent(mask)])
        assert_array_equal(found[name].mask, mask[extent(mask)])


def test_as_a_mask_they_are_one_label_map_with_names(ct, drawn, tmp_path):
    roicrop.crop(ct, out=tmp_path, mask=drawn, jobs=1, **NATIVE)
    (row,) = csv.DictReader((tmp_path / "manifest.csv").read_text().splitlines())
    assert_array_equal(nib.load(tmp_path / row["mask"]).dataobj, label_map())
    assert json.loads((tmp_path / "labels.json").read_text()) == NUMBERS


@only("nifti", "layers", "folder", "rtstruct")
def test_label_names_number_boxes_and_masks_alike(ct, drawn, tmp_path):
    numbers = {"liver": 40, "gtv": 7}
    (names := tmp_path / "dataset.json").write_text(
        json.dumps({"labels": {"background": 0, **numbers}, "numTraining": 1})
    )
    with pytest.warns(UserWarning, match="left out: 'kidney_left'"):
        found = patches(ct, drawn, mask=drawn, label_names=names, **NATIVE)
    assert [(patch.row["label"], patch.mask.max()) for patch in found] == [("7", 7), ("40", 40)]


@only("nifti", "layers", "folder", "rtstruct")
def test_mask_labels_keep_the_numbers_of_the_chosen(ct, drawn):
    patch = one(patches(ct, mask=drawn, mask_labels="!KIDNEY*", **NATIVE))
    assert_array_equal(patch.mask, label_map(numbers={"GTV": 1, "Liver": 3}))


@only("nifti", "folder", "rtstruct")
def test_the_largest_part_of_a_union(ct, drawn):
    options = {"labels": "gtv,kidney_*", "union": True, "mask": "self", **NATIVE}
    both = mask_of(BLOCKS["GTV"] + BLOCKS["kidney_left"])
    assert_array_equal(one(patches(ct, drawn, **options)).mask, both[extent(both)])
    largest = one(patches(ct, drawn, largest=True, **options))
    assert_array_equal(largest.array, noise()[BLOCKS["kidney_left"][0]])
    assert largest.mask.all()


@only("nifti", "folder")
def test_convert_writes_each_regions_box_and_name(ct, drawn, tmp_path):
    out = tmp_path / "boxes.csv"
    result = run("convert", ct, drawn, "-o", out, "--to-space", "voxel", "--labels", "LIVER")
    assert result.exit_code == 0, result.stderr
    (row,) = csv.DictReader(out.read_text().splitlines())
    ends = [float(row[f"{axis}{end}"]) for axis in "xyz" for end in "12"]
    assert (row["name"], ends) == ("Liver", [8, 20, 3, 9, 2, 11])


def test_check_finds_the_box_that_is_on_another_region(ct, drawn, tmp_path):
    rows = [corners(3, 2, 1, 7, 5, 4, name=name, id=name) for name in ("GTV", "Liver")]
    boxes = write_table(tmp_path / "boxes.csv", *rows)
    report = checked(ct, boxes, "--mask", drawn)
    assert report["findings"]["unlabelled"] == ["Liver"]
    assert [(row["region"], row["labelled"]) for row in report["rows"]] == [(1, 1), (3, 0)]


@only("folder", "rtstruct")
def test_check_takes_each_box_as_its_own_mask(ct, drawn):
    result = run("check", ct, drawn, "--mask", "self", "-j", 1)
    assert result.exit_code == 0
    assert "holds some of its own region" in result.stdout + result.stderr


@only("folder", "seg")
def test_own_masks_paste_back_to_the_label_map(ct, drawn, tmp_path):
    (names := tmp_path / "names.json").write_text(json.dumps(NUMBERS))
    out, pasted = tmp_path / "out", tmp_path / "pasted"
    roicrop.crop(ct, drawn, out=out, mask="self", label_names=names, margin="4mm", jobs=1, **NATIVE)
    result = run("paste", out, out / "masks", "-o", pasted, "--label-from", "label", "-j", 1)
    assert result.exit_code == 0, result.stderr
    labels = nib.load(pasted / "ct.nii.gz")
    assert labels.shape == SHAPE
    assert_array_equal(labels.dataobj, label_map())
