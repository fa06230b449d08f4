"""The frame of each box's patch: its centre, axes, voxel size and voxel count."""

from dataclasses import replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roicrop.boxes.box_table import BoxTable
from roicrop.frozen import frozen
from roicrop.geometry.arrays import Bools, Floats, Ints
from roicrop.geometry.axes import (
    PERPENDICULAR,
    axes_of_code,
    code_of_axes,
    inverses,
    nearest_order,
    reordered,
    signed_towards,
)
from roicrop.geometry.grid import TIE, Grid, slice_index, transform
from roicrop.geometry.overlap import shift_inside
from roicrop.options.parsers import MAX_PATCH_VALUES
from roicrop.options.patch_options import Fit, PatchOptions
from roicrop.options.sample_options import SampleOptions
from roicrop.planning.placement import Placed

# Picks a patch's third axis, which for a 2D box goes across its slice.
THIRD = np.array([False, False, True])


@frozen(eq=False)
class Frames:
    """N patches in LPS mm, and their boxes. What is (N, 3) goes by the patch's axes."""

    center_mm: Floats
    axes: Floats  # (N, 3, 3)
    spacing_mm: Floats
    size: Ints
    flat: Bools  # the patch must stay in the slice of its 2D box
    thin: Bools  # (N, 3): the axis that is one voxel of the volume long, if there is one
    snapped: Bools  # (N, 3): the axes along which its voxels fall on the volume's
    box_center_mm: Floats
    box_edges_mm: Floats  # (N, 3, 3)
    wanted_mm: Floats  # (N, 3): the box's extent with its margin

    def take(self, rows: Ints | Bools | slice) -> "Frames":
        return Frames(*(column[rows] for column in vars(self).values()))

    @staticmethod
    def joined(parts: "list[Frames]") -> "Frames":
        columns = zip(*(vars(part).values() for part in parts), strict=True)
        return Frames(*map(np.concatenate, columns))

    @property
    def edges_mm(self) -> Floats:
        """(N, 3, 3): the whole patch's edges, in columns."""
        return self.axes * (self.spacing_mm * self.size)[:, None, :]

    def moved(self, along_mm: Floats) -> Floats:
        """Return the centres after a move of (N, 3) mm along the patches' axes."""
        moved: Floats = self.center_mm + (self.axes * along_mm[:, None, :]).sum(axis=2)
        return moved

    def box_middle(self) -> Floats:
        """Return each box's centre in its patch's edge coordinates."""
        offset = inverses(self.axes) @ (self.box_center_mm - self.center_mm)[:, :, None]
        return self.size / 2 + offset[:, :, 0] / self.spacing_mm


def follows_grid(patch: PatchOptions, more: SampleOptions) -> bool:
    """Whether `native` means the volume's own grid, and not only the size of its voxels."""
    return any(patch.native_axes) and not more.moves


def in_one_slice(boxes: Placed, grid: Grid, patch: PatchOptions) -> Bools:
    """Mark the 2D boxes whose patches stay in their slice, as `--size` gives them no depth."""
    has_depth = patch.states_depth and patch.size and patch.size[2] > 1 and grid.shape[2] > 1
    return boxes.flat & (not has_depth)


def frames_of(
    rows: BoxTable, boxes: Placed, grid: Grid, patch: PatchOptions, more: SampleOptions
) -> Frames:
    """Return the frames before any tiling or random draw, and mark in `rows` those that fail."""
    axes = _patch_axes(rows, boxes, grid, patch, native=follows_grid(patch, more))
    edges_mm = np.where(
        boxes.round[:, None, None], axes * boxes.round_size_mm[:, None, :], boxes.edges_mm
    )
    # Where the box's axes and the patch's differ, the patch encloses the box.
    extent_mm = np.abs(inverses(axes) @ edges_mm).sum(axis=2)
    margin = patch.margin
    wanted_mm = extent_mm * (1 + np.array(margin.percent) / 50) + 2 * np.array(margin.mm)

    cosines = np.abs(grid.axes.T @ axes)  # [box, volume's axis, patch's axis]
    flat = in_one_slice(boxes, grid, patch)
    thin = (flat | patch.one_slice)[:, None] & THIRD
    # A 2D box has no depth to fill a patch with, so unless --spacing says, it steps by slices.
    by_slices = (boxes.flat & ~flat & (not _has_third_spacing(patch)))[:, None] & THIRD
    native_mm = grid.spacing_mm[cosines.argmax(axis=1)]
    size, spacing_mm = _size_and_spacing(rows, wanted_mm, native_mm, thin, by_slices, patch)

    snapped = (np.array(patch.native_axes) | thin | by_slices) & ~(flat[:, None] & THIRD)
    snapped &= not more.moves
    if not follows_grid(patch, more) and snapped.any():
        snapped &= cosines.max(axis=1) > 1 - PERPENDICULAR**2
    box_mm = boxes.center_mm
    frames = Frames(
        box_mm, axes, spacing_mm, size, flat, thin, snapped, box_mm, edges_mm, wanted_mm
    )
    return centered(frames, rows.made.anchor_mm, grid, patch)


def centered(frames: Frames, anchors_mm: Floats | None, grid: Grid, patch: PatchOptions) -> Frames:
    """Centre each frame on its anchor, or on its box where that is NaN, and snap it."""
    center_mm = frames.box_center_mm
    if anchors_mm is not None:
        center_mm = np.where(np.isnan(anchors_mm), center_mm, anchors_mm)
    frames = replace(frames, center_mm=center_mm)
    return replace(frames, center_mm=snapped_centers(frames, grid, patch))


def kept_inside(frames: Frames, grid: Grid) -> Frames:
    edges_mm = frames.edges_mm
    edges_mm[frames.flat, :, 2] = 0
    shift_mm = shift_inside(frames.center_mm, edges_mm, grid, in_slice=frames.flat)
    return replace(frames, center_mm=frames.center_mm + shift_mm)


def snapped_centers(frames: Frames, grid: Grid, patch: PatchOptions) -> Floats:
    """Return the nearest centres at which the axes that snap fall on the volume's voxels."""
    if not frames.snapped.any():
        return frames.center_mm
    size, snaps = (by_volume_axes(own, frames, grid) for own in (frames.size, frames.snapped))
    return _snapped(frames.center_mm, size, snaps, grid, patch)


def by_volume_axes(values: NDArray[Any], frames: Frames, grid: Grid) -> NDArray[Any]:
    """Reorder (N, 3) values that go by the patches' axes to go by the nearest of the volume's."""
    return np.take_along_axis(values, np.abs(grid.axes.T @ frames.axes).argmax(axis=2), 1)


def _has_third_spacing(patch: PatchOptions) -> bool:
    return isinstance(patch.spacing, tuple) and len(patch.spacing) == 3


def target_axes(grid: Grid, patch: PatchOptions, *, oriented: bool, flat: bool) -> Floats:
    """Return the directions that a patch's axes should lie nearest."""
    if patch.orient == "kji":
        target = grid.axes[:, ::-1]
    elif patch.orient not in (None, "box", "native"):
        target = axes_of_code(str(patch.orient))
    elif not (oriented and patch.direction) or patch.direction == code_of_axes(grid.axes):
        return grid.axes
    else:
        target = axes_of_code(patch.direction)
        if flat or not patch.is_alike_on_all_axes:
            target = _with_slices_last(target, grid)
            order = nearest_order(grid.axes[None], target * [1, 1, 10])
        else:
            order = nearest_order(grid.axes[None], target)
        turned: Floats = signed_towards(reordered(grid.axes[None], order), target)[0]
        return turned
    return _with_slices_last(target, grid) if flat else target


def _with_slices_last(target: Floats, grid: Grid) -> Floats:
    across = int(np.abs(grid.axes[:, 2] @ target).argmax())
    return target[:, [*(axis for axis in range(3) if axis != across), across]]


def _patch_axes(
    rows: BoxTable, boxes: Placed, grid: Grid, options: PatchOptions, *, native: bool
) -> Floats:
    axes = boxes.axes.copy()
    keeps_order = boxes.rotated & (options.orient in (None, "native"))
    if native:
        axes[:], keeps_order[:] = grid.axes, False
    elif options.deoblique:
        normal = np.abs(grid.axes[:, 2])
        rows.fail(
            boxes.flat & (np.sort(normal)[1] > PERPENDICULAR),
            "A 2D box stays in its slice, and this one is oblique. Leave --deoblique out.",
        )
        axes[:], keeps_order[:] = np.eye(3), False

    for flat in set(boxes.flat.tolist()):
        some = boxes.flat == flat
        target = target_axes(grid, options, oriented=bool(boxes.oriented.all()), flat=flat)
        order = nearest_order(axes[some], target * [1, 1, 10 if flat else 1])
        order[keeps_order[some]] = range(3)
        axes[some] = signed_towards(reordered(axes[some], order), target)
    if options.orient == "box":
        axes[boxes.rotated] = boxes.axes[boxes.rotated]
    return axes


def _size_and_spacing(
    rows: BoxTable,
    wanted_mm: Floats,
    native_mm: Floats,
    thin: Bools,
    by_slices: Bools,
    options: PatchOptions,
) -> tuple[Ints, Floats]:
    spacing_mm = native_mm.copy()
    for axis, side in enumerate(options.spacing if isinstance(options.spacing, tuple) else ()):
        if side != "native":
            spacing_mm[:, axis] = side

    size = np.ones_like(wanted_mm)
    with np.errstate(over="ignore"):
        if options.size is None:
            size = np.maximum(np.floor(wanted_mm / spacing_mm + 0.5 + 1e-6), 1)
        else:
            size[:, : len(options.size)] = options.size
        size[thin] = 1
        too_large = size.prod(axis=1) > MAX_PATCH_VALUES
    rows.fail(too_large, "Its patch would hold over 2^30 values. Raise --spacing, or set --size.")
    size[too_large] = 1

    if options.spacing is None:
        spacing_mm = np.where(thin | by_slices, 0, wanted_mm / size)
        if options.fit is Fit.GROW:
            spacing_mm[:] = spacing_mm.max(axis=1, keepdims=True)
    spacing_mm = np.where(thin | by_slices, native_mm, spacing_mm)
    absurd = ~((spacing_mm > 1e-12) & (spacing_mm < 1e12)).all(axis=1)
    rows.fail(absurd, "Its patch's voxels would have no sensible size. Check --spacing.")
    spacing_mm[absurd] = 1
    return size.astype(np.int64), spacing_mm


def _snapped(
    center_mm: Floats, size: Ints, snaps: Bools, grid: Grid, options: PatchOptions
) -> Floats:
    """Move each centre so that the patch's voxels fall on the volume's; a tie goes down.

    `size` and `snaps` go by the volume's axes.
    """
    half = (size - 1) / 2
    center = transform(grid.world_to_voxel, center_mm)
    snapped = np.ceil(center - half - 0.5 - TIE) + half
    if options.one_slice and grid.slice_positions is not None:
        index = center.copy()
        index[:, 2] = np.ceil(slice_index(center[:, 2], grid.slice_positions) - 0.5 - TIE)
        snapped[:, 2] = np.where(size[:, 2] == 1, grid.coordinates(index)[:, 2], snapped[:, 2])
    snapped = np.where(snaps, snapped, center)
    if options.spacing == "native":
        return transform(grid.voxel_to_world, snapped)
    # Along the perpendicular axes, or a shear would move the patch along those that do not snap.
    steps = grid.axes * ((snapped - center) * grid.spacing_mm)[:, None, :]
    moved: Floats = center_mm + steps.sum(axis=2)
    return moved
