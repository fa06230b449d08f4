import pytest
import torch
from torch.nn import functional
from torch.testing import assert_close

from roicrop.compat.minkowski import MinkowskiConvolution, SparseTensor, to_sparse


@pytest.mark.parametrize(
    ("rule", "corner"),
    [
        ("floor", [[4, 4, 0, 6], [4, 4, 0, 6], [0, 0, 0, 0], [6, 6, 0, 9]]),
        ("center", [[4, 0, 0, 6], [0, 0, 0, 0], [0, 0, 0, 0], [6, 0, 0, 9]]),
    ],
)
def test_the_two_output_rules(torch_device, rule, corner):
    image = torch.zeros(1, 1, 224, 224, device=torch_device)
    image[..., ::3, ::3] = 1
    convolve = MinkowskiConvolution(1, 1, 7, stride=2, dimension=2, output_rule=rule)
    torch.nn.init.ones_(convolve.kernel)
    dense, least, stride = convolve.to(torch_device)(to_sparse(image)).dense()
    assert dense[0, 0, :4, :4].tolist() == corner
    assert (least.tolist(), stride.tolist()) == ([[0, 0]], [2, 2])


def dense_convolution(convolve, dense):
    """The same weights in torch's layout, with the padding that the kernel's offsets imply."""
    sizes, dims = convolve.kernel_size, convolve.dimension
    weight = convolve.kernel.view(*sizes[::-1], convolve.in_channels, -1)
    padding = []
    for size, dilation in zip(sizes[::-1], convolve.dilation[::-1], strict=True):
        before = size // 2 if size % 2 else 0
        padding += [before * dilation, (size - 1 - before) * dilation]
    return (functional.conv2d if dims == 2 else functional.conv3d)(
        functional.pad(dense, padding),
        weight.permute(*range(dims + 1, -1, -1)),
        convolve.bias[0],
        convolve.stride,
        dilation=convolve.dilation,
    )


@pytest.mark.parametrize("rule", ["floor", "center"])
@pytest.mark.parametrize("tensor_stride", [1, 4])
@pytest.mark.parametrize(
    ("size", "stride", "dilation"),
    [
        ((3, 5), 1, 1),
        ((2, 3), 2, (2, 1)),
        ((1, 1), 1, 1),
        ((1, 1), 2, 1),
        ((3, 3, 3), 1, 2),
        ((3, 4, 1), (2, 3, 1), 1),
    ],
)
def test_it_equals_a_dense_convolution_at_its_sites(
    torch_device, rule, tensor_stride, size, stride, dilation
):
    torch.manual_seed(0)
    dims = len(size)
    active = (torch.rand(2, 1, *(9, 11, 6)[:dims]) < 0.3).to(torch_device)
    values = torch.randn(2, 3, *active.shape[2:]).to(torch_device, torch.float64).requires_grad_()
    convolve = MinkowskiConvolution(3, 2, size, stride, dilation, True, dims, rule).to(values)
    voxels, order = to_sparse(values * active), torch.randperm(int(active.sum()))
    # A shift by a multiple of every stride, into negative coordinates, must change nothing.
    scale, shift = (voxels.C.new_tensor([n, *[m] * dims]) for n, m in [(1, tensor_stride), (0, 6)])
    sparse = SparseTensor(voxels.F[order], (voxels.C[order] - shift) * scale, tensor_stride)

    out = convolve(sparse)

    cells = functional.max_pool2d if dims == 2 else functional.max_pool3d
    window = convolve.stride if rule == "floor" else 1
    sites = cells(active.float(), window, convolve.stride, ceil_mode=rule == "floor")
    expected = dense_convolution(convolve, values * active) * sites
    actual, *_ = out.dense(expected.shape, -6 * tensor_stride)
    assert len(out.C) == sites.sum()
    upstream, leaves = torch.randn_like(expected), (values, convolve.kernel, convolve.bias)
    assert_close(*[(y, *torch.autograd.grad(y, leaves, upstream)) for y in (actual, expected)])
    if stride == 1:
        assert_close(out.C, sparse.C)


def test_the_shapes_of_the_parameters():
    def shapes(*arguments):
        convolve = MinkowskiConvolution(4, 5, *arguments, bias=True, dimension=3)
        return tuple(convolve.kernel.shape), tuple(convolve.bias.shape)

    assert shapes(3) == ((27, 4, 5), (1, 5))
    assert shapes(1) == ((4, 5), (1, 5))
    assert shapes(1, 2) == ((1, 4, 5), (1, 5))


def test_voxels_a_million_apart_need_no_dense_grid():
    coordinates = torch.tensor([[0, 0, 0, 0], [0, 1, 0, 0], [0, 10**6, 10**6, 10**6]])
    convolve = MinkowskiConvolution(1, 1, 3, dimension=3)
    convolve.kernel.data = torch.arange(27.0).view(27, 1, 1)
    assert convolve(SparseTensor(torch.ones(3, 1), coordinates)).F.T.tolist() == [[27, 25, 13]]


@pytest.mark.parametrize("rule", ["floor", "center"])
def test_an_empty_patch_passes_through_with_zero_gradients(rule):
    convolve = MinkowskiConvolution(2, 3, 3, stride=2, dimension=2, output_rule=rule)
    dense, *_ = convolve(to_sparse(torch.zeros(1, 2, 4, 4))).dense((1, 3, 2, 2))
    dense.sum().backward()
    assert_close(dense, torch.zeros(1, 3, 2, 2))
    assert_close(convolve.kernel.grad, torch.zeros(9, 2, 3))


def test_autocast_gives_features_of_its_type():
    convolve, sparse = MinkowskiConvolution(2, 3, 3, dimension=2), to_sparse(torch.ones(1, 2, 4, 4))
    with torch.autocast("cpu", torch.bfloat16):
        features = convolve(sparse).F
    assert_close(features, convolve(sparse).F.bfloat16(), rtol=0, atol=0.05)


@pytest.mark.parametrize(
    ("coordinates", "stride", "message"),
    [
        ([[0, 1, 1], [0, 1, 1]], 1, "repeats"),
        ([[0, 1, 1], [0, 1.5, 1]], 1, "whole"),
        ([[0, 1, 1], [0, 2**32, 1]], 1, "32 bits"),
        ([[0, 2, 2], [0, 2, 3]], 2, "multiples"),
        ([[0, 1, 1]], 1, "shapes"),
        ([[0, 0, 0, 0], [0, 2**30, 2**30, 2**30]], 1, "closer"),
        ([[0, 1, 1], [0, -1, 1]], 1, "min_coordinate"),
    ],
)
def test_bad_coordinates_are_refused(coordinates, stride, message):
    with pytest.raises(ValueError, match=message):
        SparseTensor(torch.ones(2, 1), torch.tensor(coordinates), stride).dense()
