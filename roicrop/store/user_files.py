"""Guards for the files and folders that a user names for writing."""

import os
from collections.abc import Iterable, Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any

from roicrop.boxes.formats import SUFFIXES
from roicrop.errors import OutputError
from roicrop.files import archives_in
from roicrop.files.urls import is_url
from roicrop.files.walk import every_file_under, expand
from roicrop.records.disk import writing
from roicrop.records.run_record import each_input
from roicrop.volumes.formats.first_bytes import is_dicom_file
from roicrop.volumes.formats.volume_formats import main_file, volume_suffix

# What an input's folder is searched for, besides volumes.
_ALSO_READ = {
    "boxes": tuple(SUFFIXES),
    "against": tuple(SUFFIXES),
    "transform": (".tfm", ".txt", ".mat", ".h5", ".hdf5"),
}


def refuse_to_replace(paths: Iterable[Path], *, overwrite: bool) -> None:
    for path in paths:
        with writing(path):
            exists, regular = os.path.lexists(path), path.is_file()
        if exists and not regular:
            raise OutputError(f"{path} is in the way, and is not a file.", "Choose another name.")
        if exists and not overwrite:
            raise OutputError(f"{path} exists.", "Choose another name, or pass --overwrite.")


def refuse_to_replace_inputs(paths: Iterable[Path], inputs: Mapping[str, Any]) -> None:
    """Refuse to write over a file that is read, under any of its names. No option allows that.

    `inputs` is as in run.json: by name, a file, folder or pattern, or a dict or list of those.
    """
    existing = {key: path for path in paths for key in map(_inode, {path, main_file(path)}) if key}
    for name, given in each_input(inputs) if existing else ():
        if is_url(given):
            continue
        # A folder of scans is listed only if it could be searched for such a file.
        in_folders = any(_is_searched_for(path, name) for path in existing.values())
        for root, _ in expand(given):
            root = next(iter(archives_in(root)), root)
            for file in every_file_under(root) if in_folders and root.is_dir() else [root]:
                path = existing.get(_inode(file) or (0, 0))
                if path and (file == root or _is_searched_for(file, name)):
                    raise OutputError(
                        f"{path} is an input ({name.replace('_', ' ')}: {given}), so it cannot "
                        "be replaced.",
                        "Write to another place.",
                    )


def _is_searched_for(path: Path, input_name: str) -> bool:
    name = path.name.lower()
    is_other = name.removesuffix(".gz").endswith(_ALSO_READ.get(input_name, ()))
    return is_other or bool(volume_suffix(name)) or is_dicom_file(path)


def _inode(path: Path) -> tuple[int, int] | None:
    with suppress(OSError, ValueError):
        status = path.stat()
        return status.st_dev, status.st_ino
    return None


def make_folder_for(path: Path) -> None:
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
