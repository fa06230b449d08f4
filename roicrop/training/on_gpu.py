"""The sampler's patches on a GPU, in torch's memory and on its current stream."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass, replace
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from roicrop.cutting.blocks import ImageBlock
from roicrop.cutting.intensities import CONSTANT, Scaling, scalings_of
from roicrop.cutting.statistics import PatchVoxels
from roicrop.kernels.batch import Slab
from roicrop.kernels.gpu import driver, mixed
from roicrop.options.image_options import ImageOptions, StatsOf, sharing_statistics
from roicrop.options.value_parsers import Normalize, Percentile
from roicrop.runtime.native import native
from roicrop.training.gpu_self_tests import SamplerSelfTests
from roicrop.training.held import BatchImage, PlanCutting, StartBatch, tensors_of
from roicrop.training.tensors import wide_enough
from roicrop.training.torch_gpu import TorchGpu

# For each value: the caller's last batch, the next, the pieces that it may be joined from, and the
# sampled values of a type that is not float32.
_BYTES_PER_VALUE = 16
# For each channel of a patch: its plan, and what its statistics are counted in.
_BYTES_PER_JOB = 64 << 10
# Planning this many at once leaves little of its fixed cost, and takes a few milliseconds.
_MOST_BATCHES_AT_ONCE, _MOST_JOBS_AT_ONCE = 64, 1024


@dataclass(frozen=True, eq=False)
class GpuVoxels:
    """A slab's bytes on the GPU, and what the kernels need to know of them."""

    memory: Tensor
    slab: native.Resident


# A block on the GPU has these for each of its channels.
_GpuImage = BatchImage[list[GpuVoxels]]


class OnGpu:
    """Each image of a batch takes a fixed number of launches, whatever volumes its boxes are in."""

    takes_tensors = True

    def __init__(self, gpu: TorchGpu, size: mixed.Size) -> None:
        self._torch, self._size = gpu, size
        self._gpu = driver.open_gpu(gpu.ordinal)

    def hold(self, block: ImageBlock[Slab], *, in_place: bool) -> list[GpuVoxels]:
        self._torch.step_aside()
        tests, untested = _self_tests(self._gpu), partial(_Untested, self._torch)
        tests.require_kernels(block.stored_type, untested)
        if _is_finished_apart(block.options, _scaling(block)):
            tests.require_statistics(block.stored_type, untested)
        return self._upload(block)

    def _upload(self, block: ImageBlock[Slab]) -> list[GpuVoxels]:
        return [self._upload_channel(block, channel) for channel in range(len(block.fills))]

    def _upload_channel(self, block: ImageBlock[Slab], channel: int) -> GpuVoxels:
        voxels, scaling = block.voxels.voxels_czyx[channel : channel + 1], _scaling(block, channel)
        memory = self._torch.copy_of(voxels, block.stored_type)
        slab = mixed.resident(
            replace(block.voxels, voxels_czyx=voxels),
            block.stored_type,
            memory.data_ptr(),
            size=self._size,
            interp=block.options.interp,
            fill=block.fills[channel],
            rescale=_rescale(block.options, scaling),
            takes_statistics=_is_finished_apart(block.options, scaling),
        )
        return GpuVoxels(memory, slab)

    def batches_at_once(self, channels: int, batch_size: int) -> int:
        return min(max(1, _MOST_JOBS_AT_ONCE // (channels * batch_size)), _MOST_BATCHES_AT_ONCE)

    def batches_ahead(self, batch_size: int) -> int:
        return 0  # a launch does not wait, and the caller's stream may change from batch to batch

    def working_bytes(self, channels: int, batch_size: int) -> int:
        return channels * batch_size * (_BYTES_PER_VALUE * math.prod(self._size) + _BYTES_PER_JOB)

    def sending(self, array: NDArray[Any]) -> Callable[[slice], Tensor]:
        pinned = self._torch.pinned(array.shape, getattr(torch, array.dtype.name))
        pinned.numpy()[:] = array
        return lambda rows: self._torch.send(pinned[rows])

    def working(self) -> AbstractContextManager[PlanCutting[list[GpuVoxels]]]:
        return nullcontext(partial(self._plan, native.MixedPlanner()))

    def _plan(
        self, planner: native.MixedPlanner, images: list[_GpuImage], ends: list[int]
    ) -> StartBatch:
        return _Planned(self._torch, self._gpu, planner, self._size, images, ends).start


class _Untested(OnGpu):
    """The device that the self-tests try."""

    def hold(self, block: ImageBlock[Slab], *, in_place: bool) -> list[GpuVoxels]:
        return self._upload(block)


@cache
def _self_tests(gpu: driver.Gpu) -> SamplerSelfTests:
    return SamplerSelfTests(gpu.info.name)


class _Planned:
    """Some batches, of which only the launches are left to do."""

    def __init__(
        self,
        torch_gpu: TorchGpu,
        gpu: driver.Gpu,
        planner: native.MixedPlanner,
        size: mixed.Size,
        images: list[_GpuImage],
        ends: list[int],
    ) -> None:
        self._torch, self._gpu, self._ends = torch_gpu, gpu, ends
        self._tensors = {
            column: ((channels, *size), getattr(torch, dtype.name))
            for column, (channels, dtype) in tensors_of(images).items()
        }
        # The mask comes first, since it can decide which voxels count in statistics.
        images = sorted(images, key=lambda image: not image.is_mask)
        by_patch = zip(*(image.cuts.blocks for image in images), strict=True)
        voxels = [one for blocks in by_patch for block in blocks for one in block.voxels]
        counts = [len(image.cuts.blocks[0].voxels) for image in images]
        self._plans = plans = mixed.plan(
            planner,
            [one.slab for one in voxels],
            np.stack([image.cuts.patch_to_voxel for image in images], 1).repeat(counts, 1),
            np.stack([image.cuts.samples for image in images], 1).repeat(counts, 1),
            ends,
        )
        self._arrays = torch_gpu.pinned((plans.starts[-1],))
        planner.copy_to(self._arrays.numpy())
        self._voxels = set(voxels)
        self._streams: set[int] = set()

        self._images, firsts = [], np.cumsum([0, *counts]).tolist()
        mask = [[0]] if images[0].is_mask else []
        # Stacked images that share statistics are launched as one, since their channels adjoin.
        for sharing in mask + sharing_statistics([image.cuts.options for image in images]):
            image = images[sharing[0]]
            out, statistics, block = _patches_of(image), None, image.cuts.blocks[0]
            if _is_finished_apart(block.options, _scaling(block)):
                statistics = _statistics(block.options, _scaling(block), mask=images[0])
            jobs = range(firsts[sharing[0]], firsts[sharing[-1] + 1])
            kernels = mixed.ImageKernels(
                gpu, plans, jobs, size, block.options.interp, out, statistics
            )
            offset = image.place.first_channel * math.prod(size) * out.bytes
            self._images.append((kernels, image.place.column, offset))
        self._scratch_bytes = max(kernels.scratch_bytes for kernels, _, _ in self._images)

    def start(self, batch: int) -> Callable[[], dict[str, Tensor]]:
        """What is freed on return is reused only by later work of the same stream."""
        gpu, plans, stream = self._torch, self._plans, self._stream()
        patches = self._ends[batch] - plans.first_patches[batch]
        arrays = gpu.send(self._arrays[plans.starts[batch] : plans.starts[batch + 1]])
        scratch = gpu.empty((patches * self._scratch_bytes,)) if self._scratch_bytes else None
        tensors = {
            column: gpu.empty((patches, *shape), dtype)
            for column, (shape, dtype) in self._tensors.items()
        }
        calls = []
        for kernels, column, offset in self._images:
            calls += kernels.launch_calls(
                batch,
                patches,
                arrays=arrays.data_ptr(),
                out=tensors[column].data_ptr() + offset,
                mask=tensors["mask"].data_ptr() if "mask" in tensors else 0,
                scratch=0 if scratch is None else scratch.data_ptr(),
                stream=stream,
            )
        self._gpu.call_each(calls)
        return lambda: tensors

    def _stream(self) -> int:
        """Return the current one. Once the voxels are let go, torch waits for it to reuse them."""
        stream = self._torch.stream()
        handle = int(stream.cuda_stream)
        if handle not in self._streams:
            self._streams.add(handle)
            for voxels in self._voxels:
                voxels.memory.record_stream(stream)
        return handle


def _scaling(block: ImageBlock[Any], channel: int = 0) -> Scaling | None:
    return block.scalings[channel] if block.scalings else None


def _patches_of(image: _GpuImage) -> mixed.PatchTensor:
    return mixed.PatchTensor.of(image.place.channels, image.dtype, wide_enough(image.dtype))


def _takes_statistics(options: ImageOptions, of_volume: Scaling | None) -> bool:
    return options.needs_statistics and of_volume is None


def _is_finished_apart(options: ImageOptions, of_volume: Scaling | None) -> bool:
    """Whether the kernels of `statistics.cu` finish the values, and not those that cut them."""
    return _takes_statistics(options, of_volume) or options.background is not None


def _without_voxels(options: ImageOptions) -> Scaling:
    """Return the scaling where the options take no statistics, or no voxel counts in them."""
    nothing = PatchVoxels(np.empty((1, 0, 0, 0), np.float32), options.stats_of, None)
    return scalings_of(options, nothing)[0]


def _rescale(options: ImageOptions, of_volume: Scaling | None) -> mixed.Rescale | None:
    """Return what is done to each value, if anything, as far as it is known before cutting."""
    bounds, offset, scale, _ = of_volume or _without_voxels(options)
    is_unscaled = bounds is None and options.normalize is Normalize.NONE
    if is_unscaled and not _is_finished_apart(options, of_volume):
        return None
    start, stop = options.range
    return (*(bounds or (-math.inf, math.inf)), offset, scale, start, stop - start)


def _statistics(
    options: ImageOptions, of_volume: Scaling | None, mask: _GpuImage
) -> mixed.Statistics:
    ends, (start, stop) = options.clip_ends or (-math.inf, math.inf), options.range
    scale_by = mixed.ScaleBy.OPTIONS
    if not _takes_statistics(options, of_volume):
        ends, scale_by = (-math.inf, math.inf), mixed.ScaleBy.JOB
    elif options.normalize is Normalize.ZSCORE:
        scale_by = mixed.ScaleBy.MOMENTS
    elif options.normalize is Normalize.MINMAX:
        scale_by = mixed.ScaleBy.CLIP if options.clip else mixed.ScaleBy.EXTREMES
    by_options = _without_voxels(options)
    statistics = mixed.Statistics(
        clip=tuple(end.percent / 100 if isinstance(end, Percentile) else end for end in ends),
        is_percentile=tuple(isinstance(end, Percentile) for end in ends),
        scale_by=scale_by,
        offset=by_options.offset,
        scale=by_options.scale,
        start=start,
        span=stop - start,
        constant=CONSTANT,
        zeros=options.stats_of not in (StatsOf.NONZERO, StatsOf.POSITIVE),
        negatives=options.stats_of is not StatsOf.POSITIVE,
        is_joint=options.joint_with is not None,
        has_background=options.background is not None,
        background=options.background or 0,
    )
    if options.stats_of is StatsOf.MASK:
        statistics.mask, statistics.mask_channels = _patches_of(mask), mask.place.channels
    return statistics
