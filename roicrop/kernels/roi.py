"""Runs RoIAlign's kernels on either device. It sees addresses and shapes, but no tensors."""

import ctypes
import functools
import itertools
import math
import struct
from collections.abc import Sequence
from typing import NamedTuple

from roicrop.kernels import cpu
from roicrop.kernels.gpu import driver
from roicrop.kernels.gpu.borrowed_stream import BorrowedStream, Launch
from roicrop.kernels.gpu.compiler import ROI_PROGRAMS
from roicrop.runtime.native import native

MOST_SAMPLES = 4096  # by `sampling_ratio`, which also sizes the tables
MOST_LEVELS, MOST_LISTS = 8, 64  # as in roi.h
BAD_CORNERS, BAD_LEVEL = -1, -3  # in a record, in place of its image
REALS = ("float16", "bfloat16", "float32", "float64")  # as `Real` in tasks.h
BOX_TYPES = (*REALS, "int32", "int64")  # as `box_number` in roi_boxes.h

_CHANNELS_PER_THREAD = 8  # `kGroup` in roi.cu
_BOXES_PER_WORD = 64  # `kWordBits` in roi.cu
_LEVEL_SLACK = 2**-1e-6  # as torchvision's, which lets a box of just the right size reach a level
_One, _Three = ctypes.c_longlong, ctypes.c_longlong * 3

Layout = tuple[tuple[int, ...], tuple[int, ...]]  # an input's shape and strides


class Rule(NamedTuple):
    """How boxes are pooled."""

    scales: tuple[float, ...]  # x, y and in 3D z, for one level after another
    output_size: tuple[int, ...]  # in tensor order
    sampling_ratio: int  # 0 follows the size of a bin
    aligned: bool
    greatest: bool
    extend_edge: bool = False
    least_side: float = 0  # a level takes the boxes that cover a cube of this many of its voxels


class _Level(ctypes.Structure):
    """Laid out as `RoiLevel` in roi.h."""

    _fields_ = (
        ("size", _Three),
        ("stride", _Three),
        ("image_stride", _One),
        ("channel_stride", _One),
        ("scale", ctypes.c_double * 3),
        ("least_volume", ctypes.c_double),
    )


class Spec(ctypes.Structure):
    """The shapes and the rule, laid out as `RoiSpec` in roi.h. Calls share it, and only read it."""

    _fields_ = (
        ("dims", _One),
        ("images", _One),
        ("channels", _One),
        ("outputs", _Three),
        ("sampling_ratio", _One),
        ("aligned", _One),
        ("greatest", _One),
        ("extend_edge", _One),
        ("derive", _One),
        ("record", _One),
        ("table_at", _Three),
        ("capacity", _Three),
        ("level_count", _One),
        ("levels", _Level * MOST_LEVELS),
    )


class Arrays(NamedTuple):
    """One call's addresses. In the backward pass, `voxels` and `pooled` are their gradients."""

    boxes: int
    box_count: int
    box_type: int  # its place in BOX_TYPES
    box_strides: tuple[int, ...]
    counts: Sequence[int]  # of each image's boxes; empty if each box starts with its image
    levels: int  # (K,) int64, or 0 to choose by volume
    records: int  # scratch: `scratch_words` of int64
    pooled: int  # (K, C, *output_size), contiguous
    chosen: int  # int64 in the shape of `pooled`, for `max` only
    voxels: Sequence[int]  # for each level

    def packed(self, alarm: int = 0) -> bytes:
        """Return them laid out as `RoiArrays` in roi.h."""
        return _arrays_layout(len(self.voxels), len(self.counts)).pack(
            self.boxes,
            self.box_count,
            self.box_type,
            *self.box_strides,
            self.levels,
            len(self.counts),
            self.records,
            self.pooled,
            self.chosen,
            alarm,
            *self.voxels,
            *itertools.accumulate(self.counts),
        )


@functools.cache
def _arrays_layout(levels: int, lists: int) -> struct.Struct:
    return struct.Struct(
        f"11q{levels}q{8 * (MOST_LEVELS - levels)}x{lists}q{8 * (MOST_LISTS - lists)}x"
    )


@functools.lru_cache(256)
def describe(rule: Rule, layouts: tuple[Layout, ...], derive: int | None = None) -> Spec | None:
    """Return None if the shapes and the rule do not fit together.

    With `derive`, the forward pass gives the output's derivative by that corner coordinate.
    """
    if rule.sampling_ratio > MOST_SAMPLES:
        raise ValueError(
            f"sampling_ratio is {rule.sampling_ratio}; it must be at most {MOST_SAMPLES}. "
            "None takes a sample for each voxel, however large the bin."
        )
    if not _fits(rule, [shape for shape, _ in layouts]):
        return None
    dims = len(rule.output_size)
    spec = Spec(dims, *layouts[0][0][:2], _xyz(rule.output_size, 1), rule.sampling_ratio)
    spec.aligned, spec.greatest, spec.extend_edge = rule.aligned, rule.greatest, rule.extend_edge
    spec.derive = -1 if derive is None else derive
    spec.level_count = len(layouts)
    for n, (shape, strides) in enumerate(layouts):
        scale = rule.scales[n * dims : (n + 1) * dims]
        least_volume = math.prod(rule.least_side * _LEVEL_SLACK / (s or 1) for s in scale)
        size, stride = _xyz(shape[2:], 1), _xyz(strides[2:], 0)
        spec.levels[n] = _Level(size, stride, *strides[:2], scale, least_volume)
    spec.record = 2
    for axis in range(3):
        longest = max(level.size[axis] for level in spec.levels)
        spec.table_at[axis] = spec.record
        spec.capacity[axis] = _most_taps(rule, longest, spec.outputs[axis])
        spec.record += 2 + spec.outputs[axis] + 1 + 2 * spec.capacity[axis]
    return spec


def _fits(rule: Rule, shapes: list[tuple[int, ...]]) -> bool:
    dims = len(rule.output_size)
    return (
        dims in (2, 3)
        and 1 <= len(shapes) <= MOST_LEVELS
        and len(rule.scales) == dims * len(shapes)
        and all(len(shape) == dims + 2 and shape[:2] == shapes[0][:2] for shape in shapes)
        and all(min(*shape[2:], *rule.output_size) >= 1 for shape in shapes)
        and rule.sampling_ratio >= (1 if rule.extend_edge else 0)
    )


def _xyz(in_tensor_order: tuple[int, ...], for_2d: int) -> "ctypes.Array[ctypes.c_longlong]":
    return _Three(*(*reversed(in_tensor_order), for_2d)[:3])


def _most_taps(rule: Rule, size: int, outputs: int) -> int:
    """Bound a table without a look at the boxes, which would wait for a GPU."""
    by_ratio = 2 * outputs * rule.sampling_ratio
    if rule.greatest:
        # A bin's samples are one, or over half a voxel apart. Two more stand for those outside.
        return by_ratio or 2 * (2 * (size + 2) + 3 * outputs)
    by_size = size + 2 * outputs  # neighbouring bins share at most two voxels
    return min(by_ratio, by_size) if by_ratio else by_size


def scratch_words(spec: Spec, boxes: int, *, gathers: bool = False) -> int:
    """Each box has a record. A GPU's repeatable backward pass keeps sets of boxes after them."""
    sets = max(_set_words(spec, level, boxes) for level in spec.levels) if gathers else 0
    return int(boxes * spec.record + sets)


def _set_words(spec: Spec, level: _Level, boxes: int) -> int:
    return int((sum(level.size) + spec.images) * -(-boxes // _BOXES_PER_WORD))


def run_on_cpu(spec: Spec, real: str, at: Arrays, *, backward: bool, threads: int) -> bool:
    """Return whether all boxes are valid. `pooled` is float32, or float64 for an input of that."""
    return native.roi_align(
        spec=bytes(spec),
        arrays=at.packed(),
        real=REALS.index(real),
        backward=backward,
        isa=cpu.instruction_set(),
        threads=threads,
    )


def forward_on_gpu(spec: Spec, real: str, at: Arrays, stream: BorrowedStream, check: bool) -> bool:
    """Queue two kernels. With `check`, wait for the first, and return whether all boxes are valid.

    `pooled` has the input's type, but for a derivative it is as on the CPU.
    """
    alarm = stream.alarm() if check else None
    given = spec, driver.by_value(at.packed(alarm.address if alarm else 0))
    kernel = "roi_greatest" if spec.greatest else "roi_mean"
    launches: list[Launch] = [
        ("roi_tables", 3 * at.box_count, given),
        (kernel, _threads(spec, at.box_count, spec.outputs), given),
    ]
    return stream.run(ROI_PROGRAMS[real], launches, alarm)


def backward_on_gpu(
    spec: Spec, real: str, at: Arrays, stream: BorrowedStream, *, gathers: bool
) -> None:
    """Queue the kernels, and wait for nothing. `gathers` picks the repeatable pass."""
    given = spec, driver.by_value(at.packed())
    launches: list[Launch] = [("roi_tables", 3 * at.box_count, given)]
    if gathers:
        for n, level in enumerate(spec.levels[: spec.level_count]):
            launches.append(("roi_sets", _set_words(spec, level, at.box_count), (*given, _One(n))))
            launches.append(
                ("roi_gather", _threads(spec, spec.images, level.size), (*given, _One(n)))
            )
    else:
        launches.append(("roi_scatter", _threads(spec, at.box_count, spec.outputs), given))
    stream.run(ROI_PROGRAMS[real], launches)


def _threads(spec: Spec, items: int, grid: Sequence[int]) -> int:
    groups: int = -(-spec.channels // _CHANNELS_PER_THREAD)
    return items * groups * grid[0] * grid[1] * grid[2]
