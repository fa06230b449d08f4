"""Whether the options suit the boxes that were read."""

import math
from collections.abc import Iterator

import numpy as np

from roicrop.boxes.box_table import BoxTable, Shape, Space
from roicrop.errors import BoxFileError, OptionError
from roicrop.geometry.arrays import Bools
from roicrop.kernels.batch import Interp
from roicrop.options.parsers import MAX_PATCH_VALUES
from roicrop.options.patch_options import Center, Fit
from roicrop.options.settings import Options
from roicrop.regions.box_regions import BoxRegions
from roicrop.volumes.discovery.catalog import Catalog

NEEDLESS_SEED = "--seed has no effect: nothing is drawn at random, and folds do not depend on it"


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


def require_regions_for_center(table: BoxTable, options: Options, regions: BoxRegions) -> None:
    if options.patch.center is Center.BOX or options.reading.foreground is not None:
        return
    if others := set(table.file[usable_rows(table)].tolist()) - regions.files.keys():
        found = f"{min(others)} holds only boxes" if options.boxes else "there are no BOXES"
        raise OptionError(
            f"--center {options.patch.center} is a point of each box's own region, but {found}.",
            "Give a label map, SEG, RTSTRUCT or folder of masks as BOXES, or --foreground.",
        )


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


def needless_options(table: BoxTable, options: Options, for_patches: bool) -> Iterator[str]:
    """Yield a warning for each option that does nothing here."""
    patch, more = options.patch, options.more
    if not (table.kept & (table.shape != Shape.NONE)).any():
        yield "there is no box to cut"
    if patch.spacing and patch.fit is Fit.GROW:
        yield "--fit has no effect with --spacing"
    if patch.spacing and patch.size and patch.margin and not more.tile:
        yield "--margin has no effect where --spacing and --size fix the patch; see --size auto"
    if patch.box_size and not (table.shape == Shape.POINT).any() and not more.negatives:
        yield "--box-size has no effect: no box is a point"
    if patch.orient == "box" and not (table.shape == Shape.ROTATED).any():
        yield "--orient box has no effect: no box is rotated"
    if more.seed and not (more.varies or more.negatives or patch.center is Center.RANDOM):
        yield NEEDLESS_SEED
    # Where boxes are written, --slice-order also says how to count their slices.
    if for_patches and patch.slice_order and not table.order_unstated.any():
        yield "--slice-order has no effect: it is for the voxel boxes of a plain table"
    if not np.isin(table.space, (Space.VOXEL, Space.NORMALIZED)).any():
        has_slices, mirror = not np.isnan(table.slice).all(), options.reading.mirror
        if mirror and not (has_slices and "z" in mirror):
            yield "--mirror has no effect: no box is in voxels"
        if options.reading.drawn_on and not table.flat.any():
            yield "--drawn-on has no effect: no box is in voxels"
    if (patch.samples or 1) > 1 and options.images[0].interp is Interp.NEAREST:
        yield "--samples has no effect with --interp nearest, which takes one"
    for image in options.images:
        if image.rounds_away:
            yield f"--dtype {image.dtype} rounds away nearly all that --normalize leaves"
