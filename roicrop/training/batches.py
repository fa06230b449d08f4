"""From a pass's draws to its batches."""

from collections import deque
from collections.abc import Callable, Generator, Iterator
from contextlib import closing
from typing import Any, NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from roicrop.geometry.arrays import Floats, Ints
from roicrop.geometry.axes import LPS_TO_RAS
from roicrop.options.image_options import MASK
from roicrop.planning.frames import Frames
from roicrop.planning.patches import patch_to_world
from roicrop.training.batch_rows import RowMaker
from roicrop.training.boxes import Boxes
from roicrop.training.held import Device, StartCutting
from roicrop.training.holder import Held


class Draws(NamedTuple):
    """The part of a pass that comes from one group of volumes."""

    held: Held
    boxes: Ints
    copy_numbers: Ints


class _Piece(NamedTuple):
    """A batch, or the part of one that a group of volumes gives."""

    boxes: Ints
    frames: Frames
    patch_to_world: Floats
    fills: list[float | None]
    tensors: Callable[[], dict[str, Tensor]]


class Batches:
    """Cuts draws on a device, and puts together all that a batch holds."""

    def __init__(
        self, boxes: Boxes, labels: NDArray[Any] | None, batch_size: int, device: Device[Any]
    ) -> None:
        self._boxes, self._labels, self._batch_size = boxes, labels, batch_size
        self._device, self._rows = device, RowMaker(boxes)

    def of(self, draws: Iterator[Draws]) -> Generator[dict[str, Any], None, None]:
        pieces: list[_Piece] = []
        with closing(self._pieces(draws)) as finished:
            for piece in finished:
                pieces.append(piece)
                if sum(len(one.boxes) for one in pieces) == self._batch_size:
                    batch, pieces = self._batch(pieces), []
                    yield batch
        if pieces:
            yield self._batch(pieces)

    def _pieces(self, draws: Iterator[Draws]) -> Generator[_Piece, None, None]:
        """Yield finished pieces, none of which runs past a batch's end, or holds any voxels."""
        done, size = 0, self._batch_size
        with self._device.working() as start_cutting:
            for held, boxes, numbers in draws:
                started: deque[_Piece] = deque()
                ends = [0, *range(size - done % size, len(boxes), size), len(boxes)]
                for some in map(slice, ends, ends[1:]) if len(boxes) else ():
                    started.append(self._start(start_cutting, held, boxes[some], numbers[some]))
                    if len(started) > self._device.batches_ahead(size):
                        yield _finished(started.popleft())
                while started:
                    yield _finished(started.popleft())
                done += len(boxes)
                del held  # or its voxels would stay while the next are read

    def _start(
        self, start_cutting: StartCutting[Any], held: Held, boxes: Ints, numbers: Ints
    ) -> _Piece:
        frames = self._boxes.draw(boxes, numbers, held.regions)
        to_world, options = patch_to_world(frames), self._boxes.options
        images = [image.cuts(boxes, to_world, frames.flat, options) for image in held.images]
        fills = [channels[0].fill for channels in images[0].channels]
        return _Piece(boxes, frames, to_world, fills, start_cutting(images))

    def _batch(self, pieces: list[_Piece]) -> dict[str, Any]:
        parts, options = [piece.tensors() for piece in pieces], self._boxes.options
        batch: dict[str, Any] = parts[0]
        if len(parts) > 1:
            batch = {column: torch.cat([part[column] for part in parts]) for column in batch}
        stacked = [image.column for image in options.images if image.name != MASK]
        if options.stack and len(stacked) > 1:
            batch["patch"] = torch.cat([batch["patch"], *map(batch.pop, stacked[1:])], dim=1)

        boxes = np.concatenate([piece.boxes for piece in pieces])
        to_world = np.concatenate([piece.patch_to_world for piece in pieces])
        frames = Frames.joined([piece.frames for piece in pieces])
        row = self._rows.of(boxes, frames, [fill for piece in pieces for fill in piece.fills])
        batch |= {
            "affine_ras": self._device.send(LPS_TO_RAS @ to_world),
            "id": row["id"],
            "row": row,
        }
        if self._labels is not None:
            batch["label"] = self._device.send(self._labels[boxes])
        return batch


def _finished(piece: _Piece) -> _Piece:
    tensors = piece.tensors()
    return piece._replace(tensors=lambda: tensors)
