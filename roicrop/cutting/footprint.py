"""The memory that cutting takes, and dividing a volume's rows into parts and batches that fit."""

import math
from collections.abc import Iterator
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from roicrop.geometry.arrays import Ints
from roicrop.kernels.backend import Backend
from roicrop.kernels.batch import STORED_TYPES
from roicrop.options.image_options import Stats, StatsOf
from roicrop.options.settings import Options
from roicrop.planning.images import Image, Mask
from roicrop.planning.sampling import merged_spans, plan_sampling
from roicrop.planning.volume_plan import VolumePlan

# Each value of a batch is there as float32, and once more for the writer or the caller.
_BYTES_PER_VALUE = 8
# One array at a time is copied further: to take its statistics, or to encode and deflate it.
_BYTES_PER_VALUE_IN_WORK = 14
# Bounds the temporary arrays of planning.
_ROWS_AT_ONCE = 1 << 14
# A channel's histograms take up to 8 MiB, and a time series can have a thousand channels.
CHANNELS_AT_ONCE = 16
_MAX_ROWS_IN_BATCH = 1024


def batch_bytes(plan: VolumePlan, voxels: int, largest_voxels: int) -> int:
    """Return the most that a batch takes, from the voxels of all its patches and of the largest."""
    channels = [len(image.channels) for image in plan.images]
    in_work = sum(channels) if plan.main.options.joint_with else max(channels)
    return (
        _BYTES_PER_VALUE * sum(channels) * voxels
        + _BYTES_PER_VALUE_IN_WORK * in_work * largest_voxels
    )


def slices_bytes(plan: VolumePlan) -> int:
    """Return the most that reading the slices of all the images takes."""
    return sum(_slice_bytes(image) * sum(map(len, image.spans)) for image in plan.images)


def _slice_bytes(image: Image) -> int:
    header, channels = image.volume.header, len(image.channels)
    stored = header.stored_type
    voxel_bytes = stored.itemsize * channels
    if image.volume.access.reads_all_channels and channels < header.channels:
        voxel_bytes += stored.itemsize * header.channels
    # `make_slab` may convert these, and `as_labels` a mask. The header does not say if they will.
    if stored.newbyteorder("=") not in STORED_TYPES or stored.itemsize > 2:
        voxel_bytes += max(4, stored.itemsize) * channels
    if isinstance(image, Mask):
        voxel_bytes += 4 * channels
    return math.prod(header.grid.shape[:2]) * voxel_bytes


def measured_images(plan: VolumePlan) -> list[Image]:
    """Return the images whose whole volume's statistics are needed."""
    return [i for i in plan.images if i.options.stats is Stats.VOLUME and len(plan.rows)]


def every_slice(image: Image) -> range:
    return range(image.volume.header.grid.shape[2])


def fits_one_histogram(stored_type: np.dtype[Any]) -> bool:
    """Whether the type has so few values that one histogram answers every question."""
    return stored_type.kind != "f" and stored_type.itemsize <= 2


def takes_one_pass(image: Image) -> bool:
    return (
        fits_one_histogram(image.volume.header.stored_type)
        and len(image.channels) <= CHANNELS_AT_ONCE
    )


def streams(image: Image) -> bool:
    """Whether its statistics can be taken without holding it whole."""
    return takes_one_pass(image) and image.volume.access.streams


def with_whole_images(plan: VolumePlan) -> VolumePlan:
    """Return the plan as if it read all the slices of each image that statistics need whole."""
    whole = [image for image in measured_images(plan) if not streams(image)]
    if plan.mask and any(image.options.stats_of is StatsOf.MASK for image in measured_images(plan)):
        whole.append(plan.mask)
    images = [replace(i, spans=[every_slice(i)]) if i in whole else i for i in plan.images]
    return replace(plan, images=images)


def in_parts(
    plan: VolumePlan, most_bytes: int, samples: int | None, *, ordered: bool
) -> list[VolumePlan]:
    """Split a volume's rows, so that each part's slices take at most `most_bytes`, if they can.

    Each part reads the volume again. There are far fewer of them if the rows need not stay
    `ordered`, since neighbours can then go together.
    """
    if len(plan.rows) < 2 or slices_bytes(plan) <= most_bytes:
        return [plan]
    spans = np.stack([_spans(plan, image, samples) for image in plan.images], axis=1)
    order = np.arange(len(spans)) if ordered else np.argsort(spans[:, 0, 0], kind="stable")
    starts = list(_starts_of_parts(plan.images, spans[order], most_bytes))
    members = [np.sort(places) for places in np.split(order, starts)]

    # A row that has failed needs no slices, and goes with the next row that has not.
    part_of_place = np.empty(len(order), np.int64)
    for number, places in enumerate(members):
        part_of_place[places] = number
    rows = plan.group.rows
    part_of_row = part_of_place[np.searchsorted(plan.rows, rows).clip(max=len(order) - 1)]
    ends = np.cumsum(np.bincount(part_of_row))
    rows_by_part = np.split(rows[np.argsort(part_of_row, kind="stable")], ends[:-1])
    return [
        replace(
            plan.take(places),
            group=replace(plan.group, rows=own_rows),
            images=[
                replace(image, spans=merged_spans(spans[places, n]))
                for n, image in enumerate(plan.images)
            ],
        )
        for places, own_rows in zip(members, rows_by_part, strict=True)
    ]


def _spans(plan: VolumePlan, image: Image, samples: int | None) -> Ints:
    grid, interp = image.volume.header.grid, image.options.interp
    starts = range(0, len(plan.rows), _ROWS_AT_ONCE)
    some = (plan.patches.take(slice(start, start + _ROWS_AT_ONCE)) for start in starts)
    return np.vstack([plan_sampling(patches, grid, interp, samples).spans for patches in some])


def _starts_of_parts(images: list[Image], spans: Ints, most_bytes: int) -> Iterator[int]:
    """Yield the boxes that start a new part. `spans` is [box, image, first or stop]."""
    slice_bytes = np.array([_slice_bytes(image) for image in images])
    # The largest box has to be read whatever the limit, so smaller parts would gain nothing.
    most_bytes = max(most_bytes, int(((spans[:, :, 1] - spans[:, :, 0]) @ slice_bytes).max()))
    slices = np.arange(spans.max())
    held = np.zeros((len(images), len(slices)), bool)
    for box, own in enumerate(spans):
        needed = (own[:, :1] <= slices) & (slices < own[:, 1:])
        held |= needed
        if held.sum(axis=1) @ slice_bytes > most_bytes:
            held = needed
            yield box


class RowBatch(NamedTuple):
    """Rows that are cut together, and the most memory that their patches take."""

    rows: Ints
    memory_bytes: int


def batches_of(
    plan: VolumePlan, options: Options, backend: Backend, most_bytes: int
) -> list[RowBatch]:
    """Split the rows, failed ones too, so that every thread gets some.

    Only a batch of one row takes more than `most_bytes`, whatever `--batch-size` asks.
    """
    rows = plan.group.rows
    voxels = np.zeros(len(rows), np.int64)
    voxels[np.searchsorted(rows, plan.rows)] = plan.patches.size.prod(axis=1)
    channels = sum(len(image.channels) for image in plan.images)
    most_rows = options.batch_size or min(_MAX_ROWS_IN_BATCH, -(-len(rows) // options.jobs))
    batches, start = [], 0
    while start < len(rows):
        count = most_rows
        while True:
            own = voxels[start : start + count]
            largest = int(own.max())
            limit = backend.batch_limit(max(1, largest * channels))
            needed = batch_bytes(plan, int(own.sum()), largest)
            if count > limit:
                count = max(limit, count // 2)
            elif count > 1 and needed > max(0, most_bytes):
                count //= 2
            else:
                break
        batches.append(RowBatch(rows[start : start + count], needed))
        start += count
    return batches
