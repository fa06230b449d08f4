"""Reading gzip and zlib streams forward. The inflating itself is in `kernels/csrc/inflate`."""

from collections.abc import Iterator
from contextlib import contextmanager
from io import BufferedReader
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from roicrop.errors import VolumeError
from roicrop.runtime.native import native
from roicrop.volumes.gzip.framing import DamageError, framing_at, read_exactly
from roicrop.volumes.gzip.seek_index import WINDOW, SeekIndex, SeekPoint

# Deflate cannot pack more than this many bytes into one.
MAX_RATIO = 1032

# The bytes read, and the most produced, in one step. Steps start short, since often only a header
# is wanted. They grow long, since a thread needs the GIL between them.
_FIRST_STEP_BYTES, _STEP_BYTES = 1 << 12, 1 << 19
# The inflater goes on if it has this much input, or all that there is.
_LEAST_INPUT_BYTES = 1 << 10

_Piece = NDArray[np.uint8]


class _Stream:
    """Inflates a file's stream in pieces, each of which overwrites the one before."""

    def __init__(self, file: BufferedReader, index: SeekIndex | None) -> None:
        self._file, self._index, self._position = file, index, 0
        self._input = np.empty(_STEP_BYTES, np.uint8)
        self._output = np.empty(WINDOW + _STEP_BYTES, np.uint8)

    def pieces(self, point: SeekPoint | None) -> Iterator[_Piece]:
        """Yield the content, and check it at its end, unless that is only a part from `point`."""
        file, framing = self._file, framing_at(self._file)
        if point:
            self._position = point.position
            yield from self._blocks(point.bit, point.window)
            read_exactly(file, len(framing.trailer(0, 0)))
            if not framing.has_more(file):
                return
        while True:
            framing.read_header(file)
            checksum, start = framing.empty_checksum, self._position
            for piece in self._blocks(8 * file.tell(), b""):
                checksum = framing.checksum(piece, checksum)
                yield piece
            trailer = framing.trailer(checksum, self._position - start)
            if read_exactly(file, len(trailer)) != trailer:
                raise DamageError("its content fails its checksum")
            if not framing.has_more(file):
                return

    def _blocks(self, bit: int, window: bytes) -> Iterator[_Piece]:
        """Yield the content from that bit on, and leave the file after the last block."""
        inflater, out, index = native.Inflater(), self._output, self._index
        kept, step = len(window), _FIRST_STEP_BYTES
        out[:kept] = np.frombuffer(window, np.uint8)
        packed, end = self._input[:0], bit // 8  # the input, which lies before that byte
        while not inflater.ended:
            if end - bit // 8 < _LEAST_INPUT_BYTES:
                self._file.seek(bit // 8)
                packed = self._input[: self._file.readinto(self._input[:step].data)]
                end = bit // 8 + len(packed)
            if index and inflater.before_block and index.is_due(self._position):
                index.add(bit, self._position, out[:kept].tobytes())
            first, one_block = (
                8 * (end - len(packed)),
                bool(index and index.is_due(self._position + step)),
            )
            reached, filled = inflater.inflate(
                packed, bit - first, out[: kept + step], kept, one_block=one_block
            )
            is_stuck = first + reached == bit and filled == kept
            self._position += filled - kept
            if filled > kept:
                yield out[kept:filled]
            if inflater.fault:
                raise DamageError(inflater.fault)
            if is_stuck:
                raise EOFError
            bit, kept, step = first + reached, min(filled, WINDOW), min(4 * step, _STEP_BYTES)
            out[:kept] = out[filled - kept : filled]
        self._file.seek(-(-bit // 8))


class Inflater:
    """A forward-only view of a compressed stream's content, from `position` on."""

    def __init__(self, pieces: Iterator[_Piece], position: int) -> None:
        self._pieces, self._position = pieces, position
        self._left = np.empty(0, np.uint8)  # of the latest piece

    def read_at(self, position: int, into: memoryview) -> None:
        """Fill `into` from `position` on, which is not before the end of the last read."""
        while self._position < position:
            self._take(position - self._position)
        rest = np.asarray(into)  # NumPy copies without holding the GIL
        while len(rest):
            taken = self._take(len(rest))
            rest[: len(taken)] = taken
            rest = rest[len(taken) :]

    def verify(self, length: int) -> None:
        """Read on to the checksum, past at least `length` bytes."""
        self.read_at(length, memoryview(b""))
        for _ in self._pieces:
            pass

    def _take(self, most: int) -> _Piece:
        if not len(self._left):
            self._left = next(self._pieces, self._left)
            if not len(self._left):
                raise EOFError
        taken, self._left = self._left[:most], self._left[most:]
        self._position += len(taken)
        return taken


@contextmanager
def inflating(
    path: Path, offset: int = 0, *, point: SeekPoint | None = None, index: SeekIndex | None = None
) -> Iterator[Inflater]:
    """Open the stream that starts at byte `offset` of a file. Its faults become VolumeErrors.

    It is read from `point` on, if that is given. `index` is given points on the way.
    """
    hint = "Copy or download the file again."
    try:
        with path.open("rb") as file:
            file.seek(offset)
            yield Inflater(_Stream(file, index).pieces(point), point.position if point else 0)
    except EOFError as error:
        raise VolumeError(f"{path} is truncated: its compressed data ends early.", hint) from error
    except DamageError as error:
        raise VolumeError(f"{path} is damaged: {error}.", hint) from error
