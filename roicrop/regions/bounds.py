"""The tight box of a region along a volume's own axes, whatever grid the region lies on."""

import numpy as np

from roicrop.geometry.arrays import Floats, Ints
from roicrop.geometry.grid import Grid, slice_index, transform
from roicrop.regions.planes import (
    ON_SLICE,
    ContourStack,
    contour_stacks,
    least_step,
    same_plane_mm,
    slice_indices,
)
from roicrop.regions.region import Region, SegFrame, Voxels
from roicrop.regions.traced import traced_vertices

# Two headers of one grid differ by their rounding. Within this many voxels, an edge is the same.
_SAME_EDGE = 0.01


def tight_box(region: Region, volume: Grid, *, one_slice_deep: bool = False) -> Floats:
    """Return the low and then the high corner, in edge coordinates. The region is not empty.

    With `one_slice_deep`, frames on the volume's slices stand for those, however thick they are.
    """
    if region.voxels:
        return _box_of_voxels(region.voxels, volume)
    if region.frames:
        return _box_of_frames(region.frames, volume, one_slice_deep)
    if (vertices := traced_vertices(region, volume)) is not None:
        return np.array([(along.min(), along.max() + 1.0) for along in vertices.T]).T.ravel()
    return _box_of_contours(region.contours_mm or [], volume)


def meets(region: Region, volume: Grid) -> bool:
    """Whether some of the region's box lies within the volume. The region is not empty."""
    # One point within it nearly always settles this, in a small part of the time.
    if outlines_mm := [region.frames[0].corners_mm] if region.frames else region.contours_mm:
        edges = volume.indices(outlines_mm[0][:1]) + 0.5
        if ((edges > 0) & (edges < volume.shape)).all():
            return True
    low, high = tight_box(region, volume).reshape(2, 3)
    return bool(((high > 0) & (low < volume.shape)).all())


def on_neighbouring_slices(points_mm: Floats, volume: Grid) -> bool:
    """Whether all the points lie on the volume's slices, and some on two that are neighbours."""
    slices = slice_indices(points_mm, volume)
    return _are_whole(slices, _SAME_EDGE) and least_step(np.rint(slices), 0) == 1


def _are_whole(slices: Floats, tolerance: float) -> bool:
    return bool(np.abs(slices - np.rint(slices)).max() < tolerance)


def _one_voxel_mm(direction: Floats, volume: Grid) -> float:
    return float(1 / np.linalg.norm(volume.world_to_voxel[:3, :3] @ direction))


def _outline(voxels: Voxels | SegFrame) -> Ints:
    """Return the (N, 3) indices i, j, k of the first and the last voxel of each row.

    No other voxel can reach further than these, along an axis at any angle.
    """
    inside = voxels.inside_kji
    k, j = np.nonzero(inside.any(axis=2))
    rows = inside[k, j]
    i = np.concatenate([rows.argmax(axis=1), inside.shape[2] - 1 - rows[:, ::-1].argmax(axis=1)])
    indices: Ints = np.column_stack([i, np.tile(j, 2), np.tile(k, 2)]) + voxels.corner_kji[::-1]
    return indices


def _box_of_voxels(voxels: Voxels, volume: Grid) -> Floats:
    """The box reaches out to the voxels' faces."""
    own, indices = voxels.grid, _outline(voxels)
    low, high = (own.coordinates(np.add(indices, half, dtype=float)) for half in (-0.5, 0.5))
    to_volume = volume.world_to_voxel @ own.voxel_to_world
    center = (low + high) / 2 @ to_volume[:3, :3].T + to_volume[:3, 3]
    reach = (high - low) / 2 @ np.abs(to_volume[:3, :3]).T
    return _corners((center - reach).min(axis=0), (center + reach).max(axis=0), volume, 0)


def _box_of_frames(frames: list[SegFrame], volume: Grid, one_slice_deep: bool) -> Floats:
    """Frames along the volume's slices stand for whole slices, unless they state another depth."""
    centers_mm = np.vstack([_outline(f) @ f.steps_mm.T + f.origin_mm for f in frames])
    cell_mm = frames[-1].steps_mm.copy()
    cell = np.abs(volume.world_to_voxel[:3, :3] @ cell_mm)
    along_slices = cell[2, :2].max() < _SAME_EDGE
    if cell_mm[:, 2].any():
        one_slice = (one_slice_deep and along_slices) or 0.75 < cell[2, 2] < 1.5
        whole_slices = one_slice and _are_whole(slice_indices(centers_mm, volume), _SAME_EDGE)
    elif along_slices:
        whole_slices = True
    else:
        whole_slices = False
        normal = np.cross(cell_mm[:, 0], cell_mm[:, 1])
        normal /= np.linalg.norm(normal)
        step_mm = least_step(
            np.array([f.origin_mm for f in frames]) @ normal, same_plane_mm(volume)
        )
        cell_mm[:, 2] = normal * (step_mm or _one_voxel_mm(normal, volume))
    return _box_of_cells(centers_mm, cell_mm, volume, whole_slices)


def _box_of_contours(contours_mm: list[Floats], volume: Grid) -> Floats:
    """A contour on a slice stands for that slice, and any other for a slab around its own plane."""
    points_mm = np.vstack(contours_mm)
    if _are_whole(slice_indices(points_mm, volume), ON_SLICE) and _along_slices(
        contours_mm, volume
    ):
        return _box_of_cells(points_mm, np.zeros((3, 3)), volume, whole_slices=True)
    stacks = contour_stacks(contours_mm, same_plane_mm(volume))
    boxes = np.array([_box_of_stack(stack, volume) for stack in stacks])
    return np.concatenate([boxes[:, :3].min(axis=0), boxes[:, 3:].max(axis=0)])


def _along_slices(contours_mm: list[Floats], volume: Grid) -> bool:
    to_slice = volume.world_to_voxel[2, :3]
    return all(np.ptp(contour @ to_slice) < 2 * ON_SLICE for contour in contours_mm)


def _box_of_stack(stack: ContourStack, volume: Grid) -> Floats:
    points_mm, cell_mm = np.vstack(stack.contours_mm), np.zeros((3, 3))
    if stack.normal is None:
        return _box_of_cells(points_mm, cell_mm, volume, whole_slices=True)
    step_mm = stack.step_mm or _one_voxel_mm(stack.normal, volume)
    cell_mm[:, 2] = stack.normal * step_mm
    a_slice_apart = abs(step_mm / volume.spacing_mm[2] - 1) < ON_SLICE
    like_slices = (a_slice_apart or not stack.step_mm) and _along_slices(stack.contours_mm, volume)
    return _box_of_cells(points_mm, cell_mm, volume, like_slices)


def _box_of_cells(centers_mm: Floats, cell_mm: Floats, volume: Grid, whole_slices: bool) -> Floats:
    """The box holds a cell around each centre. The cell's edges are the columns of `cell_mm`.

    With `whole_slices`, one of the volume's slices takes the place of the third edge.
    """
    centers = transform(volume.world_to_voxel, centers_mm)
    cell = np.abs(volume.world_to_voxel[:3, :3] @ cell_mm)
    reach = cell[:, : 2 if whole_slices else 3].sum(axis=1) / 2
    low, high = np.transpose([(along.min(), along.max()) for along in centers.T])
    return _corners(low - reach, high + reach, volume, 0.5 if whole_slices else 0)


def _corners(low: Floats, high: Floats, volume: Grid, slices_past: float) -> Floats:
    ends = np.array([low, high])
    ends[:, 2] = slice_index(ends[:, 2], volume.slice_positions) + np.array([-1, 1]) * slices_past
    edges = ends.ravel() + 0.5
    return np.where(np.abs(edges - np.rint(edges)) < _SAME_EDGE, np.rint(edges), edges)
