"""What every kernel takes: a slab of voxels, and a batch of boxes to sample from it."""

from dataclasses import KW_ONLY, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roicrop.frozen import frozen
from roicrop.geometry.arrays import Floats, Ints
from roicrop.geometry.grid import slice_index
from roicrop.kernels.interp import Interp as Interp
from roicrop.runtime.native import native

# A sample this close to a voxel's centre, a face or a tie, in voxels, is taken to lie on it.
SNAP = 1e-6

# Two labels whose shares of a patch voxel are this close have tied.
LABEL_TIE = 1e-5

# The types that the compiled kernels read in place.
STORED_TYPES = tuple(np.dtype(code) for code in ("u1", "i1", "u2", "i2", "u4", "i4", "f4", "f8"))
_TAPS = {Interp.LABEL: 0, Interp.NEAREST: 1, Interp.LINEAR: 2, Interp.CUBIC: 4}


@frozen(eq=False)
class Cutout:
    """The same rows and columns of several consecutive slices.

    `areas` may narrow it slice by slice. It is (slices, 4): the first row, the row after the last,
    and the same of the columns.
    """

    slices: range
    rows: range
    columns: range
    areas: Ints | None = None

    @property
    def shape_zyx(self) -> tuple[int, int, int]:
        return len(self.slices), len(self.rows), len(self.columns)


@frozen(eq=False)
class Slab:
    """A cutout of a volume that is `depth` slices deep, in its stored type.

    The kernels take boxes in the whole volume's coordinates, and refuse one that reads beyond the
    cutout.
    """

    voxels_czyx: NDArray[Any]
    first_slice: int
    depth: int
    slice_positions: Floats | None = None
    slope: float = 1.0
    intercept: float = 0.0
    _: KW_ONLY
    first_row: int = 0
    first_column: int = 0
    # The width and height of the volume's slices. None if the slab holds them whole.
    slice_shape: tuple[int, int] | None = None
    areas: Ints | None = None  # as in `Cutout`

    @property
    def volume_shape(self) -> tuple[int, int, int]:
        width, height = self.slice_shape or (len(self.columns), len(self.rows))
        return width, height, self.depth

    @property
    def slices(self) -> range:
        return range(self.first_slice, self.first_slice + self.voxels_czyx.shape[1])

    @property
    def rows(self) -> range:
        return range(self.first_row, self.first_row + self.voxels_czyx.shape[2])

    @property
    def columns(self) -> range:
        return range(self.first_column, self.first_column + self.voxels_czyx.shape[3])

    def part(self, cutout: Cutout) -> "Slab":
        """Return a view of the cutout, which the slab must hold."""
        z = _within(cutout.slices, self.slices)
        y, x = _within(cutout.rows, self.rows), _within(cutout.columns, self.columns)
        return replace(
            self,
            voxels_czyx=self.voxels_czyx[:, z, y, x],
            first_slice=cutout.slices.start,
            first_row=cutout.rows.start,
            first_column=cutout.columns.start,
            slice_shape=self.volume_shape[:2],
            areas=None if self.areas is None else self.areas[z],
        )

    def real(self, index: Any = ..., dtype: type[np.floating[Any]] = np.float64) -> NDArray[Any]:
        """Return the real values of `voxels_czyx[index]`, worked out in this type."""
        with np.errstate(over="ignore", invalid="ignore"):
            values: NDArray[Any] = self.voxels_czyx[index].astype(dtype)
            values *= dtype(self.slope)
            values += dtype(self.intercept)
        return values


def _within(wanted: range, held: range) -> slice:
    if wanted.start < held.start or wanted.stop > held.stop:
        raise ValueError("a box reads voxels that the slab does not hold")
    return slice(wanted.start - held.start, wanted.stop - held.start)


@frozen(eq=False)
class Batch:
    """N patches of one `size` (x, y, z).

    `patch_to_voxel` is (N, 4, 4) and maps patch indices to voxel coordinates. `samples` is (N, 3),
    along each axis of a patch voxel. A `fill` of None extends the volume's edge voxels outward.
    """

    patch_to_voxel: Floats
    samples: Ints
    size: tuple[int, int, int]
    interp: Interp = Interp.LINEAR
    fill: float | None = 0.0


def snapped_to_mask(
    patch_to_voxel: Floats,
    size: Ints,
    samples: Ints,
    *,
    shape: tuple[int, int, int],
    slice_positions: Floats | None,
) -> tuple[Floats, Ints]:
    """Return the matrices and samples by which the kernels will cut a mask of this shape."""
    patch_to_voxel = np.array(patch_to_voxel, np.float64, order="C")
    samples = np.array(samples, np.int64, order="C")
    sizes = np.empty_like(samples)
    sizes[:] = size
    native.snap_to_mask(
        patch_to_voxel=patch_to_voxel,
        samples=samples,
        sizes=sizes,
        shape=shape,
        slice_positions=slice_positions,
    )
    return patch_to_voxel, samples


def slices_read(
    patch_to_voxel: Floats,
    size: Ints,
    samples: Ints,
    *,
    interp: Interp,
    depth: int,
    slice_positions: Floats | None,
) -> Ints:
    """Return (N, 2): the first slice that each box reads, and the one after its last."""
    if interp.is_for_masks:
        patch_to_voxel, samples = snapped_to_mask(
            patch_to_voxel, size, samples, shape=(1, 1, depth), slice_positions=slice_positions
        )
    steps = patch_to_voxel[:, 2, :3]
    middle = patch_to_voxel[:, 2, 3] + (steps * (size - 1) / 2).sum(axis=1)
    reach = (np.abs(steps) * (size - 1 / samples) / 2).sum(axis=1)
    # Half the kernels' tolerance, so that rounding errs towards one slice too many.
    slacks = {Interp.NEAREST: 2 * SNAP - 0.5, Interp.CUBIC: 1 - SNAP / 2}
    slack = slacks.get(interp.kernel, -SNAP / 2)
    ends = slice_index(middle[:, None] + reach[:, None] * (-1, 1), slice_positions)
    ends = ends.clip(0, depth - 1)
    ends[:, 0], ends[:, 1] = np.floor(ends[:, 0] - slack), np.ceil(ends[:, 1] + slack)
    spans: Ints = ends.clip(0, depth - 1).astype(np.int64) + np.array([0, 1])
    return spans


def needed_part(slab: Slab, batch: Batch) -> Slab:
    """Return a view of the slab's slices from the first that any box reads to the last."""
    spans = slices_read(
        batch.patch_to_voxel,
        np.array(batch.size),
        batch.samples,
        interp=batch.interp,
        depth=slab.depth,
        slice_positions=slab.slice_positions,
    )
    return slab.part(Cutout(range(spans[:, 0].min(), spans[:, 1].max()), slab.rows, slab.columns))


def empty_patches(slab: Slab, batch: Batch) -> NDArray[np.float32]:
    """Return room for the patches, indexed [box, channel, z, y, x]."""
    return np.empty((len(batch.samples), len(slab.voxels_czyx), *batch.size[::-1]), np.float32)


def request(slab: Slab, batch: Batch) -> native.Request:
    """Return the batch as the extension takes it, to sample on the CPU or to plan for a GPU.

    Raises ValueError if a box reads voxels that the slab does not hold.
    """
    return native.request(
        voxels=np.require(slab.voxels_czyx, requirements="A"),
        first=(slab.first_column, slab.first_row, slab.first_slice),
        shape=slab.volume_shape,
        areas=slab.areas,
        slice_positions=slab.slice_positions,
        slope=slab.slope,
        intercept=slab.intercept,
        patch_to_voxel=batch.patch_to_voxel,
        samples=batch.samples,
        size=batch.size,
        taps=_TAPS[batch.interp.kernel],
        is_mask=batch.interp.is_for_masks,
        fill=batch.fill,
    )
