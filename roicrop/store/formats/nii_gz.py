"""Gzipped NIfTI."""

from roicrop.store.formats import nii
from roicrop.store.formats.deflating import gzipped
from roicrop.store.formats.interface import OutputFormat

FORMAT = OutputFormat(
    ".nii.gz",
    lambda patch, *place: gzipped(patch, nii.patch_header(patch, *place)),
    nii.FORMAT.load,
    compressed=True,
)
