"""Gzipped NRRD."""

from typing import Any

from numpy.typing import NDArray

from roicrop.geometry.arrays import Floats
from roicrop.records.disk import Pieces
from roicrop.store.formats import OutputFormat, exact_text, load_with_itk
from roicrop.store.formats.deflating import channels_last, gzipped
from roicrop.volumes.volume import TimeStep


def _encode(patch_czyx: NDArray[Any], patch_to_world: Floats, time_step: TimeStep | None) -> Pieces:
    channels, *sides_zyx = patch_czyx.shape
    *steps, origin = (f"({exact_text(column, ',')})" for column in patch_to_world[:3].T)
    channel_axes = 1 if channels > 1 else 0
    fields = {
        "type": "float" if patch_czyx.dtype.kind == "f" else patch_czyx.dtype.name,
        "dimension": 3 + channel_axes,
        "space": "left-posterior-superior",
        "sizes": " ".join(map(str, [channels] * channel_axes + sides_zyx[::-1])),
        "space directions": " ".join(["none"] * channel_axes + steps),
        "kinds": " ".join(["vector"] * channel_axes + ["domain"] * 3),
        "endian": "little",
        "encoding": "gzip",
        "space origin": origin,
    }
    header = "NRRD0004\n" + "".join(f"{key}: {value}\n" for key, value in fields.items()) + "\n"
    return [header.encode(), *gzipped(channels_last(patch_czyx))]


FORMAT = OutputFormat(".nrrd", _encode, load_with_itk, compressed=True)
