"""`PatchSampler`: fresh patches in every pass, with nothing written."""

import itertools
import warnings
import weakref
from collections.abc import Generator, Iterator
from contextlib import ExitStack, closing
from typing import Any, Unpack

import numpy as np
import torch

from roicrop.errors import BoxFileError
from roicrop.files import is_costly_to_read_again
from roicrop.files.urls import spelled
from roicrop.geometry.arrays import Ints
from roicrop.names import counted
from roicrop.options.inputs import BoxesLike, VolumesLike
from roicrop.options.parsers import whole_from
from roicrop.options.settings import CuttingKeywords
from roicrop.outcomes import Outcome
from roicrop.planning.matching import Group
from roicrop.planning.opening import open_plan
from roicrop.planning.plan import Plan
from roicrop.runtime.faults import Fault, WarningKind
from roicrop.runtime.schedule import Unreadable
from roicrop.tally import Notice, Tally
from roicrop.training.batch_boxes import BatchBoxes
from roicrop.training.batches import Batches, Turns
from roicrop.training.box_labels import label_boxes, labels_patches
from roicrop.training.boxes import Boxes, plan_boxes
from roicrop.training.columns import negative_cell
from roicrop.training.holder import Holder
from roicrop.training.passes import (
    CopyNumbers,
    choose_boxes,
    deal_boxes,
    order_of,
    own_share,
    stand_ins,
)
from roicrop.training.sampler_options import Transform, sampler_options

_MAX_EPOCH = 2**31


class PatchSampler:
    """An iterable of batches, each of them cut afresh from scans that are held in memory.

    The keywords are `crop`'s. A batch is what a DataLoader makes of `PatchDataset`'s items, with
    its tensors on `device`, and `transform` maps each one. Pass e, counted from 1, gives for each
    box the patch that `crop --copies` calls `<id>_c<e>`. A dict as `transform` is `crop`'s
    option of that name, and a list may hold both a dict and a function.

    `label` names the column that a batch gives as "label", in which negatives have
    `negative_label`. `balance` names one whose values are drawn equally often. `length` is the
    patches in a pass. `shard="auto"` serves this rank of torch.distributed, and "I/N" rank I of N.
    Where the voxels take more than `memory`, in bytes or as in "8G", the scans come in groups.
    """

    def __init__(
        self,
        volumes: VolumesLike | None = None,
        boxes: BoxesLike | None = None,
        *,
        batch_size: int = 1,
        device: str | torch.device = "cpu",
        shuffle: bool = True,
        label: str | None = None,
        negative_label: float | str | None = None,
        balance: str | None = None,
        length: int | None = None,
        shard: str | None = None,
        memory: int | str | None = None,
        transform: Transform | None = None,
        **options: Unpack[CuttingKeywords],
    ) -> None:
        settings, for_plan = sampler_options(
            volumes, boxes, options, batch_size, device, shuffle, length, shard, memory, transform
        )
        self._settings, self._pass_numbers = settings, itertools.count(1)
        of_negatives = negative_cell(negative_label, label)
        self.failures: list[Notice] = []
        with ExitStack() as opened:
            self._plan = plan = opened.enter_context(open_plan(for_plan, draws_later=True))
            labels = label_boxes(plan, settings.later_where, label, of_negatives, balance)
            self.classes = labels.classes
            has_label = labels_patches(plan, labels)
            found, failed = plan_boxes(plan, labels.wanted)
            seed_orders = settings.shuffle or balance is not None
            for message in [*labels.warnings, *_warnings_of(plan, found, seed_orders=seed_orders)]:
                warnings.warn(message, stacklevel=2)
            self._fail(failed)
            if found is None:
                raise self._nothing_left()

            self._boxes, self._kinds = found, labels.kinds[found.rows]
            rank = settings.rank
            self._own = own_share(found.volume_of, self._kinds, rank.index, rank.count)
            # All ranks give the same number, whatever fails later.
            self._fixed_length = None
            if settings.length or rank.count > 1:
                self._fixed_length = -(-(settings.length or len(found.rows)) // rank.count)
            self._holder = Holder(found, self._own, settings)
            self._batches = Batches(
                found,
                labels.values(found.rows) if has_label else None,
                BatchBoxes(found, labels) if plan.options.all_boxes else None,
                settings.batch_size,
                self._holder.device,
            )
            if self._holder.fits_at_once:
                self._drop(self._holder.hold_all())
            else:
                _warn_of_costly_passes(plan.matches.groups)
                weakref.finalize(self, opened.pop_all().close)
        if not len(self._own):
            raise self._nothing_left()

    def __len__(self) -> int:
        """The batches in a pass, the last of which may be short."""
        return -(-(self._fixed_length or len(self._own)) // self._settings.batch_size)

    def set_epoch(self, epoch: int) -> None:
        """Make the next pass the one after `epoch` others. Without this, passes count on."""
        self._pass_numbers = itertools.count(whole_from(0, _MAX_EPOCH)("epoch", epoch) + 1)

    def __iter__(self) -> Iterator[Any]:
        self._settings.rank.require_no_twin()
        return self._pass(next(self._pass_numbers))

    def _pass(self, number: int) -> Iterator[Any]:
        transform = self._settings.transform
        with closing(self._draws(number)) as draws, closing(self._batches.of(draws)) as batches:
            for batch in batches:
                yield batch if transform is None else transform(batch)

    def _draws(self, number: int) -> Generator[Turns, None, None]:
        """Yield the pass's boxes and their copies' numbers, one group of volumes at a time."""
        rank = self._settings.rank
        rng = np.random.default_rng([self._plan.options.more.seed, number, rank.index])
        dealt, own_turns = self._deal(number, rng)
        copies = CopyNumbers(number, dealt, rank.index, rank.count)
        chosen, numbers = dealt[own_turns], copies.of_dealt()[own_turns]
        while len(chosen):
            if not len(self._own):
                raise self._nothing_left()
            lost = ~np.isin(chosen, self._own)
            chosen[lost] = stand_ins(chosen[lost], self._own, self._kinds, rng)
            numbers[lost] = copies.of_stand_ins(chosen[lost])
            # Other boxes stand in for those of a damaged scan only where the length is fixed.
            owed = np.full(len(chosen), bool(self._fixed_length))
            with closing(self._holder.groups(chosen, rng)) as groups:
                for held in groups:
                    self._drop(held.unreadable)
                    here = np.isin(self._boxes.volume_of[chosen], held.volumes)
                    owed &= ~here
                    yield Turns(held, chosen[here], numbers[here])
                    del held  # or its voxels would stay while the next are read
            chosen, numbers = chosen[owed], numbers[owed]

    def _deal(self, number: int, rng: np.random.Generator) -> tuple[Ints, Ints]:
        """Return the boxes of all ranks' passes, and the places among them of this one's turns."""
        if not len(self._own):
            raise self._nothing_left()
        rank, shuffle = self._settings.rank, self._settings.shuffle
        length = self._fixed_length or len(self._own)
        if rank.count == 1:
            dealt = choose_boxes(self._own, self._kinds, length, rng, shuffle=shuffle)
            return dealt, np.arange(length)
        shared_rng = np.random.default_rng([self._plan.options.more.seed, number, rank.count])
        dealt, owners = deal_boxes(
            self._boxes.volume_of, self._kinds, length, rank.count, shared_rng, shuffle=shuffle
        )
        own_turns = np.flatnonzero(owners == rank.index)
        return dealt, own_turns[order_of(dealt[own_turns], rng, shuffle=shuffle)]

    def _drop(self, unreadable: list[Unreadable[int]]) -> None:
        for volume, error in ((one.item, one.error) for one in unreadable):
            lost = self._boxes.volume_of[self._own] == volume
            rows, self._own = self._boxes.rows[self._own[lost]], self._own[~lost]
            self._fail([Outcome(row, "failed", Fault(str(error))) for row in rows.tolist()])

    def _fail(self, outcomes: list[Outcome]) -> None:
        table, ids = self._plan.table, self._plan.matches.ids
        notices = [
            Notice(fault.message, 1, ids[n], table.file[n], int(table.row[n]) or None)
            for n, fault in ((outcome.index, outcome.fault) for outcome in outcomes)
            if fault
        ]
        self.failures += notices
        if notices:
            warnings.warn(
                f"{counted(len(notices), 'box')} failed, and will be in no batch; see `failures`. "
                f"{notices[0].id}: {notices[0].message}",
                stacklevel=3,
            )

    def _nothing_left(self) -> BoxFileError:
        cause = f" {self.failures[0].id}: {self.failures[0].message}" if self.failures else ""
        return BoxFileError(
            f"No box is left to sample.{cause}",
            "Check where=, and look at the boxes with `roicrop check`.",
        )


def _warn_of_costly_passes(groups: list[Group]) -> None:
    paths = (path for group in groups for path in group.source.paths)
    if costly := next(filter(is_costly_to_read_again, paths), None):
        warnings.warn(
            f"The scans do not fit in memory, so those such as {spelled(costly)} are fetched or "
            "inflated again in each pass. Raise memory=, or put plain copies on this disk.",
            stacklevel=3,
        )


def _warnings_of(plan: Plan, boxes: Boxes | None, *, seed_orders: bool) -> list[str]:
    """Return what `crop` would warn of, for the boxes' first copies.

    `seed_orders` says that the seed also picks the order of a pass, which `crop` does not know.
    """
    tally = Tally(plan)
    for volume in boxes.volumes if boxes else []:
        tally.add_ok(volume.rows, volume.warnings, volume.orientation)
    return [
        f"{counted(one.boxes, 'box')}, such as {one.id}: {one.message}"
        if one.boxes
        else one.message
        for one in tally.warnings(but=WarningKind.NEEDLESS_SEED if seed_orders else None)
    ]
