"""A factor or an offset on each axis, as between a volume and a resampled or cropped copy."""

from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from roicrop.diagnosis.alternatives import Alternative
from roicrop.diagnosis.pairing import Matched, PairedTrial
from roicrop.geometry.arrays import Floats, Ints
from roicrop.geometry.grid import Grid
from roicrop.options.patch_options import SliceOrder
from roicrop.volumes.volume import Header

Unit = Callable[[Grid], Floats]

# The copies of several volumes may share their factors, their voxels' size, or their shape.
_UNITS: tuple[Unit, ...] = (
    lambda grid: np.ones(3),
    lambda grid: 1 / grid.spacing_mm,
    lambda grid: np.array(grid.shape, float),
)
# Under each reading, the likeliest pairs of a box and a target each give a guess at the factors.
# There are at least 3 guesses, or 60 over the number of boxes: with few boxes each is cheap to try.
_GUESSES, _GUESSES_TIMES_BOXES = 3, 60
# With fewer boxes, the factors cannot be told from a shift.
ENOUGH_FOR_A_SLOPE = 6


@dataclass(frozen=True, eq=False)
class Scale:
    """A volume's factors are `shared` times the `unit` of its grid."""

    shared: Floats
    unit: Unit

    def factors(self, trial: PairedTrial) -> Floats:
        """Return (volumes, 3)."""
        return self.shared * _units(trial, self.unit)

    def applied(self, trial: PairedTrial, reading: Alternative, ends: Floats) -> Floats:
        origins = _origins(trial, reading)[:, None]
        return origins + (ends - origins) * self.factors(trial)[trial.volume_of, None]


def best_guess(
    trial: PairedTrial, reading: Alternative, ends: Floats
) -> tuple[float, Scale] | None:
    """Return the scale that brings the boxes closest to their targets, after its cost."""
    origins = _origins(trial, reading)[trial.box_of]
    boxes, sides = ends[trial.box_of], np.ptp(trial.targets, axis=1)
    with np.errstate(all="ignore"):
        factors = (trial.targets.mean(axis=1) - origins) / (boxes.mean(axis=1) - origins)
        # The factors that put a box's centre on its own target also give it that one's size.
        errors = (np.abs(factors * np.ptp(boxes, axis=1) - sides) * trial.sized + 0.5) / (sides + 1)
        possible = np.flatnonzero(np.isfinite(factors).all(axis=1) & (factors > 0).all(axis=1))
    likeliest = possible[
        np.argsort(errors[possible].mean(axis=1))[
            : max(_GUESSES, _GUESSES_TIMES_BOXES // len(trial))
        ]
    ]
    guesses = [
        Scale(factors[pair] / _units(trial, unit)[trial.volume_of[trial.box_of[pair]]], unit)
        for n, unit in enumerate(_UNITS)
        if n == 0 or np.ptp(_units(trial, unit), axis=0).any()
        for pair in likeliest.tolist()
    ]
    if not guesses:
        return None
    costs = trial.costs(np.array([scale.applied(trial, reading, ends) for scale in guesses]))
    return float(costs.min()), guesses[costs.argmin()]


def refined(
    trial: PairedTrial, reading: Alternative, ends: Floats, scale: Scale, *, any_shift: bool = False
) -> Scale:
    """Fit the factors to the centres of all the boxes that the guess brings near a target.

    With `any_shift`, boxes that are all off by a voxel do not bend the factors.
    """
    matched = trial.matched(scale.applied(trial, reading, ends))
    near = _near(matched)
    boxes = trial.box_of[matched.pairs[near]]
    origins, units = (
        _origins(trial, reading)[boxes],
        _units(trial, scale.unit)[trial.volume_of[boxes]],
    )
    given = (ends[boxes].mean(axis=1) - origins) * units
    wanted = matched.targets[near].mean(axis=1) - origins
    if any_shift and len(boxes) >= ENOUGH_FOR_A_SLOPE:
        varies = np.ptp(wanted, axis=0) > np.abs(wanted).mean(axis=0) / 4
        given, wanted = (own - own.mean(axis=0) * varies for own in (given, wanted))
    with np.errstate(all="ignore"):
        shared = (given * wanted).sum(axis=0) / np.square(given).sum(axis=0)
    return replace(scale, shared=shared) if (shared > 0).all() else scale


def best_offset(trial: PairedTrial, ends: Floats) -> Floats | None:
    """Return the (3,) voxels that, added to every box, bring them closest to their targets."""
    boxes, sides = ends[trial.box_of], np.ptp(trial.targets, axis=1)
    errors = (np.abs(np.ptp(boxes, axis=1) - sides) * trial.sized + 1) / (sides + 1)
    possible = np.flatnonzero(~np.isnan(errors).any(axis=1))
    if not len(possible):
        return None
    likeliest = possible[np.argsort(errors[possible].mean(axis=1))[: 2 * _GUESSES]]
    guesses = (trial.targets - boxes)[likeliest].mean(axis=1)
    guess = guesses[trial.costs(ends + guesses[:, None, None]).argmin()]
    matched = trial.matched(ends + guess)
    if not len(near := _near(matched)):
        return None
    offset: Floats = guess + (matched.targets - matched.boxes)[near].mean(axis=(0, 1))
    return offset


def _near(matched: Matched) -> Ints:
    """Leave out the worst quarter, which may have been matched with the wrong target."""
    return np.flatnonzero(matched.around & (matched.costs <= np.quantile(matched.costs, 0.75)))


def _units(trial: PairedTrial, unit: Unit) -> Floats:
    return np.array([unit(volume.header.grid) for volume in trial.volumes])


def _origins(trial: PairedTrial, reading: Alternative) -> Floats:
    """Return (boxes, 3): the face of the volume that each box counts from."""
    origins = [_origin(volume.header, reading) for volume in trial.volumes]
    return np.array(origins)[trial.volume_of]


def _origin(header: Header, reading: Alternative) -> Floats:
    far = np.array([axis in (reading.reading.mirror or "") for axis in "xyz"])
    order = header.instance_order
    far[2] ^= reading.slice_order is SliceOrder.INSTANCE and order is not None and order[0] > 0
    return np.where(far, header.grid.shape, 0.0)
