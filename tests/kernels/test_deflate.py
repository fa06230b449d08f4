"""The search for the start of a deflate block, against where zlib put them."""

import zlib

import numpy as np
import pytest

from roicrop.kernels.extension import native


def candidates(data):
    bit = -1
    while (bit := native.find_deflate_block(data, bit + 1)) >= 0:
        yield bit


@pytest.mark.parametrize("shift", range(8))
def test_every_block_is_found_and_little_else(shift):
    rng, packer = np.random.default_rng(shift), zlib.compressobj(wbits=-15)
    packed, starts = b"", []
    for spread in (1, 3, 30, 1000):
        starts.append(8 * len(packed) + shift)
        packed += packer.compress(rng.normal(0, spread, 4000).astype(np.int16).tobytes())
        packed += packer.flush(zlib.Z_SYNC_FLUSH)
    shifted = (int.from_bytes(packed, "little") << shift).to_bytes(len(packed) + 1, "little")
    found = set(candidates(shifted))
    assert found >= set(starts)
    assert len(found) <= len(starts) + 1


def test_nothing_is_found_where_a_header_would_be_cut_off():
    packer = zlib.compressobj(wbits=-15)
    packed = packer.compress(np.random.default_rng(0).normal(0, 9, 9000).astype("i2").tobytes())
    packed += packer.flush(zlib.Z_SYNC_FLUSH)
    assert native.find_deflate_block(packed, -5) == 0
    for size in range(700):
        assert (0 in candidates(packed[:size])) == (size > 640)
        assert native.find_deflate_block(packed[:size], 8 * size) == -1


def test_noise_seldom_passes_for_a_header():
    assert len(list(candidates(np.random.default_rng(0).bytes(1 << 18)))) < 20
