"""A volume whose voxels lie in one block of a file, plain or compressed."""

import math
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roicrop.errors import VolumeError
from roicrop.kernels.batch import STORED_TYPES, Slab
from roicrop.volumes.buffers import Buffers
from roicrop.volumes.formats.cutouts import Cutout, room_for
from roicrop.volumes.formats.file_watch import FileWatch
from roicrop.volumes.gzip.inflate import MAX_RATIO, inflating
from roicrop.volumes.gzip.planes import Planes
from roicrop.volumes.source import ReaderTools
from roicrop.volumes.volume import Header, make_slab, needs_converting

# Whole rows pass through so much memory, which stays in the processor's cache.
_SCRATCH_BYTES = 1 << 19

_Read = Callable[[int, memoryview], None]


@dataclass(frozen=True, eq=False)
class BlockVolume:
    """Voxels that start `offset` bytes into a file, or into the stream at `stream_start`.

    x varies fastest and the channel slowest, unless `interleaved` puts the channel first.
    """

    header: Header
    path: Path
    offset: int
    watch: FileWatch
    stream_start: int | None = None
    interleaved: bool = False
    slope: float = 1
    intercept: float = 0
    tools: ReaderTools | None = None

    def __post_init__(self) -> None:
        size = self.path.stat().st_size
        room = size if self.stream_start is None else (size - self.stream_start) * MAX_RATIO
        if self.offset < 0 or self._end > room:
            shape = "x".join(map(str, self.header.grid.shape))
            raise VolumeError(
                f"{self.path} is truncated, or its header is wrong: {shape} voxels need "
                f"{self._end:,} bytes, which a file of {size:,} bytes cannot hold.",
                "Copy or download the file again.",
            )

    @property
    def _end(self) -> int:
        return self.offset + block_bytes(self.header)

    def read(self, spans: list[range], channels: range, *, verify: bool) -> list[Slab]:
        # The file is not mapped: truncating it would then kill the process, and overwriting it
        # would change the voxels while they are cut.
        with self.watch.reading():
            if not self.interleaved:
                parts = self._read_planar(spans, channels, verify)
            elif len(channels) == self.header.channels or self.stream_start is not None:
                parts = self._read_interleaved(spans, channels, verify)
            else:
                parts = self._pick_channels(spans, channels)
        stored = self.header.stored_type
        if not stored.isnative:  # in place, where `make_slab` would take a copy
            parts = [part.byteswap(inplace=True).view(stored.newbyteorder()) for part in parts]
        return [
            make_slab(part, span, self.header.grid, self.slope, self.intercept)
            for part, span in zip(parts, spans, strict=True)
        ]

    @property
    def can_read_cutouts(self) -> bool:
        """Whether `read_cutouts` serves. `--cache` checks whole slices, and so needs them."""
        stored = self.header.stored_type
        is_cached = self.stream_start is not None and self.tools and self.tools.cache
        return not (self.interleaved or is_cached or needs_converting(stored, self.intercept))

    def read_cutouts(self, cutouts: list[Cutout], channels: range, *, verify: bool) -> list[Slab]:
        """Like `read`, but each slab holds nothing that means anything outside its cutout."""
        grid, stored = self.header.grid, self.header.stored_type
        width, height, _ = grid.shape
        parts = room_for(cutouts, len(channels), (height, width), stored, self._buffers)
        with self.watch.reading(), self._byte_reader(verify) as read:
            for place, channel in enumerate(channels):
                for cutout, part in zip(cutouts, parts, strict=True):
                    self._read_cutout(read, cutout, channel, cutout.of(part)[place])
        return [
            make_slab(part, cutout.slices, grid, self.slope, self.intercept)
            for part, cutout in zip(parts, cutouts, strict=True)
        ]

    def _read_cutout(self, read: _Read, cutout: Cutout, channel: int, into: NDArray[Any]) -> None:
        """A read takes whole rows, since one for each row's few columns would cost far more."""
        (slices, rows, columns), (width, height, depth) = cutout, self.header.grid.shape
        row_bytes = width * into.itemsize
        start = ((channel * depth + slices.start) * height + rows.start) * row_bytes
        if (len(rows), len(columns)) == (height, width):
            read(start, _bytes_of(into))
            return
        at_once = max(1, _SCRATCH_BYTES // (len(rows) * row_bytes))
        scratch = np.empty((at_once, len(rows), width), into.dtype)
        for first in range(0, len(slices), at_once):
            some = scratch[: len(slices) - first]
            for number, whole_rows in enumerate(some, first):
                read(start + number * self._plane_bytes, _bytes_of(whole_rows))
            into[first : first + at_once] = some[:, :, columns.start : columns.stop]

    @property
    def can_stream(self) -> bool:
        """Whether `stream` serves: the slices need no rearranging and no converting."""
        stored = self.header.stored_type
        return not self.interleaved and stored in STORED_TYPES and stored.itemsize <= 2

    def stream(
        self, spans: list[range], channels: range, *, verify: bool
    ) -> tuple[list[Slab], Iterator[tuple[int, int, NDArray[Any]]]]:
        """Show every slice of the channels in one pass, and keep only those of `spans`.

        The iterator gives the channel's place in `channels`, the slice's number, and its voxels,
        which the next slice may overwrite. The slabs are whole once it has ended.
        """
        parts, grid = self._empty_czyx(spans, channels), self.header.grid
        kept = {
            k: part[:, k - span.start]
            for span, part in zip(spans, parts, strict=True)
            for k in span
        }
        slabs = [
            make_slab(part, span, grid, self.slope, self.intercept)
            for part, span in zip(parts, spans, strict=True)
        ]

        def each_slice() -> Iterator[tuple[int, int, NDArray[Any]]]:
            scratch = np.empty(grid.shape[1::-1], self.header.stored_type)
            with self.watch.reading(), self._byte_reader(verify) as read:
                for row, channel in enumerate(channels):
                    for k in range(grid.shape[2]):
                        plane = kept[k][row] if k in kept else scratch
                        read((channel * grid.shape[2] + k) * self._plane_bytes, _bytes_of(plane))
                        yield row, k, plane

        return slabs, each_slice()

    @contextmanager
    def _byte_reader(self, verify: bool) -> Iterator[_Read]:
        """Yield a function that fills memory from some byte of the block on. Reads must ascend."""
        if self.stream_start is None:
            with self.path.open("rb", buffering=0) as file:
                yield partial(self._read_plain, file.fileno())
            return
        with inflating(self.path, self.stream_start) as stream:
            yield lambda position, into: stream.read_at(self.offset + position, into)
            if verify:
                stream.verify(self._end)

    @property
    def _plane_bytes(self) -> int:
        """A plane is one slice of one channel, or of all the channels if they are interleaved."""
        width, height, _ = self.header.grid.shape
        channels = self.header.channels if self.interleaved else 1
        return width * height * channels * self.header.stored_type.itemsize

    def _empty_czyx(self, spans: list[range], channels: range) -> list[NDArray[Any]]:
        width, height, _ = self.header.grid.shape
        shapes = [(len(channels), len(span), height, width) for span in spans]
        return self._buffers.take(shapes, self.header.stored_type)

    @property
    def _buffers(self) -> Buffers:
        return self.tools.buffers if self.tools else Buffers()

    def _read_planar(self, spans: list[range], channels: range, verify: bool) -> list[NDArray[Any]]:
        parts, depth = self._empty_czyx(spans, channels), self.header.grid.shape[2]
        runs = [
            (channel * depth + span.start, part[row])
            for row, channel in enumerate(channels)
            for span, part in zip(spans, parts, strict=True)
        ]
        self._fill(runs, verify)
        return parts

    def _read_interleaved(
        self, spans: list[range], channels: range, verify: bool
    ) -> list[NDArray[Any]]:
        width, height, _ = self.header.grid.shape
        shapes = [(len(span), height, width, self.header.channels) for span in spans]
        every = len(channels) == self.header.channels
        # A pool of its own frees the block as soon as the wanted channels are copied out.
        read_zyxc = (self._buffers if every else Buffers()).take(shapes, self.header.stored_type)
        self._fill([(s.start, part) for s, part in zip(spans, read_zyxc, strict=True)], verify)
        parts = [np.moveaxis(part, -1, 0)[channels.start : channels.stop] for part in read_zyxc]
        return parts if every else [part.copy() for part in parts]

    def _pick_channels(self, spans: list[range], channels: range) -> list[NDArray[Any]]:
        """Read a plain file slice by slice, so as to hold the other channels of only one."""
        width, height, _ = self.header.grid.shape
        parts = self._empty_czyx(spans, channels)
        slice_yxc = np.empty((height, width, self.header.channels), self.header.stored_type)
        wanted_cyx = np.moveaxis(slice_yxc, -1, 0)[channels.start : channels.stop]
        with self._byte_reader(verify=False) as read:
            for span, part in zip(spans, parts, strict=True):
                for row, number in enumerate(span):
                    read(number * self._plane_bytes, _bytes_of(slice_yxc))
                    part[:, row] = wanted_cyx
        return parts

    def _fill(self, runs: list[tuple[int, NDArray[Any]]], verify: bool) -> None:
        """Fill each array from the plane of that number on."""
        if self.stream_start is None:
            with self._byte_reader(verify) as read:
                for first, array in runs:
                    read(first * self._plane_bytes, _bytes_of(array))
            return
        size = self._plane_bytes
        count = block_bytes(self.header) // size
        Planes(self.path, self.stream_start, self.offset, size, count).read(
            [(first, array.view(np.uint8).reshape(-1, size)) for first, array in runs],
            verify=verify,
            cache=self.tools.cache if self.tools else None,
        )

    def _read_plain(self, descriptor: int, position: int, into: memoryview) -> None:
        while into:
            count = os.preadv(descriptor, [into], self.offset + position)
            if not count:
                raise VolumeError(f"{self.path} is truncated.", "Copy or download the file again.")
            position, into = position + count, into[count:]


def _bytes_of(array: NDArray[Any]) -> memoryview:
    return array.view(np.uint8).data.cast("B")


def block_bytes(header: Header) -> int:
    return math.prod(header.grid.shape) * header.channels * header.stored_type.itemsize
