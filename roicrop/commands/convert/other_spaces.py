"""Placed boxes as the numbers of another space, where that space can hold them."""

import re
from contextlib import suppress
from dataclasses import replace

import numpy as np

from roicrop.boxes.box_table import BoxTable, Shape, Space, blank_texts
from roicrop.errors import VolumeError
from roicrop.geometry.arrays import Bools, Floats
from roicrop.geometry.axes import PERPENDICULAR, RAS_TO_LPS, nearest_order, reordered
from roicrop.geometry.grid import slice_index, transform
from roicrop.options.patch_options import PatchOptions, SliceOrder
from roicrop.planning.matching import Group
from roicrop.planning.placement import Placed, RowNotes, place
from roicrop.planning.plan import Plan
from roicrop.planning.slices.order import numbered_slices
from roicrop.records.manifest import guarded
from roicrop.runtime.faults import Note, WarningKind
from roicrop.volumes.volume import Header

_SAME_MM = 1e-4
# Headers hold float32, which leaves a box that was on voxel edges this far from them.
_SAME_EDGE = 1e-4
# What differs between a box's numbers in two spaces.
_NUMBERS = ("shape", "space", "center", "size", "slice", "axes")

_IN_LPS = Note(
    "voxel corners cannot hold it, as it is not along the volume's axes or slices; "
    "it was written in lps",
    WarningKind.CONVERTED,
)
_IN_VOXELS = Note(
    "mm cannot hold it, as the volume is sheared or not oriented, or its slice is not "
    "axial; it was written in voxels",
    WarningKind.CONVERTED,
)


class Restated:
    """A plan's table with its ids, whose rows are put into another space, volume by volume."""

    def __init__(self, plan: Plan) -> None:
        self._plan = plan
        self.table = table = plan.table.copy()
        table.id, table.volume = plan.matches.ids, table.volume.copy()
        table.axes = np.zeros((len(table), 3, 3)) if table.axes is None else table.axes
        # The others keep the numbers that they were read with.
        self.done = np.zeros(len(table), bool)

    def add(
        self, group: Group, rows: BoxTable, boxes: Placed, header: Header, space: Space
    ) -> RowNotes:
        """Restate those of a volume's `rows` that have no fault, and return warnings about them."""
        order = _written_order(self._plan.options.patch, header)
        new, held = _restate(rows, boxes, header, self._plan.options.patch, space)
        sound = rows.fault == ""
        for name in (*_NUMBERS, "flat"):
            getattr(self.table, name)[group.rows[sound]] = getattr(new, name)[sound]
        self.table.volume[group.rows[sound]] = self._reference(group)
        self.done[group.rows] = sound

        slices = header.instance_order
        ambiguous = slices is not None and not (np.diff(slices) == 1).all()
        ambiguous = ambiguous or order is SliceOrder.NUMBER
        counted = ((new.space == Space.VOXEL) | new.flat) & ambiguous
        how_to_read = f"its slices count by {order}, so read the file with --slice-order {order}"
        return {
            _IN_LPS if space is Space.VOXEL else _IN_VOXELS: ~held,
            Note(how_to_read, WarningKind.CONVERTED): counted,
        }

    def _reference(self, group: Group) -> str:
        """Return a name that finds the volume again, and is taken for no measurement or formula."""
        source, path = group.source, group.source.paths[:1]
        by_path = [own.name + end for own in path for end in ("", "/")]
        for name in (source.name, *by_path, *(str(own.absolute()) for own in path)):
            with suppress(VolumeError):
                is_plain = not re.fullmatch(r"\d*[.,]?\d*", name) and guarded(name) == name
                if is_plain and self._plan.inputs.volumes.resolve(name) == source:
                    return name
        return group.reference


def _written_order(options: PatchOptions, header: Header) -> SliceOrder:
    """Slices are written as `--slice-order` says where the volume allows, and else by position."""
    if options.slice_order is SliceOrder.INSTANCE and header.instance_order is not None:
        return SliceOrder.INSTANCE
    numbered = sum(map(bool, header.instance_numbers))
    if options.slice_order is SliceOrder.NUMBER and numbered == header.grid.shape[2]:
        return SliceOrder.NUMBER
    return SliceOrder.POSITION


def _restate(
    rows: BoxTable, boxes: Placed, header: Header, options: PatchOptions, space: Space
) -> tuple[BoxTable, Bools]:
    """Return the rows in `space`, and which of them it holds. The others keep their own space.

    A row counts as held only if placing its new numbers gives the same box again. One that no
    space holds is marked in `rows` as failed.
    """
    options = replace(options, box_size=None, slice_order=_written_order(options, header))

    def stated_in(space: Space) -> tuple[BoxTable, Bools]:
        new = (
            _in_voxels(rows, boxes, header) if space is Space.VOXEL else _in_mm(rows, boxes, space)
        )
        _count_slices(new, boxes, header, options.slice_order)
        again = new.copy()
        placed = place(again, header, options, "")
        return new, ((again.fault == "") | again.lies_outside) & _same(boxes, placed)

    new, held = stated_in(space)
    if not held.all():
        other, held_there = stated_in(Space.LPS if space is Space.VOXEL else Space.VOXEL)
        for name in _NUMBERS:
            getattr(new, name)[~held] = getattr(other, name)[~held]
        rows.fail(~held & ~held_there, "Neither voxels nor mm can hold this box exactly.")
    return new, held


def upright(boxes: Placed, target: Floats) -> tuple[Floats, Floats]:
    """Return the boxes' (N, 3, 3) axes, and their enclosing (N, 3) size along them.

    The axes are in the order nearest `target`'s, but a rotated box keeps its own.
    """
    order = nearest_order(boxes.axes, target)
    order[boxes.rotated] = range(3)
    axes = reordered(boxes.axes, order)
    return axes, np.abs(np.linalg.solve(axes, boxes.edges_mm)).sum(axis=2)


def _blank(rows: BoxTable, boxes: Placed, space: Space) -> tuple[BoxTable, Bools]:
    """Return a copy to fill in, and which of its rows are spheres or points without a size."""
    new = rows.copy()
    new.fault[:], new.space[:], new.order_unstated[:] = "", space, True
    # The new numbers stand alone: they count from 0, and no UID names their slice.
    new.how_read.one_based = new.how_read.inclusive_end = False
    new.volume = blank_texts(len(rows))
    new.count_own_voxels(np.arange(len(rows)))
    new.axes = np.zeros((len(rows), 3, 3))
    sizeless = (rows.shape == Shape.POINT) & ~boxes.edges_mm[:, :, 0].any(axis=1)
    return new, sizeless | (rows.shape == Shape.SPHERE)


def _in_mm(rows: BoxTable, boxes: Placed, space: Space) -> BoxTable:
    new, round_ = _blank(rows, boxes, space)
    signs = np.diag(RAS_TO_LPS)[:3] if space is Space.RAS else np.ones(3)
    aligned = (np.sort(np.abs(boxes.axes), axis=1)[:, 1] < 1e-6).all(axis=1) & ~boxes.rotated
    own_size = np.abs(np.linalg.solve(boxes.axes, boxes.edges_mm)).sum(axis=2)
    size = np.where(aligned[:, None], np.abs(boxes.edges_mm).sum(axis=2), own_size)
    new.center, new.axes = boxes.center_mm * signs, signs[:, None] * boxes.axes
    new.size[~round_] = size[~round_]
    new.shape[~round_] = np.where(aligned | boxes.flat, Shape.SIZED, Shape.ROTATED)[~round_]
    return new


def _in_voxels(rows: BoxTable, boxes: Placed, header: Header) -> BoxTable:
    new, round_ = _blank(rows, boxes, Space.VOXEL)
    grid = header.grid
    center = transform(grid.world_to_voxel, boxes.center_mm)
    edges = grid.world_to_voxel[:3, :3] @ boxes.edges_mm
    edges[boxes.flat, :, 2] = 0
    reach = np.abs(edges).max(axis=2) / 2 * ~round_[:, None]
    ends = np.array([center - reach, center + reach])
    ends[:, :, 2] = slice_index(ends[:, :, 2], grid.slice_positions)
    ends += 0.5 * ~round_[:, None]
    low, high = np.where(np.abs(ends - np.rint(ends)) < _SAME_EDGE, np.rint(ends), ends)
    new.center = (low + high) / 2
    new.size[~round_], new.shape[~round_] = (high - low)[~round_], Shape.CORNERS
    return new


def _count_slices(new: BoxTable, boxes: Placed, header: Header, order: SliceOrder | None) -> None:
    """Fill in 2D boxes' slices, and count z by InstanceNumber if that is asked for."""
    grid, flat = header.grid, boxes.flat
    along = transform(grid.world_to_voxel, boxes.center_mm)[:, 2]
    index = np.rint(slice_index(along, grid.slice_positions))
    if order is SliceOrder.INSTANCE and header.instance_order is not None:
        depth = grid.shape[2]
        if np.array_equal(header.instance_order, np.arange(depth)[::-1]):
            voxels = new.space == Space.VOXEL
            far = depth - (new.shape != Shape.CORNERS)
            new.center[voxels, 2] = (far - new.center[:, 2])[voxels]
            index = depth - 1 - index
        else:
            within = (index >= 0) & (index < depth)
            index[within] = np.argsort(header.instance_order)[index[within].astype(int)]
    elif order is SliceOrder.NUMBER:
        index = _numbers_at(header, index, index)
        voxels, corners = (new.space == Space.VOXEL) & ~flat, new.shape == Shape.CORNERS
        middle, half = new.center[:, 2] - 0.5 * corners, new.size[:, 2] / 2 * corners
        inward = _SAME_EDGE * corners
        ends = [
            _numbers_at(header, middle + s * half, middle + s * (half - inward)) for s in (-1, 1)
        ]
        new.center[voxels, 2] = (np.mean(ends, axis=0) + 0.5 * corners)[voxels]
        new.size[voxels & corners, 2] = np.ptp(ends, axis=0)[voxels & corners]
    new.slice = np.where(flat, index, np.nan)


def _numbers_at(header: Header, index: Floats, within: Floats) -> Floats:
    """Return indices as InstanceNumbers. Each is measured from the slice that holds `within`."""
    numbers, slices, signs = numbered_slices(header)
    nearest = np.clip(np.rint(within), 0, header.grid.shape[2] - 1).astype(int)
    first = np.unique(slices, return_index=True)[1][nearest]
    found: Floats = numbers[first] + signs[first] * (index - nearest)
    return found


def _same(boxes: Placed, others: Placed) -> Bools:
    """Compare centres and edges, whatever the edges' order and sign."""
    ours, theirs = boxes.edges_mm[:, :, :, None], others.edges_mm[:, :, None, :]
    gaps = np.minimum(np.linalg.norm(ours - theirs, axis=1), np.linalg.norm(ours + theirs, axis=1))
    allowed = _SAME_MM + PERPENDICULAR * np.linalg.norm(boxes.edges_mm, axis=1)
    moved = np.linalg.norm(boxes.center_mm - others.center_mm, axis=1)
    same: Bools = (gaps.min(axis=2) <= allowed).all(axis=1) & (moved <= 10 * _SAME_MM)
    return same
