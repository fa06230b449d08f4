"""What happens to a patch's values after sampling: clip, normalize, and change type."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roicrop.cutting.statistics import Voxels
from roicrop.kernels.values import Bounds, Moments, rescale, rounded
from roicrop.options.image_options import ImageOptions, StatsOf
from roicrop.options.value_parsers import Clip, Normalize, Percentile

# Sampling a constant leaves this much rounding, which normalizing must not blow up to 0..1.
CONSTANT = 1e-6


class Scaling(NamedTuple):
    """One channel's values are clipped to `bounds`, and then become (value - offset) / scale."""

    bounds: Bounds | None
    offset: float = 0
    scale: float = 1
    warning: str = ""


def scalings_of(options: ImageOptions, voxels: Voxels) -> list[Scaling]:
    """Return one for each channel. The voxels are looked at only if the options need them."""
    percentiles: list[list[float] | None] = [[]] * voxels.channels
    if options.percents:
        percentiles = voxels.percentiles(options.percents)
    bounds = [_bounds(options.clip, found) for found in percentiles]
    if options.needs_moments:
        moments = voxels.moments(bounds)
        return [_by_moments(options, *pair) for pair in zip(bounds, moments, strict=True)]
    return [_by_options(options, own) for own in bounds]


def _bounds(clip: Clip | None, percentiles: list[float] | None) -> Bounds | None:
    if clip is None or percentiles is None:
        return None
    # In the patch's own type, so that minmax takes the clipped values to exactly its ends.
    found = iter(np.array(percentiles, np.float32).tolist())
    low, high = (next(found) if isinstance(end, Percentile) else end for end in clip)
    if low > high:  # a percentile has passed the other end, which is fixed and so holds
        low = high = high if isinstance(clip[0], Percentile) else low
    return low, high


def _by_options(options: ImageOptions, bounds: Bounds | None) -> Scaling:
    if options.percents and bounds is None:
        return _without_voxels(options, bounds)
    if isinstance(options.normalize, tuple):
        return Scaling(bounds, *options.normalize)
    if options.normalize is Normalize.NONE or bounds is None:
        return Scaling(bounds)
    low, high = bounds
    return Scaling(bounds, low, np.inf if options.percents and _same(low, high) else high - low)


def _by_moments(options: ImageOptions, bounds: Bounds | None, moments: Moments | None) -> Scaling:
    if moments is None:
        return _without_voxels(options, bounds)
    if _same(moments.least, moments.greatest):
        return Scaling(bounds, moments.least, np.inf)
    if options.normalize is Normalize.MINMAX:
        return Scaling(bounds, moments.least, moments.greatest - moments.least)
    return Scaling(bounds, moments.mean, moments.std)


def _without_voxels(options: ImageOptions, bounds: Bounds | None) -> Scaling:
    if options.stats_of is StatsOf.ALL:  # there is nothing but NaN and fill
        return Scaling(bounds, *(options.normalize if isinstance(options.normalize, tuple) else ()))
    found = f"no voxel of the {options.stats} counts for --stats-of {options.stats_of}"
    if options.normalize is Normalize.NONE:
        return Scaling(bounds, warning=f"{found}, so it was not clipped")
    if isinstance(options.normalize, tuple):
        return Scaling(bounds, *options.normalize, warning=f"{found}, so it was not clipped")
    # Raw values among normalized ones would do more harm than a blank.
    return Scaling(bounds, 0, np.inf, f"{found}, so the patch is blank")


def _same(low: float, high: float) -> bool:
    return high - low <= CONSTANT * max(abs(low), abs(high))


def finish_values(
    patch_czyx: NDArray[np.float32], options: ImageOptions, scalings: list[Scaling]
) -> tuple[NDArray[Any], list[str]]:
    """Return the finished patch and its warnings. The argument may be overwritten."""
    for channel, (bounds, offset, scale, _) in zip(patch_czyx, scalings, strict=True):
        if bounds or options.normalize is not Normalize.NONE:
            rescale(channel, bounds, offset, scale, options.range)
    patch, warnings = _as_type(patch_czyx, np.dtype(options.dtype))
    return patch, [*dict.fromkeys(one.warning for one in scalings if one.warning), *warnings]


def _as_type(patch: NDArray[np.float32], dtype: np.dtype[Any]) -> tuple[NDArray[Any], list[str]]:
    if dtype == patch.dtype:
        return patch, []
    if dtype.kind == "f":
        high = float(np.finfo(dtype).max)
        low, missing, beyond = -high, False, bool((np.abs(patch) > high).any())
        patch = (patch.clip(low, high, out=patch) if beyond else patch).astype(dtype)
    else:
        low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
        patch, missing, beyond = rounded(patch, dtype)
    warnings = [f"NaN became 0 in {dtype}"] if missing else []
    if beyond:
        warnings.append(f"values beyond the range of {dtype}, {low:g} to {high:g}, were saturated")
    return patch, warnings
