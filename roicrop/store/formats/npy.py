"""NumPy arrays, indexed [x, y, z] or [channel, x, y, z]."""

import io
from functools import lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.lib.format import write_array_header_1_0
from numpy.typing import NDArray

from roicrop.geometry.arrays import Floats
from roicrop.kernels.values import as_xyz
from roicrop.records.disk import Pieces, bytes_of
from roicrop.store.formats import OutputFormat
from roicrop.volumes.volume import TimeStep


def _encode(patch_czyx: NDArray[Any], patch_to_world: Floats, time_step: TimeStep | None) -> Pieces:
    patch = as_xyz(patch_czyx)
    return [_header(patch.dtype.str, patch.shape), bytes_of(patch)]


@lru_cache(64)
def _header(dtype: str, shape: tuple[int, ...]) -> bytes:
    buffer = io.BytesIO()
    write_array_header_1_0(buffer, {"descr": dtype, "fortran_order": False, "shape": shape})
    return buffer.getvalue()


def _load(out: Path, name: str) -> NDArray[Any]:
    array: NDArray[Any] = np.load(out / name, allow_pickle=False)
    return array


FORMAT = OutputFormat(".npy", _encode, _load, np.load, header_bytes=128)
