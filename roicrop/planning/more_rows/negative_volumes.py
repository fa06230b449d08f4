"""Which volumes give negatives, or patches of `--anywhere` though they have no box.

Not those that `--where` leaves out, nor masks among the scans.
"""

import re
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import compress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from roicrop.boxes.box_table import BoxTable, Texts
from roicrop.boxes.tabular.cells import Cells
from roicrop.boxes.tabular.roles import find_column, listing
from roicrop.boxes.tabular.where import apply_where
from roicrop.errors import BoxFileError, OptionError, VolumeError
from roicrop.files import is_file
from roicrop.geometry.arrays import Bools, Ints
from roicrop.names import counted
from roicrop.options.parsers import parse_clause
from roicrop.planning.plan import Plan
from roicrop.runtime.faults import Note, WarningKind
from roicrop.volumes.discovery.name_index import is_named_as_mask, subject
from roicrop.volumes.formats.file_source import FileSource
from roicrop.volumes.formats.volume_formats import is_volume_file, stem
from roicrop.volumes.source import Source

# In `case_0001` the number is the subject's, and in `case_7_0001` a channel's.
_CHANNEL_OF_CASE = re.compile(r"(.*\d.*)_000\d")


class Picking(NamedTuple):
    """One test that takes or leaves whole volumes, as `split==train` does."""

    clause: str
    takes: Bools  # for each volume


class Picked(NamedTuple):
    """What `--where` leaves of some volumes."""

    volumes: list[Source]
    by_column: list[Picking]  # the tests of the box file's columns that pick volumes
    tests_boxes: bool  # whether there are others, which tell a volume's boxes apart


def volumes_for_negatives(
    plan: Plan, table: BoxTable, named: dict[Source, Ints]
) -> tuple[list[Source], list[Note]]:
    """`table` has the filtered rows too, and `named` its rows by volume. Also returns warnings."""
    others, notes = _unnamed_scans(plan, table, list(named))
    volumes, tests, _ = picked_volumes(plan, table, named, others)
    if tests and others:
        text = (
            f"--where {tests[0].clause!r} picks volumes, so {counted(len(others), 'volume')} "
            f"that no row names, such as {others[0].name}, gave no negatives. To use one, add "
            "a row for it with no coordinates"
        )
        notes.append(Note(text, WarningKind.NEGATIVES))
    return volumes, notes


def picked_volumes(
    plan: Plan, table: BoxTable, named: dict[Source, Ints], unnamed: list[Source]
) -> Picked:
    clauses, join = plan.options.reading.where, plan.inputs.join
    # A table that goes by volume also speaks for the volumes that no row names.
    join = join if join and not join.keys.others else None
    joined = [clause for clause in clauses if join and join.adds_column_of(clause)]
    volumes = [*named, *unnamed]
    if tests := _pickings(table, named, [one for one in clauses if one not in joined]):
        volumes = list(compress(named, np.all([test.takes for test in tests], axis=0)))
    if join:
        volumes = join.passing(volumes, joined, skip=plan.options.skip_missing)
    return Picked(volumes, tests, len(tests) + len(joined) < len(clauses))


def _pickings(table: BoxTable, named: dict[Source, Ints], clauses: list[str]) -> list[Picking]:
    names = [table.how_read.columns.get("volume", "volume"), *table.carried]
    keys = table.key.copy()
    for source, rows in named.items():  # a file without a volume column goes by the volume's name
        keys[rows[keys[rows] == ""]] = source.name
    columns = [keys, *table.carried.values()]
    for clause in clauses:
        if (name := parse_clause(clause)[0]).isdecimal() and name not in names:
            raise OptionError(
                f"--where {clause!r} gives its column by position, but its name is needed to tell "
                "which volumes it takes.",
                f"Give one of: {listing(names)}.",
            )
    # The tests have passed on the file itself, so any comma left in a number is a decimal one.
    cells = Cells(Path("BOXES"), "CSV", names, columns, table.row, comma_is_decimal=True)
    return pickings(cells, list(named.values()), clauses)


def _unnamed_scans(
    plan: Plan, table: BoxTable, named: list[Source]
) -> tuple[list[Source], list[Note]]:
    """Return the volumes that no row names, less the masks and other images that lie among them."""
    taken = {path.resolve() for path in _paths_in_use(plan, table, named)}
    names = {source.name for source in named}
    others = [
        source
        for source in plan.inputs.volumes.sources()
        if source.name not in names and taken.isdisjoint(map(Path.resolve, source.paths))
    ]
    subjects = set(map(_subject_of, named)) - {None}
    extras = {one for one in others if is_named_as_mask(one) or _subject_of(one) in subjects}
    if not extras:
        return others, []
    text = (
        f"{counted(len(extras), 'file')}, such as {min(map(str, extras))}, gave no negatives: "
        "by its name, each is a mask or another image of a scan"
    )
    return [one for one in others if one not in extras], [Note(text, WarningKind.NEGATIVES)]


def _paths_in_use(plan: Plan, table: BoxTable, named: list[Source]) -> Iterator[Path]:
    for source in named:
        yield from source.paths
    files = {
        *table.file.tolist(),
        *(plan.inputs.against.table.file.tolist() if plan.inputs.against else ()),
    }
    yield from (Path(name) for name in files if name)
    yield from (file.path for files in plan.inputs.regions.files.values() for file in files)
    for group in plan.matches.groups:
        for image in plan.options.images[1:]:
            with suppress(VolumeError):
                # A folder of DICOM may hold other series besides.
                yield from filter(is_file, plan.partner(group, image.name).paths)


def _subject_of(source: Source) -> Path | None:
    """`p1_ct.nii`, `p1_0001.nii` and `p1.nii` in one folder all give that folder's `p1`."""
    if not (isinstance(source, FileSource) and is_volume_file(source.path.name)):
        return None
    name = stem(source.path.name)
    channel = _CHANNEL_OF_CASE.fullmatch(name)
    return source.path.parent / (channel[1] if channel else subject(name))


def pickings(cells: Cells, volumes: list[Ints], clauses: Iterable[str]) -> list[Picking]:
    """Return those of the tests that pick volumes. `volumes` holds each one's rows in `cells`.

    The first of `cells` is the volume's name. A test of a column that it lacks is about boxes.
    """
    found = []
    for clause in clauses:
        name = parse_clause(clause)[0]
        try:
            column = 0 if name == "volume" else find_column(cells, name, "--where")
        except BoxFileError:
            continue
        rows = _deciding_rows(np.strings.strip(cells.columns[column]), volumes, is_name=not column)
        if rows is not None:
            passing, _ = apply_where(cells, (clause,), {"volume": 0})
            found.append(Picking(clause, passing[rows]))
    return found


def _deciding_rows(cells: Texts, volumes: list[Ints], *, is_name: bool) -> Ints | None:
    """Return a row for each volume, or None if one has several values. Empty cells do not count."""
    deciding = np.zeros(len(volumes), np.int64)
    for n, rows in enumerate(volumes):
        filled = rows[cells[rows] != ""]
        if len(filled) and not is_name and (cells[filled] != cells[filled[0]]).any():
            return None
        deciding[n] = filled[0] if len(filled) else rows[0]
    return deciding
