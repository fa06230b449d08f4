"""Opening a volume's `--mask PATH`, of any kind, as one label map or as channels."""

from collections.abc import Callable
from dataclasses import replace
from functools import cache, partial
from itertools import islice
from pathlib import Path

from roicrop.errors import VolumeError
from roicrop.options.image_options import MASK
from roicrop.planning.matching import mask_error
from roicrop.planning.plan import Plan
from roicrop.regions.box_regions import RegionReader
from roicrop.regions.combining import shared_grid
from roicrop.regions.contour_voxels import UnfillableError
from roicrop.regions.frame_voxels import grid_of_frames
from roicrop.regions.labels import Grouping, left_out_warning, listed
from roicrop.regions.mask_finder import MaskFolder, StructureSource
from roicrop.regions.mask_labels import USE_CHANNELS, MaskLabels
from roicrop.regions.mask_volumes import (
    LabelChannels,
    PaintedChannels,
    PaintedMask,
    RenumberedMask,
    channels_header,
    painted_header,
)
from roicrop.regions.region import Region, Voxels
from roicrop.regions.scan import Scan
from roicrop.regions.sources.label_map import one_hot_regions
from roicrop.regions.sources.slicer_segments import is_fractional, segments_of
from roicrop.regions.traced import is_solid
from roicrop.runtime.faults import FaultKind
from roicrop.volumes.formats.file_source import FileSource
from roicrop.volumes.lining_up import header_fault, laid_on, overlap_fault
from roicrop.volumes.source import Source
from roicrop.volumes.volume import Header, Volume

Numbered = list[tuple[int, Voxels]]


def open_mask(plan: Plan, source: Source, scan: Scan, channel: int | None) -> Volume:
    """With a `channel`, a .seg.nrrd's layer is read as a plain label map."""
    if isinstance(source, MaskFolder):
        return _open_folder(plan, source, scan)
    if isinstance(source, StructureSource):
        return _open_structures(plan, source, scan)
    volume = plan.inputs.catalogs[MASK].open(source)
    has_segments = bool(source.paths and segments_of(source.paths[0]))
    has_layers = has_segments and volume.header.channels > 1
    has_fractions = has_segments and is_fractional(source.paths[0])
    if has_fractions and channel is not None:
        raise mask_error(
            f"{source} is a fractional labelmap, whose layers are no label maps.",
            "Choose its segments with --mask-labels, in place of --channel.",
        )
    if (has_layers or has_fractions) and channel is None:
        return _open_layers(plan, source, volume.header)
    is_regrouped = bool(plan.mask_numbering.grouping.groups) or plan.options.mask_channels
    has_channels = volume.header.channels > 1 and channel is None
    if has_channels and (is_regrouped or plan.options.mask_labels):
        if (regions := one_hot_regions(source, volume)) is not None:
            return _open_one_hot(plan, source, volume, [region.number for region in regions])
        if plan.options.mask_channels:
            raise mask_error(
                f"{source} has channels already, and not all hold only 0 and 1.",
                "Leave --mask-channels out.",
            )
    if has_layers or plan.label_names or plan.options.mask_labels or is_regrouped:
        return _renumbered(plan, source, volume, channel if has_layers else None)
    return volume


def _painted(
    plan: Plan, like: Header, labels: MaskLabels, load: Callable[[], Numbered], *warnings: str
) -> Volume:
    numbers = [number for one in labels.listed for number in one.numbers]
    header = painted_header(like, like.grid, numbers, _names(labels, plan.mask_numbering.grouping))
    header = replace(header, warnings=(*warnings, *_left_out(labels)))
    if plan.options.mask_channels:
        return PaintedChannels(channels_header(header, plan.mask_numbering.channels), load)
    return PaintedMask(header, load)


def _names(labels: MaskLabels, grouping: Grouping) -> tuple[tuple[str, int], ...]:
    return (*labels.names, *((g.name, g.number) for g in grouping.groups))


def _left_out(labels: MaskLabels) -> list[str]:
    unknown = {one.name or f"number {one.own}" for one in labels.listed if one.is_unknown}
    return [left_out_warning(unknown)] if unknown else []


def _numbers_of_values(
    plan: Plan, source: Source, labels: MaskLabels
) -> Callable[[int], tuple[int, ...]]:
    """Return what gives each value of a label map its numbers in the patches."""
    listed_numbers = {one.own: one.numbers for one in reversed(labels.listed)}

    @cache
    def numbers_of(value: int) -> tuple[int, ...]:
        unlisted = () if labels.renumbered else plan.mask_numbering.label_of(value).numbers
        numbers = listed_numbers.get(value, unlisted)
        if len(numbers) > 1 and not plan.options.mask_channels:
            raise VolumeError(f"The label {value} of {source} is in two groups.", USE_CHANNELS)
        return numbers

    return numbers_of


def _renumbered(plan: Plan, source: Source, volume: Volume, layer: int | None) -> Volume:
    labels, grouping = plan.mask_numbering.labels_of(source), plan.mask_numbering.grouping
    if layer is not None:
        labels = labels.of_layer(layer)
    warnings = (*volume.header.warnings, *_left_out(labels))
    header = replace(
        volume.header, label_names=_names(labels, plan.mask_numbering.grouping), warnings=warnings
    )
    numbers_of = _numbers_of_values(plan, source, labels)
    if plan.options.mask_channels:
        header = channels_header(header, plan.mask_numbering.channels)
        return LabelChannels(header, volume, source, numbers_of)
    new_numbers = [one.number for one in labels.listed if labels.renumbered or grouping.groups]
    if grouping.groups:
        new_numbers += [*grouping.plain_numbers, *(group.number for group in grouping.groups)]
    return RenumberedMask(
        header, volume, source, lambda value: next(iter(numbers_of(value)), 0), new_numbers
    )


def _open_one_hot(plan: Plan, source: Source, volume: Volume, values: list[int]) -> Volume:
    labels = plan.mask_numbering.labels_of(source)
    numbers_of = _numbers_of_values(plan, source, labels)
    unlisted = [] if labels.renumbered else map(plan.mask_numbering.label_of, values)

    def load() -> Numbered:
        regions = one_hot_regions(source, volume) or []
        return [(n, r.voxels) for r in regions if r.voxels for n in numbers_of(r.number)]

    labels = labels._replace(listed=(*labels.listed, *unlisted))
    return _painted(plan, volume.header, labels, load, *volume.header.warnings)


def _open_layers(plan: Plan, source: Source, stored: Header) -> Volume:
    labels = plan.mask_numbering.labels_of(source)
    numbers = {one.own: one.numbers for one in labels.listed}

    def load() -> Numbered:
        regions = plan.inputs.regions.reader.read_mask(source.paths[0]).regions
        return [(n, r.voxels) for r in regions if r.voxels for n in numbers[r.number]]

    return _painted(plan, stored, labels, load, *stored.warnings)


def _open_folder(plan: Plan, folder: MaskFolder, scan: Scan) -> Volume:
    labels = plan.mask_numbering.labels_of(folder)
    numbers = {folder.paths[one.own]: one.numbers for one in labels.listed if one.numbers}
    headers = {
        path: plan.inputs.catalogs[MASK].open(FileSource(path.name, path, paths=(path,))).header
        for path in numbers
    }
    headers = {
        path: laid_on(header, scan.header, scan.insisting, is_mask=True)
        for path, header in headers.items()
    }
    load = partial(_load_binary_masks, plan.inputs.regions.reader, scan)
    # An empty mask is right wherever it lies.
    for path, header in headers.items():
        if (fault := header_fault(header, scan.header, scan.insisting)) and load({path: (1,)}):
            raise mask_error(f"{path} {fault}")
    grids = [header.grid for header in headers.values()]
    if (fault := overlap_fault(grids, scan.header.grid, scan.insisting)) and load(numbers):
        raise mask_error(f"{folder} {fault}")
    warnings = dict.fromkeys(text for header in headers.values() for text in header.warnings)
    like = replace(scan.header, grid=shared_grid(grids, scan.header.grid))
    return _painted(plan, like, labels, partial(load, numbers), *warnings)


def _load_binary_masks(
    reader: RegionReader, scan: Scan, numbers: dict[Path, tuple[int, ...]]
) -> Numbered:
    numbered = []
    for path, own in numbers.items():
        regions = list(islice(scan.with_own_grid(reader.read_mask(path)).regions, 2))
        if len(regions) > 1:
            raise VolumeError(
                f"{path} holds several labels, so {path.parent} is no folder of binary masks.",
                "Give the one label map that goes with the volume, or use patterns with {id}.",
            )
        numbered += [
            (number, region.voxels) for region in regions if region.voxels for number in own
        ]
    return numbered


def _open_structures(plan: Plan, source: StructureSource, scan: Scan) -> Volume:
    found, grid = plan.inputs.regions.reader.read_mask(source.path), scan.header.grid
    drawn = [region for region in found.regions if not region.is_empty]
    mismatches = {region: why for region in drawn if (why := scan.mismatch(found, region))}
    elsewhere = {region for region, why in mismatches.items() if why.kind is FaultKind.OTHER_FRAME}
    placed = [region for region in drawn if region not in mismatches]
    if placed:
        if fault := scan.no_overlap(placed):
            raise mask_error(f"{source}: {fault}")
    elif why := (mismatches[next(iter(elsewhere or drawn))] if drawn else scan.mismatch(found)):
        raise mask_error(f"{source}: {why.message}")

    labels = plan.mask_numbering.labels_of(source, [region.number for region in found.regions])
    numbers = {one.own: one.numbers for one in labels.listed}
    chosen = [region for region in drawn if numbers[region.number]]
    for region in chosen:
        why = mismatches.get(region)
        if region not in elsewhere and (fault := region.fault or (why.message if why else "")):
            raise mask_error(
                f"{source}, {region.title}: {fault}",
                "To leave it out, pass --mask-labels '!NAME'.",
            )
    solid = {region.number for region in drawn if is_solid(region, grid)}
    wanted = {r.number: numbers[r.number] for r in chosen if r.number in solid and r in placed}
    warnings = _left_out_structures(
        {
            "are in another frame of reference": [r for r in chosen if r not in placed],
            # Nearly every plan has markers, such as its isocentre, and nobody expects their voxels.
            "have no closed contour": [
                r for r in chosen if r.number not in solid and r.unclosed_type != "POINT"
            ],
        }
    )
    if unlisted := wanted.keys() - {number for _, number in source.file.label_names}:
        shown = ", ".join(str(wanted[own][0]) for own in sorted(unlisted))
        warnings.append(f"regions that the file's own list lacks have no name: {shown}")
    warnings += filter(None, [scan.doubt_of(found)])
    labels = labels._replace(listed=tuple(n for n in labels.listed if n.numbers or n.own in solid))
    like = replace(scan.header, grid=grid_of_frames(found, grid))
    load = partial(_load_structures, plan.inputs.regions.reader, source, scan, wanted)
    return _painted(plan, like, labels, load, *warnings)


def _left_out_structures(by_cause: dict[str, list[Region]]) -> list[str]:
    return [
        f"structures that {cause} were left out: {listed({r.name or str(r.number) for r in some})}"
        for cause, some in by_cause.items()
        if some
    ]


def _load_structures(
    reader: RegionReader, source: StructureSource, scan: Scan, numbers: dict[int, tuple[int, ...]]
) -> Numbered:
    found = reader.read_mask(source.path)
    try:
        return [
            (number, voxels)
            for region in found.regions
            if region.number in numbers and (voxels := scan.voxels_of(region, found))
            for number in numbers[region.number]
        ]
    except UnfillableError as error:
        raise mask_error(
            f"{source}: {error.message}", "Leave it out with --mask-labels '!NAME'."
        ) from error
