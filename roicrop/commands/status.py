"""What `roicrop status` and `roicrop merge` report of an output folder."""

import os
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache
from pathlib import Path
from typing import Any, cast

from roicrop.errors import OutputError, VolumeError
from roicrop.files.walk import from_record
from roicrop.records.journal import (
    REVISION,
    Attempts,
    Entry,
    cell,
    entry_at,
    read_attempts,
    read_lines,
    revision_of,
)
from roicrop.records.lease import live_leases
from roicrop.records.manifest import MANIFEST, iter_manifest
from roicrop.records.run_record import DIRECTION, NATIVE, read_record
from roicrop.records.written_files import manifest_entries
from roicrop.runtime.workers import Workers
from roicrop.store import migrations
from roicrop.store.edits import edited_among
from roicrop.volumes.discovery.catalog import Catalog, VolumeReading
from roicrop.volumes.volume import Header

_FAILURES_LISTED = 10


@dataclass(frozen=True)
class Status:
    """Rows by their state, and the shards in each state.

    `missing` rows have no result yet. `lost` rows were ok, but a file is gone or damaged. `edited`
    names the files that are whole, but no longer of the size that they were cut with. `outdated`
    counts, for each reason, the patches of an earlier release that a resume cuts again.
    """

    ok: int
    skipped: int
    failed: int
    missing: int
    merged: bool
    shards: dict[str, list[int]] = field(default_factory=dict)
    first_failures: list[dict[str, str]] = field(default_factory=list)
    lost: int = 0
    edited: list[str] = field(default_factory=list)
    outdated: dict[str, int] = field(default_factory=dict)


def status_of(out: Path) -> Status:
    record = read_record(out)
    attempts = read_attempts(out)
    if attempts is None:
        return _from_manifest(out) if (out / MANIFEST).exists() else Status(0, 0, 0, 0, False)
    counts = attempts.statuses()
    running = {index for index, count in live_leases(out) if count == attempts.count}
    unfinished = set(attempts.unfinished())
    shards: dict[str, list[int]] = {"finished": [], "running": [], "stopped": [], "not_started": []}
    for index in range(attempts.count):
        if index in running or index not in unfinished:
            shards["running" if index in running else "finished"].append(index)
        else:
            shards["stopped" if index in attempts.shards else "not_started"].append(index)
    odd = [entry for entry in _entries(attempts) if any(_of_other_size(out, entry))]
    names = [name for entry in odd for name in _of_other_size(out, entry)]
    edited = edited_among(out, record["options"].get("format"), names)
    lost = list(_lost(out, odd, edited))
    return Status(
        ok=counts["ok"] - len(lost),
        skipped=counts["skipped"],
        failed=counts["failed"],
        missing=counts["missing"],
        merged=attempts.is_merged and _is_whole(out / MANIFEST, attempts.newest.start["rows"]),
        shards=shards,
        first_failures=[*lost, *_first_failures(attempts)][:_FAILURES_LISTED],
        lost=len(lost),
        edited=sorted(edited),
        outdated=_outdated(record, attempts),
    )


def _entries(attempts: Attempts) -> Iterator[Entry]:
    """Yield the latest entry of each row."""
    latest = {index: attempt for attempt in attempts.in_order() for index in attempt.offsets}
    for attempt in attempts.in_order():
        wanted = {offset for index, offset in attempt.offsets.items() if latest[index] is attempt}
        yield from (cast(Entry, item) for at, item in read_lines(attempt.path) if at in wanted)


def _of_other_size(out: Path, entry: Entry) -> Iterator[str]:
    """Go by sizes, since reading every patch would take as long as a resume."""
    for name, size_and_crc in entry.get("files", {}).items():
        size = (out / name).stat().st_size if (out / name).is_file() else 0
        if not size or (size_and_crc and size != size_and_crc[0]):
            yield name


def _lost(out: Path, entries: Iterable[Entry], edited: set[str]) -> Iterator[dict[str, str]]:
    for entry in entries:
        if name := next((n for n in _of_other_size(out, entry) if n not in edited), None):
            state = "cut short or damaged" if (out / name).is_file() else "gone"
            yield {"id": cell(entry, "id"), "message": f"{name} is {state}. Run crop again."}


def _outdated(record: dict[str, Any], attempts: Attempts) -> dict[str, int]:
    def old() -> Iterator[Entry]:
        entries = (entry for entry in _entries(attempts) if entry.get("files"))
        return (entry for entry in entries if revision_of(entry) < REVISION)

    columns = attempts.newest.start["columns"]
    first = min(old(), key=lambda entry: cell(entry, "volume", columns), default=None)
    if first is None:
        return {}
    with Workers(1) as workers:

        @cache
        def headers() -> Callable[[str], Header | None]:
            """The scans are searched for only if the folder alone does not tell."""
            with suppress(VolumeError):
                volumes = from_record(record["inputs"].get("volumes"))
                catalog = Catalog(volumes, workers, VolumeReading.recorded(record["options"]))
                return migrations.nifti_headers(catalog, catalog.resolve)
            return lambda name: None

        direction = record.get(DIRECTION, first["orientation"])
        if direction == NATIVE or record["options"].get("orient", "box") != "box":
            direction = None
        folder = migrations.OldFolder(record, direction, lambda name: headers()(name))
        reasons = (folder.why_outdated(entry, columns) for entry in old())
        return dict(Counter(filter(None, reasons)))


def _is_whole(manifest: Path, rows: int) -> bool:
    try:
        if sum(1 for _ in iter_manifest(manifest)) < rows:
            return False
    except OutputError:
        return False
    with manifest.open("rb") as file:
        file.seek(-1, os.SEEK_END)
        return file.read() == b"\n"


def _first_failures(attempts: Attempts) -> list[dict[str, str]]:
    latest = {index: attempt for attempt in attempts.in_order() for index in attempt.offsets}
    failed = sorted(
        index for index, attempt in latest.items() if attempt.statuses[index] == "failed"
    )
    entries = (entry_at(latest[i].path, latest[i].offsets[i]) for i in failed[:_FAILURES_LISTED])
    return [{"id": cell(entry, "id"), "message": cell(entry, "message")} for entry in entries]


def _from_manifest(out: Path) -> Status:
    """For a folder that was copied without its hidden journals."""
    counts = dict.fromkeys(("ok", "skipped", "failed"), 0)
    failures = []
    for row in iter_manifest(out / MANIFEST):
        counts[row["status"]] = counts.get(row["status"], 0) + 1
        if row["status"] == "failed" and counts["failed"] <= _FAILURES_LISTED:
            failures.append({"id": row["id"], "message": row["message"]})
    lost = list(_lost(out, (entry for entry, _ in manifest_entries(out)), set()))
    ok, listed = counts["ok"] - len(lost), [*lost, *failures][:_FAILURES_LISTED]
    return Status(ok, counts["skipped"], counts["failed"], 0, True, {}, listed, len(lost))
