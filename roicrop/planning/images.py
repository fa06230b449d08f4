"""A volume's images, opened: its scans and its mask.

Only a mask can be read from here. A scan's voxels are left to `cutting`.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import TYPE_CHECKING

import numpy as np

from roicrop.errors import VolumeError, reason
from roicrop.geometry.arrays import Ints
from roicrop.kernels.batch import Cutout, Slab
from roicrop.options.image_options import MAIN, ImageOptions
from roicrop.options.value_parsers import DICOM
from roicrop.planning import features
from roicrop.planning.matching import Group
from roicrop.planning.plan import Plan
from roicrop.planning.sampling import merged_spans, widened_areas
from roicrop.volumes.source import MissingVolumeError, Source
from roicrop.volumes.volume import Header, MovedVolume, Volume, whole_slices

if TYPE_CHECKING:
    from roicrop.planning.other_images.own_regions import OwnVoxels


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
        from roicrop.volumes.labels import read_as_labels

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
    images = [opened_scan(*main, plan.inputs.volumes.open(group.source))]
    for options, source in others:
        if options.joint_with == MAIN:  # one scale takes one window
            options = replace(options, clip=images[0].options.clip)
        try:
            images.append(
                features.open_other(plan, group, images[0].volume.header, options, source)
            )
        except MissingVolumeError as error:
            raise VolumeError(error.message, error.hint) from error
    return images


def opened_scan(options: ImageOptions, source: Source, volume: Volume) -> Image:
    channels = chosen_channels(source, volume.header, options.channel)
    if options.clip == DICOM:
        from roicrop.volumes.formats.dicom.pixels.windows import stated_window

        options = replace(options, clip=stated_window(source, volume, channels.start))
    return Image(options, source, volume, channels)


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
