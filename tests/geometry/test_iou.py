import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.optimize import linprog
from scipy.spatial import ConvexHull, HalfspaceIntersection
from scipy.spatial.transform import Rotation

from roicrop.geometry import iou
from roicrop.geometry.iou import best_matches
from tests.helpers import rotation


def upright(rng, count, room):
    return rng.uniform(0, room, (count, 3)), np.eye(3) * rng.uniform(2, 12, (count, 1, 3))


def by_qhull(one, other):
    """Return the IoU of two (centre, edges), from the hull of where their twelve planes meet."""
    planes = []
    for center, edges in (one, other):
        for normal in (*np.linalg.inv(edges), *-np.linalg.inv(edges)):
            planes.append(np.append(normal, -normal @ center - 0.5) / np.linalg.norm(normal))
    planes = np.array(planes)
    rows = np.column_stack([planes[:, :3], np.ones(12)])
    deepest = linprog([0, 0, 0, -1], rows, -planes[:, 3], bounds=(None, None)).x
    if deepest[3] < 1e-7:
        return 0
    shared = ConvexHull(HalfspaceIntersection(planes, deepest[:3]).intersections).volume
    return shared / (abs(np.linalg.det(one[1])) + abs(np.linalg.det(other[1])) - shared)


@pytest.mark.parametrize(("ours", "theirs"), [(900, 40), (40, 900), (300, 300)])
@pytest.mark.parametrize("frame", [np.eye(3), rotation("zx", (20, 50)) @ np.triu(np.ones(3))])
def test_the_search_finds_what_trying_every_pair_does(ours, theirs, frame, monkeypatch):
    monkeypatch.setattr(iou, "_PAIRS_AT_ONCE", 500)
    rng = np.random.default_rng(ours)
    (a, a_edges), (b, b_edges) = upright(rng, ours, 50), upright(rng, theirs, 50)
    b_edges[0] *= 10
    a_sides, b_sides = a_edges.sum(axis=1)[:, None], b_edges.sum(axis=1)
    low = np.maximum(a[:, None] - a_sides / 2, b - b_sides / 2)
    high = np.minimum(a[:, None] + a_sides / 2, b + b_sides / 2)
    shared = (high - low).clip(0).prod(axis=2)
    table = shared / (a_sides.prod(axis=2) + b_sides.prod(axis=1) - shared)

    best, match = best_matches(a @ frame.T, frame @ a_edges, b @ frame.T, frame @ b_edges)
    assert_allclose(best, table.max(axis=1), atol=1e-8)
    assert_array_equal(match, np.where(table.any(axis=1), table.argmax(axis=1), -1))


@pytest.mark.parametrize("turn", ["any", "about z", "slight"])
def test_rotated_boxes_agree_with_qhull(turn):
    rng, sets = np.random.default_rng(1), []
    for count in (14, 5):
        center, edges = upright(rng, count, 9)
        vectors = (
            rng.normal(size=(count, 3)) * {"any": 2, "about z": [0, 0, 1], "slight": 1e-4}[turn]
        )
        if turn != "any":  # so that faces lie in one plane, or nearly
            center[:, 2], edges[:, 2, 2] = 3, 4
        sets.append((center, Rotation.from_rotvec(vectors).as_matrix() @ edges))
    ours, theirs = (list(zip(*one, strict=True)) for one in sets)
    table = np.array([[by_qhull(a, b) for b in theirs] for a in ours])
    best, match = best_matches(*sets[0], *sets[1])
    assert best.max() > 0.2
    assert_allclose(best, table.max(axis=1), atol=1e-6)
    assert_array_equal(match, np.where(table.any(axis=1), table.argmax(axis=1), -1))


def test_a_rotated_box_matches_itself_wholly_and_its_neighbour_not_at_all():
    edges = Rotation.random(30, 2).as_matrix() * [3, 5, 8]
    center = np.arange(30)[:, None] * [100, 0, 0] + 0.1
    assert best_matches(center, edges, center, edges[:, :, ::-1])[0].tolist() == [1] * 30
    assert best_matches(center, edges, center + edges[:, :, 1], edges)[1].tolist() == [-1] * 30


def test_of_equal_matches_the_first_is_taken():
    cube = np.eye(3)[None] * 0.7
    others = np.array([[9, 0, 0], [0.1, 0, 0], [0, -0.1, 0], [0, 0, 0.1]]) + 0.3
    assert best_matches(np.full((1, 3), 0.3), cube, others, cube.repeat(4, 0))[1].tolist() == [1]


def test_a_point_matches_the_smallest_box_that_holds_it_but_has_no_iou():
    boxes = np.zeros((2, 3)), np.array([np.eye(3) * 9, rotation("z", 45) * 2])
    points = np.array([[1.3, 0, 0], [1, 1, 0], [5, 0, 0]]), np.zeros((3, 3, 3))
    assert [v.tolist() for v in best_matches(*points, *boxes)] == [[0, 0, 0], [1, 0, -1]]
    assert [v.tolist() for v in best_matches(*boxes, *points)] == [[0, 0], [0, 0]]
    assert best_matches(*points, *points)[1].tolist() == [-1] * 3
