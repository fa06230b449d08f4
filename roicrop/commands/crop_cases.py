"""What an nnU-Net data set must say of the scans: their channels, and their patients."""

from contextlib import suppress
from functools import cache

import numpy as np

from roicrop.cutting.air import looks_like_ct, with_judged_slices
from roicrop.cutting.blocks import read_slabs
from roicrop.errors import VolumeError
from roicrop.geometry.arrays import Ints
from roicrop.options.image_options import MASK, Normalize
from roicrop.planning.checks import some_groups
from roicrop.planning.images import Image, chosen_channels
from roicrop.planning.matching import Group
from roicrop.planning.more_rows.patients import group_column, patients_of
from roicrop.planning.plan import Plan
from roicrop.runtime.faults import Note, WarningKind
from roicrop.store.writer import DataSet

_ONE_PATIENT = Note(
    "all the cases are of one patient, so any split has that patient on both sides",
    WarningKind.FOLDS,
)


def survey_cases(plan: Plan) -> tuple[DataSet, list[Note]]:
    """Also returns warnings."""
    groups = {group.source.name: group for group in plan.matches.groups}

    @cache
    def channel_names(volume: str) -> list[str]:
        """Each volume is asked, since a data set may mix modalities in one channel."""
        with suppress(VolumeError):  # it has changed since its patches were cut
            images = _channel_images(plan, groups[volume])
            return [name for image in images for name in _names_of(image)]
        return []

    count = _usual_channel_count(plan)
    patients, notes = (None, []) if plan.options.more.folds else _patient_numbers(plan)
    return DataSet(count, channel_names, patients), notes


def _patient_numbers(plan: Plan) -> tuple[Ints, list[Note]]:
    """Number each row's patient, so that no identity tag reaches the journal."""
    patients = patients_of(plan, group_column(plan.table, None))
    names, numbers = np.unique(np.strings.lower(patients.names), return_inverse=True)
    is_one = len(names) == 1 and len(numbers) > 1
    return numbers, patients.notes + ([_ONE_PATIENT] if is_one else [])


def _channel_images(plan: Plan, group: Group) -> list[Image]:
    """The mask is left unopened, since contours are slow to read."""
    pairs = zip(plan.options.images, plan.sources_of(group), strict=True)
    opened = [(o, s, plan.inputs.catalogs[o.name].open(s)) for o, s in pairs if o.name != MASK]
    return [Image(o, s, v, chosen_channels(s, v.header, o.channel)) for o, s, v in opened]


def _usual_channel_count(plan: Plan) -> int:
    """Return what most of a few volumes have, or 0. Every shard tries the same ones."""
    counts = []
    for group in some_groups(plan):
        with suppress(VolumeError):
            counts.append(sum(len(image.channels) for image in _channel_images(plan, group)))
    return max(counts, key=counts.count, default=0)


def _names_of(image: Image) -> list[str]:
    """nnU-Net normalizes by these names: CT in its own way, noNorm not at all, others by zscore."""
    count, modality = len(image.channels), image.volume.header.modality
    if image.options.normalize is not Normalize.NONE:
        return ["noNorm"] * count
    if modality:
        return [modality] * count
    header, name = image.volume.header, image.options.name
    slabs = read_slabs(image, with_judged_slices([], header), verify=False)
    return [
        "CT" if looks_like_ct(slabs, header, n) else f"{name}_{n}" if count > 1 else name
        for n in range(count)
    ]
