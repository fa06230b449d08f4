"""Patches as torch tensors."""

from roicrop.runtime.needs_torch import require_torch

require_torch("PatchDataset and PatchSampler")
