"""One box in its volume: where to look, and what each view then holds."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from roicrop.boxes.box_table import Shape
from roicrop.commands.check.pictures import views
from roicrop.commands.check.pictures.views import PIXELS, Plane, View
from roicrop.commands.check.pictures.windows import Window, ct_window, spanning
from roicrop.cutting.held_volume import HeldVolume
from roicrop.geometry.arrays import Bools, Floats
from roicrop.geometry.axes import unit_columns
from roicrop.geometry.grid import Grid, transform
from roicrop.kernels.batch import Interp, Slab
from roicrop.volumes.volume import Header

if TYPE_CHECKING:
    from roicrop.planning.against.other_boxes import OtherBoxes

SCAN_INTERP = Interp.CUBIC

# A view shows enough of the anatomy around a box to tell where it is.
_BOX_WIDTHS = 2.2
_MIN_WIDTH_MM = 150


@dataclass(frozen=True, eq=False)
class Scene:
    """A box to draw. `patch` is its patch's grid, and None if it lies outside the volume.

    A negative has only a patch, and `Shape.NONE`.
    """

    header: Header
    shape: Shape
    flat: bool
    center_mm: Floats
    edges_mm: Floats
    patch: Grid | None
    flips: Bools  # the patch's axes that `--flip` mirrored
    against: "OtherBoxes | None" = None
    match: str = ""  # an id among those

    @cached_property
    def planes(self) -> list[Plane]:
        grid = self.header.grid
        box = views.corners_of(self.center_mm, self.edges_mm)
        volume = views.corners_of(*views.bounds_of(grid))
        # A 2D box has no thickness to show in any plane but its own slice's.
        axes = grid.axes if self.flat or grid.shape[2] == 1 else None
        if self.patch is None:
            found = _overview(volume, box, axes)
        else:
            center, edges = self._subject
            subject, patch = (
                views.corners_of(center, edges),
                views.corners_of(*views.bounds_of(self.patch)),
            )
            subject_mm, volume_mm = (np.ptp(c, axis=0).max() for c in (subject, volume))
            context = min(max(_BOX_WIDTHS * subject_mm, _MIN_WIDTH_MM), volume_mm)
            both_mm = 2 * np.abs(np.vstack([subject, patch]) - center).max()
            found = views.planes(center, max(context, 1.25 * both_mm), axes)
        return [views.facing(found, grid.axes[:, 2])] if grid.shape[2] == 1 else found

    @cached_property
    def _subject(self) -> tuple[Floats, Floats]:
        """The centre and edges of what is looked at: the box, unless its patch lies elsewhere."""
        if self.patch is not None:
            low, high = self.patch.faces
            at = transform(self.patch.world_to_voxel, self.center_mm)
            if self.shape is Shape.NONE or not ((low < at) & (at < high)).all():
                return views.bounds_of(self.patch)
        return self.center_mm, self.edges_mm

    def scan_views(
        self, scan: HeldVolume, mask: HeldVolume | None, window: Window | None, *, is_ct: bool
    ) -> tuple[list[View], Window]:
        sampled = [plane.sample(scan, SCAN_INTERP) for plane in self.planes]
        if window is None and is_ct:
            # The window is chosen by the tissue in the box and close around it.
            share = np.abs(self._subject[1]).sum(axis=1).max() / self.planes[0].width_mm
            edge = int(PIXELS * (1 - np.clip(1.5 * share, 0.2, 1)) / 2) if self.patch else 0
            near = (slice(edge, PIXELS - edge),) * 2
            window = ct_window(np.concatenate([v[near][within[near]] for v, within in sampled]))
        window = window or spanning(np.concatenate([v[within] for v, within in sampled]))

        found = []
        for plane, (values, within) in zip(self.planes, sampled, strict=True):
            view = self._view(plane, window.gray(values), within)
            if mask:
                view.labels = _labels(plane, mask, Interp.LABEL)
            self._outline(view, plane)
            for id_, line in _outlines(self.against, plane) if self.against else ():
                view.against.append(line)
                view.match += [line] if id_ == self.match else []
            found.append(view)
        return found, window

    def patch_views(
        self, patch_czyx: NDArray[Any], mask_czyx: NDArray[Any] | None, window: Window
    ) -> list[View]:
        """Show the patch's own voxels, unsmoothed, on the middle plane across each of its axes."""
        grid = self.patch
        assert grid is not None
        header = Header("patch", grid, 1, np.dtype(np.float32))

        def held(array_czyx: NDArray[Any]) -> HeldVolume:
            return HeldVolume(header, [Slab(array_czyx[:1].astype(np.float32), 0, grid.shape[2])])

        center, edges = views.bounds_of(grid)
        flat, axes = self.flat or grid.shape[2] == 1, unit_columns(edges)
        width_mm = float(np.linalg.norm(edges, axis=0)[: 2 if flat else 3].max())
        upright = views.planes(center, width_mm, axes)
        planes = [plane.mirrored_along(axes[:, self.flips]) for plane in upright]
        patch, mask = held(patch_czyx), None if mask_czyx is None else held(mask_czyx)
        found = []
        for plane in [views.facing(planes, grid.axes[:, 2])] if flat else planes:
            values, within = plane.sample(patch, Interp.NEAREST)
            view = self._view(plane, window.gray(values), within)
            view.title = f"patch, {view.title}" if view.letters else "patch"
            view.labels = _labels(plane, mask, Interp.NEAREST) if mask else None
            found.append(view)
        return found

    def _view(self, plane: Plane, gray: NDArray[np.uint8], within: NDArray[np.bool_]) -> View:
        if self.header.oriented and self.header.placed:
            return View(plane.name, plane.letters, plane.width_mm, gray, within)
        return View("no orientation", "", plane.width_mm, gray, within)

    def _outline(self, view: View, plane: Plane) -> None:
        center, edges = self.center_mm, self.edges_mm
        if self.patch is None:
            small = np.abs(edges).sum(axis=1).max() < 0.04 * plane.width_mm
            view.missed = views.wireframe(plane, center, edges)
            if small:
                view.missed += views.crosshair(plane, center)
            return
        across_slice = self.flat and abs(plane.axes[:, 2] @ self.header.grid.axes[:, 2]) < 0.5
        if self.shape is Shape.SPHERE and not across_slice:
            view.box = views.circle(plane, center, float(np.linalg.norm(edges[:, 0])))
        elif self.shape is not Shape.NONE:
            view.box = views.section(plane, center, edges)
        drawn = view.box
        if self.shape is Shape.POINT:
            view.box = [*view.box, *views.crosshair(plane, center)]
        patch = views.section(plane, *views.bounds_of(self.patch))
        if not (drawn and patch and _coincide(drawn[0], patch[0])):
            view.patch = patch


def _outlines(others: "OtherBoxes", plane: Plane) -> Iterator[tuple[str, Floats]]:
    """Yield the lines in which a plane cuts the boxes of `--against`, each after its box's id."""
    boxes, shapes = others.placed, others.rows.shape
    at = plane.locate(boxes.center_mm) - [0.5, 0.5, 0]
    reach = np.abs(plane.axes.T @ boxes.edges_mm).sum(axis=2) / 2 / plane.width_mm
    # A point shows on a plane that passes within a voxel of it.
    slack = [0.5, 0.5, others.grid.spacing_mm.max() / plane.width_mm]
    across_slices = abs(plane.axes[:, 2] @ others.grid.axes[:, 2]) < 0.5
    for n in np.flatnonzero((np.abs(at) <= reach + slack).all(axis=1)).tolist():
        center, edges = boxes.center_mm[n], boxes.edges_mm[n]
        if not edges[:, 0].any():
            lines = views.crosshair(plane, center)
        elif shapes[n] == Shape.SPHERE and not (boxes.flat[n] and across_slices):
            is_off_slice = boxes.flat[n] and abs(at[n, 2]) > reach[n, 2]
            diameter_mm = float(np.linalg.norm(edges[:, 0]))
            lines = [] if is_off_slice else views.circle(plane, center, diameter_mm)
        else:
            lines = views.section(plane, center, edges)
        yield from ((others.ids[n], line) for line in lines)


def _labels(plane: Plane, mask: HeldVolume, interp: Interp) -> NDArray[Any]:
    labels, within = plane.sample(mask, interp)
    # Only the borders are drawn, so small numbers that tell labels apart will do.
    values, codes = np.unique(np.where(within, labels, 0), return_inverse=True)
    return codes.reshape(labels.shape).astype(np.min_scalar_type(len(values)))


def _coincide(line: Floats, other: Floats) -> bool:
    gaps = np.linalg.norm(line[:, None] - other[None], axis=2)
    return bool(max(gaps.min(axis=0).max(), gaps.min(axis=1).max()) < 1 / PIXELS)


def _overview(volume: Floats, box: Floats, axes: Floats | None) -> list[Plane]:
    """Return planes through the middle of the volume that are wide enough to show the box too."""
    both, middle = np.vstack([volume, box]), volume.mean(axis=0)
    between = (both.min(axis=0) + both.max(axis=0)) / 2
    found = []
    for plane in views.planes(between, 1.2 * float(np.ptp(both, axis=0).max()), axes):
        across = plane.axes[:, 2]
        center = between + across * ((middle - between) @ across)
        found.append(Plane(plane.name, center, plane.axes, plane.width_mm))
    return found
