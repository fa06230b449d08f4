"""Bringing shards that each wrote a folder of their own into one folder, and merging them there.

Each shard's last attempt is written again in the new folder, as if it had run there. Its own folder
is only read.
"""

import os
import shutil
from collections.abc import Iterator, Sequence
from functools import cached_property
from pathlib import Path
from typing import Any, cast

from roicrop.errors import OutputError
from roicrop.frozen import frozen
from roicrop.records import disk
from roicrop.records.journal import (
    Attempt,
    Attempts,
    Entry,
    Journal,
    journal_paths,
    ranges,
    read_attempts,
    read_lines,
)
from roicrop.records.lease import Lease
from roicrop.records.manifest import MANIFEST
from roicrop.records.run_record import differences, read_record, record_for, recorded_names
from roicrop.records.written_files import written_files
from roicrop.runtime.machine import usable_cores
from roicrop.runtime.schedule import chunks
from roicrop.store.edits import differing_files, edited_among, save_copies
from roicrop.store.folder import check_folder, put_labels, put_record
from roicrop.store.held_files import located
from roicrop.store.merge import finish

_ONE_RUN = "Give the folders of one run's shards, all cut with the same boxes, options and release."


@frozen
class _Shard:
    """A finished shard, in its own folder."""

    folder: Path
    attempt: Attempt

    def entries(self, offsets: Sequence[int]) -> Iterator[Entry]:
        wanted = set(offsets)
        lines = (item for at, item in read_lines(self.attempt.path) if at in wanted)
        return (cast(Entry, item.get("held", item)) for item in lines)

    @cached_property
    def checksums(self) -> dict[str, list[int]]:
        """Its files, each with the size and CRC that it was written with."""
        entries = self.entries([*self.attempt.offsets.values(), *self.attempt.held_offsets])
        return {name: sums for entry in entries for name, sums in entry.get("files", {}).items()}


def gather(folders: Sequence[Path], out: Path) -> Attempts:
    """Raises, with nothing changed, unless the folders and `out` hold every shard of one run.

    `out` may hold some of the shards already, or an earlier merge of them.
    """
    record = _shared_record(folders)
    check_folder(out, record, overwrite=False)
    shards = _finished_shards(folders, out)
    format = record["options"].get("format")
    _require_whole(shards, format)
    known = written_files(out)
    for name in (name for shard in shards for name in shard.checksums if name not in known):
        if os.path.lexists(out / name):
            raise OutputError(
                f"{out / name} is in the way, and roicrop did not write it.",
                "Move it, or choose another folder.",
            )
    with Lease(out) as lease:
        put_record(out, record_for(out, record))
        put_labels(out, recorded_names(folders[0]))
        journal = None
        for shard in shards:
            journal = _bring(shard, out, format, lease)
        return finish(out, lease, journal)


def _shared_record(folders: Sequence[Path]) -> dict[str, Any]:
    first = read_record(folders[0])
    for folder in folders[1:]:
        changed = differences(first, read_record(folder))
        if recorded_names(folder) != recorded_names(folders[0]):
            changed.append("the masks have other names or numbers")
        if changed:
            raise OutputError(
                f"{folder} has other settings than {folders[0]}: {'; '.join(changed)}.", _ONE_RUN
            )
    return first


def _attempts_in(folder: Path) -> Attempts:
    if attempts := read_attempts(folder):
        return attempts
    raise OutputError(
        f"{folder} has no record of a shard in {disk.STATE}.",
        f"Copy the whole folder, with the hidden {disk.STATE} in it.",
    )


def _finished_shards(folders: Sequence[Path], out: Path) -> list[_Shard]:
    """Return those to bring. Of a shard that has finished in several folders, the last counts."""
    others, own = {folder: _attempts_in(folder) for folder in folders}, read_attempts(out)
    first, start = next((folder, found.newest.start) for folder, found in others.items())
    for folder, found in (others | ({out: own} if own else {})).items():
        if found.newest.start["plan"] != start["plan"]:
            raise OutputError(
                f"{folder} was cut from other boxes than {first}, or by another release.", _ONE_RUN
            )
        if found.count != start["shards"] and not (found is own and found.is_merged):
            raise OutputError(
                f"{folder} is of a run in {found.count} shards, and {first} of one in "
                f"{start['shards']}.",
                _ONE_RUN,
            )
    shards = {
        index: _Shard(folder, attempt)
        for folder, found in others.items()
        for index, attempt in (found.shards or {0: found.newest}).items()
        if attempt.ended
    }
    wanted = own.unfinished() if own else range(start["shards"])
    if missing := [index for index in wanted if index not in shards]:
        raise OutputError(
            f"Of the run's {start['shards']} shards, these have finished in none of the folders: "
            f"{ranges(missing)}.",
            "Give their folders too, or run crop with each of them as --shard.",
        )
    return list(shards.values())


def _require_whole(shards: list[_Shard], format: str) -> None:
    """A folder has most likely come over a network, and perhaps not all of it."""
    owners: dict[str, _Shard] = {}
    for shard in shards:
        for name, sums in shard.checksums.items():
            if not disk.is_ours(name):
                raise OutputError(
                    f"{shard.attempt.path} lists {name!r}, which is no file of roicrop's.",
                    "Cut that shard again, into a new folder.",
                )
            if (owner := owners.setdefault(name, shard)).checksums[name] != sums:
                raise OutputError(
                    f"{owner.folder} and {shard.folder} hold different files as {name}.",
                    "Cut one of those shards again, into a new folder.",
                )
        differing = _differing(shard.folder, shard.checksums)
        if lost := differing - edited_among(shard.folder, format, differing):
            more = f", and so are {len(lost) - 1:,} more files" if len(lost) > 1 else ""
            raise OutputError(
                f"{shard.folder / min(lost)} is gone or damaged{more}.",
                "Copy that folder again, or run its shard again.",
            )


def _differing(folder: Path, checksums: dict[str, list[int]]) -> set[str]:
    recorded_files = [(name, *sums) for name, sums in checksums.items()]
    return differing_files(folder, recorded_files, usable_cores(), read_files=True)


def _bring(shard: _Shard, out: Path, format: str, lease: Lease) -> Path:
    """Return the shard's new journal. A file that was edited in `out` stays, or is saved."""
    there = {name: sums for name, sums in shard.checksums.items() if (out / name).exists()}
    differing = _differing(out, there)
    edited = edited_among(out, format, differing)
    staying = (there.keys() - differing) | _cut_alike(out, {name: there[name] for name in edited})
    save_copies(out, sorted(edited - staying), lease)
    wanted = [name for name in shard.checksums if name not in staying]
    with Journal(out, shard.attempt.start, lease) as journal:
        with disk.writing(out / MANIFEST):
            (out / MANIFEST).unlink(missing_ok=True)
        for some in chunks(wanted):
            journal.intend(some)
            for name in some:
                _link_or_copy(located(shard.folder, name), out / name, lease)
        for entries in chunks(shard.entries(list(shard.attempt.offsets.values()))):
            journal.add(entries)
        for lines in chunks(shard.attempt.held()):
            journal.hold(lines)
        journal.end()
    return journal.path


def _cut_alike(out: Path, checksums: dict[str, list[int]]) -> set[str]:
    """Return the files that `out` has once been given with these very checksums."""
    journals = journal_paths(out) if checksums else []
    return {
        name
        for _, item in (line for journal in journals for line in read_lines(journal))
        for name, sums in item.get("files", {}).items()
        if checksums.get(name) == sums
    }


def _link_or_copy(source: Path, target: Path, lease: Lease) -> None:
    with disk.whole_file(target, check=lease.check) as new:
        target.parent.mkdir(parents=True, exist_ok=True)
        new.unlink(missing_ok=True)
        if target.exists() and target.samefile(source):
            target.unlink()  # renaming one link of a file to another does nothing
        try:
            new.hardlink_to(source.resolve())
        except OSError:  # another disk, or one without hard links
            shutil.copyfile(source, new)
