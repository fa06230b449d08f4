"""What a run must satisfy before anything is cut.

The options must suit the boxes, the format must hold the patches, and the PETs must share a unit.
"""

import math
from collections import Counter
from collections.abc import Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from roicrop.boxes.box_table import BoxTable, Shape, Space
from roicrop.errors import BoxFileError, OptionError, VolumeError
from roicrop.geometry.arrays import Bools
from roicrop.kernels.batch import Interp
from roicrop.options.image_options import MAIN, MASK, ImageOptions
from roicrop.options.output_formats import FORMAT_RULES, picture_misfit
from roicrop.options.parsers import MAX_PATCH_VALUES
from roicrop.options.patch_options import Center, Fit
from roicrop.options.settings import Options
from roicrop.planning import features
from roicrop.planning.matching import Group
from roicrop.planning.plan import Plan
from roicrop.planning.volume_plan import VolumePlan, plan_volume
from roicrop.regions.box_regions import BoxRegions
from roicrop.runtime.faults import Note, WarningKind
from roicrop.runtime.schedule import Unreadable, each
from roicrop.volumes.discovery.catalog import Catalog
from roicrop.volumes.formats.volume_formats import is_volume_file
from roicrop.volumes.source import Source

# A mistake that fails every box shows in the first few volumes.
_VOLUMES_TRIED = 5


def usable_rows(table: BoxTable) -> Bools:
    usable: Bools = (table.shape != Shape.NONE) & table.kept & (table.fault == "")
    return usable


def require_volume_names(table: BoxTable, catalog: Catalog) -> None:
    if usable_rows(table).any() and (table.volume == "").all() and catalog.has_several_places:
        raise BoxFileError(
            f"{table.file[0]} does not say which volume each box is in, and {catalog.volumes} "
            "holds several.",
            "Add a volume column, name it with --columns volume=NAME, or give one volume.",
        )


def check_options_fit(table: BoxTable, options: Options) -> None:
    """Stop if the options suit no box. Where they suit some, the others fail alone."""
    patch, usable = options.patch, usable_rows(table)
    flat = table.flat | options.more.slices
    solid = usable & ~flat & (table.shape != Shape.WHOLE)
    if options.more.negatives and options.boxes is None:
        raise OptionError(
            "--negatives lie outside every box, and there are no BOXES.", "Give the box file."
        )
    if options.more.negatives and options.skip_empty and options.mask_is_self:
        raise OptionError(
            "--skip-empty would skip all --negatives, since under --mask self they have no label.",
            "Leave one of them out.",
        )
    if patch.size and math.prod(patch.size) > MAX_PATCH_VALUES and (usable & ~flat).any():
        raise OptionError(
            f"--size {','.join(map(str, patch.size))} is past the limit of 2^30 values in a patch.",
            "Give a smaller size.",
        )
    for name, value in patch.pairs().items():
        if solid.any() and (solid == usable).all():
            raise OptionError(
                f"--{name} {value} has two numbers, which suits only 2D boxes.",
                "Give one or three.",
            )


def require_regions(table: BoxTable, options: Options, regions: BoxRegions) -> None:
    """Stop if the options name regions that the run lacks, or need regions and find boxes."""
    if options.reading.labels:
        features.require_names("--labels", options.reading.labels, regions.names)
    if options.mask_is_self:
        for file in set(table.file[usable_rows(table) & (table.shape != Shape.WHOLE)].tolist()):
            if file not in regions.files:
                raise OptionError(
                    f"--mask self is each box's own region, but {file} holds only boxes.",
                    "Give a label map, SEG, RTSTRUCT or folder of masks as BOXES, or as --mask.",
                )
    if options.patch.center is Center.BOX or options.reading.foreground is not None:
        return
    if others := set(table.file[usable_rows(table)].tolist()) - regions.files.keys():
        found = f"{min(others)} holds only boxes" if options.boxes else "there are no BOXES"
        raise OptionError(
            f"--center {options.patch.center} is a point of each box's own region, but {found}.",
            "Give a label map, SEG, RTSTRUCT or folder of masks as BOXES, or --foreground.",
        )


def region_notes(options: Options, regions: BoxRegions) -> Iterator[Note]:
    for group, other in sorted(regions.shared_numbers):
        yield Note(
            f"in --labels, the group {group.name!r} has the same label as the region {other}; "
            "tell their boxes apart by name",
            WarningKind.LABELS,
        )
    if regions.left_out:
        yield Note(features.left_out_warning(regions.left_out), WarningKind.LEFT_OUT)
    if options.label_names and not regions.files and (options.mask is None or options.mask_is_self):
        yield _no_effect("--label-names has no effect: the run has no regions and no mask")
    if regions.insisting.on and not (regions.files or options.reading.drawn_on):
        yield _no_effect("--transform boxes has no effect: it is for regions and --drawn-on")


def _no_effect(message: str) -> Note:
    return Note(message, WarningKind.NO_EFFECT)


def require_sizes(table: BoxTable, options: Options) -> None:
    patch, usable = options.patch, usable_rows(table)
    points = usable & (table.shape == Shape.POINT)
    if points.any() and not patch.box_size and not (patch.spacing and patch.size):
        error = OptionError(
            "Points have no size.",
            "Give them one with --box-size MM, or fix the patch with --spacing and --size.",
        )
        if (points == usable).all():
            raise error
        table.fail(points, str(error))


def needless_options(table: BoxTable, options: Options, for_patches: bool) -> Iterator[Note]:
    """Yield a warning for each option that does nothing here."""
    patch, more = options.patch, options.more
    if not (table.kept & (table.shape != Shape.NONE)).any():
        yield Note("there is no box to cut", WarningKind.NO_BOXES)
    if patch.spacing and patch.fit is Fit.GROW:
        yield _no_effect("--fit has no effect with --spacing")
    if patch.spacing and patch.size and patch.margin and not more.tile:
        yield _no_effect(
            "--margin has no effect where --spacing and --size fix the patch; see --size auto"
        )
    if patch.box_size and not (table.shape == Shape.POINT).any() and not more.negatives:
        yield _no_effect("--box-size has no effect: no box is a point")
    if patch.orient == "box" and not (table.shape == Shape.ROTATED).any():
        yield _no_effect("--orient box has no effect: no box is rotated")
    if more.seed and not (more.varies or more.negatives or patch.center is Center.RANDOM):
        yield Note(
            "--seed has no effect: nothing is drawn at random, and folds do not depend on it",
            WarningKind.NEEDLESS_SEED,
        )
    # Where boxes are written, --slice-order also says how to count their slices.
    if for_patches and patch.slice_order and not table.order_unstated.any():
        yield _no_effect("--slice-order has no effect: it is for the voxel boxes of a plain table")
    if not np.isin(table.space, (Space.VOXEL, Space.NORMALIZED)).any():
        has_slices, mirror = not np.isnan(table.slice).all(), options.reading.mirror
        if mirror and not (has_slices and "z" in mirror):
            yield _no_effect("--mirror has no effect: no box is in voxels")
        if options.reading.drawn_on and not table.flat.any():
            yield _no_effect("--drawn-on has no effect: no box is in voxels")
    if (patch.samples or 1) > 1 and options.images[0].interp is Interp.NEAREST:
        yield _no_effect("--samples has no effect with --interp nearest, which takes one")
    for image in options.images:
        if image.rounds_away:
            yield Note(
                f"--dtype {image.dtype} rounds away nearly all that --normalize leaves",
                WarningKind.VALUES_LOST,
            )


def some_groups(plan: Plan) -> list[Group]:
    """Return a few volumes, spread over the run."""
    groups = plan.matches.groups
    return groups[:: max(1, len(groups) // _VOLUMES_TRIED)][:_VOLUMES_TRIED]


def require_format_fits(plan: Plan) -> None:
    """Stop if the format suits no patch that was tried. Where it suits some, others fail alone."""
    format = plan.options.format
    if not FORMAT_RULES[format].is_picture:
        return
    misfits = []
    for found in each(some_groups(plan), partial(plan_volume, plan), jobs=1):
        if not isinstance(found, Unreadable):
            channels = channels_by_column(found[1]).values()
            for slices in np.unique(found[1].patches.size[:, 2]).tolist():
                errors = (picture_misfit(format, n, slices) for n in channels)
                misfits.append(next(filter(None, errors), None))
    if misfits and all(misfits) and misfits[0]:
        raise misfits[0]


def channels_by_column(planned: VolumePlan) -> Counter[str]:
    """Return the channels of each of a row's patches, by its column in the manifest."""
    channels: Counter[str] = Counter()
    for image in planned.images:
        channels[image.options.column] += len(image.channels)
    return channels


def require_pet(plan: Plan) -> None:
    """Refuse a run that `--suv` would leave as it is. Headers are read only up to the first PET."""
    groups = plan.matches.groups
    names = [image.name for image in plan.options.images if image.name != MASK]
    first_error = None
    for group in groups:
        for name in names:
            try:
                if _is_pet(plan, group, name):
                    return
            except VolumeError as error:
                first_error = first_error or error
    if not groups:  # every row has failed or is skipped, and says why
        return
    lead = "--suv finds no DICOM PET among the run's images."
    if first_error:
        raise OptionError(f"{lead} {first_error.message}", first_error.hint)
    raise OptionError(
        lead, "Pick the PET with --modality PT, or add it with --with. Only DICOM has the tags."
    )


def require_one_pet_unit(plan: Plan) -> None:
    """Refuse a run in which one image is PET in one unit for some volumes, and another for others.

    It goes by all the run's volumes, so every shard gives the same answer.
    """
    if plan.options.suv or len(plan.matches.groups) < 2:
        return
    for image in plan.options.images:
        if image.name != MASK and _has_pet(plan, image):
            _require_one_unit(plan, image.name)


def _has_pet(plan: Plan, image: ImageOptions) -> bool:
    """Whether this image is a PET in some volume. To stay quick, only one is examined in full."""
    if image.modality:
        return _is_pet_modality(image.modality)
    groups = plan.matches.groups
    if image.name == MAIN:
        groups = [group for group in groups if _is_dicom(group.source)]
    for group in groups:
        with suppress(VolumeError):
            if _is_pet(plan, group, image.name):
                return True
            break
    # Finding a volume's partner takes the partner's headers, so only the first one is tried.
    if image.name != MAIN or not groups:
        return False
    from roicrop.volumes.formats.dicom.series.source import looks_like_pet

    return any(looks_like_pet(group.source) for group in groups[1:])


def _require_one_unit(plan: Plan, name: str) -> None:
    first_in: dict[str, Source] = {}
    for found in each(plan.matches.groups, partial(_pet_unit, plan, name), jobs=plan.options.jobs):
        if not isinstance(found, Unreadable) and found[1]:
            first_in.setdefault(found[1], _source(plan, found[0], name))
    if len(first_in) > 1:
        listed = ", ".join(f"{source} in {unit}" for unit, source in first_in.items())
        raise OptionError(
            f"The run's PETs have different units, so their patches cannot be compared: {listed}.",
            "Pass --suv, which gives them all in body-weight SUV, or cut each unit by itself.",
        )


def _pet_unit(plan: Plan, name: str, group: Group) -> str | None:
    if not _is_pet(plan, group, name):
        return None
    return plan.inputs.catalogs[name].open(_source(plan, group, name)).header.unit


def _source(plan: Plan, group: Group, name: str) -> Source:
    return group.source if name == MAIN else plan.partner(group, name)


def _is_dicom(source: Source) -> bool:
    return bool(source.paths) and not is_volume_file(source.paths[0].name)


def _is_pet(plan: Plan, group: Group, name: str) -> bool:
    series = _source(plan, group, name).dicom_series()
    return series is not None and _is_pet_modality(series.modality)


def _is_pet_modality(modality: str) -> bool:
    from roicrop.volumes.formats.dicom.records import PET_MODALITY

    return modality.upper() == PET_MODALITY
