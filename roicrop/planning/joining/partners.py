"""The columns that a join goes by, and which joined row goes with a box or with a volume."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from roicrop.boxes.box_table import BoxTable, Texts
from roicrop.boxes.tabular.cells import Cells
from roicrop.boxes.tabular.roles import SCAN_NAMES, find_column, listing, volume_column
from roicrop.errors import BoxFileError, VolumeError
from roicrop.options.column_roles import plain_name
from roicrop.options.settings import Options
from roicrop.runtime.faults import Fault, FaultKind
from roicrop.volumes.discovery.catalog import Catalog
from roicrop.volumes.source import Source

_WHOLE_FLOAT = re.compile(r"(-?\d+)\.0*")


class JoinKey(NamedTuple):
    """One column to join on, other than the volume: the boxes' cells, and the table's column."""

    name: str
    own: Texts
    column: int

    def plain(self, cell: str) -> str:
        """1 and 1.0 are one label, and a region's name has no case. An id is as it is written."""
        cell = cell.strip()
        if self.name != "id" and (whole := _WHOLE_FLOAT.fullmatch(cell)):
            return whole[1]
        return cell.casefold() if self.name == "name" else cell


class Partners:
    """Finds the table's rows by their volume, if `volume_column` is one, and by their `keys`."""

    def __init__(
        self, cells: Cells, volume_column: int | None, keys: list[JoinKey], catalog: Catalog
    ) -> None:
        self._cells, self._keys, self._by_volume = cells, keys, volume_column is not None
        used = {volume_column, *(key.column for key in keys)}
        self._others = [n for n in range(len(cells.names)) if n not in used]
        columns = [list(map(key.plain, cells.columns[key.column].tolist())) for key in keys]
        references = [""] * len(cells.rows)
        if volume_column is not None:
            references = np.strings.strip(cells.columns[volume_column]).tolist()
        self._rows: dict[tuple[str, ...], list[int]] = defaultdict(list)
        for row, whole_key in enumerate(zip(references, *columns, strict=True)):
            self._rows[whole_key].append(row)
        self._references = set(references) - {""}
        self._at_place: dict[object, set[str]] = defaultdict(set)
        for reference in self._references:
            for source in catalog.all_named(reference):
                for place in source.paths or [source]:
                    self._at_place[place].add(reference)

    def references_to(self, volume: Source | str, spellings: Iterable[str] = ()) -> set[str]:
        """Return the table's cells that name a volume, its folder, its study or its patient.

        `spellings` are the box file's names for it. One that is absent has only those.
        """
        if not self._by_volume:
            return {""}
        found = self._references.intersection(spellings)
        if isinstance(volume, str):
            return found
        found |= self._references & {volume.name, (volume.whole or volume).name}
        places: list[object] = [place for path in volume.paths for place in (path, *path.parents)]
        found = found.union(*(self._at_place.get(place, ()) for place in places or [volume]))
        # Headers are slow to read, so tags count only where no name does.
        with suppress(VolumeError, OSError):
            if not found and (series := volume.dicom_series()):
                return self._references & {series.uid, series.study_uid, series.patient_id.strip()}
        return found

    def describe(self, volume: str, own: Iterable[str]) -> str:
        """Say what a row is joined by."""
        parts = [f"the volume {volume!r}"] * self._by_volume
        parts += [f"the {key.name} {cell!r}" for key, cell in zip(self._keys, own, strict=True)]
        return " and ".join(parts)

    def find(self, volume: str, references: Collection[str], own: tuple[str, ...]) -> int | Fault:
        """Return the one partner of a row, which has `own` in the keys, or why there is none."""
        cells, wanted = self._cells, tuple(map(JoinKey.plain, self._keys, own))
        rows = sorted(row for one in references for row in self._rows.get((one, *wanted), ()))
        what = self.describe(volume, own)
        if not rows or "" in wanted:
            return Fault(f"--join: {cells.path} has no row for {what}.", FaultKind.NO_PARTNER)
        for row in rows:
            if fault := cells.faults.get(row):
                message = f"--join: {cells.path}, row {cells.rows[row]}: {fault.message}"
                return Fault(message, fault.kind)
        for row, n in ((row, n) for row in rows[1:] for n in self._others):
            first, other = (cells.columns[n][at].strip() for at in (rows[0], row))
            if first != other:
                return Fault(
                    f"--join: rows {cells.rows[rows[0]]} and {cells.rows[row]} of {cells.path} are "
                    f"both for {what}, and differ: {cells.names[n].strip()} is {first[:40]!r} and "
                    f"{other[:40]!r}. Keep one, or tell them apart with --join-on.",
                    FaultKind.SEVERAL_PARTNERS,
                )
        return rows[0]


class JoinKeys(NamedTuple):
    """The joined table's volume column, if the join goes by that, and the other keys."""

    volume_column: int | None
    others: list[JoinKey]

    @property
    def are_of_scans(self) -> bool:
        """Whether a partner describes a whole scan, and not one box."""
        return all(plain_name(key.name) in SCAN_NAMES for key in self.others)


def join_keys(cells: Cells, table: BoxTable, ids: Texts, options: Options) -> JoinKeys:
    stated, volume, others = options.joining.columns, None, []
    carried = {plain_name(name): own for name, own in table.carried.items()}
    roles = {plain_name(name): role for role, name in table.how_read.columns.items()}
    for name in options.join_on or ("volume",):
        plain = plain_name(name)
        if plain == "volume":
            volume = _volume_column(cells, stated)
        elif "id" in (plain, roles.get(plain)):
            column = find_column(cells, stated.get("id") or name, "--join-on")
            others.append(JoinKey("id", _ids_in(cells.columns[column], table, ids), column))
        elif plain in carried:
            own = table.carried.get(name, carried[plain])
            others.append(JoinKey(plain, own, find_column(cells, name, "--join-on")))
        elif roles.get(plain) == "volume" or plain in SCAN_NAMES:
            volume = find_column(cells, name, "--join-on")
        else:
            raise BoxFileError(
                f"The boxes have no column named {name!r}, which --join-on asks for.",
                f"Give some of: {listing(['id', 'volume', *table.carried])}.",
            )
    return JoinKeys(volume, others)


def _volume_column(cells: Cells, stated: dict[str, str]) -> int:
    if stated.get("volume"):
        return find_column(cells, stated["volume"], "--columns")
    found = volume_column(cells, list(range(len(cells.names))), SCAN_NAMES)
    if found is None:
        raise BoxFileError(
            f"{cells.path} has no column that names volumes. It has: {listing(cells.names)}.",
            "Name one with --columns join=volume=NAME, or join on others with --join-on.",
        )
    return found


def _ids_in(listed: Texts, table: BoxTable, ids: Texts) -> Texts:
    """An id that was changed to be a file's name counts as written, unless the table has it so."""
    changed = (table.id != "") & (table.id != ids)
    if set(ids[changed].tolist()).isdisjoint(np.strings.strip(listed).tolist()):
        return np.where(changed, table.id, ids)
    return ids
