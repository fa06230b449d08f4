"""A user's table, or a public data set's, as boxes."""

import re
from dataclasses import replace

from roicrop.boxes.box_file import BoxFile, BoxFormat
from roicrop.boxes.box_table import BoxTable, empty_table, texts
from roicrop.boxes.formats import BoxContainer
from roicrop.boxes.tabular.cells import Cells
from roicrop.boxes.tabular.cells_to_boxes import boxes_from_cells
from roicrop.boxes.tabular.parsing import Expected, read_delimited
from roicrop.boxes.tabular.presets import TABLE_PRESETS, Preset
from roicrop.boxes.tabular.roles import assign_roles, find_column, listing
from roicrop.errors import BoxFileError
from roicrop.options.box_options import BoxOptions
from roicrop.options.column_roles import NUMERIC, POINT, plain_name, role_of
from roicrop.runtime.faults import Fault, FaultKind


def _read(file: BoxFile) -> BoxTable:
    cells = read_cells(file)
    if not cells.names or (file.json and not len(cells.rows)):
        return _no_boxes(cells)
    file.release()
    return _boxes(cells, file.options)


def read_cells(file: BoxFile, keys: frozenset[str] = frozenset()) -> Cells:
    """`keys` are the names that mark the header of a table without coordinates."""
    path, expected = file.path, Expected(file.options.columns, keys)
    if file.container is BoxContainer.WORKBOOK:
        from roicrop.boxes.tabular.workbook import read_workbook
        from roicrop.files.lending import read_one

        cells = read_one(file.workers, read_workbook, path, expected)
    elif file.cells:
        cells = file.cells
    elif file.json:
        from roicrop.boxes.tabular.json_records import read_json_records

        file.require_preset("table", *TABLE_PRESETS)
        cells = read_json_records(path, file.json)
    else:
        cells = read_delimited(path, file.text, expected)
    if dotted := [name for name in expected.stated.values() if "." in name]:
        from roicrop.boxes.tabular.nested_cells import with_nested_columns

        return with_nested_columns(cells, dotted)
    return cells


def _no_boxes(cells: Cells) -> BoxTable:
    table = empty_table(cells.path, cells.rows)
    table.how_read.summary = f"{cells.kind}: no boxes"
    return table


def _boxes(cells: Cells, options: BoxOptions) -> BoxTable:
    preset = _preset(cells, options)
    if preset is None:
        table = boxes_from_cells(cells, options)
        table.order_unstated[:] = True
        for role, n in assign_roles(cells, options.columns).items():
            name = cells.names[n].strip()
            nameable = name and name.isprintable() and "=" not in name
            is_unique = cells.names.count(name) == 1
            table.how_read.columns[role] = name if nameable and is_unique else str(n + 1)
        return table

    cells.kind = f"{preset.title} {cells.kind}"
    columns = preset.columns | (_split_position(cells, preset.position) if preset.position else {})
    table = boxes_from_cells(
        cells, replace(options, columns=columns | options.columns), preset.space
    )
    if preset.no_finding:
        wanted = plain_name(preset.no_finding)
        table.no_finding = frozenset(name for name in table.carried if plain_name(name) == wanted)
    if preset.volume_format and "volume" not in options.columns:
        table.volume = texts(
            [
                preset.volume_format.format(int(name)) if re.fullmatch(r"\d{1,18}", name) else name
                for name in table.volume.tolist()
            ]
        )
    return table


def _preset(cells: Cells, options: BoxOptions) -> Preset | None:
    if options.preset is None:
        # A user who names the position's columns means a plain table.
        if options.columns.keys() & set(NUMERIC) - {"diameter", "radius"}:
            return None
        return next((p for p in TABLE_PRESETS.values() if _fits(p, cells.names)), None)
    if options.preset == "table":
        return None
    preset = TABLE_PRESETS.get(options.preset)
    if preset is None:
        raise BoxFileError(f"{cells.path} is a table, not {options.preset}.", "Leave --preset out.")
    present = set(map(plain_name, cells.names))
    needed = [name for role, name in preset.columns.items() if role not in options.columns]
    if missing := [name for name in needed if plain_name(name) not in present]:
        raise BoxFileError(
            f"{cells.path} lacks {', '.join(missing)}, which --preset {preset.name} needs. "
            f"Its columns are: {listing(cells.names)}.",
            "Leave --preset out, or name the columns with --columns.",
        )
    return preset


def _fits(preset: Preset, names: list[str]) -> bool:
    has_all = set(map(plain_name, preset.required)) <= set(map(plain_name, names))
    return has_all and not set(preset.never) & set(map(role_of, names))


def _split_position(cells: Cells, name: str) -> dict[str, str]:
    """Replace a column of "x y z" with three, and return their names by role."""
    column = find_column(cells, name, "the preset")
    cells.restore_rows({column})
    del cells.names[column]
    # The columns after it move up, and the three new ones take its errors.
    errors = cells.errors.pop(column, {})
    cells.errors = {n - 1 if n > column else n: own for n, own in cells.errors.items()}
    cells.errors |= {len(cells.names) + axis: errors for axis in range(3)}
    triples = [text.split() or [""] * 3 for text in cells.columns.pop(column).tolist()]
    for index, numbers in enumerate(triples):
        if len(numbers) != 3:
            message = f"{name} is {' '.join(numbers)[:80]!r}, not three numbers."
            cells.faults[index] = Fault(message, FaultKind.NOT_A_NUMBER)
            triples[index] = ["0"] * 3
    names = {axis: f"{name} {axis}" for axis in POINT}
    cells.names += names.values()
    cells.columns += [texts([triple[axis] for triple in triples]) for axis in range(3)]
    return names


FORMAT = BoxFormat(_read)
