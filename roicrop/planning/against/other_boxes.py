"""The second set of boxes, placed in the patient."""

from dataclasses import dataclass, field

import numpy as np

from roicrop.boxes.box_table import BoxTable, Texts
from roicrop.errors import VolumeError
from roicrop.geometry.arrays import Floats, Ints
from roicrop.geometry.grid import Grid, transform
from roicrop.geometry.iou import best_matches
from roicrop.options.patch_options import PatchOptions
from roicrop.planning.placement import Placed, place
from roicrop.volumes.source import Source
from roicrop.volumes.volume import Header


@dataclass(frozen=True, eq=False)
class OtherBoxes:
    """One volume's boxes of `--against`. Each has a place, though it may lie outside."""

    rows: BoxTable
    ids: Texts
    placed: Placed
    grid: Grid

    def best_for(self, boxes: Placed) -> tuple[Floats, Ints]:
        """Return each box's greatest IoU with one of these, and that one's index or -1."""
        return best_matches(*_solids(boxes, self.grid), *_solids(self.placed, self.grid))


@dataclass(frozen=True, eq=False)
class Against:
    """The boxes of `--against` that its filters keep, by volume."""

    table: BoxTable
    ids: Texts
    rows: dict[Source, Ints]
    placing: PatchOptions
    # Why a volume's boxes could not be compared. They fail as if it could not be read.
    errors: dict[Source, VolumeError] = field(default_factory=dict)

    def boxes_in(self, source: Source, header: Header) -> OtherBoxes | None:
        """Return None for a volume that has none. Raises a VolumeError unless all have a place.

        Were one passed over, a true finding could be taken for a false one.
        """
        if source not in self.rows:
            return None
        rows = self.table.take(self.rows[source])
        try:
            placed = place(rows, header, self.placing, source.name)
        except VolumeError as error:
            raise type(error)(f"--against: {error.message}", error.hint) from error
        if len(lost := np.flatnonzero((rows.fault != "") & ~rows.lies_outside)):
            raise VolumeError(
                f"--against {rows.file[lost[0]]}, row {rows.row[lost[0]]}: the box has no known "
                f"place, so those of {source.name} cannot be compared. {rows.fault[lost[0]]}"
            )
        return OtherBoxes(rows, self.ids[self.rows[source]], placed, header.grid)


def _solids(boxes: Placed, grid: Grid) -> tuple[Floats, Floats]:
    """Return centres and edges. A 2D box fills its own slice, and no part of another."""
    if grid.slice_positions is None or not boxes.flat.any():
        return boxes.center_mm, boxes.edges_mm
    center_mm, edges_mm = boxes.center_mm.copy(), boxes.edges_mm.copy()
    index, half = grid.indices(center_mm[boxes.flat]), np.array([0, 0, 0.5])
    low, high = grid.coordinates(index - half), grid.coordinates(index + half)
    middle = transform(grid.voxel_to_world, (low + high) / 2) - center_mm[boxes.flat]
    center_mm[boxes.flat] += np.outer(middle @ grid.axes[:, 2], grid.axes[:, 2])
    edges_mm[boxes.flat, :, 2] *= (high - low)[:, 2:]
    return center_mm, edges_mm
