"""Holding the sampler's volumes within its memory: all at once, or else in groups."""

import math
from collections.abc import Generator, Iterator
from concurrent.futures import Future
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np

from roicrop.errors import OptionError, VolumeError
from roicrop.geometry.arrays import Ints
from roicrop.planning.randomness.anywhere import LabelledPlaces
from roicrop.regions.region import Voxels
from roicrop.runtime.machine import free_memory_bytes
from roicrop.runtime.schedule import Unreadable
from roicrop.runtime.threads import ThreadPool
from roicrop.training.boxes import Boxes
from roicrop.training.held import BatchCutter, HeldImage, hold_volume, places_of
from roicrop.training.on_cpu import OnCpu
from roicrop.training.passes import in_groups
from roicrop.training.sampler_options import SamplerOptions
from roicrop.training.volume_layout import Serving, VolumeLayout, lay_out

# Each of a volume's images as its blocks, its regions by box, and its `within`.
_HeldVolume = tuple[list[list[Serving[Any]]], dict[int, Voxels], dict[int, LabelledPlaces]]


@dataclass(frozen=True, eq=False)
class HeldVolumes:
    """Some volumes on the device, and those of their group that could not be read."""

    volumes: list[int]
    images: list[HeldImage[Any]]
    regions: dict[int, Voxels]  # for `center="random"`, by box
    within: dict[int, LabelledPlaces]  # for `anywhere`, by volume
    unreadable: list[Unreadable[int]]


class Holder:
    """Reads the volumes of some boxes onto a device."""

    def __init__(self, boxes: Boxes, own: Ints, settings: SamplerOptions) -> None:
        self._boxes, self._shuffle = boxes, settings.shuffle
        self._on_host = settings.device.type == "cpu"
        self._passes_under_way = 0
        self.device, free_bytes = _open_device(boxes, settings)
        by_volume = own[np.argsort(boxes.volume_of[own], kind="stable")]
        volumes, starts = np.unique(boxes.volume_of[by_volume], return_index=True)
        self._layouts = {
            volume: lay_out(boxes, some)
            for volume, some in zip(volumes.tolist(), np.split(by_volume, starts[1:]), strict=True)
        }
        self._kept_bytes = np.zeros(len(boxes.volumes), np.int64)
        self._kept_bytes[volumes] = [self._bytes_of(one) for one in self._layouts.values()]
        self._all: HeldVolumes | None = None
        self._divide(settings, settings.memory_bytes or free_bytes // 2)

    def _bytes_of(self, layout: VolumeLayout) -> int:
        regions = layout.region_bytes if self._boxes.has_random_centers else 0
        voxels = math.prod(layout.plan.main.volume.header.grid.shape)
        within = voxels // 8 if self._boxes.draws_within else 0
        return layout.kept_bytes(on_host=self._on_host) + regions + within

    def _divide(self, settings: SamplerOptions, memory_bytes: int) -> None:
        """Share the memory among the batches, the volumes being read, and those that are kept."""
        on_host = self._on_host
        reading = max(layout.reading_bytes for layout in self._layouts.values())
        working = self.device.working_bytes(self._boxes.channels, settings.batch_size)
        total, largest = int(self._kept_bytes.sum()), int(self._kept_bytes.max())
        needed = working + reading * on_host + min(total, 2 * largest)
        if needed > memory_bytes:
            raise OptionError(
                f"The sampler's batches and its largest scan do not fit in {memory_bytes:,} bytes.",
                f"Give memory={needed:_} or more, or lower batch_size.",
            )
        self.fits_at_once = working + reading * on_host + total <= memory_bytes
        for_readers = free_memory_bytes() // 2
        if on_host:
            spare = memory_bytes - needed
            for_readers = memory_bytes - working - total if self.fits_at_once else spare // 3
        self._readers = int(np.clip(for_readers // max(1, reading), 1, self._boxes.options.jobs))
        # One group is in use while the next is read.
        self._group_bytes = (memory_bytes - working - self._readers * reading * on_host) // 2

    def hold_all(self) -> list[Unreadable[int]]:
        with self._reading() as readers:
            held = self._gathered(self._start(readers, list(self._layouts)))
        self._all = HeldVolumes(held.volumes, held.images, held.regions, held.within, [])
        return held.unreadable

    def groups(self, boxes: Ints, rng: np.random.Generator) -> Generator[HeldVolumes, None, None]:
        """Yield the boxes' volumes in groups. Let go of each before asking for the next."""
        if self._all:
            yield self._all
            return
        volumes = np.unique(self._boxes.volume_of[boxes])
        volumes = rng.permutation(volumes) if self._shuffle else volumes
        first, *later = in_groups(volumes, self._kept_bytes, self._group_bytes)
        with self._reading() as readers:
            coming = self._start(readers, first)
            for group in [*later, []]:
                held = self._gathered(coming)
                coming = self._start(readers, group)
                yield held
                del held

    @contextmanager
    def _reading(self) -> Iterator[ThreadPool]:
        """No thread or process outlives the last of these blocks."""
        readers = ThreadPool(self._readers, thread_name_prefix="roicrop")
        self._passes_under_way += 1
        try:
            yield readers
        finally:
            readers.shutdown(cancel_futures=True)
            self._passes_under_way -= 1
            for catalog in (
                () if self._passes_under_way else self._boxes.plan.inputs.catalogs.values()
            ):
                catalog.workers.rest()

    def _start(self, readers: ThreadPool, volumes: list[int]) -> dict[int, Future[_HeldVolume]]:
        return {volume: readers.submit(self._read, self._layouts[volume]) for volume in volumes}

    def _read(self, layout: VolumeLayout) -> _HeldVolume:
        within, regions = self._boxes.within(layout.boxes), self._boxes.regions(layout.boxes)
        return hold_volume(self._boxes, layout, self.device), regions, within

    def _gathered(self, coming: dict[int, Future[_HeldVolume]]) -> HeldVolumes:
        places = zip(self._boxes.options.images, places_of(self._boxes), strict=True)
        held = HeldVolumes([], [HeldImage(image, place, []) for image, place in places], {}, {}, [])
        for volume, future in coming.items():
            if isinstance(error := future.exception(), VolumeError):
                # Its traceback would keep the slices that were read.
                held.unreadable.append(Unreadable(volume, VolumeError(error.message, error.hint)))
                continue
            by_image, regions, within = future.result()
            held.volumes.append(volume)
            held.regions.update(regions)
            held.within.update(within)
            for image, blocks in zip(held.images, by_image, strict=True):
                image.blocks.extend(blocks)
        return held


def _open_device(boxes: Boxes, settings: SamplerOptions) -> tuple[BatchCutter[Any], int]:
    """Return the device, and its free bytes."""
    if settings.device.type == "cpu":
        together = boxes.channels if boxes.options.joint_stats else 1
        return OnCpu(boxes.size, boxes.options.jobs, together), free_memory_bytes()
    from roicrop.training import on_gpu, torch_gpu

    gpu = torch_gpu.TorchGpu(settings.device)
    return on_gpu.OnGpu(gpu, boxes.size), gpu.free_bytes()
