"""What the store takes from a plan: the manifest's columns, and the names of the mask's labels."""

from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress

import numpy as np

from roicrop.boxes.box_table import TEXT, BoxTable, Texts, texts
from roicrop.options.against_options import IOU
from roicrop.planning.plan import Plan
from roicrop.records.manifest import as_float, columns_of
from roicrop.store.manifest_rows import ManifestRows
from roicrop.volumes.source import Source

_TEXT_TABLES = (".csv", ".tsv", ".txt")

# One mask's names, each with its number. A name may come several times.
NamePairs = tuple[tuple[str, int], ...]


def manifest_rows(plan: Plan) -> ManifestRows:
    matches, table = plan.matches, plan.table
    image_columns = list(dict.fromkeys(image.column for image in plan.options.images))
    columns = columns_of(image_columns, table.carried, table.added_columns)
    return ManifestRows(
        columns,
        image_columns,
        carried_names=dict(zip(table.carried, columns[-1 - len(table.carried) : -1], strict=True)),
        ids=matches.ids,
        volumes=matches.volume_names,
        box_files=table.file,
        box_rows=table.row,
        keys=table.key,
        read_carried=lambda: carried_as_written(table),
        notes_of=lambda row: [table.warning[row], matches.id_note(row)],
    )


def carried_as_written(table: BoxTable) -> list[Texts]:
    """Return the carried columns, with 1.0 for 1 where other cells hold fractions.

    Only numbers that roicrop turned into text are changed, and not what a CSV file says.
    """
    is_text = len(table) and table.file[0].lower().removesuffix(".gz").endswith(_TEXT_TABLES)
    return [
        texts([as_float(cell) for cell in cells.tolist()])
        if name == IOU and name in table.added_columns
        else (cells if is_text else _as_floats(cells))
        for name, cells in table.carried.items()
    ]


def _as_floats(cells: Texts) -> Texts:
    whole = np.strings.isdecimal(np.strings.lstrip(cells, "-"))
    if whole.any() and len(others := cells[~whole & (cells != "")]):
        with suppress(ValueError, OverflowError):
            others.astype(np.float64)
            if (cells[whole].astype(np.int64).astype(TEXT) == cells[whole]).all():  # 007 is a name
                floats: Texts = np.where(whole, cells + ".0", cells)
                return floats
    return cells


def mask_names(plan: Plan) -> dict[str, int]:
    """Return what labels.json holds, in order of number. Only headers are read.

    Names may share a number. One that a mask gives to several regions is left out.
    """
    numbers = numbers_by_name(name_pairs(plan))
    single = [(min(found), name) for name, found in numbers.items() if len(found) == 1]
    if plan.options.mask_channels:  # each channel needs a name, to stand in their order
        unnamed = set(plan.mask_numbering.channels) - {number for number, _ in single}
        single += [(number, f"label_{number}") for number in unnamed]
    return {name: number for number, name in sorted(single)}


def numbering_stamp(plan: Plan, sources: list[Source]) -> list[object]:
    """Return what a volume's mask depends on, beyond its files and the options in run.json.

    `sources` are the volume's. It is empty if the mask's numbers are used as stored.
    """
    options, given = plan.options, plan.label_names
    if options.mask is None:
        return []
    if options.mask_is_self:
        return [given.pairs, *filter(None, [given.groups])] if given else []
    numbering = plan.mask_numbering
    if numbering.grouping.groups or options.mask_channels:
        labels = numbering.labels_of(sources[1])
        return [
            [(label.own, label.numbers) for label in labels.listed],
            labels.renumbered,
            numbering.grouping.groups,
            numbering.channels if options.mask_channels else (),
        ]
    from roicrop.regions.mask_finder import MaskFolder, StructureSource

    is_painted = isinstance(sources[1], MaskFolder | StructureSource)
    if not (given or is_painted):
        return []
    labels = plan.mask_numbering.labels_of(sources[1])
    if not (is_painted or labels.renumbered or options.mask_labels):
        return []
    return [
        [(label.own, label.number) for label in labels.listed],
        labels.renumbered and not is_painted,
    ]


def name_pairs(plan: Plan) -> Iterable[tuple[str, int]]:
    options, given = plan.options, plan.label_names
    if options.mask is None:
        return ()
    if options.mask_is_self:
        # Every region is 1, which so has a name only if they all have the same.
        cells, matches = plan.table.carried, plan.matches
        if "name" not in cells or not matches.groups:
            return ()
        rows = np.concatenate([group.rows for group in matches.groups])
        names = set(cells["name"][rows[cells["label"][rows] != ""]].tolist())
        return [(name, 1) for name in names if name and len(names) == 1]
    grouping = plan.mask_numbering.grouping
    if given and given.pairs:
        alone = [(name, n) for name, n in given.pairs if grouping.takes_alone(n, name)]
    else:
        alone = [pair for pairs in named_masks(plan) for pair in pairs]
    return [*alone, *((group.name, group.number) for group in grouping.groups)]


def named_masks(plan: Plan) -> list[NamePairs]:
    """Return the names and numbers of each different mask of `--mask PATH`."""
    if not plan.inputs.masks:
        return []
    layer = plan.options.images[1].channel
    return [(one if layer is None else one.of_layer(layer)).names for one in plan.mask_labels]


def numbers_by_name(pairs: Iterable[tuple[str, int]]) -> dict[str, set[int]]:
    numbers = defaultdict(set)
    for name, number in pairs:
        numbers[name].add(number)
    return numbers
