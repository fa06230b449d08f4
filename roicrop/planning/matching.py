"""Matching rows to volumes, and giving each box its id."""

from collections import defaultdict
from collections.abc import Iterator
from itertools import count
from typing import NamedTuple

import numpy as np

from roicrop.boxes.box_table import BoxTable, Shape, Texts, blank_texts, empty_table, texts
from roicrop.errors import BoxFileError, VolumeError
from roicrop.frozen import frozen
from roicrop.geometry.arrays import Bools, Ints
from roicrop.names import distinct, safe_name
from roicrop.outcomes import Outcome
from roicrop.planning import features
from roicrop.runtime.faults import Fault, FaultKind
from roicrop.volumes.discovery.catalog import Catalog
from roicrop.volumes.source import MissingVolumeError, Source


@frozen(eq=False)
class Group:
    """The rows that are to be cut from one volume."""

    source: Source
    rows: Ints
    reference: str  # how the first of them names it


@frozen(eq=False)
class Matches:
    """The table, with each row's id and volume. Rows that failed or are skipped are in no group."""

    table: BoxTable
    ids: Texts
    renamed: Bools  # the row's own id could not be a file's name
    volume_names: Texts
    skipped: Texts  # the reason, for rows that are
    without_volume: Bools  # the row has a box, but no volume answers to it
    groups: list[Group]
    filtered: int  # rows that a filter dropped from the table
    # The volume and the carried columns of those that only `--where` dropped.
    filtered_cells: dict[str, Texts]
    # The matches with the filtered rows too, for `--negatives`, `--anywhere` and `--folds`.
    unfiltered: "Matches | None" = None
    # Where rows were made from others: the boxes as they were given, and each row's place among
    # them, which is -1 for a negative and for a scan without a box.
    given: "tuple[Matches, Ints] | None" = None

    def as_given(self) -> "tuple[Matches, Ints]":
        return self.given or (self, np.arange(len(self.table)))

    def settled_rows(self) -> Ints:
        """Return the rows that failed or were skipped before any volume was opened."""
        return np.flatnonzero((self.table.fault != "") | (self.skipped != ""))

    def settled_outcomes(self) -> Iterator[Outcome]:
        for row in self.settled_rows().tolist():
            if self.table.fault[row]:
                yield Outcome(row, "failed", self.table.fault_of(row))
            else:
                yield Outcome(row, "skipped", Fault(self.skipped[row]))

    def id_note(self, row: int) -> str:
        if not self.renamed[row]:
            return ""
        return (
            f"its id, {self.table.id[row][:200]!r}, was changed to be a safe and unique file name"
        )


class PartnerError(VolumeError):
    """A volume's mask or other image is at fault. `cause` is the message without its option."""

    def __init__(self, message: str, hint: str | None = None, *, cause: str = "") -> None:
        super().__init__(message, hint)
        self.cause = cause or message


class MissingPartnerError(PartnerError):
    """A volume has no mask, or no other image. Unlike a missing volume, this is never skipped."""


def partner_error(option: str, error: VolumeError) -> PartnerError:
    """Return the error for a file that `option` was to pair with a volume."""
    kind = MissingPartnerError if isinstance(error, MissingVolumeError) else PartnerError
    return kind(f"{option}: {error.message}", error.hint, cause=error.message)


def mask_error(cause: str, hint: str | None = None) -> PartnerError:
    """`cause` starts with the mask's path."""
    return PartnerError(f"--mask {cause}", hint, cause=cause)


def verdict_on(error: VolumeError, *, skip_missing: bool) -> tuple[str, Fault]:
    """Return the status of the rows whose volume gives this error, and their fault."""
    if isinstance(error, MissingVolumeError):
        return "skipped" if skip_missing else "failed", Fault(str(error), FaultKind.NO_VOLUME)
    kind = FaultKind.NO_MASK_OR_IMAGE if isinstance(error, MissingPartnerError) else FaultKind.OTHER
    return "failed", Fault(str(error), kind)


def whole_volumes(catalog: Catalog, where: tuple[str, ...] = ()) -> tuple[BoxTable, list[Source]]:
    sources = catalog.sources()
    table = empty_table(None, np.zeros(len(sources), np.int64))
    table.shape[:] = Shape.WHOLE
    table.how_read.summary = "no box file, so each volume is one box"
    for clause in where:
        table.how_read.untested[clause] = BoxFileError(
            f"There are no BOXES, and so no column for --where {clause!r} to test.",
            "Test volume or id, or a column of a table that --join gives.",
        )
    return table, sources


def match(
    table: BoxTable, catalog: Catalog, *, skip_missing: bool, sources: list[Source] | None = None
) -> Matches:
    """`sources` gives each row's volume where that is known already."""
    skipped = blank_texts(len(table))
    empty = (table.shape == Shape.NONE) & (table.fault == "")
    reasons = table.warning[empty]
    skipped[empty] = np.where(reasons == "", "The row has no coordinates.", reasons)
    found: list[Source | str]
    if sources is None:
        found, owner = _resolve(table, catalog, skipped, skip_missing)
    else:
        found, owner = list(sources), np.arange(len(table))

    names = [item.name if isinstance(item, Source) else item for item in found]
    ids = _ids(table, names, owner)
    kept = table.kept
    filtered = int((~kept).sum())
    by_where = table.chosen & ~kept
    dropped = {name: cells[by_where] for name, cells in table.carried.items()}
    dropped["volume"] = texts(names)[owner[by_where]]
    if filtered:
        table, ids, skipped, owner = table.take(kept), ids[kept], skipped[kept], owner[kept]

    rows_of = defaultdict(list)
    ready = np.flatnonzero((table.fault == "") & (skipped == ""))
    ready = ready[np.argsort(owner[ready], kind="stable")]
    for rows in np.split(ready, np.flatnonzero(np.diff(owner[ready])) + 1):
        if len(rows) and isinstance(source := found[owner[rows[0]]], Source):
            rows_of[source].append(rows)
    groups = [
        Group(source, np.sort(np.concatenate(parts)), table.volume[parts[0][0]])
        for source, parts in rows_of.items()
    ]
    renamed = (table.id != "") & (table.id != ids)
    unfound = np.array([isinstance(item, str) for item in found], bool)[owner]
    without_volume = unfound & (table.shape != Shape.NONE)
    return Matches(
        table, ids, renamed, texts(names)[owner], skipped, without_volume, groups, filtered, dropped
    )


class Identities(NamedTuple):
    """The rows' volumes and ids, as `match` will give them."""

    volumes: list[Source | str]  # an absent one is the name that rows give it
    names: list[str]
    owner: Ints  # each row's among the volumes
    ids: Texts


def identify(table: BoxTable, catalog: Catalog, sources: list[Source] | None) -> Identities:
    """`sources` are as for `match`. The table stays as it is."""
    volumes: list[Source | str]
    if sources is None:
        found, references, owner = volumes_of_rows(table, catalog)
        pairs = zip(found, references, strict=True)
        volumes = [one if isinstance(one, Source) else reference for one, reference in pairs]
    else:
        volumes, owner = list(sources), np.arange(len(table))
    names = [one.name if isinstance(one, Source) else one for one in volumes]
    return Identities(volumes, names, owner, _ids(table, names, owner))


def volumes_of_rows(
    table: BoxTable, catalog: Catalog
) -> tuple[list[Source | VolumeError], list[str], Ints]:
    """Return the volumes that rows name or why there is none, how they are named, and each row's.

    In a series with several groups of slices at different angles, a row's volume is its group.
    """
    references, owner = references_of(table)
    found: list[Source | VolumeError] = []
    for reference, paired in references:
        try:
            found.append(catalog.resolve(reference, paired=paired))
        except VolumeError as error:
            found.append(error.with_traceback(None))
    names = [reference for reference, _ in references]
    sources = list(dict.fromkeys(one for one in found if isinstance(one, Source)))
    if not (slabs_of := catalog.slabs_of(sources)):
        return found, names, owner
    numbers_of = defaultdict(list)
    for number, one in enumerate(found):
        numbers_of[one].append(number)
    for series, slabs in slabs_of.items():
        rows = np.flatnonzero(np.isin(owner, numbers_of[series]))
        try:
            picked = features.slice_group_of_rows(
                table.take(rows), [catalog.open(slab).header for slab in slabs]
            )
            unpicked = VolumeError(
                f"{series} holds {len(slabs)} slabs at different angles, and the row does not say "
                "which it is in.",
                "Give the box in mm, or its InstanceNumber as z with --slice-order number, or as "
                f"its volume an image's UID or a slab's name, such as {slabs[0].name}.",
            )
        except VolumeError as error:
            picked, unpicked = np.full(len(rows), -1), error
        owner[rows] = len(found) + 1 + picked
        found += [unpicked, *slabs]
        names += [series.name] * (len(slabs) + 1)
    return found, names, owner


def references_of(table: BoxTable) -> tuple[list[tuple[str, bool]], Ints]:
    """Return each distinct `volume` with its `paired`, and each row's among them."""
    references: dict[tuple[str, bool], int] = {}
    # Rows come in runs of one volume, and only each run's first is looked at.
    first = np.ones(len(table), bool)
    first[1:] = (table.volume[1:] != table.volume[:-1]) | (table.paired[1:] != table.paired[:-1])
    pairs = zip(table.volume[first], table.paired[first].tolist(), strict=True)
    runs = np.fromiter((references.setdefault(p, len(references)) for p in pairs), np.int64)
    return list(references), runs[np.cumsum(first) - 1]


def _resolve(
    table: BoxTable, catalog: Catalog, skipped: Texts, skip_missing: bool
) -> tuple[list[Source | str], Ints]:
    """Return the rows' volumes, or the names of absent ones, and each row's among them."""
    volumes, references, owner = volumes_of_rows(table, catalog)
    found: list[Source | str] = []
    faults, reasons = [""] * len(references), [""] * len(references)
    kinds = np.zeros(len(references), np.int8)
    for number, (reference, one) in enumerate(zip(references, volumes, strict=True)):
        if isinstance(one, Source):
            found.append(one)
            continue
        found.append(reference)
        status, (faults[number], kinds[number]) = verdict_on(one, skip_missing=skip_missing)
        if status == "skipped":
            faults[number], reasons[number] = "", one.message
        elif kinds[number] == FaultKind.NO_VOLUME:
            if one.hint is None and (suggestion := catalog.suggestion(reference)):
                faults[number] += f" {suggestion}"
            faults[number] += " Pass --skip-missing to skip such rows."
    open_rows = (table.fault == "") & (skipped == "")
    open_rows &= np.array([isinstance(item, str) for item in found], bool)[owner]
    table.fault[open_rows] = texts(faults)[owner[open_rows]]
    table.fault_kind[open_rows] = kinds[owner[open_rows]]
    skipped[open_rows] = texts(reasons)[owner[open_rows]]
    return found, owner


def _ids(table: BoxTable, volume_names: list[str], owner: Ints) -> Texts:
    stems = [safe_name(name.rpartition("/")[2] or "box") for name in volume_names]
    counters = {stem: count(1) for stem in stems}
    ids = [f"{stems[n]}_{next(counters[stems[n]]):04d}" for n in owner.tolist()]
    named = np.flatnonzero(table.id != "")
    for row, own in zip(named.tolist(), table.id[named], strict=True):
        ids[row] = safe_name(own)
    may_clash = len(named) or len({stem.casefold() for stem in counters}) < len(counters)
    return texts(distinct(ids) if may_clash else ids)
