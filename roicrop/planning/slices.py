"""`--slices`: a box as a 2D box in each slice that it touches."""

import numpy as np

from roicrop.boxes.box_table import BoxTable, Shape, Space
from roicrop.geometry.arrays import Ints
from roicrop.geometry.grid import TIE, Grid, slice_index, transform
from roicrop.planning.placement import Placed


def flatten(rows: BoxTable, boxes: Placed, grid: Grid) -> tuple[Ints, Ints]:
    """Make the rows 2D boxes in voxels, and return each one's first slice and its count of them.

    A box that is not along the volume's axes gets the rectangle that encloses it.
    """
    center = transform(grid.world_to_voxel, boxes.center_mm)
    edges = grid.world_to_voxel[:3, :3] @ boxes.edges_mm
    edges[boxes.flat, :, 2] = 0
    reach = np.abs(edges).sum(axis=2) / 2
    low, high = (
        slice_index(center[:, 2] + way * reach[:, 2], grid.slice_positions) for way in (-1, 1)
    )
    first = np.clip(np.floor(low + 0.5 + TIE), 0, grid.shape[2] - 1)
    last = np.clip(np.floor(high + 0.5 - TIE), first, grid.shape[2] - 1)

    sizeless = ~boxes.edges_mm[:, :, 0].any(axis=1)
    rows.shape[:] = np.where(sizeless, Shape.POINT, Shape.CORNERS)
    rows.space[:], rows.flat[:], rows.order_unstated[:] = Space.VOXEL, True, False
    # The way through mm leaves noise, which would keep whole voxels from being copied.
    rows.center[:, :2] = np.round(center + np.where(sizeless, 0, 0.5)[:, None], 9)[:, :2]
    rows.size[:, :2] = np.round(2 * reach[:, :2], 9)
    rows.center[:, 2] = rows.size[:, 2] = 0
    return first.astype(np.int64), (last - first + 1).astype(np.int64)
