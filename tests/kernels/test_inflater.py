"""The compiled inflater gives what zlib does, in pieces of any size, and survives any damage."""

import os
import zlib

import numpy as np
import pytest
from isal import isal_zlib

from roicrop.runtime.native import native

ROUNDS = int(os.environ.get("ROICROP_FUZZ_ROUNDS", 40))
WINDOW = 1 << 15


def any_content(rng):
    """Noise of several widths and types, runs with every short period, and far repeats."""
    parts = []
    for _ in range(rng.integers(1, 9)):
        count = rng.integers(30_000)
        noise = rng.normal(0, rng.choice([0.3, 3, 30, 3000]), count)
        parts += [
            noise.astype(np.int16).astype(rng.choice(["u1", "i2", "f4"])).tobytes(),
            rng.bytes(rng.integers(1, 20)) * rng.integers(300),
            rng.geometric(0.4, count // 4).astype(np.uint8).tobytes(),  # for codes of 15 bits
            b"".join(parts)[-WINDOW + 262 :][: rng.integers(600)],
        ]
    return b"".join(parts)


def any_packing(content, rng):
    if rng.random() < 0.2:
        return isal_zlib.compress(content, int(rng.integers(4)), -15)
    strategy = rng.choice([0, 0, 0, zlib.Z_FILTERED, zlib.Z_HUFFMAN_ONLY, zlib.Z_RLE, zlib.Z_FIXED])
    packer = zlib.compressobj(rng.choice([0, 1, 1, 6]), 8, -15, rng.integers(1, 10), strategy)
    at = rng.integers(len(content) + 1)
    first = packer.compress(content[:at]) + packer.flush(zlib.Z_SYNC_FLUSH)
    return first + packer.compress(content[at:]) + packer.flush()


def inflated(packed, rng):
    """Return the content and the inflater. Each buffer is its own, for the sanitizer to guard."""
    inflater, content, bit = native.Inflater(), bytearray(), 0
    while not (inflater.ended or inflater.fault):
        given, room = (2 ** rng.uniform(10, 18, 2)).astype(int)
        start, window = bit // 8, content[-WINDOW:]
        some = np.frombuffer(packed[start : start + given], np.uint8).copy()
        out = np.frombuffer(window + bytes(room), np.uint8).copy()
        reached, filled = inflater.inflate(
            some, bit % 8, out, len(window), one_block=rng.random() < 0.2
        )
        if (reached, filled) == (bit % 8, len(window)):
            break
        bit, content = 8 * start + reached, content + out[len(window) : filled].tobytes()
    return content, inflater, bit


def test_any_stream_gives_its_content_and_ends_on_its_last_byte():
    rng = np.random.default_rng(0)
    for _ in range(ROUNDS):
        content = any_content(rng)
        packed = any_packing(content, rng)
        found, inflater, bit = inflated(packed + b"more", rng)
        assert (inflater.ended, found == content, -(-bit // 8)) == (True, True, len(packed))


def test_a_stream_cut_short_gives_a_part_and_no_fault():
    rng = np.random.default_rng(1)
    for _ in range(ROUNDS):
        content = any_content(rng)
        packed = any_packing(content, rng)
        length = rng.choice([rng.integers(len(packed)), rng.integers(9), len(packed) - 1])
        found, inflater, _ = inflated(packed[:length], rng)
        assert (inflater.ended, inflater.fault, content.startswith(found)) == (False, "", True)


def test_a_damaged_stream_gives_what_zlib_does_or_a_fault():
    rng, faults = np.random.default_rng(2), set()
    for _ in range(ROUNDS):
        whole = any_packing(any_content(rng)[:90_000], rng)
        for _ in range(10):
            packed = bytearray(whole)
            for at in (len(packed) ** rng.random(rng.integers(1, 4))).astype(int):
                packed[at - 1] = rng.integers(256)
            found, inflater, _ = inflated(bytes(packed), rng)
            faults.add(inflater.fault)
            theirs = zlib.decompressobj(-15)
            try:
                expected = theirs.decompress(packed)
            except zlib.error as error:
                # zlib also refuses a set of codes with some unused, which does no harm.
                assert inflater.fault or str(error).endswith(" set")  # noqa: PT017
            else:
                assert (inflater.ended, found == expected) == (theirs.eof, True)
    assert len(faults) >= 4


@pytest.mark.parametrize(("bit", "filled"), [(-1, 0), (33, 0), (0, -1), (0, 5)])
def test_a_place_outside_its_buffer_is_refused(bit, filled):
    packed, out = np.zeros((2, 4), np.uint8)
    with pytest.raises(ValueError, match="outside"):
        native.Inflater().inflate(packed, bit, out, filled, one_block=False)
