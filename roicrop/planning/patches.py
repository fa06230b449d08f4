"""From a box in the patient to the grid of its patch."""

import numpy as np

from roicrop.boxes.box_table import BoxTable, Shape
from roicrop.frozen import frozen
from roicrop.geometry.arrays import Bools, Floats, Ints
from roicrop.geometry.axes import inverses
from roicrop.geometry.grid import Grid
from roicrop.geometry.overlap import fraction_within
from roicrop.options.patch_options import Center, PatchOptions
from roicrop.options.sample_options import SampleOptions
from roicrop.planning import features
from roicrop.planning.frames import Frames, frames_of, kept_inside
from roicrop.planning.placement import Placed


@frozen(eq=False)
class Patches:
    """A grid for each of N boxes."""

    patch_to_world: Floats  # (N, 4, 4), from patch indices to LPS mm
    size: Ints  # (N, 3)
    flat: Bools
    covered: Floats  # the share of the box that the patch holds
    box_in_patch: Floats  # (N, 6): x1 y1 z1 x2 y2 z2 in the patch's edge coordinates

    @classmethod
    def empty(cls, count: int) -> "Patches":
        """Return room for this many."""
        size, flat = np.empty((count, 3), np.int64), np.empty(count, bool)
        return cls(np.empty((count, 4, 4)), size, flat, np.empty(count), np.empty((count, 6)))

    def take(self, rows: Ints | Bools | slice) -> "Patches":
        return Patches(*(column[rows] for column in vars(self).values()))

    @property
    def center_mm(self) -> Floats:
        steps, first = self.patch_to_world[:, :3, :3], self.patch_to_world[:, :3, 3]
        center_mm: Floats = first + np.einsum("nij,nj->ni", steps, (self.size - 1) / 2)
        return center_mm


def plan_patches(
    rows: BoxTable, boxes: Placed, grid: Grid, patch: PatchOptions, more: SampleOptions
) -> Patches:
    """Lay a grid over each box, and mark in `rows` those that fail."""
    return patches_of(final_frames(rows, boxes, grid, patch, more))


def final_frames(
    rows: BoxTable, boxes: Placed, grid: Grid, patch: PatchOptions, more: SampleOptions
) -> Frames:
    """Return where each row's patch lies: at its tile, after its draw, and kept inside."""
    frames = undrawn_frames(rows, boxes, grid, patch, more)
    if rows.made.draw_key is None or rows.made.copy_number is None:
        return kept_inside(frames, grid) if patch.keep_inside else frames
    return features.drawn_frames(rows, frames, grid, patch, more)


def undrawn_frames(
    rows: BoxTable, boxes: Placed, grid: Grid, patch: PatchOptions, more: SampleOptions
) -> Frames:
    """Return the frames that copies are drawn from: each on its box, or at its tile."""
    frames = frames_of(rows, boxes, grid, patch, more)
    if rows.made.anchor_mm is not None and patch.center is not Center.BOX:
        # A marker is its own centre, and so is a negative. A scan without a box needs none.
        rows.fail(
            np.isnan(rows.made.anchor_mm[:, 0]) & ~np.isin(rows.shape, (Shape.POINT, Shape.WHOLE)),
            f"--center {patch.center} needs its region's voxels, but the region holds the centre "
            "of no voxel, or could not be read again.",
        )
    if rows.made.tile_number is not None:
        frames = features.as_tiles(rows, frames, more.overlap, rows.made.tile_number)
    if more.tile or more.slices:
        _fail_undivided(rows, more)
    return frames


def _fail_undivided(rows: BoxTable, more: SampleOptions) -> None:
    """Fail the rows that got no tiles or slices, as their volume was unreadable at the time."""
    undivided = ~rows.flat & more.slices
    if rows.made.tile_number is not None:
        undivided |= rows.made.tile_number == 0
    undivided &= ~rows.is_boxless
    rows.fail(undivided, "Its volume could not be read when the run began. Run it again.")


def patch_to_world(frames: Frames) -> Floats:
    """Return (N, 4, 4), from patch indices to LPS mm."""
    matrices = np.tile(np.eye(4), (len(frames.size), 1, 1))
    matrices[:, :3, :3] = steps = frames.axes * frames.spacing_mm[:, None, :]
    matrices[:, :3, 3] = frames.center_mm - (steps * (frames.size[:, None, :] - 1) / 2).sum(axis=2)
    return matrices


def patches_of(frames: Frames) -> Patches:
    size, spacing_mm = frames.size, frames.spacing_mm
    edges = inverses(frames.axes) @ frames.box_edges_mm
    middle, half = frames.box_middle(), np.abs(edges).sum(axis=2) / spacing_mm / 2
    covered = fraction_within(
        middle, edges / spacing_mm[:, :, None], np.zeros(3), size.astype(float)
    )
    bounds = np.hstack([middle - half, middle + half])
    return Patches(patch_to_world(frames), size, frames.flat, covered, bounds)
