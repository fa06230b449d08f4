"""Cutting the patches of a volume's mask, and which rows fail or are skipped for an empty one."""

import threading
from collections import defaultdict
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from roicrop.cutting.blocks import block_of_region
from roicrop.cutting.cutter import Finished, LoadedImage, cut_masks
from roicrop.cutting.footprint import batches_of
from roicrop.geometry.arrays import Ints
from roicrop.kernels.backend import Backend, CpuBackend
from roicrop.options.settings import Options
from roicrop.outcomes import EMPTY_MASK
from roicrop.planning.images import Mask, OwnRegions
from roicrop.planning.patches import Patches
from roicrop.planning.sampling import plan_sampling
from roicrop.planning.volume_plan import VolumePlan
from roicrop.runtime.faults import Fault

if TYPE_CHECKING:
    from roicrop.planning.other_images.own_regions import OwnVoxels
    from roicrop.planning.other_images.shared_regions import SharedRegions

OVERLAP = "regions overlap in the patch's slices, and where they do the smaller wins"
_NO_VOXEL = Fault(
    "Its own mask would be empty, since the region holds the centre of no voxel of its volume, "
    "whatever --spacing is. Cut it from a finer scan, or leave it out with --min-voxels 1."
)
_VANISHES = Fault(
    "Its own mask would be empty, since the region is too small or thin for the patch's voxels. "
    "Give a finer --spacing, or leave small regions out with --min-voxels."
)
_MISSING = Fault(
    "Its region would be missing from its mask, since it is too small or thin for the patch's "
    "voxels. Give a finer --spacing, or leave small regions out with --min-voxels."
)
# A patch that holds this share of its box holds all of it, but for rounding.
_WHOLE_BOX = 0.999
_BATCH_BYTES = 256 << 20


class MaskCutter:
    """A volume's mask in memory. Threads may cut from it at once."""

    def __init__(self, mask: Mask, options: Options, backend: Backend) -> None:
        self._mask, self._backend, self._samples = mask, backend, options.patch.samples
        self._label_map: LoadedImage | None = None
        self._own: dict[int, OwnVoxels] = {}
        self._finding_own = threading.Lock()
        # Of the regions cut so far, those that have no voxels.
        self._without_voxels: set[OwnVoxels | None] = set()
        self._shared = _as_shared(mask)
        self._numbers = self._shared.numbers_by_row() if self._shared else {}
        if isinstance(mask, OwnRegions):
            self._own = mask.by_row()
        else:
            self._label_map = LoadedImage.read(mask, backend, options.verify)

    def cut(self, rows: Ints, patches: Patches, threads: int) -> list[Finished]:
        """Return each patch's labels and warnings. `rows` are theirs in the table."""
        if self._label_map is None:
            return self._cut_own_regions(rows, patches, threads)
        return self._cut_label_map(self._label_map, patches, threads)

    def faults(
        self, rows: Ints, patches: Patches, masks: list[Finished], *, skip_empty: bool
    ) -> dict[int, Fault]:
        """Return why some rows that were cut fail for an empty mask, or EMPTY_MASK to skip them."""
        # A patch that has only part of its box, or one slice, may rightly miss the region.
        whole = (patches.covered > _WHOLE_BOX) & ~patches.flat
        faults = {}
        for n, (row, (labels, _)) in enumerate(zip(rows.tolist(), masks, strict=True)):
            if whole[n] and self._lacks(labels, row) and self._is_too_thin(row, patches, n):
                faults[row] = _MISSING
                continue
            own = self._own.get(row) if self._label_map is None else None
            if not (own or skip_empty) or labels.any():
                continue
            if own and own in self._without_voxels:
                faults[row] = _NO_VOXEL
            elif own and whole[n]:
                faults[row] = _VANISHES
            elif skip_empty:
                faults[row] = EMPTY_MASK
        return faults

    def _lacks(self, labels: NDArray[Any], row: int) -> bool:
        """Whether a mask that is BOXES too should hold the row's region, and its patch does not."""
        if self._shared is None or row not in self._numbers:
            return False
        numbers, channels = self._numbers[row], self._shared.channel_numbers
        if numbers is None:
            return not labels.any()
        if channels:
            return not labels[np.isin(channels, numbers)].any()
        return not any((labels == number).any() for number in numbers)

    def _is_too_thin(self, row: int, patches: Patches, place: int) -> bool:
        """Cut the row's region alone, since smaller ones may merely cover it in the mask."""
        assert self._shared
        with self._finding_own:
            self._own = self._own or self._shared.by_row()
        ((alone, _),) = self._cut_own_regions(np.array([row]), patches.take(np.array([place])), 1)
        return self._own.get(row) not in self._without_voxels and not alone.any()

    def _cut_label_map(self, loaded: LoadedImage, patches: Patches, threads: int) -> list[Finished]:
        from roicrop.regions.mask_volumes import PaintedMask

        grid, stored = self._mask.volume.header.grid, self._mask.stored
        sampling = plan_sampling(patches, grid, self._mask.options.interp, self._samples)
        overlapping = stored.overlapping_slices if isinstance(stored, PaintedMask) else set()
        masks = cut_masks(loaded.cuts(patches, sampling), threads)
        return [
            (labels, [OVERLAP] if overlapping and not overlapping.isdisjoint(range(*span)) else [])
            for labels, span in zip(masks, sampling.spans.tolist(), strict=True)
        ]

    def _cut_own_regions(self, rows: Ints, patches: Patches, threads: int) -> list[Finished]:
        masks: dict[int, NDArray[Any]] = {}
        for own, members in by_region(self._own, rows).items():
            voxels = own() if own else None
            if voxels is None:
                self._without_voxels.add(own)
                masks |= {n: np.zeros((1, *patches.size[n, ::-1]), np.uint8) for n in members}
                continue
            block, some = (
                block_of_region(self._mask.options, voxels),
                patches.take(np.array(members)),
            )
            del voxels
            sampling = plan_sampling(some, block.grid, block.options.interp, self._samples)
            cuts = LoadedImage([block], self._backend).cuts(some, sampling)
            masks |= zip(members, cut_masks(cuts, threads), strict=True)
        return [(masks[n], []) for n in range(len(rows))]


def _as_shared(mask: Mask) -> "SharedRegions | None":
    if type(mask) in (Mask, OwnRegions):
        return None
    from roicrop.planning.other_images.shared_regions import SharedRegions

    return mask if isinstance(mask, SharedRegions) else None


def by_region(own: "dict[int, OwnVoxels]", rows: Ints) -> "dict[OwnVoxels | None, list[int]]":
    """Group the places of rows by their own regions. Those that have none go under None."""
    members = defaultdict(list)
    for n, row in enumerate(rows.tolist()):
        members[own.get(row)].append(n)
    return members


def empty_masks(plan: VolumePlan, options: Options) -> dict[int, Fault]:
    """Return the faults that cutting would find in the masks, without cutting the scans."""
    if not (plan.mask and len(plan.rows)):
        return {}
    if not (options.skip_empty or options.mask_is_self or _as_shared(plan.mask)):
        return {}
    backend = CpuBackend()
    faults: dict[int, Fault] = {}
    cutter = MaskCutter(plan.mask, options, backend)
    for batch in batches_of(plan, options, backend, _BATCH_BYTES):
        if len(rows := np.array([row for row in batch.rows.tolist() if row not in plan.faults])):
            patches = plan.patches.take(np.searchsorted(plan.rows, rows))
            masks = cutter.cut(rows, patches, 1)
            faults |= cutter.faults(rows, patches, masks, skip_empty=options.skip_empty)
    return faults
