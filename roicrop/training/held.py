"""The blocks of some volumes, on the device that cuts from them."""

from collections import Counter
from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Generic, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray
from torch import Tensor

from roicrop.cutting.blocks import Form, ImageBlock
from roicrop.cutting.cutter import Cuts
from roicrop.geometry.arrays import Bools, Floats, Ints
from roicrop.kernels.batch import Slab
from roicrop.options.image_options import MASK, ImageOptions
from roicrop.options.settings import Options
from roicrop.planning.frames import Frames
from roicrop.planning.images import Image
from roicrop.planning.sampling import patch_to_voxel, sample_counts
from roicrop.training.boxes import Boxes
from roicrop.training.tensors import wide_enough
from roicrop.training.volume_layout import Serving, VolumeLayout, is_read_in_place, read_layout


class PlaceInBatch(NamedTuple):
    """Where an image's channels lie in a batch: in a column's tensor, which has `channels`."""

    column: str
    first_channel: int
    channels: int


def places_of(boxes: Boxes) -> list[PlaceInBatch]:
    """Return one for each image. Those of one column share its tensor."""
    images, totals = boxes.volumes[0].images, Counter[str]()
    firsts = []
    for image in images:
        column = image.options.column
        firsts.append((column, totals[column]))
        totals[column] += len(image.channels)
    return [PlaceInBatch(column, first, totals[column]) for column, first in firsts]


class BatchImage(NamedTuple, Generic[Form]):
    """What some patches take from one image, and where in their batches that goes."""

    cuts: Cuts[Form]
    place: PlaceInBatch
    dtype: np.dtype[Any]  # of the finished patches

    @property
    def is_mask(self) -> bool:
        return self.cuts.options.name == MASK

    @property
    def channels(self) -> slice:
        """The channels of its column's tensor that this image fills."""
        first = self.place.first_channel
        return slice(first, first + len(self.cuts.blocks[0].fills))


def tensors_of(images: list[BatchImage[Form]]) -> dict[str, tuple[int, np.dtype[Any]]]:
    """Return the channels and the type of each column's tensor."""
    return {one.place.column: (one.place.channels, wide_enough(one.dtype)) for one in images}


# Starts on the batch of that number. Its result gives the tensors, as [patch, channel, x, y, z].
StartBatch = Callable[[int], Callable[[], dict[str, Tensor]]]
# Plans some patches, as the batches that end at these places among them.
PlanCutting = Callable[[list[BatchImage[Form]], list[int]], StartBatch]


class BatchCutter(Protocol[Form]):
    """Holds blocks on the CPU or a GPU, and cuts batches of one size from them as tensors.

    A `Backend`, which `crop` uses, gives NumPy arrays from one slab at a time instead.
    """

    takes_tensors: bool  # a slab that it is to hold may be a view of a tensor on a GPU

    def hold(self, block: ImageBlock[Slab], *, in_place: bool) -> Form:
        """Keep the voxels, which are the caller's own if `in_place`.

        Only the holder's own threads call this, and may do so at once.
        """
        ...

    def working(self) -> AbstractContextManager[PlanCutting[Form]]:
        """Cut within this block. No thread outlives it."""
        ...

    def batches_at_once(self, channels: int, batch_size: int) -> int:
        """Return how many to plan together."""
        ...

    def batches_ahead(self, batch_size: int) -> int:
        """Return how many to start before the first is awaited."""
        ...

    def working_bytes(self, channels: int, batch_size: int) -> int:
        """Return the most that batches take: those under way, and the one that the caller has."""
        ...

    def sending(self, array: NDArray[Any]) -> Callable[[slice], Tensor]:
        """Return what gives some of its rows as a tensor of their own, on the device."""
        ...


def hold_volume(
    boxes: Boxes, layout: VolumeLayout, device: BatchCutter[Form]
) -> list[list[Serving[Form]]]:
    """Read a volume, and return each image's blocks. Raises VolumeError."""

    def held(read: Serving[Slab], image: Image) -> Serving[Form]:
        voxels = device.hold(read.block, in_place=is_read_in_place(image))
        return Serving(read.boxes, read.block.holding(voxels))

    read = read_layout(boxes, layout, as_tensors=device.takes_tensors)
    by_image = zip(layout.plan.images, read, strict=True)
    return [[held(one, image) for one in blocks] for image, blocks in by_image]


@dataclass(frozen=True, eq=False)
class HeldImage(Generic[Form]):
    """One image's blocks, of all the volumes that are held."""

    image: ImageOptions
    place: PlaceInBatch
    blocks: list[Serving[Form]]

    def for_patches(
        self, boxes: Ints, frames: Frames, to_world: Floats, options: Options
    ) -> BatchImage[Form]:
        served, owners = self._owners
        own = owners[np.searchsorted(served, boxes)]
        matrices = patch_to_voxel(to_world, self._world_to_voxel[own], frames.flat)
        counts = sample_counts(matrices, frames.flat, self.image.interp, options.patch.samples)
        may_overhang = np.ones(len(boxes), bool)
        if self.image.needs_statistics:  # nothing else asks
            may_overhang = _overhangs(matrices, frames.size, self._faces[own])
        blocks = [self.blocks[n].block for n in own.tolist()]
        cuts = Cuts(blocks, matrices, counts.astype(np.int64), frames.size, may_overhang)
        return BatchImage(cuts, self.place, self._dtype)

    @cached_property
    def _owners(self) -> tuple[Ints, Ints]:
        """The boxes that are served, ascending, and the block of each."""
        served = np.concatenate([boxes for boxes, _ in self.blocks])
        owners = np.repeat(np.arange(len(self.blocks)), [len(b.boxes) for b in self.blocks])
        order = np.argsort(served)
        return served[order], owners[order]

    @cached_property
    def _world_to_voxel(self) -> Floats:
        return np.array([block.grid.world_to_voxel for _, block in self.blocks])

    @cached_property
    def _faces(self) -> Floats:
        return np.array([block.grid.faces for _, block in self.blocks])

    @cached_property
    def _dtype(self) -> np.dtype[Any]:
        if self.image.name != MASK:
            return np.dtype(self.image.dtype)
        return np.result_type(*{block.stored_type for _, block in self.blocks})


def _overhangs(matrices: Floats, size: Ints, faces: Floats) -> Bools:
    """Return which patches cross their volume's (N, 2, 3) low and high faces."""
    steps = matrices[:, :3, :3]
    center = matrices[:, :3, 3] + np.einsum("nij,nj->ni", steps, (size - 1) / 2)
    half = np.einsum("nij,nj->ni", np.abs(steps), size / 2)
    return np.asarray(((center - half < faces[:, 0]) | (center + half > faces[:, 1])).any(axis=1))
