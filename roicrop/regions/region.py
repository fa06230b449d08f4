"""A region, the three forms that it comes in, and what a source of regions offers.

Voxels are kept cut down to their own extent. SciPy is slow to import, so it is loaded only when
they are split into parts.
"""

from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roicrop.frozen import frozen
from roicrop.geometry.arrays import Bools, Floats
from roicrop.geometry.grid import Grid, transform
from roicrop.runtime.workers import Workers
from roicrop.volumes.volume import Header

if TYPE_CHECKING:
    from roicrop.volumes.formats.dicom.records import Series


@frozen(eq=False)
class Voxels:
    """Voxels of a grid. `inside_kji` covers only their extent, which starts at `corner_kji`."""

    inside_kji: Bools
    corner_kji: tuple[int, ...]
    grid: Grid

    @cached_property
    def count(self) -> int:
        return int(np.count_nonzero(self.inside_kji))


class SegFrame:
    """One plane of voxels, with its own place in the patient. It is stored at a bit a voxel."""

    def __init__(self, inside_ji: Bools, origin_mm: Floats, steps_mm: Floats) -> None:
        """`steps_mm` has a voxel's edges in its columns; the third is 0 if none is stated."""
        j, i = (np.flatnonzero(inside_ji.any(axis=axis)).tolist() for axis in (1, 0))
        extent = inside_ji[None, j[0] : j[-1] + 1, i[0] : i[-1] + 1]
        self._bits, self._shape = np.packbits(extent), extent.shape
        self.corner_kji = (0, j[0], i[0])
        self.origin_mm, self.steps_mm = origin_mm, steps_mm

    @property
    def inside_kji(self) -> Bools:
        """The voxels within their extent, which starts at `corner_kji`."""
        return np.unpackbits(self._bits, count=np.prod(self._shape)).reshape(self._shape).view(bool)

    @property
    def corners_mm(self) -> Floats:
        """The (4, 3) centres of the voxels at the extent's corners, starting at `corner_kji`."""
        (_, j, i), (_, height, width) = self.corner_kji, self._shape
        corners = [(x, y) for y in (j, j + height - 1) for x in (i, i + width - 1)]
        corners_mm: Floats = np.array(corners) @ self.steps_mm[:, :2].T + self.origin_mm
        return corners_mm


@frozen(eq=False)
class Region:
    """A numbered part of a patient, given by one of `voxels`, `frames` and `contours_mm`.

    Frames may be in any order, and need not lie on one grid. Each contour is (N, 3), in LPS.
    """

    number: int
    name: str | None = None
    voxels: Voxels | None = None
    frames: list[SegFrame] | None = None
    contours_mm: list[Floats] | None = None
    # If it names one of its own, that overrides those of its set.
    frame_of_reference: str = ""
    # The ContourGeometricType of a contour that is not closed, if it has any such.
    unclosed_type: str = ""
    # True where no closed contour of it has three points, as for a marker or a line.
    nothing_closed: bool = False
    # True for contours of the type CLOSEDPLANAR_XOR, which cancel wherever two overlap.
    overlaps_cancel: bool = False
    # Why it can be neither a box nor part of a mask, where its file leaves its voxels in doubt.
    fault: str = ""

    @property
    def title(self) -> str:
        """What a message calls it."""
        return repr(self.name) if self.name else str(self.number)

    @property
    def is_empty(self) -> bool:
        return not (self.voxels or self.frames or self.contours_mm)

    def count_voxels(self) -> int | None:
        """Return None for contours, which have no voxels of their own."""
        if self.voxels:
            return self.voxels.count
        if self.frames is not None:
            return sum(int(np.count_nonzero(frame.inside_kji)) for frame in self.frames)
        return None


class ReferredScan(NamedTuple):
    """What a SEG or an RTSTRUCT says of the scan that it was drawn on."""

    series_uids: tuple[str, ...] = ()
    frames_of_reference: tuple[str, ...] = ()
    patient_id: str = ""
    # The SOPInstanceUIDs of a few of the images that it refers to.
    image_uids: tuple[str, ...] = ()

    @property
    def scan_uids(self) -> tuple[str, ...]:
        """The UIDs that name its scan: the series', or else those of its images."""
        return self.series_uids or self.image_uids

    def names_other_frame(self, frame: str) -> bool:
        return bool(frame and self.frames_of_reference) and frame not in self.frames_of_reference

    def shares_frame(self, series: "Series") -> bool:
        """A frame counts only within one PatientID, as anonymisers may give everyone the same."""
        in_frame = series.frame_of_reference in self.frames_of_reference
        return in_frame and len(self._patient_ids(series)) == 1

    def names_other_patient(self, series: "Series | None") -> bool:
        """The series' UID counts first, since the two may have been anonymised apart."""
        if series is None or series.uid in self.series_uids:
            return False
        ids = self._patient_ids(series)
        return len(ids) == 2 and all(ids)

    def _patient_ids(self, series: "Series") -> set[str]:
        return {series.patient_id.strip().casefold(), self.patient_id.casefold()}


@frozen(eq=False)
class RegionSet:
    """The regions of one source, and what it says of the volume that they were drawn on."""

    preset: str
    title: str
    # Where there is a `header` they are made one at a time, to save memory, and only once.
    regions: Iterable[Region]
    # Set where the source is itself a volume, so that every region has `voxels` on its grid.
    header: Header | None = None
    referred: ReferredScan = ReferredScan()
    # (N, 3), where the regions have `frames`: the origins of all of them, and of empty ones too.
    frame_origins_mm: Floats | None = None
    # Likewise, the columns and rows of a whole frame.
    frame_size: tuple[int, int] | None = None
    warnings: tuple[str, ...] = ()
    # True where the numbers are all that the format needs, so that `--label-names` can name them.
    is_label_map: bool = False


@frozen
class RegionSource:
    """A reader of regions. Each module in `sources` has one, named SOURCE."""

    recognizes: Callable[[Path], bool]
    # Returns None for a file that turns out to hold no regions, such as a DICOM image.
    read: Callable[[Path, Workers], RegionSet | None]


def extent_of(values_kji: NDArray[Any]) -> tuple[slice, slice, slice] | None:
    """Return the least part of the array that holds all but its zeros, or None if it has none."""
    slices = np.flatnonzero(values_kji.any(axis=(1, 2)))
    if not len(slices):
        return None
    k = slice(int(slices[0]), int(slices[-1]) + 1)
    shadow_ji = np.asarray(values_kji[k].any(axis=0))
    j, i = (np.flatnonzero(shadow_ji.any(axis=axis)).tolist() for axis in (1, 0))
    return k, slice(j[0], j[-1] + 1), slice(i[0], i[-1] + 1)


def trimmed(inside_kji: Bools, corner_kji: tuple[int, ...], grid: Grid) -> Voxels | None:
    """Return the voxels of an array that starts at `corner_kji`, or None if it has none."""
    extent = extent_of(inside_kji)
    if extent is None:
        return None
    part = inside_kji[extent]
    corner = tuple(at + side.start for at, side in zip(corner_kji, extent, strict=True))
    # A view would keep the whole array in memory.
    return Voxels(part if part.size == inside_kji.size else part.copy(), corner, grid)


def on_own_grid(voxels: Voxels) -> tuple[Bools, Grid]:
    """Return the extent as a volume that samples as the whole grid would.

    It has a rim of background for its border to fade into, except at the grid's own faces.
    """
    grid, start = voxels.grid, np.array(voxels.corner_kji)
    before = np.minimum(start, 1)
    after = np.minimum(grid.shape[::-1] - start - voxels.inside_kji.shape, 1)
    inside = np.ascontiguousarray(np.pad(voxels.inside_kji, np.column_stack([before, after])))
    first_ijk = (start - before)[::-1]
    corner = grid.coordinates(first_ijk.astype(np.float64))
    to_world = grid.voxel_to_world.copy()
    to_world[:3, 3] = transform(grid.voxel_to_world, corner)
    depth, height, width = inside.shape
    positions = grid.slice_positions
    if positions is not None:
        positions = positions[first_ijk[2] :][:depth] - corner[2]
    return inside, Grid((width, height, depth), to_world, positions)


def numbered_parts(
    numbers_kji: NDArray[Any], corner_kji: tuple[int, ...], grid: Grid
) -> Iterator[tuple[int, Voxels]]:
    """Yield each number above 0 and its voxels, from an array that starts at `corner_kji`."""
    from scipy import ndimage

    for number, extent in enumerate(ndimage.find_objects(numbers_kji), 1):
        if extent is not None:
            corner = tuple(at + side.start for at, side in zip(corner_kji, extent, strict=True))
            yield number, Voxels(numbers_kji[extent] == number, corner, grid)


def connected_parts(region: Region) -> Iterator[Region]:
    """Split a region that has `voxels`. Two that touch, even at a corner, are connected."""
    from scipy import ndimage

    assert region.voxels
    numbers, _ = ndimage.label(region.voxels.inside_kji, np.ones((3, 3, 3)))
    for _, part in numbered_parts(numbers, region.voxels.corner_kji, region.voxels.grid):
        yield replace(region, voxels=part)
