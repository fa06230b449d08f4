"""Cuts batches on a GPU, within whatever memory it has."""

import ctypes
import weakref
from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roicrop.frozen import frozen
from roicrop.kernels.backend import Sampler
from roicrop.kernels.batch import Batch, Slab, empty_patches, needed_part, request
from roicrop.kernels.gpu import driver
from roicrop.kernels.gpu.compiler import CROP_PROGRAMS, kernel_names
from roicrop.kernels.gpu.failures import GpuError, GpuMemoryError
from roicrop.kernels.gpu.lanes import LANES, Lane, Lanes
from roicrop.kernels.gpu.self_tests import SelfTests

# 64 patches of 64³ fill the largest GPU several times over; more would only cost host memory.
_MOST_BATCH_VALUES = 1 << 24


@frozen
class Launch:
    """A batch whose arrays and voxels are on the device, with room for its patches at `out`."""

    gpu: driver.Gpu
    stream: int
    stored: str
    blocks: dict[str, int]
    plan: bytes
    arrays: int
    voxels: int
    out: int

    def start(self) -> None:
        """One launch cuts the batch; two if it mixes aligned and rotated boxes."""
        addresses = map(ctypes.c_void_p, (self.arrays, self.voxels, self.out))
        arguments: list[driver.Argument] = [driver.by_value(self.plan), *addresses]
        for kernel, blocks in self.blocks.items():
            program = CROP_PROGRAMS[self.stored]
            self.gpu.launch(program, kernel, arguments, blocks=blocks, stream=self.stream)


def stage(gpu: driver.Gpu, lane: Lane, slab: Slab, batch: Batch, voxels: int | None) -> Launch:
    """Send up what a batch needs: its slices too, unless the slab lies at the address `voxels`."""
    if voxels is None:
        slab = needed_part(slab, batch)
    try:
        plan, arrays, aligned_blocks, rotated_blocks = request(slab, batch).plan()
    except OverflowError as error:
        message = f"{gpu.info.name} cannot cut a batch: {error}."
        raise GpuError(message, "Pass --device cpu.") from error
    values = len(batch.samples) * len(slab.voxels_czyx) * int(np.prod(batch.size))
    out, arrays_at = lane.buffer("out", 4 * values), lane.buffer("arrays", len(arrays))
    if voxels is None:
        voxels = lane.buffer("voxels", slab.voxels_czyx.nbytes)
        lane.upload(slab.voxels_czyx, voxels)
    lane.upload(np.frombuffer(arrays, np.uint8), arrays_at)
    aligned, rotated = kernel_names(batch.interp)
    blocks = {aligned: aligned_blocks, rotated: rotated_blocks}
    stored = slab.voxels_czyx.dtype.name
    return Launch(gpu, lane.stream, stored, blocks, plan, arrays_at, voxels, out)


class CudaBackend:
    """The CUDA kernels on one GPU."""

    def __init__(self, gpu: driver.Gpu, *, batch_size: int | None = None) -> None:
        self.name = gpu.info.name
        self.warnings: list[str] = []
        self._gpu = gpu
        self._batch_size = batch_size
        # Half of the memory is for slabs, and every lane holds a batch of float32 in the rest.
        self._batch_values = min(_MOST_BATCH_VALUES, gpu.free_bytes() // (2 * LANES * 4))
        self._lanes = Lanes(gpu)
        self._resident: weakref.WeakKeyDictionary[_GpuSampler, driver.Resource] = (
            weakref.WeakKeyDictionary()
        )
        self._self_tests = SelfTests(self.name)

    def batch_limit(self, values_per_patch: int) -> int:
        return self._batch_size or max(1, self._batch_values // values_per_patch)

    def prepare(self, slab: Slab) -> Sampler:
        self.self_test(slab.voxels_czyx.dtype)
        return self.upload(slab)

    def self_test(self, stored: np.dtype[Any]) -> None:
        self._self_tests.require(stored, self.upload)

    def upload(self, slab: Slab) -> Sampler:
        """A slab that would crowd out the batches stays on the host; each sends its own slices."""
        sampler = _GpuSampler(self, slab)
        with self._lanes.take() as (lane,):
            if slab.voxels_czyx.nbytes > self._gpu.free_bytes() // 2:
                return sampler
            try:
                memory = driver.device_memory(self._gpu, slab.voxels_czyx.nbytes)
                lane.upload(slab.voxels_czyx, memory.handle)
            except GpuMemoryError:
                return sampler
            self._resident[sampler] = memory
        return sampler

    def sample(self, sampler: "_GpuSampler", batch: Batch) -> NDArray[np.float32]:
        out = empty_patches(sampler.slab, batch)
        done, step = 0, len(out)
        while done < len(out):
            boxes = slice(done, done + step)
            part = replace(
                batch, patch_to_voxel=batch.patch_to_voxel[boxes], samples=batch.samples[boxes]
            )
            try:
                with self._lanes.take() as (lane,):
                    self._cut(lane, sampler, part, out[boxes])
            except GpuMemoryError:
                if len(part.samples) > 1:
                    step = len(part.samples) // 2
                    continue
                self._cut_alone(sampler, part, out[boxes])
            done += len(part.samples)
        return out

    def _cut(
        self, lane: Lane, sampler: "_GpuSampler", batch: Batch, out: NDArray[np.float32]
    ) -> None:
        memory = self._resident.get(sampler)
        launch = stage(self._gpu, lane, sampler.slab, batch, memory.handle if memory else None)
        launch.start()
        lane.download(launch.out, out)

    def _cut_alone(self, sampler: "_GpuSampler", box: Batch, out: NDArray[np.float32]) -> None:
        """The last resort for one box: stop the other threads, and free all that they hold."""
        with self._lanes.take(LANES) as lanes:
            for lane in lanes:
                lane.free_buffers()
            for memory in list(self._resident.values()):
                memory.free()
            self._resident.clear()
            try:
                self._cut(lanes[0], sampler, box, out)
            except GpuMemoryError as error:
                lanes[0].free_buffers()
                needed = out.nbytes + needed_part(sampler.slab, box).voxels_czyx.nbytes
                raise GpuError(
                    f"{self.name} is out of memory: one patch and its slices take "
                    f"{needed / 2**20:,.1f} MiB, and {self._gpu.free_bytes() / 2**20:,.1f} MiB "
                    "are free.",
                    "Free the GPU, make the patches smaller, or pass --device cpu.",
                ) from error


@frozen(eq=False)
class _GpuSampler:
    """A slab for the GPU. Its backend knows whether the voxels are there already."""

    backend: CudaBackend
    slab: Slab

    def sample(self, batch: Batch, *, threads: int) -> NDArray[np.float32]:
        return self.backend.sample(self, batch)
