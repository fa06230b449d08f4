"""Files that hold a whole volume, and a position only for its first frame: doses and SPECT.

Runs in a worker process.
"""

from itertools import pairwise

from roicrop.volumes.formats.dicom.file_records import ImageFile, Slice
from roicrop.volumes.formats.dicom.file_slices import with_slices
from roicrop.volumes.formats.dicom.tags import Dataset, Tags, UnusableError, moved

DOSE, SPECT = "DICOM, dose", "DICOM, SPECT"
NOT_IN_GRAY = "the dose's DoseUnits is not GY, so its values are not in Gy"

# Writers round the first offset and the position differently.
_SAME_MM = 0.01
_SAME_COSINE = 1e-4
_AXIAL = (1, 0, 0, 0, 1, 0)


def is_frame_stack(file: ImageFile) -> bool:
    """Say whether the file is a volume by itself, whatever else its series holds."""
    return file.kind in (DOSE, SPECT) and len(file.slices) > 1


def several_volumes(files: list[ImageFile]) -> bool:
    """Say whether a series' files are different volumes, and not parts or copies of one."""
    return any(map(is_frame_stack, files)) and len({f.instance_uid or f.path for f in files}) > 1


def is_reconstructed_spect(dataset: Dataset) -> bool:
    tags = Tags(dataset)
    return (
        (tags.holds("ImageType", "RECON TOMO") or tags.holds("ImageType", "RECON GATED TOMO"))
        and _frames(dataset) > 1
        and "PerFrameFunctionalGroupsSequence" not in dataset
    )


def with_dose_frames(image: ImageFile, dataset: Dataset, pixel_kind: str) -> ImageFile:
    tags = Tags(dataset)
    (scaling,) = tags.numbers("DoseGridScaling", 1) or [0]
    if scaling <= 0:
        raise UnusableError("it is a dose without a DoseGridScaling above 0")
    whole = with_slices(image._replace(placed=True), dataset, pixel_kind, only_first=True)
    first = whole.slices[0]._replace(slope=scaling, intercept=0.0, mapping=None)
    offsets_mm = _dose_offsets_mm(tags, _frames(dataset), first)
    in_gray = str(tags.get("DoseUnits")).upper() == "GY"
    return whole._replace(
        kind=DOSE,
        slices=tuple(_moved(first, frame, mm) for frame, mm in enumerate(offsets_mm)),
        unit="Gy" if in_gray else str(tags.get("DoseUnits") or "").lower(),
        warnings=whole.warnings if in_gray else (*whole.warnings, NOT_IN_GRAY),
    )


def _dose_offsets_mm(tags: Tags, frames: int, first: Slice) -> list[float]:
    """The vector holds offsets along the normal if it starts at 0, and else the patient's z."""
    if frames == 1:
        return [0]
    offsets = _per_frame(tags, "GridFrameOffsetVector", frames)
    if offsets is None:
        raise UnusableError(f"it has {frames} frames, and no GridFrameOffsetVector to place them")
    steps = [after - before for before, after in pairwise(offsets)]
    if not (min(steps) > 0 or max(steps) < 0):
        raise UnusableError("its GridFrameOffsetVector does not run one way")
    cosines = zip([*first.plane.row, *first.plane.column], _AXIAL, strict=True)
    axial = all(abs(cosine - expected) <= _SAME_COSINE for cosine, expected in cosines)
    is_z = axial and abs(offsets[0] - first.position_mm[2]) <= _SAME_MM
    if abs(offsets[0]) > _SAME_MM and not is_z:
        raise UnusableError(
            f"its GridFrameOffsetVector starts at {offsets[0]:g}, which is neither 0 nor the z of "
            "an axial first frame"
        )
    return [offset - offsets[0] for offset in offsets]


def with_spect_frames(image: ImageFile, dataset: Dataset, pixel_kind: str) -> ImageFile:
    """The time slots of a gated scan become channels."""
    tags, frames = Tags(dataset), _frames(dataset)
    detectors = Tags(next(iter(tags.items("DetectorInformationSequence")), {}))
    for keyword in ("ImagePositionPatient", "ImageOrientationPatient"):
        if not detectors.is_blank(keyword):
            dataset.update({keyword: detectors.get(keyword)})
        elif tags.is_blank(keyword):
            raise UnusableError(f"its DetectorInformationSequence states no {keyword}")
    if not (step_mm := tags.number("SpacingBetweenSlices")):
        raise UnusableError(f"it has {frames} frames, and no SpacingBetweenSlices to place them")

    whole = with_slices(image._replace(placed=True), dataset, pixel_kind, only_first=True)
    (first,) = whole.slices
    numbers = _per_frame(tags, "SliceVector", frames) or range(1, frames + 1)
    slots = _per_frame(tags, "TimeSlotVector", frames) or [0] * frames
    slices = [
        _moved(first, frame, (number - numbers[0]) * step_mm)._replace(
            channel_key=first.channel_key._replace(time_point=slot),
        )
        for frame, (number, slot) in enumerate(zip(numbers, slots, strict=True))
    ]
    return whole._replace(kind=SPECT, slices=tuple(slices))


def _frames(dataset: Dataset) -> int:
    return int(dataset.get("NumberOfFrames") or 1)


def _per_frame(tags: Tags, keyword: str, frames: int) -> list[float] | None:
    try:
        return tags.numbers(keyword, frames)
    except UnusableError:
        raise UnusableError(f"its {keyword} is not a number for each of {frames} frames") from None


def _moved(first: Slice, frame: int, along_normal_mm: float) -> Slice:
    position = moved(first.position_mm, first.plane.normal, along_normal_mm)
    return first._replace(frame=frame, position_mm=position)
