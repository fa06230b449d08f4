"""patch_boxes.csv: under `--all-boxes`, a row for each box in each patch."""

import csv
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from roicrop.errors import OutputError, reason
from roicrop.records.disk import PATCH_BOXES
from roicrop.records.journal import Entry, Start, cell
from roicrop.records.lease import Lease
from roicrop.records.manifest import guarded, unguarded

CORNERS = ("x1", "y1", "z1", "x2", "y2", "z2")
FIRST_COLUMNS = ("patch_id", "id", *CORNERS, "covered")

_HINT = "Run the crop command again; it writes that file anew."


def own_column_names(in_manifest: Iterable[str]) -> dict[str, str]:
    """Return what the file calls each of the boxes' own columns, by its name in the manifest."""
    names = {name: name for name in in_manifest}
    for name in names.keys() & FIRST_COLUMNS:
        while names[name] in (*FIRST_COLUMNS, *names):
            names[name] = f"source_{names[name]}"
    return names


@contextmanager
def writing_patch_boxes(out: Path, start: Start, lease: Lease) -> Iterator[Callable[[Entry], None]]:
    """Yield a function that adds the boxes of a row of the manifest."""
    with (
        lease.whole_file(out / PATCH_BOXES) as path,
        path.open("w", encoding="utf-8", errors="replace", newline="") as file,
    ):
        # With this line end, the csv module quotes both a line feed and a carriage return.
        table = csv.writer(file, lineterminator="\r\n")
        table.writerow(map(guarded, start["box_columns"]))
        texts = len(FIRST_COLUMNS) - 1

        def add(entry: Entry) -> None:
            patch_id = guarded(cell(entry, "id"))
            table.writerows(
                [patch_id, guarded(box[0]), *box[1:texts], *map(guarded, box[texts:])]
                for box in entry.get("boxes", ())
            )

        yield add


def read_patch_boxes(out: Path) -> tuple[list[str], list[list[str]]]:
    """Return the names of the columns, and the rows."""
    path = out / PATCH_BOXES
    try:
        with path.open(encoding="utf-8-sig", newline="") as file:
            names, *rows = [list(map(unguarded, row)) for row in csv.reader(file) if row] or [[]]
    except (OSError, UnicodeDecodeError, csv.Error) as error:
        raise OutputError(f"{path} cannot be read: {reason(error)}.", _HINT) from error
    is_whole = all(len(row) == len(names) for row in rows)
    if tuple(names[: len(FIRST_COLUMNS)]) != FIRST_COLUMNS or not is_whole:
        raise OutputError(f"{path} is not as roicrop wrote it.", _HINT)
    return names, rows
