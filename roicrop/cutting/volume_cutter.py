"""From one volume's plan to its rows' outcomes: reading what they need, and cutting batches."""

from itertools import compress
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.typing import NDArray

from roicrop.cutting.cutter import Finished, LoadedImage, cut_scans
from roicrop.cutting.footprint import measured_images
from roicrop.cutting.intensities import Scalings
from roicrop.geometry.arrays import Ints
from roicrop.kernels.backend import Backend
from roicrop.options.settings import Options
from roicrop.outcomes import Outcome, Placement
from roicrop.planning.images import Image, Mask
from roicrop.planning.patches import Patches
from roicrop.planning.sampling import Sampling, plan_sampling
from roicrop.planning.volume_plan import VolumePlan
from roicrop.runtime.faults import FaultKind

if TYPE_CHECKING:
    from roicrop.cutting.mask_cutter import MaskCutter


class VolumeCutter:
    """A volume in memory. Threads may cut from it at once.

    Unless its `scalings` are given, an image under `--stats volume` is read whole to take them.
    """

    def __init__(
        self, plan: VolumePlan, options: Options, backend: Backend, scalings: Scalings | None = None
    ) -> None:
        if scalings is None and measured_images(plan):
            from roicrop.cutting.whole_volume import hold_and_take_scalings

            plan, scalings = hold_and_take_scalings(plan, options)
        self._plan, self._options = plan, options
        self._mask: MaskCutter | None = None
        self._scans: list[LoadedImage] = []
        for image in plan.images if len(plan.rows) else []:
            if isinstance(image, Mask):
                from roicrop.cutting import mask_cutter

                self._mask = mask_cutter.MaskCutter(image, options, backend)
            else:
                own = scalings.get(image.options.name) if scalings else None
                self._scans.append(LoadedImage.read(image, backend, options.verify, own))

    def cut(self, rows: Ints, threads: int, *, skip_empty: bool = False) -> list[Outcome]:
        plan = self._plan
        outcomes = {
            row: Outcome(row, "failed", plan.faults[row])
            if row in plan.faults
            else Outcome(row, "ok")
            for row in rows.tolist()
        }
        ok = [outcome for outcome in outcomes.values() if outcome.status == "ok"]
        places = np.searchsorted(plan.rows, [outcome.index for outcome in ok])

        # The masks come first, since they can decide which patches are wanted, and their values.
        masks: list[Finished] = []
        if self._mask and ok:
            patches = plan.patches.take(places)
            masks = self._mask.cut(plan.rows[places], patches, threads)
            empty = self._mask.faults(plan.rows[places], patches, masks, skip_empty=skip_empty)
            for row, fault in empty.items():
                outcomes[row].status = "skipped" if fault.kind is FaultKind.EMPTY_MASK else "failed"
                outcomes[row].fault = fault
            wanted = [outcome.status == "ok" for outcome in ok]
            ok, masks = list(compress(ok, wanted)), list(compress(masks, wanted))
            places = places[wanted]
        if ok:
            self._fill_in(ok, places, masks, threads)
        return list(outcomes.values())

    def _fill_in(
        self, ok: list[Outcome], places: Ints, masks: list[Finished], threads: int
    ) -> None:
        """Give the outcomes their arrays and warnings. `places` are theirs in the plan."""
        plan, patches = self._plan, self._plan.patches.take(places)
        for note, applies in plan.warnings.items():
            for n in np.flatnonzero(applies[places]).tolist():
                ok[n].notes.append(note.message)

        samplings = [
            plan_sampling(
                patches, scan.volume.header.grid, scan.options.interp, self._options.patch.samples
            )
            for scan in plan.scans
        ]
        cuts = [scan.cuts(patches, own) for scan, own in zip(self._scans, samplings, strict=True)]
        for n, outcome in enumerate(ok):
            outcome.placement = _placement(patches, samplings[0], n, cuts[0].blocks[n].fills[0])
            outcome.orientation = plan.orientation

        scans = cut_scans(cuts, [labels for labels, _ in masks], threads)
        results = dict(zip(plan.scans, scans, strict=True))
        for image in plan.images:
            prefix = "" if image is plan.main else f"{image.label}: "
            for n, (array, notes) in enumerate(results.get(image, masks)):
                _add_channels(ok[n], image, array)
                ok[n].notes += [prefix + note for note in notes]


def _add_channels(outcome: Outcome, image: Image, array: NDArray[Any]) -> None:
    """Add an image's channels to its column. Several images in one column are no time series."""
    arrays, column = outcome.arrays_czyx, image.options.column
    if column in arrays:
        arrays[column] = np.concatenate([arrays[column], array])
        outcome.time_steps.pop(column, None)
        return
    arrays[column] = array
    if len(array) > 1 and (time_step := image.volume.header.time_step):
        outcome.time_steps[column] = time_step


def _placement(patches: Patches, sampling: Sampling, n: int, fill: float | None) -> Placement:
    return Placement(
        patches.patch_to_world[n],
        patches.size[n],
        float(sampling.inside[n]),
        float(patches.covered[n]),
        patches.box_in_patch[n],
        fill,
    )
