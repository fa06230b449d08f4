"""Images whose tiles are the slices of a volume, as Siemens and UIH write them."""

import math

from roicrop.volumes.formats.dicom.csa import mosaic_layout
from roicrop.volumes.formats.dicom.file_records import ImageFile, Slice, SliceGrid, Vector
from roicrop.volumes.formats.dicom.file_slices import with_slices
from roicrop.volumes.formats.dicom.tags import (
    UIH_COUNT,
    UIH_POSITIONS,
    Dataset,
    Tags,
    UnusableError,
    as_vector,
    moved,
    value_at,
)

SIEMENS_MOSAIC, UIH_TILES = "DICOM, mosaic", "DICOM, UIH tiles"


def with_tiles(image: ImageFile, dataset: Dataset, pixel_kind: str) -> ImageFile:
    if Tags(dataset).holds("ImageType", "MOSAIC") and UIH_POSITIONS not in dataset:
        whole = with_slices(image, dataset, pixel_kind)
        tiles = _siemens_tiles(dataset, whole.slices[0])
        return whole._replace(kind=SIEMENS_MOSAIC, slices=tuple(tiles))
    positions = _uih_positions(dataset)
    dataset.update({"ImagePositionPatient": list(positions[0])})
    whole = with_slices(image._replace(placed=True), dataset, pixel_kind)
    down = math.ceil(len(positions) / _tiles_across(len(positions)))
    tiles = _tiles(whole.slices[0], *_split(whole.slices[0], len(positions), down), positions)
    return whole._replace(kind=UIH_TILES, slices=tuple(tiles))


def _tiles_across(count: int) -> int:
    return math.isqrt(count - 1) + 1


def _split(whole: Slice, count: int, down: int) -> tuple[SliceGrid, list[tuple[int, int]]]:
    """Return a tile's grid, and row by row the top left corner of each."""
    across = _tiles_across(count)
    width, height = whole.plane.width // across, whole.plane.height // down
    if (width * across, height * down) != (whole.plane.width, whole.plane.height):
        raise UnusableError(f"its mosaic of {count} tiles does not divide its pixels")
    plane = whole.plane._replace(width=width, height=height)
    return plane, [(tile // across * height, tile % across * width) for tile in range(count)]


def _siemens_tiles(dataset: Dataset, whole: Slice) -> list[Slice]:
    """A mosaic's position is that of one large slice with the same centre as its first tile."""
    count, direction = mosaic_layout(dataset)
    if not count or direction is None or not dataset.get("SpacingBetweenSlices"):
        raise UnusableError("it is a mosaic without the CSA header that lays out its tiles")

    plane, corners = _split(whole, count, down=_tiles_across(count))
    along = sum(ours * theirs for ours, theirs in zip(plane.normal, direction, strict=True))
    sign = (along > 0) - (along < 0)
    plane = plane._replace(normal=as_vector(part * sign for part in plane.normal))
    across_mm = plane.spacing_mm[0] * (whole.plane.width - plane.width) / 2
    down_mm = plane.spacing_mm[1] * (whole.plane.height - plane.height) / 2
    first = moved(moved(whole.position_mm, plane.row, across_mm), plane.column, down_mm)
    positions = [moved(first, plane.normal, whole.thickness_mm * n) for n in range(count)]
    return _tiles(whole, plane, corners, positions)


def _tiles(
    whole: Slice, plane: SliceGrid, corners: list[tuple[int, int]], positions: list[Vector]
) -> list[Slice]:
    return [
        whole._replace(plane=plane, top_left=corner, position_mm=position)
        for corner, position in zip(corners, positions, strict=True)
    ]


def _uih_positions(dataset: Dataset) -> list[Vector]:
    if UIH_POSITIONS not in dataset or UIH_COUNT not in dataset:
        raise UnusableError("its slices are tiles, and UIH's private tags that place them are gone")
    items, count = value_at(dataset, UIH_POSITIONS) or [], float(value_at(dataset, UIH_COUNT))
    if isinstance(
        items, bytes
    ):  # in the implicit syntax, pydicom cannot tell that it is a sequence
        from pydicom.values import convert_SQ

        items = convert_SQ(items, is_implicit_VR=True, is_little_endian=True)
    stated = (Tags(item).numbers("ImagePositionPatient", 3) for item in items)
    positions = [as_vector(position) for position in stated if position]
    if not positions or not count == len(positions) == len(items):
        raise UnusableError(f"it has {count:g} tiles, and positions for {len(positions)}")
    return positions
