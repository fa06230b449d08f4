"""Reading an image into blocks: the voxels that its patches need, and what lies beyond them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import groupby
from typing import TYPE_CHECKING, Any, Generic, NamedTuple, TypeVar

import numpy as np

from roicrop.cutting.air import AIR_HU, judged_slices, looks_like_ct, with_judged_slices
from roicrop.cutting.intensities import Scaling
from roicrop.errors import VolumeError, reason
from roicrop.frozen import frozen
from roicrop.geometry.grid import Grid
from roicrop.kernels.backend import Backend, Sampler
from roicrop.kernels.batch import STORED_TYPES, Cutout, Slab
from roicrop.options.image_options import ImageOptions
from roicrop.planning.images import Image, Mask
from roicrop.volumes.volume import Header, Volume, whole_slices

if TYPE_CHECKING:
    from roicrop.regions.region import Voxels

# A block's voxels: a `Slab` as they are read, and then whatever a device makes of that.
Form = TypeVar("Form")
OtherForm = TypeVar("OtherForm")


class ImageBlock(NamedTuple, Generic[Form]):
    """A part of one image in memory, with all that it takes to cut patches from it."""

    options: ImageOptions  # of its own volume's image, whose series may state the clip
    grid: Grid  # the whole image's
    voxels: Form
    stored_type: np.dtype[Any]  # in which the kernels read it, though a tensor may be of another
    fills: list[float | None]  # for each channel; None repeats the edge
    scalings: list[Scaling] | None  # for each channel, if the whole volume's statistics give them

    def holding(self, voxels: OtherForm) -> "ImageBlock[OtherForm]":
        return ImageBlock(
            self.options, self.grid, voxels, self.stored_type, self.fills, self.scalings
        )


class Channels(NamedTuple):
    """Consecutive channels of a block that share a fill, ready on a backend."""

    places: slice
    sampler: Sampler
    fill: float | None


def prepare(block: ImageBlock[Slab], backend: Backend) -> list[Channels]:
    """Put a block on a backend, split by its channels' fills, as where a CT is stacked with MR."""
    slab, prepared, first = block.voxels, [], 0
    for fill, same in groupby(block.fills):
        places = slice(first, first + len(list(same)))
        sampler = backend.prepare(replace(slab, voxels_czyx=slab.voxels_czyx[places]))
        prepared.append(Channels(places, sampler, fill))
        first = places.stop
    return prepared


@frozen(eq=False)
class HeldVolume(Volume):
    """A volume that answers from slabs already read, which hold only the channels wanted."""

    header: Header
    slabs: list[Slab]

    def holding(self, first_slice: int) -> Slab:
        return next(slab for slab in self.slabs if first_slice in slab.slices)

    def read(self, cutouts: list[Cutout], channels: range, *, verify: bool) -> list[Slab]:
        return [self.holding(cutout.slices.start).part(cutout) for cutout in cutouts]


def read_blocks(
    image: Image, scalings: list[Scaling] | None, verify: bool
) -> list[ImageBlock[Slab]]:
    """Return blocks that hold the image's spans, in the order of their slices."""
    cutouts = [_cutout_to_read(image, span) for span in _spans_to_read(image)]
    slabs = read_cutouts(image, cutouts, verify)
    fills, grid = _fills(image, slabs), image.volume.header.grid
    return [
        ImageBlock(image.options, grid, slab, slab.voxels_czyx.dtype, fills, scalings)
        for slab in slabs
    ]


def block_of_view(
    image: Image, view: Slab, scalings: list[Scaling] | None, verify: bool
) -> ImageBlock[Slab]:
    """For a tensor on a GPU. Only the few slices that may decide the fill are read."""
    header = image.volume.header
    judged = read_slabs(image, _spans_to_read(replace(image, spans=[])), verify)
    stored = header.stored_type if header.stored_type in STORED_TYPES else np.dtype(np.float32)
    return ImageBlock(image.options, header.grid, view, stored, _fills(image, judged), scalings)


def block_of_region(options: ImageOptions, region: "Voxels | None") -> ImageBlock[Slab]:
    """For `--mask self`: 1 in the region, on a grid of its own. None gives one voxel of 0."""
    from roicrop.regions.region import on_own_grid

    inside_kji, grid = np.zeros((1, 1, 1), bool), Grid((1, 1, 1), np.eye(4))
    if region is not None:
        inside_kji, grid = on_own_grid(region)
    slab = Slab(inside_kji.view(np.uint8)[None], 0, grid.shape[2], grid.slice_positions)
    return ImageBlock(options, grid, slab, np.dtype(np.uint8), [0], None)


def _must_guess_modality(image: Image) -> bool:
    """Whether some patch needs a fill, and only the voxels can tell if that is a CT's air."""
    is_known = image.options.fill is not None or image.volume.header.modality is not None
    return image.reaches_outside and not is_known


def _spans_to_read(image: Image) -> list[range]:
    if not _must_guess_modality(image):
        return image.spans
    return with_judged_slices(image.spans, image.volume.header)


def _cutout_to_read(image: Image, span: range) -> Cutout:
    header = image.volume.header
    is_judged = _must_guess_modality(image) and any(k in span for k in judged_slices(header))
    if image.areas is None or is_judged:
        return whole_slices(header.grid, [span])[0]
    areas = image.areas[span.start : span.stop]
    low, high = areas.min(axis=0), areas.max(axis=0)
    return Cutout(span, range(low[0], high[1]), range(low[2], high[3]), areas)


def _fills(image: Image, slabs: list[Slab]) -> list[float | None]:
    """Return each channel's fill. Stacked ones may be different scans, so each is judged alone."""
    given, header, count = image.options.fill, image.volume.header, len(image.channels)
    if given is not None:
        return [None if given == "edge" else given] * count
    if not _must_guess_modality(image):
        are_ct = [header.modality == "CT"] * count
    elif image.options.stacked:
        are_ct = [looks_like_ct(slabs, header, channel) for channel in range(count)]
    else:
        are_ct = [looks_like_ct(slabs, header)] * count
    return [AIR_HU if is_ct else 0.0 for is_ct in are_ct]


def read_slabs(image: Image, spans: list[range], verify: bool) -> list[Slab]:
    return read_cutouts(image, whole_slices(image.volume.header.grid, spans), verify)


def read_cutouts(image: Image, cutouts: list[Cutout], verify: bool) -> list[Slab]:
    with reading(image):
        if isinstance(image, Mask):
            return image.read(cutouts, verify=verify)
        return image.volume.read(cutouts, image.channels, verify=verify)


@contextmanager
def reading(image: Image) -> Iterator[None]:
    """Let what the system refuses fail only this volume."""
    try:
        yield
    except OSError as error:
        raise VolumeError(f"{image.source} cannot be read: {reason(error)}.") from error
    except MemoryError as error:
        raise VolumeError(
            f"{image.source} does not fit in memory.", "Lower --jobs, or ask for more memory."
        ) from error
