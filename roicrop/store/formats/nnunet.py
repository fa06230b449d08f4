"""An nnU-Net data set: each patch is a case, with a file for each channel and one of labels."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roicrop.names import counted
from roicrop.outcomes import Outcome
from roicrop.records import nnunet_files
from roicrop.records.journal import Case, Entry
from roicrop.runtime.faults import Fault
from roicrop.store.formats import nii_gz
from roicrop.store.nnunet_dataset import MAX_LABEL, ZSCORE, describe
from roicrop.store.writer import FileWriter, Settled


class NnunetWriter(FileWriter):
    """Fails the rows for which nnU-Net would refuse the whole data set."""

    def _begin(self) -> None:
        data_set = self._run.survey()
        self._channel_count, self._channel_names = data_set.channel_count, data_set.channel_names
        self._patients = data_set.patients
        has_folds = bool(self._run.options.more.folds)
        # Without --folds, a split that the user has put there is theirs.
        may_split = has_folds or not (self._out / nnunet_files.SPLITS).exists()
        self._announce([nnunet_files.DATASET, *[nnunet_files.SPLITS] * may_split])

    def _renewed(self, entry: Entry) -> Entry:
        if "case" in entry and self._patients is not None:
            entry["case"]["patient"] = int(self._patients[entry["index"]])
        return entry

    def keep(self, rows: list[int]) -> Settled:
        """A case that has not changed can cease to fit, if the others have gained a channel."""
        kept = self._work.kept
        counts = {row: len(files) - 1 for row in rows if (files := kept[row].files)}
        odd = {row: text for row, count in counts.items() if (text := self._odd_channels(count))}
        failed = [Outcome(row, "failed", Fault(text)) for row, text in odd.items()]
        self._write(failed)
        held = self.hold([kept[row] for row in odd if self._edit_notes(kept[row].files)])
        fitting = super().keep([row for row in rows if row not in odd])
        return Settled([*fitting.outcomes, *failed], {}, held)

    def _odd_channels(self, count: int) -> str:
        if self._channel_count in (0, count):
            return ""
        return (
            f"It has {counted(count, 'channel')}, and other volumes have {self._channel_count}. "
            "nnU-Net needs the same in every case: add what is missing, or pick one with --channel."
        )

    def _why_unfit(self, outcome: Outcome) -> str:
        patch, mask = outcome.arrays_czyx["patch"], outcome.arrays_czyx["mask"]
        if len(mask) > 1:
            return f"Its mask has {len(mask)} channels. Pick one for nnU-Net with --channel mask=N."
        if not 0 <= (label := int(mask.min() if mask.min() < 0 else mask.max())) <= MAX_LABEL:
            return (
                f"Its mask holds the label {label}, and nnU-Net takes 0 to {MAX_LABEL}. "
                "Renumber it, or leave it out with --mask-labels."
            )
        if np.isnan(patch).any():
            return "It holds NaN, which nnU-Net refuses. Replace NaN in the scan."
        return self._odd_channels(len(patch))

    def _split_into_files(self, outcome: Outcome) -> None:
        if arrays := outcome.arrays_czyx:
            first, *others = arrays["patch"][:, None]
            arrays |= {"patch": first} | {str(n): other for n, other in enumerate(others, 1)}
            outcome.time_steps.clear()

    def _paths(self, outcome: Outcome) -> dict[str, str]:
        if not outcome.arrays_czyx:
            return {}
        case = self._rows.ids[outcome.index]
        channels = [column for column in outcome.arrays_czyx if column != "mask"]
        paths = {column: nnunet_files.image_file(case, n) for n, column in enumerate(channels)}
        return paths | {"mask": nnunet_files.label_file(case)}

    def _entry(self, outcome: Outcome, paths: dict[str, str]) -> Entry:
        entry = super()._entry(outcome, paths)
        if arrays := outcome.arrays_czyx:
            names = self._channel_names(self._rows.volumes[outcome.index])
            channels = names or [ZSCORE] * (len(arrays) - 1)
            entry["case"] = Case(channels=channels, highest_label=int(arrays["mask"].max()))
        return self._renewed(entry)


def _load(out: Path, cell: str) -> NDArray[Any]:
    names = nnunet_files.files_behind(out, cell)
    return np.concatenate([nii_gz.FORMAT.load(out, name) for name in names])


FORMAT = replace(
    nii_gz.FORMAT,
    load=_load,
    writer_type=NnunetWriter,
    describe=describe,
    read_by_folder=True,
    file_for_each_channel=True,
)
