import pytest
import torch
from torch.testing import assert_close

from roicrop.compat.mdt import CropAndResizeFunction
from tests.ops import model


@pytest.mark.parametrize("dtype", model.DTYPES, ids=str)
@pytest.mark.parametrize(
    ("zeros", "far", "expected"),
    [(50, 0.3, [[[0, 0]] * 2] * 2), (40, 0.6, [[[0, 0], [1, 1]], [[1, 1], [1, 1]]])],
)
def test_the_reference_values(device, dtype, zeros, far, expected):
    image = torch.ones(1, 1, 100, 100, 100, dtype=dtype, device=device)
    image[..., :zeros, :zeros, :] = 0
    boxes = torch.tensor([[0.2, 0.2, far, far, 0, 1]], device=device)
    crops = CropAndResizeFunction(2, 2, 2).forward(image, boxes, torch.zeros(1, dtype=torch.int32))
    assert crops[0, 0].tolist() == expected


@pytest.mark.parametrize("index_type", [torch.int8, torch.int64], ids=str)
@pytest.mark.parametrize(("axis", "columns"), [(0, [0, 2]), (1, [1, 3]), (2, [4, 5])], ids="yxz")
@pytest.mark.parametrize(
    ("ends", "expected"),
    [
        ((0.2, 0.6), [2.5, 4.5]),
        ((0.2, 0.6), [4.0]),
        ((-1, 2), [0, 4.5, 9]),
        ((0.6, 0.2), [4.5, 2.5]),
    ],
)
def test_a_ramp_along_each_axis(device, index_type, axis, columns, ends, expected):
    sides, size = [3, 4, 5], [2, 3, 1]
    sides[axis], size[axis] = 10, len(expected)
    line = torch.arange(20.0, device=device).view(2, 1, 10, 1, 1) - 10
    image = line.movedim(2, 2 + axis).expand(2, 1, *sides)
    boxes = torch.tensor([[0, 0, 1, 1, 0, 1]], dtype=torch.float64, device=device)
    boxes[0, columns] = boxes.new_tensor(ends)

    crops = CropAndResizeFunction(*size)(image, boxes, boxes.new_ones(1, dtype=index_type))

    along = image.new_tensor(expected).view(-1, 1, 1).movedim(0, axis)
    assert_close(crops[0, 0], along.expand(size))


def test_the_image_gets_its_gradient(device):
    image = torch.randn(1, 1, 2, 3, 4, generator=torch.manual_seed(0)).to(device, torch.float64)
    boxes = image.new_tensor([[-0.9, 0.1, 0.8, 1.7, 0.2, 0.9]])
    crop = CropAndResizeFunction(3, 2, 1)
    arguments = (image.requires_grad_(), boxes, boxes.new_zeros(1))
    assert torch.autograd.gradcheck(crop, arguments, nondet_tol=1e-12)


def test_the_unused_extrapolation_value_is_warned_of():
    with pytest.warns(UserWarning, match="no effect"):
        CropAndResizeFunction(2, 2, 2, extrapolation_value=-1)


@pytest.mark.parametrize(("index", "message"), [([1], "batch index 1"), ([0, 0], "box_ind")])
def test_bad_indices_are_refused(index, message):
    with pytest.raises(ValueError, match=message):
        CropAndResizeFunction(2, 2, 2)(
            torch.ones(1, 1, 3, 3, 3), torch.zeros(1, 6), torch.tensor(index)
        )
