"""Counting a run's rows, and gathering its failures and warnings by kind."""

import math
from collections import Counter
from collections.abc import Hashable, Iterable
from dataclasses import dataclass, field, replace

from roicrop.errors import with_whole_urls
from roicrop.geometry.arrays import Ints
from roicrop.outcomes import Outcome
from roicrop.planning.placement import RowNotes
from roicrop.planning.plan import Plan
from roicrop.runtime.faults import FaultKind, Note, WarningKind

_MAX_KINDS = 100


@dataclass
class Notice:
    """A failure or warning, the number of boxes that share its kind, and the first of them."""

    message: str
    boxes: int = 0
    id: str = ""
    box_file: str = ""
    row: int | None = None

    def __post_init__(self) -> None:
        self.message = with_whole_urls(self.message)

    @property
    def where(self) -> str:
        return f"{self.box_file}, row {self.row}" if self.row else self.id

    def line(self, first: str) -> str:
        """Return it as one line, in which `first` names the first box."""
        more = f" and {self.boxes - 1:,} more" if self.boxes > 1 else ""
        return f"{first}{more}: {self.message}" if first else self.message


class Notices:
    """One notice for each kind, which counts the boxes of all that were added."""

    def __init__(self, max_kinds: float = math.inf) -> None:
        self._max_kinds = max_kinds
        self.by_kind: dict[Hashable, Notice] = {}
        self._first_rows: dict[Hashable, int] = {}

    def add(self, notice: Notice, kind: Hashable = None, row: int = 0) -> None:
        """Without a `kind`, only notices with the very same message count together.

        The notice with the lowest `row` stands for its kind, or else the one that came first.
        """
        kind = kind or notice.message
        known = self.by_kind.get(kind)
        if known and row >= self._first_rows[kind]:
            known.boxes += notice.boxes
        elif known or len(self.by_kind) < self._max_kinds:
            self.by_kind[kind] = replace(notice, boxes=notice.boxes + (known.boxes if known else 0))
            self._first_rows[kind] = row

    def add_all(self, other: "Notices") -> None:
        for kind, notice in other.by_kind.items():
            self.add(notice, kind, other._first_rows[kind])

    def in_order(self) -> list[Notice]:
        return [
            self.by_kind[kind] for kind in sorted(self.by_kind, key=self._first_rows.__getitem__)
        ]


@dataclass
class Counted:
    """What a tally holds. It can be sent to another process."""

    statuses: Counter[str] = field(default_factory=Counter)
    volumes: set[str] = field(default_factory=set)
    orientations: set[str] = field(default_factory=set)
    cut_again: Counter[str] = field(default_factory=Counter)
    failures: Notices = field(default_factory=lambda: Notices(_MAX_KINDS))
    warnings: Notices = field(default_factory=lambda: Notices(_MAX_KINDS))
    cache_warnings: list[str] = field(default_factory=list)  # of other processes


class Tally:
    """Counts a run's rows, and keeps the first failure and warning of each kind."""

    def __init__(self, plan: Plan) -> None:
        self._plan, self._notes, self.counted = plan, plan.notes, Counted()

    @property
    def counts(self) -> Counter[str]:
        """The rows of each status."""
        return self.counted.statuses

    def add(self, outcome: Outcome) -> None:
        row, own = outcome.index, self.counted
        own.statuses[outcome.status] += 1
        if outcome.status == "failed" and outcome.fault:
            message, kind = outcome.fault
            shared = None if kind is FaultKind.OTHER else kind
            own.failures.add(self._notice(message, row), shared, row)
        elif outcome.status == "ok":
            own.volumes.add(self._plan.matches.volume_names[row])
            own.orientations.add(outcome.orientation)
            self._add_warnings_from_reading(row)
            for text in filter(None, outcome.notes):
                own.warnings.add(self._notice(text, row), row=row)

    def add_notes(self, notes: Iterable[Note]) -> None:
        """Take warnings about the whole run that arose after its plan was made."""
        self._notes += tuple(notes)

    def add_ok(self, rows: Ints, warnings: RowNotes, orientation: str = "") -> None:
        """Count some of one volume's rows as ok. Each warning marks the rows that it applies to."""
        if not len(rows):
            return
        matches, own = self._plan.matches, self.counted
        own.statuses["ok"] += len(rows)
        own.volumes.add(matches.volume_names[rows[0]])
        own.orientations.add(orientation)
        for row in rows[matches.renamed[rows] | (matches.table.warning[rows] != "")].tolist():
            self._add_warnings_from_reading(row)
        firsts = {note: int(rows[on.argmax()]) for note, on in warnings.items() if on.any()}
        for note, row in sorted(firsts.items(), key=lambda pair: pair[1]):
            own.warnings.add(self._notice(note.message, row, int(warnings[note].sum())), note, row)

    def _add_warnings_from_reading(self, row: int) -> None:
        matches = self._plan.matches
        if text := matches.id_note(row):
            self.counted.warnings.add(self._notice(text, row), WarningKind.CHANGED_ID, row)
        if text := matches.table.warning[row]:
            self.counted.warnings.add(self._notice(text, row), row=row)

    def _notice(self, message: str, row: int, boxes: int = 1) -> Notice:
        table, ids = self._plan.table, self._plan.matches.ids
        return Notice(message, boxes, ids[row], table.file[row], int(table.row[row]) or None)

    def for_another_process(self) -> Counted:
        """Return all that this process has to say, for the other's `add_all`."""
        return replace(self.counted, cache_warnings=self._plan.inputs.cache_warnings)

    def add_all(self, other: Counted) -> None:
        own = self.counted
        own.statuses.update(other.statuses)
        own.volumes.update(other.volumes)
        own.orientations.update(other.orientations)
        own.cut_again.update(other.cut_again)
        own.failures.add_all(other.failures)
        own.warnings.add_all(other.warnings)
        own.cache_warnings += other.cache_warnings

    def failures(self) -> list[Notice]:
        return self.counted.failures.in_order()

    def warnings(self, *, but: WarningKind | None = None) -> list[Notice]:
        general = [
            note.message for note in self._notes if note.kind is not but
        ] + self.late_warnings()
        return [*map(Notice, general), *self.counted.warnings.in_order()]

    def late_warnings(self) -> list[str]:
        """Return what can be said of the whole run only at its end."""
        of_cache = dict.fromkeys(self._plan.inputs.cache_warnings + self.counted.cache_warnings)
        return [*self._mixed_orientations(), *of_cache]

    def _mixed_orientations(self) -> list[str]:
        codes, patch = sorted(self.counted.orientations - {""}), self._plan.options.patch
        if len(codes) < 2 or not (patch.takes_run_direction or patch.orient == "kji"):
            return []
        cause = "--orient kji follows each volume" if patch.orient else "each keeps its slices last"
        return [
            f"the patches' axes run in mixed directions ({', '.join(codes)}), since {cause}; "
            "--orient RAS makes them alike"
        ]
