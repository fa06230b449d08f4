"""Differentiable RoIAlign for torch, in 2D and 3D, on the CPU and on CUDA.

The names in `__all__` are public. Everything else is private and may change.
"""

# ruff: noqa: E402

from roicrop.runtime.needs_torch import require_torch

require_torch("roicrop.ops")

from roicrop.ops.functional import roi_align_2d, roi_align_3d
from roicrop.ops.modules import RoIAlign2d, RoIAlign3d

__all__ = ["RoIAlign2d", "RoIAlign3d", "roi_align_2d", "roi_align_3d"]
