"""BOXES as one table: each box file read, and paired with its volume.

A table or label maps in memory take the place of files.
"""

from collections import defaultdict
from collections.abc import Mapping
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from roicrop.boxes.box_file import BoxFile, UnreadFormatError, is_note, read_box_file
from roicrop.boxes.box_table import BoxTable, Shape, concatenate, texts
from roicrop.boxes.find_files import NOT_BOXES_HINT, FoundFile, Pairing, find_box_files, no_box_file
from roicrop.errors import BoxFileError, VolumeError, reason
from roicrop.options.inputs import InMemory
from roicrop.regions.box_regions import BoxRegions, RegionReader, mask_name
from roicrop.runtime.faults import Note, WarningKind
from roicrop.runtime.threads import WHOLE_VOLUME_THREADS, thread_pool
from roicrop.volumes.discovery.catalog import Catalog
from roicrop.volumes.formats.first_bytes import is_dicom_file
from roicrop.volumes.formats.volume_formats import is_volume_file

if TYPE_CHECKING:
    from roicrop.regions.region import ReferredScan
    from roicrop.regions.scan import Scan


def read_boxes(
    boxes: str | InMemory,
    regions: BoxRegions,
    catalog: Catalog,
    *,
    jobs: int,
    skip_missing: bool = False,
) -> BoxTable:
    """`regions` holds the options for reading, and learns of the files that are regions."""
    if isinstance(boxes, InMemory):
        found = as_box_files(boxes, regions.reader, catalog)
    else:
        found = find_box_files(boxes, catalog.out)
    pairing = Pairing(found, catalog, skip_missing=skip_missing)
    read = partial(_read, regions, pairing)
    with thread_pool(min(jobs, WHOLE_VOLUME_THREADS)) as pool:
        if len(found) == 1 and is_dicom_file(found[0].path):
            # The only volume's headers are read meanwhile, since both take a while.
            pool.submit(pairing.scan, "")
        results = list(pool.map(read, found)) if len(found) > 1 else [read(found[0])]
        tables = [result for result in results if isinstance(result, BoxTable)]
        if regions.options.union or regions.groups:
            combine = partial(_united if regions.options.union else _grouped, regions, pairing)
            tables = list(pool.map(combine, _by_volume(tables, pairing)))
    strays = [result for result in results if isinstance(result, BoxFileError)]
    if not tables:
        raise strays[0] if strays else no_box_file(str(boxes))
    table = concatenate(tables)
    if regions.options.where:
        from roicrop.boxes.tabular.where import where_notes

        table.notes += where_notes([own.how_read.misses for own in tables if len(own)])
    for error in strays:
        cause = "" if isinstance(error, UnreadFormatError) else ", as it names no volume"
        table.notes += (Note(f"passed over{cause}: {error.message}", WarningKind.LEFT_OUT),)
    return table


def _read(regions: BoxRegions, pairing: Pairing, item: FoundFile) -> BoxTable | BoxFileError | None:
    """Return the file's boxes; or, for a stray file, why it has none."""
    path = item.path
    referred: ReferredScan | None = None

    def own_volume(stated: "ReferredScan") -> "Scan | None":
        nonlocal referred
        referred = stated
        with suppress(VolumeError):
            return pairing.scan(pairing.pair(item, referred).reference)
        return None

    among_masks = pairing.is_among_masks(item)
    file = BoxFile(path, regions.options, regions.reader.workers, own_volume, regions)
    file.cells = item.cells
    file.mask_name = mask_name(path) if among_masks and is_volume_file(path.name) else None
    try:
        try:
            table = read_box_file(file)
        except VolumeError as error:
            raise BoxFileError(error.message, error.hint) from error
        except OSError as error:
            raise BoxFileError(f"{path} cannot be read: {reason(error)}.") from error
    except UnreadFormatError as error:
        if item.asked_for:
            raise
        return error
    except BoxFileError as error:
        if item.asked_for or is_volume_file(path.name):
            raise
        # Beside its masks, TotalSegmentator can leave a file of statistics.
        if among_masks and path.suffix == ".json":
            return UnreadFormatError(error.message)
        if not pairing.pair(item, referred).exists:
            return error
        if pairing.is_named_after_a_volume(item) or not is_note(path, regions.options.encoding):
            raise
        return UnreadFormatError(f"{path} holds no coordinates, and seems to be a note.")
    if table is None:
        if item.asked_for:
            raise BoxFileError(f"{path} is DICOM, but not a SEG or an RTSTRUCT.", NOT_BOXES_HINT)
        return None
    if (table.volume == "").all():
        reference, exists, fault = pairing.pair(item, referred)
        # A lone table whose name matches no volume is left unpaired: it most likely lacks its
        # volume column, and planning says so.
        if exists or item.names or (referred and referred.scan_uids):
            table.volume = texts([reference]).repeat(len(table))
            table.paired[:] = True
        if pairing.is_only_presumed(item) and file.mask_name in regions.not_binary:
            fault = (
                f"{path.name} is not named after the volume, and holds several labels, so it is "
                "no binary mask of it. Give the one label map, or use patterns with {id}."
            )
        if fault:
            table.fail(table.shape != Shape.NONE, fault)
    return table


def _by_volume(tables: list[BoxTable], pairing: Pairing) -> list[list[BoxTable]]:
    found: dict[object, list[BoxTable]] = defaultdict(list)
    for table in filter(len, tables):
        try:
            found[pairing.source(table.volume[0])].append(table)
        except VolumeError:
            found[table.volume[0]].append(table)
    return list(found.values())


def _united(regions: BoxRegions, pairing: Pairing, tables: list[BoxTable]) -> BoxTable:
    """Each file's regions are one already. Those of a volume's several files are read again."""
    drawn = [table for table in tables if (table.shape != Shape.NONE).any()] or tables[:1]
    first = next((table for table in drawn if (table.fault != "").any()), drawn[0])
    if len(drawn) > 1 and (first.fault == "").all():
        first = _read_together(regions, pairing, drawn)
    first.notes = tuple(note for table in tables for note in table.notes)
    return first


def _grouped(regions: BoxRegions, pairing: Pairing, tables: list[BoxTable]) -> BoxTable:
    """A group may have members in several of a volume's files, so those are read again."""
    if len(tables) == 1 or not all(table.file[0] in regions.files for table in tables):
        return concatenate(tables)
    together = _read_together(regions, pairing, tables)
    # A fault in pairing a file with its volume is not found again.
    faults = {fault for table in tables for fault in table.fault[table.chosen].tolist()}
    for fault in sorted(faults - {"", *together.fault.tolist()}):
        together.fail(together.shape != Shape.NONE, fault)
    together.notes = tuple(note for table in tables for note in table.notes)
    return together


def _read_together(regions: BoxRegions, pairing: Pairing, tables: list[BoxTable]) -> BoxTable:
    """Return the regions of one volume's files as if they were all in the first."""
    from roicrop.boxes.formats.region_boxes import region_table
    from roicrop.regions.region_rows import RegionRows

    first = tables[0]
    files = [file for table in tables for file in regions.files[table.file[0]]]
    regions.files[first.file[0]] = files
    scan = pairing.scan(first.volume[0])
    file = BoxFile(files[0].path, regions.options, regions.reader.workers, lambda _: scan, regions)
    together = region_table(file, "regions", RegionRows(regions).of_files(files, scan), scan)
    together.volume = first.volume[:1].repeat(len(together))
    together.paired[:] = first.paired[0]
    return together


def as_box_files(boxes: InMemory, reader: RegionReader, catalog: Catalog) -> list[FoundFile]:
    """Each one's `path` is only a name. The `reader` is told which label map that stands for."""
    from roicrop.boxes.tabular.python_tables import cells_of
    from roicrop.volumes.memory.sources import UNNAMED, is_image, sources_in

    data = boxes.data
    items = [data, *data.values()] if isinstance(data, Mapping) else [data]
    if not any(is_image(item) or len(getattr(item, "shape", ())) > 2 for item in items):
        path = Path(str(boxes))
        return [FoundFile(path, (), asked_for=True, cells=cells_of(path, data))]
    try:
        sources = sources_in(boxes)
    except VolumeError as error:
        raise BoxFileError(error.message, error.hint) from error
    found = []
    for source in sources:
        path = Path(str(source))
        reader.in_memory[path] = source
        # As with a file, a label map that comes alone goes with the only volume, whatever its name.
        by_name = source.key or (source.name != UNNAMED and catalog.has_several_places)
        names = (source.key or source.name, source.name) if by_name else ()
        found.append(FoundFile(path, names, asked_for=True))
    return found
