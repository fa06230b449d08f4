from itertools import product

import pytest
import torch
from torch.testing import assert_close

from roicrop.compat.mxnet import bilinear_sampler, bilinear_sampler_backward
from tests.ops import model


def by_formula(data, grid):
    def tent(coordinate, size):
        at = (coordinate[..., None] + 1) * (size - 1) / 2
        return (1 - (at - torch.arange(size, device=at.device)).abs()).clamp(min=0)

    x, y = tent(grid[:, 0], data.shape[3]), tent(grid[:, 1], data.shape[2])
    return torch.einsum("ncyx,nijy,nijx->ncij", data, y, x)


@pytest.fixture
def tensors(torch_device):
    torch.manual_seed(0)
    data, grid, upstream = torch.randn(2, 3, 4, 7), torch.randn(2, 2, 5, 6), torch.randn(2, 3, 5, 6)
    return [t.to(torch_device, torch.float64).requires_grad_() for t in (data, grid, upstream)]


@pytest.mark.parametrize("dtype", model.DTYPES, ids=str)
def test_samples_and_their_gradients_follow_the_formula(tensors, dtype):
    data, grid, upstream = tensors
    data = data.to(dtype)
    results = []
    for sampled in (bilinear_sampler(data, grid), by_formula(data.double(), grid).to(dtype)):
        results.append((sampled, *torch.autograd.grad(sampled, (data, grid), upstream.to(dtype))))
    assert_close(*results)


@pytest.mark.parametrize("req", list(product(["write", "add", "null"], repeat=2)), ids=str)
def test_each_gradient_has_its_own_request(tensors, req):
    data, grid, upstream = tensors
    gradients = torch.autograd.grad(by_formula(data, grid), (data, grid), upstream)
    buffers = [torch.full_like(data, 7), torch.full_like(grid, 7)]
    bilinear_sampler_backward(upstream, data, grid, *buffers, req)
    for buffer, gradient, request in zip(buffers, gradients, req, strict=True):
        outcomes = {"write": gradient, "add": gradient + 7, "null": gradient * 0 + 7}
        assert_close(buffer, outcomes[request])


def test_a_skipped_buffer_may_be_none(tensors):
    data, grid, upstream = tensors
    buffer = torch.full_like(grid, torch.nan)
    bilinear_sampler_backward(upstream, data, grid, None, buffer, ("null", "write"))
    assert_close(buffer, torch.autograd.grad(by_formula(data, grid), grid, upstream)[0])


@pytest.mark.parametrize(
    ("req", "message"), [(("write", "add"), "grad_grid"), (("write", "inplace"), "req")]
)
def test_a_bad_request_changes_neither_buffer(tensors, req, message):
    data, grid, upstream = tensors
    buffer = torch.zeros_like(data)
    with pytest.raises(ValueError, match=message):
        bilinear_sampler_backward(upstream, data, grid, buffer, None, req)
    assert not buffer.any()


def test_a_grid_in_torchs_layout_is_refused(tensors):
    with pytest.raises(ValueError, match=r"\(N, 2, Ho, Wo\)"):
        bilinear_sampler(tensors[0], tensors[1].permute(0, 2, 3, 1))
