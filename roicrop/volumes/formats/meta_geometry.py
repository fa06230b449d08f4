"""The size, type and geometry in an ordinary MetaImage header, as SimpleITK reads them."""

import re
from pathlib import Path

import numpy as np

from roicrop.volumes.formats.itk_headers import (
    COUNT,
    NUMBER,
    Information,
    UnusualHeaderError,
    raw_header_lines,
)
from roicrop.volumes.formats.meta_header import LAST_LINE

_TYPES = {
    **{"MET_UCHAR": "u1", "MET_CHAR": "i1", "MET_USHORT": "u2", "MET_SHORT": "i2"},
    **{"MET_UINT": "u4", "MET_INT": "i4", "MET_ULONG_LONG": "u8", "MET_LONG_LONG": "i8"},
    **{"MET_FLOAT": "f4", "MET_DOUBLE": "f8"},
}
# ITK has buffers of a fixed size for a key and for a value.
_LINE = re.compile(
    r"([!-9;<>-~][ -9;<>-~]{0,199}?) *= *([^\x00-\x20=:][^\x00-\x1f]{0,3999}?) *(?:\r?\n)?"
)
_SYNONYMS = {
    **dict.fromkeys(("Position", "Origin"), "Offset"),
    **dict.fromkeys(("Rotation", "Orientation"), "TransformMatrix"),
}
# The fields that hold a number for each axis, or with 2, for each pair of axes.
_PER_AXIS = {
    **dict.fromkeys(("DimSize", "Offset", "ElementSpacing", "ElementSize", "CenterOfRotation"), 1),
    "TransformMatrix": 2,
}
# The values of ITK's other fields that need no interpreting. Any field not here is free text.
_ORDINARY = {
    "ObjectType": "Image",
    "NDims": "[234]",
    "ElementType": "|".join(_TYPES),
    "ElementNumberOfChannels": COUNT,
    "AnatomicalOrientation": "[RLAPSI?]{2,4}",
    "CompressedDataSize": r"[0-9]{1,18}",
    "HeaderSize": r"-1|[0-9]{1,9}",
    **dict.fromkeys(("ElementMin", "ElementMax", "ElementNBits", "ID", "ParentID"), NUMBER),
    **dict.fromkeys(("Comment", "Name", "ObjectSubType", "AcquisitionDate"), "[ -~]{1,200}"),
}
_LEFT_TO_ITK = {
    *("ImagePosition", "ElementOrigin", "ElementDirection", "SequenceID", "Color"),
    *("ElementToIntensityFunctionSlope", "ElementToIntensityFunctionOffset"),
}


def meta_information(path: Path) -> Information:
    """Raise UnusualHeaderError for all that is not plainly right, and so for any damage."""
    fields = _fields(path)
    rank = int(fields["NDims"])
    numbers = {}
    for key in _PER_AXIS.keys() & fields.keys():
        words, pattern = fields[key].split(" "), COUNT if key == "DimSize" else NUMBER
        words = list(filter(None, words))
        if len(words) != rank ** _PER_AXIS[key] or not all(re.fullmatch(pattern, w) for w in words):
            raise UnusualHeaderError(f"its {key} is {fields[key][:80]!r}")
        numbers[key] = np.array(words, np.float64)

    spacing = numbers.get("ElementSpacing", numbers.get("ElementSize", np.ones(rank)))
    # The file lists one axis's direction after another.
    directions = numbers.get("TransformMatrix", np.eye(rank)).reshape(rank, rank).T
    spatial, affine = min(rank, 3), np.eye(4)
    affine[:spatial, :spatial] = (directions * spacing)[:spatial, :spatial]
    affine[:spatial, 3] = numbers.get("Offset", np.zeros(rank))[:spatial]
    return Information(
        [int(side) for side in numbers["DimSize"]],
        int(fields.get("ElementNumberOfChannels", 1)),
        _TYPES[fields["ElementType"]],
        affine,
    )


def _fields(path: Path) -> dict[str, str]:
    fields: dict[str, str] = {}
    for line in raw_header_lines(path, LAST_LINE):
        if not (match := _LINE.fullmatch(line)):
            raise UnusualHeaderError(f"its header has the line {line.strip()[:80]!r}")
        key, value = _SYNONYMS.get(match[1], match[1]), match[2]
        if key in fields:
            raise UnusualHeaderError(f"it gives its {key} twice")
        if key in _LEFT_TO_ITK or not re.fullmatch(_ORDINARY.get(key, ".*"), value):
            raise UnusualHeaderError(f"its {key} is {value[:80]!r}")
        if key in _PER_AXIS and "NDims" not in fields:
            raise UnusualHeaderError(f"it gives no NDims before its {key}")
        fields[key] = value
    for key in ("DimSize", "ElementType"):
        if key not in fields:
            raise UnusualHeaderError(f"it gives no {key}")
    return fields
