"""How each box lies on its part of the mask: how much of it the box holds, and with what room."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np

from roicrop.diagnosis.extents import OUTWARD, Paired
from roicrop.diagnosis.labelled import ANY, Labelled
from roicrop.geometry.arrays import Bools, Floats, Ints
from roicrop.geometry.axes import PERPENDICULAR
from roicrop.geometry.grid import Grid, transform
from roicrop.geometry.iou import best_matches
from roicrop.planning.placement import Placed

# A box that holds less of its region than this leaves out too much.
ENOUGH = 0.8
# A box that holds less than this lies within its region, and was hardly drawn around it.
LITTLE = 0.2

_NEAREST_PARTS = 4
# The error of a box's best match is divided by this if the box encloses it, and else multiplied.
_FOR_HOLDING = 3


@dataclass(frozen=True, eq=False)
class Holding:
    """N boxes, each beside its target: a region of the mask, or a connected part of one.

    Lengths are in mm, along the box's own axes and from its centre. Without a target they are NaN.
    """

    region: Ints
    held: Floats  # the share of the target that is in the box
    target_mm: Floats  # (N, 2, 3): the target's low and high ends
    sides_mm: Floats  # (N, 3): the box's, or 0 where it was given none, as across a 2D box
    voxel_mm: Floats  # (N, 3): the volume's

    @classmethod
    def empty(cls, count: int) -> "Holding":
        held, target = np.full(count, np.nan), np.full((count, 2, 3), np.nan)
        return cls(np.full(count, ANY), held, target, np.zeros((count, 3)), np.ones((count, 3)))

    def take(self, rows: Ints | Bools) -> "Holding":
        return Holding(*(getattr(self, name)[rows] for name in self.__dataclass_fields__))

    def put(self, rows: Ints | Bools, other: "Holding") -> None:
        for name in self.__dataclass_fields__:
            getattr(self, name)[rows] = getattr(other, name)

    @cached_property
    def paired(self) -> Paired:
        """The boxes and their targets, in voxels."""
        step = self.voxel_mm[:, None]
        boxes = self.sides_mm[:, None] / 2 * OUTWARD
        return Paired(boxes / step, self.target_mm / step, self.sides_mm > 0)


def holding_of(
    mask: Labelled, boxes: Placed, grid: Grid, rows: Ints, regions: Ints, is_point: Bools
) -> Holding:
    """Measure these `rows` of one volume's boxes. A row whose region is ANY may meet any region.

    The only box of a region stands for all of it. Otherwise a box gets the whole region or the
    connected part of it that it matches best, and a 2D box what its slice has of those.
    """
    found = Holding.empty(len(rows))
    center, axes, flat = boxes.center_mm[rows], boxes.axes[rows], boxes.flat[rows]
    edges = boxes.edges_mm[rows] * ~is_point[:, None, None]
    sides = np.abs(axes.swapaxes(1, 2) @ edges).sum(axis=2)
    found.sides_mm[:] = sides
    found.sides_mm[flat, 2] = 0
    found.voxel_mm[:] = np.abs(axes.swapaxes(1, 2) @ grid.voxel_to_world[:3, :3]).max(axis=2)
    found.region[:], blocks = _targets(mask, grid, center, edges, regions, flat)
    met = np.flatnonzero(found.region != ANY)
    if not len(met):
        return found

    block_center, block_edges = _in_mm(blocks[met], mask.grid)
    middle = np.einsum("nij,ni->nj", axes[met], block_center - center[met])
    reach = np.abs(axes[met].swapaxes(1, 2) @ block_edges).sum(axis=2) / 2
    found.target_mm[met] = middle[:, None] + reach[:, None] * OUTWARD
    steps = np.abs(axes.swapaxes(1, 2) @ mask.grid.voxel_to_world[:3, :3])

    def holds_every_voxel() -> Bools:
        beyond = found.target_mm * OUTWARD - sides[:, None] / 2
        holds: Bools = (beyond < 0.49 * steps.sum(axis=2)[:, None]).all(axis=(1, 2))
        return holds

    # Where the ends do not settle it, the box's share of region tells how much of it that is.
    doubtful = met[~holds_every_voxel()[met] & ~is_point[met]]
    held_mm3 = mask.share(boxes, rows[doubtful], found.region[doubtful])
    held_mm3 *= np.abs(np.linalg.det(edges[doubtful]))
    thickness = np.ptp(found.target_mm[doubtful, :, 2], axis=1) / sides[doubtful, 2]
    held_mm3 *= np.where(flat[doubtful], thickness, 1)
    found.held[doubtful] = (
        held_mm3 / mask.volumes_mm3(found.region[doubtful], blocks[doubtful])
    ).clip(max=1)
    found.held[holds_every_voxel()] = 1

    # At an angle, the corners of a target's block reach further than its voxels do.
    is_slanted = (steps.max(axis=2) < (1 - PERPENDICULAR) * steps.sum(axis=2)).any(axis=1)
    for n in np.flatnonzero(is_slanted & (found.held >= LITTLE)).tolist():
        along = (mask.rim_mm(found.region[n], blocks[n]) - center[n]) @ axes[n]
        ends = np.array([along.min(axis=0), along.max(axis=0)])
        found.target_mm[n] = ends + steps[n].sum(axis=1) / 2 * OUTWARD
    found.held[holds_every_voxel()] = 1
    return found


def _targets(
    mask: Labelled, grid: Grid, center: Floats, edges: Floats, regions: Ints, flat: Bools
) -> tuple[Ints, Ints]:
    """Return each box's region or ANY, and its target's (2, 3) ends in the mask's voxels."""
    met, blocks = np.full(len(regions), ANY), np.zeros((len(regions), 2, 3), np.int64)
    keys = 2 * regions + flat
    order = np.argsort(keys, kind="stable")
    for some in np.split(order, np.flatnonzero(np.diff(keys[order])) + 1) if len(keys) else ():
        number, by_slice = int(regions[some[0]]), bool(flat[some[0]])
        if number != ANY and len(some) == 1 and not by_slice:
            met[some], blocks[some] = number, mask.block_of(number)
            continue
        numbers, parts = mask.parts(grid, number, by_slice=by_slice)
        parts_mm = _in_mm(parts, mask.grid)
        _, best = best_matches(center[some], edges[some], *parts_mm)
        some, best = some[best >= 0], best[best >= 0]
        if len(some) and len(parts) > 1:
            best = _likeliest(mask.grid, center[some], edges[some], parts_mm, best)
        met[some], blocks[some] = numbers[best], parts[best]
    return met, blocks


def _likeliest(
    grid: Grid, center: Floats, edges: Floats, parts_mm: tuple[Floats, Floats], best: Ints
) -> Ints:
    """Return each box's `best` match, or a part in its middle that it is likelier to be around.

    A box with a wide margin around a small organ overlaps a larger neighbour more.
    """
    from scipy.spatial import KDTree

    centers, to_voxels = parts_mm[0], grid.world_to_voxel[:3, :3]
    _, nearest = KDTree(centers).query(center, k=min(_NEAREST_PARTS, len(centers)))
    tried = np.column_stack([best, nearest])
    box, part = (np.abs(to_voxels @ own).sum(axis=2) for own in (edges, parts_mm[1]))
    shift = np.abs((center[:, None] - centers[tried]) @ to_voxels.T)
    room = (box[:, None] - part[tried]) / 2
    is_enclosed = (room - shift > -0.5).all(axis=2)
    # In voxels. A margin adds room but no shift, so the shift counts for more.
    error = (1 + np.linalg.norm(shift, axis=2)) ** 2 * (0.5 + np.linalg.norm(room, axis=2))
    error[:, 1:][~is_enclosed[:, 1:]] = np.inf
    error[:, 0] *= np.where(is_enclosed[:, 0], 1 / _FOR_HOLDING, _FOR_HOLDING)
    found: Ints = tried[np.arange(len(tried)), error.argmin(axis=1)]
    return found


def _in_mm(blocks: Ints, grid: Grid) -> tuple[Floats, Floats]:
    """Return the centres and edges of (N, 2, 3) blocks of voxels."""
    low, high = grid.coordinates(blocks.astype(np.float64) - 0.5).swapaxes(0, 1)
    center = transform(grid.voxel_to_world, (low + high) / 2)
    return center, grid.voxel_to_world[:3, :3] * (high - low)[:, None, :]
