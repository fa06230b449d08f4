"""What `--largest` and `--union` leave of the regions without a row, for negatives to avoid."""

from contextlib import suppress
from dataclasses import replace

import numpy as np

from roicrop.boxes.box_table import BoxTable, Shape
from roicrop.boxes.read_boxes import read_boxes
from roicrop.errors import VolumeError
from roicrop.geometry.arrays import Ints
from roicrop.options.settings import Options
from roicrop.planning.given_boxes.claims import rows_by_volume
from roicrop.planning.matching import Matches, match
from roicrop.regions.box_regions import BoxRegions
from roicrop.volumes.discovery.catalog import Catalog


def with_dropped_regions(
    table: BoxTable, options: Options, catalog: Catalog, regions: BoxRegions
) -> Matches:
    """Match all the table's rows, filtered or not, and after them one for each region or part.

    The files are read again for this, so that a run without negatives pays nothing. A part's row is
    a copy of its volume's first in all but its box, and so changes no fold and no test of a column.
    """

    def matched(rows: BoxTable) -> Matches:
        whole = replace(rows, kept=np.ones(len(rows), bool))
        return match(whole, catalog, skip_missing=options.skip_missing)

    parts, rows_of = _all_parts(options, catalog, regions), rows_by_volume(matched(table), catalog)
    taken, copied = [np.zeros(0, np.int64)], [np.arange(len(table))]
    # Parts that fail are in no group. A chosen one has failed its region's own row too.
    for group in matched(parts).groups:
        with suppress(VolumeError):  # such a volume gives no negatives
            shape = catalog.open(group.source).header.grid.shape
            taken.append(_within(parts, group.rows, shape))
            copied.append(rows_of[group.source][:1].repeat(len(taken[-1])))

    joined = table.take(np.concatenate(copied))
    for name in ("shape", "space", "center", "size", "fault", "fault_kind"):
        getattr(joined, name)[len(table) :] = getattr(parts, name)[np.concatenate(taken)]
    return matched(joined)


def _all_parts(options: Options, catalog: Catalog, regions: BoxRegions) -> BoxTable:
    assert options.boxes is not None
    given = options.reading
    reading = replace(
        given, components=given.largest, largest=False, union=False, min_voxels=None, where=()
    )
    apart = BoxRegions(reading, regions.reader, regions.label_names, insisting=regions.insisting)
    return read_boxes(
        options.boxes, apart, catalog, jobs=options.jobs, skip_missing=options.skip_missing
    )


def _within(parts: BoxTable, rows: Ints, shape: tuple[int, int, int]) -> Ints:
    """Return the rows whose boxes meet their volume. Any other would fail its negatives."""
    center, half = parts.center[rows], parts.size[rows] / 2
    meets = ((center + half > 0) & (center - half < shape)).all(axis=1)
    within: Ints = rows[meets & (parts.shape[rows] == Shape.CORNERS)]
    return within
