"""From a DICOM file's header to its slices. Runs in a worker process."""

import math
import struct
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pydicom
from pydicom.dataset import Dataset
from pydicom.multival import MultiValue
from pydicom.uid import UID, DeflatedExplicitVRLittleEndian

from roicrop.errors import reason
from roicrop.volumes.dicom.records import ImageFile, Plane, Series, Slice, Vector
from roicrop.volumes.kinds import Kind, describe_content, looks_like_dicom, named_kind

NO_SPACING = "the image states no pixel spacing; 1 mm was used"
DETECTOR_SPACING = "the pixel spacing is the detector's, so sizes in mm are magnified"
MONOCHROME1 = "the image is MONOCHROME1 (high values are dark), and was not inverted"

_PIXEL_TAGS = {
    struct.pack(f"{order}HH", 0x7FE0, element): kind
    for order in "<>"
    for element, kind in ((0x10, ""), (0x08, "f4"), (0x09, "f8"))
}
_SECONDARY_CAPTURE = "1.2.840.10008.5.1.4.1.1.7"
# These hold pixels, but are results that lie beside a scan.
_NOT_SCANS = {"SEG", "RTDOSE"}
_COSINE_TOLERANCE = 0.01


class _UnusableError(Exception):
    """A whole header that describes something we do not read."""


def parse_file(path: Path) -> ImageFile | None:
    """Return what the file holds, or None for a stray file, a report or the like."""
    series = Series()
    try:
        if not looks_like_dicom(path):
            if named_kind(path.name) is not Kind.DICOM:
                return None
            raise ValueError(describe_content(path))
        with path.open("rb") as file:
            dataset = pydicom.dcmread(file, stop_before_pixels=True, force=True)
            pixel_kind = _PIXEL_TAGS.get(file.read(4))
        syntax = dataset.file_meta.get("TransferSyntaxUID")
        if syntax == DeflatedExplicitVRLittleEndian and "Rows" in dataset:
            pixel_kind = ""
        series = _series(dataset)
        sop_class = UID(
            dataset.get("SOPClassUID") or dataset.file_meta.get("MediaStorageSOPClassUID") or ""
        )
        if series.modality in _NOT_SCANS:
            return None
        if pixel_kind is None:
            if _is_whole_without_pixels(dataset, sop_class):
                return None
            raise ValueError("it ends before its pixels")
    except Exception as error:  # pydicom has no one type for a bad file
        return ImageFile(path, series, fault=f"it is damaged: {reason(error)}", damaged=True)

    image = ImageFile(
        path,
        series,
        placed="ImagePositionPatient" in dataset or "PerFrameFunctionalGroupsSequence" in dataset,
        screenshot=sop_class.startswith(_SECONDARY_CAPTURE),
        transfer_syntax=str(syntax),
    )
    try:
        return _with_slices(image, dataset, pixel_kind)
    except _UnusableError as error:
        return replace(image, fault=str(error))
    except Exception as error:
        return replace(image, fault=f"its header is damaged: {reason(error)}")


def _is_whole_without_pixels(dataset: Dataset, sop_class: UID) -> bool:
    """Tell a report or a directory from an image that was cut short."""
    if sop_class.name.endswith("Storage") and "Image Storage" not in sop_class.name:
        return len(dataset) > 0
    return "SeriesInstanceUID" in dataset and not (
        "Image Storage" in sop_class.name or "Rows" in dataset or "ImagePositionPatient" in dataset
    )


def _series(dataset: Dataset) -> Series:
    def text(keyword: str) -> str:
        return str(dataset.get(keyword) or "").strip()

    number = Tags(dataset).number("SeriesNumber")
    return Series(
        uid=text("SeriesInstanceUID"),
        number=None if number is None else int(number),
        description=text("SeriesDescription"),
        modality=text("Modality"),
        patient_id=text("PatientID"),
        frame_of_reference=text("FrameOfReferenceUID"),
    )


class Tags:
    """Looks a tag up in a frame's own functional groups, then the shared ones, then the file."""

    def __init__(self, dataset: Dataset, frame: int | None = None) -> None:
        self._places = [dataset]
        if frame is not None:
            groups = [
                dataset.PerFrameFunctionalGroupsSequence[frame],
                *(dataset.get("SharedFunctionalGroupsSequence") or [])[:1],
            ]
            self._places = [*(item for group in groups for item in self._macros(group)), dataset]

    @staticmethod
    def _macros(group: Dataset) -> Iterator[Dataset]:
        # A private group may repeat the standard tags with meanings of its own.
        for tag in group.keys():  # noqa: SIM118 (iterating would parse the private groups)
            if not tag.is_private and group[tag].VR == "SQ":
                yield from group[tag].value[:1]

    def get(self, keyword: str) -> Any:
        for place in self._places:
            if (value := place.get(keyword)) not in (None, ""):
                return value
        return None

    def numbers(self, keyword: str, count: int) -> list[float] | None:
        if (value := self.get(keyword)) is None:
            return None
        numbers = [float(n) for n in (value if isinstance(value, MultiValue | list) else [value])]
        if len(numbers) != count or not all(map(math.isfinite, numbers)):
            raise _UnusableError(f"its {keyword} is {value}")
        return numbers

    def number(self, *keywords: str) -> float | None:
        """Return the first of these tags that is a number. A malformed one is passed over."""
        for keyword in keywords:
            try:
                if found := self.numbers(keyword, 1):
                    return found[0]
            except (ValueError, TypeError, _UnusableError):
                continue
        return None


def _with_slices(image: ImageFile, dataset: Dataset, pixel_kind: str) -> ImageFile:
    photometric = dataset.get("PhotometricInterpretation") or "MONOCHROME2"
    frames = int(dataset.get("NumberOfFrames") or 1)
    enhanced = "PerFrameFunctionalGroupsSequence" in dataset
    if not photometric.startswith("MONOCHROME"):
        raise _UnusableError(f"it is a colour image ({photometric}), which roicrop does not read")
    if dataset.get("ModalityLUTSequence"):
        raise _UnusableError("its values go through a Modality LUT, which roicrop does not read")
    if frames > 1 and not enhanced:
        raise _UnusableError(f"it has {frames} frames, and no position for each")
    if not pixel_kind and dataset.BitsAllocated not in (8, 16, 32):
        raise _UnusableError(f"it has {dataset.BitsAllocated} bits to a pixel")
    stored_type = pixel_kind or f"{'ui'[dataset.PixelRepresentation]}{dataset.BitsAllocated // 8}"

    warnings = {MONOCHROME1} if photometric == "MONOCHROME1" else set()
    slices = [
        _slice(image, Tags(dataset, frame if enhanced else None), frame, stored_type, warnings)
        for frame in range(frames)
    ]
    kind = "DICOM, enhanced" if enhanced else "DICOM" if image.placed else "DICOM, one image"
    if "MOSAIC" in (dataset.get("ImageType") or ()) and not enhanced:
        kind, slices = "DICOM, mosaic", _tiles(dataset, slices[0])
    return replace(image, kind=kind, slices=tuple(slices), warnings=tuple(sorted(warnings)))


def _slice(image: ImageFile, tags: Tags, frame: int, stored: str, warnings: set[str]) -> Slice:
    spacing = tags.numbers("PixelSpacing", 2)
    if image.placed:
        position = tags.numbers("ImagePositionPatient", 3)
        cosines = tags.numbers("ImageOrientationPatient", 6)
        if not (position and cosines and spacing and min(spacing) > 0):
            missing = "position" if not position else "spacing" if cosines else "orientation"
            raise _UnusableError(f"it states no {missing} for its pixels")
    else:
        position, cosines = [0, 0, 0], [1, 0, 0, 0, 1, 0]
        if not spacing or min(spacing) <= 0:
            spacing = tags.numbers("ImagerPixelSpacing", 2)
            warnings.add(DETECTOR_SPACING if spacing and min(spacing) > 0 else NO_SPACING)
        if not spacing or min(spacing) <= 0:
            spacing = [1, 1]

    height, width = int(tags.get("Rows")), int(tags.get("Columns"))
    if not height or not width:
        raise _UnusableError(f"it has {width}x{height} pixels")
    slope, intercept = (tags.numbers(f"Rescale{part}", 1) for part in ("Slope", "Intercept"))
    if slope == [0]:
        raise _UnusableError("its RescaleSlope is 0")
    instance = tags.number("InstanceNumber")
    return Slice(
        path=image.path,
        frame=frame,
        top_left=(0, 0),
        plane=Plane(width, height, *_directions(cosines), spacing_mm=(spacing[1], spacing[0])),
        position_mm=_vector(position),
        thickness_mm=abs(tags.number("SpacingBetweenSlices") or tags.number("SliceThickness") or 1),
        stored_type=stored,
        slope=slope[0] if slope else 1.0,
        intercept=intercept[0] if intercept else 0.0,
        channel_key=(
            tags.number("EchoNumbers") or 0,
            tags.number("EffectiveEchoTime", "EchoTime") or 0,
            tags.number("TemporalPositionIndex", "TemporalPositionIdentifier") or 0,
            tags.number("NominalCardiacTriggerDelayTime", "TriggerTime", "FrameReferenceTime") or 0,
            tags.number("AcquisitionNumber") or 0,
            tags.number("DiffusionBValue") or 0,
            str(tags.get("FrameType") or tags.get("ImageType")),
        ),
        instance=None if instance is None else int(instance),
    )


def _vector(numbers: Any) -> Vector:
    x, y, z = map(float, numbers)
    return x, y, z


def _directions(cosines: list[float]) -> tuple[Vector, Vector, Vector]:
    a, b, c, d, e, f = cosines
    axes = [(a, b, c), (d, e, f), (b * f - c * e, c * d - a * f, a * e - b * d)]
    lengths = [math.hypot(*axis) for axis in axes]
    if max(abs(length - 1) for length in lengths) > _COSINE_TOLERANCE:
        raise _UnusableError(f"its orientation, {cosines}, is not two perpendicular directions")
    row, column, normal = (
        _vector(part / length for part in axis) for axis, length in zip(axes, lengths, strict=True)
    )
    return row, column, normal


def _tiles(dataset: Dataset, whole: Slice) -> list[Slice]:
    """Split a Siemens mosaic, whose position is that of one large slice with the same centre."""
    from nibabel.nicom import csareader

    csa = csareader.get_csa_header(dataset)
    count = csa and csareader.get_n_mosaic(csa)
    direction = csa and csareader.get_slice_normal(csa)
    if not count or direction is None or not dataset.get("SpacingBetweenSlices"):
        raise _UnusableError("it is a mosaic without the CSA header that lays out its tiles")

    plane = whole.plane
    across = math.isqrt(count - 1) + 1
    width, height = plane.width // across, plane.height // across
    if (width * across, height * across) != (plane.width, plane.height):
        raise _UnusableError(f"its mosaic of {count} tiles does not divide its pixels")
    normal = np.array(plane.normal) * np.sign(np.dot(plane.normal, direction))
    first = (
        np.array(whole.position_mm)
        + np.array(plane.row) * plane.spacing_mm[0] * (plane.width - width) / 2
        + np.array(plane.column) * plane.spacing_mm[1] * (plane.height - height) / 2
    )
    return [
        replace(
            whole,
            top_left=(tile // across * height, tile % across * width),
            plane=replace(plane, width=width, height=height, normal=_vector(normal)),
            position_mm=_vector(first + normal * whole.thickness_mm * tile),
        )
        for tile in range(count)
    ]
