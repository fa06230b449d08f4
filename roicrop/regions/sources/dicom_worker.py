"""A DICOM SEG or RTSTRUCT, and the series that it refers to. Runs in a worker process."""

from collections.abc import Iterable
from pathlib import Path

from pydicom.dataset import Dataset
from pydicom.filereader import dcmread, read_partial
from pydicom.tag import Tag

from roicrop.files.lending import system_path
from roicrop.regions.region import ReferredScan, RegionSet
from roicrop.regions.sources.dicom_structures import StructureFile
from roicrop.regions.sources.rt_contours import read_contours, structure_names
from roicrop.regions.sources.seg_frames import read_segments, segment_names
from roicrop.volumes.formats.dicom.records import Series

_MODALITIES = ("SEG", "RTSTRUCT")
# Enough to find a series of which some images are absent.
_IMAGES_KEPT = 8


def read_structures(path: Path) -> RegionSet | None:
    """Return None for DICOM of any other kind."""
    dataset = dcmread(system_path(path), stop_before_pixels=True, force=True)
    if dataset.get("Modality") == "SEG":
        segments, origins_mm = read_segments(path, dataset)
        size = (int(dataset.Columns), int(dataset.Rows))
        return RegionSet(
            "seg", "DICOM SEG", segments, None, _referred_scan(dataset), origins_mm, size
        )
    if dataset.get("Modality") == "RTSTRUCT":
        structures = read_contours(path, dataset)
        return RegionSet("rtstruct", "DICOM RTSTRUCT", structures, None, _referred_scan(dataset))
    return None


def describe_structures(path: Path) -> StructureFile | None:
    """Read the contours and frames only where it must. Return None for any other file."""
    modality = ""
    try:
        modality = _read_before(path, "ModalitiesInStudy").get("Modality")
        return _described(path) if modality in _MODALITIES else None
    except Exception:  # pydicom raises many kinds, and one damaged file must not stop the search
        # It can still pair by name. Reading it in full then tells its volume's rows what is wrong.
        return StructureFile(path, Series(modality=modality)) if modality in _MODALITIES else None


def _described(path: Path) -> StructureFile:
    dataset = _read_before(path, "ROIContourSequence")
    number = dataset.get("SeriesNumber")
    series = Series(
        uid=str(dataset.get("SeriesInstanceUID") or ""),
        number=int(number) if isinstance(number, int) else None,
        description=str(dataset.get("SeriesDescription") or dataset.get("StructureSetLabel") or ""),
        modality=dataset.Modality,
    )
    names = segment_names(dataset) if dataset.Modality == "SEG" else structure_names(dataset)
    referred = _referred_scan(dataset)
    if not referred.scan_uids:  # its frames or contours may still name their images
        referred = _referred_scan(dcmread(system_path(path), stop_before_pixels=True, force=True))
    return StructureFile(path, series, referred, tuple(names))


def _read_before(path: Path, keyword: str) -> Dataset:
    end = Tag(keyword)
    with system_path(path).open("rb") as file:
        return read_partial(file, stop_when=lambda tag, vr, length: tag >= end, force=True)


def _referred_scan(dataset: Dataset) -> ReferredScan:
    """Most of these sequences are optional, so each fact is looked for in several."""
    if dataset.Modality == "SEG":
        frames = _distinct([dataset], "FrameOfReferenceUID")
        series = _items(dataset, "ReferencedSeriesSequence")
        images = [] if _distinct(series, "SeriesInstanceUID") else _source_images(dataset)
    else:
        listed = "ReferencedFrameOfReferenceSequence"
        frames = (
            _distinct(_items(dataset, listed), "FrameOfReferenceUID")
            or _distinct(dataset.StructureSetROISequence, "ReferencedFrameOfReferenceUID")
            or _distinct([dataset], "FrameOfReferenceUID")
        )
        series = _items(dataset, listed, "RTReferencedStudySequence", "RTReferencedSeriesSequence")
        images = [image for one in series for image in _items(one, "ContourImageSequence")]
        images = images or _items(
            dataset, "ROIContourSequence", "ContourSequence", "ContourImageSequence"
        )
    return ReferredScan(
        _distinct(series, "SeriesInstanceUID"),
        frames,
        str(dataset.get("PatientID") or "").strip(),
        _distinct(images[:: len(images) // _IMAGES_KEPT + 1], "ReferencedSOPInstanceUID"),
    )


def _source_images(seg: Dataset) -> list[Dataset]:
    derived = ("DerivationImageSequence", "SourceImageSequence")
    return (
        _items(seg, "SourceImageSequence")
        or _items(seg, "ReferencedSeriesSequence", "ReferencedInstanceSequence")
        or _items(seg, "SharedFunctionalGroupsSequence", *derived)
        or _items(seg, "PerFrameFunctionalGroupsSequence", *derived)
    )


def _items(dataset: Dataset, *keywords: str) -> list[Dataset]:
    """Return the items of the last of these sequences, each of which lies in the one before."""
    items = [dataset]
    for keyword in keywords:
        items = [inner for item in items for inner in item.get(keyword) or []]
    return items


def _distinct(items: Iterable[Dataset], keyword: str) -> tuple[str, ...]:
    return tuple(dict.fromkeys(str(uid) for item in items if (uid := item.get(keyword))))
