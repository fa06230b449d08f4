"""Directions in the patient.

The world is LPS: x grows to the patient's left, y to the back and z to the head. A set of *axes*
is a (3, 3) matrix with one direction in each column; functions here take (N, 3, 3) stacks.
"""

from itertools import permutations

import numpy as np

from roicrop.geometry.arrays import Floats, Ints

LPS_TO_RAS = np.diag([-1.0, -1.0, 1.0, 1.0])
RAS_TO_LPS = LPS_TO_RAS

# Headers round their direction cosines; axes whose cosine is within this count as perpendicular.
PERPENDICULAR = 1e-3

_LETTERS = (("L", "R"), ("P", "A"), ("S", "I"))
_NEXT, _AFTER_NEXT = [1, 2, 0], [2, 0, 1]
_ORDERS = np.array(list(permutations(range(3))))


def axes_of_code(code: str) -> Floats:
    """Return the (3, 3) axes that point towards the letters of a code such as "RAS"."""
    return np.array(
        [[(letter == plus) - (letter == minus) for letter in code] for plus, minus in _LETTERS],
        dtype=np.float64,
    )


def code_of_axes(axes: Floats) -> str:
    """Return the code, such as "RAS", that lies nearest one (3, 3) set of axes."""
    world_axis = nearest_order(np.eye(3)[None], unit_columns(axes))[0]
    return "".join(_LETTERS[w][int(axes[w, column] < 0)] for column, w in enumerate(world_axis))


def unit_columns(matrix: Floats) -> Floats:
    unit: Floats = matrix / np.linalg.norm(matrix, axis=-2, keepdims=True)
    return unit


def skew(axes: Floats) -> Floats:
    """Return, for each set, how far its axes are from perpendicular unit vectors."""
    worst: Floats = np.abs(axes.swapaxes(-1, -2) @ axes - np.eye(3)).max(axis=(-1, -2))
    return worst


def inverses(axes: Floats) -> Floats:
    """Invert each set by cross products, which is several times quicker than LAPACK at 3x3."""
    # Row i is the cross product of the two columns after i. `np.cross` is slow to start.
    columns = axes.swapaxes(1, 2)
    b, c = columns[:, _NEXT], columns[:, _AFTER_NEXT]
    rows = b[..., _NEXT] * c[..., _AFTER_NEXT] - b[..., _AFTER_NEXT] * c[..., _NEXT]
    inverse: Floats = rows / np.einsum("ni,ni->n", columns[:, 0], rows[:, 0])[:, None, None]
    return np.ascontiguousarray(inverse)


def nearest_rotation(axes: Floats) -> Floats:
    """Return the perpendicular unit axes nearest each set; a mirrored set stays mirrored."""
    left, _, right = np.linalg.svd(axes)
    rotation: Floats = left @ right
    return rotation


def nearest_order(axes: Floats, target: Floats) -> Ints:
    """Return (N, 3): for each column of the (3, 3) `target`, the column of `axes` to put there."""
    closeness = np.abs(target.T @ axes)
    scores = closeness[:, np.arange(3), _ORDERS].sum(axis=-1)
    # Rounded, so that a box at 45 degrees is ordered the same way whatever the noise.
    order: Ints = _ORDERS[np.round(scores, 9).argmax(axis=-1)]
    return order


def reordered(axes: Floats, order: Ints) -> Floats:
    return np.take_along_axis(axes, order[:, None, :], axis=2)


def signed_towards(axes: Floats, target: Floats) -> Floats:
    """Reverse each column that points away from the same column of `target`."""
    agreement = (axes * target).sum(axis=-2, keepdims=True)
    return np.where(agreement < -PERPENDICULAR, -axes, axes)
