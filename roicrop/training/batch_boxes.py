"""Under `all_boxes`, the boxes in the patches of a sampler's batch."""

from collections.abc import Callable
from itertools import pairwise
from typing import Any

import numpy as np

from roicrop.geometry.arrays import Floats, Ints
from roicrop.planning.given_boxes.all_boxes import AllBoxes
from roicrop.training.box_labels import BoxLabels
from roicrop.training.boxes import Boxes
from roicrop.training.held import BatchCutter

# Gives the lists of a batch for some of the patches that were planned together.
BoxLists = Callable[[slice], dict[str, list[Any]]]


class BatchBoxes:
    """Knows every box of the sampler's volumes, also those whose patches other ranks give."""

    def __init__(self, boxes: Boxes, labels: BoxLabels) -> None:
        self._boxes, self._all = boxes, AllBoxes(boxes.plan)
        names = [volume.group.source.name for volume in boxes.volumes]
        placed = np.concatenate([self._all.of_volume(name).rows for name in names])
        self._labels = None
        if labels.label:
            # A box's label is that of the first row that was made from it.
            given, firsts = np.unique(boxes.plan.matches.as_given()[1], return_index=True)
            own = labels.label.of(firsts[np.searchsorted(given, placed)], labels.boxes)
            self._labels = np.zeros(len(self._all.given.table), own.dtype)
            self._labels[placed] = own

    def within(self, boxes: Ints, patch_to_world: Floats, device: BatchCutter[Any]) -> BoxLists:
        """`boxes` are those that the patches are copies of."""
        size = self._boxes.frames.size[boxes]
        found = self._all.within(self._boxes.rows[boxes], patch_to_world, size)
        starts, ids = found.starts(len(boxes)), self._all.given.matches.ids[found.box].tolist()
        senders = {
            "boxes": device.sending(found.corners.astype(np.float32)),
            "box_covered": device.sending(found.covered.astype(np.float32)),
        }
        if self._labels is not None:
            senders["box_labels"] = device.sending(self._labels[found.box])

        def lists(patches: slice) -> dict[str, list[Any]]:
            edges = starts[patches.start : patches.stop + 1]
            counts, pairs = np.diff(edges).tolist(), slice(edges[0], edges[-1])
            tensors = {
                name: list(send(pairs).split_with_sizes(counts)) for name, send in senders.items()
            }
            return {**tensors, "box_ids": [ids[start:end] for start, end in pairwise(edges)]}

        return lists
