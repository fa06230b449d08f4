from collections.abc import Container, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

INTERFACE_VERSION: int
BLOCK_THREADS: int
COUNTERS_IN_BIN: int
SELECTING_BYTES: int
MOMENTS_BYTES: int
DIGITS: int

class Resident: ...

class Request:
    def sample(self, *, out: NDArray[np.float32], isa: str, threads: int) -> None: ...
    def plan(self) -> tuple[bytes, bytes, int, int]: ...
    def resident(
        self, *, address: int, rescale: Sequence[float] | None, takes_statistics: bool
    ) -> Resident: ...

class MixedPlanner:
    def plan(
        self,
        *,
        slabs: Sequence[Resident],
        patch_to_voxel: NDArray[np.float64],
        samples: NDArray[np.int64],
        ends: list[int],
        launches: NDArray[np.int64],
    ) -> list[int]: ...
    def copy_to(self, out: NDArray[np.uint8]) -> None: ...

class Inflater:
    ended: bool
    before_block: bool
    fault: str
    # Goes on from that bit of `packed`, after `filled` bytes of `out`, and returns the two anew.
    def inflate(
        self,
        packed: NDArray[np.uint8],
        bit: int,
        out: NDArray[np.uint8],
        filled: int,
        *,
        one_block: bool,
    ) -> tuple[int, int]: ...

# For DICOM. `walk_elements` returns the tag, start, value's start and length where it stops, and
# the elements that it has joined. `to_join` holds ascending tags of 32 bits.
def walk_elements(
    data: bytes,
    start: int,
    explicit: bool,
    first: int,
    stop: int,
    wanted: Container[int],
    found: dict[int, tuple[bytes, bytes]],
    to_join: bytes,
) -> tuple[int, int, int, int, bytes]: ...
def walk_items(
    data: bytes, explicit: bool, wanted: Container[int] | None
) -> list[dict[int, tuple[bytes, bytes]]]: ...
def decode_lossless_jpeg(
    stream: bytes, rows: int, columns: int, pixel_bytes: int, signed: bool, bits_stored: int, /
) -> bytes | None: ...
def decode_rle(
    stream: bytes, rows: int, columns: int, pixel_bytes: int, signed: bool, bits_stored: int, /
) -> bytes | None: ...
def read_into(
    paths: list[str], offsets: list[int], arrays: Sequence[NDArray[Any] | bytearray]
) -> list[bool]: ...

# Each file's size, times of modification and change in ns, and inode.
def file_statuses(paths: list[str], /) -> list[tuple[int, int, int, int] | None]: ...
def instruction_sets() -> list[str]: ...
def count_values(*, values: NDArray[np.uint16], counts: NDArray[np.int64]) -> None: ...
def volumes_in_cube(
    *, centers: NDArray[np.float64], edges: NDArray[np.float64], out: NDArray[np.float64]
) -> None: ...
def request(
    *,
    voxels: NDArray[Any],
    first: tuple[int, int, int],
    shape: tuple[int, int, int],
    areas: NDArray[np.int64] | None,
    slice_positions: NDArray[np.float64] | None,
    slope: float,
    intercept: float,
    patch_to_voxel: NDArray[np.float64],
    samples: NDArray[np.int64],
    size: tuple[int, int, int],
    taps: int,
    is_mask: bool,
    fill: float | None,
) -> Request: ...

# Changes `patch_to_voxel` and `samples` in place.
def snap_to_mask(
    *,
    patch_to_voxel: NDArray[np.float64],
    samples: NDArray[np.int64],
    sizes: NDArray[np.int64],
    shape: tuple[int, int, int],
    slice_positions: NDArray[np.float64] | None,
) -> None: ...
def rescale(
    *,
    values: NDArray[np.float32],
    low: float,
    high: float,
    offset: float,
    scale: float,
    start: float,
    span: float,
    isa: str,
) -> None: ...
def moments(
    *,
    values: NDArray[np.float32],
    among: NDArray[np.bool_] | None,
    zeros: bool,
    negatives: bool,
    low: float,
    high: float,
    isa: str,
) -> tuple[int, float, float, float, float]: ...
def round_to_integers(
    *, values: NDArray[np.float32], out: NDArray[Any], isa: str
) -> tuple[bool, bool]: ...
def reverse_axes(*, patch: NDArray[Any], out: NDArray[Any]) -> None: ...
def most_deflated_bytes(size: int, /) -> int: ...
def deflate_noise(*, data: NDArray[np.uint8], out: NDArray[np.uint8]) -> int: ...
def roi_align(
    *, spec: bytes, arrays: bytes, real: int, backward: bool, isa: str, threads: int
) -> bool: ...
def box_iou(*, call: bytes, wide: bool, threads: int) -> bool: ...
def nms(*, call: bytes, wide: bool) -> None: ...
