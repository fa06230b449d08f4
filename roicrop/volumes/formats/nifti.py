"""NIfTI-1 and NIfTI-2: plain, gzipped, or a pair of files.

An extension may hold a label table in Caret's XML, as TotalSegmentator writes it.
"""

import math
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal

import numpy as np

from roicrop import files
from roicrop.errors import VolumeError
from roicrop.files.framing import GZIP_MAGIC
from roicrop.geometry.arrays import Floats
from roicrop.geometry.axes import RAS_TO_LPS, unit_columns
from roicrop.geometry.grid import Grid
from roicrop.runtime.faults import WarningKind
from roicrop.volumes.formats.block import BlockVolume
from roicrop.volumes.formats.compressed import inflating
from roicrop.volumes.formats.file_watch import FileWatch
from roicrop.volumes.formats.first_bytes import describe_content
from roicrop.volumes.formats.nifti_fields import (
    NIFTI1_BYTES,
    NIFTI2_BYTES,
    OTHER_TYPES,
    REAL_TYPES,
    Fields,
    fields_of,
    get_qform,
    get_sform,
)
from roicrop.volumes.source import ReaderTools
from roicrop.volumes.volume import Header, TimeStep, checked_grid

FORMS_DIFFER = "the file's qform and sform disagree; the sform was used"
SFORM_UNUSABLE = "the file's sform is singular or out of range; the qform was used"

# A qform is imprecise near 180 degrees, so the forms may differ this much without a warning.
_SAME_DEGREES = 0.2
_SAME_MM = 0.01

_MM_PER_UNIT = {1: 1000.0, 3: 0.001}  # metres and microns; mm and "unknown" are 1
_TIME_UNIT_BITS = 0b111000  # of xyzt_units: s, ms, µs, Hz, ppm or rad/s
_PAIR_NAME = re.compile(r"(.+)\.(?:hdr|img)(\.gz|)", re.IGNORECASE | re.DOTALL)
_MAX_EXTENSION_BYTES = 16 << 20
_AGAIN = "Export the scan again."

DAMAGED_TABLE = "the file's label table is damaged, so its labels have no names"

# An extension starts with its size and its code, as two 32-bit numbers.
_START_BYTES = 8


def open_nifti(path: Path, tools: ReaderTools | None = None) -> BlockVolume:
    path = pair_member(path, ".hdr") or path
    watch = FileWatch(path)
    gzipped = _is_gzipped(path)
    fields = _read_fields(path, gzipped)
    header = nifti_header(path, fields)
    try:
        header = replace(header, label_names=_label_names(path, gzipped, fields))
    except ValueError:
        header = replace(header, warnings=(*header.warnings, DAMAGED_TABLE))

    offset, slope, intercept = (float(fields[f]) for f in ("vox_offset", "scl_slope", "scl_inter"))
    if slope == 0 or not math.isfinite(slope):
        slope, intercept = 1, 0
    if not math.isfinite(offset) or math.isinf(intercept):
        raise VolumeError(f"{path}: its header is damaged: a number is not finite.", _AGAIN)
    if fields["magic"].item().startswith(b"n+"):
        # The standard reads an offset that points into the header as the header's end.
        data, offset = path, max(offset, int(fields["sizeof_hdr"]) + 4)
    elif image := pair_member(path, ".img"):
        # Plain voxels can start with gzip's mark, so here only the name can tell.
        data, gzipped = image, image.suffix.lower() == ".gz"
    else:
        raise VolumeError(f"{path}: the .img file with its voxels is missing.", "Put it beside it.")
    watch.add(data)
    return BlockVolume(
        header,
        data,
        int(offset),
        watch,
        stream_start=0 if gzipped else None,
        slope=slope,
        intercept=0 if math.isnan(intercept) else intercept,
        tools=tools,
    )


def nifti_header(path: Path | str, fields: Fields) -> Header:
    """Return all but the names of its labels. `path` only names it in messages."""
    shape, channels = _shape(path, fields)
    voxel_to_ras, warnings, unused_qform = _affine(path, fields)
    time_step = _time_step(fields, channels)
    return Header(
        kind="NIfTI-2" if fields.itemsize == NIFTI2_BYTES else "NIfTI-1",
        grid=checked_grid(path, shape, RAS_TO_LPS @ voxel_to_ras),
        channels=channels,
        stored_type=_stored_type(path, fields),
        oriented=bool(fields["sform_code"] > 0 or fields["qform_code"] > 0),
        qform_grid=None if unused_qform is None else Grid(shape, RAS_TO_LPS @ unused_qform),
        time_step=time_step,
        warnings=warnings,
    )


def pair_member(path: Path, wanted: str) -> Path | None:
    """Return the ".hdr" or ".img" file of the pair that `path` belongs to, if it is there."""
    if match := _PAIR_NAME.fullmatch(path.name):
        stem, gz = match.groups()
        for ending in (wanted + gz.lower(), wanted, f"{wanted}.gz"):
            for spelling in (ending, ending.upper()):
                if files.is_file(member := path.with_name(stem + spelling)):
                    return member
    return None


def _is_gzipped(path: Path) -> bool:
    with files.open(path) as file:
        return file.read(2) == GZIP_MAGIC


def _first_bytes(path: Path, gzipped: bool, count: int) -> bytes:
    if not gzipped:
        with files.open(path) as file:
            return file.read(count)
    start = bytearray(count)
    with inflating(path) as stream:
        stream.read_at(0, memoryview(start))
    return bytes(start)


def _read_fields(path: Path, gzipped: bool) -> Fields:
    start = _first_bytes(path, gzipped, 4)
    for big_endian in (False, True):
        size = int.from_bytes(start, "big" if big_endian else "little")
        if size in (NIFTI1_BYTES, NIFTI2_BYTES):
            block = _first_bytes(path, gzipped, size)
            if len(block) < size:
                raise VolumeError(f"{path} is truncated within its header.", "Copy it again.")
            fields = fields_of(bytearray(block), size, big_endian=big_endian)
            if fields["magic"].item() not in (b"n+1", b"ni1", b"n+2", b"ni2"):
                raise VolumeError(
                    f"{path} is Analyze 7.5, which does not say left from right.",
                    "Convert it to NIfTI with the program that knows its orientation.",
                )
            return fields
    raise VolumeError(
        f"{path} is named as NIfTI, but {describe_content(path)}.",
        "Give it the right suffix, or copy it again.",
    )


def _label_names(path: Path, gzipped: bool, fields: Fields) -> tuple[tuple[str, int], ...]:
    start, end = int(fields["sizeof_hdr"]), float(fields["vox_offset"])
    if not (fields["magic"].item().startswith(b"n+") and 4 < end - start < _MAX_EXTENSION_BYTES):
        return ()
    order: Literal["little", "big"] = "big" if fields["datatype"].dtype.str[0] == ">" else "little"
    return label_table(_first_bytes(path, gzipped, int(end))[start:], order)


def _shape(path: Path | str, fields: Fields) -> tuple[tuple[int, int, int], int]:
    rank, *sides = (int(side) for side in fields["dim"])
    if not 1 <= rank <= 7 or min(sides[:rank]) < 1:
        raise VolumeError(f"{path}: its header is damaged: dim is {[rank, *sides]}.", _AGAIN)
    width, height, depth, *rest = [*sides[:rank], 1, 1]
    return (width, height, depth), math.prod(rest)


def _time_step(fields: Fields, channels: int) -> TimeStep | None:
    """Return None unless the channels are the fourth axis alone: a fifth has no such step."""
    if channels == 1 or channels != fields["dim"][4]:
        return None
    step = float(fields["pixdim"][4])
    # A patch's header holds the step as a float32, and 0 there says that it is not known.
    fits = abs(step) <= float(np.finfo(np.float32).max)
    return TimeStep(step if fits else 0, int(fields["xyzt_units"]) & _TIME_UNIT_BITS)


def _stored_type(path: Path | str, fields: Fields) -> np.dtype[Any]:
    code = int(fields["datatype"])
    if code not in REAL_TYPES:
        raise VolumeError(
            f"{path}: its voxels are {OTHER_TYPES.get(code, f'of type {code}')}, not real numbers.",
            "Save each component as a channel, or as a volume of its own.",
        )
    return np.dtype(fields["datatype"].dtype.str[0] + REAL_TYPES[code])


def _affine(path: Path | str, fields: Fields) -> tuple[Floats, tuple[str, ...], Floats | None]:
    """Return the map from voxels to RAS mm, what is odd about it, and a qform that disagrees."""
    to_mm = np.diag([*[_MM_PER_UNIT.get(int(fields["xyzt_units"]) & 7, 1.0)] * 3, 1])
    pixdim = fields["pixdim"]
    pixdim[0] = -1 if pixdim[0] < 0 else 1
    # An axis that the image does not have may have no size.
    pixdim[1:4] = np.where((pixdim[1:4] == 0) & (fields["dim"][1:4] <= 1), 1, pixdim[1:4])
    qform = _qform(fields) if fields["qform_code"] > 0 else None

    if fields["sform_code"] > 0:
        sform = to_mm @ get_sform(fields)
        if qform is not None and not _places_voxels(sform):
            return to_mm @ qform, (SFORM_UNUSABLE,), None
        agree = fields["qform_code"] <= 0 or (qform is not None and _alike(sform, to_mm @ qform))
        if agree:
            return sform, (), None
        is_usable = qform is not None and _places_voxels(to_mm @ qform)
        return sform, (FORMS_DIFFER,), to_mm @ qform if qform is not None and is_usable else None
    if qform is not None:
        return to_mm @ qform, (), None
    if fields["qform_code"] > 0:
        raise VolumeError(f"{path}: it has no sform, and its qform is invalid.", _AGAIN)
    return to_mm @ np.diag([*np.abs(pixdim[1:4]), 1]), (WarningKind.NOT_ORIENTED,), None


def _places_voxels(affine: Floats) -> bool:
    try:
        Grid((1, 1, 1), affine)
    except ValueError:
        return False
    return True


def _qform(fields: Fields) -> Floats | None:
    quaternion = fields["quatern"].astype(np.float64)
    length = float(np.linalg.norm(quaternion))
    if not length < 1.001 or not (fields["pixdim"][1:4] > 0).all():
        return None
    if length > 1:  # the length of a half turn is 1, and rounding can exceed that
        fields["quatern"] = quaternion / length
    return get_qform(fields)


def _alike(sform: Floats, qform: Floats) -> bool:
    with np.errstate(all="ignore"):
        cosines = (unit_columns(sform[:3, :3]) * unit_columns(qform[:3, :3])).sum(axis=0)
        spacings = [np.linalg.norm(form[:3, :3], axis=0) for form in (sform, qform)]
        return bool(
            (cosines >= math.cos(math.radians(_SAME_DEGREES))).all()
            and np.allclose(spacings[0], spacings[1], rtol=1e-3, atol=0)
            and np.linalg.norm(sform[:3, 3] - qform[:3, 3]) <= _SAME_MM
        )


def label_table(extensions: bytes, order: Literal["little", "big"]) -> tuple[tuple[str, int], ...]:
    """Return each name with its number, from the bytes between a header and its voxels.

    Raises ValueError for a table that cannot be read.
    """
    content = next((one for one in _contents(extensions, order) if b"<LabelTable" in one), None)
    if content is None:
        return ()
    from xml.etree import ElementTree

    try:
        root = ElementTree.fromstring(content.strip(b"\0 \t\r\n"))
    except (ElementTree.ParseError, LookupError) as error:
        raise ValueError(error) from error
    names = {
        int(label.get("Key") or label.get("Index", "")): (label.text or "").strip()
        for table in list(root.iter("LabelTable"))[:1]
        for label in table.iter("Label")
    }
    return tuple((name, number) for number, name in names.items() if number and name)


def _contents(extensions: bytes, order: Literal["little", "big"]) -> Iterator[bytes]:
    # Of the four bytes that come first, the first says whether there are extensions.
    at = 4 if any(extensions[:1]) else len(extensions)
    while (size := int.from_bytes(extensions[at : at + 4], order)) >= _START_BYTES:
        yield extensions[at + _START_BYTES : at + size]
        at += size
