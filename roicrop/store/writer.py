"""Putting outcomes into the output folder and its journal."""

import os
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable
from contextlib import suppress
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from isal import isal_zlib

from roicrop.errors import OutputError
from roicrop.geometry.arrays import Ints
from roicrop.kernels.backend import Backend
from roicrop.options.settings import Options
from roicrop.outcomes import EMPTY_MASK, Outcome
from roicrop.records.disk import Pieces, write_whole, writing
from roicrop.records.journal import REVISION, Entry, Held, Journal, row_of
from roicrop.records.manifest import MANIFEST, PLACEMENT
from roicrop.runtime.faults import Fault
from roicrop.runtime.schedule import chunks
from roicrop.store.earlier import MOVED, OTHER_ROW, OTHER_VALUES, Finished, Reuse, row_today
from roicrop.store.manifest_rows import ManifestRows

if TYPE_CHECKING:
    from roicrop.store.formats import OutputFormat

_FOLDERS = {"patch": "patches", "mask": "masks"}
EDITED_NOTE = (
    "a file of it was edited after it was cut, and is kept; remove it to have it cut again"
)


class DataSet(NamedTuple):
    """What a format that describes all its cases together must know of the scans."""

    channel_count: int  # what most volumes have, or 0 if none could be opened
    # By a volume's name. It gives none if the volume cannot be opened.
    channel_names: Callable[[str], list[str]]
    patients: Ints | None  # a number for each row, unless the run has folds


class Run(NamedTuple):
    """All that a writer knows of the run."""

    out: Path
    options: Options
    rows: ManifestRows
    shard: int
    backend: Backend
    survey: Callable[[], DataSet]  # it opens scans, so only a format that needs it calls it


class Delivered(NamedTuple):
    """A batch's outcomes without their arrays, and the part of their writing that is left."""

    outcomes: list[Outcome]
    write_the_rest: Callable[[], None] | None
    # Its other rows, which were compared and not written. Each says how it differs, or "".
    put_off: dict[int, str]


class Settled(NamedTuple):
    """What the journal has gained from some rows."""

    outcomes: list[Outcome]
    put_off: dict[int, str]  # as in `Delivered`
    held: list[Finished]  # earlier patches that stay on disk, although no row lists them


class Writer(ABC):
    """Writes one attempt of one shard. A subclass decides which files the patches go into."""

    def __init__(self, format: "OutputFormat", run: Run, journal: Journal, work: Reuse) -> None:
        self._run, self._journal, self._work = run, journal, work
        self._out, self._rows = run.out, run.rows
        self._format = format
        self._check = journal.lease.check
        self._may_have_manifest = True
        # By row, why one that had been finished is cut again.
        self.reasons = dict(work.reasons)
        self._begin()

    def go_on_with(self, work: Reuse) -> None:
        """Take up what is left to do once the doubtful rows have been compared."""
        self._work = work
        self.reasons |= work.reasons

    def keep(self, rows: list[int]) -> Settled:
        """Record an earlier attempt's rows again, with today's places and carried cells."""
        return Settled(self._record_again({row: self._work.kept[row] for row in rows}), {}, [])

    def _record_again(self, rows: dict[int, Finished]) -> list[Outcome]:
        outcomes, entries = [], []
        for row, finished in rows.items():
            entry = finished.entry()
            earlier = row_today(entry, finished.columns)
            entry["key"], entry["origin"] = self._work.keys[row], self._work.origins[row]
            entry["revision"] = REVISION
            notes = entry["notes"] + self._edit_notes(entry["files"])
            outcome = Outcome(row, "ok", notes=notes, orientation=entry["orientation"])
            if earlier["status"] == "skipped":
                outcome = Outcome(row, "skipped", EMPTY_MASK)
            outcomes.append(outcome)
            entry["index"], entry["cells"] = row, self._rows.renewed(outcome, earlier)
            entries.append(self._renewed(entry))
        self._journal.add(entries)
        return outcomes

    def _renewed(self, entry: Entry) -> Entry:
        """Bring what the format adds to a kept row's entry up to date."""
        return entry

    def _edit_notes(self, paths: Iterable[str]) -> list[str]:
        return [] if self._work.edited.keys().isdisjoint(paths) else [EDITED_NOTE]

    def hold(self, finished: list[Finished]) -> list[Finished]:
        """Keep these patches on disk, although no row lists them. Return those that have files."""
        finished = [row for row in finished if row.files]
        for some in chunks(finished):
            self._journal.hold([Held(held=row.entry(), columns=row.columns) for row in some])
        return finished

    def deliver(self, outcomes: list[Outcome]) -> Delivered:
        """Do what any thread may do. The run's own thread then passes the result to `settle`."""
        for n, outcome in enumerate(outcomes):
            if outcome.arrays_czyx and (why := self._why_unfit(outcome)):
                outcomes[n] = Outcome(outcome.index, "failed", Fault(why))
            self._split_into_files(outcomes[n])
        put_off = self._compare(outcomes) if self._work.doubtful else {}
        outcomes = [outcome for outcome in outcomes if outcome.index not in put_off]
        if self._may_have_manifest and any(outcome.arrays_czyx for outcome in outcomes):
            self._check()
            with writing(self._out / MANIFEST):  # it is about to be out of date
                (self._out / MANIFEST).unlink(missing_ok=True)
            self._may_have_manifest = False
        return Delivered(outcomes, self._write(outcomes), put_off)

    def _compare(self, outcomes: list[Outcome]) -> dict[int, str]:
        """Return the doubtful rows that are not to be written now, each with how it differs."""
        put_off, doubtful = {}, self._work.doubtful
        for outcome in outcomes:
            if outcome.arrays_czyx and (finished := doubtful.get(outcome.index)):
                why = self.reasons[outcome.index] = self._difference(outcome, finished)
                # An edited file has to be saved before it is replaced.
                if not why or self._edit_notes(finished.files):
                    put_off[outcome.index] = why
        # With today's digests in the journal, a run that is killed need not compare them again.
        if right := {row: doubtful[row] for row, why in put_off.items() if not why}:
            self._record_again(right)
        return put_off

    def _difference(self, outcome: Outcome, finished: Finished) -> str:
        """Return how a row that has just been cut differs from its earlier self, or ""."""
        before, today = self._renewed(finished.entry()), self._entry(outcome, {})
        old, new = row_today(before, finished.columns), row_of(today, self._rows.columns)
        differing = {name for name in PLACEMENT if old[name] != new[name]}
        if differing - {"fill"} or before["orientation"] != today["orientation"]:
            return MOVED
        if differing or before.get("case") != today.get("case"):
            return OTHER_VALUES
        return self._difference_in_files(outcome, finished) or (
            OTHER_ROW if before["notes"] != today["notes"] else ""
        )

    @abstractmethod
    def _difference_in_files(self, outcome: Outcome, finished: Finished) -> str:
        """Return how the row's files would differ from what was written, or "".

        All that `_write` puts in them must count, or a resume would keep files that are stale.
        """

    def _is_alike_but_for_rounding(
        self, outcome: Outcome, column: str, finished: Finished, path: str
    ) -> bool:
        """Only where another release or device cut the patch, since those round otherwise."""
        cut_by = finished.revision, finished.entry()["device"]
        return cut_by != (REVISION, self._run.backend.name) and self._format.holds_patch(
            self._out, path, outcome.arrays_czyx[column], is_mask=column == "mask"
        )

    def settle(self, delivered: Delivered) -> Settled:
        outcomes, write_the_rest, put_off = delivered
        if write_the_rest:
            write_the_rest()
        held = []
        for name in {self._rows.volumes[o.index] for o in outcomes if o.unreadable}:
            held += self.hold(self._work.replaced.pop(name, []))
        return Settled(outcomes, put_off, held)

    def flush(self) -> None:  # noqa: B027 (most writers hold nothing back)
        """Complete the files that are under way."""

    def abandon(self) -> None:  # noqa: B027 (most writers leave nothing)
        """Remove what is half written. This is called however the attempt ends."""

    def _begin(self) -> None:  # noqa: B027 (most writers need nothing)
        """Prepare for the attempt's first row."""

    def _why_unfit(self, outcome: Outcome) -> str:
        """Return why the format cannot hold these arrays, if it cannot."""
        return ""

    def _split_into_files(self, outcome: Outcome) -> None:  # noqa: B027 (most have one for each image)
        """Give the outcome one array for each of its files."""

    @abstractmethod
    def _write(self, outcomes: list[Outcome]) -> Callable[[], None] | None:
        """Write the patches and journal the rows, or return what only one thread may do of that."""

    def _encoded(self, outcome: Outcome, column: str) -> Pieces:
        """Return a patch as bytes, and free its array."""
        pieces = self._as_bytes(outcome, column)
        del outcome.arrays_czyx[column]
        return pieces

    def _as_bytes(self, outcome: Outcome, column: str) -> Pieces:
        assert outcome.placement
        patch = outcome.arrays_czyx[column]
        patch = patch.astype(patch.dtype.newbyteorder("<"), order="C", copy=False)
        return self._format.encode(
            patch, outcome.placement.patch_to_world, outcome.time_steps.get(column)
        )

    def _entry(self, outcome: Outcome, paths: dict[str, str]) -> Entry:
        # A resume repeats the entry's notes. That of an edit stays out, as it looks for edits anew.
        notes, outcome.notes = outcome.notes, outcome.notes + self._edit_notes(paths.values())
        entry = Entry(index=outcome.index, cells=self._rows.cells(outcome, paths))
        # Record empty masks too, so that a resume need not cut them again.
        if outcome.status == "ok" or outcome.fault == EMPTY_MASK:
            entry["key"], entry["files"] = self._work.keys[outcome.index], {}
            entry["notes"], entry["orientation"] = notes, outcome.orientation
            entry["device"] = self._run.backend.name
            entry["origin"], entry["revision"] = self._work.origins[outcome.index], REVISION
            if not self._run.options.verify:
                entry["unverified"] = True
        return entry


class FileWriter(Writer):
    """Gives each patch a file of its own, in a folder for its image and its volume."""

    def _write(self, outcomes: list[Outcome]) -> None:
        paths = [self._paths(outcome) for outcome in outcomes]
        edited = self._work.edited
        self._announce([path for own in paths for path in own.values() if path not in edited])
        # These take half as long together, since encoding a patch empties the processor's caches.
        entries = list(map(self._entry, outcomes, paths))
        for outcome, own, entry in zip(outcomes, paths, entries, strict=True):
            for column, path in own.items():
                pieces = self._encoded(outcome, column)
                entry["files"][path] = edited.get(path) or list(
                    write_whole(f"{self._out}/{path}", *pieces, check=self._check)
                )
        self._journal.add(entries)

    def _difference_in_files(self, outcome: Outcome, finished: Finished) -> str:
        paths = self._paths(outcome)
        alike = finished.files.keys() == set(paths.values()) and all(
            self._was_written_as(path, b"".join(self._as_bytes(outcome, column)))
            or self._is_alike_but_for_rounding(outcome, column, finished, path)
            for column, path in paths.items()
        )
        return "" if alike else OTHER_VALUES

    def _was_written_as(self, path: str, data: bytes) -> bool:
        """The bytes are compared, or else, once the file has been edited, the journal's CRC."""
        if path in self._work.edited:
            return [len(data), isal_zlib.crc32(data)] == self._work.edited[path]
        with suppress(OSError):
            return (self._out / path).read_bytes() == data
        return False

    def _paths(self, outcome: Outcome) -> dict[str, str]:
        name = f"{self._rows.volumes[outcome.index]}/{self._rows.ids[outcome.index]}"
        return {c: f"{_FOLDERS.get(c, c)}/{name}{self._format.suffix}" for c in outcome.arrays_czyx}

    def _announce(self, paths: list[str]) -> None:
        """Journal the files before they exist, so that a kill leaves none unaccounted for."""
        known = self._work.earlier.known_files
        for path in paths:
            if path not in known and os.path.lexists(f"{self._out}/{path}"):
                self._check()  # it may be the file of a run that has taken over
                raise OutputError(
                    f"{self._out / path} is in the way, and roicrop did not write it.",
                    "Move it, or choose another folder.",
                )
        if paths:
            self._journal.intend(paths)
        for folder in {path.rpartition("/")[0] for path in paths}:
            with writing(self._out / folder):
                (self._out / folder).mkdir(parents=True, exist_ok=True)
