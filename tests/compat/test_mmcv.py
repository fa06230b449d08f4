import pytest
import torch
from torch.testing import assert_close

from roicrop.compat import mmcv
from tests.ops import model

SMALL_GRADIENT = [[3.0625, 0.4375], [0.4375, 0.0625]]
LINE = torch.tensor([0.6875, 0.625, 0.625, 0.0625])
CASES = [
    ([[[1, 2], [3, 4]]], 1, [[[1, 1.25], [1.5, 1.75]]], [SMALL_GRADIENT]),
    (
        [[[1, 2], [3, 4]], [[4, 3], [2, 1]]],
        1,
        [[[1, 1.25], [1.5, 1.75]], [[4, 3.75], [3.5, 3.25]]],
        [SMALL_GRADIENT] * 2,
    ),
    (
        [[[1, 2, 5, 6], [3, 4, 7, 8], [9, 10, 13, 14], [11, 12, 15, 16]]],
        3,
        [[[1.9375, 4.75], [7.5625, 10.375]]],
        [torch.outer(LINE, LINE).tolist()],
    ),
]


@pytest.mark.parametrize("layout", model.LAYOUTS)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64], ids=str)
def test_the_reference_values(device, dtype, layout):
    for values, side, output, gradient in CASES:
        input = torch.tensor([values], dtype=dtype, device=device, requires_grad=True)
        rois = input.new_tensor([[0, 0, 0, side, side]])
        pooled = mmcv.roi_align(model.laid_out(input, layout), rois, (2, 2), 1.0, 2, "avg", True)
        pooled.sum().backward()
        assert_close(pooled, input.new_tensor([output]), rtol=0, atol=1e-3)
        assert_close(input.grad, input.new_tensor([gradient]), rtol=0, atol=1e-3)


def test_the_module_is_aligned_by_default_and_pools_by_max():
    input, align = torch.arange(24.0).view(1, 1, 4, 6), mmcv.RoIAlign(2, 0.5, pool_mode="max")
    pooled = align(input, torch.tensor([[0, 0, 0, 12, 8]]))
    assert_close(pooled, torch.nn.functional.max_pool2d(input, (2, 3)))
    assert align.output_size == (2, 2)
