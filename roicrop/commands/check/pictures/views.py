"""Square views of a box and of its patch, as a radiologist sees them. Nothing here draws."""

from dataclasses import dataclass, field, replace
from itertools import product
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roicrop.cutting.held_volume import HeldVolume
from roicrop.geometry.arrays import Bools, Floats
from roicrop.geometry.axes import axes_of_code, nearest_order, reordered, signed_towards
from roicrop.geometry.grid import Grid, transform
from roicrop.kernels import cpu
from roicrop.kernels.batch import Batch, Interp
from roicrop.planning.patches import Patches
from roicrop.planning.sampling import Sampling, plan_sampling

PIXELS = 256

# Where a view's columns run, where its rows run, and the way across it. The patient's left is on
# the right, and in the sagittal view the face is on the left.
_DIRECTIONS = {"axial": "LPS", "coronal": "LIP", "sagittal": "PIL"}
_OPPOSITE = str.maketrans("LRPASI", "RLAPIS")

_CORNERS = np.array(list(product((-0.5, 0.5), repeat=3)))
_EDGES = np.array([(a, a | bit) for a in range(8) for bit in (1, 2, 4) if not a & bit])


@dataclass(frozen=True, eq=False)
class Plane:
    """A square in the patient. The columns of `axes` point right, down and across it, in LPS."""

    name: str
    center_mm: Floats
    axes: Floats
    width_mm: float
    mirrored: tuple[bool, ...] = (False, False)  # whether right, and down, are not the usual ways

    @property
    def letters(self) -> str:
        """The patient's directions at the left, right, top and bottom."""
        pairs = [letter.translate(_OPPOSITE) + letter for letter in _DIRECTIONS[self.name][:2]]
        return "".join(p[::-1] if m else p for p, m in zip(pairs, self.mirrored, strict=True))

    def mirrored_along(self, directions: Floats) -> "Plane":
        """Return the plane with those of its axes reversed that lie along these (3, N) ways."""
        flips = np.abs(self.axes.T @ directions).sum(axis=1) > 0.5
        axes = np.where(flips, -self.axes, self.axes)
        return replace(self, axes=axes, mirrored=tuple(flips[:2].tolist()))

    def locate(self, points_mm: Floats) -> Floats:
        """Return (N, 3): across and down the view from 0 to 1, and the height above it."""
        located: Floats = (points_mm - self.center_mm) @ self.axes / self.width_mm + [0.5, 0.5, 0]
        return located

    def sampling(self, grid: Grid, interp: Interp) -> Sampling:
        to_world = np.eye(4)
        to_world[:3, :3] = steps = self.axes * self.width_mm / PIXELS
        to_world[:3, 3] = self.center_mm - steps[:, :2].sum(axis=1) * (PIXELS - 1) / 2
        size, none = np.array([[PIXELS, PIXELS, 1]]), np.zeros(1)
        pixels = Patches(to_world[None], size, np.ones(1, bool), none, none)
        return plan_sampling(pixels, grid, interp, 1 if interp is Interp.LABEL else None)

    def sample(self, volume: HeldVolume, interp: Interp) -> tuple[NDArray[np.float32], Bools]:
        """Return the first channel's [row, column] values, and which pixels are in the volume."""
        grid = volume.header.grid
        sampling = self.sampling(grid, interp)
        # A volume far finer than the view needs no more to look smooth.
        samples = np.minimum(sampling.samples, 4)
        batch = Batch(sampling.patch_to_voxel, samples, (PIXELS, PIXELS, 1), interp, None)
        values = cpu.sample(volume.holding(int(sampling.spans[0, 0])), batch)[0, 0, 0]
        matrix, steps = sampling.patch_to_voxel[0], np.arange(PIXELS)
        within = np.ones((PIXELS, PIXELS), bool)
        for (across, down, _, start), low, high in zip(matrix[:3], *grid.faces, strict=True):
            along = start + across * steps + down * steps[:, None]
            within &= (along >= low) & (along <= high)
        return values, within


def planes(center_mm: Floats, width_mm: float, own_axes: Floats | None = None) -> list[Plane]:
    """Return the three planes through a point: the patient's, or the nearest along `own_axes`."""
    frame = np.eye(3)
    if own_axes is not None:
        order = nearest_order(own_axes[None], frame)
        frame = signed_towards(reordered(own_axes[None], order), frame)[0]
    return [
        Plane(name, center_mm, frame @ axes_of_code(code), width_mm)
        for name, code in _DIRECTIONS.items()
    ]


def facing(some: list[Plane], normal: Floats) -> Plane:
    return max(some, key=lambda plane: abs(float(plane.axes[:, 2] @ normal)))


def bounds_of(grid: Grid) -> tuple[Floats, Floats]:
    """Return a grid's centre, and its edges in columns."""
    low, high = grid.faces
    return transform(grid.voxel_to_world, (low + high) / 2), grid.voxel_to_world[:3, :3] * (
        high - low
    )


def corners_of(center_mm: Floats, edges_mm: Floats) -> Floats:
    corners: Floats = center_mm + _CORNERS @ edges_mm.T
    return corners


def section(plane: Plane, center_mm: Floats, edges_mm: Floats) -> list[Floats]:
    """Return the closed line, if any, in which the plane cuts a box."""
    ends = plane.locate(corners_of(center_mm, edges_mm))[_EDGES]
    first, second = ends[(ends[:, 0, 2] > 0) != (ends[:, 1, 2] > 0)].swapaxes(0, 1)
    if len(first) < 3:
        return []
    points = (first + (second - first) * first[:, 2:] / (first[:, 2:] - second[:, 2:]))[:, :2]
    across, down = (points - points.mean(axis=0)).T
    order = np.argsort(np.arctan2(down, across))
    return [points[[*order, order[0]]]]


def wireframe(plane: Plane, center_mm: Floats, edges_mm: Floats) -> list[Floats]:
    """Return a box's twelve edges, seen through the plane."""
    return list(plane.locate(corners_of(center_mm, edges_mm))[_EDGES][:, :, :2])


def circle(plane: Plane, center_mm: Floats, diameter_mm: float) -> list[Floats]:
    """Return the circle, if any, in which the plane cuts a sphere."""
    (middle,) = plane.locate(center_mm[None])
    squared_radius = (diameter_mm / 2 / plane.width_mm) ** 2 - middle[2] ** 2
    if squared_radius <= 0:
        return []
    angles = np.linspace(0, 2 * np.pi, 73)
    return [middle[:2] + np.column_stack([np.cos(angles), np.sin(angles)]) * squared_radius**0.5]


def crosshair(plane: Plane, center_mm: Floats) -> list[Floats]:
    """Return four ticks that point at a place and leave it clear."""
    middle = plane.locate(center_mm[None])[0, :2]
    ways = np.array([[1, 0], [-1, 0], [0, 1], [0, -1]])
    return [middle + np.outer([0.025, 0.07], way) for way in ways]


@dataclass(eq=False)
class View:
    """A picture's content. Lines are (N, 2) points, across and down from 0 to 1."""

    title: str
    letters: str  # as `Plane.letters`; empty where the volume states no orientation
    width_mm: float
    gray: NDArray[np.uint8]
    within: Bools
    labels: NDArray[Any] | None = None
    box: list[Floats] = field(default_factory=list)
    patch: list[Floats] = field(default_factory=list)
    against: list[Floats] = field(default_factory=list)
    match: list[Floats] = field(default_factory=list)  # the best of those
    missed: list[Floats] = field(default_factory=list)  # a box that lies outside


@dataclass(eq=False)
class Picture:
    """One box: the scan's views of it, and then its patch's."""

    row: int
    scan: list[View]
    patch: list[View]
    window: str
    # The same views of each `--with` image, by its name.
    others: "dict[str, Picture]" = field(default_factory=dict)
