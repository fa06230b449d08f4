"""Groups of labels, as boxes, in a mask, and as its channels."""

import json

import numpy as np
import pytest
from numpy.testing import assert_array_equal

import roicrop
from tests.helpers import SHAPE, contents, failure, noise, one, patches, run, write_nifti
from tests.regions.samples import SERIES_LPS, write_series
from tests.regions.scene import (
    BLOCKS,
    FORMS,
    NATIVE,
    as_folder,
    as_nifti,
    as_rtstruct,
    extent,
    label_map,
    mask_of,
)

GTV, KIDNEY, LIVER = (mask_of(blocks) for blocks in BLOCKS.values())
NESTED = "whole=1+2+3,core=2+3,rim=3"
# As nnU-Net's dataset.json has regions.
DATASET = {"labels": {"background": 0, "whole": [1, 2, 3], "core": [2, 3], "rim": 3}}
NESTED_CHANNELS = np.stack([label_map() >= lowest for lowest in (1, 2, 3)])


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("groups")
    write_series(folder / "ct")
    write_nifti(folder / "ct.nii", noise(), SERIES_LPS)
    write_nifti(folder / "plain.nii", label_map(), SERIES_LPS)
    return folder


@pytest.fixture
def ct(folder):
    return folder / "ct.nii"


@pytest.fixture
def plain(folder):
    """A label map without names."""
    return folder / "plain.nii"


def mask(ct, drawn, **options):
    return one(patches(ct, mask=drawn, **NATIVE, **options)).mask


def boxes(ct, drawn, **options):
    found = patches(ct, drawn, mask="self", **NATIVE, **options)
    return [(patch.row["label"], patch.row["name"], patch.mask.tolist()) for patch in found]


def box(label, name, voxels):
    return str(label), name, voxels[extent(voxels)].astype(int).tolist()


@pytest.mark.parametrize("form", sorted(FORMS.keys() - {"seg"}))  # which is read as an RTSTRUCT is
def test_every_form_gives_the_same_boxes_mask_and_channels(form, folder, ct):
    drawn, groups = FORMS[form](folder), "Organs=liver+kidney_*,tumour=gtv"
    organs = KIDNEY | LIVER
    assert boxes(ct, drawn, labels=groups) == [box(1, "Organs", organs), box(2, "tumour", GTV)]
    assert_array_equal(mask(ct, drawn, mask_labels=groups), organs + 2 * GTV)
    channels = mask(ct, drawn, mask_labels=f"{groups},right=liver", mask_channels=True)
    assert_array_equal(channels, np.stack([organs, GTV, LIVER]))


def test_plain_entries_stay_as_they_are_and_count_in_the_places(ct, plain):
    assert_array_equal(mask(ct, plain, mask_labels="1,rest=2+3"), label_map().clip(max=2))
    assert boxes(ct, plain, labels="3,two=1+2,!4") == [
        box(2, "two", GTV | KIDNEY),
        box(3, "", LIVER),
    ]
    assert_array_equal(mask(ct, plain, mask_labels={"most": [1, 2, "!2"]}), GTV)


def test_a_group_is_joined_before_it_is_split_into_parts(tmp_path, ct):
    labels = np.zeros(SHAPE, np.uint8)
    labels[2:4, 2:5, 2:6], labels[4:7, 2:5, 2:6], labels[12:14, 9:11, 8:10] = 2, 3, 3
    drawn = write_nifti(tmp_path / "grades.nii", labels, SERIES_LPS)
    found = patches(ct, drawn, labels="lesion=2+3", components=True, **NATIVE)
    assert [patch.array.shape for patch in found] == [(5, 3, 4), (2, 2, 2)]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"mask_labels": "rest=2+3,1"}, "'rest' is number 1, and so is the label 1"),
        ({"mask_labels": NESTED}, "the label 2 is in both 'whole' and 'core'"),
        ({"mask_labels": "a=1,A=2"}, "each group a name of its own"),
        ({"mask_labels": "a=1+"}, "numbers, names or groups"),
        ({"mask_labels": "a=livre", "label_names": {"liver": 3}}, "The nearest is 'liver'"),
        ({"mask_channels": True}, "the masks name no label"),
        ({"mask_channels": True, "mask_labels": 1, "format": "nnunet"}, "takes one label map"),
    ],
)
def test_what_cannot_be_numbered_is_refused(options, message, ct, plain, tmp_path):
    with pytest.raises(roicrop.OptionError, match=message):
        roicrop.crop(ct, out=tmp_path, mask=plain, jobs=1, **options)


def test_an_overlap_that_only_the_voxels_show_fails(ct, plain):
    assert "label 3" in failure(patches(ct, mask=plain, mask_labels="a=!1,b=!2", **NATIVE))


def test_nnunets_regions_are_groups(ct, plain):
    assert_array_equal(mask(ct, plain, label_names=DATASET, mask_channels=True), NESTED_CHANNELS)
    assert_array_equal(mask(ct, plain, label_names=DATASET), label_map())
    assert_array_equal(mask(ct, plain, label_names={"organs": [2, 3]}), KIDNEY | LIVER)
    assert_array_equal(
        mask(ct, plain, label_names=DATASET, mask_labels="core"), 2 * (KIDNEY | LIVER)
    )
    assert boxes(ct, plain, label_names=DATASET) == [
        box(n + 1, name, NESTED_CHANNELS[n]) for n, name in enumerate(["whole", "core", "rim"])
    ]


@pytest.mark.parametrize("has_background", [False, True])
def test_a_one_hot_file_is_a_source_of_regions(has_background, ct, tmp_path):
    channels = [label_map() == 0] * has_background + [GTV, KIDNEY, LIVER]
    drawn = write_nifti(tmp_path / "hot.nii", np.stack(channels, -1).astype("f4"), SERIES_LPS)
    names = {"a": 1, "b": 2, "c": 3}
    expected = [box(1, "a", GTV), box(2, "b", KIDNEY), box(3, "c", LIVER)]
    assert boxes(ct, drawn, label_names=names) == expected
    assert_array_equal(mask(ct, drawn, mask_labels="1,3"), GTV + 3 * LIVER)
    assert_array_equal(mask(ct, drawn, mask_labels=NESTED, mask_channels=True), NESTED_CHANNELS)


def test_structures_overlap_in_channels_and_those_not_listed_are_undrawn(folder, tmp_path):
    regions = {"Body": [np.s_[1:21, 1:17, 1:13]], "GTV": BLOCKS["GTV"]}
    drawn, names = as_rtstruct(tmp_path, regions), {"GTV": 1, "Heart": 4, "Body": 7}
    patch = one(patches(folder / "ct", mask=drawn, label_names=names, mask_channels=True, **NATIVE))
    assert_array_equal(patch.mask, np.stack([GTV, 0 * GTV, mask_of(regions["Body"])]))
    assert (patch.row["roicrop_undrawn"], patch.message) == ("Heart", "")


def test_shards_and_resumes_agree_on_the_channels(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)

    def add(scan, *names):
        write_nifti(tmp_path / f"scans/{scan}.nii", noise(), SERIES_LPS)
        as_folder(tmp_path / f"drawn/{scan}", {name: BLOCKS[name] for name in names})

    def crop(out, *more):
        options = ["--mask", "drawn/{id}/masks", "--mask-channels", "--size", 24, "-j", 1]
        assert run("crop", "scans", "-o", out, *options, *more).exit_code == 0

    add("a", "GTV", "kidney_left")
    crop("resumed")
    add("b", "GTV", "Liver")
    crop("resumed")
    for shard in ("0/2", "1/2"):
        crop("shards", "--shard", shard)
    assert run("merge", "shards").exit_code == 0
    for out in ("resumed", "shards"):
        assert list(json.loads((tmp_path / out / "labels.json").read_text())) == list(BLOCKS)
        drawn = [item["mask"].flatten(1).any(1).tolist() for item in roicrop.PatchDataset(out)]
        assert drawn == [[True, True, False], [True, False, True]]
        undrawn = [row["roicrop_undrawn"] for row in roicrop.read_manifest(out)]
        assert undrawn == ["Liver", "kidney_left"]


@pytest.mark.parametrize(
    "options",
    [{"mask_labels": "organs=2+3,tumour=gtv"}, {"label_names": DATASET, "mask_channels": True}],
)
def test_from_gives_other_scans_the_same_masks(options, folder, ct, tmp_path):
    drawn = FORMS["nifti"](folder)
    roicrop.crop(ct, out=tmp_path / "first", mask=drawn, jobs=1, **NATIVE, **options)
    roicrop.crop(from_=tmp_path / "first", out=tmp_path / "again", jobs=1)
    assert contents(tmp_path / "again") == contents(tmp_path / "first")
    taken = one(patches(ct, mask=drawn, from_=tmp_path / "first")).mask
    is_nested = "label_names" in options
    assert_array_equal(taken, NESTED_CHANNELS if is_nested else (KIDNEY | LIVER) + 2 * GTV)


def test_check_holds_each_box_to_its_own_channel(ct, plain, tmp_path):
    def found(mask_labels):
        options = ["--labels", "a=1,b=2,c=3", "--mask-labels", mask_labels, "--mask-channels"]
        return run("check", ct, plain, "--mask", plain, *options, "--strict", "-j", 1).exit_code

    assert (found("a=1,b=2,c=3"), found("a=1,b=3,c=2")) == (0, 1)


def test_a_box_of_a_group_that_shares_its_label_gets_a_warning(ct, plain):
    with pytest.warns(UserWarning, match="the group 'rest' has the same label as the region 1"):
        found = boxes(ct, plain, labels="rest=2+3,1,absent=9")
    assert [label for label, _, _ in found] == ["1", "1"]


def test_check_does_not_take_a_groups_place_for_a_label_of_the_mask(real_data):
    scan, drawn = real_data / "abdomen/ct.nii.gz", real_data / "abdomen/seg.nii.gz"
    options = ["--labels", "kidneys=kidney_left+kidney_right,ribs=rib_*,bowel=colon+small_bowel"]
    options += ["--label-names", real_data / "abdomen/labels.json", "--mask", drawn]
    result = run("check", scan, drawn, *options, "--strict", "-j", 1)
    assert result.exit_code == 0, result.output


@pytest.mark.parametrize("write", [as_nifti, as_folder])
@pytest.mark.parametrize(("labels", "left_out"), [("k=kidney_*", 1), ("k=kidney_*,liver,e=99", 0)])
def test_a_groups_members_do_not_count_as_left_out(ct, tmp_path, write, labels, left_out):
    names = ("kidney_left", "kidney_right", "liver")
    seg = write(tmp_path, {name: [np.s_[n : n + 1, 1:3, 1:3]] for n, name in enumerate(names)})
    summary = roicrop.crop(ct, seg, out=tmp_path / "out", labels=labels, size=2, jobs=1)
    assert (summary.filtered, summary.failed) == (left_out, 0)
