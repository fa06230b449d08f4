"""A volume's images, opened: its scans and its mask, and whether they line up.

Only a mask can be read from here. A scan's voxels are left to `cutting`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial
from typing import TYPE_CHECKING

import numpy as np

from roicrop.errors import VolumeError, reason
from roicrop.geometry.arrays import Floats, Ints
from roicrop.kernels.batch import Cutout, Slab
from roicrop.options.image_options import MAIN, MASK, ImageOptions
from roicrop.options.value_parsers import DICOM
from roicrop.planning.matching import Group, mask_error
from roicrop.planning.placement import RowNotes
from roicrop.planning.plan import Plan
from roicrop.planning.sampling import merged_spans, widened_areas
from roicrop.regions.scan import Scan
from roicrop.runtime.faults import Note, WarningKind
from roicrop.volumes.labels import read_as_labels
from roicrop.volumes.lining_up import (
    OTHER_FRAME,
    header_fault,
    in_other_frames,
    is_crop_of,
    laid_on,
    overlap_fault,
    series_fault,
)
from roicrop.volumes.source import MissingVolumeError, Source
from roicrop.volumes.volume import Header, MovedVolume, Volume, whole_slices

if TYPE_CHECKING:
    from roicrop.planning.own_regions import OwnVoxels

COVERS_NONE = Note("the patch lies wholly outside it", WarningKind.NOT_COVERED)
COVERS_LITTLE = Note(
    "it covers under half as much of the patch as the volume does, and the rest is fill",
    WarningKind.NOT_COVERED,
)


@dataclass(eq=False)
class Image:
    """A scan of one volume, opened: the main one, or one of `--with`. A `Mask` is one too."""

    options: ImageOptions
    source: Source
    volume: Volume
    channels: range
    spans: list[range] = field(default_factory=list)
    # What the patches read of each slice, as a `Cutout` has it. None stands for all of it.
    areas: Ints | None = None
    reaches_outside: bool = False

    @property
    def label(self) -> str:
        """What a message calls it."""
        return "the volume" if self.options.name == MAIN else self.options.name

    @property
    def stored(self) -> Volume:
        """What reads the voxels. Under `--transform`, its header places them elsewhere."""
        return self.volume.stored if isinstance(self.volume, MovedVolume) else self.volume

    @property
    def slab_bytes(self) -> int:
        header = self.volume.header
        slices = sum(map(len, self.spans)) * len(self.channels)
        return slices * math.prod(header.grid.shape[:2]) * header.stored_type.itemsize

    def add_patches(self, spans: Ints, rows: Ints, columns: Ints) -> None:
        """Note the slices, rows and columns that some more patches read. Each is (N, 2)."""
        known = np.array([[span.start, span.stop] for span in self.spans], np.int64).reshape(-1, 2)
        self.spans = merged_spans(np.vstack([known, spans]))
        self.areas = widened_areas(self.areas, self.volume.header.grid, spans, rows, columns)


class Mask(Image):
    """A volume's mask, as a label map."""

    @property
    def label(self) -> str:
        return "the mask"

    def read(self, cutouts: list[Cutout], *, verify: bool) -> list[Slab]:
        """Return a slab of whole-numbered labels for each cutout."""
        try:
            return read_as_labels(self.source, self.volume, cutouts, self.channels, verify=verify)
        except OSError as error:
            raise VolumeError(f"{self.source} cannot be read: {reason(error)}.") from error

    def read_whole(self, *, verify: bool) -> Slab:
        grid = self.volume.header.grid
        return self.read(whole_slices(grid, [range(grid.shape[2])]), verify=verify)[0]


@dataclass(eq=False, kw_only=True)
class OwnRegions(Mask):
    """`--mask self`: each patch is cut from its own region. `volume` is all of them together."""

    by_row: "Callable[[], dict[int, OwnVoxels]]"  # finds the regions, by their rows in the table


def open_images(plan: Plan, group: Group) -> list[Image]:
    """Return the main scan, then the mask if there is one, and then the other scans."""
    main, *others = zip(plan.options.images, plan.sources_of(group), strict=True)
    images = [_scan(*main, plan.inputs.volumes.open(group.source))]
    for options, source in others:
        if options.joint_with == MAIN:  # one scale takes one window
            options = replace(options, clip=images[0].options.clip)
        try:
            images.append(_open_other(plan, group, images[0].volume.header, options, source))
        except MissingVolumeError as error:
            raise VolumeError(error.message, error.hint) from error
    return images


def _open_other(
    plan: Plan, group: Group, main: Header, options: ImageOptions, source: Source
) -> Image:
    insisting, is_mask = plan.options.insisting(options.name), options.name == MASK
    if options.name in plan.inputs.transforms:
        from roicrop.planning.transforms import registration_of

        registration = registration_of(plan, group, options.name, main)
        # Contours have no grid of their own, and are filled on the volume's as it lies among them.
        image = _open_in_place(plan, group, registration.in_other_space(main), options, source)
        image.volume, fault = registration.in_main_space(image.volume, source), ""
    else:
        image = _open_in_place(plan, group, main, options, source)
        if isinstance(image, OwnRegions):
            return image
        stated = image.volume.header
        header = laid_on(stated, main, insisting, is_mask=is_mask)
        if insisting.on:
            header = replace(header, frame_of_reference="")
        if header is not stated:
            image.volume = MovedVolume(header, image.volume)
        fault = series_fault(source.dicom_series(), group.source.dicom_series(), insisting)
        fault = fault or header_fault(header, main, insisting)
    fault = fault or overlap_fault([image.volume.header.grid], main.grid, insisting)
    # An empty mask is right wherever it lies.
    if fault and not (isinstance(image, Mask) and _is_empty(image)):
        cause = f"{source} {fault}"
        raise mask_error(cause) if is_mask else VolumeError(f"--with {options.name}: {cause}")
    return image


def _is_empty(mask: Mask) -> bool:
    return not mask.read_whole(verify=False).voxels_czyx.any()


def _open_in_place(
    plan: Plan, group: Group, main: Header, options: ImageOptions, source: Source
) -> Image:
    if options.name != MASK:
        return _scan(options, source, plan.inputs.catalogs[options.name].open(source))
    from roicrop.planning.open_mask import open_mask
    from roicrop.planning.own_regions import own_mask, own_regions

    if plan.options.mask_is_self:
        together, by_row = own_mask(plan, group, main), partial(own_regions, plan, group, main)
        channels = chosen_channels(source, together.header, options.channel)
        return OwnRegions(options, source, together, channels, by_row=by_row)
    scan = Scan(main, group.source.dicom_series(), plan.options.insisting(MASK))
    volume = open_mask(plan, source, scan, options.channel)
    return Mask(options, source, volume, chosen_channels(source, volume.header, options.channel))


def _scan(options: ImageOptions, source: Source, volume: Volume) -> Image:
    channels = chosen_channels(source, volume.header, options.channel)
    if options.clip == DICOM:
        from roicrop.volumes.formats.dicom.pixels.windows import stated_window

        options = replace(options, clip=stated_window(source, volume, channels.start))
    return Image(options, source, volume, channels)


def coverage_warnings(
    main: Image, other: Image, inside_main: Floats, inside_other: Floats
) -> RowNotes:
    """Return the warnings about a mask or another image, given the share of each patch in both."""
    ours, theirs = main.volume.header, other.volume.header
    covers_little = (inside_other > 0) & (inside_other < inside_main / 2)
    # Beyond a mask that was cropped to its labels, the fill is the true background.
    if isinstance(other, Mask) and covers_little.any() and is_crop_of(theirs.grid, ours.grid):
        covers_little[:] = False
    warnings = {COVERS_NONE: inside_other == 0, COVERS_LITTLE: covers_little}
    if in_other_frames(ours, theirs):
        warnings[Note(OTHER_FRAME, WarningKind.MAY_BE_MISREAD)] = np.ones(len(inside_main), bool)
    return warnings


def chosen_channels(source: Source, header: Header, channel: int | None) -> range:
    """`channel` is the image's `--channel`."""
    if channel is None:
        return range(header.channels)
    if channel >= header.channels:
        raise VolumeError(
            f"{source} has no channel {channel}: its last is {header.channels - 1}.",
            "--channel counts from 0.",
        )
    return range(channel, channel + 1)
