"""What the compiled code does to a patch after sampling, each in one pass and without the GIL."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roicrop.geometry.arrays import Bools
from roicrop.kernels.cpu import instruction_set
from roicrop.runtime.native import native

Bounds = tuple[float, float]


class Moments(NamedTuple):
    """Of `size` values. `std` is the population's, as NumPy's is by default."""

    size: int
    least: float
    greatest: float
    mean: float
    std: float


def moments(
    values: NDArray[np.float32],
    bounds: Bounds | None,
    *,
    among: Bools | None = None,
    zeros: bool = True,
    negatives: bool = True,
) -> Moments | None:
    """Clip the values that count, and describe those that are then finite, if there are any."""
    low, high = _in_float32(bounds)
    found = Moments(
        *native.moments(
            values=np.ascontiguousarray(values),
            among=None if among is None else np.ascontiguousarray(among),
            zeros=zeros,
            negatives=negatives,
            low=low,
            high=high,
            isa=instruction_set(),
        )
    )
    return found if found.size else None


def rescale(
    values_zyx: NDArray[np.float32], bounds: Bounds | None, offset: float, scale: float, to: Bounds
) -> None:
    """Clip in place, and map `offset` and `offset + scale` to the two ends of `to`."""
    low, high = _in_float32(bounds)
    native.rescale(
        values=values_zyx,
        low=low,
        high=high,
        offset=offset,
        scale=scale,
        start=to[0],
        span=to[1] - to[0],
        isa=instruction_set(),
    )


def _in_float32(bounds: Bounds | None) -> list[float]:
    with np.errstate(over="ignore"):
        ends: list[float] = np.array(bounds or (-np.inf, np.inf), np.float32).tolist()
    return ends


def rounded(values: NDArray[np.float32], dtype: np.dtype[Any]) -> tuple[NDArray[Any], bool, bool]:
    """Return the values as integers, whether a NaN became 0, and whether any was saturated."""
    out = np.empty(values.shape, dtype)
    return out, *native.round_to_integers(values=values, out=out, isa=instruction_set())


def as_xyz(patch_czyx: NDArray[Any]) -> NDArray[Any]:
    """Return a C-ordered copy indexed [x, y, z], after the channel if there are several."""
    channels, *sides_zyx = patch_czyx.shape
    out = np.empty((channels, *sides_zyx[::-1]), patch_czyx.dtype)
    for channel, target in zip(np.ascontiguousarray(patch_czyx), out, strict=True):
        native.reverse_axes(patch=channel, out=target)
    return out[0] if channels == 1 else out
