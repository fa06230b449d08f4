"""An output folder as a torch data set."""

import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from itertools import compress
from pathlib import Path
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from PIL import Image, ImageMode
from torch.utils.data import Dataset

from roicrop.boxes.tabular.cells import cells_from_records
from roicrop.errors import OptionError, OutputError, RoicropError, reason
from roicrop.options import parsers
from roicrop.options.output_formats import FORMATS
from roicrop.records.disk import is_ours
from roicrop.records.manifest import MANIFEST, iter_manifest, path_columns
from roicrop.records.run_record import has_patch_boxes, read_record
from roicrop.store.formats import output_format
from roicrop.training.columns import negative_cell, negatives_of_other_parts, passing_in_manifest
from roicrop.training.item_boxes import ItemBoxes
from roicrop.training.item_labels import label_items
from roicrop.training.tensors import wide_enough
from roicrop.volumes.formats.nifti import open_nifti


class PatchDataset(Dataset[dict[str, Any]]):
    """The patches of an output folder whose status is `ok`, in the manifest's order.

    An item is a dict of
    - "patch", and "mask" and "with_<NAME>" if the run has them: tensors indexed [channel, x, y, z].
      All of a folder's masks have one type;
    - "affine_ras": a (4, 4) float64 tensor from patch indices to RAS mm;
    - "id", and "row": the manifest's row, as text;
    - "label", if `label` names a column: its number, or else its text's index in `classes`.
      Negatives have `negative_label` there;
    - if the run had `all_boxes`: "boxes", float32 [K, 6] of x1 y1 z1 x2 y2 z2 in the patch's edge
      coordinates, "box_ids", "box_covered", and with `label` "box_labels". See `collate`.

    `where` is one or more tests such as "roicrop_fold!=0", on any column of the manifest.
    `classes` is sorted and taken before `where`, so the parts of one folder agree on it; it is
    empty for a column of numbers. `transform` maps each item's dict to what is returned.

    No file stays open between items, so DataLoader workers can share the data set.
    """

    def __init__(
        self,
        out: str | os.PathLike[str],
        *,
        where: str | Sequence[str] | None = None,
        label: str | None = None,
        negative_label: float | str | None = None,
        transform: Callable[[dict[str, Any]], Any] | None = None,
    ) -> None:
        if transform is not None and not callable(transform):
            raise OptionError(f"transform is {transform!r}.", "Give a function of an item's dict.")
        self._transform, of_negatives = transform, negative_cell(negative_label, label)
        self._out = Path(out).absolute()
        record = read_record(self._out)
        self._format = record["options"].get("format")
        if self._format not in FORMATS:
            raise OutputError(f"{out} is in the format {self._format!r}.", "Upgrade roicrop.")
        numbered = enumerate(iter_manifest(self._out / MANIFEST), start=2)  # after the header
        ok = {number: row for number, row in numbered if row["status"] == "ok"}
        self._rows, self.classes = list(ok.values()), list[str]()
        self._labels: list[float] | None = None
        self._boxes = ItemBoxes(self._out) if has_patch_boxes(record) else None
        clauses = () if where is None else parsers.clauses("where", where)
        if ok and (clauses or label is not None):
            cells = cells_from_records(self._out / MANIFEST, "CSV", ok.items())
            kept, messages = passing_in_manifest(cells, clauses)
            kept &= ~negatives_of_other_parts(cells, clauses)
            for message in messages:
                warnings.warn(message, stacklevel=2)
            self._rows = list(compress(self._rows, kept))
            if label is not None:
                labels = label_items(cells, kept, self._boxes, label, of_negatives)
                self._labels, self.classes = labels.of_patches, labels.classes
                if self._boxes:
                    self._boxes.labels = labels.of_boxes
        self._mask_type = self._type_of_masks([row for row in ok.values() if row["mask"]])

    def __len__(self) -> int:
        return len(self._rows)

    def __getitem__(self, index: int) -> dict[str, Any]:
        row = self._rows[index]
        item: dict[str, Any] = {}
        for column in path_columns(list(row)):
            if row[column]:
                array = self._load(row[column])
                if column == "mask":
                    array = self._in_masks_type(array, row[column])
                array = array.astype(wide_enough(array.dtype), order="C")
                item[column] = torch.from_numpy(array if array.ndim == 4 else array[None])
        affine = np.array(row["affine_ras"].split(), dtype=np.float64).reshape(4, 4)
        item |= {"affine_ras": torch.from_numpy(affine), "id": row["id"], "row": dict(row)}
        if self._labels is not None:
            item["label"] = self._labels[index]
        if self._boxes:
            item |= self._boxes.of(row["id"])
        return item if self._transform is None else self._transform(item)

    def _type_of_masks(self, rows: list[dict[str, str]]) -> np.dtype[Any]:
        """Return one that holds them all. A DataLoader's worker casts a batch to its first's."""
        types: dict[str, np.dtype[Any]] = {}
        # A mask keeps its volume's type, except that a PNG takes 16 bits only if it needs them.
        shared_by = "mask" if self._format == "png" else "volume"
        for row in rows:
            if row[shared_by] not in types:
                with suppress(RoicropError):  # it is raised again if the item is asked for
                    types[row[shared_by]] = self._stored_type(row["mask"])
        # An editor may have saved a corrected mask as floats.
        whole = {own if own.kind in "iu" else np.dtype(np.int32) for own in types.values()}
        return np.result_type(*whole or [np.int32])

    def _stored_type(self, cell: str) -> np.dtype[Any]:
        """NIfTI masks may be whole scans, and PNGs are many, so only their headers are read."""
        with self._reading(cell):
            if cell.endswith((".nii", ".nii.gz")):
                return open_nifti(self._out / cell).header.stored_type
            if cell.endswith(".png"):
                with Image.open(self._out / cell, formats=["PNG"]) as picture:
                    return np.dtype(ImageMode.getmode(picture.mode).typestr)
        return self._load(cell).dtype

    def _in_masks_type(self, mask: NDArray[Any], cell: str) -> NDArray[Any]:
        if np.can_cast(mask.dtype, self._mask_type):
            return mask.astype(self._mask_type, copy=False)
        with np.errstate(invalid="ignore"):
            cast = mask.astype(self._mask_type)
        if len(lost := mask[cast != mask]):
            raise OutputError(
                f"{self._out / cell} holds the label {lost[0]:g}, and the other masks are "
                f"{self._mask_type}, which cannot hold it.",
                "Correct the file, or delete it and run the crop command again.",
            )
        return cast

    def _load(self, cell: str) -> NDArray[Any]:
        """Return [x, y, z] or [channel, x, y, z]."""
        with self._reading(cell):
            return output_format(self._format).load(self._out, cell)

    @contextmanager
    def _reading(self, cell: str) -> Iterator[None]:
        name = cell.partition("#")[0]
        if not is_ours(name):
            raise OutputError(f"{self._out / MANIFEST} names {name!r}, which is no patch's path.")
        try:
            yield
        except (OSError, ValueError, KeyError, EOFError, RuntimeError) as error:
            raise OutputError(
                f"{self._out / cell} cannot be read: {reason(error)}.",
                "Run the crop command again; it makes missing and damaged patches anew.",
            ) from error
