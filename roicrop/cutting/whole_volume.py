"""`--stats volume`: reading all of an image, within the memory limit, to learn how to scale it."""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from roicrop.cutting.air import with_judged_slices
from roicrop.cutting.blocks import HeldVolume, read_slabs, reading
from roicrop.cutting.footprint import (
    CHANNELS_AT_ONCE,
    every_slice,
    measured_images,
    slices_bytes,
    streams,
    takes_one_pass,
    with_whole_images,
)
from roicrop.cutting.intensities import Scalings, scalings_of
from roicrop.cutting.mask_cutter import MaskCutter
from roicrop.cutting.volume_statistics import VolumeVoxels, as_one_channel, voxels_of
from roicrop.geometry.grid import transform
from roicrop.kernels.backend import CpuBackend
from roicrop.kernels.batch import Interp, Slab
from roicrop.options.image_options import StatsOf, sharing_statistics
from roicrop.options.settings import Options
from roicrop.planning.images import Image, Mask
from roicrop.planning.sampling import merged_spans, plan_sampling
from roicrop.planning.volume_plan import VolumePlan
from roicrop.volumes.volume import Plane, planes_of, whole_slices

# An image's voxels that count, some of its channels at a time. They may be read only when used.
ImageVoxels = Iterable[VolumeVoxels]
# For each slice, its voxels that count, as packed bits. None unless `--stats-of mask`.
_Labelled = list[NDArray[np.uint8]] | None


def hold_and_take_scalings(plan: VolumePlan, options: Options) -> tuple[VolumePlan, Scalings]:
    """Read each measured image once, for its statistics and for the returned plan's patches."""
    plan, voxels = hold_and_count(plan, options)
    return plan, _scalings(voxels)


def hold_and_count(
    plan: VolumePlan, options: Options
) -> tuple[VolumePlan, dict[Image, ImageVoxels]]:
    held, voxels = {}, {}
    for image in measured_images(plan):
        header, pieces = image.volume.header, [every_slice(image)]
        labelled = _labelled(plan, image, pieces, options)
        if takes_one_pass(image):
            spans = with_judged_slices(image.spans, header)
            slabs, own = _in_one_pass(image, spans, labelled, options.verify)
            held[image] = replace(image, volume=HeldVolume(header, slabs))
        else:
            slabs = read_slabs(image, pieces, options.verify)
            held[image] = replace(image, volume=HeldVolume(header, slabs))
            own = _in_pieces(held[image], pieces, labelled)
        voxels[image] = own
    return replace(plan, images=[held.get(image, image) for image in plan.images]), voxels


def take_scalings(plan: VolumePlan, options: Options, most_bytes: int) -> Scalings:
    """Read the measured images, holding at most about `most_bytes` of their slices at once.

    The files are not verified, since the read that the patches come from does that.
    """
    return _scalings(count_in_pieces(plan, options, most_bytes))


def count_in_pieces(
    plan: VolumePlan, options: Options, most_bytes: int
) -> dict[Image, ImageVoxels]:
    voxels = {}
    for image in measured_images(plan):
        pieces = _pieces(plan, image, most_bytes)
        labelled = _labelled(plan, image, pieces, options)
        if streams(image):
            _, own = _in_one_pass(image, [], labelled, verify=False)
        else:
            own = _in_pieces(image, pieces, labelled)
        voxels[image] = own
    return voxels


def _scalings(voxels: dict[Image, ImageVoxels]) -> Scalings:
    images = list(voxels)
    scalings: Scalings = {}
    for places in sharing_statistics([image.options for image in images]):
        sharing, options = [images[n] for n in places], images[places[0]].options
        parts = (part for image in sharing for part in voxels[image])
        if options.joint_with:
            joint = scalings_of(options, as_one_channel(parts))
            scalings |= {image.options.name: joint * len(image.channels) for image in sharing}
        else:
            scalings[options.name] = [one for part in parts for one in scalings_of(options, part)]
    return scalings


def _in_one_pass(
    image: Image, spans: list[range], labelled: _Labelled, verify: bool
) -> tuple[list[Slab], ImageVoxels]:
    with reading(image):
        kept = whole_slices(image.volume.header.grid, spans)
        slabs, planes = image.volume.planes(kept, image.channels, verify=verify)
        voxels = voxels_of(
            partial(_flat, planes, labelled), len(image.channels), image.options.stats_of
        )
    return slabs, [voxels]


def _in_pieces(image: Image, pieces: list[range], labelled: _Labelled) -> ImageVoxels:
    def planes(channels: slice) -> Iterator[Plane]:
        return _flat(_planes(image, channels, pieces), labelled)

    for first in range(0, len(image.channels), CHANNELS_AT_ONCE):
        some = slice(first, first + CHANNELS_AT_ONCE)
        yield voxels_of(partial(planes, some), len(image.channels[some]), image.options.stats_of)


def _pieces(plan: VolumePlan, image: Image, most_bytes: int) -> list[range]:
    slices = every_slice(image)
    mask = with_whole_images(plan).mask
    read = [mask] if mask else []
    whole_bytes = slices_bytes(replace(plan, images=[replace(image, spans=[slices]), *read]))
    # A piece is still held while the next is read.
    step = max(1, len(slices) * most_bytes // (2 * whole_bytes))
    return [slices[start : start + step] for start in slices[::step]]


def _planes(image: Image, channels: slice, pieces: list[range]) -> Iterator[Plane]:
    for piece in pieces:
        (slab,) = read_slabs(image, [piece], verify=False)
        yield from planes_of(replace(slab, voxels_czyx=slab.voxels_czyx[channels]))


def _flat(planes: Iterator[Plane], labelled: _Labelled) -> Iterator[Plane]:
    """Flatten each plane, and keep only its labelled voxels if the mask decides."""
    for plane in planes:
        stored = plane.stored.reshape(-1)
        if labelled is not None:
            stored = stored[np.unpackbits(labelled[plane.slice], count=stored.size).view(bool)]
        yield plane._replace(stored=stored)


def _labelled(plan: VolumePlan, image: Image, pieces: list[range], options: Options) -> _Labelled:
    if image.options.stats_of is not StatsOf.MASK:
        return None
    return [bits for slices in pieces for bits in _under_labels(plan, image, slices, options)]


def _under_labels(
    plan: VolumePlan, image: Image, slices: range, options: Options
) -> Iterator[NDArray[np.uint8]]:
    """Yield for each slice a bit for each voxel: whether its centre lies under a label."""
    grid = image.volume.header.grid
    corners = np.zeros((len(slices), 3))
    corners[:, 2] = slices
    slice_to_world = np.tile(grid.voxel_to_world, (len(slices), 1, 1))
    slice_to_world[:, :3, 3] = transform(grid.voxel_to_world, grid.coordinates(corners))
    patches = replace(
        plan.patches.take(np.zeros(len(slices), np.int64)),
        patch_to_world=slice_to_world,
        size=np.tile([*grid.shape[:2], 1], (len(slices), 1)),
        flat=np.ones(len(slices), bool),
    )
    mask = plan.mask
    assert mask
    spans = plan_sampling(patches, mask.volume.header.grid, Interp.NEAREST, None).spans
    nearest = replace(mask.options, interp=Interp.NEAREST)
    # Under `--mask self`, all the volume's regions count, so that its patches share one scale.
    mask = Mask(nearest, mask.source, mask.volume, mask.channels, merged_spans(spans))
    cutter = MaskCutter(mask, options, CpuBackend())
    for n in range(len(slices)):
        ((labels, _),) = cutter.cut(plan.rows[:1], patches.take(slice(n, n + 1)), 1)
        yield np.packbits(labels.any(axis=0))
