"""Reading gzip and zlib streams forward, with isal."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from gzip import BadGzipFile
from io import BufferedReader
from pathlib import Path
from typing import Any, Protocol

import numpy as np
from isal import igzip_lib, isal_zlib
from numpy.typing import NDArray

from roicrop.errors import VolumeError, reason

GZIP_MAGIC = b"\x1f\x8b"

# Deflate cannot pack more than this many bytes into one.
MAX_RATIO = 1032

# Bytes read and bytes produced in one step, for the readers that inflate into temporary pieces.
INPUT_BYTES, _PIECE_BYTES = 1 << 17, 1 << 18

# The same for the gzip reader. A thread needs the GIL between steps, so longer steps wait less.
_GZIP_INPUT_BYTES, _STEP_BYTES = 1 << 20, 1 << 21

# What isal raises for a damaged stream. OverflowError means a gzip header that is longer than the
# input buffer. INPUT_BYTES leaves room for the longest extra field, which is 64 KiB.
DAMAGE: tuple[Any, ...] = (BadGzipFile, igzip_lib.IsalError, OverflowError)


class _Reader(Protocol):
    """Gives inflated bytes. Both methods return how many they took, which is 0 only at the end."""

    def readinto(self, buffer: memoryview, /) -> int: ...

    def skip(self, most: int, /) -> int: ...


def is_gzip(file: BufferedReader) -> bool:
    return file.peek(2)[:2] == GZIP_MAGIC


def drain(inflater: Any, packed: bytes) -> Iterator[bytes]:
    """Yield all the output of this input. isal's `needs_input` can be true before that is done."""
    while not inflater.eof and (piece := inflater.decompress(packed, _PIECE_BYTES)):
        packed = b""
        yield piece


def inflate_all(inflater: Any, file: BufferedReader) -> Iterator[bytes]:
    while not inflater.eof:
        if not (packed := file.read(INPUT_BYTES)):
            raise EOFError
        yield from drain(inflater, packed)


class _PieceReader:
    """Reads from an iterator of byte strings."""

    def __init__(self, pieces: Iterator[bytes]) -> None:
        self._pieces, self._left = filter(None, pieces), np.empty(0, np.uint8)

    def readinto(self, buffer: memoryview) -> int:
        taken = self._take(len(buffer))
        np.asarray(buffer)[: len(taken)] = taken  # NumPy copies without holding the GIL
        return len(taken)

    def skip(self, most: int) -> int:
        return len(self._take(most))

    def _take(self, most: int) -> NDArray[np.uint8]:
        if not len(self._left):
            self._left = np.frombuffer(next(self._pieces, b""), np.uint8)
        taken, self._left = self._left[:most], self._left[most:]
        return taken


class _GzipReader:
    """Inflates a gzip file straight into the memory that it is given."""

    def __init__(self, file: BufferedReader, input_bytes: int) -> None:
        # This class is private to isal. The public IGzipFile wraps it, and copies each piece again
        # while holding the GIL: a run bound by inflating then takes about a tenth more CPU time.
        self._reader = isal_zlib._GzipReader(file, input_bytes)
        self._scratch = np.empty(_STEP_BYTES, np.uint8).data

    def readinto(self, buffer: memoryview) -> int:
        return self._reader.readinto(buffer[:_STEP_BYTES])

    def skip(self, most: int) -> int:
        return self.readinto(self._scratch[:most])


class Inflater:
    """A forward-only view of a compressed stream's content, from `position` on."""

    def __init__(self, reader: _Reader, position: int) -> None:
        self._reader, self._position = reader, position

    def read_at(self, position: int, into: memoryview) -> None:
        """Fill `into` from `position` on, which is not before the end of the last read."""
        while self._position < position:
            self._advance(self._reader.skip(position - self._position))
        while len(into):
            into = into[self._advance(self._reader.readinto(into)) :]

    def verify(self, length: int) -> None:
        """Read on to the checksum, past at least `length` bytes."""
        self.read_at(length, memoryview(b""))
        while self._reader.skip(_STEP_BYTES):
            pass

    def _advance(self, count: int) -> int:
        if not count:
            raise EOFError
        self._position += count
        return count


@contextmanager
def inflating(
    path: Path,
    offset: int = 0,
    *,
    inflate: Callable[[BufferedReader], Iterator[bytes]] | None = None,
    position: int = 0,
    header_only: bool = False,
) -> Iterator[Inflater]:
    """Open the stream that starts at byte `offset` of a file. Its faults become VolumeErrors.

    `inflate` replaces the usual reader, and yields the content from byte `position` on.
    """
    hint = "Copy or download the file again."
    try:
        with path.open("rb") as file:
            file.seek(offset)
            reader = _PieceReader(inflate(file)) if inflate else _reader(file, header_only)
            yield Inflater(reader, position)
    except EOFError as error:
        raise VolumeError(f"{path} is truncated: its compressed data ends early.", hint) from error
    except DAMAGE as error:
        raise VolumeError(f"{path} is damaged: {reason(error)}.", hint) from error


def _reader(file: BufferedReader, header_only: bool) -> _Reader:
    if is_gzip(file):
        return _GzipReader(file, INPUT_BYTES if header_only else _GZIP_INPUT_BYTES)
    return _PieceReader(inflate_all(igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_ZLIB), file))
