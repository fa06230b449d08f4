"""dataset.json and splits_final.json, which tell nnU-Net what a finished folder holds."""

import json
import zlib
from collections import Counter
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from roicrop.errors import OutputError, reason
from roicrop.records import disk
from roicrop.records.journal import Case, Entry, cell
from roicrop.records.manifest import FOLD
from roicrop.records.nnunet_files import DATASET, ENDING, IN_RECORD, SPLITS, SPLITS_IN_RECORD
from roicrop.records.run_record import RECORD, read_record, recorded_names

# nnU-Net's preprocessing keeps labels as int16.
MAX_LABEL = 32767
# The normalization that suits any modality, and the name of a channel that mixes several.
ZSCORE = "zscore"
# As many as nnU-Net makes by itself.
_USUAL_FOLDS = 5


def describe(out: Path, columns: list[str], rows: Iterable[Entry]) -> list[str]:
    """Write the two files, and return the names of those that the folder has now."""
    cases: dict[str, Case] = {}
    folds: dict[str, int] = {}
    for entry in rows:
        if "case" in entry:
            cases[cell(entry, "id")] = entry["case"]
            if FOLD in columns:
                folds[cell(entry, "id")] = int(cell(entry, FOLD, columns))
    if not cases:
        return []

    record = read_record(out)
    kinds = {tuple(case["channels"]) for case in cases.values()}
    channels = [names[0] if len(set(names)) == 1 else ZSCORE for names in zip(*kinds, strict=False)]
    highest = max(case["highest_label"] for case in cases.values())
    dataset = {
        "channel_names": {str(number): name for number, name in enumerate(channels)},
        "labels": consecutive_labels(recorded_names(out), highest),
        "numTraining": len(cases),
        "file_ending": ENDING,
    }
    _put(out, DATASET, _with_edits(out / DATASET, dataset, record.get(IN_RECORD, {})))
    record[IN_RECORD], path = dataset, out / SPLITS
    if folds:
        _put_splits(out, folds, record["options"]["folds"])
    elif path.exists() and zlib.crc32(path.read_bytes()) != record.get(SPLITS_IN_RECORD):
        pass  # the user has written or edited it
    elif dealt := _dealt_by_patient(cases, _folds_in(path)):
        _put_splits(out, dealt, max(dealt.values()) + 1)
        record[SPLITS_IN_RECORD] = zlib.crc32(path.read_bytes())
    else:
        record.pop(SPLITS_IN_RECORD, None)
    _put(out, RECORD, record)
    return [DATASET, SPLITS] if folds or SPLITS_IN_RECORD in record else [DATASET]


def _dealt_by_patient(cases: dict[str, Case], earlier: dict[str, int]) -> dict[str, int]:
    """Return each case's fold; or none, if nnU-Net's own random split keeps patients together.

    A patient keeps the fold that it had `earlier`, and each new one goes to the smallest.
    """
    patients = {case: own["patient"] for case, own in cases.items() if "patient" in own}
    numbers = sorted(set(patients.values()))
    if len(numbers) < 2 or (len(numbers) == len(cases) and not earlier):
        return {}
    count = min(_USUAL_FOLDS, len(numbers))
    fold_of = {patients[case]: fold for case, fold in earlier.items() if case in patients}
    sizes = Counter(fold_of.values())
    for number in (number for number in numbers if number not in fold_of):
        fold_of[number] = min(range(count), key=sizes.__getitem__)
        sizes[fold_of[number]] += 1
    return {case: fold_of[number] for case, number in patients.items()}


def _folds_in(path: Path) -> dict[str, int]:
    splits = json.loads(path.read_bytes()) if path.exists() else []
    return {case: fold for fold, split in enumerate(splits) for case in split["val"]}


def _put_splits(out: Path, folds: dict[str, int], count: int) -> None:
    splits = [
        {
            "train": [case for case, own in folds.items() if own != fold],
            "val": [case for case, own in folds.items() if own == fold],
        }
        for fold in range(count)
    ]
    _put(out, SPLITS, splits)


def consecutive_labels(names: dict[str, int], highest_found: int) -> dict[str, int]:
    """Give one name to each number from 0 to the highest that is found or named."""
    by_number = {number: name for name, number in reversed(names.items()) if number <= MAX_LABEL}
    highest = max([highest_found, *by_number])
    labels = {"background": 0}
    for number in range(1, highest + 1):
        name = by_number.get(number, f"label_{number}")
        # nnU-Net leaves the label "ignore" out of its loss, and wants that to be the last.
        while name in labels or (name == "ignore" and number < highest):
            name = f"{name}_{number}"
        labels[name] = number
    return labels


def _with_edits(path: Path, ours: dict[str, Any], earlier: dict[str, Any]) -> dict[str, Any]:
    """Keep what the user has changed or added, but for the keys that this run changes."""
    try:
        edited: dict[str, Any] = ours | json.loads(path.read_bytes())
    except FileNotFoundError:
        return ours
    except (OSError, ValueError, TypeError, RecursionError) as error:
        raise OutputError(
            f"{path} cannot be read as a JSON object: {reason(error)}.",
            "Mend it or remove it, and run the same command again.",
        ) from error
    return edited | {key: value for key, value in ours.items() if value != earlier.get(key)}


def _put(out: Path, name: str, content: object) -> None:
    with disk.whole_file(out / name, disk.scratch_path(out)) as path:
        path.write_text(json.dumps(content, indent=2) + "\n")
