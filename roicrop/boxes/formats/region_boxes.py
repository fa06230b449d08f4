"""Regions of any source as boxes: the tight box of each, in its volume's voxels."""

from collections.abc import Iterable, Iterator
from itertools import groupby
from typing import Any

import numpy as np

from roicrop.boxes.box_file import BoxFile, BoxFormat
from roicrop.boxes.box_records import BoxRecord, boxes_from_records
from roicrop.boxes.box_table import BoxTable, texts
from roicrop.files.urls import spelled
from roicrop.geometry.grid import Grid, slice_index, transform
from roicrop.options.column_roles import FIRST, POINT, SECOND
from roicrop.regions.bounds import on_neighbouring_slices, tight_box
from roicrop.regions.box_regions import BoxRegions, RegionFile, RegionReader
from roicrop.regions.region import Region, RegionSet
from roicrop.regions.region_rows import RegionRows, RowRegion
from roicrop.regions.scan import Scan
from roicrop.regions.traced import is_traced
from roicrop.runtime.faults import Fault, Note, WarningKind, notes_from

_CORNERS = FIRST + SECOND


def _read(file: BoxFile) -> BoxTable | None:
    regions = file.regions or BoxRegions(file.options, RegionReader(file.workers))
    found = regions.reader.read(file.path)
    if found is None:
        return None
    file.require_preset(found.preset)
    scan = file.own_volume(found.referred)
    if scan:
        scan = scan._replace(insisting=regions.insisting)
        found = scan.with_own_grid(found)
    title = "folder of masks" if file.mask_name else found.title
    table = region_table(
        file, title, RegionRows(regions).of_sets([(found, file.mask_name)], scan), scan
    )
    regions.files[texts([spelled(file.path)])[0]] = [RegionFile(file.path, file.mask_name)]
    table.notes += tuple(notes_from(found.warnings, WarningKind.MAY_BE_MISREAD))
    for text in found.header.warnings if found.header else ():
        table.notes += (Note(f"{found.title}: {text}", WarningKind.HEADER),)
    return table


def region_table(
    file: BoxFile, title: str, rows: Iterable[RowRegion], scan: Scan | None
) -> BoxTable:
    """The table's `row` counts the regions from 1."""
    options = file.options
    steps = {
        "as one": options.union,
        "largest part only": options.largest,
        "by connected part": options.components,
    }
    title = ", ".join([title, *(step for step, taken in steps.items() if taken)])
    grouped: list[bool] = []

    def noted(row: RowRegion) -> RowRegion:
        grouped.append(bool(row.groups) and not row.kept)
        return row

    records = [
        record
        for found, own in groupby(map(noted, rows), lambda row: row.found)
        for record in _records(found, own, scan, as_one=options.union)
    ]
    table = boxes_from_records(file, title, records, "voxel")
    if file.regions and any(grouped):
        file.regions.grouped[table.file[0]] = sum(grouped)
    return table


def _records(
    found: RegionSet, rows: Iterable[RowRegion], scan: Scan | None, *, as_one: bool
) -> Iterator[BoxRecord]:
    header = scan.header if scan else found.header
    grid, origins_mm = header.grid if header else None, found.frame_origins_mm
    one_slice_deep = bool(
        grid and origins_mm is not None and on_neighbouring_slices(origins_mm, grid)
    )
    warning = scan.doubt_of(found) if scan else ""
    for row in rows:
        region = row.region
        cells = _coordinates(region, grid, one_slice_deep) | _described(region, found)
        fault = Fault(row.fault) if row.fault else None
        note = _why_empty(region, found, as_one=as_one) if region.is_empty else warning
        yield BoxRecord(cells, fault=fault, kept=row.kept, warning=note)


def _described(region: Region, found: RegionSet) -> dict[str, Any]:
    """Return the cells after the box's. Programs may rely on their order, which goes by source."""
    name = {} if region.name is None else {"name": region.name}
    count = region.count_voxels()
    if found.header:
        return {"label": None if region.is_empty else region.number, "voxels": count, **name}
    return {"label": region.number, **name, **({} if count is None else {"voxels": count})}


def _why_empty(region: Region, found: RegionSet, *, as_one: bool) -> str:
    if as_one:
        return "The union is empty: no chosen region has a voxel."
    if found.header:
        return "The label map is empty: it holds only background."
    if region.frames is not None:
        return "The segment is empty: it has no voxels."
    if region.contours_mm is not None:
        return "The structure is empty: it has no contours."
    return "The region is empty: it holds no voxel of its volume."


def _coordinates(region: Region, grid: Grid | None, one_slice_deep: bool) -> dict[str, Any]:
    if region.is_empty:
        return dict.fromkeys(_CORNERS)
    if grid is None:  # any numbers will do, since the row will fail for want of its volume
        return dict.fromkeys(_CORNERS, 0)
    contours_mm = region.contours_mm or []
    if sum(map(len, contours_mm)) == 1 and not is_traced(region, grid):  # such as an isocentre
        (index,) = transform(grid.world_to_voxel, np.vstack(contours_mm))
        index[2:] = slice_index(index[2:], grid.slice_positions)
        return dict(zip(POINT, index.tolist(), strict=True))
    box = tight_box(region, grid, one_slice_deep=one_slice_deep)
    return dict(zip(_CORNERS, box.tolist(), strict=True))


FORMAT = BoxFormat(_read)
