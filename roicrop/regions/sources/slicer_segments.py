"""3D Slicer's .seg.nrrd, in one layer or several: each segment is a region."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from roicrop.errors import BoxFileError
from roicrop.regions.region import Region, RegionSet, RegionSource
from roicrop.regions.sources.label_map import labelled_regions, open_file, read_labels
from roicrop.runtime.workers import Workers
from roicrop.volumes.formats.suffixes import volume_suffix
from roicrop.volumes.volume import Volume

if TYPE_CHECKING:
    from roicrop.volumes.formats.nrrd_segments import Segment


def segments_of(path: Path) -> "tuple[Segment, ...]":
    """Return none for a file of any other kind. Its header tells, whatever its name is."""
    if volume_suffix(path.name) not in (".nrrd", ".nhdr") or not path.is_file():
        return ()
    from roicrop.volumes.formats.nrrd_header import nrrd_storage

    return nrrd_storage(path).segments


def _read(path: Path, workers: Workers) -> RegionSet:
    volume = open_file(path, workers)
    regions = sorted(_regions(path, volume), key=lambda region: region.number)
    return RegionSet("mask", "Slicer segmentation", regions, volume.header)


def _regions(path: Path, volume: Volume) -> Iterator[Region]:
    header = volume.header
    segments = {(segment.layer, segment.value): segment for segment in segments_of(path)}
    for layer in range(header.channels):
        labels = read_labels(path, volume, layer)
        for region in labelled_regions(labels, header.grid):
            if segment := segments.get((layer, region.number)):
                yield replace(region, number=segment.number, name=segment.name)
            elif header.channels == 1:
                yield region
            else:
                raise BoxFileError(
                    f"{path}: layer {layer} holds {region.number}, which no segment has.",
                    "Save it again from 3D Slicer.",
                )


SOURCE = RegionSource(lambda path: bool(segments_of(path)), _read)
