"""Finding what may be a volume under a path or pattern, by names and first bytes alone."""

import glob
import os
import re
from collections import deque
from collections.abc import Iterator
from itertools import compress
from operator import attrgetter
from pathlib import Path
from typing import NamedTuple

from roicrop.errors import VolumeError, reason
from roicrop.volumes.discovery.own_output import are_inputs
from roicrop.volumes.formats.first_bytes import is_dicom_file
from roicrop.volumes.formats.suffixes import is_data_file, main_file, may_be_dicom, volume_suffix
from roicrop.volumes.formats.volume_formats import FORMATS

ID = "{id}"
_ARCHIVE = re.compile(r"\.(zip|7z|rar|tar(\.\w+)?|tgz|tbz2?|txz|tzst)$", re.IGNORECASE)
_UNPACK = "roicrop does not look into archives, so unpack any that hold scans"
_ARCHIVES_NAMED = 10
# A tree can hold millions of files that end so, which need no closer look at their names.
_USUAL_SUFFIX = ".dcm"


class Location(NamedTuple):
    """A volume's file, or a folder with DICOM files in it, found at or under `root`."""

    path: Path
    root: Path
    pattern_id: str | None = None
    is_dicom: bool = False


def expand(pattern: str) -> list[tuple[Path, str | None]]:
    """Return the paths that a path or a pattern of `{id}` and `*` names, each with its id."""
    pattern = os.path.normpath(Path(pattern).expanduser())
    if os.path.lexists(pattern):
        return [(Path(pattern), None)]
    pieces = re.split(r"(\{id\}|\*+)", pattern)
    wildcard = regex = ""
    for piece in pieces:
        if piece == ID:
            regex += "(?P=id)" if "(?P<id>" in regex else "(?P<id>[^/]+)"
        else:
            regex += "[^/]*" if piece.startswith("*") else re.escape(piece)
        wildcard += "*" if piece == ID or piece.startswith("*") else glob.escape(piece)
    paths = sorted(glob.glob(wildcard))  # noqa: PTH207 (Path.glob takes no absolute pattern)
    matches = (re.fullmatch(regex, path) for path in paths)
    return [(Path(match[0]), match.groupdict().get("id")) for match in matches if match]


def fixed_part(pattern: str) -> Path:
    """Return the path itself, or the folder in which a pattern's first wildcard stands."""
    path = Path(pattern).expanduser()
    while not os.path.lexists(path) and (ID in str(path) or "*" in str(path)):
        path = path.parent
    return path


def find_locations(volumes: str, out: Path | None = None) -> tuple[list[Location], list[str]]:
    """Return the volumes, and warnings of what was passed over. `out` is the run's own folder."""
    roots = expand(volumes)
    if not roots:
        patterned = ID in volumes or "*" in volumes
        raise VolumeError(
            f"Nothing matches {volumes}." if patterned else f"{volumes} does not exist.",
            "Give a scan, a folder of scans, or a pattern such as 'scans/{id}/ct.nii.gz'.",
        )
    if roots[0][0].suffix.lower() in (".csv", ".tsv", ".xlsx", ".json") and len(roots) == 1:
        raise VolumeError(f"{volumes} is named as a box file.", "Give the volumes first.")
    found: list[Location] = []
    for root, pattern_id in roots:
        if root.is_dir():
            found += _search(root, pattern_id)
        elif (
            len(roots) == 1
            or volume_suffix(root.name)
            or _ARCHIVE.search(root.name)
            or is_dicom_file(root)
        ):
            path = main_file(root)
            is_dicom = may_be_dicom(path.name) and is_dicom_file(path)
            found.append(Location(path, root, pattern_id, is_dicom))
    inputs = are_inputs([(each.path, each.root) for each in found], fixed_part(volumes), out)
    by_path = {location.path: location for location in compress(found, inputs)}
    archives = [p for p, each in by_path.items() if _ARCHIVE.search(p.name) and not each.is_dicom]
    for archive in archives:
        del by_path[archive]
    listed = ", ".join(map(str, archives[:_ARCHIVES_NAMED]))
    if len(archives) > _ARCHIVES_NAMED:
        listed += f" and {len(archives) - _ARCHIVES_NAMED:,} more"
    if archives and not by_path:
        raise VolumeError(f"{volumes} gives no volume, but only archives: {listed}.", f"{_UNPACK}.")
    if not by_path:
        names = ", ".join(each.name for each in FORMATS)
        raise VolumeError(f"{volumes} holds no volume.", f"roicrop reads {names} and DICOM.")
    return list(by_path.values()), [f"passed over {listed}: {_UNPACK}"] if archives else []


def possible_dicom_files(folder: Path) -> list[Path]:
    return [folder / name for name in possible_dicom_names(folder)]


def possible_dicom_names(folder: Path) -> list[str]:
    return [
        item.name
        for item in _listing(folder)
        if _may_be_image(item.name) and (item.is_file() or _is_broken_link(item))
    ]


def _may_be_image(name: str) -> bool:
    return name.endswith(_USUAL_SUFFIX) or (name != "DICOMDIR" and may_be_dicom(name))


def _is_broken_link(item: os.DirEntry[str]) -> bool:
    """A link to a scan that has gone must be reported; any other broken link is a stray."""
    return item.is_symlink() and bool(volume_suffix(item.name)) and not Path(item).exists()


def _listing(folder: Path) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as items:
            found = [
                item
                for item in items
                if not item.name.startswith(".") and not (item.is_symlink() and _loops(item))
            ]
    except OSError as error:
        raise VolumeError(
            f"{folder} cannot be listed: {reason(error)}.",
            "Make it readable, or give a folder or pattern that leaves it out.",
        ) from error
    return sorted(found, key=attrgetter("name"))


def _loops(item: os.DirEntry[str]) -> bool:
    try:
        item.is_dir()
    except OSError:
        return True
    return False


def _folders(root: Path) -> Iterator[tuple[Path, list[os.DirEntry[str]]]]:
    """Yield each folder with its files. Links come last, so a real name wins over a link's."""
    seen = set(root.resolve().parents)
    folders, links = deque([root]), deque[Path]()
    while folders or links:
        folder = (folders or links).popleft()
        if (real := folder.resolve()) in seen or folder.name == "lost+found":
            continue
        seen.add(real)
        items = _listing(folder)
        for item in items:
            if item.is_dir():
                (links if item.is_symlink() else folders).append(Path(item))
        yield folder, [item for item in items if not item.is_dir()]


def every_file_under(root: Path) -> Iterator[Path]:
    return (Path(item) for _, items in _folders(root) for item in items if item.is_file())


def files_under(root: Path) -> Iterator[Path]:
    """Leave out the output of any run in the folder, unless it holds nothing else."""
    files = list(every_file_under(root))
    return compress(files, are_inputs([(file, root) for file in files], root, None))


def _search(root: Path, pattern_id: str | None) -> Iterator[Location]:
    for folder, items in _folders(root):
        for item in [item for item in items if not item.name.endswith(_USUAL_SUFFIX)]:
            is_volume = not may_be_dicom(item.name) and not is_data_file(item.name)
            if is_volume or _ARCHIVE.search(item.name):
                yield Location(Path(item), root, pattern_id)
        if any(_may_be_image(item.name) and is_dicom_file(Path(item)) for item in items):
            yield Location(folder, root, pattern_id, is_dicom=True)
