"""COCO: `bbox` is the top-left x and y, the width and the height, in pixels."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from roicrop.boxes.box_file import BoxFile, BoxFormat
from roicrop.boxes.box_records import (
    BoxRecord,
    StatedGrid,
    boxes_from_records,
    expect,
    fields_to_carry,
)
from roicrop.boxes.box_table import BoxTable, ReadingOption
from roicrop.boxes.tabular.cells import as_text
from roicrop.options.parsers import NUMBER


def _is_coco(file: BoxFile) -> bool:
    return isinstance(file.document, dict) and all(
        isinstance(file.document.get(key), list) for key in ("images", "annotations")
    )


def _read(file: BoxFile) -> BoxTable:
    expect(file.path, _is_coco(file), "COCO", "the lists images and annotations")
    records = _records(file.path, file.document)
    # COCO describes a picture, and not how that was taken from a volume.
    return boxes_from_records(
        file, "COCO", records, "voxel", takes=(ReadingOption.MIRROR, ReadingOption.DRAWN_ON)
    )


def _by_id(path: Path, items: Any) -> dict[str, dict[str, Any]]:
    have_ids = isinstance(items, list) and all(isinstance(i, dict) and "id" in i for i in items)
    expect(path, have_ids, "COCO", "an id for each image and category")
    found = {str(item["id"]): item for item in items}
    expect(path, len(found) == len(items), "COCO", "a different id for each image and category")
    return found


def _size_of(image: dict[str, Any]) -> StatedGrid:
    sides = [as_text(image.get(side)).strip() for side in ("width", "height")]
    return StatedGrid(tuple(max(float(n), 0) if NUMBER.fullmatch(n) else 0 for n in sides))


def _records(path: Path, document: dict[str, Any]) -> Iterator[BoxRecord]:
    images = _by_id(path, document["images"])
    sizes = {name: _size_of(image) for name, image in images.items()}
    categories = _by_id(path, document.get("categories") or [])
    for number, annotation in enumerate(document["annotations"], 1):
        expect(path, isinstance(annotation, dict), "COCO", f"an object as annotation {number}")
        image = str(annotation.get("image_id"))
        volume = images.get(image, {}).get("file_name") or f"image_id {image}"
        record = BoxRecord(
            {"volume": volume, "id": annotation.get("id")}, stated_grid=sizes.get(image)
        )
        record.set_numbers(("x1", "y1", "size_x", "size_y"), annotation.get("bbox") or [None] * 4)
        record.cells["category"] = categories.get(str(annotation.get("category_id")), {}).get(
            "name"
        )
        record.cells |= fields_to_carry(annotation, but={"id", "bbox", "segmentation"})
        yield record


FORMAT = BoxFormat(_read, _is_coco)
