"""Each row's own region as voxels, where the boxes are regions."""

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

from roicrop.planning.given_boxes.foreground import read_foreground
from roicrop.planning.matching import Group
from roicrop.planning.plan import Plan
from roicrop.regions.contour_voxels import UnfillableError
from roicrop.regions.mask_volumes import PaintedMask, painted_header
from roicrop.regions.region import Voxels
from roicrop.regions.region_rows import RegionRows, RowRegion
from roicrop.regions.scan import Scan
from roicrop.volumes.volume import Header

# Returns a region's voxels, or None if it has none. Contours are filled anew at each call.
OwnVoxels = Callable[[], Voxels | None]


def own_regions(plan: Plan, group: Group, header: Header) -> dict[int, OwnVoxels]:
    """Return the regions of a group's rows, by their rows in the table. Raises VolumeError.

    `header` is the volume's. The voxels lie on a grid of their own, which need not be that one.
    Rows of one region share one function, and a row that is no region has none.
    """
    scan, table = Scan(header, group.source.dicom_series()), plan.table
    places: dict[str, dict[int, list[int]]] = {}
    for row in region_rows(plan, group):
        places.setdefault(table.file[row], {}).setdefault(int(table.row[row]), []).append(row)
    found: dict[int, OwnVoxels] = {}
    for file, rows_at in places.items():
        for place, own in enumerate(_regions_in(plan, group, file, scan), 1):
            found |= dict.fromkeys(rows_at.get(place, []), partial(_voxels, own, scan))
    return found


def region_rows(plan: Plan, group: Group) -> list[int]:
    """Return those of a group's rows that stand for a region."""
    table, labels = plan.table, plan.table.carried.get("label")
    if labels is None:
        return []
    rows = group.rows[labels[group.rows] != ""].tolist()
    return [row for row in rows if table.row[row] and table.file[row] in plan.inputs.regions.files]


def own_mask(plan: Plan, group: Group, header: Header) -> PaintedMask:
    """Return all the volume's regions as one label map on its grid, each with its row's `label`.

    It serves whatever asks for the mask of `--mask self` as a whole. Patches do not come from it.
    """
    group, carried = plan.whole_group(group), plan.table.carried
    numbers = {row: int(carried["label"][row]) for row in region_rows(plan, group)}
    free = max(numbers.values(), default=0) + 1
    numbers = {row: number or free for row, number in numbers.items()}
    names = carried.get("name")
    pairs = {(names[r], n): None for r, n in numbers.items() if names is not None and names[r]}

    def load() -> list[tuple[int, Voxels]]:
        regions = {own: numbers[row] for row, own in own_regions(plan, group, header).items()}
        return [(number, voxels) for own, number in regions.items() if (voxels := own())]

    painted = painted_header(header, header.grid, list(numbers.values()), tuple(pairs))
    return PaintedMask(painted, load)


def _regions_in(plan: Plan, group: Group, file: str, scan: Scan) -> Iterator[RowRegion]:
    if plan.options.reading.foreground is None:
        return RegionRows(plan.inputs.regions).of_files(plan.inputs.regions.files[file], scan)
    found = read_foreground(plan.options, plan.inputs.volumes, group.source)
    return RegionRows(plan.inputs.regions).of_sets([(found, None)], scan)


def _voxels(own: RowRegion, scan: Scan) -> Voxels | None:
    with suppress(UnfillableError):  # with `--mask self`, such a row has failed already
        return own.voxels(scan)
    return None
