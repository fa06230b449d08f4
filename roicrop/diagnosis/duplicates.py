"""Boxes of one volume that repeat an earlier one, exactly or nearly."""

import numpy as np

from roicrop.diagnosis.measures import sides_mm
from roicrop.geometry.arrays import Floats, Ints
from roicrop.geometry.iou import ious
from roicrop.planning.placement import Placed

# Boxes that agree to this many mm are the same box.
_SAME_MM = 1e-3
# Large odd numbers, which mix a box's twelve measures into one.
_WEIGHTS = np.array([pow(0x9E3779B97F4A7C15, n, 1 << 63) for n in range(1, 13)])
# Two boxes of one kind with this IoU were drawn around the same thing.
_NEARLY_SAME = 0.7
# Their centres then differ by less than this share of half of either's side.
_MOST_GAP = 0.5
# Beyond this many pairs for each box, a tree finds the neighbours sooner.
_PAIRS_FOR_A_BOX = 50
_FAR_MM = 1e6


def fingerprints(boxes: Placed) -> Ints:
    """Return a number for each box that does not depend on the order or sign of its axes."""
    edges, sides = boxes.edges_mm, np.sort(sides_mm(boxes), axis=1)
    # A box and its mirror image have the same extents, but lean in opposite ways.
    lean = np.einsum("nij,nij->ni", edges, edges[:, [1, 2, 0]]) / (1 + sides[:, 2:])
    measures = np.hstack([boxes.center_mm, _extents(edges), sides, lean])
    mixed: Ints = np.rint(measures / _SAME_MM).astype(np.int64) @ _WEIGHTS
    return mixed


def near_duplicates(center_mm: Floats, edges_mm: Floats, kind: Floats) -> tuple[Ints, Floats]:
    """Return for each box an earlier one of its kind that it nearly repeats or -1, and the IoU."""
    earlier, overlap = np.full(len(kind), -1), np.full(len(kind), np.nan)
    reach = _extents(edges_mm) / 2
    a, b = _neighbours(center_mm, reach, kind)
    for axis in (2, 1, 0):
        is_close = np.abs(center_mm[a, axis] - center_mm[b, axis]) < _MOST_GAP * reach[a, axis]
        a, b = a[is_close], b[is_close]
    if len(a):
        first, later = np.minimum(a, b), np.maximum(a, b)
        both, numbers = np.concatenate([first, later]), np.arange(len(a))
        found = ious(center_mm[both], edges_mm[both], numbers, numbers + len(a))
        same = np.flatnonzero(found >= _NEARLY_SAME)
        same = same[np.argsort(found[same])]  # so that each box's best is written last
        earlier[later[same]], overlap[later[same]] = first[same], found[same]
    return earlier, overlap


def _extents(edges_mm: Floats) -> Floats:
    found: Floats = np.einsum("nij->ni", np.abs(edges_mm))
    return found


def _neighbours(center_mm: Floats, reach: Floats, kind: Floats) -> tuple[Ints, Ints]:
    """Return the pairs of one kind that lie close along x.

    In a crowd, each box is paired only with the one whose ends lie nearest its own.
    """
    numbers, x = np.arange(len(kind)), center_mm[:, 0] + kind * _FAR_MM
    order = np.argsort(x)
    counts = np.searchsorted(x[order], (x + _MOST_GAP * reach[:, 0])[order], "right") - numbers - 1
    if counts.sum() <= _PAIRS_FOR_A_BOX * len(kind):
        first = np.repeat(numbers, counts)
        steps = np.arange(len(first)) - np.repeat(np.cumsum(counts) - counts, counts) + 1
        return order[first], order[first + steps]

    from scipy.spatial import KDTree

    points = np.column_stack([x, center_mm[:, 1:], reach])
    tree = KDTree(points, balanced_tree=False, compact_nodes=False)
    # In the tree's own order, one query finds what the last one left in the cache.
    a, b = tree.indices, tree.query(points[tree.indices], k=[2], eps=1)[1][:, 0]
    is_pair = (a != b) & (kind[a] == kind[b])
    return a[is_pair], b[is_pair]
