"""A resume loses no finished patch by accident, and keeps no wrong one."""

import os
import re
import shutil
import tarfile

import numpy as np
import pytest
from numpy.testing import assert_allclose

import roicrop
from roicrop import BoxFileError, OutputError
from tests.helpers import contents, corners, noise, run, tree, write_nifti, write_table

BOX = (1, 1, 1, 9, 9, 9)


def patch_files(out):
    return {k: v for k, v in tree(out).items() if v and k.startswith(("patches", "masks", "sh"))}


def samples_in_tars(out):
    names = []
    for path in (out / "shards").glob("*.tar"):
        with tarfile.open(path) as tar:
            names += [name for name in tar.getnames() if name.endswith(".patch.npy")]
    return sorted(names)


def samples_in_manifest(out):
    rows = roicrop.read_manifest(out)
    return sorted(row["patch"].partition("#")[2] for row in rows if row["status"] == "ok")


@pytest.mark.parametrize("format", ["npy", "tar"])
@pytest.mark.parametrize("trouble", ["scan away", "scan skipped", "mask away", "scan damaged"])
def test_patches_outlive_an_absent_or_unreadable_input(study, tmp_path, trouble, format):
    masks = shutil.copytree(tmp_path / "in", tmp_path / "labels")
    options = {"mask": masks, "format": format, "jobs": 1}
    study.crop(**options)
    before, files = contents(study.out), patch_files(study.out)
    path = (masks if trouble == "mask away" else tmp_path / "in") / "v2.nii.gz"
    whole = path.read_bytes()
    path.write_bytes(whole[:-99]) if trouble == "scan damaged" else path.unlink()

    for _ in range(2):
        summary = study.crop(skip_missing=trouble == "scan skipped", **options)
        assert (summary.ok, summary.failed) == (18, 0 if trouble == "scan skipped" else 3)
        assert any("3 earlier patches" in notice.message for notice in summary.warnings)
        held = patch_files(study.out / ".roicrop/held")
        assert files.items() <= (patch_files(study.out) | held).items()
        assert format != "tar" or samples_in_tars(study.out) == samples_in_manifest(study.out)

    path.write_bytes(whole)
    study.crop(**options)
    after = contents(study.out)
    for found in (before, after):
        found.pop(".roicrop/done.jsonl", None)
    assert after == before


@pytest.mark.parametrize("as_released", [False, True])
@pytest.mark.parametrize("carried", [{}, {"a": 1, "b": 2, "c": 3}])
def test_a_held_patch_keeps_its_fold_while_the_box_files_columns_change(
    tmp_path, carried, as_released
):
    def crop(patient="y", **cells):
        rows = [corners(*BOX, volume=v, patient=p, **cells) for v, p in ("ax", ("b", patient))]
        boxes = write_table(tmp_path / "boxes.csv", *rows)
        return roicrop.crop(tmp_path / "in", boxes, out=tmp_path / "out", size=2, folds=1000)

    for name in "ab":
        write_nifti(tmp_path / f"in/{name}.nii", noise())
    crop(a=1)
    fold = roicrop.read_manifest(tmp_path / "out")[1]["roicrop_fold"]
    (tmp_path / "in/b.nii").rename(tmp_path / "away")
    crop(**carried)
    if as_released:  # the line does not name its columns
        journal = tmp_path / "out/.roicrop/done.jsonl"
        text, count = re.subn(r'(?m)^(\{"held":.*),"columns":.*', r"\1}", journal.read_text())
        assert count == 1
        journal.write_text(text)
    (tmp_path / "away").rename(tmp_path / "in/b.nii")
    with pytest.raises(OutputError, match=f"move b from fold {fold} "):
        crop("x", **carried)
    assert crop(**carried).resumed == 2


def test_shards_keep_them_too_and_nothing_is_cut_again(study, tmp_path):
    (tmp_path / "in/disk").mkdir()
    (tmp_path / "in/v2.nii.gz").rename(tmp_path / "in/disk/v2.nii.gz")
    study.crop()
    files = patch_files(study.out)
    (tmp_path / "in/disk").rename(tmp_path / "away")
    for shard in ("1/2", "0/2"):
        study.crop(shard=shard)
    assert run("merge", study.out).exit_code == 1
    assert patch_files(study.out) == files
    (tmp_path / "away").rename(tmp_path / "in/disk")
    assert study.crop().resumed == 21


@pytest.mark.parametrize("hidden_files", [True, False])
@pytest.mark.parametrize("label_maps", [True, False])
def test_they_outlive_a_folder_whose_rows_vanish_with_it(tmp_path, label_maps, hidden_files):
    """With `b` away, the other ct.nii has no namesake, and so takes another name meanwhile."""
    for seed, case in enumerate("ab"):
        write_nifti(tmp_path / f"in/{case}/ct.nii", noise(seed=seed))
        write_nifti(tmp_path / f"in/{case}/seg.nii", noise() // 100)
    out = tmp_path / "out"
    inputs = [f"{tmp_path}/in/*/ct.nii"]
    if label_maps:
        inputs = [f"{tmp_path}/in/{{id}}/{name}.nii" for name in ("ct", "seg")]
    roicrop.crop(*inputs, out=out, size=4)
    files, manifest = patch_files(out), (out / "manifest.csv").read_bytes()
    if not hidden_files:
        shutil.rmtree(out / ".roicrop")
    (tmp_path / "in/b").rename(tmp_path / "away")
    assert roicrop.crop(*inputs, out=out, size=4).ok == 1
    assert files.items() <= patch_files(out).items()
    (tmp_path / "away").rename(tmp_path / "in/b")
    roicrop.crop(*inputs, out=out, size=4)
    assert (patch_files(out), (out / "manifest.csv").read_bytes()) == (files, manifest)


def test_a_scan_that_goes_with_its_rows_takes_its_patches_along(study, tmp_path):
    study.crop()
    (tmp_path / "in/v2.nii.gz").unlink()
    write_table(study.boxes, *(row for row in study.rows if row["volume"] != "v2"))
    study.crop()
    assert not (study.out / "patches/v2").exists()


@pytest.mark.parametrize("shard", [None, "1/2"])
@pytest.mark.parametrize("text", ["volume,x1,y1,z1,x2,y2,z2\n", "volume,x,y,z\nv0,,,\n", "[]"])
def test_an_emptied_box_file_is_refused(study, text, shard):
    study.crop()
    before = tree(study.out)
    study.boxes.write_text(text)
    with pytest.raises(BoxFileError, match="would remove the 21 patches"):
        study.crop(shard=shard)
    assert tree(study.out) == before
    study.crop(overwrite=True)
    assert patch_files(study.out) == {}


def test_so_is_one_that_leaves_only_negatives(study):
    options = {"negatives": 1, "size": 1, "spacing": 1}
    study.crop(**options)
    before = tree(study.out)
    study.boxes.write_text("volume,x,y,z\nv0,,,\n")
    with pytest.raises(BoxFileError, match="would remove"):
        study.crop(**options)
    assert tree(study.out) == before


def test_a_run_of_only_negatives_resumes(study):
    study.boxes.write_text("volume,x,y,z\nv0,,,\n")
    options = {"negatives": 1, "size": 1, "spacing": 1}
    assert study.crop(**options).ok == study.crop(**options).resumed == 6


def test_a_regions_patch_outlives_its_label_map_though_the_scan_still_gives_negatives(tmp_path):
    labels = np.zeros_like(noise())
    labels[1:3, 1:3, 1:3] = 1
    for name in "ab":
        write_nifti(tmp_path / f"in/{name}.nii", noise())
        write_nifti(tmp_path / f"labels/{name}.nii", labels)
    inputs, out = (tmp_path / "in", tmp_path / "labels"), tmp_path / "out"
    options = {"out": out, "size": 2, "spacing": 1, "negatives": 1}
    roicrop.crop(*inputs, **options)
    before = (out / "patches/b/b_0001.nii.gz").read_bytes()
    (tmp_path / "labels/b.nii").unlink()
    roicrop.crop(*inputs, **options)
    assert (out / "patches/b/b_0001.nii.gz").read_bytes() == before


@pytest.mark.parametrize("name", ["{}.nii", "{}.img"])
def test_files_of_one_size_and_time_that_swap_names_are_cut_again(tmp_path, name):
    a, b = (write_nifti(tmp_path / "in" / name.format(n), noise(seed=n)) for n in (1, 2))
    for path in (tmp_path / "in").iterdir():
        os.utime(path, (1, 1))
    roicrop.crop(tmp_path / "in", out=tmp_path / "out", size=4)
    for old, new in ((a, tmp_path / "spare"), (b, a), (tmp_path / "spare", b)):
        old.rename(new)
    for out in ("out", "clean"):
        roicrop.crop(tmp_path / "in", out=tmp_path / out, size=4)
    assert tree(tmp_path / "out") == tree(tmp_path / "clean")


@pytest.mark.parametrize("other", [corners(*BOX, volume="v0"), corners(2, *BOX[1:], volume="v1")])
@pytest.mark.parametrize("added", [True, False])
@pytest.mark.parametrize("format", ["npy", "tar"])
def test_a_shared_id_cannot_pass_to_another_box(study, other, added, format):
    own = corners(*BOX, volume="v1", id="spleen")
    steps = [[own], [other | {"id": "Spleen"}, own]][:: 1 if added else -1]
    write_table(study.boxes, *steps[0])
    study.crop(format=format)
    before = tree(study.out)
    write_table(study.boxes, *steps[1])
    with pytest.raises(OutputError, match="Make the ids unique"):
        study.crop(format=format)
    assert tree(study.out) == before


def test_a_box_with_a_shared_id_may_move_and_gain_followers(study):
    rows = [corners(k, *BOX[1:], volume="v1", id="spleen") for k in range(3)]
    write_table(study.boxes, *rows[:2])
    study.crop()
    write_table(study.boxes, rows[0] | {"y1": 2}, *rows[1:], rows[1])
    summary = study.crop()
    assert (summary.ok, summary.resumed) == (4, 1)


@pytest.mark.parametrize("format", ["nii", "tar"])
@pytest.mark.parametrize("command", ["status", "merge"])
@pytest.mark.parametrize("damage", [os.unlink, lambda path: os.truncate(path, 400)])
def test_a_lost_file_is_reported_and_mended(study, command, damage, format):
    for shard in ("0/2", "1/2"):
        study.crop(format=format, shard=shard)
    if command == "status":
        assert run("merge", study.out).exit_code == 0
    name = min(patch_files(study.out))
    damage(study.out / name)
    done = run(command, study.out)
    assert done.exit_code == 1
    assert name in done.output
    study.crop(format=format)
    assert run("status", study.out).exit_code == 0


@pytest.mark.parametrize("missing_bytes", [1, 600])
def test_a_manifest_that_is_cut_short_is_not_complete(study, missing_bytes):
    study.crop()
    manifest = study.out / "manifest.csv"
    os.truncate(manifest, manifest.stat().st_size - missing_bytes)
    assert run("status", study.out).exit_code == 1


@pytest.mark.parametrize("trouble", ["away", "damaged", "no mask"])
@pytest.mark.parametrize("volume", ["boxed", "clean"])
def test_negatives_outlive_their_scan_or_its_mask(tmp_path, trouble, volume):
    for name in ("boxed", "clean", "other"):
        write_nifti(tmp_path / f"in/{name}.nii", noise())
        write_nifti(tmp_path / f"body/{name}.nii", np.ones_like(noise()))
    rows = (corners(1, 1, 1, 3, 3, 3, volume=name) for name in ("boxed", "other"))
    inputs, out = (tmp_path / "in", write_table(tmp_path / "b.csv", *rows)), tmp_path / "out"
    options = {"out": out, "size": 2, "spacing": 1, "negatives": 2, "within": tmp_path / "body"}
    assert roicrop.crop(*inputs, **options).ok == 8
    files = patch_files(out)
    path = tmp_path / ("body" if trouble == "no mask" else "in") / f"{volume}.nii"
    path.write_bytes(b"no scan") if trouble == "damaged" else path.unlink()
    for _ in range(2):
        assert roicrop.crop(*inputs, **options).ok <= 6
        assert patch_files(out) == files


def test_one_shard_of_a_whole_run_leaves_no_sample_in_two_tars(study):
    study.crop(format="tar", jobs=1)
    study.crop(format="tar", shard="0/2")
    assert "another shard has cut again" in run("merge", study.out).stderr
    study.crop(format="tar", shard="1/2")
    assert run("merge", study.out).exit_code == 0
    assert samples_in_tars(study.out) == samples_in_manifest(study.out)


def test_submit_runs_all_the_shards_that_share_a_tar(study, monkeypatch):
    monkeypatch.setattr("roicrop.store.formats.tar.MAX_TAR_BYTES", 20_000)
    study.crop(format="tar", jobs=1)
    max((study.out / "shards").iterdir()).unlink()
    assert run("submit", *study.arguments(), "--format=tar", "--shards=3", "--local").exit_code == 0
    assert samples_in_tars(study.out) == samples_in_manifest(study.out)


def test_a_patch_that_was_not_verified_does_not_pass_a_run_that_verifies(study, tmp_path):
    path = tmp_path / "in/v2.nii.gz"
    path.write_bytes(path.read_bytes()[:-8] + bytes(8))  # its checksum
    assert [study.crop(verify=False).resumed for _ in range(2)] == [0, 21]
    assert study.crop().failed == study.crop("clean").failed == 3
    assert study.crop().resumed == 18


def test_a_scale_from_all_of_a_volumes_regions_follows_the_choice_of_them(tmp_path):
    labels = np.zeros_like(noise())
    labels[1:5, 1:5, 1:5], labels[9:15, 9:15, 7:11] = 1, 2
    inputs = [write_nifti(tmp_path / n, a) for n, a in (("a.nii", noise()), ("l.nii", labels))]
    options = {"mask": "self", "normalize": "zscore", "stats": "volume", "stats_of": "mask"}
    options |= {"against": tmp_path / "t.csv", "where": "roicrop_iou>0.5", "size": 4}
    truth = [corners(1, 1, 1, 5, 5, 5), corners(9, 9, 7, 15, 15, 11)]
    for count in (1, 2, 1):
        write_table(tmp_path / "t.csv", *truth[:count])
        roicrop.crop(*inputs, out=tmp_path / "out", spacing="native", **options)
        values = noise()[(labels > 0) & (labels <= count)]
        expected = (noise()[1:5, 1:5, 1:5] - values.mean()) / values.std()
        assert_allclose(roicrop.PatchDataset(tmp_path / "out")[0]["patch"][0], expected, atol=1e-4)


def test_a_change_to_one_of_many_data_files_is_noticed(tmp_path):
    header = "NDims = 3\nDimSize = 2 2 2\nElementType = MET_UCHAR\nElementDataFile = LIST\na\nb\n"
    (tmp_path / "v.mhd").write_text(header)
    for value in (1, 2):
        for name in "ab":
            (tmp_path / "new").write_bytes(bytes([value] * 4))
            (tmp_path / "new").replace(tmp_path / name)
        roicrop.crop(tmp_path / "v.mhd", out=tmp_path / "out", size=2, format="npy")
        assert (np.load(tmp_path / "out/patches/v/v_0001.npy") == value).all()
