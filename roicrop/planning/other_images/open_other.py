"""Opening a volume's mask or `--with` image, and whether it lines up with the volume."""

from dataclasses import replace
from functools import partial

import numpy as np

from roicrop.errors import VolumeError
from roicrop.geometry.arrays import Floats
from roicrop.options.image_options import MASK, ImageOptions
from roicrop.planning.images import Image, Mask, OwnRegions, chosen_channels, opened_scan
from roicrop.planning.matching import Group, mask_error
from roicrop.planning.placement import RowNotes
from roicrop.planning.plan import Plan
from roicrop.regions.scan import Scan
from roicrop.runtime.faults import Note, WarningKind
from roicrop.volumes.lining_up import (
    OTHER_FRAME,
    header_fault,
    in_other_frames,
    is_crop_of,
    laid_on,
    overlap_fault,
    series_fault,
)
from roicrop.volumes.source import Source
from roicrop.volumes.volume import Header, MovedVolume

COVERS_NONE = Note("the patch lies wholly outside it", WarningKind.NOT_COVERED)
COVERS_LITTLE = Note(
    "it covers under half as much of the patch as the volume does, and the rest is fill",
    WarningKind.NOT_COVERED,
)


def open_other(
    plan: Plan, group: Group, main: Header, options: ImageOptions, source: Source
) -> Image:
    insisting, is_mask = plan.options.insisting(options.name), options.name == MASK
    if options.name in plan.inputs.transforms:
        from roicrop.planning.other_images.transforms import registration_of

        registration = registration_of(plan.inputs, group, options.name, main)
        # Contours have no grid of their own, and are filled on the volume's as it lies among them.
        image = _open_in_place(plan, group, registration.in_other_space(main), options, source)
        image.volume, fault = registration.in_main_space(image.volume, source), ""
    else:
        image = _open_in_place(plan, group, main, options, source)
        if isinstance(image, OwnRegions):
            return image
        stated = image.volume.header
        header = laid_on(stated, main, insisting, is_mask=is_mask)
        if insisting.on:
            header = replace(header, frame_of_reference="")
        if header is not stated:
            image.volume = MovedVolume(header, image.volume)
        fault = series_fault(source.dicom_series(), group.source.dicom_series(), insisting)
        fault = fault or header_fault(header, main, insisting)
    fault = fault or overlap_fault([image.volume.header.grid], main.grid, insisting)
    # An empty mask is right wherever it lies.
    if fault and not (isinstance(image, Mask) and _is_empty(image)):
        cause = f"{source} {fault}"
        raise mask_error(cause) if is_mask else VolumeError(f"--with {options.name}: {cause}")
    return image


def _is_empty(mask: Mask) -> bool:
    return not mask.read_whole(verify=False).voxels_czyx.any()


def _open_in_place(
    plan: Plan, group: Group, main: Header, options: ImageOptions, source: Source
) -> Image:
    if options.name != MASK:
        return opened_scan(options, source, plan.inputs.catalogs[options.name].open(source))
    from roicrop.planning.other_images.open_mask import open_mask
    from roicrop.planning.other_images.own_regions import own_mask, own_regions

    if plan.options.mask_is_self:
        together, by_row = own_mask(plan, group, main), partial(own_regions, plan, group, main)
        channels = chosen_channels(source, together.header, options.channel)
        return OwnRegions(options, source, together, channels, by_row=by_row)
    scan = Scan(main, group.source.dicom_series(), plan.options.insisting(MASK))
    volume = open_mask(plan, source, scan, options.channel)
    channels = chosen_channels(source, volume.header, options.channel)
    if plan.inputs.regions.files and MASK not in plan.inputs.transforms:
        from roicrop.planning.other_images import shared_regions as shared

        if shared.is_boxes_too(plan, group, source):
            numbered = plan.mask_numbering.channels if plan.options.mask_channels else ()
            is_4d = len(channels) > 1 and not numbered
            return shared.SharedRegions(
                *(options, source, volume, channels),
                by_row=partial(own_regions, plan, group, main),
                numbers_by_row=partial(shared.numbers_by_row, plan, group, source, is_4d=is_4d),
                channel_numbers=numbered,
            )
    return Mask(options, source, volume, channels)


def coverage_warnings(
    main: Image, other: Image, inside_main: Floats, inside_other: Floats
) -> RowNotes:
    """Return the warnings about a mask or another image, given the share of each patch in both."""
    ours, theirs = main.volume.header, other.volume.header
    covers_little = (inside_other > 0) & (inside_other < inside_main / 2)
    # Beyond a mask that was cropped to its labels, the fill is the true background.
    if isinstance(other, Mask) and covers_little.any() and is_crop_of(theirs.grid, ours.grid):
        covers_little[:] = False
    warnings = {COVERS_NONE: inside_other == 0, COVERS_LITTLE: covers_little}
    if in_other_frames(ours, theirs):
        warnings[Note(OTHER_FRAME, WarningKind.MAY_BE_MISREAD)] = np.ones(len(inside_main), bool)
    return warnings
