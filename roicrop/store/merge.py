"""Joining the shards' journals into the manifest, and removing what no row needs any more."""

import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import AbstractContextManager, nullcontext, suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from roicrop.errors import OutputError
from roicrop.options.output_formats import FORMATS
from roicrop.records import disk
from roicrop.records.journal import (
    DONE,
    REVISION,
    Attempt,
    Attempts,
    Entry,
    Held,
    Start,
    as_line,
    cell,
    files_named,
    journal_paths,
    ranges,
    read_attempts,
    read_lines,
    revision_of,
)
from roicrop.records.lease import Lease, live_leases
from roicrop.records.manifest import MANIFEST, write_manifest
from roicrop.records.run_record import RECORD, read_record, record_text
from roicrop.store import formats
from roicrop.store.earlier import row_today

_OPEN_AT_ONCE = 64


def merge(out: Path) -> Attempts:
    """Join the shards of a folder. Raises, naming them, while any is unfinished."""
    read_record(out)
    _require_complete(out, read_attempts(out))
    with Lease(out) as lease:
        return finish(out, lease)


def _require_complete(out: Path, attempts: Attempts | None) -> Attempts:
    if attempts is None:
        raise OutputError(f"No shard has started in {out}.", "Run crop or submit first.")
    if missing := attempts.unfinished():
        running = [index for index in missing if (index, attempts.count) in live_leases(out)]
        raise OutputError(
            f"{out} cannot be merged: of its {attempts.count} shards, these have not finished with "
            f"the current boxes and release: {ranges(missing)}"
            + (f" (still running: {ranges(running)})." if running else "."),
            "Submit again, or run crop with each of them as --shard.",
        )
    if lost := attempts.statuses()["missing"]:
        raise OutputError(
            f"{out} cannot be merged: {lost:,} rows are in no shard, so the volumes changed while "
            "the shards were starting.",
            "Run every shard again. Finished patches stay.",
        )
    return attempts


def finish(out: Path, lease: Lease, journal: Path | None = None) -> Attempts:
    """Merge, under the lease of the whole folder. Each step can be taken again after a kill."""
    attempts = _require_complete(out, read_attempts(out, journal))
    start = attempts.newest.start | {"shard": 0, "shards": 1}
    name = read_record(out)["options"].get("format")
    format = formats.output_format(name) if name in FORMATS else None
    listed = _Listed(start["columns"], _held_lines(attempts))

    # The old journals go last, since only they know of the stale files.
    with lease.whole_file(out / disk.STATE / DONE) as new_journal:
        with new_journal.open("wb") as done:
            done.write(as_line({"start": start}))
            _write_tables(out, start, _copied(attempts, done), listed, lease)
            done.writelines(map(as_line, listed.held.values()))
            held_files = {name for line in listed.held.values() for name in line["held"]["files"]}
            held_files -= listed.files
            if format and format.describe:
                entries = lease.checking(map(json.loads, _lines_in_order(attempts)))
                if described := format.describe(out, start["columns"], entries):
                    done.write(as_line({"intend": described}))
                    listed.files.update(described)
            done.write(as_line({"end": True}))
        named = {name for several in listed.devices for name in several.split(", ") if name}
        with lease.whole_file(out / RECORD) as path:
            path.write_text(record_text(read_record(out) | {"device": ", ".join(sorted(named))}))
        if format and format.read_by_folder:
            from roicrop.store.held_files import put_aside

            put_aside(out, held_files, lease)
        _remove_stale(out, listed.files | held_files, attempts.in_order()[-1], lease)

    with disk.writing(out):
        for path in lease.checking((out / disk.STATE).iterdir()):
            if path.name not in (DONE, lease.path.name) and not path.is_dir():
                path.unlink(missing_ok=True)
    return attempts


def _copied(attempts: Attempts, done: BinaryIO) -> Iterator[Entry]:
    """Yield each row's entry in the manifest's order, and copy its line to the new journal."""
    for line in _lines_in_order(attempts):
        done.write(line)
        yield json.loads(line.decode())


def _write_tables(
    out: Path, start: Start, entries: Iterable[Entry], listed: "_Listed", lease: Lease
) -> None:
    """Write the manifest, and patch_boxes.csv if the run has it. `listed` is told of each row."""

    def rows(add_boxes: Callable[[Entry], None]) -> Iterator[list[str]]:
        for entry in entries:
            if "key" in entry:
                listed.add(entry)
            add_boxes(entry)
            yield _cells_today(entry, start["columns"])

    with lease.whole_file(out / MANIFEST) as path, _writing_boxes(out, start, lease) as add_boxes:
        with path.open("w", encoding="utf-8", errors="replace", newline="") as manifest:
            write_manifest(manifest, start["columns"], rows(add_boxes))
        listed.require_consistent(out)


class _Listed:
    """What the manifest's finished rows have, taken together."""

    def __init__(self, columns: list[str], held: Iterable[Held]) -> None:
        self._columns = columns
        # The held rows that no finished row has replaced.
        self.held = {self._volume_and_id(line["held"]): line for line in held}
        self.files: set[str] = set()
        self.devices: set[str] = set()
        self._revisions: set[int] = set()
        self._unlisted: Counter[str] = Counter()  # for each tar, its samples that no row has yet

    def _volume_and_id(self, entry: Entry) -> tuple[str, str]:
        return cell(entry, "volume", self._columns), cell(entry, "id")

    def add(self, entry: Entry) -> None:
        if self.held:
            self.held.pop(self._volume_and_id(entry), None)
        self.devices.add(entry.get("device", ""))
        self._revisions.add(revision_of(entry))
        self.files.update(entry["files"])
        for name in entry["files"] if "sharing" in entry else ():
            self._unlisted[name] = self._unlisted.get(name, entry["sharing"]) - 1

    def require_consistent(self, out: Path) -> None:
        hint = "Run every shard again. Finished patches stay where they can."
        if len(self._revisions) > 1:
            raise OutputError(
                f"{out} cannot be merged: two releases of roicrop cut its shards.", hint
            )
        for name in (name for name, count in self._unlisted.items() if count > 0):
            raise OutputError(
                f"{out} cannot be merged: {name} holds samples that another shard has cut again "
                "or dropped.",
                hint,
            )


def _writing_boxes(
    out: Path, start: Start, lease: Lease
) -> AbstractContextManager[Callable[[Entry], None]]:
    if "box_columns" not in start:
        return nullcontext(lambda entry: None)
    from roicrop.records.patch_boxes_file import writing_patch_boxes

    return writing_patch_boxes(out, start, lease)


def _cells_today(entry: Entry, columns: list[str]) -> list[str]:
    if revision_of(entry) == REVISION:
        return entry["cells"]
    row = row_today(entry, columns)
    return [row[name] for name in columns]


def _held_lines(attempts: Attempts) -> Iterator[Held]:
    """Those of an earlier merge count too, unless every shard has run since."""
    all_ran = len(attempts.shards) == attempts.count
    for attempt in attempts.shards.values() if all_ran else attempts.in_order():
        yield from attempt.held()


def _lines_in_order(attempts: Attempts) -> Iterator[bytes]:
    parts = attempts.in_order()
    places = np.zeros((attempts.newest.start["rows"], 2), np.int64)
    for number, attempt in enumerate(parts):
        places[list(attempt.offsets), 0] = number
        places[list(attempt.offsets), 1] = list(attempt.offsets.values())

    opened: dict[int, BinaryIO] = {}
    try:
        for number, offset in zip(*(map(int, column) for column in places.T), strict=True):
            if number not in opened:
                if len(opened) == _OPEN_AT_ONCE:
                    opened.pop(next(iter(opened))).close()
                opened[number] = parts[number].path.open("rb")
            opened[number].seek(offset)
            yield opened[number].readline().rstrip(b"\n") + b"\n"
    finally:
        for file in opened.values():
            file.close()


def _remove_stale(out: Path, kept: set[str], last: Attempt, lease: Lease) -> None:
    """Remove the journals' files that are not `kept`. All the rows of `last` are, and go unread."""
    stale: set[str] = set()
    for journal in journal_paths(out):
        intended: list[str] = []
        known = set(last.offsets.values()) if journal == last.path else ()
        for _, item in read_lines(journal, known):
            stale.update(name for name in files_named(item) if name not in kept)
            if "end" in item:
                intended.clear()
            elif "start" in item:
                _remove_unfinished(out, intended, lease)
            intended += item.get("intend", ())
        _remove_unfinished(out, intended, lease)
    disk.remove(out, lease.checking(stale))


def _remove_unfinished(out: Path, intended: list[str], lease: Lease) -> None:
    """An attempt that never ended may have left half of any file that it intended."""
    for name in lease.checking(filter(disk.is_ours, intended)):
        with suppress(OSError):
            disk.unfinished(out / name).unlink()
    intended.clear()
