"""Stands in for the sparse tensor and convolution of MinkowskiEngine, in 2D and 3D.

Neighbours are found by a search among sorted keys, so the cost follows the active voxels and not
the space that they lie in.
"""

import itertools
import math
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from roicrop.ops.arguments import Size, per_axis

__all__ = ["MinkowskiConvolution", "SparseTensor", "to_sparse"]


class SparseTensor:
    """Features `F`, (N, C), at distinct int32 coordinates `C`, (N, 1 + D), the batch index first.

    Spatial coordinates are multiples of `tensor_stride`, which is a list with one for each axis.
    """

    def __init__(self, features: Tensor, coordinates: Tensor, tensor_stride: Size = 1) -> None:
        shapes = tuple(features.shape), tuple(coordinates.shape)
        if features.dim() != 2 or shapes[1] not in ((len(features), 3), (len(features), 4)):
            raise ValueError(
                f"The features and coordinates have the shapes {shapes[0]} and {shapes[1]}; they "
                "must be (N, C) and (N, 1 + D), where D is 2 or 3."
            )
        self.F = features
        self.C = coordinates.to(features.device, torch.int32)
        self.tensor_stride = per_axis(tensor_stride, "tensor_stride", coordinates.shape[1] - 1)
        if (coordinates.to(features.device) != self.C).any() or (self.C[:, 0] < 0).any():
            raise ValueError("Coordinates must be whole, of 32 bits, with no batch index below 0.")
        if (self.C % _steps(self.tensor_stride, self.C)).any():
            raise ValueError(f"Coordinates must be multiples of the stride, {self.tensor_stride}.")
        if len(self.C) and len(torch.unique(_Keys(self.C).of(self.C))) < len(self.C):
            raise ValueError("A coordinate repeats; merge its features first.")

    def dense(
        self, shape: Sequence[int] | None = None, min_coordinate: Tensor | int | None = None
    ) -> tuple[Tensor, Tensor, Tensor]:
        """Return a tensor of (B, C, ...), the least coordinate as (1, D), and the stride as (D,).

        Index i holds the coordinate i * stride, counted from `min_coordinate` if that is given and
        from 0 if not. `shape` defaults to the smallest that holds every voxel.
        """
        steps = _steps(self.tensor_stride, self.C)
        origin = torch.zeros_like(steps)[None]
        if min_coordinate is not None:
            origin[:, 1:] = torch.as_tensor(min_coordinate)
        index = (self.C - origin) // steps
        if (index < 0).any() or (origin % steps).any():
            raise ValueError(
                f"The dense tensor would start at {origin[0, 1:].tolist()}; pass a min_coordinate "
                f"that no voxel lies below, and that is a multiple of {self.tensor_stride}."
            )
        least, needed = origin, [0] * len(steps)
        if len(index):
            least = self.C.amin(dim=0, keepdim=True) if min_coordinate is None else origin
            needed = (index.amax(dim=0) + 1).tolist()
        sides = needed if shape is None else [shape[0], *shape[2:]]
        if len(sides) != len(needed) or any(s < n for s, n in zip(sides, needed, strict=True)):
            raise ValueError(f"shape is {shape}, but the batch and the axes need {needed}.")
        dense = self.F.new_zeros((sides[0], self.F.shape[1], *sides[1:]))
        dense.movedim(1, -1)[index.unbind(dim=1)] = self.F
        return dense, least[:, 1:].int(), steps[1:].int()


def to_sparse(dense: Tensor) -> SparseTensor:
    """Return the voxels of (B, C, X, Y) or (B, C, X, Y, Z) at which any channel is not 0."""
    if dense.dim() not in (4, 5):
        raise ValueError(f"The shape is {tuple(dense.shape)}; it must be (B, C) and 2 or 3 axes.")
    coordinates = (dense != 0).any(dim=1).nonzero()
    return SparseTensor(dense.movedim(1, -1)[coordinates.unbind(dim=1)], coordinates)


class MinkowskiConvolution(nn.Module):
    """A convolution that reads and writes only active voxels.

    With a stride, `output_rule="floor"` puts an output in every cell of the coarser grid that holds
    an input, as the original does; `"center"` only where the cell's own coordinate is active.
    `kernel` is (K^D, in, out), with the first spatial axis varying fastest, or (in, out) where
    size and stride are 1.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        dilation: Size = 1,
        bias: bool = False,
        dimension: int | None = None,
        output_rule: str = "floor",
    ) -> None:
        super().__init__()
        if dimension is None or dimension not in (2, 3):
            raise ValueError(f"dimension is {dimension}; it must be 2 or 3.")
        if output_rule not in ("floor", "center"):
            raise ValueError(f"output_rule is {output_rule!r}; it must be 'floor' or 'center'.")
        self.in_channels, self.out_channels = in_channels, out_channels
        self.dimension, self.output_rule = dimension, output_rule
        self.kernel_size = per_axis(kernel_size, "kernel_size", dimension)
        self.stride = per_axis(stride, "stride", dimension)
        self.dilation = per_axis(dilation, "dilation", dimension)

        volume = math.prod(self.kernel_size)
        lead = () if volume == 1 and max(self.stride) == 1 else (volume,)
        bound = 1 / math.sqrt(in_channels * volume)

        def parameter(*shape: int) -> nn.Parameter:
            return nn.Parameter(torch.empty(shape).uniform_(-bound, bound))

        self.kernel = parameter(*lead, in_channels, out_channels)
        self.bias = parameter(1, out_channels) if bias else None

    def forward(self, input: SparseTensor) -> SparseTensor:
        found = (input.F.shape[1], len(input.tensor_stride))
        if found != (self.in_channels, self.dimension):
            raise ValueError(
                f"The input has {found[0]} channels in {found[1]}D; this convolution takes "
                f"{self.in_channels} in {self.dimension}D."
            )
        stride = [a * b for a, b in zip(input.tensor_stride, self.stride, strict=True)]
        sites = self._output_sites(input.C.long(), _steps(stride, input.C))
        kernels = self.kernel.reshape(-1, self.in_channels, self.out_channels)
        # An empty product ties the sums to the graph even where no voxel has a neighbour.
        nothing = input.F[:0] @ kernels[0]
        wide = torch.promote_types(nothing.dtype, torch.float32)
        sums = nothing.sum(dim=0, dtype=wide).repeat(len(sites), 1)
        if len(sites):
            offsets = sites.new_tensor(self._offsets(input.tensor_stride))
            keys = _Keys(torch.cat([input.C, sites + offsets.amin(0), sites + offsets.amax(0)]))
            active, rows = keys.of(input.C).sort()
            centres = keys.of(sites)
            for kernel, shift in zip(kernels, keys.shift(offsets), strict=True):
                wanted = centres + shift
                at = torch.searchsorted(active, wanted).clamp_(max=len(active) - 1)
                hits = (active[at] == wanted).nonzero()[:, 0]
                sums.index_add_(
                    0, hits, (input.F.index_select(0, rows[at[hits]]) @ kernel).to(wide)
                )
        if self.bias is not None:
            sums = sums + self.bias
        return SparseTensor(sums.to(nothing.dtype), sites, stride)

    def _output_sites(self, coordinates: Tensor, steps: Tensor) -> Tensor:
        """Without a stride they keep their order, so that features can be added row by row."""
        if max(self.stride) == 1 or not len(coordinates):
            return coordinates
        if self.output_rule == "center":
            return coordinates[(coordinates % steps == 0).all(dim=1)]
        cells = coordinates // steps * steps
        distinct, which = torch.unique(_Keys(cells).of(cells), return_inverse=True)
        sites = cells.new_empty((len(distinct), cells.shape[1]))
        sites[which] = cells
        return sites

    def _offsets(self, tensor_stride: list[int]) -> list[list[int]]:
        """Return a row for each of the kernel's matrices, with 0 for the batch index."""
        axes = [
            [(k - (size // 2 if size % 2 else 0)) * dilation * step for k in range(size)]
            for size, dilation, step in zip(
                self.kernel_size, self.dilation, tensor_stride, strict=True
            )
        ]
        return [[0, *reversed(offset)] for offset in itertools.product(*reversed(axes))]

    def extra_repr(self) -> str:
        names = ("in_channels", "out_channels", "kernel_size", "stride", "dilation", "output_rule")
        return ", ".join(f"{name}={getattr(self, name)!r}" for name in names)


def _steps(tensor_stride: list[int], coordinates: Tensor) -> Tensor:
    """Return the stride along each column of the coordinates."""
    return coordinates.new_tensor([1, *tensor_stride], dtype=torch.int64)


class _Keys:
    """Numbers the places within the bounds of some coordinates, in row-major order."""

    def __init__(self, coordinates: Tensor) -> None:
        self._low = coordinates.amin(dim=0).long()
        sides = (coordinates.amax(dim=0) - self._low + 1).tolist()
        if math.prod(sides) >= 2**63:
            raise ValueError(f"The coordinates span {sides}, over 2^63 places; bring them closer.")
        self._weights = self._low.new_tensor([math.prod(sides[n + 1 :]) for n in range(len(sides))])

    def shift(self, offsets: Tensor) -> Tensor:
        return (offsets * self._weights).sum(dim=1)

    def of(self, coordinates: Tensor) -> Tensor:
        return self.shift(coordinates - self._low)
