"""The two fields of Siemens' private CSA header that lay out a mosaic."""

import struct
from collections.abc import Sequence

from roicrop.volumes.formats.dicom.elements import Element, UnusualError
from roicrop.volumes.formats.dicom.tags import Dataset

# The names of group 0029's first blocks, and where each would hold the header.
_HEADER_OF_CREATOR = {0x0029_0000 + block: 0x0029_0010 + (block << 8) for block in range(16, 32)}
CSA_TAGS = frozenset({*_HEADER_OF_CREATOR, *_HEADER_OF_CREATOR.values()})
# Where the built-in reader keeps the layout in its data set.
LAYOUT = "mosaic layout"

# The number of tiles, and the direction in which they follow one another.
Layout = tuple[int | None, Sequence[float] | None]

_COUNT, _NORMAL = b"NumberOfImagesInMosaic", b"SliceNormalVector"
_field = struct.Struct("<64s12xi4x").unpack_from
_item_length = struct.Struct("<4xI8x").unpack_from
_FIELD_BYTES, _ITEM_BYTES = 84, 16


def mosaic_layout(dataset: Dataset) -> Layout:
    if isinstance(dataset, dict):
        layout: Layout = dataset[LAYOUT]
        return layout
    from nibabel.nicom import csareader

    if not (csa := csareader.get_csa_header(dataset)):
        return None, None
    normal = csareader.get_slice_normal(csa)
    return csareader.get_n_mosaic(csa), None if normal is None else normal.tolist()


def read_layout(found: dict[int, Element]) -> Layout:
    """Take the elements that a file has of `CSA_TAGS`."""
    for creator, header in _HEADER_OF_CREATOR.items():
        if creator in found and found[creator][1].rstrip(b"\0 ") == b"SIEMENS CSA HEADER":
            try:
                fields = _fields(found[header][1])
                (count,), (x, y, z) = fields[_COUNT], fields[_NORMAL]
                return int(count), (float(x), float(y), float(z))
            except (KeyError, ValueError, struct.error):
                break
    raise UnusualError("it is a mosaic whose CSA header is absent, damaged or of the old form")


def _fields(data: bytes) -> dict[bytes, list[bytes]]:
    """Return the texts of each field, from the form that starts with SV10."""
    mark, count = struct.unpack_from("<4s4xI", data)
    if mark != b"SV10":
        raise ValueError
    fields, at = {}, 16
    for _ in range(count):
        name, items = _field(data, at)
        at += _FIELD_BYTES
        texts = []
        for _ in range(items):
            (length,) = _item_length(data, at)
            at += _ITEM_BYTES
            if length:
                texts.append(data[at : at + length].partition(b"\0")[0])
                at += length + -length % 4
        fields[name.partition(b"\0")[0]] = texts
    return fields
