"""Reading the boxes of `--against`, and comparing BOXES with them, which adds two columns."""

from collections import defaultdict
from functools import partial
from pathlib import Path

import numpy as np

from roicrop.boxes.box_table import BoxTable, Shape, Space, Texts, blank_texts, texts
from roicrop.boxes.read_boxes import read_boxes
from roicrop.boxes.tabular.cells import Cells
from roicrop.boxes.tabular.where import apply_where, where_notes
from roicrop.errors import BoxFileError, OptionError, VolumeError
from roicrop.frozen import frozen
from roicrop.geometry.arrays import Ints
from roicrop.names import counted
from roicrop.options.against_options import AGAINST, IOU, MATCH
from roicrop.options.column_roles import plain_name
from roicrop.options.parsers import parse_clause
from roicrop.options.settings import Options
from roicrop.planning.against.other_boxes import Against, OtherBoxes
from roicrop.planning.checks import require_volume_names, usable_rows
from roicrop.planning.given_boxes.claims import SameFrame, Unmatched, rows_by_volume
from roicrop.planning.given_boxes.drawn_on import attach_drawn_on
from roicrop.planning.given_boxes.later_where import apply_untested
from roicrop.planning.matching import match, volumes_of_rows
from roicrop.planning.placement import place
from roicrop.regions.box_regions import BoxRegions, RegionReader
from roicrop.regions.labels import LabelNames, left_out_warning, require_names
from roicrop.runtime.faults import Note, WarningKind
from roicrop.runtime.schedule import Unreadable, each
from roicrop.volumes.discovery.catalog import Catalog
from roicrop.volumes.source import Source

_NAME_IT = "An option is for --against where it says so: --space against=lps, --against-one-based."

# Bounds the temporary arrays.
_ROWS_AT_ONCE = 1 << 15


def read_against(
    options: Options, catalog: Catalog, names: LabelNames | None
) -> tuple[Against, list[Note]]:
    """Return the boxes, and warnings about them."""
    try:
        table, notes = _read(options, catalog, names)
    except (BoxFileError, OptionError) as error:
        hint = error.hint and f"{error.hint} {_NAME_IT}"
        raise type(error)(f"--against: {error.message}", hint) from error
    against, of_matching = _by_volume(table, catalog, options)
    return against, [note.after("--against: ") for note in notes + of_matching]


def _read(
    options: Options, catalog: Catalog, names: LabelNames | None
) -> tuple[BoxTable, list[Note]]:
    assert options.against is not None
    reading = options.comparing.reading
    regions = BoxRegions(
        reading, RegionReader(catalog.workers), names, insisting=options.insisting(AGAINST)
    )
    table = read_boxes(
        options.against, regions, catalog, jobs=options.jobs, skip_missing=options.skip_missing
    )
    require_volume_names(table, catalog)
    notes = [*table.notes, *apply_untested(table, None, catalog)]
    if reading.drawn_on:
        attach_drawn_on(table, reading.drawn_on, catalog, regions.insisting)
    require_names("--labels", reading.labels, regions.names)
    if regions.left_out:
        notes.append(Note(left_out_warning(regions.left_out), WarningKind.LEFT_OUT))
    boxes = usable_rows(table)
    if boxes.any() and (table.space[boxes] == Space.UNSTATED).all():
        raise BoxFileError(
            f"{options.against} does not say what space its numbers are in.",
            "Pass --space against=voxel, lps, ras or normalized, or add a space column.",
        )
    return table, notes


def _by_volume(table: BoxTable, catalog: Catalog, options: Options) -> tuple[Against, list[Note]]:
    """Find the volumes of the boxes of `--against`. Also returns warnings about them."""
    matches = match(table, catalog, skip_missing=True)
    table, notes = matches.table, []
    is_box = table.is_box
    found = {s: rows[is_box[rows]] for s, rows in rows_by_volume(matches, catalog).items()}
    found = {source: rows for source, rows in found.items() if len(rows)}
    homeless = is_box.copy()
    for rows in found.values():
        homeless[rows] = False
    if not is_box.any():
        notes.append(Note(f"it has no box, so every {IOU} is 0", WarningKind.NO_BOXES))
    elif homeless.any() and not (options.skip_missing and found):
        first = int(homeless.argmax())
        example = f"Row {table.row[first]}: {table.fault[first] or matches.skipped[first]}"
        if not (found or options.skip_missing):
            raise BoxFileError(
                f"--against: none of its boxes names a volume, so each {IOU} would be 0. {example}",
                "Correct its names or, if these volumes have no such box, pass --skip-missing.",
            )
        count = counted(int(homeless.sum()), "box")
        notes.append(
            Note(
                f"{count} of {int(is_box.sum()):,} matched no volume. {example}",
                WarningKind.LEFT_OUT,
            )
        )
    # A box's own id joins it to its file, even where it could not be a patch's name.
    ids = np.where(table.id == "", matches.ids, table.id)
    placing, unmatched = options.comparing.placing, Unmatched(matches, found)
    return Against(table, ids, found, placing, unmatched, SameFrame(found), catalog), notes


def compare(
    table: BoxTable,
    sources: list[Source] | None,
    catalog: Catalog,
    against: Against,
    options: Options,
) -> list[Note]:
    """Add the two columns to `table`, filter by them, and return warnings.

    `sources` are as for `match`.
    A row that cannot be compared has neither, and passes the filters, so that its fault shows.
    """
    iou, matched = blank_texts(len(table)), blank_texts(len(table))
    rows_of = _usable_by_volume(table, sources, catalog)
    for source in [source for source in rows_of if not against.concerns(source)]:
        iou[rows_of.pop(source)] = "0"
    outside = 0
    work = partial(_compared, table, rows_of, catalog, against, options)
    for found in each(rows_of, work, jobs=options.jobs):
        if isinstance(found, Unreadable):
            against.errors[found.item] = found.error
            continue
        source, own = found
        iou[rows_of[source]], matched[rows_of[source]] = own.iou, own.match
        outside += int(own.others.rows.lies_outside.sum())

    notes = []
    if outside:
        text = (
            f"--against: {counted(outside, 'box')} would lie outside the volume. Check how it is "
            "read, as with --space against=ras"
        )
        notes.append(Note(text, WarningKind.MAY_BE_MISREAD))
    if _has_bare_points(table, options.patch.box_size) or _has_bare_points(
        against.table, against.placing.box_size
    ):
        cause = f"a point has no volume, so its {IOU} is 0 even where it lies in a box"
        cure = f"Test {MATCH}, or give points a size with --box-size MM or --box-size against=MM"
        if any(plain_name(parse_clause(t)[0]) == plain_name(IOU) for t in options.comparing.tests):
            raise OptionError(f"--where cannot test {IOU}: {cause}.", f"{cure}.")
        notes.append(Note(f"{cause}. {cure}", WarningKind.MAY_BE_MISREAD))
    table.add_column(IOU, iou)
    table.add_column(MATCH, matched)
    if tests := options.comparing.tests:
        is_box = table.is_box
        judged = table.kept & ~(is_box & (iou == ""))
        columns = [iou[judged], matched[judged]]
        cells = Cells(Path("BOXES"), "CSV", [IOU, MATCH], columns, table.row[judged])
        table.kept[judged], misses = apply_where(cells, tests, {"id": 1})
        notes += where_notes([misses] if judged.any() else [])
    return notes


@frozen(eq=False)
class _Compared:
    others: OtherBoxes
    iou: Texts
    match: Texts


def _compared(
    table: BoxTable,
    rows_of: dict[Source, Ints],
    catalog: Catalog,
    against: Against,
    options: Options,
    source: Source,
) -> _Compared:
    header, numbers = catalog.open(source).header, rows_of[source]
    others = against.boxes_in(source, header)
    assert others
    found = _Compared(others, blank_texts(len(numbers)), blank_texts(len(numbers)))
    for start in range(0, len(numbers), _ROWS_AT_ONCE):
        some = slice(start, start + _ROWS_AT_ONCE)
        rows = table.take(numbers[some])
        iou, best = others.best_for(place(rows, header, options.patch, source.name))
        has_place = (rows.fault == "") | rows.lies_outside
        hit = has_place & (best >= 0)
        found.iou[some][has_place] = "0"
        found.iou[some][hit] = texts([f"{value:.6g}" for value in iou[hit].tolist()])
        found.match[some][hit] = others.ids[best[hit]]
    return found


def _usable_by_volume(
    table: BoxTable, sources: list[Source] | None, catalog: Catalog
) -> dict[Source, Ints]:
    found: list[Source | VolumeError]  # `match` fails or skips the rows of an error
    if sources is None:
        found, _, owner = volumes_of_rows(table, catalog)
    else:
        found, owner = list(sources), np.arange(len(table))
    usable = np.flatnonzero(usable_rows(table))
    usable = usable[np.argsort(owner[usable], kind="stable")]
    parts = defaultdict(list)
    for rows in np.split(usable, np.flatnonzero(np.diff(owner[usable])) + 1):
        if len(rows) and isinstance(source := found[owner[rows[0]]], Source):
            parts[source].append(rows)
    return {source: np.concatenate(own) for source, own in parts.items()}


def _has_bare_points(table: BoxTable, box_size: tuple[float, ...] | None) -> bool:
    return not box_size and bool(((table.shape == Shape.POINT) & table.kept).any())
