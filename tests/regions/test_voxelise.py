"""Contours and frames as voxels, against IBSI's masks and against formulas."""

import nibabel as nib
import numpy as np
import pydicom
import pytest
from numpy.testing import assert_array_equal

from roicrop.geometry.grid import Grid
from roicrop.regions.combining import union
from roicrop.regions.contour_voxels import UnfillableError
from roicrop.regions.region import Region, RegionSet, SegFrame
from roicrop.regions.scan import voxels_of
from roicrop.regions.sources.dicom_worker import read_structures
from tests.helpers import FLIP_XY, LPS, SHAPE, apply, rotation, turned
from tests.regions.samples import SERIES_LPS, whole, write_rtstruct, write_seg, write_series

UNIT = Grid((20, 16, 12), np.eye(4))
TILTED = np.array([[1.1, 0, 0, -11], [0, 0.9, 0.4, -9], [0, 0, 1.7, -10], [0, 0, 0, 1]])
UNEVEN = np.array([0, 1, 2, 3, 5, 7, 9, 10, 11, 11.5, 12, 13])


def as_set(*regions):
    return RegionSet("", "", regions)


def filled(contours, grid=UNIT, others=(), **options):
    region = Region(1, "GTV", contours_mm=[np.array(c, float) for c in contours])
    return whole(voxels_of(region, as_set(region, *others), grid, **options), grid)


def rectangle(x1, y1, x2, y2, z):
    return np.array([(x1, y1, z), (x2, y1, z), (x2, y2, z), (x1, y2, z)], float)


def centers_mm(grid):
    indices = np.moveaxis(np.indices(grid.shape, float), 0, -1)
    return apply(grid.voxel_to_world, grid.coordinates(indices))


@pytest.mark.parametrize("scan", ["CT", "PET", "MR_T1"])
def test_ibsi_contours_give_its_masks(real_data, scan):
    folder = real_data / "contours" / scan
    mask = nib.load(folder / "mask.nii.gz")
    grid = Grid(mask.shape, FLIP_XY @ mask.affine)
    found = read_structures(folder / "RS.dcm")
    (region,) = found.regions
    assert_array_equal(whole(voxels_of(region, found, grid), grid), mask.get_fdata() > 0)


def test_a_hole_an_island_in_it_and_one_apart():
    sides = [(0.5, 0.5, 11.5, 11.5), (2.5, 2.5, 9.5, 9.5), (4.5, 4.5, 6.5, 6.5), (14.2, 1, 30, 3.1)]
    expected = np.zeros(UNIT.shape, bool)
    expected[1:12, 1:12, 3] = True
    expected[3:10, 3:10, 3] = False
    expected[5:7, 5:7, 3] = expected[15:, 1:4, 3] = True
    assert_array_equal(filled([rectangle(*each, 3) for each in sides]), expected)


def test_a_keyhole_leaves_no_channel():
    outer, inner = rectangle(0.5, 0.5, 10.5, 10.5, 3), rectangle(3.5, 3.5, 7.5, 7.5, 3)
    keyhole = [*outer, outer[0], inner[0], *inner[::-1]]
    expected = np.zeros(UNIT.shape, bool)
    expected[1:11, 1:11, 3] = True
    expected[4:8, 4:8, 3] = False
    assert_array_equal(filled([keyhole]), expected)


def test_only_the_extent_is_held():
    region = Region(1, contours_mm=[rectangle(-5, 2.5, 3.5, 4.5, z) for z in (-1, 0, 1)])
    voxels = voxels_of(region, as_set(region), UNIT)
    assert (voxels.corner_kji, voxels.inside_kji.shape) == ((0, 3, 0), (2, 2, 4))


@pytest.mark.parametrize("contour", [(2.1, 2.1, 2.9, 2.9, 3), (1, 1, 5, 5, 40), (1, 1, 5, 5, 40.3)])
def test_a_contour_around_no_centre_has_no_voxels(contour):
    region = Region(1, contours_mm=[rectangle(*contour)])
    assert voxels_of(region, as_set(region), UNIT) is None


@pytest.mark.parametrize("positions", [None, UNEVEN])
@pytest.mark.parametrize("lps", [turned(LPS), TILTED])
def test_contours_on_the_slices_of_any_scan(lps, positions):
    grid = Grid(UNIT.shape, lps, positions)
    slices = [3, 4, 5, 9]
    triangles = [[(1.5, 1.5, k), (k + 6, 1.5, k), (1.5, k + 6, k)] for k in slices]
    contours = [apply(lps, grid.coordinates(np.array(each))).round(3) for each in triangles]
    i, j, k = np.indices(grid.shape)
    expected = np.isin(k, slices) & (i > 1.5) & (j > 1.5) & (i + j < k + 7.5)
    assert_array_equal(filled(contours, grid), expected)


@pytest.mark.parametrize("degrees", [(0, 0), (90, 0), (0, 90), (25, 40), (3, 80)])
@pytest.mark.parametrize("step", [0.7, 3.1])
@pytest.mark.parametrize(
    "grid",
    [
        Grid((20, 16, 12), TILTED),
        Grid((20, 16, 12), TILTED, UNEVEN),
        Grid(
            (12, 14, 22), np.array([[0, -2, 0, 12], [2, 0, 0, -11], [0, 0, -1, 9], [0, 0, 0, 1.0]])
        ),
    ],
)
def test_planes_that_are_not_the_grids_are_slabs(grid, step, degrees):
    """A pyramid in steps, with a shaft through it, and without its fourth plane."""
    axes, planes, origin = rotation("xy", degrees), [0, 1, 2, 4, 5], np.array([0.13, 0.27, -4.31])
    squares = [rectangle(-r, -r, r, r, n * step) for n in planes for r in (7.3 - n, 1.4)]
    x, y, z = np.moveaxis((centers_mm(grid) - origin) @ axes, -1, 0)
    plane, radius = np.rint(z / step), np.maximum(abs(x), abs(y))
    expected = np.isin(plane, planes) & (radius > 1.4) & (radius < 7.3 - plane)
    assert expected.any()
    assert_array_equal(filled([each @ axes.T + origin for each in squares], grid), expected)


def slices_filled(levels, **options):
    grid = Grid((4, 4, 40), np.eye(4))
    mask = filled([rectangle(0.5, 0.5, 2.5, 2.5, z) for z in levels], grid, **options)
    assert set(mask.sum(axis=(0, 1))) <= {0, 4}
    return np.flatnonzero(mask.any(axis=(0, 1))).tolist()


def test_contours_from_uneven_slices_leave_no_stripes():
    assert slices_filled([2.3, 4.3, 6.3, 9.9, 14.9, 19.9, 24.9]) == list(range(2, 26))


def test_slices_on_the_faces_between_slabs_are_filled_once():
    assert slices_filled([2.5, 3.5, 4.5]) == [2, 3, 4]


def test_a_lone_plane_fills_the_nearest_slice():
    assert slices_filled([6.7]) == [7]


def test_contours_on_every_third_slice():
    assert slices_filled([3, 6, 9]) == list(range(2, 11))
    assert slices_filled([3, 6, 9], drawn_on_volume=True) == [3, 6, 9]
    body = Region(2, contours_mm=[rectangle(0, 0, 3, 3, z) for z in (3, 4)])
    assert slices_filled([3, 6, 9], others=[body]) == [3, 6, 9]
    assert slices_filled([3, 9]) == [3, 9]


def test_a_stray_point_is_passed_over():
    square = rectangle(0.5, 0.5, 2.5, 2.5, 3)
    assert filled([square, [(7, 7, 4.4)]]).sum() == 4


@pytest.mark.parametrize(
    ("contour", "cause"),
    [
        ([(1.3, 1, 1)], "a point"),
        ([(1, 1, 1), (9, 1, 1), (9, 9, 6), (1, 9, 1)], "one plane"),
        ([(1, 1, 1), (9, np.nan, 1), (9, 9, 1)], "not finite"),
    ],
)
def test_a_contour_with_no_inside_is_refused(contour, cause):
    with pytest.raises(UnfillableError, match=f"GTV.*{cause}"):
        filled([contour])


@pytest.mark.parametrize("kind", ["CLOSED_PLANAR", "CLOSEDPLANAR_XOR", "OPEN_PLANAR", "POINT"])
def test_only_closed_contours_fill(tmp_path, kind):
    path = write_rtstruct(tmp_path / "rs.dcm", [rectangle(0.5, 0.5, 2.5, 3.5, 3).ravel().tolist()])
    dataset = pydicom.dcmread(path)
    dataset.ROIContourSequence[0].ContourSequence[0].ContourGeometricType = kind
    dataset.save_as(path)
    found = read_structures(path)
    drawn, unused = found.regions
    assert voxels_of(unused, found, UNIT) is None
    if kind.startswith("CLOSED"):
        assert voxels_of(drawn, found, UNIT).count == 6
    else:
        with pytest.raises(UnfillableError, match=f"(?i){kind}"):
            voxels_of(drawn, found, UNIT)


def speckles(shape=SHAPE):
    mask = np.zeros(shape, np.uint8)
    mask[4:15, 3:10, 2:9] = np.random.default_rng(0).integers(0, 2, (11, 7, 7))
    mask[:, :, 6] = 0
    return mask


@pytest.mark.parametrize("kind", ["BINARY", "FRACTIONAL", "LABELMAP"])
def test_a_seg_from_highdicom_comes_back(tmp_path, kind):
    mask, grid = speckles(), Grid(SHAPE, SERIES_LPS)
    found = read_structures(write_seg(write_series(tmp_path / "ct"), mask, kind))
    (region,) = found.regions
    assert_array_equal(whole(voxels_of(region, found, grid), grid), mask)

    # The same voxels as a volume whose axes are k, reversed i, and j.
    reorder = np.array([[0, -1, 0, SHAPE[0] - 1], [0, 0, 1, 0], [1, 0, 0, 0], [0, 0, 0, 1]])
    grid = Grid((SHAPE[2], *SHAPE[:2]), SERIES_LPS @ reorder)
    assert_array_equal(whole(voxels_of(region, found, grid), grid), mask[::-1].transpose(2, 0, 1))


def segment(number, mask, grid, depth_mm):
    """Return the mask's slices as frames, out of order and without the empty ones."""
    steps_mm = np.column_stack([grid.voxel_to_world[:3, :2], grid.axes[:, 2] * depth_mm])
    slices = np.random.default_rng(1).permutation(np.flatnonzero(mask.any(axis=(0, 1))))
    origins_mm = centers_mm(grid)[0, 0]
    return Region(
        number, frames=[SegFrame(mask[..., k].T > 0, origins_mm[k], steps_mm) for k in slices]
    )


@pytest.mark.parametrize("stated", [True, False])
@pytest.mark.parametrize("lps", [turned(LPS), TILTED])
def test_segments_off_the_volumes_grid_share_their_own(lps, stated):
    own, mask = Grid(SHAPE, lps), speckles()
    masks = [mask, np.roll(mask, (3, 2, 4), (0, 1, 2))]
    depth_mm = own.spacing_mm[2] if stated else 0
    found = as_set(*(segment(n, each, own, depth_mm) for n, each in enumerate(masks)))
    results = [voxels_of(region, found, UNIT) for region in found.regions]
    assert results[0].grid is results[1].grid
    for voxels, expected in zip(results, masks, strict=True):
        assert voxels.count == expected.sum()
        assert_array_equal(whole(union([voxels], own), own), expected)


@pytest.mark.parametrize("pixel", [1, 0.5])
def test_frames_on_uneven_slices_are_as_deep_as_those(pixel):
    volume = Grid(UNIT.shape, np.eye(4), UNEVEN)
    own, mask = Grid(UNIT.shape, np.diag([pixel, pixel, 1, 1.0]), UNEVEN), speckles(UNIT.shape)
    region = segment(1, mask, own, 5)
    voxels = voxels_of(region, as_set(region), volume)
    assert (voxels.grid is volume) == (pixel == 1)
    assert_array_equal(whole(union([voxels], own), own), mask)


def test_thick_frames_cover_several_slices():
    own, mask = Grid(UNIT.shape, np.diag([1, 1, 3, 1.0])), speckles(UNIT.shape)
    region, volume = segment(1, mask, own, 3), Grid((20, 16, 35), np.eye(4))
    voxels = union([voxels_of(region, as_set(region), volume)], volume)
    assert_array_equal(whole(voxels, volume), mask.repeat(3, axis=2)[:, :, 1:])


def test_frames_at_right_angles_are_both_kept():
    square = np.ones((4, 4), bool)
    axial = SegFrame(square, np.array([1.0, 1, 2]), np.eye(3))
    sagittal = SegFrame(square, np.array([9.0, 3, 4]), np.eye(3)[:, [1, 2, 0]] * [1, 1, 3])
    region, expected = Region(1, frames=[axial, sagittal]), np.zeros(UNIT.shape, bool)
    expected[1:5, 1:5, 2] = expected[8:11, 3:7, 4:8] = True
    voxels = union([voxels_of(region, as_set(region), UNIT)], UNIT)
    assert_array_equal(whole(voxels, UNIT), expected)


def circle(x, y, radius, z):
    angles = np.linspace(0, 2 * np.pi, 720, endpoint=False)
    return np.column_stack([x + radius * np.cos(angles), y + radius * np.sin(angles), [z] * 720])


# Discs as x, y and radius, and the region that they make of the voxels in each.
OVERLAPS = {
    "partly": ([(7.1, 7.2, 4.3), (11.2, 8.1, 4.2)], lambda a, b: a | b),
    "nearly the same": ([(8.1, 7.2, 5.3), (8.15, 7.2, 5.29)], lambda a, b: a | b),
    "hole in both": (
        [(7.1, 7.2, 5.3), (9.1, 7.3, 1.6), (11.2, 8.1, 5.2)],
        lambda a, hole, b: (a | b) & ~hole,
    ),
    "two holes, and an island": (
        [(7.1, 7.2, 3.3), (9.2, 7.6, 7.2), (11.2, 8.1, 3.2), (9.1, 7.7, 0.8)],
        lambda a, outer, b, island: outer & ~(a | b) | island,
    ),
}


@pytest.mark.parametrize("degrees", [(0, 0), (90, 0), (25, 40)])
@pytest.mark.parametrize("case", OVERLAPS)
def test_contours_that_partly_overlap_are_united(case, degrees):
    discs, rule = OVERLAPS[case]
    axes, middle = rotation("xy", degrees), np.array([9, 8, 6])
    contours = [(circle(*disc, z) - middle) @ axes.T + middle for disc in discs for z in (5, 6)]
    x, y, z = np.moveaxis((centers_mm(UNIT) - middle) @ axes + middle, -1, 0)
    expected = rule(*(np.hypot(x - cx, y - cy) < r for cx, cy, r in discs)) & (abs(z - 5.5) < 1)
    assert expected.any()
    assert_array_equal(filled(contours), expected)


def test_a_contour_counts_once_from_any_start_and_in_either_direction():
    outer, hole = rectangle(0.5, 0.5, 9.5, 7.5, 3), rectangle(2.5, 2.5, 4.5, 5.5, 3)
    contours = [outer, np.roll(outer, 1, axis=0), hole, hole[::-1]]
    assert filled(contours).sum() == 9 * 7 - 2 * 3


def test_a_hole_may_touch_the_outline():
    assert filled([rectangle(0.5, 0.5, 9.5, 7.5, 3), rectangle(0.5, 2.5, 4.5, 5.5, 3)]).sum() == 51


@pytest.mark.parametrize(("kind", "count"), [("INTERPOLATED_PLANAR", 28), ("CLOSEDPLANAR_XOR", 24)])
@pytest.mark.filterwarnings("ignore:The value length")
def test_only_xor_contours_cancel_and_never_their_repeats(tmp_path, kind, count):
    squares = [rectangle(at, at, at + 4, at + 4, 3).ravel().tolist() for at in (0.5, 2.5, 0.5)]
    dataset = pydicom.dcmread(path := write_rtstruct(tmp_path / "rs.dcm", squares))
    for contour in dataset.ROIContourSequence[0].ContourSequence:
        contour.ContourGeometricType = kind
    dataset.save_as(path)
    found = read_structures(path)
    assert voxels_of(found.regions[0], found, UNIT).count == count


@pytest.mark.parametrize("lps", [turned(LPS), TILTED])
def test_contours_through_voxel_centres_keep_their_rim(lps):
    """As OpenCV traces them: a hole runs backwards, through the voxels around it."""
    grid, expected = Grid(UNIT.shape, lps), np.zeros(UNIT.shape, bool)
    i, j = np.indices(UNIT.shape[:2])
    diamond = [(8, 3, 4), (5, 6, 4), (8, 9, 4), (11, 6, 4)]
    contours = [
        rectangle(2, 1, 8, 5, 3)[::-1],
        [(4, 3, 3), (5, 2, 3), (6, 3, 3), (5, 4, 3)],
        *(diamond, diamond[::-1]),
        *([(15, 2, 5)], [(1, 1, 5), (4, 4, 5)], [(17, 9, 5), (23, 9, 5)]),
    ]
    expected[2:9, 1:6, 3], expected[5, 3, 3] = True, False
    expected[..., 4] = abs(i - 8) + abs(j - 6) == 3
    expected[[15, 1, 2, 3, 4], [2, 1, 2, 3, 4], 5] = expected[17:, 9, 5] = True
    assert_array_equal(filled([apply(lps, each).round(3) for each in contours], grid), expected)


def test_traced_contours_of_a_coarser_scan_leave_no_stripes():
    mask = filled([rectangle(1, 1, 3, 2, z) for z in (0, 2, 4)])
    assert mask.sum(axis=(0, 1)).tolist() == [6] * 5 + [0] * 7
