"""Which boxes a pass gives, in what order, and which copy of each. A box is its number here."""

from collections.abc import Iterator

import numpy as np

from roicrop.geometry.arrays import Ints

# If a box comes twice in pass e, the second is its copy e + 2^32, which no other pass uses.
_REPEAT = 1 << 32


def own_share(volumes: Ints, kinds: Ints, rank: int, ranks: int) -> Ints:
    """Return a rank's boxes, ascending: an even share of each kind, in few volumes.

    Each kind's boxes lie in a row, by volume, and the row is cut into equal lengths. A box that a
    cut passes through belongs to the ranks on both sides, so every rank has every kind.
    """
    shares = [
        row[rank * len(row) // ranks : -(-(rank + 1) * len(row) // ranks)]
        for row in _by_kind(np.argsort(volumes, kind="stable"), kinds)
    ]
    return np.sort(np.concatenate(shares))


def choose_boxes(
    boxes: Ints, kinds: Ints, length: int, rng: np.random.Generator, *, shuffle: bool
) -> Ints:
    """Return `length` boxes: each kind equally often, and within it each box, to within one."""
    members = _by_kind(boxes, kinds)
    counts = length // len(members) + (rng.permutation(len(members)) < length % len(members))
    chosen = np.concatenate(
        [
            np.resize(rng.permutation(own) if shuffle else own, count)
            for own, count in zip(members, counts.tolist(), strict=True)
        ]
    )
    return chosen[order_of(chosen, rng, shuffle=shuffle)]


def deal_boxes(
    volumes: Ints, kinds: Ints, length: int, ranks: int, rng: np.random.Generator, *, shuffle: bool
) -> tuple[Ints, Ints]:
    """Return the boxes of all ranks' passes, `length` for each, and the rank that gives each box.

    A rank gets only boxes of its `own_share`. Every rank works out the whole deal from the same
    `rng`, so those that share a box know one another's turns.
    """
    rows = _by_kind(np.argsort(volumes, kind="stable"), kinds)
    each, spare = divmod(length, len(rows))
    every_rank, chosen, owners = np.arange(ranks), [], []
    for row, place in zip(rows, rng.permutation(len(rows)).tolist(), strict=True):
        # The spare turns go round the kinds, and each rank goes on where the one before stopped.
        counts = each + ((place - every_rank * spare) % len(rows) < spare)
        owner = np.repeat(every_rank, counts)
        # A rank's turns lie at even steps along its length of the row.
        start = rng.integers(len(row)) if shuffle else 0
        along = (_turns(owner) * len(row) + start) // counts[owner]
        boxes = _shuffled_within_shares(row, ranks, rng) if shuffle else row
        chosen.append(boxes[(owner * len(row) + along) // ranks])
        owners.append(owner)
    return np.concatenate(chosen), np.concatenate(owners)


def _shuffled_within_shares(row: Ints, ranks: int, rng: np.random.Generator) -> Ints:
    """A box changes places only with those that belong to the same ranks."""
    starts = np.arange(len(row)) * ranks
    first_rank, last_rank = starts // len(row), (starts + ranks - 1) // len(row)
    return row[np.lexsort((rng.random(len(row)), last_rank, first_rank))]


def stand_ins(lost: Ints, boxes: Ints, kinds: Ints, rng: np.random.Generator) -> Ints:
    """Return one of `boxes` for each turn in `lost`, and of its kind if any of that is left."""
    chosen = lost.copy()
    for kind in np.unique(kinds[lost]).tolist():
        turns, alike = kinds[lost] == kind, boxes[kinds[boxes] == kind]
        chosen[turns] = np.resize(rng.permutation(alike if len(alike) else boxes), turns.sum())
    return chosen


def order_of(chosen: Ints, rng: np.random.Generator, *, shuffle: bool) -> Ints:
    """Without `shuffle`, all first turns come in the boxes' order, and then all second ones."""
    return rng.permutation(len(chosen)) if shuffle else np.lexsort((chosen, _turns(chosen)))


def _by_kind(boxes: Ints, kinds: Ints) -> list[Ints]:
    """Split the boxes, which keep their order. `kinds` has an entry for every box that there is."""
    boxes = boxes[np.argsort(kinds[boxes], kind="stable")]
    return np.split(boxes, np.unique(kinds[boxes], return_index=True)[1][1:])


class CopyNumbers:
    """Gives each turn of a pass a copy of its box that no other turn has, on any rank."""

    def __init__(self, pass_number: int, dealt: Ints, rank: int, ranks: int) -> None:
        """`dealt` are the boxes that all ranks together set out to give."""
        self._pass_number, self._rank, self._ranks = pass_number, rank, ranks
        self._dealt, self._stand_ins = dealt, dealt[:0]

    def of_dealt(self) -> Ints:
        return self._pass_number + _turns(self._dealt) * _REPEAT

    def of_stand_ins(self, boxes: Ints) -> Ints:
        """No other rank knows of these, so each has its own numbers, past those that are dealt."""
        self._stand_ins = np.concatenate([self._stand_ins, boxes])
        own_turns = _turns(self._stand_ins)[len(self._stand_ins) - len(boxes) :]
        turns = len(self._dealt) + own_turns * self._ranks + self._rank
        return self._pass_number + turns * _REPEAT


def _turns(chosen: Ints) -> Ints:
    """Return how often each entry has come before."""
    order = np.argsort(chosen, kind="stable")
    turns = np.empty(len(chosen), np.int64)
    turns[order] = np.arange(len(chosen)) - np.searchsorted(chosen[order], chosen[order])
    return turns


def in_groups(volumes: Ints, sizes_bytes: Ints, most_bytes: int) -> Iterator[list[int]]:
    """Split the volumes, in their order, into groups that each take at most `most_bytes`."""
    group: list[int] = []
    total = 0
    for volume, size in zip(volumes.tolist(), sizes_bytes[volumes].tolist(), strict=True):
        if group and total + size > most_bytes:
            yield group
            group, total = [], 0
        group.append(volume)
        total += size
    if group:
        yield group
