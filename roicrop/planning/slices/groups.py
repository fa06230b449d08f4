"""Which slice group a row means, in a DICOM series that has several at different angles.

Messages call such a group a slab, as radiographers do. It is not the kernels' `Slab`.
"""

import numpy as np

from roicrop.boxes.box_table import BoxTable, Shape, Space
from roicrop.geometry.arrays import Floats, Ints
from roicrop.geometry.axes import RAS_TO_LPS
from roicrop.geometry.grid import Grid, transform
from roicrop.volumes.volume import Header


def slice_group_of_rows(rows: BoxTable, groups: list[Header]) -> Ints:
    """Return each row's group by its image's UID, its place in mm or its InstanceNumber, or -1."""
    found = np.full(len(rows), -1)
    in_mm = np.isin(rows.space, (Space.LPS, Space.RAS)) & ~rows.flat
    points = np.where(rows.space[:, None] == Space.RAS, np.diag(RAS_TO_LPS)[:3], 1) * rows.center
    with np.errstate(all="ignore"):  # placing fails the rows whose numbers are absurd
        remoteness = [_remoteness(points[in_mm], group.grid) for group in groups]
        # A point lies on its z, and any other box starts at the edge of its first slice.
        is_round = np.isin(rows.shape, (Shape.POINT, Shape.SPHERE))
        first = rows.center[:, 2] + np.where(is_round, 0.5, -np.abs(rows.size[:, 2]) / 2)
    found[in_mm] = np.argmin(remoteness, axis=0)

    numbers = np.floor(np.where(rows.flat, rows.slice, first)) + int(rows.how_read.one_based)
    numbered = rows.order_unstated & ~in_mm & (rows.flat | (rows.space != Space.NORMALIZED))
    if rows.drawn_on is not None:  # such rows count another volume's voxels
        numbered &= ~rows.drawn_on.astype(bool)
    holds = np.array([np.isin(numbers, sum(group.instance_numbers, ())) for group in groups])
    numbered &= holds.sum(axis=0) == 1
    found[numbered] = holds.argmax(axis=0)[numbered]

    by_uid = np.array([np.isin(rows.volume, sum(group.instance_uids, ())) for group in groups])
    named = by_uid.sum(axis=0) == 1
    found[named] = by_uid.argmax(axis=0)[named]
    return found


def _remoteness(points_mm: Floats, grid: Grid) -> Floats:
    """Return the mm to the group from outside it, and less than 0 within it.

    Groups that cross share points, and each of those goes to the group that it lies deepest in.
    """
    low, high = grid.faces
    voxels = transform(grid.world_to_voxel, points_mm)
    beyond_mm = np.maximum(low - voxels, voxels - high) * grid.spacing_mm
    outside_mm = np.linalg.norm(np.maximum(beyond_mm, 0), axis=1)
    return np.where(outside_mm > 0, outside_mm, beyond_mm[:, 2])
