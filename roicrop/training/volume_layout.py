"""Which blocks of a volume the sampler keeps: only the voxels that its boxes can reach."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Generic, NamedTuple

import numpy as np

from roicrop.cutting.blocks import Form, ImageBlock, block_of_region, block_of_view, read_blocks
from roicrop.cutting.footprint import slices_bytes, with_whole_images
from roicrop.cutting.mask_cutter import by_region
from roicrop.cutting.whole_volume import hold_and_take_scalings
from roicrop.geometry.arrays import Ints
from roicrop.kernels.batch import STORED_TYPES, Cutout, Slab
from roicrop.planning.images import Image, Mask, OwnRegions
from roicrop.planning.randomness.reach import Reach, reach_anywhere
from roicrop.planning.sampling import merged_spans
from roicrop.planning.volume_plan import VolumePlan
from roicrop.training.boxes import Boxes


class Serving(NamedTuple, Generic[Form]):
    """A block, and the boxes that are cut from it."""

    boxes: Ints
    block: ImageBlock[Form]


class _Extent(NamedTuple):
    """Some boxes, by their places among the volume's, and the voxels that they reach."""

    members: Ints
    start: Ints
    stop: Ints


@dataclass(frozen=True, eq=False)
class VolumeLayout:
    """What is to be kept of one volume. `plan`'s images have the spans to read for it."""

    plan: VolumePlan
    boxes: Ints
    reach: Reach
    extents: list[list[_Extent]]  # for each image

    def kept_bytes(self, *, on_host: bool) -> int:
        return sum(
            int((extent.stop - extent.start).prod()) * _voxel_bytes(image)
            for image, extents in zip(self.plan.images, self.extents, strict=True)
            for extent in extents
            if not (on_host and is_read_in_place(image))
        )

    @property
    def region_bytes(self) -> int:
        """A bound for the regions that random centres are drawn from, which lie within reach."""
        voxels = self.reach.voxels(self.plan.main.volume.header.grid)
        return int((voxels[:, 1] - voxels[:, 0]).prod(axis=1).sum())

    @property
    def reading_bytes(self) -> int:
        images = with_whole_images(self.plan).images
        return slices_bytes(
            replace(self.plan, images=[i for i in images if not is_read_in_place(i)])
        )


def is_read_in_place(image: Image) -> bool:
    """Whether the image's slabs are views of the caller's own array."""
    access = image.volume.access
    if access.array is None:
        return False
    stored, is_scaled = image.volume.header.stored_type, access.scale != (1, 0)
    is_labels = stored.kind != "f" or not isinstance(image, Mask)
    is_on_host = str(access.array.device) == "cpu"
    return stored in STORED_TYPES and not is_scaled and is_labels and is_on_host


def _view_on_gpu(image: Image) -> Slab | None:
    """Return the whole image as a view of the caller's tensor, if that is on a GPU and will do.

    A mask of a type that can hold other values than labels has to be checked on the host.
    """
    volume, access = image.volume, image.volume.access
    if not getattr(access.array, "is_cuda", False):
        return None
    stored, grid = volume.header.stored_type, volume.header.grid
    is_labels = stored.kind != "f" and stored.itemsize < 4
    if access.scale != (1, 0) or (isinstance(image, Mask) and not is_labels):
        return None
    voxels = access.array[image.channels.start : image.channels.stop]
    return Slab(voxels, 0, grid.shape[2], grid.slice_positions)


def _voxel_bytes(image: Image) -> int:
    stored = image.volume.header.stored_type.newbyteorder("=")
    is_converted = stored not in STORED_TYPES or (isinstance(image, Mask) and stored.kind == "f")
    return (4 if is_converted else stored.itemsize) * len(image.channels)


def lay_out(all_boxes: Boxes, boxes: Ints) -> VolumeLayout:
    """The boxes must be of one volume."""
    plan, reach = all_boxes.volumes[all_boxes.volume_of[boxes[0]]], all_boxes.reach(boxes)
    images, extents, widest = [], [], reach
    if all_boxes.anywhere:
        widest = reach_anywhere(reach, all_boxes.varies[boxes], plan.main.volume.header.grid)
    for image in plan.images:
        grid = image.volume.header.grid
        voxels, (low, high) = widest.voxels(grid), widest.coordinates(grid)
        outside = bool((low < grid.faces[0]).any() or (high > grid.faces[1]).any())
        spans = merged_spans(voxels[:, :, 2])
        images.append(replace(image, spans=spans, areas=None, reaches_outside=outside))
        if isinstance(image, OwnRegions):
            extents.append([_Extent(np.array([n]), *own) for n, own in enumerate(voxels)])
        else:
            extents.append(list(_apart(voxels)))
    return VolumeLayout(replace(plan, images=images), boxes, reach, extents)


def _apart(voxels: Ints) -> Iterator[_Extent]:
    """Split the boxes wherever a plane can pass between them, so that no voxel is kept twice."""
    waiting = [np.arange(len(voxels))]
    while waiting:
        members = waiting.pop()
        for axis in range(3):
            members = members[np.argsort(voxels[members, 0, axis])]
            starts, stops = voxels[members, :, axis].T
            gaps = np.flatnonzero(starts[1:] >= np.maximum.accumulate(stops)[:-1])
            if len(gaps):
                waiting += np.split(members, gaps + 1)
                break
        else:
            yield _Extent(members, voxels[members, 0].min(axis=0), voxels[members, 1].max(axis=0))


def read_layout(
    all_boxes: Boxes, layout: VolumeLayout, *, as_tensors: bool
) -> Iterator[Iterator[Serving[Slab]]]:
    """Yield each image's blocks, which are views of all that was read. Raises VolumeError.

    With `as_tensors`, they may lie on a GPU.
    """
    verify = all_boxes.options.verify
    plan, all_scalings = hold_and_take_scalings(layout.plan, all_boxes.options)
    for image, extents in zip(plan.images, layout.extents, strict=True):
        scalings = all_scalings.get(image.options.name)
        if isinstance(image, OwnRegions):
            yield _of_own_regions(image, all_boxes.rows[layout.boxes], layout)
        elif view := _view_on_gpu(image) if as_tensors else None:
            yield _parts([block_of_view(image, view, scalings, verify)], extents, layout)
        else:
            yield _parts(read_blocks(image, scalings, verify), extents, layout)


def _of_own_regions(mask: OwnRegions, rows: Ints, layout: VolumeLayout) -> Iterator[Serving[Slab]]:
    """For `--mask self`, where each box has a mask of its own."""
    for region, members in by_region(mask.by_row(), rows).items():
        block, places = (
            block_of_region(mask.options, region() if region else None),
            np.array(members),
        )
        reached = layout.reach.take(places).voxels(block.grid)
        extent = _Extent(places, reached[:, 0].min(axis=0), reached[:, 1].max(axis=0))
        yield from _parts([block], [extent], layout)


def _parts(
    blocks: list[ImageBlock[Slab]], extents: list[_Extent], layout: VolumeLayout
) -> Iterator[Serving[Slab]]:
    for extent in extents:
        block = next(block for block in blocks if extent.start[2] in block.voxels.slices)
        columns, rows, slices = map(range, extent.start.tolist(), extent.stop.tolist())
        part = block.voxels.part(Cutout(slices, rows, columns))
        yield Serving(layout.boxes[extent.members], block.holding(part))
