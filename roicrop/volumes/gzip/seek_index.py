"""Places where inflating can start in the middle of a stream.

It can start at any block, given the 32 KiB of content that came before.
"""

from typing import NamedTuple

import numpy as np

WINDOW = 1 << 15
# Inflated bytes between points. Each keeps a window, so the index is about 2% of the file.
SPACING = 2 << 20

_RECORD = np.dtype([("bit", "<i8"), ("position", "<i8"), ("window", f"V{WINDOW}")])


class SeekPoint(NamedTuple):
    """The start of a block, with the content before it."""

    bit: int  # of the file
    position: int  # in the stream's content
    window: bytes


class SeekIndex:
    """The points that are noted while a stream is inflated."""

    def __init__(self) -> None:
        self.points: list[SeekPoint] = []

    def is_due(self, position: int) -> bool:
        return position >= (self.points[-1].position if self.points else 0) + SPACING

    def add(self, bit: int, position: int, window: bytes) -> None:
        self.points.append(SeekPoint(bit, position, window.rjust(WINDOW, b"\0")))


def points_to_bytes(points: list[SeekPoint]) -> bytes:
    return np.array(list(map(tuple, points)), _RECORD).tobytes()


def points_from_bytes(data: bytes) -> list[SeekPoint]:
    return [SeekPoint(*record) for record in np.frombuffer(data, _RECORD).tolist()]
