"""`--all-boxes`: the given boxes that lie in each patch, and their rows in patch_boxes.csv."""

from typing import Any, NamedTuple

import numpy as np

from roicrop.boxes.box_table import PATCH_COLUMNS
from roicrop.geometry.arrays import Floats, Ints
from roicrop.geometry.grid import Grid
from roicrop.geometry.in_patches import Overlaps, Solids, overlaps_of
from roicrop.outcomes import Outcome
from roicrop.planning.for_store import carried_as_written, manifest_rows
from roicrop.planning.frames import frames_of
from roicrop.planning.placement import place
from roicrop.planning.plan import Plan
from roicrop.records.journal import Entry, cell, grids_of
from roicrop.records.patch_boxes_file import FIRST_COLUMNS, own_column_names

# The manifest's nine decimals of a millimetre leave about this many of a voxel.
_DECIMALS = 6


class VolumeBoxes(NamedTuple):
    """The boxes that have a place in one volume. The others fail as rows of their own."""

    rows: Ints
    solids: Solids
    grid: Grid

    def within(self, patch_to_world: Floats, size: Ints) -> Overlaps:
        found = overlaps_of(patch_to_world, size, self.solids)
        if self.grid.slice_positions is not None:
            # A patch of one slice has the usual thickness, which may take in a closer neighbour.
            middle = np.column_stack([(size - 1) / 2, np.ones(len(size))])
            centers_mm = np.einsum("nij,nj->ni", patch_to_world[:, :3], middle)
            differs = self._slice_of(centers_mm)[found.patch] != self._slice_of(
                self.solids.center_mm[found.box]
            )
            both_flat = self.solids.flat[found.box] & (size[found.patch, 2] == 1)
            found = found.take(~(both_flat & differs))
        return found._replace(box=self.rows[found.box])

    def _slice_of(self, points_mm: Floats) -> Floats:
        return np.rint(self.grid.indices(points_mm)[:, 2])


_NO_BOXES = VolumeBoxes(
    np.zeros(0, np.int64),
    Solids(np.zeros((0, 3)), np.zeros((0, 3, 3)), np.zeros(0, bool), np.zeros(0, bool)),
    Grid((1, 1, 1), np.eye(4)),
)


class AllBoxes:
    """Finds the boxes in patches. A box is numbered by its row in `given`.

    Each volume's boxes are placed when they are first needed. Threads may share this.
    """

    def __init__(self, plan: Plan) -> None:
        self.given = plan.given
        self._volume_names = plan.matches.volume_names
        self._groups = {group.source.name: group for group in self.given.matches.groups}
        self._placed: dict[str, VolumeBoxes] = {}

    def within(self, rows: Ints, patch_to_world: Floats, size: Ints) -> Overlaps:
        """Return the boxes in the patches of these rows of the plan. There must be a row."""
        names, parts = self._volume_names[rows], []
        for name in dict.fromkeys(names.tolist()):
            own = np.flatnonzero(names == name)
            found = self.of_volume(name).within(patch_to_world[own], size[own])
            parts.append(found._replace(patch=own[found.patch]))
        return Overlaps.joined(parts)

    def of_volume(self, name: str) -> VolumeBoxes:
        if name in self._groups and name not in self._placed:
            group, options = self._groups[name], self.given.options
            header, rows = self.given.header_of(group), self.given.table.take(group.rows)
            placed = place(rows, header, options.patch, name)
            sound = rows.fault == ""
            # --box-size goes by the axes of a point's own patch.
            frames = frames_of(rows, placed, header.grid, options.patch, options.more)
            columns = (placed.center_mm, frames.box_edges_mm, placed.round, placed.flat)
            solids = Solids(*(own[sound] for own in columns))
            self._placed[name] = VolumeBoxes(group.rows[sound], solids, header.grid)
        return self._placed.get(name, _NO_BOXES)


class PatchBoxRows:
    """The file's columns, and each box's cells."""

    def __init__(self, plan: Plan) -> None:
        self.boxes, manifest = AllBoxes(plan), manifest_rows(plan)
        table = self.boxes.given.table
        as_written = dict(zip(table.carried, carried_as_written(table), strict=True))
        # The boxes' own columns, by their names in the manifest.
        self.own = {
            title: as_written[name]
            for name, title in manifest.carried_names.items()
            if name not in PATCH_COLUMNS
        }
        self.columns = [*FIRST_COLUMNS, *own_column_names(self.own).values()]
        self._manifest_columns = manifest.columns

    def of_patches(self, outcomes: list[Outcome]) -> dict[int, dict[str, Any]]:
        """Return, by the row of each patch, what `iter_patches` tells of its boxes."""
        if not (placed := {one.index: one.placement for one in outcomes if one.placement}):
            return {}
        to_world = np.array([own.patch_to_world for own in placed.values()])
        size = np.array([own.size for own in placed.values()])
        found = self.boxes.within(np.array(list(placed)), to_world, size)
        ids, starts = self.boxes.given.matches.ids[found.box].tolist(), found.starts(len(placed))
        rows = [{name: cells[box] for name, cells in self.own.items()} for box in found.box]
        return {
            row: {
                "boxes": found.corners[some].astype(np.float32),
                "box_ids": ids[some],
                "box_covered": found.covered[some].astype(np.float32),
                "box_rows": rows[some],
            }
            for row, some in zip(placed, map(slice, starts, starts[1:]), strict=True)
        }

    def _cells(self, found: Overlaps) -> list[tuple[str, ...]]:
        """Return each pair's row, without its patch's id."""
        numbers = [*found.corners.round(_DECIMALS).T, found.covered.round(9)]
        columns = [
            self.boxes.given.matches.ids[found.box].tolist(),
            *(map(repr, column.tolist()) for column in numbers),
            *(cells[found.box].tolist() for cells in self.own.values()),
        ]
        return list(zip(*columns, strict=True))

    def add_to(self, entries: list[Entry]) -> None:
        """Give each patch's entry today's boxes, though it may have been cut beside others."""
        if not (entries := [entry for entry in entries if cell(entry, "status") == "ok"]):
            return
        to_world, size = grids_of(entries, self._manifest_columns)
        indices = np.array([entry["index"] for entry in entries])
        found = self.boxes.within(indices, to_world, size)
        rows, starts = self._cells(found), found.starts(len(entries))
        for n, entry in enumerate(entries):
            entry["boxes"] = rows[starts[n] : starts[n + 1]]
