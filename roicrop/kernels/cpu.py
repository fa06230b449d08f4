"""The compiled CPU kernels."""

import os

import numpy as np
from numpy.typing import NDArray

from roicrop.errors import OptionError, RoicropError
from roicrop.kernels.batch import Batch, Interp, Slab, slices_read

INTERFACE_VERSION = 2

_REINSTALL = "Install roicrop again: in a checkout, run `pip install .`"
_TAPS = {Interp.LABEL: 0, Interp.NEAREST: 1, Interp.LINEAR: 2, Interp.CUBIC: 4}

try:
    import roicrop._native as _native
except ImportError as error:
    raise RoicropError(f"roicrop's compiled kernels do not load: {error}.", _REINSTALL) from error
if _native.INTERFACE_VERSION != INTERFACE_VERSION:
    raise RoicropError(f"{_native.__file__} was built from another version.", _REINSTALL)


def instruction_sets() -> list[str]:
    """Return the builds of the kernels that this processor runs, the fastest last."""
    return _native.instruction_sets()


def instruction_set() -> str:
    """Return the build in use: the one that ROICROP_ISA names, or else the fastest."""
    supported = instruction_sets()
    chosen = os.environ.get("ROICROP_ISA") or supported[-1]
    if chosen not in supported:
        raise OptionError(
            f"ROICROP_ISA is {chosen!r}, which this processor does not run.",
            f"Unset it, or choose from {', '.join(supported)}.",
        )
    return chosen


def sample(
    slab: Slab, batch: Batch, *, threads: int = 1, out: NDArray[np.float32] | None = None
) -> NDArray[np.float32]:
    """Return the patches, indexed [box, channel, z, y, x], in `out` if it is given.

    Threads share the boxes, and the parts of a large box. The result does not depend on their
    number.
    """
    spans = slices_read(
        batch.patch_to_voxel,
        np.array(batch.size),
        batch.samples,
        interp=batch.interp,
        depth=slab.depth,
        slice_positions=slab.slice_positions,
    )
    if (spans[:, 0] < slab.slices.start).any() or (spans[:, 1] > slab.slices.stop).any():
        raise ValueError("a box reads slices that the slab does not hold")
    if out is None:
        out = np.empty((len(spans), len(slab.voxels_czyx), *batch.size[::-1]), dtype=np.float32)
    _native.sample(
        voxels=np.require(slab.voxels_czyx, requirements="A"),
        first_slice=slab.first_slice,
        depth=slab.depth,
        slice_positions=slab.slice_positions,
        slope=slab.slope,
        intercept=slab.intercept,
        patch_to_voxel=batch.patch_to_voxel,
        samples=batch.samples,
        taps=_TAPS[batch.interp],
        fill=batch.fill,
        out=out,
        isa=instruction_set(),
        threads=threads,
    )
    return out
