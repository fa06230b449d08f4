"""The fields of a NIfTI header that roicrop reads and writes, and what its two forms mean.

nibabel knows all this too, and the tests hold us to it. Importing it would be much of a short
run's time.
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from roicrop.geometry.arrays import Floats

# An array of no dimensions, with a header's fields by name.
Fields = NDArray[Any]

NIFTI1_BYTES, NIFTI2_BYTES = 348, 540

# Each field's type and offset in version 1, and in version 2.
_PLACES = {
    "sizeof_hdr": (("i4", 0), ("i4", 0)),
    "magic": (("S4", 344), ("S4", 4)),
    "datatype": (("i2", 70), ("i2", 12)),
    "bitpix": (("i2", 72), ("i2", 14)),
    "dim": (("8i2", 40), ("8i8", 16)),
    "pixdim": (("8f4", 76), ("8f8", 104)),
    "vox_offset": (("f4", 108), ("i8", 168)),
    "scl_slope": (("f4", 112), ("f8", 176)),
    "scl_inter": (("f4", 116), ("f8", 184)),
    "xyzt_units": (("u1", 123), ("i4", 500)),
    "descrip": (("S80", 148), ("S80", 240)),
    "qform_code": (("i2", 252), ("i4", 344)),
    "sform_code": (("i2", 254), ("i4", 348)),
    "quatern": (("3f4", 256), ("3f8", 352)),
    "qoffset": (("3f4", 268), ("3f8", 376)),
    "srow": (("(3,4)f4", 280), ("(3,4)f8", 400)),
}
_LAYOUTS = {
    size: np.dtype(
        {
            "names": list(_PLACES),
            "formats": [places[version][0] for places in _PLACES.values()],
            "offsets": [places[version][1] for places in _PLACES.values()],
            "itemsize": size,
        }
    )
    for version, size in enumerate((NIFTI1_BYTES, NIFTI2_BYTES))
}

REAL_TYPES = {
    **{2: "u1", 4: "i2", 8: "i4", 16: "f4", 64: "f8"},
    **{256: "i1", 512: "u2", 768: "u4", 1024: "i8", 1280: "u8"},
}
OTHER_TYPES = {
    **{0: "none", 1: "binary", 128: "RGB", 2304: "RGBA", 1536: "float128"},
    **{32: "complex64", 1792: "complex128", 2048: "complex256"},
}


def fields_of(block: bytearray, size: int, *, big_endian: bool) -> Fields:
    """Return a view of the header of `size` bytes that `block` starts with."""
    layout = _LAYOUTS[size].newbyteorder(">" if big_endian else "<")
    return np.frombuffer(block, layout, count=1).reshape(())


def get_sform(fields: Fields) -> Floats:
    sform = np.eye(4)
    sform[:3] = fields["srow"]
    return sform


def get_qform(fields: Fields) -> Floats:
    """The stored quaternion must have a length of at most 1, and pixdim[0] be 1 or -1."""
    # Near a half turn, the scalar part is the root of a tiny difference, and needs more precision.
    vector = fields["quatern"].astype(np.longdouble)
    rest = 1 - vector @ vector
    scalar = np.sqrt(rest) if rest >= 3 * np.finfo(fields["quatern"].dtype).eps else 0
    b, c, d = vector
    cross = np.array([[0, -d, c], [d, 0, -b], [-c, b, 0]])
    rotation = np.eye(3) + 2 * (scalar * cross + cross @ cross) / (scalar**2 + vector @ vector)
    qform = np.eye(4)
    qform[:3, :3] = rotation * fields["pixdim"][1:4] * [1, 1, fields["pixdim"][0]]
    qform[:3, 3] = fields["qoffset"]
    return qform


def set_forms(fields: Fields, voxel_to_ras: Floats) -> None:
    """Fill in both forms, but not their codes. For sheared axes, the qform is the nearest
    rotation.
    """
    spacing = np.linalg.norm(voxel_to_ras[:3, :3], axis=0)
    handedness, fields["quatern"] = _turn(voxel_to_ras[:3, :3] / spacing)
    fields["pixdim"][:4] = handedness, *spacing
    fields["qoffset"] = voxel_to_ras[:3, 3]
    fields["srow"] = voxel_to_ras[:3]


def _turn(axes: Floats) -> tuple[int, Floats]:
    """Return the handedness, and b, c and d of the nearest rotation, by Bar-Itzhack's method."""
    handedness = 1 if np.linalg.det(axes) > 0 else -1
    axes = axes * [1, 1, handedness]
    twist = axes - axes.T
    form = np.empty((4, 4))
    form[:3, :3] = axes + axes.T - np.trace(axes) * np.eye(3)
    form[3] = form[:, 3] = twist[2, 1], twist[0, 2], twist[1, 0], np.trace(axes)
    *vector, scalar = np.linalg.eigh(form)[1][:, -1]
    return handedness, np.array(vector) * (-1 if scalar < 0 else 1)
