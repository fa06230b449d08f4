"""Cuts batches in which each box may come from another slab, into memory that the caller owns.

A *job* is one channel of one patch. Nothing here waits for the GPU, and the launches do not grow in
number with the jobs. The structs are those of `csrc/mixed_plan.h`, which explains their fields.
"""

import ctypes
import enum
import math
from collections.abc import Sequence
from ctypes import c_double, c_float, c_int, c_longlong, c_void_p
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from roicrop.geometry.arrays import Floats, Ints
from roicrop.kernels.batch import STORED_TYPES, Batch, Interp, Slab, request
from roicrop.kernels.gpu import driver
from roicrop.kernels.gpu.compiler import MIXED_PROGRAMS, STATISTICS_PROGRAM, kernel_names
from roicrop.kernels.gpu.failures import GpuError
from roicrop.runtime.native import native

Size = tuple[int, int, int]
# A clip's two ends; then an offset and a scale, which map to the start and the span of a range.
Rescale = tuple[float, float, float, float, float, float]

# The blocks that take a channel's statistics each get this many values, or else are this many.
_VALUES_IN_PART, _MOST_PARTS = 4096, 512
_MOST_BLOCKS = 2**31 - 1
_MOST_INTEGER = 1 << 24


class PatchTensor(ctypes.Structure):
    """One image's part of a contiguous tensor that is indexed [patch, channel, x, y, z]."""

    _fields_ = (
        ("values", c_void_p),
        ("channels", c_int),
        ("bytes", c_int),
        ("are_floats", c_int),
        ("lowest", c_float),
        ("highest", c_float),
    )

    @staticmethod
    def of(channels: int, dtype: np.dtype[Any], stored_as: np.dtype[Any]) -> "PatchTensor":
        """The values are rounded to `dtype`, which `stored_as` may be wider than."""
        if dtype.kind == "f":
            most = float(np.finfo(dtype).max)
            return PatchTensor(None, channels, stored_as.itemsize, True, -most, most)
        ends = np.clip([np.iinfo(dtype).min, np.iinfo(dtype).max], -_MOST_INTEGER, _MOST_INTEGER)
        return PatchTensor(None, channels, stored_as.itemsize, False, *ends.tolist())


class _MixedImage(ctypes.Structure):
    """Which of a batch's jobs are one image's, and where they put their values."""

    _fields_ = (
        ("sampled", PatchTensor),
        ("selecting", c_void_p),
        ("channels", c_int),
        ("first_job", c_int),
        ("jobs_in_patch", c_int),
    )


class ScaleBy(enum.IntEnum):
    """Where normalizing takes its offset and scale from."""

    OPTIONS = 0
    CLIP = 1
    EXTREMES = 2
    MOMENTS = 3
    JOB = 4


class Statistics(ctypes.Structure):
    """How sampled values become patches. `ImageKernels` sets `finished`, `moments` and `parts`."""

    _fields_ = (
        ("finished", PatchTensor),
        ("mask", PatchTensor),
        ("moments", c_void_p),
        ("clip", c_double * 2),
        ("offset", c_double),
        ("scale", c_double),
        ("start", c_double),
        ("span", c_double),
        ("constant", c_double),
        ("is_percentile", c_int * 2),
        ("zeros", c_int),
        ("negatives", c_int),
        ("scale_by", c_int),
        ("mask_channels", c_int),
        ("parts", c_int),
        ("is_joint", c_int),
        ("has_background", c_int),
        ("background", c_float),
    )


def resident(
    slab: Slab,
    stored: np.dtype[Any],
    address: int,
    *,
    size: Size,
    interp: Interp,
    fill: float | None,
    rescale: Rescale | None,
    takes_statistics: bool,
) -> native.Resident:
    """Describe a slab of one channel, which lies contiguous on the GPU in the type `stored`.

    Only the shape of the slab's own voxels is looked at, and the result does not keep them.
    """
    shape_only = np.broadcast_to(stored.type(0), slab.voxels_czyx.shape)
    no_boxes = Batch(np.empty((0, 4, 4)), np.empty((0, 3), np.int64), size, interp, fill)
    return request(replace(slab, voxels_czyx=shape_only), no_boxes).resident(
        address=address, rescale=rescale, takes_statistics=takes_statistics
    )


class Plans(NamedTuple):
    """Some batches. Batch n reads the planner's bytes from `starts[n]` up to `starts[n + 1]`."""

    starts: list[int]
    first_patches: list[int]
    kernels: Ints  # (patches, jobs in a patch): twice its stored type's number, and 1 if rotated
    blocks: Ints  # likewise


def plan(
    planner: native.MixedPlanner,
    slabs: Sequence[native.Resident],
    patch_to_voxel: Floats,
    samples: Ints,
    ends: list[int],
) -> Plans:
    """Plan the batches that end at these patches, in place of those that the planner holds.

    `patch_to_voxel` and `samples` are by patch and then by job, and `slabs` is in that order too.
    """
    patches, jobs = samples.shape[:2]
    launches = np.empty((patches * jobs, 2), np.int64)
    try:
        starts = planner.plan(
            slabs=slabs,
            patch_to_voxel=patch_to_voxel.reshape(-1, 4, 4),
            samples=samples.reshape(-1, 3),
            ends=[end * jobs for end in ends],
            launches=launches,
        )
        kernels, blocks = launches.T.reshape(2, patches, jobs)
        if blocks.max() * jobs * np.diff(ends, prepend=0).max() > _MOST_BLOCKS:
            raise OverflowError("it is too large for one launch")
    except OverflowError as error:
        message = f"A GPU cannot cut a batch: {error}."
        raise GpuError(message, "Make the batches smaller, or use the CPU.") from error
    return Plans(starts, [0, *ends[:-1]], kernels, blocks)


class ImageKernels:
    """The launches of one image, for each batch of some plans.

    That is one or two for each stored type, and up to six more for statistics.
    """

    def __init__(
        self,
        gpu: driver.Gpu,
        plans: Plans,
        jobs: range,
        size: Size,
        interp: Interp,
        out: PatchTensor,
        statistics: Statistics | None,
    ) -> None:
        """`jobs` are the image's among those of a patch."""
        self._channels, self._statistics = len(jobs), statistics
        self._arrays = c_void_p()
        self._image = _MixedImage(out, None, len(jobs), jobs.start, plans.kernels.shape[1])
        self._cuts = [
            self._cut(gpu, plans, jobs, interp, kernel)
            for kernel in np.unique(plans.kernels[:, jobs]).tolist()
        ]
        # What each job needs of the scratch memory, in this order.
        self._selecting_bytes = self._moments_bytes = self._sampled_bytes = 0
        self._steps: list[driver.BoundKernel] = []
        if statistics:
            self._add_statistics(gpu, statistics, math.prod(size), out)

    def _cut(
        self, gpu: driver.Gpu, plans: Plans, jobs: range, interp: Interp, kernel: int
    ) -> "_Cut":
        stored, is_rotated = divmod(kernel, 2)
        by_patch = np.where(plans.kernels[:, jobs] == kernel, plans.blocks[:, jobs], 0).max(axis=1)
        by_batch = np.maximum.reduceat(by_patch, plans.first_patches).tolist()
        program, name = MIXED_PROGRAMS[STORED_TYPES[stored].name], kernel_names(interp)[is_rotated]
        blocks = c_longlong()
        bound = gpu.bind(program, name, self._arrays, self._image, c_longlong(kernel), blocks)
        return _Cut(bound, blocks, by_batch)

    def _add_statistics(
        self, gpu: driver.Gpu, statistics: Statistics, values: int, out: PatchTensor
    ) -> None:
        def add(kernel: str, *more: c_longlong) -> None:
            common = self._arrays, self._image, statistics
            self._steps.append(gpu.bind(STATISTICS_PROGRAM, kernel, *common, *more))

        statistics.finished = out
        most_parts = max(1, _MOST_PARTS // self._channels) if statistics.is_joint else _MOST_PARTS
        statistics.parts = min(-(-values // _VALUES_IN_PART), most_parts)
        if any(statistics.is_percentile):
            self._selecting_bytes = native.SELECTING_BYTES
            for digit in range(native.DIGITS):
                add("count_digit", c_longlong(digit))
        if statistics.scale_by in (ScaleBy.EXTREMES, ScaleBy.MOMENTS):
            self._moments_bytes = statistics.parts * native.MOMENTS_BYTES
            add("take_moments")
        add("finish_patches")
        if not (out.are_floats and out.bytes == 4):  # or they are finished where they lie
            self._sampled_bytes = 4 * values
            self._image.sampled = PatchTensor(None, self._channels, 4, True)

    @property
    def scratch_bytes(self) -> int:
        """For each patch. The next image on the same stream may use the same memory."""
        return (self._selecting_bytes + self._moments_bytes + self._sampled_bytes) * self._channels

    def launch_calls(
        self,
        batch: int,
        patches: int,
        *,
        arrays: int,
        out: int,
        mask: int,
        scratch: int,
        stream: int,
    ) -> list[driver.Call]:
        """`arrays`, `out`, `mask` and `scratch` are addresses.

        Make these calls before asking for the next batch's, which overwrite their arguments.
        """
        image, jobs = self._image, patches * self._channels
        moments = scratch + jobs * self._selecting_bytes
        self._arrays.value = arrays
        image.selecting = scratch if self._selecting_bytes else None
        image.sampled.values = moments + jobs * self._moments_bytes if self._sampled_bytes else out
        calls = []
        for kernel, blocks_per_job, by_batch in self._cuts:
            if each := by_batch[batch]:
                blocks_per_job.value = each
                calls.append(kernel.launch_call(jobs * each, stream))

        if statistics := self._statistics:
            statistics.finished.values, statistics.moments = out, moments
            statistics.mask.values = mask if statistics.mask_channels else None
            blocks = jobs * statistics.parts
            calls += [kernel.launch_call(blocks, stream) for kernel in self._steps]
        return calls


class _Cut(NamedTuple):
    """A kernel that cuts some of an image's jobs."""

    kernel: driver.BoundKernel
    blocks_per_job: c_longlong  # one of its arguments
    by_batch: list[int]  # the value of that, or 0 for a batch without such a job
