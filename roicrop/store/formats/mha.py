"""Compressed MetaImage."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from roicrop.geometry.arrays import Floats
from roicrop.records.disk import Pieces
from roicrop.store.formats import OutputFormat, exact_text, load_with_itk
from roicrop.store.formats.deflating import channels_last, zlib_stream
from roicrop.volumes.volume import TimeStep

_META_TYPES = {
    **{"u1": "UCHAR", "i1": "CHAR", "u2": "USHORT", "i2": "SHORT"},
    **{"u4": "UINT", "i4": "INT", "f4": "FLOAT"},
}


def _encode(patch_czyx: NDArray[Any], patch_to_world: Floats, time_step: TimeStep | None) -> Pieces:
    spacing = np.linalg.norm(patch_to_world[:3, :3], axis=0)
    data = zlib_stream(channels_last(patch_czyx))
    fields = {
        "ObjectType": "Image",
        "NDims": 3,
        "BinaryData": True,
        "BinaryDataByteOrderMSB": False,
        "CompressedData": True,
        "CompressedDataSize": sum(map(len, data)),
        "TransformMatrix": exact_text((patch_to_world[:3, :3] / spacing).T.flat),
        "Offset": exact_text(patch_to_world[:3, 3]),
        "ElementSpacing": exact_text(spacing),
        "DimSize": " ".join(map(str, patch_czyx.shape[:0:-1])),
        "ElementNumberOfChannels": len(patch_czyx),
        "ElementType": f"MET_{_META_TYPES[patch_czyx.dtype.str[1:]]}",
        "ElementDataFile": "LOCAL",
    }
    return ["".join(f"{key} = {value}\n" for key, value in fields.items()).encode(), *data]


FORMAT = OutputFormat(".mha", _encode, load_with_itk, compressed=True)
