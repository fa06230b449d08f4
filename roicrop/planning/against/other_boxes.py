"""The second set of boxes, placed in the patient."""

from dataclasses import field

import numpy as np

from roicrop.boxes.box_table import BoxTable, Texts, concatenate
from roicrop.errors import VolumeError
from roicrop.frozen import frozen
from roicrop.geometry.arrays import Floats, Ints
from roicrop.geometry.grid import Grid, transform
from roicrop.geometry.iou import best_matches
from roicrop.options.patch_options import PatchOptions
from roicrop.planning.given_boxes.claims import SameFrame, Unmatched
from roicrop.planning.placement import Placed, joined, place
from roicrop.runtime.faults import FaultKind
from roicrop.volumes.discovery.catalog import Catalog
from roicrop.volumes.source import Source
from roicrop.volumes.volume import Header


@frozen(eq=False)
class OtherBoxes:
    """One volume's boxes of `--against`. Each has a place, though it may lie outside."""

    rows: BoxTable
    ids: Texts
    placed: Placed
    grid: Grid
    solids: tuple[Floats, Floats]  # the centres and edges that are compared

    def best_for(self, boxes: Placed) -> tuple[Floats, Ints]:
        """Return each box's greatest IoU with one of these, and that one's index or -1."""
        return best_matches(*_solids(boxes, self.grid), *self.solids)


@frozen(eq=False)
class Against:
    """The boxes of `--against` that its filters keep, by volume."""

    table: BoxTable
    ids: Texts
    rows: dict[Source, Ints]
    placing: PatchOptions
    unmatched: Unmatched
    same_frame: SameFrame
    catalog: Catalog
    # Why a volume's boxes could not be compared. They fail as if it could not be read.
    errors: dict[Source, VolumeError] = field(default_factory=dict)

    def concerns(self, source: Source) -> bool:
        """Whether any of these boxes is, or may be, in the volume."""
        return bool(self._holders(source) or self.unmatched.doubt_about(source))

    def boxes_in(self, source: Source, header: Header) -> OtherBoxes | None:
        """Return None for a volume that has none. Raises a VolumeError unless all have a place.

        Were one passed over, a true finding could be taken for a false one.
        """
        if doubt := self.unmatched.doubt_about(source):
            raise VolumeError(
                f"--against: {doubt}, so its boxes cannot be compared.", "Correct the row."
            )
        headers = {
            holder: header if holder == source else self.catalog.open(holder).header
            for holder in self._holders(source)
        }
        if not headers:
            return None
        parts = {holder: self._placed(holder, own, source) for holder, own in headers.items()}
        solids = [_solids(parts[holder][1], own.grid) for holder, own in headers.items()]
        centers, edges = (np.concatenate(column) for column in zip(*solids, strict=True))
        return OtherBoxes(
            concatenate([rows for rows, _ in parts.values()]),
            self.ids[np.concatenate([self.rows[holder] for holder in parts])],
            joined([placed for _, placed in parts.values()]),
            header.grid,
            (centers, edges),
        )

    def _holders(self, source: Source) -> list[Source]:
        """Return the volumes whose boxes count in this one: itself, and those of its frame."""
        return [one for one in (source, *self.same_frame.others_of(source)) if one in self.rows]

    def _placed(self, holder: Source, header: Header, source: Source) -> tuple[BoxTable, Placed]:
        rows = self.table.take(self.rows[holder])
        try:
            placed = place(rows, header, self.placing, holder.name)
        except VolumeError as error:
            raise type(error)(f"--against: {error.message}", error.hint) from error
        if len(lost := np.flatnonzero((rows.fault != "") & ~rows.lies_outside)):
            raise VolumeError(
                f"--against {rows.file[lost[0]]}, row {rows.row[lost[0]]}: the box has no known "
                f"place, so those of {source.name} cannot be compared. {rows.fault[lost[0]]}"
            )
        # One box of a detector may stray. These are signs that the whole file is misread.
        mirrored = rows.lies_outside & (rows.fault_kind == FaultKind.OUTSIDE_UNLESS_MIRRORED)
        if rows.lies_outside.all() or mirrored.any():
            row = int(mirrored.argmax())
            raise VolumeError(
                f"--against {rows.file[row]}, row {rows.row[row]}: the box lies outside "
                f"{holder.name}, so those of {source.name} cannot be compared.",
                "Check how the file is read, as with --space against=ras or lps.",
            )
        return rows, placed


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
