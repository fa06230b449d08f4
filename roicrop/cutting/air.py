"""Telling a CT by the air in it, where its file states no modality."""

import numpy as np

from roicrop.kernels.batch import Slab
from roicrop.planning.sampling import merged_spans
from roicrop.volumes.volume import Header

AIR_HU = -1024.0

# Air and lung lie from -1100 to -800 HU. From there to -500, a CT has only their blurred edges.
_LOWEST_HU, _AIR_BELOW_HU, _EDGE_BELOW_HU = -1100, -800, -500
_SLICES_JUDGED = 4


def judged_slices(header: Header) -> list[int]:
    """Return the slices to look for air in. They are spread out, as the first are often blank."""
    depth = header.grid.shape[2]
    return sorted({n * depth // _SLICES_JUDGED for n in range(_SLICES_JUDGED)})


def with_judged_slices(spans: list[range], header: Header) -> list[range]:
    own = [[span.start, span.stop] for span in spans]
    return merged_spans(np.array(own + [[k, k + 1] for k in judged_slices(header)]))


def looks_like_ct(slabs: list[Slab], header: Header, channel: int = 0) -> bool:
    """Whether the negative values gather at air. `slabs` must hold the judged slices, whole.

    Those of an MR phase image spread evenly, and those of a subtraction thin out from 0.
    """
    below = air = edge = 0
    for k in judged_slices(header):
        slab = next(slab for slab in slabs if k in slab.slices)
        real = slab.real((channel, k - slab.first_slice), np.float32)
        low = real[real < _EDGE_BELOW_HU]
        # A least value that repeats is the padding about the field of view, such as -3024.
        is_least = low == low.min(initial=0)
        low = low[~is_least | (low >= _LOWEST_HU)] if is_least.sum() > 1 else low
        below += len(low[low < _LOWEST_HU])
        air += len(low[(low >= _LOWEST_HU) & (low < _AIR_BELOW_HU)])
        edge += len(low[low >= _AIR_BELOW_HU])
    # A crop may hold only a bubble of gas, which is mostly edge. Nothing in it is below air.
    return air > 4 * below and (3 * air > edge or below == 0)
