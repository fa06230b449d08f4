"""The segments of a DICOM SEG. Runs in a worker process."""

import math
import zlib
from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pydicom
from numpy.typing import NDArray
from pydicom.dataset import Dataset
from pydicom.encaps import generate_frames
from pydicom.uid import UncompressedTransferSyntaxes

from roicrop.errors import BoxFileError
from roicrop.files.lending import system_path
from roicrop.geometry.arrays import Floats
from roicrop.regions.planes import least_step
from roicrop.regions.region import Region, SegFrame
from roicrop.regions.sources.dicom_structures import numbers_for_unlisted, without_repeats
from roicrop.volumes.formats.dicom.headers.tags import Tags
from roicrop.volumes.formats.dicom.pixels.codecs import decode_area
from roicrop.volumes.formats.dicom.pixels.with_pydicom import iter_frames
from roicrop.volumes.formats.dicom.records import COMPRESSED, RLE, FrameForm

# Deflated Image Frame Compression, which pydicom 3.0 does not know.
_DEFLATED_FRAMES = "1.2.840.10008.1.2.8.1"

# Frames lie in one plane if they are closer than this share of their thickness.
_SAME_PLANE = 0.05


def iter_pixels(path: Path, dataset: Dataset, count: int) -> Iterator[NDArray[Any]]:
    """Yield each of the `count` frames as [row, column]. `dataset` is the file's header."""
    syntax = str(dataset.file_meta.get("TransferSyntaxUID") or "")
    shape, bits = (int(dataset.Rows), int(dataset.Columns)), int(dataset.BitsAllocated)
    if syntax == _DEFLATED_FRAMES or (
        bits == 1 and syntax and syntax not in UncompressedTransferSyntaxes
    ):
        return _decompress(path, syntax, shape, bits, count)
    if bits == 1:
        return _unpack_bits(path, shape, count)
    return iter_frames(path, list(range(count)))


def _pixel_data(path: Path) -> bytes:
    return pydicom.dcmread(system_path(path), force=True).get("PixelData") or b""


def _decompress(
    path: Path, syntax: str, shape: tuple[int, int], bits: int, count: int
) -> Iterator[NDArray[Any]]:
    streams = list(generate_frames(_pixel_data(path), number_of_frames=count))
    if len(streams) != count:
        raise BoxFileError(
            f"{path} holds {len(streams):,} frames, and its header says {count:,}.",
            "Copy it again.",
        )
    for number, stream in enumerate(streams, 1):
        if syntax == _DEFLATED_FRAMES:
            pixels = _inflate(stream, math.prod(shape), bits)
        else:
            pixels = _decode_bits(stream, shape, COMPRESSED.get(syntax, ""))
        if pixels is None:
            raise BoxFileError(
                f"{path}: frame {number} does not decode without loss to {shape[1]}x{shape[0]} "
                f"pixels. Its transfer syntax is {COMPRESSED.get(syntax, syntax)}.",
                "Copy it again, or export it uncompressed.",
            )
        yield pixels.reshape(shape)


def _inflate(stream: bytes, pixels: int, bits: int) -> NDArray[Any] | None:
    size, inflater = math.ceil(pixels * bits / 8), zlib.decompressobj(-zlib.MAX_WBITS)
    try:
        # A frame may be padded to an even length. One byte more shows that it is too long.
        data = inflater.decompress(stream, size + 2)
    except zlib.error:
        return None
    if not inflater.eof or len(data) - size not in (0, 1):
        return None
    return _as_pixels(data, pixels) if bits == 1 else np.frombuffer(data, f"<u{bits // 8}", pixels)


def _decode_bits(stream: bytes, shape: tuple[int, int], compression: str) -> NDArray[Any] | None:
    """The codecs give a byte for each pixel, except where RLE was given the packed bits."""
    form = FrameForm(*shape, pixel_bytes=1, signed=False, bits_stored=1, compression=compression)
    if (data := decode_area(stream, form, form.whole)) is not None:
        return np.frombuffer(data, np.uint8)
    if compression != RLE:
        return None
    packed = form._replace(rows=1, columns=math.ceil(math.prod(shape) / 8), bits_stored=8)
    data = decode_area(stream, packed, packed.whole)
    return None if data is None else _as_pixels(data, math.prod(shape))


def _as_pixels(packed: bytes, count: int) -> NDArray[np.uint8]:
    return np.unpackbits(np.frombuffer(packed, np.uint8), count=count, bitorder="little")


def _unpack_bits(path: Path, shape: tuple[int, int], count: int) -> Iterator[NDArray[np.uint8]]:
    """By PS3.5 8.1.1 no padding parts the frames, so one may start in the middle of a byte."""
    data = np.frombuffer(_pixel_data(path), np.uint8)
    bits = math.prod(shape)
    needed = math.ceil(count * bits / 8)
    if len(data) < needed:
        raise BoxFileError(f"{path} is truncated within its frames.", "Copy it again.")
    # A writer that starts each frame on a new byte all the same shows it by the data's length,
    # which DICOM pads to an even number.
    frame_bytes = math.ceil(bits / 8)
    padded = len(data) > needed + 1 and len(data) - count * frame_bytes in (0, 1)
    stride = frame_bytes * 8 if padded else bits
    for number in range(count):
        byte, bit = divmod(number * stride, 8)
        unpacked = np.unpackbits(data[byte : byte + frame_bytes + 1], bitorder="little")
        yield unpacked[bit : bit + bits].reshape(shape)


class _FrameHeader(NamedTuple):
    """Where a frame lies, and whose it is. In a LABELMAP it is no one segment's."""

    segment: int | None
    origin_mm: Floats
    pixel_steps_mm: Floats  # (3, 2): along a row, and along a column
    normal: Floats
    thickness_mm: float  # 0 if none is stated


class _Segment:
    """One segment's frames. Its voxels are the pixels that reach `least`."""

    def __init__(self, least: int) -> None:
        self._least = least
        self.frames: list[SegFrame] = []
        # While no pixel has reached `least`: the frames of those above 0, and the highest value.
        self.faint_frames: list[SegFrame] = []
        self.faint_peak = 0
        self.is_graded = False  # whether a frame holds several values above 0

    def add(self, pixels: NDArray[Any], origin_mm: Floats, steps_mm: Floats) -> None:
        if not (peak := int(pixels.max())):
            return
        if peak > 1 and not self.is_graded:
            self.is_graded = bool(((pixels > 0) & (pixels < peak)).any())
        if peak >= self._least:
            self.frames.append(SegFrame(pixels >= self._least, origin_mm, steps_mm))
        elif not self.frames:
            self.faint_frames.append(SegFrame(pixels > 0, origin_mm, steps_mm))
            self.faint_peak = max(self.faint_peak, peak)


def read_segments(path: Path, dataset: Dataset) -> tuple[list[Region], Floats]:
    """Return the segments, and the (N, 3) origins of all frames, empty ones too.

    The listed segments come first, and then those that only the frames have.
    """
    is_fractional = dataset.get("SegmentationType") == "FRACTIONAL"
    maximum = int(dataset.MaximumFractionalValue) if is_fractional else 1
    background = _background(dataset)
    count = int(dataset.get("NumberOfFrames") or 1)
    headers = [_frame_header(path, dataset, number) for number in range(count)]
    deepest_mm = _greatest_depth_mm(headers)

    segments: dict[int, _Segment] = defaultdict(lambda: _Segment(max(1, math.ceil(maximum / 2))))
    for header, pixels in zip(headers, iter_pixels(path, dataset, count), strict=True):
        depth_mm = min(header.thickness_mm, deepest_mm)
        steps_mm = np.column_stack([header.pixel_steps_mm, header.normal * depth_mm])
        if header.segment is not None:
            segments[header.segment].add(pixels, header.origin_mm, steps_mm)
            continue
        for label in np.unique(pixels).tolist():
            if label != background:
                segments[label].add(pixels == label, header.origin_mm, steps_mm)

    # Among true fractions, a segment of only 0 and 1 is not binary, but all but absent.
    has_fractions = any(segment.is_graded for segment in segments.values())
    stated, names = [number for _, number in _listed(dataset)], segment_names(dataset)

    def region_of(own: int, number: int, name: str) -> Region:
        segment, fault = segments[own], ""
        frames = segment.frames or segment.faint_frames
        if frames and stated.count(own) > 1:
            fault = (
                f"{stated.count(own)} segments have the SegmentNumber {own}, so nothing tells "
                "whose its frames are. Export the segmentation again."
            )
        elif frames and not segment.frames and (segment.faint_peak > 1 or has_fractions):
            fault = (
                f"Its fractions reach only {segment.faint_peak} of {maximum}, and a voxel counts "
                "from half. Export the segment as binary, at the threshold that it needs."
            )
        return Region(number, name, frames=frames, fault=fault)

    # In a LABELMAP, 0 is a region only if the list says so.
    unlisted = sorted(segments.keys() - {*stated, *([] if background is None else [0])})
    numbers = numbers_for_unlisted(unlisted, [number for _, number in names])
    regions = [region_of(own, n, name) for own, (name, n) in zip(stated, names, strict=True)]
    others = (region_of(own, n, "") for own, n in zip(unlisted, numbers, strict=True))
    regions += [region for region in others if not region.is_empty]
    return regions, np.array([header.origin_mm for header in headers])


def segment_names(dataset: Dataset) -> list[tuple[str, int]]:
    """Return each listed segment's name, and a number that no other has."""
    listed = _listed(dataset)
    numbers = without_repeats([number for _, number in listed])
    return [(name, number) for (name, _), number in zip(listed, numbers, strict=True)]


def _listed(dataset: Dataset) -> list[tuple[str, int]]:
    return [
        (str(segment.get("SegmentLabel") or ""), number)
        for segment in dataset.SegmentSequence
        if (number := int(segment.SegmentNumber)) != _background(dataset)
    ]


def _background(dataset: Dataset) -> int | None:
    """Only in a LABELMAP is the background a segment."""
    if dataset.get("SegmentationType") != "LABELMAP":
        return None
    # The pixels are unsigned, but the tag can be written as a signed number.
    return int(dataset.get("PixelPaddingValue") or 0) % (1 << int(dataset.BitsAllocated))


def _frame_header(path: Path, dataset: Dataset, number: int) -> _FrameHeader:
    tags = Tags(dataset, number)
    position = tags.numbers("ImagePositionPatient", 3)
    cosines = tags.numbers("ImageOrientationPatient", 6)
    spacing = tags.numbers("PixelSpacing", 2)
    if not (position and cosines and spacing):
        raise BoxFileError(
            f"{path}: frame {number + 1} has no position in the patient.",
            "Convert the segmentation to a label map on its image's grid.",
        )
    row, column = np.reshape(cosines, (2, 3))
    is_label_map = dataset.get("SegmentationType") == "LABELMAP"
    return _FrameHeader(
        None if is_label_map else int(tags.get("ReferencedSegmentNumber")),
        np.array(position),
        np.column_stack([row * spacing[1], column * spacing[0]]),
        np.cross(row, column),
        abs(tags.number("SpacingBetweenSlices") or tags.number("SliceThickness") or 0),
    )


def _greatest_depth_mm(headers: list[_FrameHeader]) -> float:
    """Slices may overlap, but voxels do not: none is deeper than the step to its next frame."""
    normal, thickness_mm = headers[0].normal, headers[0].thickness_mm
    alike = all(header.thickness_mm == thickness_mm for header in headers)
    if not (alike and np.allclose([header.normal for header in headers], normal, atol=1e-3)):
        return math.inf
    levels_mm = defaultdict(list)
    for header in headers:
        levels_mm[header.segment].append(header.origin_mm @ normal)
    slack_mm = thickness_mm * _SAME_PLANE
    step_mm = min(least_step(np.array(own), slack_mm) or math.inf for own in levels_mm.values())
    return step_mm if step_mm < thickness_mm - slack_mm else math.inf
