"""The boxes of `--foreground`: a region for each volume, from its own voxels."""

from functools import partial
from pathlib import Path

import numpy as np

from roicrop.boxes.box_file import BoxFile
from roicrop.boxes.box_table import BoxTable, Shape, concatenate, empty_table
from roicrop.boxes.formats.region_boxes import region_table
from roicrop.boxes.tabular.where import where_notes
from roicrop.errors import VolumeError, reason
from roicrop.options.settings import Options
from roicrop.planning.images import chosen_channels
from roicrop.regions.box_regions import BoxRegions
from roicrop.regions.region import Region, RegionSet, trimmed
from roicrop.regions.region_rows import RegionRows
from roicrop.regions.scan import Scan
from roicrop.runtime.threads import WHOLE_VOLUME_THREADS, thread_pool
from roicrop.volumes.discovery.catalog import Catalog
from roicrop.volumes.source import MissingVolumeError, Source
from roicrop.volumes.volume import Volume, read_whole


def foreground_boxes(
    options: Options, catalog: Catalog, regions: BoxRegions
) -> tuple[BoxTable, list[Source]]:
    """Return the rows, and each one's volume."""
    sources = catalog.sources()
    with thread_pool(min(options.jobs, WHOLE_VOLUME_THREADS)) as pool:
        tables = list(pool.map(partial(_boxes_of, options, catalog, regions), sources))
    table = concatenate(tables)
    table.how_read.summary = f"each volume's voxels above {options.reading.foreground:g}"
    table.notes += where_notes([own.how_read.misses for own in tables])
    return table, [s for s, own in zip(sources, tables, strict=True) for _ in range(len(own))]


def read_foreground(options: Options, catalog: Catalog, source: Source) -> RegionSet:
    volume, channel = catalog.open(source), options.images[0].channel
    assert options.reading.foreground is not None
    try:
        channels = chosen_channels(source, volume.header, channel)
        return foreground_of(volume, channels, options.reading.foreground)
    except OSError as error:
        raise VolumeError(f"{source} cannot be read: {reason(error)}.") from error


def _boxes_of(options: Options, catalog: Catalog, regions: BoxRegions, source: Source) -> BoxTable:
    path = Path(str(source))
    try:
        found = read_foreground(options, catalog, source)
    except VolumeError as error:
        table = empty_table(path, np.ones(1, np.int64))
        table.shape[:] = Shape.WHOLE
        # A missing volume is met again in planning, which knows whether to skip it.
        if not isinstance(error, MissingVolumeError):
            table.fail(0, str(error))
        return table
    assert found.header
    scan = Scan(found.header)
    file = BoxFile(path, options.reading, catalog.workers, lambda _: scan)
    table = region_table(
        file, found.title, RegionRows(regions).of_sets([(found, None)], scan), scan
    )
    empty = table.shape == Shape.NONE
    table.warning[empty] = f"No voxel is above {options.reading.foreground:g}."
    regions.files[table.file[0]] = []
    return table


def foreground_of(volume: Volume, channels: range, above: float) -> RegionSet:
    """A voxel is in if it is above the value in any of the channels."""
    grid = volume.header.grid
    slab = read_whole(volume, channels, verify=True)
    inside = np.zeros(grid.shape[::-1], bool)
    is_scaled = (slab.slope, slab.intercept) != (1, 0)
    for channel, k in np.ndindex(slab.voxels_czyx.shape[:2]):
        values = slab.real((channel, k)) if is_scaled else slab.voxels_czyx[channel, k]
        inside[k] |= values > above
    voxels = trimmed(inside, (0, 0, 0), grid)
    regions = [Region(1, voxels=voxels)] if voxels else []
    return RegionSet("mask", f"the voxels above {above:g}", regions, volume.header)
