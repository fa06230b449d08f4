"""Gzipped NIfTI."""

from roicrop.store.formats import OutputFormat, nii
from roicrop.store.formats.deflating import gzipped

FORMAT = OutputFormat(
    ".nii.gz",
    lambda patch, *place: gzipped(patch, nii.patch_header(patch, *place)),
    nii.FORMAT.load,
    compressed=True,
)
