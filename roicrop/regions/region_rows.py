"""Regions as the rows of BOXES: named, chosen, joined and split as the options say.

A run goes through this once for its boxes, and again where it needs each row's own voxels. Both
times give the same rows in the same order, which is how a row finds its region again.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from itertools import chain, islice

from roicrop.frozen import frozen
from roicrop.regions.box_regions import BoxRegions, RegionFile
from roicrop.regions.labels import EVERY_REGION, LabelGroup, names_in
from roicrop.regions.region import Region, RegionSet, Voxels, connected_parts
from roicrop.regions.scan import Scan


@frozen(eq=False)
class RowRegion:
    """One row's region. Number 0 with no voxels stands for a label map that has none."""

    region: Region
    found: RegionSet
    kept: bool = True
    fault: str = ""
    groups: tuple[LabelGroup, ...] = ()  # those that it is a part of

    def voxels(self, scan: Scan) -> Voxels | None:
        return scan.voxels_of(self.region, self.found)


class RegionRows:
    """Makes the rows, and tells the run's `regions` of the names that it meets."""

    def __init__(self, regions: BoxRegions) -> None:
        self._run, self._options = regions, regions.options
        self._names, self._grouping = regions.label_names, regions.grouping or EVERY_REGION

    def of_files(self, files: list[RegionFile], scan: Scan | None) -> Iterator[RowRegion]:
        return self.of_sets(
            ((self._run.reader.read_mask(f.path), f.mask_name) for f in files), scan
        )

    def of_sets(
        self, sets: Iterable[tuple[RegionSet, str | None]], scan: Scan | None
    ) -> Iterator[RowRegion]:
        """Each set comes with its `mask_name`. `scan` is None if the volume cannot be opened."""
        if scan:
            scan = on = scan._replace(insisting=self._run.insisting)
            sets = ((on.with_own_grid(found), mask_name) for found, mask_name in sets)
        rows: Iterator[RowRegion]
        rows = (row for found, mask_name in sets for row in self._chosen(found, mask_name, scan))
        if self._grouping.groups:
            rows = self._with_groups(list(rows), scan)
        for row in [_united(rows, scan)] if self._options.union else rows:
            for part in self._parts(row, scan):
                count = _count_voxels(part, scan) if self._options.min_voxels else None
                too_small = count is not None and count < (self._options.min_voxels or 0)
                yield replace(part, kept=False) if too_small else part

    def _with_groups(self, rows: list[RowRegion], scan: Scan | None) -> Iterator[RowRegion]:
        """The groups come first, so that ids are alike in all scans. An empty one is dropped."""
        for group in self._grouping.groups if rows else ():
            members = (replace(row, kept=group in row.groups) for row in rows)
            one = _united(members, scan)
            region = replace(one.region, number=group.number, name=group.name)
            own = (group,) if region.is_empty else ()  # no filter has left an empty one out
            yield replace(one, region=region, kept=not region.is_empty, groups=own)
            alike = (r.region for r in rows if r.kept and r.region.number == group.number)
            self._run.shared_numbers.update((group, region.title) for region in alike)
        yield from rows

    def _chosen(
        self, found: RegionSet, mask_name: str | None, scan: Scan | None
    ) -> Iterator[RowRegion]:
        regions = iter(found.regions)
        first = list(islice(regions, 2))
        grouping = self._grouping
        if found.header and not first:
            self._run.names.update(filter(None, [mask_name]))
            by_name = bool(names_in(grouping.plain) or grouping.groups)
            unwanted = mask_name and by_name and not grouping.takes_alone(None, mask_name)
            yield RowRegion(Region(0, mask_name), found, kept=not unwanted)
            return
        by_name = not found.is_label_map or self._knows_names_of(found)
        if mask_name and len(first) == 1:
            first, by_name = [replace(first[0], name=mask_name)], True
        elif mask_name:
            self._run.not_binary.add(mask_name)
        for own in chain(first, regions):
            region, is_known = self._renamed(own, by_name=by_name)
            self._run.names.update(filter(None, [region.name]))
            key = (region.number if is_known else None, region.name)
            chosen, groups = grouping.takes_alone(*key), grouping.groups_of(*key)
            if chosen and not is_known and _is_solid(region, scan):
                self._run.left_out.add(region.name or f"number {region.number}")
            fault = self._fault(found, region, scan, in_group=bool(groups)) if scan else ""
            yield RowRegion(region, found, chosen and is_known, fault, groups)

    def _knows_names_of(self, found: RegionSet) -> bool:
        own = [name for name, _ in found.header.label_names] if found.header else []
        return bool(self._names and self._names.knows_any(own))

    def _renamed(self, region: Region, *, by_name: bool) -> tuple[Region, bool]:
        """Return the region as `--label-names` has it, and whether that lets it stay."""
        if not (self._names and self._names.pairs) or self._options.foreground is not None:
            return region, True
        if not by_name:
            return replace(region, name=self._names.name_of(region.number)), True
        number = self._names.number_of(region.name)
        return (replace(region, number=number), True) if number else (region, False)

    def _fault(self, found: RegionSet, region: Region, scan: Scan, *, in_group: bool) -> str:
        options = self._options
        fills = self._run.needs_voxels or options.union or options.largest or options.components
        if region.fault:
            return region.fault
        if mismatch := scan.mismatch(found, region):
            return mismatch.message
        if not ((fills or in_group) and region.contours_mm):
            return ""
        from roicrop.regions.contour_voxels import UnfillableError, require_fillable

        try:
            require_fillable(region, scan.header.grid)
        except UnfillableError as error:
            return str(error)
        return ""

    def _parts(self, row: RowRegion, scan: Scan | None) -> Iterator[RowRegion]:
        options, region = self._options, row.region
        # A label that is not chosen is split all the same, since its parts count in the ids.
        is_split = options.components and region.voxels is not None
        is_shaped = row.kept and not row.fault and (options.largest or options.components)
        wanted = is_split or is_shaped
        if not wanted or region.is_empty or not (region.voxels or scan) or _misses(region, scan):
            yield row
            return
        voxels = row.voxels(scan) if scan else region.voxels
        if voxels and options.largest:
            from roicrop.regions.combining import largest_part

            voxels = largest_part(voxels)
        region = Region(region.number, region.name, voxels)
        parts = connected_parts(region) if voxels and options.components else [region]
        yield from (replace(row, region=part) for part in parts)


def _is_solid(region: Region, scan: Scan | None) -> bool:
    if scan is None or not region.nothing_closed:
        return not (region.is_empty or region.nothing_closed)
    from roicrop.regions.traced import is_solid

    return is_solid(region, scan.header.grid)


def _misses(region: Region, scan: Scan | None) -> bool:
    """Whether its contours lie outside the volume. Unfilled, they give a box that fails for it."""
    if not (scan and region.contours_mm):
        return False
    from roicrop.regions.bounds import meets

    return not meets(region, scan.header.grid)


def _count_voxels(row: RowRegion, scan: Scan | None) -> int | None:
    """Return None where they cannot be counted, as for a marker or a row that fails."""
    region = row.region
    if not (scan and region.contours_mm and row.kept) or row.fault or _misses(region, scan):
        return region.count_voxels()
    from roicrop.regions.contour_voxels import UnfillableError

    try:
        voxels = row.voxels(scan)
    except UnfillableError:
        return None
    return voxels.count if voxels else 0


def _united(rows: Iterator[RowRegion], scan: Scan | None) -> RowRegion:
    """Return the chosen regions as one, which is number 1. Markers and lines are no part of it."""
    first = next(rows, None)
    if first is None:
        return RowRegion(Region(1), RegionSet("", "regions", ()))
    drawn, outside = [], None
    for row in chain([first], rows):
        if not (row.kept and _is_solid(row.region, scan)):
            continue
        as_union = replace(row, region=replace(row.region, number=1, name=None))
        # Without its volume, the row will fail for that.
        if row.fault or scan is None:
            return as_union
        if voxels := row.voxels(scan):
            drawn.append(voxels)
        elif _misses(row.region, scan):
            outside = as_union
    if scan is None or not drawn:
        return outside or RowRegion(Region(1), first.found)
    from roicrop.regions.combining import shared_grid, union

    grid = shared_grid([voxels.grid for voxels in drawn], scan.header.grid)
    return RowRegion(Region(1, voxels=union(drawn, grid)), first.found)
