"""On a ramp, a bin's mean is the ramp at the bin's centre, which shows every swap and shift."""

import pytest
import torch
from torch.testing import assert_close

from roicrop.compat import regrcnn


def ramp(*coordinates):
    grids = torch.meshgrid(*coordinates, indexing="ij")
    return sum(grid * slope for grid, slope in zip(grids, (100, 10, 1), strict=False))[None, None]


@pytest.mark.parametrize("dims", [2, 3])
def test_boxes_are_y_x_then_z_and_are_not_aligned(device, dims):
    image = ramp(*(torch.arange(float(n)) for n in (9, 11, 7)[:dims]))
    input = torch.cat([0 * image, image]).to(device)
    box = 2 * torch.tensor([[1, 2, 7, 8, 3, 3.5]], device=device)[:, : 2 * dims]
    rois = torch.cat([box.new_ones(1, 1), box], dim=1)
    size = (2, 3, 1)[:dims]
    centres = [torch.tensor([2.5, 5.5]), torch.tensor([3.0, 5, 7]), torch.tensor([3.5])]

    function = regrcnn.roi_align_2d if dims == 2 else regrcnn.roi_align_3d
    for pooled in (
        function(input, rois, size, 0.5),
        function(input, [box[:0], box], size, 0.5, 2),
        regrcnn.RoIAlign(size, 0.5)(input, rois),
        regrcnn.roi_align(input, rois, 0.5, *size, -1),
    ):
        assert_close(pooled.cpu(), ramp(*centres[:dims]))


def test_the_extensions_entry_counts_its_arguments():
    with pytest.raises(TypeError, match="pooled_height"):
        regrcnn.roi_align(torch.ones(1, 1, 2, 2), torch.zeros(1, 5), 1.0, 2, 2)
