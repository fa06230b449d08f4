import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.spatial import ConvexHull, HalfspaceIntersection
from scipy.spatial.transform import Rotation

from roicrop.geometry.overlap import fraction_within

LOW, HIGH = np.array([-2.0, -1, -3]), np.array([3.0, 1.5, 1])


def fraction(center, edges):
    return fraction_within(np.array([center], float), np.array([edges], float), LOW, HIGH)[0]


@pytest.mark.parametrize(
    ("center", "sides", "expected"),
    [
        ((0, 0, 0), (1, 1, 1), 1),
        ((3, 0, 1), (2, 1, 4), 1 / 4),
        ((4, 0, 0), (2, 1, 1), 0),
        ((0, 0, 0), (0, 0, 0), 1),
        ((0, 2, 0), (0, 0, 0), 0),
        ((0, 1.5, 0), (1, 2, 0), 1 / 2),
    ],
)
def test_aligned_boxes_points_and_rectangles(center, sides, expected):
    assert fraction(center, np.diag(sides)) == pytest.approx(expected)


def test_a_diamond_over_an_edge_loses_its_tip_though_its_faces_touch():
    diamond = [[1, -1, 0], [1, 1, 0], [0, 0, 4]]
    assert fraction((0, 1, -1), diamond) == pytest.approx(1 - 0.25 / 2)


def test_rotated_boxes_agree_with_qhull():
    rng = np.random.default_rng(0)
    edges = Rotation.random(40, rng).as_matrix() * rng.uniform(1, 8, (40, 1, 3))
    centers = rng.uniform(LOW + 0.1, HIGH - 0.1, (40, 3))
    expected = []
    for center, box in zip(centers, edges, strict=True):
        inverse = np.linalg.inv(box)
        normals = np.vstack([np.eye(3), -np.eye(3), inverse, -inverse])
        offsets = np.hstack([-HIGH, LOW, -inverse @ center - 0.5, inverse @ center - 0.5])
        corners = HalfspaceIntersection(np.column_stack([normals, offsets]), center).intersections
        expected.append(ConvexHull(corners).volume / abs(np.linalg.det(box)))
    assert_allclose(fraction_within(centers, edges, LOW, HIGH), expected, atol=1e-9)
