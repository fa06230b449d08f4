"""Finding what may be a volume under a path or pattern, by names and first bytes alone.

A search also names the files that may hold scans, but that roicrop does not read.
"""

import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from enum import Enum
from itertools import compress
from pathlib import Path
from typing import NamedTuple

from roicrop import files
from roicrop.errors import VolumeError, with_whole_urls
from roicrop.files.walk import (
    PathList,
    every_file_under,
    expand,
    fixed_part,
    folders_under,
    is_pattern,
    listing,
    unpacked_places,
    without_packed_twins,
)
from roicrop.volumes.discovery.own_output import OwnOutput
from roicrop.volumes.formats.first_bytes import PACKED_SUFFIXES, is_dicom_file, is_packed_dicom
from roicrop.volumes.formats.volume_formats import (
    FORMATS,
    is_data_file,
    main_file,
    may_be_dicom,
    volume_suffix,
)

# Of a text file that lists volumes.
LIST_SUFFIXES = (".txt", ".lst", ".list", ".s5cmd")
# A tree can hold millions of files that end so, which need no closer look at their names.
_USUAL_SUFFIX = ".dcm"

# Most runs never match these, so they are not compiled ahead.
_ARCHIVE = r"(?i)\.(7z(\.001)?|rar|tar\.\w+|tbz2?|txz|tzst)$"
_OTHER_FORMAT = (
    r"(?i)\.(h5|hdf5?|np[yz]|b2nd|tiff?|vt[ki]|brik|nii\.xz|(nrrd|mh[ad]|mnc|mif|brik)\.gz)$"
)
_CHUNKED_SUFFIXES = (".zarr", ".n5")
_CHUNKED_MARKS = (".zarray", ".zgroup", "zarr.json")
_MOST_NAMED = 10


class Location(NamedTuple):
    """A volume's file, or a folder with DICOM files in it, found at or under `root`."""

    path: Path
    root: Path
    pattern_id: str | None = None
    is_dicom: bool = False


class Unread(Enum):
    """Why a file is passed over, and what to do about it."""

    ARCHIVE = "roicrop reads no archives but zip, tar and tar.gz, so unpack any that hold scans"
    FAULTY_ARCHIVE = "they cannot be listed"
    PACKED_DICOM = (
        "roicrop reads DICOM files that are compressed whole only as gzip, so unpack them"
    )
    OTHER_FORMAT = "roicrop does not read that format, so convert any that hold scans to NIfTI"
    FORBIDDEN = "you may not read them, so make readable any that are scans"


def find_locations(volumes: str, out: Path | None = None) -> tuple[list[Location], list[str]]:
    """Return the volumes, and warnings of what was passed over. `out` is the run's own folder."""
    roots, own = _roots(volumes), OwnOutput(fixed_part(volumes), out)
    if roots[0][0].suffix.lower() in (".csv", ".tsv", ".xlsx", ".json") and len(roots) == 1:
        raise VolumeError(f"{volumes} is named as a box file.", "Give the volumes first.")
    if len(roots) == 1 and (fault := files.archive_fault(roots[0][0])):
        raise fault
    unread: dict[Location, Unread] = {}

    def at_root(root: Path) -> list[Location]:
        return _at_root(root, ids[root], unread, own, is_only=len(roots) == 1)

    ids = dict(roots)
    found = [location for some in files.for_each(at_root, list(ids)) for location in some]

    def inputs(locations: list[Location]) -> list[Location]:
        places = [(each.path, each.root) for each in locations]
        return list(compress(locations, own.are_inputs(places)))

    by_path = {location.path: location for location in _unpacked_once(inputs(found))}
    by_cause = defaultdict(list)
    faults: list[VolumeError] = []
    for location in inputs([*by_path.values(), *sorted(unread)]) if unread else ():
        if unread.get(location) is Unread.FAULTY_ARCHIVE:
            faults += filter(None, [files.archive_fault(location.path)])
        elif location in unread:
            by_cause[unread[location]].append(location.path)
    if faults and not by_path:
        raise faults[0]
    if by_cause and not by_path:
        cause, paths = next(iter(by_cause.items()))
        if paths == [Path(volumes)]:
            raise VolumeError(f"{volumes} is passed over: {cause.value}.")
        raise VolumeError(
            f"{volumes} gives no volume, but only {listed(paths)}.",
            f"Those are passed over: {cause.value}.",
        )
    if not by_path:
        names = ", ".join(each.name for each in FORMATS)
        raise VolumeError(f"{volumes} holds no volume.", f"roicrop reads {names} and DICOM.")
    warnings = [f"passed over {listed(paths)}: {cause.value}" for cause, paths in by_cause.items()]
    if faults:
        more = f" So are {len(faults) - 1:,} more." if len(faults) > 1 else ""
        warnings.append(f"an archive is passed over: {faults[0]}{more}")
    return list(by_path.values()), list(map(with_whole_urls, warnings))


def _roots(volumes: str) -> list[tuple[Path, str | None]]:
    """Each entry of a list must name something, or a mistyped one would be lost in silence."""
    patterns: Sequence[str] = volumes.paths if isinstance(volumes, PathList) else [volumes]
    if Path(volumes).suffix.lower() in LIST_SUFFIXES and files.is_file(Path(volumes).expanduser()):
        from roicrop.files.path_lists import read_path_list

        patterns = read_path_list(Path(volumes).expanduser())
    expanded = files.for_each(expand, patterns)
    for pattern, roots in zip(patterns, expanded, strict=True):
        if not roots:
            where = "" if pattern == volumes else f" It is listed in {volumes}."
            cause = (
                f"Nothing matches {pattern}."
                if is_pattern(pattern)
                else f"{pattern} does not exist."
            )
            raise VolumeError(
                cause + where,
                "Give a scan, a folder of scans, or a pattern such as 'scans/{id}/ct.nii.gz'.",
            )
    return [root for roots in expanded for root in roots]


def _at_root(
    root: Path,
    pattern_id: str | None,
    unread: dict[Location, Unread],
    own: OwnOutput,
    is_only: bool,
) -> list[Location]:
    if files.is_dir(root) and not files.archive_fault(root):
        return _search(root, pattern_id, unread, own.is_no_output)
    if volume_suffix(root.name) or is_dicom_file(root):
        path = main_file(root)
        return [Location(path, root, pattern_id, may_be_dicom(path.name) and is_dicom_file(path))]
    cause = _why_unread(root)
    if cause and not (is_only and cause in (Unread.OTHER_FORMAT, Unread.FORBIDDEN)):
        unread[Location(root, root)] = cause
        return []
    return [Location(root, root, pattern_id)] if is_only else []  # opening it says what it holds


def _unpacked_once(found: list[Location]) -> list[Location]:
    """Leave out what an archive holds, where that has also been found unpacked."""
    counts = without_packed_twins([location.path for location in found])
    return [
        location
        for location, has_no_twin in zip(found, counts, strict=True)
        if has_no_twin or _is_partly_unpacked(location.path)
    ]


def _is_partly_unpacked(packed: Path) -> bool:
    """Unpacking may have stopped halfway through a series."""
    if not files.is_dir(packed):
        return False
    names = set(possible_dicom_names(packed))
    folders = filter(files.is_dir, unpacked_places(packed))
    return not any(names.issubset(possible_dicom_names(folder)) for folder in folders)


def possible_dicom_files(folder: Path) -> list[Path]:
    return [folder / name for name in possible_dicom_names(folder)]


def possible_dicom_names(folder: Path) -> list[str]:
    return [
        item.name
        for item in listing(folder)
        if _may_be_image(item.name) and (item.is_file() or _is_broken_link(item))
    ]


def _may_be_image(name: str) -> bool:
    return name.endswith(_USUAL_SUFFIX) or (name != "DICOMDIR" and may_be_dicom(name))


def _is_broken_link(item: files.Entry) -> bool:
    """A link to a scan that has gone must be reported; any other broken link is a stray."""
    return item.is_symlink() and bool(volume_suffix(item.name)) and not Path(item).exists()


def files_under(root: Path) -> Iterator[Path]:
    """Leave out the output of any run in the folder, unless it holds nothing else."""
    found = list(every_file_under(root))
    return compress(found, OwnOutput(root, None).are_inputs([(file, root) for file in found]))


def _search(
    root: Path,
    pattern_id: str | None,
    unread: dict[Location, Unread],
    enters: Callable[[Path], bool],
) -> list[Location]:
    """Return the volumes, and add to `unread` what else may be one."""
    found: list[Location] = []
    chunked = set()
    for folder, items in folders_under(root, enters):
        count = len(found)
        has_dicom = any(_may_be_image(item.name) and is_dicom_file(Path(item)) for item in items)
        for item in [item for item in items if not item.name.endswith(_USUAL_SUFFIX)]:
            if not may_be_dicom(item.name) and not is_data_file(item.name):
                found.append(Location(Path(item), root, pattern_id))
            elif cause := _why_unread(item, beside_dicom=has_dicom):
                # A folder stands for its DICOM files, of which there may be thousands.
                path = folder if cause is Unread.PACKED_DICOM else Path(item)
                unread[Location(path, root)] = cause
        if has_dicom:
            found.append(Location(folder, root, pattern_id, is_dicom=True))
        elif folder.parent in chunked:
            chunked.add(folder)
        elif len(found) == count and _is_chunked_array(folder):
            chunked.add(folder)
            unread[Location(folder, root)] = Unread.OTHER_FORMAT
    return found


def _why_unread(file: Path | files.Entry, *, beside_dicom: bool = False) -> Unread | None:
    """Take a file that is not named as a volume. Return None if it is no scan, or is read.

    `beside_dicom` says that its folder's files will be opened, which shows any that is forbidden.
    """
    if files.is_archive(file):
        return Unread.FAULTY_ARCHIVE
    if re.search(_ARCHIVE, file.name):
        return Unread.ARCHIVE
    if re.search(_OTHER_FORMAT, file.name):
        return Unread.OTHER_FORMAT
    if file.name.lower().endswith(PACKED_SUFFIXES) and is_packed_dicom(Path(file)):
        return None if files.exists(Path(file).with_suffix("")) else Unread.PACKED_DICOM
    if not beside_dicom and Path(file).is_file() and not os.access(file, os.R_OK):
        return Unread.FORBIDDEN
    return None


def _is_chunked_array(folder: Path) -> bool:
    """Say whether the folder is one of Zarr or N5."""
    return folder.name.lower().endswith(_CHUNKED_SUFFIXES) or any(
        os.path.lexists(folder / mark) for mark in _CHUNKED_MARKS
    )


def listed(things: Sequence[object]) -> str:
    more = len(things) - _MOST_NAMED
    return ", ".join(map(str, things[:_MOST_NAMED])) + (f" and {more:,} more" if more > 0 else "")
