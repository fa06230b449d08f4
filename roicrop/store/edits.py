"""Patches and masks that somebody has changed in the output folder, which no resume may lose."""

import shutil
from collections.abc import Collection, Iterable
from itertools import count
from pathlib import Path

from roicrop.records import disk
from roicrop.records.disk import EDITED
from roicrop.records.journal import journal_paths, read_lines
from roicrop.records.lease import Lease
from roicrop.runtime.schedule import chunks
from roicrop.runtime.threads import thread_pool
from roicrop.store.earlier import RecordedFile
from roicrop.store.formats import output_format
from roicrop.store.held_files import held_names, located


def edited_among(out: Path, format: str, names: Collection[str]) -> set[str]:
    """Return those of the files that are whole and valid, but not as roicrop wrote them."""
    present = {name for name in names if disk.is_ours(name) and located(out, name).is_file()}
    written: dict[str, set[tuple[int, ...]]] = {}
    # A run that was killed may have written a file, and not yet its checksum.
    unrecorded: set[str] = set()
    for journal in journal_paths(out) if present else ():
        intended: set[str] = set()
        for _, item in read_lines(journal):
            intended |= present.intersection(item.get("intend", ()))
            for name, checksum in item.get("held", item).get("files", {}).items():
                if name in present and checksum:
                    written.setdefault(name, set()).add(tuple(checksum))
            intended.difference_update(item.get("files", ()))
        unrecorded |= intended
    return {
        name
        for name in written.keys() - unrecorded
        if disk.checksum_of(path := located(out, name)) not in written[name]
        and _is_valid(path, format)
    }


def _is_valid(path: Path, format: str) -> bool:
    try:
        output_format(format).read_whole(path)
    except MemoryError:
        raise
    except Exception:  # each format's library has errors of its own for a damaged file
        return False
    return True


def save_copies(out: Path, names: Iterable[str], lease: Lease) -> None:
    """Copy the files into the folder of edits, where an earlier and different copy stays too."""
    for name in names:
        source = located(out, name)
        checksum = disk.checksum_of(source)
        places = (out / EDITED / (f"{n}/{name}" if n > 1 else name) for n in count(1))
        copy = next(p for p in places if not p.exists() or disk.checksum_of(p) == checksum)
        with lease.whole_file(copy) as temporary:
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(source, temporary)


def differing_files(
    out: Path, recorded_files: Iterable[RecordedFile], jobs: int, *, read_files: bool
) -> set[str]:
    """Return the files that are gone, or not as the journals have them."""
    held = held_names(out)

    def is_intact(file: RecordedFile) -> bool:
        name, size, crc = file
        path = located(out, name) if name in held else out / name
        if read_files:
            return disk.checksum_of(path) == (size, crc)
        return path.is_file() and path.stat().st_size == size

    differing: set[str] = set()
    with thread_pool(jobs) as pool:
        # A folder that was copied without its journals has no checksums.
        for some in chunks(sorted(file for file in recorded_files if len(file) > 1)):
            intact = zip(some, pool.map(is_intact, some), strict=True)
            differing.update(name for (name, _, _), ok in intact if not ok)
    return differing
