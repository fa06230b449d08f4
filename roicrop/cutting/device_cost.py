"""Estimating what a run's sampling costs on each device, from a few of its volumes."""

from collections import Counter
from functools import partial

import numpy as np

from roicrop.kernels import costs
from roicrop.planning.matching import Group
from roicrop.planning.plan import Plan
from roicrop.planning.sampling import plan_sampling
from roicrop.planning.volume_plan import VolumePlan, plan_volume
from roicrop.runtime.schedule import Unreadable, each

_VOLUMES_TRIED = 8
_BOXES_TRIED = 1024  # in each of them

# Volumes that were planned for the estimate, which the run need not plan again.
Planned = dict[Group, VolumePlan]


def estimate_cost(plan: Plan, groups: list[Group]) -> tuple[costs.Cost, Planned]:
    """A box's cost follows from its volume's header, so a few volumes stand for all."""
    shares = _rows_stood_for(groups)
    found = each(shares, partial(plan_volume, plan), jobs=plan.options.jobs)
    # The rows of an unreadable volume will fail, at no cost.
    planned = dict(pair for pair in found if not isinstance(pair, Unreadable))
    total = costs.Cost()
    for group, volume in planned.items():
        total += _volume_cost(volume, plan.options.patch.samples) * (
            shares[group] / len(group.rows)
        )
    return total, planned


def _rows_stood_for(groups: list[Group]) -> dict[Group, float]:
    """Pick the volumes of evenly spaced rows, and return how many rows each stands for."""
    if len(groups) <= _VOLUMES_TRIED:
        return {group: len(group.rows) for group in groups}
    ends = np.cumsum([len(group.rows) for group in groups])
    step = ends[-1] / _VOLUMES_TRIED
    picked = np.searchsorted(ends, (np.arange(_VOLUMES_TRIED) + 0.5) * step)
    return {groups[n]: times * float(step) for n, times in Counter(picked.tolist()).items()}


def _volume_cost(volume: VolumePlan, samples: int | None) -> costs.Cost:
    total, boxes = costs.Cost(), len(volume.rows)
    if boxes == 0:
        return total
    tried = min(boxes, _BOXES_TRIED)
    patches = volume.patches.take(np.arange(tried) * boxes // tried)
    for image in volume.images:
        grid, interp = image.volume.header.grid, image.options.interp
        sampling = plan_sampling(patches, grid, interp, samples)
        of_tried = costs.sampling_cost(
            interp,
            patches.size.prod(axis=1, dtype=float) * len(image.channels),
            sampling.samples.prod(axis=1, dtype=float),
            sampling.aligned,
            uneven=grid.slice_positions is not None,
        )
        total += of_tried * (boxes / tried) + costs.upload_cost(image.slab_bytes)
    return total
