"""One DICOM series as a volume: which of its files count, and what its header says."""

from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from roicrop.errors import VolumeError
from roicrop.geometry.arrays import Ints
from roicrop.runtime.workers import Workers
from roicrop.volumes.formats.dicom.headers.layouts import several_volumes
from roicrop.volumes.formats.dicom.headers.rescale import SUV, with_mappings
from roicrop.volumes.formats.dicom.headers.slices import ENHANCED
from roicrop.volumes.formats.dicom.headers.vendors import is_reversed
from roicrop.volumes.formats.dicom.pixels.frames import digests_of
from roicrop.volumes.formats.dicom.pixels.high_bit import lies_at_high_bit
from roicrop.volumes.formats.dicom.pixels.volume import DicomVolume, needs_real_values, paddings_of
from roicrop.volumes.formats.dicom.records import (
    LOSSY_JPEG,
    PET_MODALITY,
    ImageFile,
    Slice,
    folder_of,
)
from roicrop.volumes.formats.dicom.series.channels import channel_values
from roicrop.volumes.formats.dicom.series.grid import grid_of
from roicrop.volumes.formats.dicom.series.sorting import slabs_of, without_localizers
from roicrop.volumes.formats.dicom.series.stack import (
    OVERLAP,
    Contents,
    Stack,
    alternate,
    stack_slices,
)
from roicrop.volumes.source import SLAB
from roicrop.volumes.volume import BUILT_IN, Header

ONE_SLICE = "the volume is a single slice; if its series has more, give their folder"
JOINED = "several folders hold this series; they were read as one, and copies count once"
LOCALIZERS = "the series also holds localizer images, which were left out"

_Value = TypeVar("_Value")


def open_series(
    where: Path, files: list[ImageFile], workers: Workers, *, suv: bool, slab: int | None
) -> DicomVolume:
    """With `suv`, a PET's values are body-weight SUV. `slab` counts from 0."""
    files, localizers = without_localizers(files)
    _check_files(files)
    if slab is not None:
        files = slabs_of(files)[slab]
    by_path = {file.path: file for file in files}
    at_high_bit, bit_warnings = lies_at_high_bit(files)
    stacked = _stack(by_path, workers, at_high_bit)
    first = by_path[stacked.slices[0][0].path]
    wants_suv = suv and first.series.modality.upper() == PET_MODALITY
    if wants_suv:
        from roicrop.volumes.formats.dicom.pet.suv import in_suv

        stack, value_warnings = in_suv(stacked.slices, workers)
        mapped, unit = None, SUV
    else:
        mapped, value_warnings = with_mappings(stacked.slices)
        stack = mapped or stacked.slices
        # Only an enhanced file's unit takes its mapping into account.
        unit = "" if mapped and first.kind != ENHANCED else first.unit
    upside_down = {
        image
        for group in stack
        for channel, image in enumerate(group)
        if (which := by_path[image.path].reversed_volumes) and is_reversed(which, image, channel)
    }

    grid, warnings = grid_of(where, stack)
    warnings += tuple(sorted({warning for file in files for warning in file.warnings}))
    warnings += stacked.warnings + bit_warnings + value_warnings
    if localizers:
        warnings += (LOCALIZERS,)
    if grid.slice_positions is not None and alternate(stack):
        warnings += (OVERLAP,)
    if len(stack) == 1 and first.placed:
        warnings += (ONE_SLICE,)
    if len({folder_of(file.path) for file in files}) > 1:
        warnings += (JOINED,)

    def uids(groups: list[list[Slice]]) -> tuple[tuple[str, ...], ...]:
        return identifiers([[by_path[s.path].instance_uid or None for s in g] for g in groups])

    paddings = paddings_of(stack, by_path)
    rescaled = needs_real_values(stack, paddings.values())
    header = Header(
        kind=first.kind if slab is None else SLAB,
        grid=grid,
        channels=len(stack[0]),
        channel_values=channel_values(stack[0]),
        stored_type=np.dtype(np.float32 if rescaled else stack[0][0].stored_type),
        modality=files[0].series.modality or None,
        unit=unit or None,
        placed=first.placed,
        instance_order=instance_order(stack),
        instance_numbers=identifiers([[s.instance for s in group] for group in stack]),
        instance_uids=uids(stacked.found) or uids(stack),
        shear_is_tilt=True,
        frame_of_reference=files[0].series.frame_of_reference,
        warnings=tuple(dict.fromkeys(warnings)),
        reader=_reader(files, in_suv=wants_suv),
    )
    return DicomVolume(
        header, stack, by_path, rescaled, at_high_bit, upside_down, paddings, workers
    )


def _reader(files: list[ImageFile], *, in_suv: bool) -> str:
    if declined := [file for file in files if file.why_pydicom]:
        name, cause = Path(declined[0].path).name, declined[0].why_pydicom
        return f"pydicom, for {len(declined)} of {len(files)} files, such as {name}: {cause}"
    if any(file.stored and file.stored.form.compression == LOSSY_JPEG for file in files):
        return f"{BUILT_IN}, with SimpleITK for its {LOSSY_JPEG}"
    return f"{BUILT_IN}, with pydicom for the tags that --suv needs" if in_suv else BUILT_IN


def _check_files(files: list[ImageFile]) -> None:
    for file in files:
        if file.fault:
            raise VolumeError(
                f"{file.path}: {file.fault}.",
                "Copy the file again, or move it out of the folder."
                if file.damaged
                else "Export the scan again, or convert it to NIfTI.",
            )
    if several_volumes(files):
        raise VolumeError(
            f"{files[0].path} is a whole volume, and its series has {len(files) - 1} more, such "
            f"as {Path(files[1].path).name}.",
            "Name a single file, or give a pattern that matches one.",
        )
    unplaced = [file for file in files if not file.placed]
    if unplaced and len(files) > 1:
        raise VolumeError(
            f"{unplaced[0].path}: it states no position, so it cannot be stacked with the "
            f"{len(files) - 1} other files of its series.",
            "Name a single file, or move this one out of the folder.",
        )


def _stack(files: dict[str, ImageFile], workers: Workers, at_high_bit: bool) -> Stack:
    enhanced = {image for file in files.values() if file.kind == ENHANCED for image in file.slices}
    slices = [image for file in files.values() for image in file.slices]
    return stack_slices(
        slices, enhanced, Contents(partial(digests_of, files, workers, at_high_bit))
    )


def instance_order(stack: list[list[Slice]]) -> Ints | None:
    """Return the slices in the order that a viewer numbers them, if the files give one."""
    numbers = [(group[0].instance, group[0].frame, group[0].top_left) for group in stack]
    if len(stack) == 1:
        return np.zeros(1, dtype=np.int64)
    if len(set(numbers)) < len(numbers) or len({number[0] is None for number in numbers}) > 1:
        return None
    return np.array(sorted(range(len(numbers)), key=numbers.__getitem__))


def identifiers(by_slice: list[list[_Value | None]]) -> tuple[tuple[_Value, ...], ...]:
    """Return each slice's distinct values, or nothing if none has any or two slices share one."""
    own = tuple([tuple([v for v in dict.fromkeys(values) if v is not None]) for values in by_slice])
    every = [value for values in own for value in values]
    return own if every and len(set(every)) == len(every) else ()
