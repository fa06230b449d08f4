"""Walking the elements of a well-formed little-endian DICOM file, and the items of its pixels.

Compressed pixels are a table of offsets and then each frame's fragments, as items.
"""

import struct
from collections.abc import Callable, Container, Iterable
from itertools import pairwise
from typing import NamedTuple

from roicrop.runtime.native import native
from roicrop.volumes.formats.dicom.records import COMPRESSED, EXPLICIT, IMPLICIT

TRANSFER_SYNTAX = 0x0002_0010
UNDEFINED = 0xFFFF_FFFF
ITEM_TAG, SEQUENCE_END_TAG = b"\xfe\xff\x00\xe0", b"\xfe\xff\xdd\xe0"

_FIRST_META, _AFTER_META, _FIRST_PIXELS = 0x0002_0000, 0x0003_0000, 0x7FE0_0008
_PIXELS = 0x7FE0_0010
_RARE_SYNTAXES = {f"{IMPLICIT}.2": "big-endian", f"{IMPLICIT}.1.99": "deflated"}

# A value representation, which is empty where the syntax leaves it implicit, and the value.
Element = tuple[bytes, bytes]

_item = struct.Struct("<4sI").unpack_from
_ITEM_BYTES = 8


class UnusualError(Exception):
    """The file is damaged, or uses a part of DICOM that is left to pydicom. The text says which."""


class Elements(NamedTuple):
    """Where a file's pixels lie. `syntax` is the one stated, and "" in a file that states none."""

    syntax: str
    pixels_offset: int  # of their value
    pixels_length: int
    joined: Element  # see `walk`


def tags_to_join(tags: Iterable[int]) -> bytes:
    return b"".join(struct.pack("=I", tag) for tag in sorted(tags))


def walk(
    data: bytes, wanted: Container[int], found: dict[int, Element], to_join: bytes = b""
) -> Elements:
    """Put the wanted top-level elements in `found`. `wanted` must include the transfer syntax.

    Those of `to_join` come back as a sequence of one item, by which headers can be compared.
    Raises IndexError if `data` ends too soon, and `found` then holds those that came before.
    Raises ValueError if it is malformed.
    """
    start = 132 if data[128:132] == b"DICM" else 0
    start = native.walk_elements(data, start, True, _FIRST_META, _AFTER_META, wanted, found, b"")[1]
    syntax = found.pop(TRANSFER_SYNTAX, (b"", b""))[1].rstrip(b"\0 ").decode("latin-1")
    if syntax not in ("", IMPLICIT, EXPLICIT) and syntax not in COMPRESSED:
        raise UnusualError(f"its transfer syntax is {_RARE_SYNTAXES.get(syntax, syntax[:64])}")
    explicit = data[start + 4 : start + 6].isalpha()
    if syntax and explicit == (syntax == IMPLICIT):
        raise UnusualError("it is not written in the transfer syntax that it states")
    tag, start, offset, length, joined = native.walk_elements(
        data, start, explicit, _AFTER_META, _FIRST_PIXELS, wanted, found, to_join
    )
    if tag != _PIXELS or not length or offset - start != (12 if explicit else 8):
        raise UnusualError("it has no integer pixels")
    item = ITEM_TAG + len(joined).to_bytes(4, "little") + joined
    return Elements(syntax, offset, length, (b"SQ" if explicit else b"", item))


def items_of(sequence: Element, wanted: Container[int] | None) -> list[dict[int, Element]]:
    """Return the wanted elements of each item, or all of them."""
    vr, data = sequence
    # A sequence whose type its writer did not know has implicit items.
    return native.walk_items(data, vr == b"SQ", wanted)


def frame_bounds(path: str, start: bytes, table_offset: int, frames: int) -> tuple[int, ...]:
    """Return `StoredFrames.bounds` for a file whose first bytes, `start`, have been read."""
    from roicrop import files  # a worker that only decodes starts quicker without it

    with files.open_ranges(path) as file:

        def read(at: int, count: int) -> bytes:
            # Where a read is a request or inflates all before it, the last item is taken on trust.
            # If it is not the end of the pixels, decoding finds them cut short.
            if at + _ITEM_BYTES == file.size and file.bytes_at_once:
                return SEQUENCE_END_TAG + bytes(4)
            return (
                start[at : at + count] if at + count <= len(start) else bytes(file.read(at, count))
            )

        return _bounds(read, table_offset, frames, file.size)


def _bounds(
    read: Callable[[int, int], bytes], table_offset: int, frames: int, size: int
) -> tuple[int, ...]:
    starts: list[int] = []
    at = table_offset
    while True:
        if at + _ITEM_BYTES > size:
            raise UnusualError("it ends within its pixels")
        tag, length = _item(read(at, _ITEM_BYTES))
        if tag == SEQUENCE_END_TAG and len(starts) > frames:
            break
        if tag != ITEM_TAG:
            raise UnusualError("its pixels' fragments are malformed")
        starts.append(at)
        at += _ITEM_BYTES + length
    fragments = starts[1:]
    if frames in (1, len(fragments)):
        return (*fragments[:frames], at)
    table = read(table_offset + _ITEM_BYTES, 4 * frames)
    if fragments[0] - table_offset == _ITEM_BYTES + 4 * frames:
        bounds = [fragments[0] + offset for offset in struct.unpack(f"<{frames}I", table)]
        if set(bounds) <= set(fragments) and all(a < b for a, b in pairwise(bounds)):
            return (*bounds, at)
    raise UnusualError("its frames have several fragments, and no table says where each starts")


def joined_fragments(data: bytes) -> bytes:
    """Take the bytes between a frame's two bounds."""
    parts, at = [], 0
    while at < len(data):
        tag, length = data[at : at + 4], int.from_bytes(data[at + 4 : at + 8], "little")
        if tag != ITEM_TAG or at + _ITEM_BYTES + length > len(data):
            raise ValueError("their fragments are malformed")
        at += _ITEM_BYTES + length
        parts.append(data[at - length : at])
    return b"".join(parts)
