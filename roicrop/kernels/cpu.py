"""The compiled CPU kernels."""

import os

import numpy as np
from numpy.typing import NDArray

from roicrop.errors import OptionError
from roicrop.kernels.batch import Batch, Slab, empty_patches, request
from roicrop.runtime.native import native


def instruction_sets() -> list[str]:
    """Return the builds of the kernels that this processor runs, the fastest last."""
    return native.instruction_sets()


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
    if out is None:
        out = empty_patches(slab, batch)
    request(slab, batch).sample(out=out, isa=instruction_set(), threads=threads)
    return out
