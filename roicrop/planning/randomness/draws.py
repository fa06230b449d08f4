"""Random numbers that are a hash of what they are for, and so depend on nothing else.

A name and the seed give a *key*. A key, a counter such as a copy's number, and a purpose give
numbers, for any counter and without those before it.
"""

import hashlib
from collections.abc import Iterable
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from roicrop.geometry.arrays import Bools, Floats, Ints

Keys = NDArray[np.uint64]

_GOLDEN_STEP = np.uint64(0x9E3779B97F4A7C15)


class Purpose(IntEnum):
    """Each has numbers of its own, so that adding one option leaves the others' draws alone.

    Changing a value would change the patches of every seed.
    """

    JITTER = 0
    ROTATE = 1
    SCALE = 2
    FLIP = 3
    VOXEL = 4
    PLACE = 5
    ANYWHERE = 6


def keys_of(names: Iterable[str], seed: int) -> Keys:
    salt = seed.to_bytes(8, "little")
    digests = (hashlib.blake2b(name.encode(), digest_size=8, salt=salt).digest() for name in names)
    return np.fromiter(digests, "S8").view("<u8").astype(np.uint64)


def nth_key(keys: Keys, counters: Ints) -> Keys:
    """Return output number `counters` of the SplitMix64 generators that start at `keys`."""
    bits = keys + counters.astype(np.uint64) * _GOLDEN_STEP
    bits = (bits ^ (bits >> 30)) * np.uint64(0xBF58476D1CE4E5B9)
    bits = (bits ^ (bits >> 27)) * np.uint64(0x94D049BB133111EB)
    mixed: Keys = bits ^ (bits >> 31)
    return mixed


def uniform(keys: Keys, counters: Ints, purpose: Purpose) -> Floats:
    """Return (N, 3) numbers from 0 up to 1. `keys` and `counters` are (N,), or one of them (1,)."""
    bits = nth_key(nth_key(keys, counters)[:, None], 3 * purpose + np.arange(1, 4))
    return (bits >> 11).astype(np.float64) / 2**53


def nth_voxels(inside_kji: Bools, shares: Floats) -> Ints:
    """Return (N, 3): the i, j, k of the marked voxel that lies at each share, from 0 up to 1."""
    # Slice by slice, since a list of all the marked voxels can take gigabytes.
    counts = np.array([np.count_nonzero(plane) for plane in inside_kji])
    ends = np.cumsum(counts)
    ranks = (shares * ends[-1]).astype(np.int64)
    voxels = np.empty((len(shares), 3), np.int64)
    voxels[:, 2] = slices = np.searchsorted(ends, ranks, side="right")
    for k in np.unique(slices).tolist():
        here = slices == k
        places = np.flatnonzero(inside_kji[k])[ranks[here] - (ends[k] - counts[k])]
        voxels[here, 1], voxels[here, 0] = np.divmod(places, inside_kji.shape[2])
    return voxels
