"""Masks that are made as they are read, from regions or from the labels of another mask.

One is a label map or, under `--mask-channels`, has a channel of 0 and 1 for each number.
"""

from collections.abc import Callable
from dataclasses import field, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roicrop.frozen import frozen
from roicrop.geometry.grid import Grid
from roicrop.kernels.batch import Cutout, Slab
from roicrop.regions.combining import label_type, paint
from roicrop.regions.region import Voxels
from roicrop.volumes.labels import read_as_labels
from roicrop.volumes.volume import Access, Header, Volume, make_slab, widened

_BYTE = np.dtype(np.uint8)


def painted_header(
    like: Header, grid: Grid, numbers: list[int], label_names: tuple[tuple[str, int], ...]
) -> Header:
    """`like` is the header that says whether, and in what frame, the grid lies in the patient."""
    return Header(
        "regions",
        grid,
        channels=1,
        stored_type=label_type(numbers),
        oriented=like.oriented,
        placed=like.placed,
        frame_of_reference=like.frame_of_reference,
        label_names=label_names,
    )


@frozen(eq=False)
class PaintedMask(Volume):
    """Regions as one label map. They are loaded for each read, and held only at their extents."""

    header: Header
    load: Callable[[], list[tuple[int, Voxels]]]
    # Of the slices read so far, those in which regions overlap.
    overlapping_slices: set[int] = field(default_factory=set)

    def read(self, cutouts: list[Cutout], channels: range, *, verify: bool) -> list[Slab]:
        numbered, grid, slabs = self.load(), self.header.grid, []
        for cutout in widened(grid, cutouts):
            span = cutout.slices
            labels_kji, overlaps = paint(numbered, grid, span, self.header.stored_type)
            self.overlapping_slices.update((np.flatnonzero(overlaps) + span.start).tolist())
            slabs.append(make_slab(labels_kji[None], cutout, grid))
        return slabs


@frozen(eq=False)
class RenumberedMask(Volume):
    """A label map in which each label becomes what `number_of` says, and 0 to leave it out."""

    header: Header
    stored: Volume
    where: object  # names it in messages
    number_of: Callable[[int], int]
    # The new numbers, for which the stored type may be too small.
    new_numbers: list[int]

    @property
    def access(self) -> Access:
        return self.stored.access._replace(streams=False, array=None)

    def read(self, cutouts: list[Cutout], channels: range, *, verify: bool) -> list[Slab]:
        slabs = read_as_labels(self.where, self.stored, cutouts, channels, verify=verify)
        return [self._renumbered(slab) for slab in slabs]

    def _renumbered(self, slab: Slab) -> Slab:
        old = slab.voxels_czyx
        dtype = label_type(self.new_numbers) if self.new_numbers else old.dtype
        new = np.zeros(old.shape, dtype)
        for index in np.ndindex(old.shape[:2]):
            labelled = old[index] != 0
            new[index][labelled] = self._numbers_of(old[index][labelled])
        return replace(slab, voxels_czyx=new)

    def _numbers_of(self, labels: NDArray[Any]) -> NDArray[Any]:
        # Labels come in long runs, so the first of each run is enough to find them all.
        present = np.unique(labels[np.diff(labels, prepend=0) != 0])
        numbers = np.array([self.number_of(label) for label in present.tolist()], np.int64)
        return numbers[np.searchsorted(present, labels)]


def channels_header(like: Header, numbers: tuple[int, ...]) -> Header:
    return replace(
        like,
        channels=len(numbers),
        stored_type=_BYTE,
        channel_labels=numbers,
        channel_values=(),
        time_step=None,
    )


@frozen(eq=False)
class PaintedChannels(Volume):
    """Regions, each in the channel of its number. They are loaded for each read."""

    header: Header
    load: Callable[[], list[tuple[int, Voxels]]]

    def read(self, cutouts: list[Cutout], channels: range, *, verify: bool) -> list[Slab]:
        numbered, grid, slabs = self.load(), self.header.grid, []
        for cutout in widened(grid, cutouts):
            voxels_czyx = np.empty((len(channels), *cutout.shape_zyx), _BYTE)
            for channel, target in zip(channels, voxels_czyx, strict=True):
                own = [(1, v) for n, v in numbered if n == self.header.channel_labels[channel]]
                target[:] = paint(own, grid, cutout.slices, _BYTE).labels_kji
            slabs.append(make_slab(voxels_czyx, cutout, grid))
        return slabs


@frozen(eq=False)
class LabelChannels(Volume):
    """A label map, with each label in the channels of the numbers that `numbers_of` gives it."""

    header: Header
    stored: Volume
    where: object  # names it in messages
    numbers_of: Callable[[int], tuple[int, ...]]

    def read(self, cutouts: list[Cutout], channels: range, *, verify: bool) -> list[Slab]:
        slabs = read_as_labels(self.where, self.stored, cutouts, range(1), verify=verify)
        wanted = [self.header.channel_labels[channel] for channel in channels]
        return [self._split(slab, wanted) for slab in slabs]

    def _split(self, slab: Slab, wanted: list[int]) -> Slab:
        (labels_zyx,) = slab.voxels_czyx
        voxels_czyx = np.zeros((len(wanted), *labels_zyx.shape), _BYTE)
        for k, plane in enumerate(labels_zyx):
            # Labels come in long runs, so the first of each run is enough to find them all.
            for label in np.unique(plane[np.diff(plane, prepend=0) != 0]).tolist():
                for number in self.numbers_of(label) if label else ():
                    if number in wanted:
                        voxels_czyx[wanted.index(number), k] |= plane == label
        return replace(slab, voxels_czyx=voxels_czyx)
