"""PNG: one slice in grey, or three slices or channels as RGB. Columns are x, and rows y."""

import io
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roicrop.geometry.arrays import Floats
from roicrop.options.output_formats import picture_misfit
from roicrop.outcomes import Outcome
from roicrop.records.disk import Pieces
from roicrop.store.formats import OutputFormat
from roicrop.store.formats.deflating import COMPRESSION_LEVEL
from roicrop.store.writer import FileWriter
from roicrop.volumes.volume import TimeStep

# A text chunk, without which three slices could not be told from three channels.
_COLOURS, _SLICES = "roicrop colours", "slices"


class PngWriter(FileWriter):
    """Fails the rows that no picture can hold."""

    def _why_unfit(self, outcome: Outcome) -> str:
        for patch in outcome.arrays_czyx.values():
            if error := picture_misfit("png", *patch.shape[:2]):
                return str(error)
        if (mask := outcome.arrays_czyx.get("mask")) is not None:
            most = 65535 if mask.shape[:2] == (1, 1) else 255
            if not 0 <= (label := int(mask.min() if mask.min() < 0 else mask.max())) <= most:
                return (
                    f"Its mask holds the label {label}, and this PNG holds 0 to {most}. "
                    "Choose another --format."
                )
        return ""


def _encode(patch_czyx: NDArray[Any], patch_to_world: Floats, time_step: TimeStep | None) -> Pieces:
    from PIL import Image, PngImagePlugin

    # Only a mask in grey can go past 255.
    planes = patch_czyx.reshape(-1, *patch_czyx.shape[2:])
    planes = planes.astype(np.uint8 if planes.max() <= 255 else np.uint16, copy=False)
    picture = Image.fromarray(planes[0] if len(planes) == 1 else np.moveaxis(planes, 0, -1))
    chunks, buffer = PngImagePlugin.PngInfo(), io.BytesIO()
    if patch_czyx.shape[1] > 1:
        chunks.add_text(_COLOURS, _SLICES)
    picture.save(buffer, "PNG", compress_level=COMPRESSION_LEVEL, pnginfo=chunks)
    return [buffer.getvalue()]


def _load(out: Path, name: str) -> NDArray[Any]:
    from PIL import Image

    with Image.open(out / name, formats=["PNG"]) as picture:
        pixels, holds_slices = np.asarray(picture), picture.info.get(_COLOURS) == _SLICES
    if pixels.ndim == 2:
        return pixels.T[..., None]
    return pixels.transpose(1, 0, 2) if holds_slices else pixels.T[..., None]


def _read_whole(path: Path) -> None:
    from PIL import Image

    with Image.open(path, formats=["PNG"]) as picture:
        picture.verify()


FORMAT = OutputFormat(
    ".png", _encode, _load, _read_whole, compressed=True, writer_type=PngWriter, header_bytes=64
)
