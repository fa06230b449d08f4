"""Reading the table of `--join`, and adding its columns to the rows and to the negatives."""

import re
from collections import defaultdict
from dataclasses import replace
from pathlib import Path

import numpy as np

from roicrop import files
from roicrop.boxes.box_file import BoxFile, NotTextError, load
from roicrop.boxes.box_table import BoxTable, Texts, blank_texts, texts
from roicrop.boxes.formats import BoxContainer
from roicrop.boxes.formats.plain_table import read_cells
from roicrop.boxes.tabular.cells import Cells
from roicrop.boxes.tabular.cells_to_boxes import carried_columns
from roicrop.boxes.tabular.python_tables import cells_of
from roicrop.boxes.tabular.roles import SCAN_NAMES, find_column, listing
from roicrop.boxes.tabular.where import apply_where
from roicrop.errors import BoxFileError, VolumeError, reason
from roicrop.frozen import frozen
from roicrop.geometry.arrays import Bools, Ints
from roicrop.options.column_roles import plain_name
from roicrop.options.inputs import InMemory
from roicrop.options.parsers import parse_clause
from roicrop.options.settings import Options
from roicrop.planning.joining.partners import JoinKeys, Partners, join_keys
from roicrop.planning.matching import Identities, Matches, identify
from roicrop.records.manifest import AFTER_IMAGES, BEFORE_IMAGES, PLACEMENT
from roicrop.regions.box_regions import BoxRegions
from roicrop.runtime.faults import Fault, FaultKind
from roicrop.runtime.workers import Workers
from roicrop.volumes.discovery.catalog import Catalog
from roicrop.volumes.source import Source

_WHAT_TO_GIVE = "Give one CSV, TSV, xlsx, JSON or Parquet file, with a header and its rows."
# A column's name within a pattern of --columns, such as {patient_id}_{study_id}.
NAME_IN_BRACES = re.compile(r"\{([^{}]+)\}")

PREFIX = "joined_"
_CAN_BE_SKIPPED = (FaultKind.NO_PARTNER, FaultKind.SEVERAL_PARTNERS)

# A row of the joined table, from 0, or why there is none.
Partner = int | Fault


def read_joined(options: Options, workers: Workers) -> Cells:
    given, reading = options.join, options.joining
    path = Path(str(given)).expanduser()
    file = BoxFile(path, reading, workers, lambda _: None)
    stated = list(dict.fromkeys(reading.columns.values()))
    in_patterns = NAME_IN_BRACES.findall(" ".join(stated))
    # The header is the row that names a column to join on.
    keys = frozenset(map(plain_name, [*SCAN_NAMES, *options.join_on, *stated, *in_patterns]))
    try:
        if isinstance(given, InMemory):
            file.cells = cells_of(path, given.data)
        elif not files.exists(path) or files.is_dir(path):
            raise BoxFileError(f"{path} is no file.", _WHAT_TO_GIVE)
        file.container = load(file)
        if file.container in (BoxContainer.REGIONS, BoxContainer.PICKLE):
            raise BoxFileError(f"{path} is no table.", _WHAT_TO_GIVE)
        cells = read_cells(file, keys)
    except VolumeError as error:
        raise BoxFileError(error.message, error.hint) from error
    except OSError as error:
        raise BoxFileError(f"{path} cannot be read: {reason(error)}.") from error
    if not len(cells.rows):
        raise BoxFileError(f"{path} has no rows.", _WHAT_TO_GIVE)
    for pattern in stated:
        if NAME_IN_BRACES.search(pattern) and pattern not in map(str.strip, cells.names):
            cells = _with_column_from(pattern, cells)
    return cells


def _with_column_from(pattern: str, cells: Cells) -> Cells:
    """Add a column that is named by the pattern. It is empty where any of its parts is."""
    made, lacking = blank_texts(len(cells.rows)), np.zeros(len(cells.rows), bool)
    for place, part in enumerate(NAME_IN_BRACES.split(pattern)):
        if place % 2 == 0:
            made = made + part
        else:
            column = np.strings.strip(cells.columns[find_column(cells, part.strip(), "--columns")])
            made, lacking = made + column, lacking | (column == "")
    made[lacking] = ""
    return replace(cells, names=[*cells.names, pattern], columns=[*cells.columns, made])


@frozen(eq=False)
class Join:
    """A table that has been joined to a run's rows, filtered ones too."""

    cells: Cells  # the columns that it adds, by their new names
    keys: JoinKeys
    partners: Partners
    # Each different partner that rows have, and each row's among them.
    found: list[Partner]
    owner: Ints
    # For each volume that rows name, the partner of the first, if partners describe whole scans.
    of_volumes: dict[Source, Partner]

    @property
    def rows(self) -> Ints:
        """Each row's partner, or -1."""
        return _numbers(self.found)[self.owner]

    def adds_column_of(self, clause: str) -> bool:
        return plain_name(parse_clause(clause)[0]) in map(plain_name, self.cells.names)

    def settle(self, matches: Matches, kept: Bools, *, skip_missing: bool) -> Matches:
        """Fail or skip the rows without a partner. `matches` has those that are `kept`."""
        table, owner, skipped = matches.table, self.owner[kept], matches.skipped.copy()
        lacking = (self.rows[kept] < 0) & (table.fault == "") & (skipped == "")
        for row in np.flatnonzero(lacking).tolist():
            fault = self.found[owner[row]]
            assert isinstance(fault, Fault)
            if skip_missing and fault.kind in _CAN_BE_SKIPPED:
                skipped[row] = fault.message
            else:
                cure = " Pass --skip-missing to skip such rows."
                is_missing = fault.kind is FaultKind.NO_PARTNER
                table.fail(row, fault.message + cure * is_missing, fault.kind)
        groups = [replace(group, rows=group.rows[~lacking[group.rows]]) for group in matches.groups]
        return replace(matches, skipped=skipped, groups=[g for g in groups if len(g.rows)])

    def partner_of(self, volume: Source) -> Partner | None:
        """Return None where only a box could have one."""
        if volume in self.of_volumes or self.keys.others:
            return self.of_volumes.get(volume)
        return self.partners.find(volume.name, self.partners.references_to(volume), ())

    def cells_of(self, volume: Source) -> dict[str, str]:
        """Return the cells that hold for any patch of a volume."""
        row = self.partner_of(volume)
        pairs = zip(self.cells.names, self.cells.columns, strict=True)
        return {name: column[row] for name, column in pairs} if isinstance(row, int) else {}

    def passing(self, volumes: list[Source], clauses: list[str], *, skip: bool) -> list[Source]:
        """Return those whose cells pass. One without a partner stays, to fail, unless `skip`."""
        passes = apply_where(self.cells, tuple(clauses), {})[0]
        return [
            volume
            for volume, row in zip(volumes, map(self.partner_of, volumes), strict=True)
            if (passes[row] if isinstance(row, int) else row is None or not skip)
        ]


def join_table(
    table: BoxTable,
    sources: list[Source] | None,
    catalog: Catalog,
    regions: BoxRegions,
    options: Options,
) -> Join:
    """Add the columns to `table`, and ids if they come from there. `sources` are as for `match`."""
    rows = identify(table, catalog, sources)
    try:
        cells = read_joined(options, catalog.workers)
        keys = join_keys(cells, table, rows.ids, options)
        id_column = _id_column(cells, keys, options)
    except BoxFileError as error:
        hint = error.hint
        if isinstance(error, NotTextError):
            hint = error.hint_with("--encoding join=NAME")
        raise BoxFileError(f"--join: {error.message}", hint) from error
    partners = Partners(cells, keys.volume_column, keys.others, catalog)
    found, owner, of_volumes = _partners_of_rows(table, rows, keys, partners)
    _require_some(cells, keys, partners, found, rows)

    numbers = _numbers(found)[owner]

    def by_row(column: Texts) -> Texts:
        return np.concatenate([column, texts([""])])[numbers]

    if id_column is not None:
        given = by_row(np.strings.strip(cells.columns[id_column]))
        table.id = np.where(given == "", table.id, given)
    added = _added_columns(cells, keys, id_column, table, has_regions=bool(regions.files))
    table.carried = table.carried | {name: by_row(column) for name, column in added.items()}
    table.how_read.summary += (
        f"; joined to {cells.path.name} by {', '.join(_key_names(cells, keys))}"
    )
    cells = replace(cells, names=list(added), columns=list(added.values()))
    return Join(cells, keys, partners, found, owner, of_volumes if keys.are_of_scans else {})


def _numbers(found: list[Partner]) -> Ints:
    return np.array([one if isinstance(one, int) else -1 for one in found], np.int64)


def _id_column(cells: Cells, keys: JoinKeys, options: Options) -> int | None:
    """A column named id is the rows' own only where each volume is one row."""
    if any(key.name == "id" for key in keys.others):
        return None
    if (stated := options.joining.columns.get("id")) is not None:
        return find_column(cells, stated, "--columns") if stated else None
    named = (n for n, name in enumerate(cells.names) if plain_name(name) == "id")
    is_one_row = options.boxes is None and not options.reading.components
    return next((n for n in named if n != keys.volume_column), None) if is_one_row else None


def _partners_of_rows(
    table: BoxTable, rows: Identities, keys: JoinKeys, partners: Partners
) -> tuple[list[Partner], Ints, dict[Source, Partner]]:
    spellings: dict[Source | str, set[str]] = defaultdict(set)
    numbers, firsts = np.unique(rows.owner, return_index=True)
    for number, first in zip(numbers.tolist(), firsts.tolist(), strict=True):
        spellings[rows.volumes[number]] |= {table.volume[first], table.key[first].strip()}
    references = {volume: partners.references_to(volume, own) for volume, own in spellings.items()}

    different: dict[tuple[int, tuple[str, ...]], int] = {}
    whole_keys = zip(rows.owner.tolist(), *(key.own.tolist() for key in keys.others), strict=True)
    places = (different.setdefault((n, tuple(own)), len(different)) for n, *own in whole_keys)
    owner = np.fromiter(places, np.int64, len(table))
    found, of_volumes = [], dict[Source, Partner]()
    for number, own in different:
        volume = rows.volumes[number]
        found.append(partners.find(rows.names[number], references[volume], own))
        if isinstance(volume, Source) and not isinstance(of_volumes.get(volume), int):
            of_volumes[volume] = found[-1]
    return found, owner, of_volumes


def _require_some(
    cells: Cells, keys: JoinKeys, partners: Partners, found: list[Partner], rows: Identities
) -> None:
    has_none = all(isinstance(one, Fault) and one.kind is FaultKind.NO_PARTNER for one in found)
    if not (has_none and any(isinstance(one, Source) for one in rows.volumes)):
        return
    first = partners.describe(rows.names[rows.owner[0]], [key.own[0] for key in keys.others])
    holds = "; ".join(
        f"{cells.names[n].strip()} holds {listing(cells.columns[n][:3].tolist())}"
        for n in _key_columns(keys)
    )
    raise BoxFileError(
        f"--join: {cells.path} has no row for {first}, nor for any other. There, {holds}.",
        "Spell the two alike, pick the column with --columns join=volume=NAME, or join on others "
        "with --join-on.",
    )


def _key_columns(keys: JoinKeys) -> list[int]:
    volume = [] if keys.volume_column is None else [keys.volume_column]
    return volume + [key.column for key in keys.others]


def _key_names(cells: Cells, keys: JoinKeys) -> list[str]:
    return [repr(cells.names[n].strip()) for n in _key_columns(keys)]


def _added_columns(
    cells: Cells, keys: JoinKeys, id_column: int | None, table: BoxTable, *, has_regions: bool
) -> dict[str, Texts]:
    """The volume column is added too where it says more than the volume does, as a patient's."""
    taken = {
        *BEFORE_IMAGES,
        *AFTER_IMAGES,
        *PLACEMENT,
        *table.carried,
        *table.how_read.columns.values(),
    }
    taken = set(map(plain_name, taken | ({"label", "name"} if has_regions else set())))
    used = {key.column for key in keys.others} | ({id_column} if id_column is not None else set())
    if keys.volume_column is not None:
        name = cells.names[keys.volume_column]
        if plain_name(name) == "volume" or NAME_IN_BRACES.search(name):
            used.add(keys.volume_column)
    own, added = carried_columns(cells, used), {}
    for name, column in own.items():
        free = name
        while plain_name(free) in taken or (free != name and free in own):
            free = PREFIX + free
        added[free] = column
    return added
