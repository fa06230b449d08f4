"""From a row's numbers, in any space, to a box in the patient."""

from collections.abc import Sequence

import numpy as np

from roicrop.boxes.box_table import BoxTable, Shape, Space
from roicrop.frozen import frozen
from roicrop.geometry.arrays import Bools, Floats, Ints
from roicrop.geometry.axes import PERPENDICULAR, RAS_TO_LPS, nearest_rotation, skew
from roicrop.geometry.grid import Grid, transform
from roicrop.geometry.overlap import fraction_within
from roicrop.options.patch_options import PatchOptions
from roicrop.planning import features
from roicrop.runtime.faults import FaultKind, Note
from roicrop.volumes.source import SLAB
from roicrop.volumes.volume import Header

# A box this many times its volume's extent is in the wrong unit.
_MAX_EXTENT_RATIO = 100
# A true rotation that is written with three decimals is still this close to perpendicular.
_ROTATION_TOLERANCE = 2e-3
_MIN_EXTENT_MM = 1e-6
# Larger numbers fail before any arithmetic, which they could overflow.
_FAR = 1e12

_NEGATE_XY = np.diag(RAS_TO_LPS)[:3]


# Warnings, each with the rows that it applies to.
RowNotes = dict[Note, Bools]


@frozen(eq=False)
class Placed:
    """Boxes in LPS mm. Rows that failed hold harmless numbers."""

    center_mm: Floats  # (N, 3)
    edges_mm: Floats  # (N, 3, 3), an edge in each column; zero for a point without a size
    axes: Floats  # (N, 3, 3): the box's own directions, which are perpendicular
    # Spheres and points. They have no axes of their own, so their size goes by their patch's axes.
    round: Bools
    round_size_mm: Floats
    flat: Bools  # a 2D box
    rotated: Bools  # its row gives a rotation
    in_voxels: Bools  # its row counts voxels or fractions of the volume, and not mm
    oriented: Bools  # their volume says how it lies in the patient
    warnings: RowNotes


def place(rows: BoxTable, header: Header, options: PatchOptions, name: str) -> Placed:
    """Place the rows of one volume, and mark in `rows` those that fail. `name` is the volume's.

    Raises a VolumeError if they were drawn on another volume, and that cannot be opened.
    """
    if rows.drawn_on is not None and rows.drawn_on.astype(bool).any():
        placed = features.place_drawn_on(rows, header, options, name)
    else:
        placed = located(rows, header, options, name)
    _check_fit(rows, placed, header.grid, name)
    return placed


def joined(parts: Sequence[Placed], order: Ints | slice = slice(None)) -> Placed:
    columns = {
        name: np.concatenate([getattr(part, name) for part in parts])[order]
        for name in vars(parts[0]).keys() - {"warnings"}
    }
    warnings = joined_notes([(len(part.flat), part.warnings) for part in parts])
    return Placed(**columns, warnings=notes_of_rows(warnings, order))


def joined_notes(parts: list[tuple[int, RowNotes]]) -> RowNotes:
    """Each part comes after the number of its rows."""
    return {
        note: np.concatenate([own.get(note, np.zeros(rows, bool)) for rows, own in parts])
        for note in dict.fromkeys(note for _, own in parts for note in own)
    }


def notes_of_rows(notes: RowNotes, rows: Ints | Bools | slice) -> RowNotes:
    return {note: applies[rows] for note, applies in notes.items()}


def located(rows: BoxTable, header: Header, options: PatchOptions, name: str) -> Placed:
    """Place rows whose voxels, if they count any, are those of `header`."""
    grid = header.grid
    whole = rows.shape == Shape.WHOLE
    round_ = (rows.shape == Shape.SPHERE) | (rows.shape == Shape.POINT)
    in_voxels = (rows.space == Space.VOXEL) | (rows.space == Space.NORMALIZED) | whole
    flat = rows.flat | (whole & (grid.shape[2] == 1))
    _check_stated_grids(rows, header, name)
    # Only DICOM has other ways to name a slice than by its position.
    has_uids = len(header.instance_uids) > 1
    by_uid = features.slices_by_uid(rows, header) if has_uids else np.full(len(rows), -1)
    named = by_uid >= 0
    _check_numbers(rows, header, in_voxels, named, name)
    sound = (rows.fault == "")[:, None]
    center, size = np.where(sound, rows.center, 0), np.where(sound, np.abs(rows.size), 1)

    low, high = _index_bounds(rows, center, size, grid, round_, flat)
    counted = (in_voxels | flat) & ~whole & ~named & rows.order_unstated
    order, warnings = options.slice_order, RowNotes()
    if order or header.instance_order is not None or header.kind == SLAB:
        warnings = features.order_slices(rows, header, (low, high), counted, order, name)
    low[named, 2] = high[named, 2] = by_uid[named]
    low, high = grid.coordinates(low), grid.coordinates(high)
    center_mm = transform(grid.voxel_to_world, (low + high) / 2)
    edges_mm = grid.voxel_to_world[:3, :3] * (high - low)[:, None, :]
    thickness_mm = grid.spacing_mm[2]
    axes = np.tile(grid.axes, (len(rows), 1, 1))

    in_mm = ~in_voxels
    signs = np.where((rows.space == Space.RAS)[:, None], _NEGATE_XY, 1)
    stated = center * signs
    stated[flat, 2] = center_mm[flat, 2]
    center_mm[in_mm] = stated[in_mm]
    axes[in_mm & ~round_] = np.eye(3)
    rotated = (rows.shape == Shape.ROTATED) & (rows.fault == "")
    if rows.axes is not None:
        axes[rotated] = signs[rotated, :, None] * nearest_rotation(rows.axes[rotated])

    if options.box_size:
        size[rows.shape == Shape.POINT] = (*options.box_size, 0)[:3]
    size[flat, 2] = thickness_mm
    edges_mm[in_mm | round_] = (axes * size[:, None, :])[in_mm | round_]
    edges_mm[flat, :, 2] = axes[flat, :, 2] * thickness_mm

    oriented = np.full(len(rows), header.oriented and header.placed)
    return Placed(
        center_mm, edges_mm, axes, round_, size, flat, rotated, in_voxels, oriented, warnings
    )


def _check_stated_grids(rows: BoxTable, header: Header, name: str) -> None:
    if rows.stated_grid is None:
        return
    for stated in filter(None, set(rows.stated_grid.tolist())):
        if difference := stated.difference(header):
            what, theirs, ours = difference
            rows.fail(
                rows.stated_grid == stated,
                f"The box was drawn on an image whose {what} is {theirs}, but that of {name} is "
                f"{ours}. Pass the image that it was drawn on as --drawn-on, or correct the "
                "box file.",
                FaultKind.OTHER_GRID,
            )


def _check_numbers(
    rows: BoxTable, header: Header, in_voxels: Bools, names_image: Bools, name: str
) -> None:
    grid = header.grid
    rows.fail(
        (rows.space == Space.UNSTATED) & ~in_voxels,
        "The row states no space. Fill it in, or pass --space.",
    )
    rows.fail(
        ~in_voxels & (not header.oriented),
        f"{name} states no orientation, so mm cannot be placed in it. Give the box in voxels.",
        FaultKind.NO_ORIENTATION,
    )
    rows.fail(
        ~(np.abs(np.hstack([rows.center, rows.size])) < _FAR).all(axis=1),
        f"The box's numbers are over {_MAX_EXTENT_RATIO} times the extent of {name}.",
        FaultKind.TOO_LARGE,
    )

    sides = np.where(rows.flat[:, None] & np.array([False, False, True]), 1, rows.size)
    corners = rows.shape == Shape.CORNERS
    for axis, letter in enumerate("xyz"):
        rows.fail(
            corners & in_voxels & (sides[:, axis] < 0),
            f"{letter}2 is less than {letter}1. Check the order of the columns, and that they "
            "hold two corners and not a corner and a size.",
        )
    sized = (rows.shape != Shape.POINT) & (rows.shape != Shape.WHOLE)
    least = np.where(corners[:, None], np.abs(sides), sides).min(axis=1)
    hint = " If its last voxel counts too, pass --inclusive-end."
    rows.fail(corners & (rows.space == Space.VOXEL) & (least == 0), f"The box has no extent.{hint}")
    rows.fail(sized & (least < _MIN_EXTENT_MM), "The box has no extent: a side is 0 or less.")

    if rows.axes is not None:
        rotated = rows.shape == Shape.ROTATED
        rows.fail(rotated & in_voxels, "A rotated box must be in mm: its space must be lps or ras.")
        with np.errstate(all="ignore"):
            crooked = ~(skew(rows.axes) <= _ROTATION_TOLERANCE)
        rows.fail(rotated & crooked, "Its rotation's columns are not perpendicular unit vectors.")

    unnumbered = np.isnan(rows.slice)
    rows.fail(
        rows.flat & unnumbered & ~names_image & (grid.shape[2] > 1),
        f"The box is 2D and names no slice, but {name} has {grid.shape[2]}. "
        "Add a slice or z column, or name it with --columns.",
        FaultKind.NO_SLICE,
    )
    rows.fail(~unnumbered & (rows.slice != np.rint(rows.slice)), "Its slice is not a whole number.")
    rows.fail(
        rows.flat & ~in_voxels & (np.abs(grid.axes[:2, 2]).max() > PERPENDICULAR),
        f"x and y in mm do not place a 2D box on the slices of {name}, which are not axial. "
        "Give it in voxels.",
        FaultKind.NOT_AXIAL,
    )


def _index_bounds(
    rows: BoxTable, center: Floats, size: Floats, grid: Grid, round_: Bools, flat: Bools
) -> tuple[Floats, Floats]:
    """Return each row's low and high voxel indices, as if all were in voxels or fractions."""
    shape = np.array(grid.shape)
    fractions = (rows.space == Space.NORMALIZED)[:, None]
    scale = np.where(fractions, shape, 1)
    is_index = round_[:, None] & ~fractions
    middle = center * scale - np.where(is_index, 0, 0.5)
    half = np.where(round_[:, None], 0, size * scale / 2)
    whole = rows.shape == Shape.WHOLE
    middle[whole], half[whole] = (shape - 1) / 2, shape / 2
    middle[flat, 2] = np.clip(np.nan_to_num(rows.slice[flat]), -_FAR, _FAR)
    half[flat, 2] = 0
    if rows.mirrored is not None:
        middle = np.where(rows.mirrored, shape - 1 - middle, middle)
    return middle - half, middle + half


def _check_fit(rows: BoxTable, placed: Placed, grid: Grid, name: str) -> None:
    center = transform(grid.world_to_voxel, placed.center_mm)
    edges = grid.world_to_voxel[:3, :3] @ placed.edges_mm
    edges[placed.flat, :, 2] = 0
    low, high = grid.faces
    reach = np.abs(edges).sum(axis=2) / 2

    extent_mm = (high - low) * grid.spacing_mm
    allowed_mm = np.where(np.array(grid.shape) == 1, extent_mm.max(), extent_mm) * _MAX_EXTENT_RATIO
    rows.fail(
        (2 * reach * grid.spacing_mm > allowed_mm).any(axis=1),
        f"The box is over {_MAX_EXTENT_RATIO} times the extent of {name}. Check its unit.",
        FaultKind.TOO_LARGE,
    )

    outside = np.flatnonzero((fraction_within(center, edges, low, high) == 0) & (rows.fault == ""))
    if not len(outside):
        return
    gap = np.maximum(np.maximum(low - center - reach, center - reach - high), 0)[outside]
    distance_mm = np.linalg.norm(gap * grid.spacing_mm, axis=1)
    mirrored = transform(grid.world_to_voxel, placed.center_mm[outside] * _NEGATE_XY)
    fits_mirrored = ((mirrored >= low) & (mirrored <= high)).all(axis=1)
    fits_mirrored &= ~placed.in_voxels[outside]
    others = np.where(rows.space[outside] == Space.LPS, "ras", "lps")
    columns = (outside, distance_mm, fits_mirrored, others)
    for row, distance, fits, other in zip(*(column.tolist() for column in columns), strict=True):
        fault = f"The box lies {f'{distance:,.0f} mm' if distance >= 1 else 'just'} outside {name}."
        if fits:
            fault += f" It fits if x and y are negated: if the file is in {other.upper()}, "
            fault += f"pass --space {other}."
        rows.fault[row] = fault
    rows.fault_kind[outside] = np.where(
        fits_mirrored, FaultKind.OUTSIDE_UNLESS_MIRRORED, FaultKind.OUTSIDE
    )
