"""Choosing how a file's frames are placed, by what kind of image it holds."""

from roicrop.volumes.formats.dicom.file_records import ImageFile
from roicrop.volumes.formats.dicom.file_slices import with_slices
from roicrop.volumes.formats.dicom.frame_stacks import (
    is_reconstructed_spect,
    with_dose_frames,
    with_spect_frames,
)
from roicrop.volumes.formats.dicom.tags import Dataset, is_tiled
from roicrop.volumes.formats.dicom.tiles import with_tiles


def with_planes(image: ImageFile, dataset: Dataset, pixel_kind: str) -> ImageFile:
    """`pixel_kind` is the stored type of float pixels, and "" for integers."""
    if image.series.is_dose:
        return with_dose_frames(image, dataset, pixel_kind)
    if is_reconstructed_spect(dataset):
        return with_spect_frames(image, dataset, pixel_kind)
    return (with_tiles if is_tiled(dataset) else with_slices)(image, dataset, pixel_kind)
