"""What happens to a patch's values after sampling: clip, normalize, and change type."""

from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from roicrop.geometry.arrays import Bools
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


# By image name, one for each channel. Only the images under `--stats volume` are there.
Scalings = dict[str, list[Scaling]]


class Sampled(NamedTuple):
    """Some channels of one image of a patch, before they are finished."""

    options: ImageOptions
    values_czyx: NDArray[np.float32]
    # One for each channel, if they come from the whole volume's statistics.
    of_volume: list[Scaling] | None
    # The voxels with a sample in the volume. None if that is all of them, or no statistics ask.
    reached: Bools | None


class IncludedVoxels(Protocol):
    """The voxels that count, of a patch or a volume. A channel that has none answers None."""

    @property
    def channels(self) -> int: ...

    def percentiles(self, percents: list[float]) -> list[list[float] | None]: ...

    def moments(self, bounds: list[Bounds | None]) -> list[Moments | None]:
        """Take them after clipping each channel to its bounds."""
        ...


def scalings_of(options: ImageOptions, voxels: IncludedVoxels) -> list[Scaling]:
    """Return one for each channel. The voxels are looked at only if the options need them."""
    percentiles: list[list[float] | None] = [[]] * voxels.channels
    if options.percents:
        percentiles = voxels.percentiles(options.percents)
    bounds = [_bounds(options.clip_ends, found) for found in percentiles]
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
    parts: list[Sampled], mask_czyx: NDArray[Any] | None
) -> list[tuple[NDArray[Any], list[str]]]:
    """Return each part of one patch finished, with its warnings. Its values may change in place.

    There are several only under `--joint-stats`, where they share their options for values.
    """
    options, labelled = parts[0].options, None
    if options.stats_of is StatsOf.MASK and mask_czyx is not None:
        labelled = np.asarray(mask_czyx.any(axis=0))
    if parts[0].of_volume:
        scalings = [part.of_volume or [] for part in parts]
    elif options.needs_statistics:
        scalings = _by_own_statistics(parts, labelled)
    else:
        fixed = _by_options(options, _bounds(options.clip_ends, []))
        scalings = [[fixed] * len(part.values_czyx) for part in parts]
    return [_finished(*pair, labelled) for pair in zip(parts, scalings, strict=True)]


def _by_own_statistics(parts: list[Sampled], labelled: Bools | None) -> list[list[Scaling]]:
    from roicrop.cutting.statistics import JointPatchVoxels, PatchVoxels

    options = parts[0].options
    voxels = [
        PatchVoxels(part.values_czyx, options.stats_of, _both(part.reached, labelled))
        for part in parts
    ]
    if options.joint_with:
        joint = scalings_of(options, JointPatchVoxels(voxels))
        return [joint * own.channels for own in voxels]
    return [scalings_of(options, own) for own in voxels]


def _both(one: Bools | None, other: Bools | None) -> Bools | None:
    return other if one is None else one if other is None else one & other


def _finished(
    part: Sampled, scalings: list[Scaling], labelled: Bools | None
) -> tuple[NDArray[Any], list[str]]:
    options = part.options
    for channel, (bounds, offset, scale, _) in zip(part.values_czyx, scalings, strict=True):
        left_out = _background_of(channel, options, labelled)
        if bounds or options.normalize is not Normalize.NONE:
            rescale(channel, bounds, offset, scale, options.range)
        if left_out is not None:
            channel[left_out] = options.background
    patch, warnings = _as_type(part.values_czyx, np.dtype(options.dtype))
    return patch, [*dict.fromkeys(one.warning for one in scalings if one.warning), *warnings]


def _background_of(
    values: NDArray[np.float32], options: ImageOptions, labelled: Bools | None
) -> Bools | None:
    """Return the voxels that are to get `--background`, if it is given."""
    if options.background is None:
        return None
    if labelled is not None:
        return ~labelled
    left_out: Bools = values <= 0 if options.stats_of is StatsOf.POSITIVE else values == 0
    return left_out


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
