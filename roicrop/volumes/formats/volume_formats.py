"""The table of formats that hold a volume in a file. For DICOM, see the folder `dicom`."""

from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from typing import Any, NamedTuple

from roicrop.volumes.formats.nifti import open_nifti, pair_member
from roicrop.volumes.source import ReaderTools
from roicrop.volumes.volume import Volume


class Pair(NamedTuple):
    """How a format keeps its header in one file and its voxels in another."""

    header_suffixes: tuple[str, ...]
    find_data: Callable[[Path], Path | None]
    # For a format whose volumes may also be named by their data file.
    data_suffixes: tuple[str, ...] = ()
    find_header: Callable[[Path], Path | None] = lambda path: None


class VolumeFormat(NamedTuple):
    """A format's name in messages, the suffixes of its single files, and its reader."""

    name: str
    suffixes: tuple[str, ...]
    open: Callable[[Path, ReaderTools], Volume]
    pair: Pair = Pair((), lambda path: None)
    # Every file that holds voxels, where `pair` finds only a single block.
    data_files: Callable[[Path], tuple[Path, ...]] = lambda path: ()


def _later(module: str, function: str) -> Callable[..., Any]:
    """Stand for a function of a module in this folder, which is imported when it is called."""
    name = f"{__package__}.{module}"
    return lambda *arguments: getattr(import_module(name), function)(*arguments)


_open_nrrd, _nrrd_storage = _later("itk", "open_nrrd"), _later("nrrd_header", "nrrd_storage")
_open_meta, _meta_storage = _later("itk", "open_meta"), _later("meta_header", "meta_storage")

_HDR = Pair(
    (".hdr", ".hdr.gz"),
    lambda path: pair_member(path, ".img"),
    (".img", ".img.gz"),
    lambda path: pair_member(path, ".hdr"),
)
_NHDR = Pair((".nhdr",), lambda path: _nrrd_storage(path).path)
_MHD = Pair((".mhd",), lambda path: _meta_storage(path).path)

FORMATS = [
    VolumeFormat("NIfTI", (".nii", ".nii.gz"), open_nifti, _HDR),
    VolumeFormat(
        "NRRD", (".nrrd",), _open_nrrd, _NHDR, lambda path: _nrrd_storage(path).data_files
    ),
    VolumeFormat(
        "MetaImage", (".mha",), _open_meta, _MHD, lambda path: _meta_storage(path).data_files
    ),
]

# Volumes that roicrop does not read. They are refused by name, not passed over.
REFUSED_FORMATS = {
    ".mgz": "FreeSurfer MGH",
    ".mgh": "FreeSurfer MGH",
    ".mnc": "MINC",
    ".par": "Philips PAR/REC",
    ".gipl": "GIPL",
    ".mif": "MRtrix",
    ".nii.bz2": "bzip2 NIfTI",
    ".nii.zst": "Zstandard NIfTI",
}
