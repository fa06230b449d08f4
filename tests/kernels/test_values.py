"""The compiled steps after sampling, beside NumPy's and zlib's."""

import zlib

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from roicrop.kernels import cpu, values
from roicrop.runtime.native import native


@pytest.fixture(params=cpu.instruction_sets())
def isa(request, monkeypatch):
    monkeypatch.setenv("ROICROP_ISA", request.param)


@pytest.mark.parametrize("size", [1, 15, 16, 1003])
@pytest.mark.parametrize("bounds", [None, (-3.0, 40.0)])
@pytest.mark.parametrize(("zeros", "negatives"), [(True, True), (False, True), (False, False)])
def test_moments_are_numpys(isa, size, bounds, zeros, negatives):
    rng = np.random.default_rng(size)
    given = rng.choice([np.nan, np.inf, -np.inf, 0, *rng.normal(9, 30, 20)], size).astype("f4")
    given[-1], among = 7, (rng.random(size) < 0.7) | (np.arange(size) == size - 1)
    kept = given[among & (zeros | (given != 0)) & (negatives | (given >= 0))]
    kept = kept.clip(*bounds or (None, None)).astype(float)
    kept = kept[np.isfinite(kept)]
    found = values.moments(given, bounds, among=among, zeros=zeros, negatives=negatives)
    assert_allclose(found, [kept.size, kept.min(), kept.max(), kept.mean(), kept.std()], 1e-12)


def test_a_large_offset_costs_the_deviation_no_precision(isa):
    given = np.tile(np.float32([1e7, 1e7 + 2]), 50_000)
    assert values.moments(given, None)[3:] == (1e7 + 1, 1)


def test_values_of_which_none_counts_have_no_moments(isa):
    assert values.moments(np.float32([np.nan, np.inf, 0] * 9), None, zeros=False) is None


@pytest.mark.parametrize("dtype", [np.int16, np.uint16, np.uint8])
def test_rounding_is_numpys_and_says_what_it_lost(isa, dtype):
    low, high = np.iinfo(dtype).min, np.iinfo(dtype).max
    fitting = np.arange(low - 0.5, high + 0.5, 0.25, dtype=np.float32)
    rounded, missing, beyond = values.rounded(fitting, np.dtype(dtype))
    assert_array_equal(rounded, np.rint(fitting).astype(dtype), strict=True)
    assert (missing, beyond) == (False, False)
    odd = {np.nan: 0, high + 0.5: high, low - 0.75: low, -np.inf: low, 3e38: high, -1.3e7: low}
    for value, expected in odd.items():
        found = values.rounded(np.float32([1] * 20 + [value] + [1] * 20), np.dtype(dtype))
        assert (found[0][20], *found[1:]) == (expected, np.isnan(value), not np.isnan(value))


@pytest.mark.parametrize("dtype", ["u1", "f2", "i2", "f4", "i4"])
@pytest.mark.parametrize("shape", [(1, 1, 5, 7), (1, 33, 3, 18), (2, 16, 2, 32)])
def test_the_cpu_turns_a_patch_as_numpy_does(dtype, shape):
    patch = np.random.default_rng(0).integers(0, 250, shape).astype(dtype)
    expected = patch.transpose(0, 3, 2, 1)
    assert_array_equal(
        values.as_xyz(patch), expected[0] if shape[0] == 1 else expected, strict=True
    )


def deflatable():
    rng = np.random.default_rng(0)
    yield from (rng.bytes(size) for size in [*range(40), (1 << 18) - 1, 1 << 18, (1 << 18) + 1])
    yield bytes(700_000)
    yield b"".join(rng.bytes(n % 37) + rng.bytes(4) * (n % 90) for n in range(3000))
    # Counts that halve from byte to byte would get the longest codes.
    yield rng.geometric(0.5, 300_000).astype(np.uint8).tobytes()
    # The codes are fitted to every seventh chunk of 16 bytes, and here all the others mislead them.
    misleading = rng.integers(40, 256, (2000, 7, 16), np.uint8)
    misleading[:, 1] = rng.geometric(0.5, (2000, 16))
    yield misleading.tobytes()


def test_zlib_inflates_whatever_we_deflate():
    for data in deflatable():
        room = np.empty(native.most_deflated_bytes(len(data)), np.uint8)
        length = native.deflate_noise(data=np.frombuffer(data, np.uint8), out=room)
        assert zlib.decompress(room[:length], -zlib.MAX_WBITS) == data
