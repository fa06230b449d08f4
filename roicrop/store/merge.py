"""Joining the shards' journals into the manifest, and removing what no row needs any more."""

import json
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from typing import BinaryIO

import numpy as np

from roicrop.errors import OutputError
from roicrop.store import files, formats
from roicrop.store.attempts import Attempts, ranges, read_attempts
from roicrop.store.journal import (
    DONE,
    Attempt,
    Entry,
    as_line,
    entry_at,
    files_named,
    journal_paths,
    read_lines,
)
from roicrop.store.lease import Lease, live_leases
from roicrop.store.manifest import MANIFEST, write_manifest
from roicrop.store.run_record import RECORD, read_record, record_text

_OPEN_AT_ONCE = 64


def merge(out: Path) -> Attempts:
    """Join the shards of a folder. Raises, naming them, while any is unfinished."""
    read_record(out)
    _complete(out, read_attempts(out))
    with Lease(out) as lease:
        return finish(out, lease)


def _complete(out: Path, attempts: Attempts | None) -> Attempts:
    if attempts is None:
        raise OutputError(f"No shard has started in {out}.", "Run crop or submit first.")
    if missing := attempts.unfinished():
        running = [index for index in missing if (index, attempts.count) in live_leases(out)]
        raise OutputError(
            f"{out} cannot be merged: of its {attempts.count} shards, these have not finished with "
            f"the current boxes: {ranges(missing)}"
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
    attempts = _complete(out, read_attempts(out, journal))
    columns = max((attempt.start["columns"] for attempt in attempts.in_order()), key=len)
    start = attempts.newest.start | {"shard": 0, "shards": 1, "columns": columns}
    volume_at = start["columns"].index("volume")
    held = {(e["cells"][volume_at], e["cells"][0]): e for e in _held_entries(attempts)}
    kept: set[str] = set()
    devices: set[str] = set()

    # The old journals go last: until then, they are all that knows of the stale files.
    with files.whole_file(out / files.STATE / DONE, files.scratch_path(out)) as new_journal:
        with new_journal.open("wb") as done:
            done.write(as_line({"start": start}))

            def rows() -> Iterator[list[str]]:
                for line in _lines_in_order(attempts):
                    entry: Entry = json.loads(line.decode())
                    done.write(line)
                    kept.update(entry.get("files", ()))
                    if held and "key" in entry:
                        held.pop((entry["cells"][volume_at], entry["cells"][0]), None)
                    devices.add(entry.get("device", ""))
                    # The first release's shards lack the last column.
                    yield entry["cells"] + [""] * (len(start["columns"]) - len(entry["cells"]))

            with (
                files.whole_file(out / MANIFEST, files.scratch_path(out)) as path,
                path.open("w", encoding="utf-8", errors="replace", newline="") as manifest,
            ):
                write_manifest(manifest, start["columns"], rows())
            for entry in held.values():
                done.write(as_line({"held": entry}))
                kept.update(entry["files"])
            if described := _describe(out, attempts, columns, list(held.values())):
                done.write(as_line({"intend": described}))
                kept.update(described)
            done.write(as_line({"end": True}))
        named = {name for several in devices for name in several.split(", ") if name}
        with files.whole_file(out / RECORD, files.scratch_path(out)) as path:
            path.write_text(record_text(read_record(out) | {"device": ", ".join(sorted(named))}))
        _remove_stale(out, kept, attempts.in_order()[-1])

    with files.writing(out):
        for path in (out / files.STATE).iterdir():
            if path.name not in (DONE, lease.path.name) and not path.is_dir():
                path.unlink(missing_ok=True)
    return attempts


def _describe(out: Path, attempts: Attempts, columns: list[str], held: list[Entry]) -> list[str]:
    name = read_record(out)["options"].get("format")
    describe = formats.output_format(name).describe if name in formats.NAMES else None
    rows = map(json.loads, _lines_in_order(attempts))
    return describe(out, columns, rows, held) if describe else []


def _held_entries(attempts: Attempts) -> Iterator[Entry]:
    """An earlier merge still speaks for the shards that have not run since."""
    all_ran = len(attempts.shards) == attempts.count
    for attempt in attempts.shards.values() if all_ran else attempts.in_order():
        yield from (entry_at(attempt.path, offset) for offset in attempt.held)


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


def _remove_stale(out: Path, kept: set[str], last: Attempt) -> None:
    """No row of the `last` attempt has been replaced, so those need not be read."""
    stale: set[str] = set()
    for journal in journal_paths(out):
        intended: list[str] = []
        known = set(last.offsets.values()) if journal == last.path else ()
        for _, item in read_lines(journal, known):
            stale.update(name for name in files_named(item) if name not in kept)
            if "end" in item:
                intended.clear()
            elif "start" in item:
                _remove_unfinished(out, intended)
            intended += item.get("intend", ())
        _remove_unfinished(out, intended)
    files.remove(out, stale)


def _remove_unfinished(out: Path, intended: list[str]) -> None:
    """An attempt that never ended may have left half of any file that it intended."""
    for name in filter(files.is_ours, intended):
        with suppress(OSError):
            files.unfinished(out / name).unlink()
    intended.clear()
