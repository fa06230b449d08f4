"""manifest.csv: one row for each box."""

import csv
import os
import re
import string
from collections.abc import Iterable, Iterator
from functools import lru_cache
from pathlib import Path
from typing import TextIO

from roicrop.errors import OutputError, reason
from roicrop.records.run_record import RECORD, read_record

MANIFEST = "manifest.csv"

# The columns that every manifest has, whose names no other column can take.
BEFORE_IMAGES = ("id", "status", "message", "patch", "mask")
AFTER_IMAGES = ("volume", "box_file", "row")
PLACEMENT = (
    *("center_l", "center_p", "center_s", "spacing_x", "spacing_y", "spacing_z"),
    *("inside", "covered", "box_in_patch", "fill", "affine_ras"),
)
# Only under --folds.
FOLD = "roicrop_fold"
FLOAT_COLUMNS = {*PLACEMENT} - {"box_in_patch", "affine_ras"}
# What the box file calls the row's volume. It is not the digest that a journal calls `key`.
KEY = "roicrop_key"
RESERVED_PREFIX = "roicrop_"

# A row's cells, by their columns.
Row = dict[str, str]

# Text that already starts with apostrophes gets one more, so that reading undoes writing.
_FORMULA = re.compile(r"'*(\s*[-=+@]|[\t\r])")
_HARMLESS_STARTS = {"", *string.ascii_letters, *string.digits}
_NUMBER = r"[-+]?(?:\d++(?:\.\d*+)?|\.\d++)(?:[eE][-+]?\d++)?"
_NUMBERS = re.compile(rf"\s*+{_NUMBER}(?:[ ,;]++{_NUMBER})*+\s*+", re.ASCII)


def columns_of(
    image_columns: Iterable[str], carried: Iterable[str], added: tuple[str, ...] = ()
) -> list[str]:
    """Return the header. A carried column whose name is taken gets `source_` before it.

    `added` names those of `carried` that are roicrop's own.
    """
    extra = [column for column in image_columns if column not in BEFORE_IMAGES]
    columns = [*BEFORE_IMAGES, *extra, *AFTER_IMAGES, *PLACEMENT]
    ours, carried = {*columns, KEY}, list(carried)
    taken = ours | set(carried)
    for name in carried:
        if name in ours or (name.startswith(RESERVED_PREFIX) and name not in added):
            while name in taken:
                name = f"source_{name}"
            taken.add(name)
        columns.append(name)
    return [*columns, KEY]


def path_columns(columns: list[str]) -> list[str]:
    """Return the columns that hold paths. A carried column may be named like one."""
    return columns[columns.index("patch") : columns.index("volume")]


def format_numbers(numbers: Iterable[float]) -> str:
    return " ".join(map(format_number, numbers))


@lru_cache(256)  # most of a row's numbers are those of the row before
def format_number(number: float) -> str:
    """Nine decimals of a millimetre hide rounding noise."""
    if 1e-4 <= abs(number) < 1e6:  # the same text as below, in half the time
        return f"{number:.9f}".rstrip("0").rstrip(".")
    return f"{round(number, 9) + 0.0:.15g}"  # adding 0.0 hides a negative zero


@lru_cache(256)
def format_float(number: float) -> str:
    return as_float(format_number(number))


def as_float(cell: str) -> str:
    """Write 1 as 1.0, since readers such as polars take a column's type from its first rows."""
    return f"{cell}.0" if cell.removeprefix("-").isdecimal() else cell


def guarded(cell: str) -> str:
    """Put an apostrophe before text that a spreadsheet would run as a formula."""
    return f"'{cell}" if _FORMULA.match(cell) and not _NUMBERS.fullmatch(cell) else cell


def unguarded(cell: str) -> str:
    return cell[1:] if cell.startswith("'") and guarded(cell[1:]) == cell else cell


def write_manifest(file: TextIO, columns: list[str], rows: Iterable[list[str]]) -> None:
    """Write the header and the rows, whose cells are `guarded` in place."""
    plain = csv.writer(file, lineterminator="\n")
    # The csv module quotes a carriage return only if it is the line end.
    quoted = csv.writer(file, lineterminator="\n", quoting=csv.QUOTE_ALL)
    (quoted if "\r" in "".join(columns) else plain).writerow(map(guarded, columns))
    # The placement holds only our own numbers, which need no guarding.
    first = columns.index(PLACEMENT[0])
    texts = [n for n in range(len(columns)) if not first <= n < first + len(PLACEMENT)]
    for row in rows:
        for n in texts:
            if row[n][:1] not in _HARMLESS_STARTS:
                row[n] = guarded(row[n])
        (quoted if "\r" in "".join(row) else plain).writerow(row)


def iter_manifest(path: Path) -> Iterator[Row]:
    hint = "Run the crop command again; it writes the manifest anew."
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = csv.reader(file, strict=True)
            columns = list(map(unguarded, next(rows, [])))
            if not {*BEFORE_IMAGES, *AFTER_IMAGES} <= set(columns):
                raise OutputError(f"{path} is not a manifest that roicrop wrote.", hint)
            for row in filter(None, rows):
                if len(row) != len(columns):
                    raise OutputError(f"{path}, row {rows.line_num}: it is cut short.", hint)
                cells = map(unguarded, row) if "'" in "".join(row) else row
                yield dict(zip(columns, cells, strict=True))
    except FileNotFoundError as error:
        raise OutputError(
            f"{path} does not exist.",
            "If the run was interrupted, run it again; if it was sharded, run `roicrop merge`.",
        ) from error
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise OutputError(f"{path} cannot be read: {reason(error)}.", hint) from error


def read_manifest(out: str | os.PathLike[str]) -> list[dict[str, str]]:
    """Return the rows of an output folder's manifest, or of the manifest file itself.

    Every value is text, as in the file, without the apostrophe that keeps a spreadsheet from
    running it as a formula. Paths are relative to the folder.
    """
    path = Path(out) / MANIFEST if Path(out).is_dir() else Path(out)
    if path.name == MANIFEST and (path.parent / RECORD).exists():
        read_record(path.parent)
    return list(iter_manifest(path))
