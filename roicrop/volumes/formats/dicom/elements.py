"""Walking the elements of a well-formed little-endian DICOM file, up to its pixels."""

from collections.abc import Container
from typing import NamedTuple

from roicrop.runtime.native import native
from roicrop.volumes.formats.dicom.syntaxes import COMPRESSED, EXPLICIT, IMPLICIT

TRANSFER_SYNTAX = 0x0002_0010
UNDEFINED = 0xFFFF_FFFF
ITEM_TAG, SEQUENCE_END_TAG = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"

_FIRST_META, _AFTER_META, _FIRST_PIXELS = 0x0002_0000, 0x0003_0000, 0x7FE0_0008
_PIXELS = 0x7FE0_0010
_RARE_SYNTAXES = {f"{IMPLICIT}.2": "big-endian", f"{IMPLICIT}.1.99": "deflated"}

# A value representation, which is empty where the syntax leaves it implicit, and the value.
Element = tuple[bytes, bytes]


class UnusualError(Exception):
    """The file is damaged, or uses a part of DICOM that is left to pydicom. The text says which."""


class Elements(NamedTuple):
    """Where a file's pixels lie. `syntax` is the one stated, and "" in a file that states none."""

    syntax: str
    pixels_offset: int  # of their value
    pixels_length: int


def walk(data: bytes, wanted: Container[int], found: dict[int, Element]) -> Elements:
    """Put the wanted top-level elements in `found`. `wanted` must include the transfer syntax.

    Raises IndexError if `data` ends too soon, and `found` then holds those that came before.
    Raises ValueError if it is malformed.
    """
    start = 132 if data[128:132] == b"DICM" else 0
    _, start, _, _ = native.walk_elements(
        data, start, True, _FIRST_META, _AFTER_META, wanted, found
    )
    syntax = found.pop(TRANSFER_SYNTAX, (b"", b""))[1].rstrip(b"\0 ").decode("latin-1")
    if syntax not in ("", IMPLICIT, EXPLICIT) and syntax not in COMPRESSED:
        raise UnusualError(f"its transfer syntax is {_RARE_SYNTAXES.get(syntax, syntax[:64])}")
    explicit = data[start + 4 : start + 6].isalpha()
    if syntax and explicit == (syntax == IMPLICIT):
        raise UnusualError("it is not written in the transfer syntax that it states")
    tag, start, offset, length = native.walk_elements(
        data, start, explicit, _AFTER_META, _FIRST_PIXELS, wanted, found
    )
    if tag != _PIXELS or not length or offset - start != (12 if explicit else 8):
        raise UnusualError("it has no integer pixels")
    return Elements(syntax, offset, length)


def items_of(sequence: Element, wanted: Container[int] | None) -> list[dict[int, Element]]:
    """Return the wanted elements of each item, or all of them."""
    vr, data = sequence
    # A sequence whose type its writer did not know has implicit items.
    return native.walk_items(data, vr == b"SQ", wanted)
