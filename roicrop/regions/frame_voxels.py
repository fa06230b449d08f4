"""A segment's frames as voxels of one grid."""

from typing import NamedTuple
from weakref import WeakKeyDictionary

import numpy as np

from roicrop.geometry.arrays import Floats
from roicrop.geometry.grid import Grid, transform
from roicrop.regions.bounds import on_neighbouring_slices
from roicrop.regions.combining import union
from roicrop.regions.planes import least_step, same_plane_mm
from roicrop.regions.region import RegionSet, SegFrame, Voxels

# In voxels. Positions are written with few decimals.
_SAME_PLACE = 0.05


class _Layout(NamedTuple):
    """The grid that the segments of a set share."""

    grid: Grid
    # The depth of a frame that states none. None where each frame is one of the grid's planes.
    depth_mm: float | None = None


_layouts: WeakKeyDictionary[RegionSet, dict[Grid, _Layout]] = WeakKeyDictionary()


def stack_frames(frames: list[SegFrame], found: RegionSet, volume: Grid) -> Voxels | None:
    grid, depth_mm = _known_layout(found, volume)
    if depth_mm is None:
        return union([_as_plane_of(frame, grid) for frame in frames], grid)
    return union([_on_its_own(frame, depth_mm) for frame in frames], grid)


def grid_of_frames(found: RegionSet, volume: Grid) -> Grid:
    """Return the grid that `stack_frames` puts the segments on."""
    has_frames = any(region.frames for region in found.regions)
    return _known_layout(found, volume).grid if has_frames else volume


def _known_layout(found: RegionSet, volume: Grid) -> _Layout:
    known = _layouts.setdefault(found, {})
    return known.get(volume) or known.setdefault(volume, _layout(found, volume))


def _are_whole(numbers: Floats) -> bool:
    return bool(np.abs(numbers - np.rint(numbers)).max() < _SAME_PLACE)


def _as_plane_of(frame: SegFrame, grid: Grid) -> Voxels:
    """Turn and flip a frame whose pixels are voxels of the grid. It may reach past the grid."""
    turn = np.rint(grid.world_to_voxel[:3, :3] @ frame.steps_mm[:, :2]).astype(int)
    along_row, along_column = np.abs(turn).argmax(axis=0)
    inside = frame.inside_kji[:, :: turn[along_column, 1], :: turn[along_row, 0]]
    axes = [3 - along_row - along_column, along_column, along_row]
    ends = np.rint(grid.indices(frame.corners_mm)).astype(int)
    inside = inside.transpose([axes.index(axis) for axis in (2, 1, 0)])
    return Voxels(inside, tuple(ends.min(axis=0)[::-1].tolist()), grid)


def _on_its_own(frame: SegFrame, depth_mm: float) -> Voxels:
    steps_mm, inside = frame.steps_mm.copy(), frame.inside_kji
    if not steps_mm[:, 2].any():
        steps_mm[:, 2] = _normal(steps_mm) * depth_mm
    affine = _affine(steps_mm, frame.corners_mm[0])
    return Voxels(inside, (0, 0, 0), Grid((inside.shape[2], inside.shape[1], 1), affine))


def _normal(steps_mm: Floats) -> Floats:
    normal: Floats = np.cross(steps_mm[:, 0], steps_mm[:, 1])
    return normal / np.linalg.norm(normal)


def _affine(steps_mm: Floats, origin_mm: Floats) -> Floats:
    return np.vstack([np.column_stack([steps_mm, origin_mm]), [0, 0, 0, 1]])


def _layout(found: RegionSet, volume: Grid) -> _Layout:
    frames = [frame for region in found.regions for frame in region.frames or []]
    corners_mm = np.vstack([frame.corners_mm for frame in frames])
    origins_mm = np.array([frame.origin_mm for frame in frames])
    all_steps_mm = np.array([frame.steps_mm for frame in frames])
    steps_mm = all_steps_mm[0].copy()
    normal = _normal(steps_mm)
    one_voxel_mm = float(1 / np.linalg.norm(volume.world_to_voxel[:3, :3] @ normal))
    stated_mm = float(np.linalg.norm(steps_mm[:, 2]))

    if not np.allclose(all_steps_mm, steps_mm, atol=1e-4):
        # No grid has all these frames as planes, so they are sampled on a fine one.
        edges_mm = np.linalg.norm(all_steps_mm, axis=1)
        axes = np.column_stack([steps_mm[:, :2] / edges_mm[0, :2], normal])
        fine_mm = float(edges_mm[edges_mm > 0].min())
        margin = int(max(edges_mm.max(), one_voxel_mm) / fine_mm) + 1
        return _Layout(_around(corners_mm, axes * fine_mm, origins_mm[0], margin), one_voxel_mm)

    cell = np.abs(volume.world_to_voxel[:3, :3] @ steps_mm)
    indices = volume.indices(corners_mm)
    all_origins_mm = origins_mm if found.frame_origins_mm is None else found.frame_origins_mm
    about_a_voxel = 0.75 < stated_mm / one_voxel_mm < 1.5 or not stated_mm
    on_slices = cell[2, :2].max() < 0.01 and _are_whole(indices[:, 2])
    if on_slices:
        about_a_voxel = about_a_voxel or on_neighbouring_slices(all_origins_mm, volume)
    same_pixels = np.allclose(np.sort(cell[:, :2], axis=0).T, [0, 0, 1], atol=1e-3)
    even = on_slices or volume.slice_positions is None
    if about_a_voxel and same_pixels and even and _are_whole(indices):
        return _Layout(volume)
    if about_a_voxel and on_slices:
        return _Layout(_on_slices_of(volume, steps_mm, origins_mm, corners_mm))
    step_mm = least_step(origins_mm @ normal, same_plane_mm(volume))
    steps_mm[:, 2] = normal * (stated_mm or step_mm or one_voxel_mm)
    return _Layout(_own_slices(steps_mm, origins_mm, corners_mm))


def _around(points_mm: Floats, steps_mm: Floats, origin_mm: Floats, margin: int = 0) -> Grid:
    """Return the least grid that holds the points, of these steps from `origin_mm`."""
    indices = np.rint(np.linalg.solve(steps_mm, (points_mm - origin_mm).T))
    low = indices.min(axis=1) - margin
    width, height, depth = (int(side) for side in indices.max(axis=1) + margin - low + 1)
    return Grid((width, height, depth), _affine(steps_mm, origin_mm + steps_mm @ low))


def _leaning(steps_mm: Floats, origins_mm: Floats) -> Floats:
    """Return the steps with the third one along the origins, if the frames lean as a tilt's do."""
    offsets = np.linalg.solve(steps_mm, (origins_mm - origins_mm[0]).T)
    furthest = offsets[:, np.abs(offsets[2]).argmax()]
    if _are_whole(offsets[:2]) or abs(furthest[2]) < 0.5:
        return steps_mm
    lean = furthest / furthest[2]
    if not _are_whole(offsets[:2] - np.outer(lean[:2], offsets[2])):
        return steps_mm
    return np.column_stack([steps_mm[:, :2], steps_mm @ lean])


def _with_slices(
    steps_mm: Floats, origin_mm: Floats, corners_mm: Floats, positions: Floats
) -> Grid:
    """Return a grid that holds the corners, with slices at these steps from `origin_mm`."""
    indices = np.rint(np.linalg.solve(steps_mm, (corners_mm - origin_mm).T)[:2])
    low = indices.min(axis=1)
    width, height = (int(side) for side in indices.max(axis=1) - low + 1)
    affine = _affine(steps_mm, origin_mm + steps_mm @ [*low, positions[0]])
    positions = positions - positions[0]
    even = np.abs(positions - np.arange(len(positions))).max() < _SAME_PLACE
    return Grid((width, height, len(positions)), affine, None if even else positions)


def _on_slices_of(volume: Grid, steps_mm: Floats, origins_mm: Floats, corners_mm: Floats) -> Grid:
    """Return a grid with the frames' pixels and the volume's slices."""
    steps_mm = np.column_stack([steps_mm[:, :2], volume.voxel_to_world[:3, 2]])
    positions = volume.slice_positions
    if positions is None:
        positions = np.arange(volume.shape[2], dtype=np.float64)
    own_position = transform(volume.world_to_voxel, origins_mm[0])[2]
    steps_mm = _leaning(steps_mm, origins_mm)
    return _with_slices(steps_mm, origins_mm[0], corners_mm, positions - own_position)


def _own_slices(steps_mm: Floats, origins_mm: Floats, corners_mm: Floats) -> Grid:
    """Return a grid with a slice at each frame, and empty ones where frames are missing."""
    steps_mm = _leaning(steps_mm, origins_mm)
    levels = np.sort(np.linalg.solve(steps_mm, (origins_mm - origins_mm[0]).T)[2])
    levels = levels[np.diff(levels, prepend=-np.inf) > _SAME_PLACE]
    if np.diff(levels).min(initial=1) < 0.75:
        # Each segment has planes of its own. A frame goes to the nearest of the first one's.
        return _around(corners_mm, steps_mm, origins_mm[0])
    slices = np.r_[0, np.cumsum(np.rint(np.diff(levels)))]
    positions = np.interp(np.arange(slices[-1] + 1), slices, levels)
    return _with_slices(steps_mm, origins_mm[0], corners_mm, positions)
