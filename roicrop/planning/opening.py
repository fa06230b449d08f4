"""Opening a plan: finding the volumes, reading the boxes, and matching the two.

The plan also gets the one direction that its patches have, however their volumes are stored.
"""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from dataclasses import replace
from heapq import nsmallest
from pathlib import Path

import numpy as np

from roicrop.boxes.box_table import SPACES, BoxTable, Shape, Space
from roicrop.boxes.read_boxes import read_boxes
from roicrop.errors import BoxFileError, VolumeError
from roicrop.files import run
from roicrop.geometry.axes import code_of_axes
from roicrop.options.against_options import BOXES
from roicrop.options.image_options import MASK
from roicrop.options.patch_options import Center
from roicrop.options.sample_options import SampleOptions
from roicrop.options.settings import Options
from roicrop.planning import features
from roicrop.planning.checks import (
    check_options_fit,
    needless_options,
    region_notes,
    require_format_fits,
    require_one_pet_unit,
    require_pet,
    require_regions,
    require_sizes,
    require_volume_names,
    usable_rows,
)
from roicrop.planning.matching import Matches, match, volumes_of_rows, whole_volumes
from roicrop.planning.placement import place
from roicrop.planning.plan import Inputs, Plan
from roicrop.regions.box_regions import BoxRegions, RegionReader
from roicrop.runtime.faults import WarningKind, notes_from
from roicrop.runtime.workers import Workers
from roicrop.volumes.discovery.catalog import Catalog, VolumeReading
from roicrop.volumes.source import Source

# For the error about a file that states no space, which counts the boxes that fit in each.
_VOLUMES_TRIED_FOR_SPACE = 20

# A set of radiographs has no direction at all, and must not be read whole to learn that.
_VOLUMES_TRIED_FOR_DIRECTION = 20
_DIRECTION_IF_NONE = "LPS"


@contextmanager
def open_plan(
    options: Options,
    *,
    out: Path | None = None,
    shared: Path | None = None,
    for_patches: bool = True,
    draws_later: bool = False,
) -> Iterator[Plan]:
    """Read the boxes and match them. The plan's volumes can be opened until the block ends.

    `out` is the run's output folder. Unless `for_patches`, only the boxes are wanted, so a point
    needs no size. `shared` is a folder in which a run's shards may leave notes for one another.
    `draws_later` is for a caller that draws the boxes' copies itself, so they need no rows.
    """
    with _open_inputs(options, out, shared) as inputs:
        plan = _plan_boxes(options, inputs, for_patches)
        if options.suv:
            require_pet(plan)
        if draws_later or _asks_for_more_rows(options):
            plan = features.with_more_rows(plan, draws_later=draws_later)
        if for_patches:
            require_one_pet_unit(plan)
        if options.mask is not None or options.mask_labels or options.more.flip:
            plan = plan.with_notes(features.check_labels(plan))
        require_format_fits(plan)
        yield plan


def _asks_for_more_rows(options: Options) -> bool:
    """Compare with the defaults as a whole, so that a new option for samples cannot be missed."""
    return options.more != SampleOptions() or options.patch.center is not Center.BOX


@contextmanager
def _open_inputs(options: Options, out: Path | None, shared: Path | None) -> Iterator[Inputs]:
    cache = None
    if options.cache is not None:
        cache = features.Cache(Path(options.cache).expanduser())
    run.begin(cache)
    names = None if options.label_names is None else features.read_label_names(options.label_names)
    with Workers(options.jobs) as workers:
        tables = (options.boxes, options.against, options.join)
        bases = [Path(path).parent for path in tables if isinstance(path, str)]
        catalogs = {
            image.name: Catalog(
                image.path,
                workers,
                VolumeReading.of(image, options),
                bases=bases,
                cache=cache,
                out=out,
                shared=shared,
            )
            for image in options.images
            if not (image.name == MASK and options.mask_is_self)
        }
        needs_voxels = options.mask_is_self or options.patch.center is not Center.BOX
        regions = BoxRegions(
            options.reading, RegionReader(workers), names, needs_voxels, options.insisting(BOXES)
        )
        yield Inputs(catalogs, regions)


def _plan_boxes(options: Options, inputs: Inputs, for_patches: bool) -> Plan:
    """Return the plan of the boxes as they were given."""
    catalog, regions = inputs.volumes, inputs.regions
    table, sources = _read_table(options, inputs)
    notes = list(table.notes)
    if options.join is not None:
        join = features.join_table(table, sources, catalog, regions, options)
        inputs = replace(inputs, join=join)
    if table.how_read.untested:
        notes += features.apply_untested(table, sources, catalog, inputs.join)
    if path := options.reading.drawn_on:
        drawn_on = features.attach_drawn_on(table, path, catalog, regions.insisting)
        inputs = replace(inputs, drawn_on=drawn_on)
    if options.boxes is None:
        notes += notes_from(catalog.warnings_without_boxes, WarningKind.LEFT_OUT)

    notes += region_notes(options, regions)
    require_regions(table, options, regions)
    check_options_fit(table, options)
    if for_patches:
        require_sizes(table, options)
    boxes = usable_rows(table) & (table.shape != Shape.WHOLE)
    states_no_space = boxes.any() and (table.space[boxes] == Space.UNSTATED).all()
    if options.against is not None and not states_no_space:
        against, of_reading = features.read_against(options, catalog, regions.label_names)
        notes += of_reading + features.compare(table, sources, catalog, against, options)
        inputs = replace(inputs, against=against)

    matches = _match_rows(table, sources, options, inputs)
    passed_over = dict.fromkeys(text for one in inputs.catalogs.values() for text in one.warnings)
    if MASK in inputs.catalogs:
        masks = features.MaskFinder(options.images[1], inputs.catalogs[MASK], catalog)
        inputs = replace(inputs, masks=masks)
    notes = [
        *notes_from(options.taken.warnings, WarningKind.FROM_ELSEWHERE),
        *notes_from(passed_over, WarningKind.LEFT_OUT),
        *notes,
        *needless_options(table, options, for_patches),
    ]
    volume_faults = inputs.against.errors if inputs.against else {}
    plan = Plan(options, inputs, matches, tuple(notes), volume_faults)
    if states_no_space:
        raise _no_space(plan)
    for name, file in options.transform_files.items():
        inputs.transforms[name] = features.TransformFinder(file)
    named = [group.source for group in matches.groups]
    if not table.kept.all():  # their volumes count too, so that no --where changes the direction
        found = sources or volumes_of_rows(table, catalog)[0]
        named = [one for one in found if isinstance(one, Source)]
    return _with_direction(plan, named)


def _read_table(options: Options, inputs: Inputs) -> tuple[BoxTable, list[Source] | None]:
    """Return the boxes and, if they were made from the volumes themselves, each row's volume."""
    catalog, regions = inputs.volumes, inputs.regions
    if options.reading.foreground is not None:
        return features.foreground_boxes(options, catalog, regions)
    if options.boxes is None:
        return whole_volumes(catalog, options.reading.where)
    table = read_boxes(
        options.boxes, regions, catalog, jobs=options.jobs, skip_missing=options.skip_missing
    )
    require_volume_names(table, catalog)
    return table, None


def _match_rows(
    table: BoxTable, sources: list[Source] | None, options: Options, inputs: Inputs
) -> Matches:
    """Also match the rows that a filter drops, if boxless rows or folds depend on them."""
    catalog, skip_missing = inputs.volumes, options.skip_missing
    matches = match(table, catalog, skip_missing=skip_missing, sources=sources)
    if inputs.join:
        matches = inputs.join.settle(matches, table.kept, skip_missing=skip_missing)
    more = options.more
    if (more.negatives or more.anywhere or more.folds) and matches.filtered:
        whole = replace(table, kept=np.ones(len(table), bool))
        unfiltered = match(whole, catalog, skip_missing=skip_missing, sources=sources)
        matches = replace(matches, unfiltered=unfiltered)
    if more.negatives and (options.reading.largest or options.reading.union):
        everything = features.with_dropped_regions(table, options, catalog, inputs.regions)
        matches = replace(matches, unfiltered=everything)
    if grouped := inputs.regions.grouped:
        members = sum(grouped.get(file, 0) for file in set(table.file.tolist()))
        matches = replace(matches, filtered=matches.filtered - members)
    return matches


def _no_space(plan: Plan) -> BoxFileError:
    table = plan.table
    fits, tried = dict.fromkeys(SPACES, 0), 0
    for group, found in plan.headers_of(plan.matches.groups[:_VOLUMES_TRIED_FOR_SPACE]).items():
        header = replace(found, instance_order=None)
        tried += len(group.rows[:10_000])
        for name, space in SPACES.items():
            rows = table.take(group.rows[:10_000])
            rows.space[:] = space
            place(rows, header, replace(plan.options.patch, slice_order=None), group.source.name)
            fits[name] += int((rows.fault == "").sum())
    counts = ", ".join(f"{count:,} as {name}" for name, count in fits.items())
    return BoxFileError(
        f"{plan.options.boxes} does not say what space its numbers are in."
        + (f" Of {tried:,} boxes tried, these would fit: {counts}." if tried else ""),
        "Pass --space voxel, lps, ras or normalized, or add a space column. "
        "A box that fits may still be misplaced, so go by the file's source.",
    )


def _with_direction(plan: Plan, sources: Iterable[Source]) -> Plan:
    """Give the plan the direction of the first of `sources`, unless it has one or needs none."""
    patch = plan.options.patch
    if patch.direction or not patch.takes_run_direction:
        return plan
    patch = replace(patch, direction=_first_direction(plan.inputs.volumes, sources))
    return replace(plan, options=replace(plan.options, patch=patch))


def _first_direction(volumes: Catalog, sources: Iterable[Source]) -> str:
    for source in nsmallest(_VOLUMES_TRIED_FOR_DIRECTION, set(sources), key=_name_of):
        with suppress(VolumeError):
            header = volumes.peek(source)
            if header.oriented and header.placed:
                return code_of_axes(header.grid.axes)
    return _DIRECTION_IF_NONE


def _name_of(source: Source) -> str:
    return source.name
