"""DICOM headers without pydicom, which takes ten times as long.

A file that is damaged, or is in a rare form, is left to `with_pydicom.py` with the reason. For a
file that is taken here, the two must give the same answer.
Nothing here imports NumPy, which would double the time that a worker takes to start on it.
"""

import math
from contextlib import suppress
from functools import lru_cache
from pathlib import Path
from typing import Any, NamedTuple

from roicrop import files
from roicrop.errors import VolumeError, reason
from roicrop.volumes.formats.dicom.headers import vendors
from roicrop.volumes.formats.dicom.headers.builtin_values import (
    ACQUISITION_TIME,
    CONTENT_TIME,
    DATE_TIME,
    FRAME_GROUPS,
    INSTANCE,
    INSTANCE_UID,
    POSITION,
    TAGS,
    dataset_of,
    kept_value,
    value_of,
)
from roicrop.volumes.formats.dicom.headers.elements import (
    TRANSFER_SYNTAX,
    UNDEFINED,
    Element,
    Elements,
    UnusualError,
    frame_bounds,
    items_of,
    tags_to_join,
    walk,
)
from roicrop.volumes.formats.dicom.headers.layouts import with_planes
from roicrop.volumes.formats.dicom.headers.slices import CLASSIC, image_file
from roicrop.volumes.formats.dicom.headers.tags import (
    NOT_SCANS,
    UIH_POSITIONS,
    Tags,
    UnusableError,
    has_odd_high_bit,
    series_of,
)
from roicrop.volumes.formats.dicom.records import (
    COMPRESSED,
    FrameForm,
    ImageFile,
    Stamp,
    StoredFrames,
    Vector,
)
from roicrop.volumes.formats.first_bytes import DICOM_SUFFIXES, starts_as_dicom

_IMAGE_TYPE, _SOP_CLASS, _FRAMES = 0x0008_0008, 0x0008_0016, 0x0028_0008
_MEDIA_CLASS = 0x0002_0002
_WANTED = frozenset(
    {
        *TAGS,
        *vendors.CSA_TAGS,
        *vendors.PHILIPS_TAGS,
        vendors.GE_SEQUENCE_NAME,
        vendors.GE_REVERSED_VOLUMES,
    }
)
# These differ from slice to slice. The others that a classic slice needs are mostly its series'.
_OWN_TAGS = {POSITION, INSTANCE, INSTANCE_UID, DATE_TIME, ACQUISITION_TIME, CONTENT_TIME}
_OWN_AND_META = frozenset({*_OWN_TAGS, _MEDIA_CLASS, TRANSFER_SYNTAX})
_COMMON_TAGS = tags_to_join(_WANTED - _OWN_AND_META - vendors.CSA_TAGS)
_SOME_TAGS = (INSTANCE_UID, 0x0008_0060, 0x0020_000E, 0x0020_0037)
_ABSENT = (b"", b"")
_GLANCE = 1 << 14
_FIRST_READ, _BYTES_AT_ONCE, _LONGEST_HEADER = 1 << 13, 1 << 20, 1 << 28
# What a file that is not on disk may hold after its pixels.
_SPARE_BYTES = 64 << 20
# The classes that lie beside scans and hold no image: structures, plans, reports, presentations.
_NO_IMAGES = tuple(
    b"1.2.840.10008.5.1.4.1.1." + end for end in (b"481.3", b"481.5", b"88.", b"11.")
)

# Philips' tags of a file, and those of each of its frames.
_OfPhilips = tuple[vendors.PhilipsValues, list[vendors.PhilipsValues]]


class _Image(NamedTuple):
    """A file as its header has it, and the size of its frames."""

    file: ImageFile
    frames: int = 0
    form: FrameForm | None = None  # None for a file that has a fault


class SomeTags(NamedTuple):
    """The text of a few tags that come early in a header. One that was not found is ""."""

    instance_uid: str
    modality: str
    series_uid: str
    orientation: str


def some_tags(start: bytes) -> SomeTags:
    """Take the start of any file."""
    values = _first_elements(start, *_SOME_TAGS)
    return SomeTags(*(value.decode("latin-1").strip("\0 ") for value in values))


def _first_elements(start: bytes, *tags: int) -> list[bytes]:
    found: dict[int, Element] = {}
    with suppress(IndexError, ValueError, UnusualError):
        walk(start, (TRANSFER_SYNTAX, *tags), found)
    return [found.get(tag, _ABSENT)[1] for tag in tags]


def glance_at(paths: list[str]) -> list[SomeTags]:
    """This is far quicker than reading a long header."""
    return [some_tags(start[1]) for start in _read_starts(paths, _GLANCE) if start]


def scan_files(paths: list[str]) -> list[ImageFile | str | None]:
    """Return for each file what it holds, or None if that is no scan, or why it needs pydicom."""
    found: list[ImageFile | str | None] = []
    count, size = 1, _FIRST_READ
    growth = 4 if files.on_disk(*paths[:1]) else len(paths)  # elsewhere, each round costs more
    while some := paths[len(found) : len(found) + count]:
        scanned = _scan_each(some, size)
        found += [file for file, _ in scanned]
        longest = max(header_bytes for _, header_bytes in scanned)
        # The next headers are probably as long as these.
        size = min(longest + _FIRST_READ // 8, _BYTES_AT_ONCE) if longest else _FIRST_READ
        count = min(growth * count, _BYTES_AT_ONCE // size)
    return found


def _scan_each(paths: list[str], count: int) -> list[tuple[ImageFile | str | None, int]]:
    def scan(path: str) -> tuple[ImageFile | str | None, int]:
        start = starts[path]
        return _scan(path, *start) if start else ("it is empty, or cannot be read", 0)

    starts = dict(zip(paths, _read_starts(paths, count), strict=True))
    return files.for_each(scan, paths)


def scan_in_folder(folder: Path, paths: list[str]) -> list[ImageFile | str | None]:
    """For a worker, which names `folder` if it crashes."""
    return scan_files(paths)


def _read_starts(paths: list[str], count: int) -> list[tuple[Stamp, bytes] | None]:
    """Return each file's stamp, from before it was read, and its first bytes."""
    stamps = [status and status.stamp for status in files.statuses(paths)]
    # What is empty is not opened: it may be a pipe.
    some = [n for n, stamp in enumerate(stamps) if stamp and stamp[0]]
    buffers = [bytearray(min(count, stamp[0])) for stamp in stamps if stamp and stamp[0]]
    filled = files.read_into([paths[n] for n in some], [0] * len(some), buffers)
    read = {n: bytes(data) for n, data, whole in zip(some, buffers, filled, strict=True) if whole}
    return [(stamp, read[n]) if stamp and n in read else None for n, stamp in enumerate(stamps)]


def _scan(path: str, stamp: Stamp, data: bytes) -> tuple[ImageFile | str | None, int]:
    """Take the start of a file. Also return the length of its header."""
    try:
        if not starts_as_dicom(data):
            if Path(path).suffix.lower() in DICOM_SUFFIXES:
                raise UnusualError("it does not start as DICOM does")
            return None, 0
        own: dict[int, Element] = {}
        if not (walked := _walk(path, data, own)):
            return None, 0
        header, elements = walked
        if not (image := _like_others(path, elements, own) or _image(path, header)):
            return None, 0
        stored = _stored_frames(path, data, image, elements, size=stamp[0])
        if stored and stamp[0] > stored.bounds[-1] + _SPARE_BYTES and not files.on_disk(path):
            return image.file._replace(fault="it holds far more than its pixels"), 0
        return image.file._replace(stamp=stamp, stored=stored), elements.pixels_offset
    except UnusualError as error:
        return str(error), 0
    except VolumeError:
        raise
    except Exception as error:  # pydicom's reader says what is wrong with it
        return f"its header is unusual: {reason(error)}", 0


def _walk(path: str, data: bytes, own: dict[int, Element]) -> tuple[bytes, Elements] | None:
    """Read on until the pixels are reached. Return None for a class that has none."""
    while True:
        try:
            return data, walk(data, _OWN_AND_META, own, _COMMON_TAGS)
        except IndexError:
            if _first_elements(data, _SOP_CLASS)[0].startswith(_NO_IMAGES):
                return None
            (start,) = _read_starts([path], min(8 * len(data), _LONGEST_HEADER))
            if not start or len(start[1]) <= len(data):
                raise UnusualError("it has no pixels") from None
            data = start[1]


def _image(path: str, header: bytes) -> _Image | None:
    found: dict[int, Element] = {}
    syntax = walk(header, _WANTED, found).syntax
    reversed_volumes = _pop_reversed_volumes(found)
    siemens = {tag: found.pop(tag) for tag in vendors.CSA_TAGS.intersection(found)}
    of_philips = _pop_philips(found)
    dataset = dataset_of(found, b"")
    if Tags(dataset).holds("ImageType", "MOSAIC") and _is_siemens_mosaic(dataset):
        dataset[vendors.MOSAIC_LAYOUT] = vendors.read_mosaic_layout(siemens)
    return _described(path, syntax, reversed_volumes, dataset, of_philips)


def _pop_reversed_volumes(found: dict[int, Element]) -> int:
    return vendors.ge_reversed_volumes(
        found.pop(vendors.GE_SEQUENCE_NAME, _ABSENT)[1],
        found.pop(vendors.GE_REVERSED_VOLUMES, _ABSENT)[1],
    )


def _pop_philips(found: dict[int, Element]) -> _OfPhilips:
    of_file = {tag: found.pop(tag)[1] for tag in vendors.PHILIPS_TAGS.intersection(found)}
    groups = found.get(FRAME_GROUPS, _ABSENT)
    if vendors.PHILIPS_CREATOR_START not in groups[1]:
        return of_file, []
    of_frames: list[vendors.PhilipsValues] = []
    for group in items_of(groups, vendors.PHILIPS_FRAME_TAGS):
        sequence = vendors.philips_sequence_of_frame(
            {tag: data for tag, (_, data) in group.items()}
        )
        first = items_of(group.get(sequence or 0, _ABSENT), vendors.PHILIPS_TAGS)[:1]
        of_frames.append({tag: data for item in first for tag, (_, data) in item.items()})
    return of_file, of_frames


def _is_siemens_mosaic(dataset: dict[Any, Any]) -> bool:
    return UIH_POSITIONS not in dataset and "PerFrameFunctionalGroupsSequence" not in dataset


def _like_others(path: str, elements: Elements, own: dict[int, Element]) -> _Image | None:
    """Read a classic slice, of which all but a few tags are mostly those of the one before."""
    position = _plain_position(*own.get(POSITION, _ABSENT))
    like = position and _common_part(elements.syntax, own.get(_MEDIA_CLASS), elements.joined)
    if not (position and like):
        return None
    instance = kept_value(INSTANCE, own.get(INSTANCE, _ABSENT))
    uid = value_of(INSTANCE_UID, own.get(INSTANCE_UID, _ABSENT)) or ""
    if isinstance(instance, float | list) or not isinstance(uid, str):
        return None
    times = (
        own.get(DATE_TIME, _ABSENT)[1].decode("latin-1").strip("\0 "),
        own.get(ACQUISITION_TIME, _ABSENT)[1].decode("latin-1").strip("\0 "),
        own.get(CONTENT_TIME, _ABSENT)[1].decode("latin-1").strip("\0 "),
    )
    image = like.file.slices[0]._replace(
        path=path, position_mm=position, instance=instance, times=times
    )
    file = like.file._replace(path=path, slices=(image,), instance_uid="".join(uid.split()))
    return _Image(file, like.frames, like.form)


def _plain_position(vr: bytes, text: bytes) -> Vector | None:
    try:
        x, y, z = map(float, text.rstrip(b"\0 ").split(b"\\"))
    except ValueError:
        return None
    return (x, y, z) if vr in (b"DS", b"") and math.isfinite(x + y + z) else None


@lru_cache(64)
def _common_part(syntax: str, media_class: Element | None, joined: Element) -> _Image | None:
    """Return None unless these are the tags of a classic slice."""
    (found,) = items_of(joined, None)
    if media_class:
        found[_MEDIA_CLASS] = media_class
    one_frame = _FRAMES not in found or value_of(_FRAMES, found[_FRAMES]) == 1
    if not one_frame or b"MOSAIC" in found.get(_IMAGE_TYPE, _ABSENT)[1]:
        return None
    reversed_volumes, of_philips = _pop_reversed_volumes(found), _pop_philips(found)
    dataset = dataset_of(found, b"") | {"ImagePositionPatient": [0, 0, 0]}
    like = _described("", syntax, reversed_volumes, dataset, of_philips)
    return like if like and like.file.kind == CLASSIC and like.file.slices else None


def _described(
    path: str, syntax: str, reversed_volumes: int, dataset: dict[Any, Any], of_philips: _OfPhilips
) -> _Image | None:
    series = series_of(dataset)
    if series.modality in NOT_SCANS:
        return None
    sop_class = dataset.get("SOPClassUID") or dataset.get("MediaStorageSOPClassUID") or ""
    file = image_file(path, dataset, series, sop_class, syntax)
    try:
        file = with_planes(file, dataset, "")._replace(reversed_volumes=reversed_volumes)
    except UnusableError as error:
        return _Image(file._replace(fault=str(error)))
    file = vendors.with_philips_tags(file, *of_philips)
    if has_odd_high_bit(dataset):
        raise UnusualError("its HighBit is not BitsStored - 1, so its pixels must be looked at")
    sizes: list[Any] = [
        dataset.get(key) for key in ("Rows", "Columns", "BitsAllocated", "BitsStored")
    ]
    if any(type(size) is not int for size in sizes) or not 0 < sizes[3] <= sizes[2]:
        raise UnusualError("the size of its pixels is malformed")
    if dataset.get("SamplesPerPixel") != 1:
        raise UnusualError("it does not state one sample to a pixel")
    if dataset.get("PhotometricInterpretation") not in ("MONOCHROME1", "MONOCHROME2"):
        raise UnusualError("its PhotometricInterpretation is absent or malformed")
    rows, columns, bits, bits_stored = sizes
    signed, compression = dataset["PixelRepresentation"] == 1, COMPRESSED.get(syntax, "")
    form = FrameForm(rows, columns, bits // 8, signed, bits_stored, compression)
    return _Image(file, int(dataset.get("NumberOfFrames") or 1), form)


def _stored_frames(
    path: str, start: bytes, image: _Image, elements: Elements, size: int
) -> StoredFrames | None:
    _, frames, form = image
    offset, length = elements.pixels_offset, elements.pixels_length
    if not form:
        return None
    if form.compression and length == UNDEFINED:
        return StoredFrames(form, frame_bounds(path, start, offset, frames))
    frame_bytes = form.rows * form.columns * form.pixel_bytes
    end = offset + frames * frame_bytes
    if form.compression or not end <= offset + length <= size:
        raise UnusualError("its pixels are cut short, or are not of its transfer syntax")
    if offset + length > end + 1:
        raise UnusualError("its pixels are longer than its frames")
    return StoredFrames(form, tuple(range(offset, end + 1, frame_bytes)))
