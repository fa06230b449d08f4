"""From a pass's draws to its batches."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from functools import reduce
from itertools import pairwise
from typing import Any, NamedTuple

import torch
from numpy.typing import NDArray
from torch import Tensor

from roicrop.geometry.arrays import Ints
from roicrop.geometry.axes import LPS_TO_RAS
from roicrop.planning.patches import patch_to_world
from roicrop.training.batch_boxes import BatchBoxes, BoxLists
from roicrop.training.batch_rows import DrawnPatches, RowMaker
from roicrop.training.boxes import Boxes
from roicrop.training.held import BatchCutter, PlanCutting
from roicrop.training.holder import HeldVolumes


class Turns(NamedTuple):
    """The part of a pass that comes from one group of volumes."""

    held: HeldVolumes
    boxes: Ints
    copy_numbers: Ints


class _BatchPiece(NamedTuple):
    """A batch, or the part of one that a group of volumes gives."""

    drawn: DrawnPatches
    rows: slice  # of those drawn
    tensors: Callable[[], dict[str, Tensor]]
    extras: dict[str, Callable[[slice], Tensor]]  # the affines and labels of all those drawn
    box_lists: BoxLists | None


class Batches:
    """Cuts draws on a device, and puts together all that a batch holds."""

    def __init__(
        self,
        boxes: Boxes,
        labels: NDArray[Any] | None,
        all_boxes: BatchBoxes | None,
        batch_size: int,
        device: BatchCutter[Any],
    ) -> None:
        self._boxes, self._labels, self._batch_size = boxes, labels, batch_size
        self._device, self._rows, self._all_boxes = device, RowMaker(boxes), all_boxes

    def of(self, draws: Iterator[Turns]) -> Generator[dict[str, Any], None, None]:
        pieces: list[_BatchPiece] = []
        count = 0
        with closing(self._pieces(draws)) as finished:
            for piece in finished:
                pieces.append(piece)
                count += piece.rows.stop - piece.rows.start
                if count == self._batch_size:
                    batch, pieces, count = self._batch(pieces), [], 0
                    yield batch
        if pieces:
            yield self._batch(pieces)

    def _pieces(self, draws: Iterator[Turns]) -> Generator[_BatchPiece, None, None]:
        """Yield finished pieces, none of which runs past a batch's end, or holds any voxels."""
        done, ahead = 0, self._device.batches_ahead(self._batch_size)
        with self._device.working() as plan:
            for group in draws:
                started: deque[_BatchPiece] = deque()
                for piece in self._started(plan, group, done):
                    started.append(piece)
                    if len(started) > ahead:
                        yield _finished(started.popleft())
                while started:
                    yield _finished(started.popleft())
                done += len(group.boxes)
                del group  # or its voxels would stay while the next are read

    def _started(self, plan: PlanCutting[Any], group: Turns, done: int) -> Iterator[_BatchPiece]:
        """Plan many pieces at once, but start each only when it is asked for."""
        held, boxes, numbers = group
        size, options = self._batch_size, self._boxes.options
        edges = [0, *range(size - done % size, len(boxes), size), len(boxes)] if len(boxes) else []
        at_once = self._device.batches_at_once(self._boxes.channels, size)
        for n in range(0, len(edges) - 1, at_once):
            first, *later = edges[n : n + at_once + 1]
            own, ends = boxes[first : later[-1]], [edge - first for edge in later]
            copies = numbers[first : later[-1]]
            frames = self._boxes.draw(own, copies, held.regions, held.within)
            to_world = patch_to_world(frames)
            images = [image.for_patches(own, frames, to_world, options) for image in held.images]
            fills = [block.fills[0] for block in images[0].cuts.blocks]
            drawn = self._rows.drawn(own, copies, frames, fills)
            lists = self._all_boxes.within(own, to_world, self._device) if self._all_boxes else None
            extras = {"affine_ras": self._device.sending(LPS_TO_RAS @ to_world)}
            if self._labels is not None:
                extras["label"] = self._device.sending(self._labels[own])
            start = plan(images, ends)
            for number, rows in enumerate(pairwise([0, *ends])):
                yield _BatchPiece(drawn, slice(*rows), start(number), extras, lists)

    def _batch(self, pieces: list[_BatchPiece]) -> dict[str, Any]:
        parts = [
            piece.tensors() | {name: send(piece.rows) for name, send in piece.extras.items()}
            for piece in pieces
        ]
        batch: dict[str, Any] = parts[0]
        if len(parts) > 1:
            batch = {column: _joined([part[column] for part in parts]) for column in batch}
        for piece in pieces:
            for name, own in piece.box_lists(piece.rows).items() if piece.box_lists else ():
                batch.setdefault(name, []).extend(own)
        row = self._rows.of([(piece.drawn, piece.rows) for piece in pieces])
        batch["id"], batch["row"] = row["id"], row
        return batch


def _finished(piece: _BatchPiece) -> _BatchPiece:
    tensors = piece.tensors()
    return piece._replace(tensors=lambda: tensors)


def _joined(parts: list[Tensor]) -> Tensor:
    """Like `torch.cat`, but parts of one type take copies, and no launch on a GPU."""
    lengths = [len(part) for part in parts]
    dtype = reduce(torch.promote_types, (part.dtype for part in parts))
    whole = parts[0].new_empty((sum(lengths), *parts[0].shape[1:]), dtype=dtype)
    for place, part in zip(whole.split(lengths), parts, strict=True):  # type: ignore[no-untyped-call]
        place.copy_(part)
    return whole
