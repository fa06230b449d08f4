"""DICOM SEG and RTSTRUCT. They are one source, since only parsing a file tells which it is."""

from itertools import count
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from roicrop.files.lending import read_each, read_one
from roicrop.regions.region import ReferredScan, RegionSet, RegionSource
from roicrop.runtime.workers import Workers
from roicrop.volumes.formats.first_bytes import is_dicom_file

if TYPE_CHECKING:
    from roicrop.volumes.formats.dicom.records import Series

_FILES_AT_ONCE = 64


class StructureFile(NamedTuple):
    """What a SEG or an RTSTRUCT says before its frames or contours."""

    path: Path
    series: "Series"  # its own
    referred: ReferredScan = ReferredScan()
    label_names: tuple[tuple[str, int], ...] = ()


def structure_files(paths: list[Path], workers: Workers) -> list[StructureFile]:
    """Return those of the files that are a SEG or an RTSTRUCT."""
    found = read_each(
        workers, _describe_in_worker, [(path,) for path in paths], chunk=_FILES_AT_ONCE
    )
    return [file for file in found if file]


def without_repeats(numbers: list[int]) -> list[int]:
    """Return a list's numbers, of which each repeat takes the next after the highest."""
    free = count(max(numbers, default=0) + 1)
    return [next(free) if number in numbers[:n] else number for n, number in enumerate(numbers)]


def numbers_for_unlisted(unlisted: list[int], listed: list[int]) -> list[int]:
    """Regions that the list lacks keep their numbers, but for one that a repeat has taken."""
    free = count(max([0, *unlisted, *listed]) + 1)
    return [next(free) if number in listed else number for number in unlisted]


# These two import in their bodies, so that only the worker process loads pydicom.
def _describe_in_worker(path: Path) -> StructureFile | None:
    from roicrop.regions.sources.dicom_worker import describe_structures

    return describe_structures(path)


def _read_in_worker(path: Path) -> RegionSet | None:
    from roicrop.regions.sources.dicom_worker import read_structures

    return read_structures(path)


SOURCE = RegionSource(is_dicom_file, lambda path, workers: read_one(workers, _read_in_worker, path))
