"""Where the centres of random patches may lie: anywhere in a volume, or in a mask's labels."""

from dataclasses import replace

import numpy as np

from roicrop.errors import VolumeError
from roicrop.frozen import frozen
from roicrop.geometry.arrays import Bools, Floats, Ints
from roicrop.geometry.grid import Grid, transform
from roicrop.options.image_options import MAIN, MASK, ImageOptions
from roicrop.options.settings import Taken
from roicrop.planning.images import Mask, open_images
from roicrop.planning.matching import Group, PartnerError
from roicrop.planning.plan import Plan
from roicrop.planning.randomness.draws import Keys, Purpose, nth_voxels, uniform
from roicrop.regions.mask_finder import MaskFinder
from roicrop.volumes.discovery.catalog import Catalog


@frozen(eq=False)
class Within:
    """Some of a grid's voxels, or with None all of them."""

    grid: Grid
    inside_kji: Bools | None = None

    @property
    def is_empty(self) -> bool:
        return self.inside_kji is not None and not self.inside_kji.any()

    def draw(self, key: Keys, counters: Ints) -> Floats:
        """Return an evenly drawn place in LPS mm for each counter."""
        shares = uniform(key, counters, Purpose.PLACE)
        if self.inside_kji is None:
            low, high = self.grid.faces
            return transform(self.grid.voxel_to_world, low + shares * (high - low))
        voxels = nth_voxels(self.inside_kji, uniform(key, counters, Purpose.VOXEL)[:, 0])
        return transform(self.grid.voxel_to_world, self.grid.coordinates(voxels + shares - 0.5))

    def holds(self, points_mm: Floats) -> Bools:
        """A point between two voxels belongs to the later one."""
        index = np.floor(self.grid.indices(points_mm) + 0.5 + 1e-6)
        held = np.asarray(((index >= 0) & (index < self.grid.shape)).all(axis=1))
        if self.inside_kji is not None:
            i, j, k = index[held].astype(np.int64).T
            held[held] = self.inside_kji[k, j, i]
        return held


def masked_by_within(plan: Plan) -> Plan | None:
    """Return the plan with `--within` as its mask, so that it can be whatever a mask can."""
    options, main = plan.options, plan.inputs.volumes
    path = options.more.within
    if path is None:
        return None
    try:
        masks = Catalog(path, main.workers, cache=main.cache, out=main.out)
    except VolumeError as error:
        raise VolumeError(f"--within: {error.message}", error.hint) from error
    image = ImageOptions(MASK, path)
    images = (options.images[0], image)
    return replace(
        plan,
        options=replace(
            options,
            images=images,
            mask=path,
            mask_labels=None,
            mask_channels=False,
            label_names=None,
            taken=Taken(),
        ),
        inputs=replace(
            plan.inputs,
            catalogs={MAIN: main, MASK: masks},
            regions=replace(plan.inputs.regions, label_names=None),
            masks=MaskFinder(image, masks, main),
            transforms={},
        ),
    )


def labels_of(masked: Plan, group: Group) -> Within:
    """Return the labelled voxels of a volume's mask. `masked` is from `masked_by_within`."""
    try:
        _, mask = open_images(masked, group)
        assert isinstance(mask, Mask)
        grid = mask.volume.header.grid
        slab = mask.read_whole(verify=masked.options.verify)
    except VolumeError as error:
        cause = error.cause if isinstance(error, PartnerError) else error.message
        raise VolumeError(f"--within: {cause}", error.hint) from error
    return Within(grid, np.asarray(slab.voxels_czyx.any(axis=0)))
