"""Runs the kernels of IoU and non-maximum suppression on either device, given only addresses.

Boxes are contiguous rows of (x1, y1, z1, x2, y2, z2), and `real` is float32 or float64.
"""

import ctypes
import struct
from typing import NamedTuple

from roicrop.kernels.gpu import driver
from roicrop.kernels.gpu.borrowed_stream import BorrowedStream, Launch
from roicrop.kernels.gpu.compiler import IOU_PROGRAMS
from roicrop.runtime.native import native

LARGEST_CORNER = 2.0**40  # `kLargestCorner` in iou.h

_BOXES_IN_PART = 64  # `kBoxesInPart` in iou.h
_ROUND_BOXES, _BOXES_PER_WORD = 1024, 64  # `kRoundBoxes` and `kWordBits` in iou.cu
RIVAL_WORDS = _ROUND_BOXES * _ROUND_BOXES // _BOXES_PER_WORD


class Pairs(NamedTuple):
    """Every box of `a` with every box of `b`, as `IouCall` in iou.h."""

    a: int
    b: int
    a_count: int
    b_count: int
    generalized: bool
    out: int  # (a_count, b_count); or with `grad`, the gradient of `a`: (parts, a_count, 6)
    grad: int = 0
    grad_strides: tuple[int, ...] = (0, 0)

    def packed(self, alarm: int = 0) -> bytes:
        return struct.pack("10q", *self[:-1], *self.grad_strides, alarm)


class Ranked(NamedTuple):
    """Valid boxes in descending order of score, as `NmsCall` in iou.h."""

    boxes: int
    groups: int  # (count,) int64, or 0 if all are of one
    box_count: int
    threshold: float
    suppressed: int  # (count,) bool, all false at the start
    rivals: int  # a GPU's scratch: RIVAL_WORDS of int64

    def packed(self) -> bytes:
        return struct.pack("3qd2q", *self)


def gradient_parts(other_boxes: int) -> int:
    """Return how many parts add up to each box's gradient."""
    return -(-other_boxes // _BOXES_IN_PART)


def pairs_on_cpu(pairs: Pairs, real: str, threads: int) -> bool:
    """Write the IoUs or the gradient. For the IoUs, return whether all boxes are valid."""
    return native.box_iou(call=pairs.packed(), wide=real == "float64", threads=threads)


def iou_on_gpu(pairs: Pairs, real: str, stream: BorrowedStream, check: bool) -> bool:
    """With `check`, wait for a look at the boxes, and return whether all are valid."""
    alarm = stream.alarm() if check else None
    given = (driver.by_value(pairs.packed(alarm.address if alarm else 0)),)
    launches: list[Launch] = [
        ("iou_check", pairs.a_count + pairs.b_count if check else 0, given),
        ("iou_pairs", pairs.a_count * pairs.b_count, given),
    ]
    return stream.run(IOU_PROGRAMS[real], launches, alarm)


def gradient_on_gpu(pairs: Pairs, real: str, stream: BorrowedStream) -> None:
    threads = gradient_parts(pairs.b_count) * pairs.a_count
    stream.run(IOU_PROGRAMS[real], [("iou_gradient", threads, (driver.by_value(pairs.packed()),))])


def suppress_on_cpu(ranked: Ranked, real: str) -> None:
    native.nms(call=ranked.packed(), wide=real == "float64")


def suppress_on_gpu(ranked: Ranked, real: str, stream: BorrowedStream) -> None:
    """Queue two kernels for each round of boxes, and wait for nothing."""
    call, rivals = driver.by_value(ranked.packed()), ctypes.c_void_p(ranked.rivals)
    launches: list[Launch] = []
    for first in range(0, ranked.box_count, _ROUND_BOXES):
        end = min(first + _ROUND_BOXES, ranked.box_count)
        threads = -(-end // _BOXES_PER_WORD) * _ROUND_BOXES
        fates = ctypes.c_void_p(ranked.suppressed + first)
        launches.append(("nms_rivals", threads, (call, ctypes.c_longlong(first))))
        launches.append(("nms_settle", 1, (rivals, fates, ctypes.c_longlong(end - first))))
    stream.run(IOU_PROGRAMS[real], launches)
