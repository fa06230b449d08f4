"""Stands in for MXNet's BilinearSampler, on torch tensors."""

from collections.abc import Sequence

import torch
from torch import Tensor
from torch.nn import functional

__all__ = ["bilinear_sampler", "bilinear_sampler_backward"]

_BILINEAR, _ZEROS = 0, 0  # as torch's own operator numbers its modes


def bilinear_sampler(data: Tensor, grid: Tensor) -> Tensor:
    """Sample (N, C, H, W) at a grid of (N, 2, Ho, Wo), and return (N, C, Ho, Wo).

    The grid's channel 0 is x. -1 and 1 are the centres of the first and last pixel, and pixels
    outside are 0.
    """
    wide, points = _widened(data, grid)
    return functional.grid_sample(wide, points, align_corners=True).to(data.dtype)


@torch.no_grad()
def bilinear_sampler_backward(
    grad_output: Tensor,
    data: Tensor,
    grid: Tensor,
    grad_data: Tensor | None,
    grad_grid: Tensor | None,
    req: Sequence[str] = ("write", "write"),
) -> None:
    """Put the gradients of `data` and `grid` into the two buffers.

    `req` has a request for each: "write" overwrites it, "add" adds to it, and "null" leaves it
    alone, so that it may be None.
    """
    wide, points = _widened(data, grid)
    if len(req) != 2 or not set(req) <= {"write", "add", "null"}:
        raise ValueError(f"req is {req!r}; it must be two of 'write', 'add' and 'null'.")
    wanted = [request != "null" for request in req]
    _check_shape("grad_output", grad_output, (*data.shape[:2], *grid.shape[2:]))
    if wanted[0]:
        _check_shape("grad_data", grad_data, data.shape)
    if wanted[1]:
        _check_shape("grad_grid", grad_grid, grid.shape)
    if not any(wanted):
        return

    of_data, of_points = torch.ops.aten.grid_sampler_2d_backward(
        grad_output.to(wide.dtype), wide, points, _BILINEAR, _ZEROS, True, wanted
    )
    if grad_data is not None and wanted[0]:
        _deliver(of_data, grad_data, req[0])
    if grad_grid is not None and wanted[1]:
        _deliver(of_points.permute(0, 3, 1, 2), grad_grid, req[1])


def _widened(data: Tensor, grid: Tensor) -> tuple[Tensor, Tensor]:
    """Return both in one type, in which neither is rounded and sums do not overflow."""
    if data.dim() != 4 or grid.dim() != 4 or grid.shape[:2] != (len(data), 2):
        raise ValueError(
            f"data and grid have the shapes {tuple(data.shape)} and {tuple(grid.shape)}; they must "
            "be (N, C, H, W) and (N, 2, Ho, Wo)."
        )
    if not data.is_floating_point():
        raise TypeError(f"data is {data.dtype}; convert it to floats, as by `.float()`.")
    dtype = torch.float64 if torch.float64 in (data.dtype, grid.dtype) else torch.float32
    return data.to(dtype), grid.to(dtype).permute(0, 2, 3, 1)


def _check_shape(name: str, tensor: Tensor | None, shape: Sequence[int]) -> None:
    found = None if tensor is None else tuple(tensor.shape)
    if found != tuple(shape):
        raise ValueError(f"{name} must have the shape {tuple(shape)}, but has {found}.")


def _deliver(gradient: Tensor, buffer: Tensor, request: str) -> None:
    if request == "add":
        buffer.add_(gradient)
    else:
        buffer.copy_(gradient)
