"""The pictures of one volume's boxes, with their patches from `crop`'s own cutter."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from roicrop.boxes.box_table import Shape
from roicrop.commands.check.pictures.scene import Scene
from roicrop.commands.check.pictures.views import Detail, Picture, slices_under
from roicrop.commands.check.pictures.windows import Window, spanning
from roicrop.commands.check.survey import Survey
from roicrop.commands.crop import Progress
from roicrop.cutting.air import looks_like_ct, with_judged_slices
from roicrop.cutting.blocks import HeldVolume, read_slabs
from roicrop.cutting.volume_cutter import VolumeCutter
from roicrop.cutting.whole_volume import take_scalings
from roicrop.geometry.grid import Grid
from roicrop.kernels.backend import CpuBackend
from roicrop.options.against_options import MATCH
from roicrop.options.image_options import MAIN, MASK, Normalize
from roicrop.planning.frames import in_one_slice
from roicrop.planning.images import Image
from roicrop.planning.matching import Group
from roicrop.planning.placement import place
from roicrop.planning.randomness.copies import flips_of
from roicrop.planning.volume_plan import VolumePlan, plan_volume
from roicrop.runtime.schedule import BatchTask, Part, Unreadable, walk
from roicrop.runtime.threads import WHOLE_VOLUME_THREADS
from roicrop.volumes.labels import with_channel_labels

Result = TypeVar("Result")

_STATISTICS_BYTES = 1 << 30
_ROWS_AT_ONCE = 16
# As much as fits before the letter at the top of a view.
_TITLE_LENGTH = 18

# A row's patches, by their images' names or their columns in the manifest.
_Arrays = dict[str, NDArray[Any]]


class VolumePictures:
    """A volume's voxels around some of its rows. Threads may draw from it at once."""

    def __init__(
        self, survey: Survey, group: Group, window: Window | None, details: dict[int, Detail]
    ) -> None:
        """`group` holds only the rows to draw: boxes that can be cut, or that lie outside."""
        options = self._options = survey.plan.options
        planned = plan_volume(survey.plan, group)
        self._window, self._scenes = window, _scenes(survey, planned, details)
        # Statistics can need more slices than the pictures do, so they come from the files.
        scalings = take_scalings(planned, options, _STATISTICS_BYTES)
        self._held = held = {
            image.options.name: _read(image, self._scenes.values(), options.verify)
            for image in planned.images
        }
        planned.images = [replace(i, volume=held[i.options.name]) for i in planned.images]
        self._cutter = VolumeCutter(planned, options, CpuBackend(), scalings)
        self._scans = planned.scans
        self._is_ct = {i.options.name: _is_ct(held[i.options.name]) for i in self._scans}

    def picture(self, row: int) -> Picture:
        scene, (main, *others) = self._scenes[row], self._scans
        arrays = self._patches(row) if scene.patch and scene.detail.is_full else {}
        picture, used = self._of_image(main, row, arrays, self._window)
        picture.slices = scene.strip_views(self._held[MAIN], self._held.get(MASK), used)
        for image in others:
            # Two CTs are compared best in one window. Any other image has values of its own.
            name = image.options.name
            shared = used if self._is_ct[MAIN] and self._is_ct[name] else None
            picture.others[name] = other = self._of_image(image, row, arrays, shared)[0]
            for view in other.scan:
                view.title = name[:_TITLE_LENGTH]
            for view in other.patch:
                view.title = f"patch, {name}"[:_TITLE_LENGTH]
        return picture

    def _patches(self, row: int) -> _Arrays:
        """Return each image's own channels, by its name."""
        by_column = self._cutter.cut(np.array([row]), 1)[0].arrays_czyx
        return _by_image(by_column, self._scans) if by_column else {}

    def _of_image(
        self, image: Image, row: int, arrays: _Arrays, window: Window | None
    ) -> tuple[Picture, Window]:
        scene, name, mask = self._scenes[row], image.options.name, self._held.get(MASK)
        views, used = scene.scan_views(self._held[name], mask, window, is_ct=self._is_ct[name])
        picture = Picture(row, views, [], str(used))
        if arrays:
            patch = arrays[name]
            is_normalized = image.options.normalize is not Normalize.NONE
            own = spanning(patch[0]) if is_normalized else used
            region = 1 if self._options.mask_is_self else scene.region
            labels = with_channel_labels(mask.header, arrays[MASK]) if mask else None
            picture.patch = scene.patch_views(patch, labels, region, own)
        return picture, used


def drawn(
    survey: Survey,
    details: dict[int, Detail],
    window: Window | None,
    finish: Callable[[Picture], Result],
    progress: Progress,
) -> dict[int, Result]:
    """Draw the rows that `details` holds, and return what `finish` makes of each, in that order.

    A volume that cannot be read fails its rows in the survey.
    """
    wanted = np.zeros(len(survey.fault), bool)
    wanted[list(details)] = True
    groups = [replace(group, rows=group.rows[wanted[group.rows]]) for group in survey.headers]
    groups = [group for group in groups if len(group.rows)]

    def open_(group: Group, room_bytes: int) -> list[Part[dict[int, Result]]]:
        volume, rows = VolumePictures(survey, group, window, details), group.rows.tolist()

        def batch(some: list[int]) -> BatchTask[dict[int, Result]]:
            return BatchTask(lambda threads: {row: finish(volume.picture(row)) for row in some})

        starts = range(0, len(rows), _ROWS_AT_ONCE)
        return [Part(lambda: [batch(rows[start : start + _ROWS_AT_ONCE]) for start in starts])]

    done: dict[int, Result] = {}
    jobs = min(survey.plan.options.jobs, WHOLE_VOLUME_THREADS)
    for found in walk(groups, open_, jobs=jobs, ordered=False):
        if isinstance(found, Unreadable):
            survey.give_up(replace(found, item=survey.plan.whole_group(found.item)))
        else:
            done |= found
            progress(len(groups) * len(done) // len(details), len(groups))
    return {row: done[row] for row in details if row in done}


def _is_ct(scan: HeldVolume) -> bool:
    modality = scan.header.modality
    return modality == "CT" or (modality is None and looks_like_ct(scan.slabs, scan.header))


def _by_image(by_column: _Arrays, scans: list[Image]) -> _Arrays:
    """Stacked scans share a column. The mask's is called by its name already."""
    left, arrays = dict(by_column), {}
    for scan in scans:
        column, count = scan.options.column, len(scan.channels)
        arrays[scan.options.name], left[column] = left[column][:count], left[column][count:]
    return left | arrays


def _scenes(survey: Survey, planned: VolumePlan, details: dict[int, Detail]) -> dict[int, Scene]:
    plan, group, header = survey.plan, planned.group, planned.main.volume.header
    rows = plan.table.take(group.rows)
    boxes = place(rows, header, plan.options.patch, group.source.name)
    patches = zip(planned.patches.size.tolist(), planned.patches.patch_to_world, strict=True)
    grids = {
        row: Grid(tuple(size), to_world)
        for row, (size, to_world) in zip(planned.rows.tolist(), patches, strict=True)
    }
    shapes = np.where(rows.is_boxless, Shape.NONE, rows.shape)
    flips = np.zeros((len(rows), 3), bool)
    if (
        plan.options.more.flip
        and rows.made.draw_key is not None
        and rows.made.copy_number is not None
    ):
        flat = in_one_slice(boxes, header.grid, plan.options.patch)
        flips = flips_of(rows.made.draw_key, rows.made.copy_number, flat, plan.options.more.flip)
    against = plan.inputs.against.boxes_in(group.source, header) if plan.inputs.against else None
    return {
        row: Scene(
            header,
            Shape(shapes[n]),
            bool(boxes.flat[n]),
            boxes.center_mm[n],
            boxes.edges_mm[n],
            grids.get(row),
            flips[n],
            details[row],
            int(survey.region[row]),
            against,
            rows.carried[MATCH][n] if against else "",
        )
        for n, row in enumerate(group.rows.tolist())
    }


def _read(image: Image, scenes: Iterable[Scene], verify: bool) -> HeldVolume:
    header = image.volume.header
    spans = [slices_under([*s.planes, *s.strip.values()], header.grid) for s in scenes]
    wanted = with_judged_slices([*spans, *image.spans], header)
    return HeldVolume(header, read_slabs(image, wanted, verify))
