"""Where the copies of a patch can lie, whatever their draws."""

from dataclasses import fields, replace

import numpy as np

from roicrop.frozen import frozen
from roicrop.geometry.arrays import Bools, Floats, Ints
from roicrop.geometry.axes import inverses
from roicrop.geometry.grid import Grid, slice_index, transform
from roicrop.options.patch_options import Center, PatchOptions
from roicrop.options.sample_options import SampleOptions
from roicrop.planning.frames import Frames

# The voxels on each side of a sample that cubic interpolation reads.
_TAPS = 2


@frozen(eq=False)
class Reach:
    """Bounds for the copies of N patches. What is (N, 3) goes by the patch's axes, undrawn."""

    center_mm: Floats
    axes: Floats
    shift_mm: Floats  # (N, 3): how far a copy's centre can move
    half_mm: Floats  # (N, 3): how far a copy can extend from its centre
    radius_mm: Floats  # (N,): the same in any direction
    slack_mm: Floats  # (N,): how far it can move in any direction, besides `shift_mm`

    def take(self, which: Ints) -> "Reach":
        return Reach(*(getattr(self, field.name)[which] for field in fields(self)))

    def coordinates(self, grid: Grid) -> tuple[Floats, Floats]:
        """Return the least and the greatest voxel coordinates of each, both (N, 3)."""
        to_voxel = grid.world_to_voxel[:3, :3]
        per_mm, along_axes = np.linalg.norm(to_voxel, axis=1), np.abs(to_voxel @ self.axes)
        shift = (along_axes * self.shift_mm[:, None, :]).sum(axis=2)
        half = (along_axes * self.half_mm[:, None, :]).sum(axis=2)
        reach = shift + np.minimum(half, self.radius_mm[:, None] * per_mm)
        reach += self.slack_mm[:, None] * per_mm
        center = transform(grid.world_to_voxel, self.center_mm)
        return center - reach, center + reach

    def voxels(self, grid: Grid) -> Ints:
        """Return (N, 2, 3): the first voxel that each can read, and the one after its last."""
        ends = np.stack(self.coordinates(grid), axis=1)
        ends[:, :, 2] = slice_index(ends[:, :, 2], grid.slice_positions)
        # A sample beyond the image is moved to its last voxel, and reads that one's neighbours too.
        last = np.array(grid.shape) - 1
        ends = np.floor(np.clip(ends, 0, last)) + np.array([[1 - _TAPS], [_TAPS]])
        voxels: Ints = np.clip(ends, 0, last).astype(np.int64)
        voxels[:, 1] += 1
        return voxels

    def beyond_mm(self, grid: Grid) -> Floats:
        """Return a bound on the length of the shift that keeps each copy inside the volume."""
        (low, high), (low_face, high_face) = self.coordinates(grid), grid.faces
        voxels = np.maximum(np.maximum(low_face - low, high - high_face), 0)
        steps_mm = np.abs(grid.axes.T @ grid.voxel_to_world[:3, :3])
        length: Floats = np.linalg.norm(voxels @ steps_mm.T, axis=1)
        return length


def reach_of(frames: Frames, grid: Grid, patch: PatchOptions, more: SampleOptions) -> Reach:
    """Bound every copy of the frames. `grid` is their own volume's."""
    reach = _of_draws(frames, more)
    if patch.center is Center.RANDOM:
        # A region's voxels lie in its box, give or take one, and a centre may snap by half of one.
        box_mm = np.abs(inverses(frames.axes) @ frames.box_edges_mm).sum(axis=2)
        slack_mm = reach.slack_mm + 2 * np.linalg.norm(grid.spacing_mm)
        shift_mm = reach.shift_mm + box_mm / 2
        reach = replace(reach, center_mm=frames.box_center_mm, shift_mm=shift_mm, slack_mm=slack_mm)
    if patch.keep_inside:
        reach = replace(reach, slack_mm=reach.slack_mm + reach.beyond_mm(grid))
    return reach


def reach_anywhere(reach: Reach, which: Bools, grid: Grid) -> Reach:
    """Widen the bounds of some patches to those of copies that may lie anywhere in the volume."""
    (low, high), steps_mm = grid.faces, grid.voxel_to_world[:3, :3]
    # A centre that snaps may lie up to a voxel outside.
    edges_mm = inverses(reach.axes) @ (steps_mm * (high - low + 2))
    center_mm = transform(grid.voxel_to_world, (low + high) / 2)
    return replace(
        reach,
        center_mm=np.where(which[:, None], center_mm, reach.center_mm),
        shift_mm=reach.shift_mm + which[:, None] * np.abs(edges_mm).sum(axis=2) / 2,
        # The copies that stay on their box may lie further out.
        slack_mm=reach.slack_mm + which * _outside_mm(reach.center_mm, grid),
    )


def _outside_mm(points_mm: Floats, grid: Grid) -> Floats:
    inside = np.clip(transform(grid.world_to_voxel, points_mm), *grid.faces)
    length: Floats = np.linalg.norm(transform(grid.voxel_to_world, inside) - points_mm, axis=1)
    return length


def _of_draws(frames: Frames, more: SampleOptions) -> Reach:
    half_mm = frames.spacing_mm * frames.size / 2
    if more.scale:
        half_mm = half_mm * np.where(frames.thin, 1, more.scale[1])
    shift_mm = np.tile(np.array(more.jitter or (0, 0, 0), float), (len(half_mm), 1))
    shift_mm[frames.flat, 2] = 0

    # `most[i, j]` is at least abs(R[i, j]) for every rotation R that a copy can draw.
    most = np.eye(3)
    for about, degrees in enumerate(more.rotate or ()):
        a, b = (about + 1) % 3, (about + 2) % 3
        turn = np.eye(3)
        turn[a, b] = turn[b, a] = np.sin(np.radians(min(degrees, 90)))
        most = most @ turn
    # A patch's axes are perpendicular only to within a small cosine.
    radius_mm = 1.01 * np.linalg.norm(half_mm, axis=1)
    return Reach(
        frames.center_mm, frames.axes, shift_mm, half_mm @ most.T, radius_mm, np.zeros(len(half_mm))
    )
