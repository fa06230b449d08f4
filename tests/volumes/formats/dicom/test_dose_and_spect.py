"""Doses and reconstructed SPECT as volumes, and when a dose counts as one."""

import numpy as np
import pytest
import SimpleITK as sitk
from numpy.testing import assert_allclose, assert_array_equal
from pydicom import uid

from roicrop.errors import VolumeError
from roicrop.volumes.discovery.catalog import Catalog, VolumeReading
from tests.helpers import (
    apply,
    corners,
    dicom_slice,
    noise,
    one,
    save_dicom,
    write_dicom,
    write_nifti,
)
from tests.volumes.formats.dicom.nuclear import write_dose, write_pet, write_spect

STORED = noise((4, 3, 3), np.uint16)
CORONAL = [1, 0, 0, 0, 0, -1]  # its normal is +y


def origins_mm(volume):
    grid = volume.grid
    along = range(grid.shape[2]) if grid.slice_positions is None else grid.slice_positions
    return apply(grid.voxel_to_world, [(0, 0, k) for k in along])


@pytest.mark.parametrize(
    ("offsets", "orientation", "origins", "order"),
    [
        ([0, 2, 5], CORONAL, [(7, 8, 9), (7, 10, 9), (7, 13, 9)], 1),
        ([0, -2, -4], None, [(7, 8, 5), (7, 8, 7), (7, 8, 9)], -1),
        ([9, 12, 15], None, [(7, 8, 9), (7, 8, 12), (7, 8, 15)], 1),
    ],
)
def test_a_dose_lies_at_its_offsets_in_gray(read, tmp_path, offsets, orientation, origins, order):
    tags = {"ImageOrientationPatient": orientation} if orientation else {}
    dose = read(
        write_dose(tmp_path / "d.dcm", STORED, (7, 8, 9), GridFrameOffsetVector=offsets, **tags)
    )
    assert_allclose(origins_mm(dose), origins)
    assert_array_equal(dose.values[0], STORED[:, :, ::order] / 4)
    assert (dose.unit, dose.modality, dose.notes) == ("Gy", "RTDOSE", "")


def test_a_dose_with_a_file_for_each_plane(read, tmp_path):
    for k in range(3):
        write_dose(tmp_path / f"{k}.dcm", STORED[:, :, k : k + 1], (0, 0, 2 * k))
    assert_array_equal(read(tmp_path).values[0], STORED / 4)


@pytest.mark.parametrize(
    ("write", "tags", "cause"),
    [
        (write_dose, {"DoseGridScaling": None}, "DoseGridScaling"),
        (write_dose, {"GridFrameOffsetVector": None}, "no GridFrameOffsetVector"),
        (write_dose, {"GridFrameOffsetVector": [0, 1]}, "each of 3 frames"),
        (write_dose, {"GridFrameOffsetVector": [0, 1, 1]}, "one way"),
        (write_dose, {"GridFrameOffsetVector": [5, 6, 7]}, "starts at 5"),
        (
            write_dose,
            {"GridFrameOffsetVector": [9, 10, 11], "ImageOrientationPatient": CORONAL},
            "at 9",
        ),
        (write_dose, {"ImagePositionPatient": None}, "no position"),
        (write_spect, {"SpacingBetweenSlices": None, "SliceThickness": 4}, "SpacingBetweenSlices"),
        (write_spect, {"DetectorInformationSequence": []}, "no ImagePositionPatient"),
        (write_spect, {"ImageType": ["ORIGINAL", "PRIMARY", "TOMO"]}, "no position for each"),
    ],
)
def test_frames_are_never_placed_by_a_guess(read, tmp_path, write, tags, cause):
    with pytest.raises(VolumeError, match=cause):
        read(write(tmp_path / "a.dcm", STORED, (7, 8, 9), **tags))


@pytest.mark.parametrize("step", [4, -4])
def test_spect_is_stacked_along_the_normal(read, tmp_path, step):
    path = write_spect(tmp_path / "a.dcm", STORED, (7, 8, 9), CORONAL, SpacingBetweenSlices=step)
    spect, order = read(path), np.sign(step)
    assert_allclose(origins_mm(spect)[::order], [(7, 8 + k * step, 9) for k in range(3)])
    assert_array_equal(spect.values[0], STORED[:, :, ::order])


def test_the_time_slots_of_gated_spect_are_channels(read, tmp_path):
    path = write_spect(
        tmp_path / "a.dcm",
        np.dstack([STORED, STORED + 1]),
        ImageType=["ORIGINAL", "PRIMARY", "RECON GATED TOMO", "EMISSION"],
        SliceVector=[1, 2, 3] * 2,
        TimeSlotVector=[1, 1, 1, 2, 2, 2],
    )
    assert_array_equal(read(path).values, [STORED, STORED + 1])


@pytest.mark.parametrize("name", ["more_volumes/dcm_rtdose/rtdose.dcm", "faults/spect/scan.dcm"])
def test_real_files_agree_with_simpleitk(read, real_data, name):
    volume, peer = read(real_data / name), sitk.ReadImage(real_data / name)
    scaling = float(peer.GetMetaData("3004|000e")) if "dose" in name else 1  # it applies none
    assert_allclose(volume.values[0], sitk.GetArrayFromImage(peer).T * scaling, rtol=1e-6)
    last = [side - 1 for side in peer.GetSize()]
    assert_allclose(
        apply(volume.grid.voxel_to_world, last), peer.TransformIndexToPhysicalPoint(last)
    )
    assert ("not in Gy" in volume.notes) == ("dose" in name)  # that one is relative


def write_plan(path, kind, **ids):
    """Write an RTPLAN or an RTSTRUCT, which hold no pixels."""
    sop_class = {"RTPLAN": uid.RTPlanStorage, "RTSTRUCT": uid.RTStructureSetStorage}[kind]
    absent = dict.fromkeys(["PixelData", "Rows", "ImagePositionPatient"])
    tags = {"Modality": kind, "SOPClassUID": sop_class} | absent | ids
    save_dicom(path, dicom_slice(STORED[:, :, 0], (0, 0, 0), "1.8", **tags))


@pytest.fixture(scope="module")
def clinic(tmp_path_factory):
    """One patient's files lie together, one's apart, and one's CT below. The last has no CT."""
    tree = tmp_path_factory.mktemp("clinic")
    places = {"a": ("a", "a"), "b": ("b/ct", "b/rt"), "c": ("c/ct", "c"), "d": (None, "d")}
    for n, (name, (scan, others)) in enumerate(places.items()):
        ids = {"PatientID": f"P{name}", "FrameOfReferenceUID": f"1.9.{n}", "SeriesNumber": 1}
        if scan:
            write_dicom(tree / scan, STORED + n, series=f"1.3.{n}", **ids)
        write_dose(tree / others / f"RD{name}.dcm", STORED * 4 + 40 * n, series=f"1.7.{n}", **ids)
        for kind in ("RTPLAN", "RTSTRUCT"):
            write_plan(tree / others / f"{kind}.dcm", kind, **ids)
    return tree


@pytest.mark.parametrize(
    ("volumes", "options", "expected"),
    [
        ("", {}, ["1.3.0", "1.3.1", "1.3.2"]),
        ("", {"series": "1"}, ["1.3.0", "1.3.1", "1.3.2"]),
        ("", {"series": "1.7.0"}, ["1.7.0"]),
        ("", {"modality": "RTDOSE"}, ["1.7.0", "1.7.1", "1.7.2", "1.7.3"]),
        ("{id}", {}, ["1.3.0", "1.3.1", "1.3.2", "1.7.3"]),
        ("a/*.dcm", {}, ["1.3.0"]),
        ("a/RDa.dcm", {}, ["1.7.0"]),
        ("b/rt", {}, ["1.7.1"]),
        ("*/RD*.dcm", {}, ["1.7.0", "1.7.2", "1.7.3"]),
    ],
)
def test_when_a_dose_counts(clinic, workers, volumes, options, expected):
    sources = Catalog(str(clinic / volumes), workers, VolumeReading(**options)).sources()
    assert sorted(source.dicom_series().uid for source in sources) == expected


def test_a_row_gets_a_dose_only_by_naming_its_file(read, clinic, workers):
    assert [read(clinic, row).modality for row in ("a", "b", "c", "Pa", "RDa")] == [
        *["CT"] * 4,
        "RTDOSE",
    ]
    for row, cause in {
        "d": "a dose, but no scan",
        "rt": "a dose, but no scan",
        "Pd": "No scan",
    }.items():
        with pytest.raises(VolumeError, match=cause):
            read(clinic, row)
    assert Catalog(str(clinic / "a"), workers).sources()[0].name == "a"


def test_a_dose_beside_another_format_or_picked_by_its_description(read, tmp_path):
    write_nifti(tmp_path / "ct.nii", STORED)
    write_dose(tmp_path / "RD.dcm", STORED, SeriesDescription="Plan dose")
    assert read(tmp_path).kind == "NIfTI-1"
    assert read(tmp_path, tmp_path.name, series="plan").modality == "RTDOSE"


@pytest.mark.parametrize("pattern", ["", "{id}"])
def test_each_ct_gets_its_own_dose_from_the_same_tree(cut, clinic, pattern):
    rows = [corners(0, 0, 0, 4, 3, 3, volume=name) for name in "abc"]
    tree = clinic / pattern
    found = cut(tree, *rows, size=(4, 3, 3), with_={"dose": tree}, modality={"dose": "RTDOSE"})
    for n, patch in enumerate(found):
        assert_array_equal(one([patch]).array, STORED + n)
        assert_array_equal(patch.with_["dose"], STORED + 10 * n)


@pytest.mark.parametrize("patient", ["P0", ""])
def test_of_a_patients_studies_that_in_the_same_frame_is_the_partner(workers, tmp_path, patient):
    for n in range(2):
        ids = {"FrameOfReferenceUID": f"1.9.{n}", "PatientID": patient}
        write_dicom(tmp_path / f"visit{n}", STORED, series=f"1.3.{n}", **ids)
        write_pet(tmp_path / f"visit{n}", STORED, series=f"1.4.{n}", **ids)
    cts, pets = (
        Catalog(str(tmp_path), workers, VolumeReading(modality=code)) for code in ("CT", "PT")
    )
    partners = [pets.partner(source, "", cts) for source in cts.sources()]
    assert [source.dicom_series().uid for source in partners] == ["1.4.0", "1.4.1"]


def test_the_doses_of_several_beams_are_never_taken_for_one(read, workers, tmp_path):
    for beam in (1, 2):
        write_dose(tmp_path / f"rt/beam{beam}.dcm", STORED * beam, InstanceNumber=beam)
    for volumes in ("rt", "rt/*.dcm"):
        names = [source.name for source in Catalog(str(tmp_path / volumes), workers).sources()]
        assert names == ["beam1", "beam2"]
    assert_array_equal(read(tmp_path, "beam2").values, [STORED / 2])
    for row in ("rt", "P0"):
        with pytest.raises(VolumeError, match="pattern that matches one"):
            read(tmp_path, row)


@pytest.mark.parametrize("series", ["1.2.3", "1.2"])
@pytest.mark.parametrize("cut_off", [0, 100, 156])
def test_a_dose_never_spoils_the_scan_beside_it(read, tmp_path, series, cut_off):
    """Not under the scan's own UID, and not if it is cut within its pixels or just before them."""
    write_dicom(tmp_path, STORED)
    path = write_dose(tmp_path / "RD.dcm", STORED, series=series)
    path.write_bytes(path.read_bytes()[: -cut_off or None])
    assert_array_equal(read(tmp_path).values, [STORED])
    if cut_off:
        with pytest.raises(VolumeError, match=r"RD\.dcm"):
            read(tmp_path, modality="RTDOSE")
