"""`--center centroid` and `--center random`: a point of each row's own region."""

from collections import defaultdict
from functools import partial

import numpy as np

from roicrop.geometry.arrays import Floats, Ints
from roicrop.geometry.grid import transform
from roicrop.options.patch_options import Center
from roicrop.planning.matching import Group
from roicrop.planning.other_images.own_regions import own_regions
from roicrop.planning.plan import Plan
from roicrop.planning.randomness.draws import Keys, Purpose, keys_of, nth_voxels, uniform
from roicrop.regions.region import Voxels
from roicrop.runtime.schedule import Unreadable, each
from roicrop.runtime.threads import WHOLE_VOLUME_THREADS


def centroid_mm(voxels: Voxels) -> Floats:
    """Return the region's centre of mass in LPS. A thicker slice weighs more."""
    inside, grid, (k, j, i) = voxels.inside_kji, voxels.grid, voxels.corner_kji
    by_row, by_column = (np.count_nonzero(inside, axis=axis) for axis in (2, 1))
    along_k = np.zeros((2 * len(inside) + 1, 3))
    along_k[:, 2] = k - 0.5 + np.arange(len(along_k)) / 2  # a face, a slice, a face, ...
    places = grid.coordinates(along_k)[:, 2]
    thickness = np.diff(places[::2])[:, None]
    by_row, by_column = by_row * thickness, by_column * thickness
    center = [
        np.average(i + np.arange(inside.shape[2]), weights=by_column.sum(axis=0)),
        np.average(j + np.arange(inside.shape[1]), weights=by_row.sum(axis=0)),
        np.average(places[1::2], weights=by_row.sum(axis=1)),
    ]
    return transform(grid.voxel_to_world, np.array(center))


def random_voxels_mm(voxels: Voxels, keys: Keys, numbers: Ints) -> Floats:
    """Return (N, 3) in LPS: for each key and copy's number, the centre of one of the voxels."""
    shares = uniform(keys, numbers, Purpose.VOXEL)[:, 0]
    indices = nth_voxels(voxels.inside_kji, shares) + np.array(voxels.corner_kji[::-1], float)
    return transform(voxels.grid.voxel_to_world, voxels.grid.coordinates(indices))


def anchors_of(plan: Plan) -> Floats:
    """Return where each row's patch is centred, and NaN for a row that has no voxels."""
    anchors_mm = np.full((len(plan.table), 3), np.nan)
    jobs = min(plan.options.jobs, WHOLE_VOLUME_THREADS)
    for found in each(plan.matches.groups, partial(_anchors_in, plan), jobs=jobs):
        if not isinstance(found, Unreadable):
            for rows, own_mm in found[1]:
                anchors_mm[rows] = own_mm
    return anchors_mm


def _anchors_in(plan: Plan, group: Group) -> list[tuple[Ints, Floats]]:
    rows_of = defaultdict(list)
    for row, load in own_regions(plan, group, plan.header_of(group)).items():
        rows_of[load].append(row)
    found = []
    for load, own in rows_of.items():
        voxels, rows = load(), np.array(own)
        if voxels is None or not voxels.count:
            continue
        if plan.options.patch.center is Center.CENTROID:
            found.append((rows, centroid_mm(voxels)))
        else:
            found.append((rows, random_voxels_mm(voxels, *_draws_of(plan, rows))))
    return found


def _draws_of(plan: Plan, rows: Ints) -> tuple[Keys, Ints]:
    """A box without copies gets the draw of its first."""
    table = plan.table
    if table.made.draw_key is not None and table.made.copy_number is not None:
        return table.made.draw_key[rows], table.made.copy_number[rows]
    return keys_of(plan.matches.ids[rows], plan.options.more.seed), np.ones(len(rows), np.int64)
