"""Compressing a patch, by whichever of two deflaters suits its values.

Most of isal's time goes into looking for repeats. A scan's noise has none, and our own deflater,
which does not look, packs it about as small and several times as fast.
"""

import struct
from typing import Any

import numpy as np
from isal import isal_zlib
from numpy.typing import NDArray

from roicrop.records.disk import Pieces, bytes_of
from roicrop.runtime.native import native

# isal's level 1 packs patches as small as zlib's default does, fifteen times as fast.
COMPRESSION_LEVEL = 1

_GZIP_HEADER = b"\x1f\x8b\x08\0\0\0\0\0\0\xff"  # with no name and no time
_ZLIB_HEADER = b"\x78\x01"
_RAW = -isal_zlib.MAX_WBITS
# Both deflaters are tried on a block of about this size. A smaller patch would not repay that.
_TRIAL_BYTES, _LEAST_BYTES = 8 << 10, 48 << 10
_TRIAL_SLICES = 4
# isal is taken where it saves more than this share. Of a CT's own 16-bit voxels it saves about 8%,
# in five times as long.
_WORTH_SAVING, _WORTH_SAVING_OF_16_BITS = 0.05, 0.15


def channels_last(patch_czyx: NDArray[Any]) -> NDArray[Any]:
    """Return C-ordered [z, y, x] voxels, in whose rows each voxel's channels are side by side."""
    voxels = np.ascontiguousarray(np.moveaxis(patch_czyx, 0, -1))
    return voxels.reshape(*voxels.shape[:2], -1)


def gzipped(voxels: NDArray[Any], header: bytes = b"") -> Pieces:
    """Return a gzip file of a short header and C-ordered voxels, whose last axes are y and x."""
    data = bytes_of(voxels)
    checksum = isal_zlib.crc32(data, isal_zlib.crc32(header))
    end = struct.pack("<II", checksum, (len(header) + len(data)) & 0xFFFFFFFF)
    return [_GZIP_HEADER + _stored_block(header), *_deflated(voxels), end]


def zlib_stream(voxels: NDArray[Any]) -> Pieces:
    checksum = struct.pack(">I", isal_zlib.adler32(bytes_of(voxels)))
    return [_ZLIB_HEADER, *_deflated(voxels), checksum]


def _stored_block(data: bytes) -> bytes:
    """Return a block that is not compressed, and not the last."""
    return struct.pack("<BHH", 0, len(data), len(data) ^ 0xFFFF) + data


def _deflated(voxels: NDArray[Any]) -> Pieces:
    if voxels.nbytes >= _LEAST_BYTES and _is_noise(voxels):
        return [_without_repeats(voxels)]
    return _with_repeats(voxels)


def _is_noise(voxels: NDArray[Any]) -> bool:
    """The trial has whole rows of several slices, so that it shows rows or slices that repeat."""
    slices = voxels.reshape(-1, *voxels.shape[-2:])
    count = min(len(slices), _TRIAL_SLICES)
    rows = max(2, _TRIAL_BYTES // (count * slices[0, 0].nbytes))
    z, y = (len(slices) - count) // 2, max(0, slices.shape[1] - rows) // 2
    trial = slices[z : z + count, y : y + rows].copy()
    if voxels.itemsize == 4 and _hardly_repeats(trial):
        return True
    worth = _WORTH_SAVING_OF_16_BITS if voxels.itemsize == 2 else _WORTH_SAVING
    return sum(map(len, _with_repeats(trial))) > (1 - worth) * len(_without_repeats(trial))


def _hardly_repeats(voxels: NDArray[Any]) -> bool:
    """Whether even the voxels' low 16 bits differ. It takes a fifth as long as a trial."""
    low_bits = np.sort(voxels.view(np.uint32) & 0xFFFF, axis=None)
    return bool(np.count_nonzero(low_bits[1:] == low_bits[:-1]) < _WORTH_SAVING * low_bits.size)


def _with_repeats(voxels: NDArray[Any]) -> Pieces:
    """The same voxels always give the same bytes.

    At the first byte of a stream with no history, isal hashes its own address in memory by mistake,
    which now and then changes the output. So the first byte is stored, and given to it as history.
    """
    data = bytes_of(voxels)
    first = data[:1].tobytes()
    packer = isal_zlib.compressobj(COMPRESSION_LEVEL, wbits=_RAW, zdict=first)
    return [_stored_block(first), packer.compress(data[1:]), packer.flush()]


def _without_repeats(voxels: NDArray[Any]) -> memoryview:
    room = np.empty(native.most_deflated_bytes(voxels.nbytes), np.uint8)
    return room[: native.deflate_noise(data=voxels.ravel().view(np.uint8), out=room)].data
