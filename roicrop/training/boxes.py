"""The good boxes of a plan, across all its volumes, and drawing copies of them."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np

from roicrop.boxes.box_table import BoxTable, Texts
from roicrop.cutting.mask_cutter import empty_masks
from roicrop.errors import OptionError
from roicrop.geometry.arrays import Bools, Floats, Ints
from roicrop.geometry.grid import Grid
from roicrop.options.patch_options import Center
from roicrop.options.settings import Options
from roicrop.outcomes import Outcome
from roicrop.planning.frames import Frames, centered
from roicrop.planning.images import Image
from roicrop.planning.matching import Group
from roicrop.planning.more_rows.boxless_rows import is_boxless_scan, is_negative
from roicrop.planning.other_images.own_regions import own_regions
from roicrop.planning.patches import undrawn_frames
from roicrop.planning.placement import place
from roicrop.planning.plan import Plan
from roicrop.planning.randomness.anywhere import LabelledPlaces, lies_anywhere
from roicrop.planning.randomness.anywhere_rows import labelled_places
from roicrop.planning.randomness.centers import random_voxels_mm
from roicrop.planning.randomness.copies import Draws, by_grid, draw_copies
from roicrop.planning.randomness.draws import Keys
from roicrop.planning.randomness.reach import Reach, reach_of
from roicrop.planning.randomness.within import masked_by_within
from roicrop.planning.volume_plan import VolumePlan, plan_volume
from roicrop.regions.region import Voxels
from roicrop.runtime.schedule import Unreadable, each


@dataclass(frozen=True, eq=False)
class Boxes:
    """Numbered from 0, in the box file's order. Each array has an entry for each box."""

    plan: Plan
    volumes: list[VolumePlan]
    rows: Ints  # in the plan's table
    volume_of: Ints
    frames: Frames  # before any draw
    keys: Keys
    varies: Bools  # a negative keeps the one draw that was tested against the boxes
    always_anywhere: Bools  # it stands for a scan that has no box

    @property
    def options(self) -> Options:
        return self.plan.options

    @property
    def size(self) -> tuple[int, int, int]:
        x, y, z = self.frames.size[0].tolist()
        return x, y, z

    @property
    def channels(self) -> int:
        """Of all the images together."""
        return sum(len(image.channels) for image in self.volumes[0].images)

    @property
    def anywhere(self) -> float | None:
        """The chance that a copy leaves its box."""
        return self.options.more.anywhere

    @cached_property
    def _grids(self) -> list[Grid]:
        return [volume.main.volume.header.grid for volume in self.volumes]

    @property
    def has_random_centers(self) -> bool:
        return self.options.patch.center is Center.RANDOM

    def by_volume(self, boxes: Ints) -> Iterator[tuple[Bools, Image]]:
        """Yield which of the boxes are in each volume, and its main image."""
        volumes = self.volume_of[boxes]
        for volume in np.unique(volumes).tolist():
            yield volumes == volume, self.volumes[volume].main

    def lie_anywhere(self, boxes: Ints, copy_numbers: Ints) -> Bools:
        if not self.anywhere:
            return np.zeros(len(boxes), bool)
        drawn = lies_anywhere(self.keys[boxes], copy_numbers, self.anywhere)
        return (drawn & self.varies[boxes]) | self.always_anywhere[boxes]

    def draw(
        self,
        boxes: Ints,
        copy_numbers: Ints,
        regions: dict[int, Voxels],
        within: dict[int, LabelledPlaces],
    ) -> Frames:
        """Return where these copies lie, as `crop --copies` places them."""
        numbers = np.where(self.varies[boxes], copy_numbers, 1)
        frames, volumes = self.frames.take(boxes), self.volume_of[boxes]
        keys, anywhere = self.keys[boxes], self.lie_anywhere(boxes, numbers)
        patch, more = self.options.patch, self.options.more
        for some, grid in by_grid(~anywhere & self.has_random_centers, self._grids, volumes):
            anchors_mm = self._anchors_mm(boxes[some], numbers[some], regions)
            frames.center_mm[some] = centered(frames.take(some), anchors_mm, grid, patch).center_mm
        within_mm = None
        if within:
            within_mm = np.full((len(boxes), 3), np.nan)
            for volume in set(volumes[anywhere].tolist()):
                some = anywhere & (volumes == volume)
                within_mm[some] = within[volume].draw(keys[some], numbers[some])
        draws = Draws(keys, numbers, anywhere, within_mm)
        return draw_copies(frames, draws, self._grids, volumes, patch, more)

    def _anchors_mm(self, boxes: Ints, numbers: Ints, regions: dict[int, Voxels]) -> Floats:
        anchors_mm = np.full((len(boxes), 3), np.nan)
        for box in regions.keys() & boxes.tolist():
            own = boxes == box
            anchors_mm[own] = random_voxels_mm(regions[box], self.keys[[box]], numbers[own])
        return anchors_mm

    def regions(self, boxes: Ints) -> dict[int, Voxels]:
        """Read the regions that some boxes of one volume draw their centres from, by box."""
        if not self.has_random_centers:
            return {}
        volume = self.volumes[self.volume_of[boxes[0]]]
        loads = own_regions(self.plan, volume.group, volume.main.volume.header)
        pairs = zip(boxes.tolist(), self.rows[boxes].tolist(), strict=True)
        return {box: voxels for box, row in pairs if row in loads and (voxels := loads[row]())}

    @property
    def draws_within(self) -> bool:
        return bool(self.anywhere and self.options.more.within)

    def within(self, boxes: Ints) -> dict[int, LabelledPlaces]:
        """Read where the copies of one volume's boxes may lie, by that volume."""
        if not (self.draws_within and self._masked and self.varies[boxes].any()):
            return {}
        volume = int(self.volume_of[boxes[0]])
        return {volume: labelled_places(self._masked, self.volumes[volume].group)}

    @cached_property
    def _masked(self) -> Plan | None:
        return masked_by_within(self.plan)

    def reach(self, boxes: Ints) -> Reach:
        """The boxes must be of one volume."""
        ((_, main),) = self.by_volume(boxes)
        options = self.options
        return reach_of(
            self.frames.take(boxes), main.volume.header.grid, options.patch, options.more
        )


def plan_boxes(plan: Plan, wanted: Bools) -> tuple[Boxes | None, list[Outcome]]:
    """Read the headers for the rows marked in `wanted`. Return the good ones, and the failed."""
    failed = [outcome for outcome in plan.matches.settled_outcomes() if wanted[outcome.index]]
    groups = [replace(group, rows=group.rows[wanted[group.rows]]) for group in plan.matches.groups]
    groups = [group for group in groups if len(group.rows)]
    volumes = []
    for found in each(groups, lambda group: _planned(plan, group), jobs=plan.options.jobs):
        if isinstance(found, Unreadable):
            failed += plan.outcomes_of(found)
            continue
        _, volume = found
        failed += [Outcome(row, "failed", fault) for row, fault in volume.faults.items()]
        if len(volume.rows):
            volumes.append(volume)
    failed = sorted((one for one in failed if one.status == "failed"), key=lambda one: one.index)
    return (_joined(plan, volumes) if volumes else None), failed


def _planned(plan: Plan, group: Group) -> VolumePlan:
    """A box fails, as in `crop`, if its region vanishes from its first copy's own mask."""
    volume = plan_volume(plan, group)
    if not (lost := empty_masks(volume, plan.options)):
        return volume
    return replace(volume.take(~np.isin(volume.rows, list(lost))), faults=volume.faults | lost)


def _joined(plan: Plan, volumes: list[VolumePlan]) -> Boxes:
    _require_one_shape(volumes, plan.matches.ids)
    rows = np.concatenate([volume.rows for volume in volumes])
    order = np.argsort(rows)
    volume_of = np.repeat(np.arange(len(volumes)), [len(volume.rows) for volume in volumes])
    table = plan.table
    parts = [_undrawn(table.take(one.rows), one.main, plan.options) for one in volumes]
    frames, rows = Frames.joined(parts).take(order), rows[order]
    assert table.made.draw_key is not None
    varies, boxless = ~is_negative(table)[rows], is_boxless_scan(table)[rows]
    keys = table.made.draw_key[rows]
    return Boxes(plan, volumes, rows, volume_of[order], frames, keys, varies, boxless)


def _undrawn(rows: BoxTable, main: Image, options: Options) -> Frames:
    patch, header = options.patch, main.volume.header
    placed = place(rows, header, patch, main.source.name)
    return undrawn_frames(rows, placed, header.grid, patch, options.more)


def _require_one_shape(volumes: list[VolumePlan], ids: Texts) -> None:
    first = volumes[0]
    for volume in volumes:
        for image, like in zip(volume.images, first.images, strict=True):
            if len(image.channels) != len(like.channels):
                raise OptionError(
                    f"{like.source} has {len(like.channels)} channels and {image.source} has "
                    f"{len(image.channels)}, so their patches make no batch.",
                    "Pick one with channel=, or leave some volumes out with where=.",
                )
        differs = (volume.patches.size != first.patches.size[0]).any(axis=1)
        if differs.any():
            rows = [first.rows[0], volume.rows[differs.argmax()]]
            one, other = ids[rows]
            raise OptionError(
                f"Of {one} and {other}, one is a 2D box, so their patches make no batch.",
                "Give size=(X, Y), or leave one kind out with where=.",
            )
