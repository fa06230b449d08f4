"""Plain NIfTI."""

from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roicrop.geometry.arrays import Floats
from roicrop.geometry.axes import LPS_TO_RAS
from roicrop.records.disk import Pieces, bytes_of
from roicrop.store.formats import OutputFormat
from roicrop.volumes.formats.nifti import open_nifti
from roicrop.volumes.formats.nifti_fields import (
    NIFTI1_BYTES,
    NIFTI2_BYTES,
    REAL_TYPES,
    Fields,
    fields_of,
    set_forms,
)
from roicrop.volumes.volume import TimeStep, read_whole

_NIFTI1_MAX_SIDE = 32767
_TYPE_CODES = {name: code for code, name in REAL_TYPES.items()}
_MM = 2
# ITK trusts the sform over the less exact qform only under this code.
_SCANNER = 1


def nifti_header(
    voxels_czyx: NDArray[Any],
    voxel_to_world: Floats,
    *,
    qform: bool = True,
    sform: bool = True,
    description: str = "",
    time_step: TimeStep | None = None,
) -> bytes:
    """Return the header of a single file. With neither form, it gives only the voxel's size."""
    size = NIFTI1_BYTES if max(voxels_czyx.shape) <= _NIFTI1_MAX_SIDE else NIFTI2_BYTES
    block = bytearray(size + 4)  # the last four say that no extension follows
    fields = fields_of(block, size, big_endian=voxels_czyx.dtype.str[0] == ">")
    if size == NIFTI1_BYTES:
        fields["magic"] = b"n+1"
    else:
        block[4:12] = b"n+2\0\r\n\x1a\n"
    fields["sizeof_hdr"], fields["vox_offset"] = size, len(block)
    fields["datatype"] = _TYPE_CODES[voxels_czyx.dtype.str[1:]]
    fields["bitpix"] = 8 * voxels_czyx.itemsize
    fields["dim"] = 3 if len(voxels_czyx) == 1 else 4, *voxels_czyx.shape[::-1], 1, 1, 1
    fields["pixdim"], fields["scl_slope"], fields["xyzt_units"] = 1, 1, _MM
    if time_step:
        fields["pixdim"][4], fields["xyzt_units"] = time_step.value, _MM | time_step.unit_code
    fields["descrip"] = description
    fields["qform_code"], fields["sform_code"] = (
        (_SCANNER if qform else 0),
        (_SCANNER if sform else 0),
    )
    set_forms(fields, LPS_TO_RAS @ voxel_to_world)
    return bytes(block)


def patch_header(
    patch_czyx: NDArray[Any], patch_to_world: Floats, time_step: TimeStep | None
) -> bytes:
    """Return `nifti_header`'s bytes, sooner: a volume's patches mostly differ only in place."""
    axes = patch_to_world[:3, :3].tobytes()
    at_origin, layout = _header_at_origin(patch_czyx.shape, patch_czyx.dtype, axes, time_step)
    block = bytearray(at_origin)
    fields: Fields = np.ndarray((), layout, block)
    fields["qoffset"] = fields["srow"][:, 3] = LPS_TO_RAS.dot(patch_to_world[:, 3])[:3]
    return bytes(block)


@lru_cache(64)
def _header_at_origin(
    shape: tuple[int, ...], dtype: np.dtype[Any], axes: bytes, time_step: TimeStep | None
) -> tuple[bytes, np.dtype[Any]]:
    """Return the header, and the layout of its fields."""
    patch_to_world = np.eye(4)
    patch_to_world[:3, :3] = np.frombuffer(axes).reshape(3, 3)
    voxels = np.broadcast_to(np.zeros((), dtype), shape)
    header = nifti_header(voxels, patch_to_world, time_step=time_step)
    return header, fields_of(bytearray(header), len(header) - 4, big_endian=False).dtype


def _encode(patch_czyx: NDArray[Any], patch_to_world: Floats, time_step: TimeStep | None) -> Pieces:
    return [patch_header(patch_czyx, patch_to_world, time_step), bytes_of(patch_czyx)]


def _load(out: Path, name: str) -> NDArray[Any]:
    return read_whole(open_nifti(out / name), verify=True).voxels_czyx.transpose(0, 3, 2, 1)


FORMAT = OutputFormat(".nii", _encode, _load)
