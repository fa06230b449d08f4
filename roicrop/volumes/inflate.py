"""Reading gzip and zlib streams forward, with isal."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from gzip import BadGzipFile
from pathlib import Path
from typing import Any, Protocol

from isal import igzip, igzip_lib

from roicrop.errors import VolumeError, reason

GZIP_MAGIC = b"\x1f\x8b"

# Deflate cannot pack more than this many bytes into one.
MAX_RATIO = 1032

# Small enough to stay in the processor's cache between inflating and checksumming.
_CHUNK = 1 << 18

_DAMAGE: tuple[Any, ...] = (BadGzipFile, igzip_lib.IsalError)


class _Readable(Protocol):
    def readinto(self, buffer: Any, /) -> int: ...


class _ZlibReader:
    def __init__(self, file: io.BufferedReader) -> None:
        self._file = file
        self._inflater = igzip_lib.IgzipDecompressor(flag=igzip_lib.DECOMP_ZLIB)

    def readinto(self, buffer: memoryview) -> int:
        data = b""
        while not data and not self._inflater.eof:
            starved = self._inflater.needs_input
            packed = self._file.read(_CHUNK) if starved else b""
            # isal may ask for input while it still holds output.
            data = self._inflater.decompress(packed, len(buffer))
            if starved and not (packed or data or self._inflater.eof):
                raise EOFError
        buffer[: len(data)] = data
        return len(data)


class Inflater:
    """A forward-only view of a compressed stream's content."""

    def __init__(self, reader: _Readable) -> None:
        self._reader = reader
        self._scratch = memoryview(bytearray(_CHUNK))
        self._position = 0

    def read_at(self, position: int, into: memoryview) -> None:
        """Fill `into` from `position` on, which is not before the end of the last read."""
        while self._position < position:
            self._read_some(self._scratch[: position - self._position])
        while len(into):
            into = into[self._read_some(into[:_CHUNK]) :]

    def verify(self, length: int) -> None:
        """Read on to the checksum, past at least `length` bytes."""
        self.read_at(length, self._scratch[:0])
        while self._reader.readinto(self._scratch):
            pass

    def _read_some(self, into: memoryview) -> int:
        count = self._reader.readinto(into)
        if not count:
            raise EOFError
        self._position += count
        return count


@contextmanager
def inflating(path: Path, offset: int = 0) -> Iterator[Inflater]:
    """Open the stream that starts at byte `offset` of a file. Its faults become VolumeErrors."""
    hint = "Copy or download the file again."
    try:
        with path.open("rb") as file:
            file.seek(offset)
            if file.peek(2)[:2] == GZIP_MAGIC:
                with igzip.IGzipFile(fileobj=file) as reader:
                    yield Inflater(reader)
            else:
                yield Inflater(_ZlibReader(file))
    except EOFError as error:
        raise VolumeError(f"{path} is truncated: its compressed data ends early.", hint) from error
    except _DAMAGE as error:
        raise VolumeError(f"{path} is damaged: {reason(error)}.", hint) from error
