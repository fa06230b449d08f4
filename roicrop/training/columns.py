"""Choosing a table's rows by their columns, and turning a column into labels."""

import math
from dataclasses import replace
from numbers import Real
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from roicrop.boxes.box_table import ANYWHERE, FROM, KIND
from roicrop.boxes.tabular.cells import Cells, read_numbers
from roicrop.boxes.tabular.roles import find_column
from roicrop.boxes.tabular.where import apply_where, where_notes
from roicrop.errors import BoxFileError, OptionError
from roicrop.geometry.arrays import MAX_EXACT_WHOLE, Bools, Floats, Ints
from roicrop.names import counted
from roicrop.options.against_options import IOU, MATCH
from roicrop.options.parsers import parse_clause
from roicrop.planning.more_rows.negative_volumes import Picking, pickings


def passing(cells: Cells, clauses: tuple[str, ...]) -> tuple[Bools, list[str]]:
    """Return which rows pass every test, and a warning if none does."""
    roles = {name: cells.names.index(name) for name in ("id", "volume")}
    try:
        kept, misses = apply_where(cells, clauses, roles)
    except BoxFileError as error:
        raise OptionError(error.message, error.hint) from error
    return kept, [note.message for note in where_notes([misses])]


def passing_in_manifest(cells: Cells, clauses: tuple[str, ...]) -> tuple[Bools, list[str]]:
    """Return which rows pass every test, as `passing` does, where some may lie anywhere.

    Those have no cells of a box. A test that picks volumes, as `split==train` does, is therefore
    put to their volume's other patches.
    """
    anywhere = of_kind(cells, ANYWHERE)
    if not anywhere.any():
        return passing(cells, clauses)
    volumes, owner = np.unique(cells.columns[cells.names.index("volume")], return_inverse=True)
    with_boxes, tests = _volume_tests(cells, anywhere, owner, clauses)
    picking = {test.clause: test.takes for test in tests}
    kept = np.ones(len(anywhere), bool)
    for clause in clauses:
        passed = passing(cells, (clause,))[0]
        if clause in picking:
            taken = np.zeros(len(volumes), bool)
            taken[with_boxes] = picking[clause]
            passed[anywhere] = taken[owner[anywhere]]
        kept &= passed
    messages = [] if kept.any() else passing(cells, clauses)[1]
    if tests and (unknown := int((anywhere & ~np.isin(owner, with_boxes)).sum())):
        messages.append(
            f"where={tests[0].clause!r} left out {counted(unknown, 'patch')} of kind anywhere, "
            "since no patch of the same scan lies on a box and has that column. Split by "
            "roicrop_fold or by a column of --join, which every patch has"
        )
    return kept, messages


def _volume_tests(
    cells: Cells, boxless: Bools, owner: Ints, clauses: tuple[str, ...]
) -> tuple[Ints, list[Picking]]:
    """Return the volumes that have a patch on a box, and the tests that pick among them.

    Only the tests count whose column is empty in the `boxless` rows. `owner` is each row's volume.
    """
    by_name = dict(zip(cells.names, cells.columns, strict=True))
    names = ["volume", *(name for name, own in by_name.items() if (own[boxless] == "").all())]
    names = [name for name in names if name not in ("message", "box_file", "row", FROM, IOU, MATCH)]
    boxes = Cells(cells.path, "CSV", names, [by_name[name] for name in names], cells.rows)
    rows = np.flatnonzero(of_kind(cells, "box"))
    rows = rows[np.argsort(owner[rows], kind="stable")]
    with_boxes, starts = np.unique(owner[rows], return_index=True)
    tests = pickings(boxes, np.split(rows, starts[1:]) if len(rows) else [], clauses)
    return with_boxes, [test for test in tests if parse_clause(test.clause)[0] != "volume"]


def negatives_of_other_parts(cells: Cells, clauses: tuple[str, ...]) -> Bools:
    """Return the negatives whose volumes a test leaves out, though their empty cells pass it.

    Without this, `split!=val` would take the negatives of the validation scans.
    """
    left_out = np.zeros(len(cells.rows), bool)
    if KIND not in cells.names:
        return left_out
    is_negative = _negatives(cells)
    volumes, owner = np.unique(cells.columns[cells.names.index("volume")], return_inverse=True)
    with_boxes, tests = _volume_tests(cells, is_negative, owner, clauses)
    for test in tests:
        if test.takes.any() and not test.takes.all():
            taken = np.zeros(len(volumes), bool)
            taken[with_boxes] = test.takes
            left_out |= is_negative & ~taken[owner]
    return left_out


class Column(NamedTuple):
    """A column as labels: its numbers, or else each text's index in `classes`.

    The classes, and whether labels are whole, go by all the rows, so that any two parts agree.
    """

    cells: Cells
    name: str
    values: Floats  # NaN for an empty cell among numbers
    classes: list[str]
    # The negatives whose label nobody gave. They have 0, or among texts the class "".
    unlabelled: Bools

    def of(self, places: Ints, boxes: Bools) -> NDArray[Any]:
        """Return these rows' labels, as int64 or float64.

        `boxes` marks all the rows that count, of which `places` may be only a part.
        """
        own = self.values[places]
        if (missing := np.isnan(own)).any():
            raise OptionError(
                f"{self.cells.path}: {self._id(places[missing.argmax()])} has no number in "
                f"{self.name}.",
                f"Give it one, or leave such rows out with a test, as in where='{self.name}>=0'.",
            )
        if (unlabelled := self.unlabelled[places]).any():
            self._require_label_of_no_box(own[unlabelled.argmax()], boxes)
        known = self.values[~np.isnan(self.values)]
        is_whole = ((known == np.rint(known)) & (np.abs(known) <= MAX_EXACT_WHOLE)).all()
        return own.astype(np.int64) if is_whole else own

    def _require_label_of_no_box(self, label: float, boxes: Bools) -> None:
        alike = np.flatnonzero(boxes & ~_negatives(self.cells) & (self.values == label))
        if len(alike):
            raise OptionError(
                f"{self.cells.path}: {self._id(alike[0])} has {'no text' if self.classes else 0} "
                f"in {self.name}, and so would the negatives, which hold no finding.",
                "Give them a class of their own, as with negative_label='none'."
                if self.classes
                else "Give them a number of their own, as with negative_label=-1, or "
                "negative_label=0 if 0 means no finding.",
            )

    def _id(self, place: int) -> str:
        return str(self.cells.columns[self.cells.names.index("id")][place])


def column_of(cells: Cells, name: str, option: str, negative_label: str | None) -> Column:
    """`negative_label` stands in each negative's empty cell."""
    try:
        column = find_column(cells, str(name), option)
        own = np.strings.strip(cells.columns[column])
        unlabelled = _negatives(cells) & (own == "")
        # A negative is drawn clear of the boxes of --against too, so its IoU is known.
        if negative_label is not None or cells.names[column] == IOU:
            own[unlabelled] = "0" if negative_label is None else negative_label
            unlabelled[:] = False
        numbers = read_numbers(replace(cells, names=[str(name)], columns=[own]), [0])[0]
    except BoxFileError as error:
        raise OptionError(error.message, error.hint) from error
    if numbers.bad.any():
        classes, indices = np.unique(own, return_inverse=True)
        return Column(cells, name, indices.astype(np.float64), classes.tolist(), unlabelled)
    return Column(cells, name, np.where(unlabelled, 0, numbers.values), [], unlabelled)


def negative_cell(negative_label: float | str | None, label: str | None) -> str | None:
    """Return the keyword's value as a table would hold it."""
    if negative_label is None:
        return None
    if label is None:
        raise OptionError("negative_label needs label=.", "Name the column of the boxes' labels.")
    is_number = isinstance(negative_label, Real) and not isinstance(negative_label, bool)
    if not (isinstance(negative_label, str) or (is_number and math.isfinite(negative_label))):
        raise OptionError(f"negative_label is {negative_label!r}.", "Give a number or a text.")
    return str(negative_label).strip()


def name_of(cells: Cells, wanted: str, option: str) -> str:
    """Return the name of the column that a keyword means."""
    try:
        return cells.names[find_column(cells, str(wanted), option)]
    except BoxFileError as error:
        raise OptionError(error.message, error.hint) from error


def label_needs_box(label: str) -> OptionError:
    return OptionError(
        f"label={label!r} describes a box, and a patch that lies anywhere may hold any or none.",
        "Use all_boxes, which gives each box in a patch its label, or name a column of the scan.",
    )


def of_kind(cells: Cells, kind: str) -> Bools:
    if KIND not in cells.names:
        return np.zeros(len(cells.rows), bool)
    found: Bools = cells.columns[cells.names.index(KIND)] == kind
    return found


def _negatives(cells: Cells) -> Bools:
    return of_kind(cells, "negative")
