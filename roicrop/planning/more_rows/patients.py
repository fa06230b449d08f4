"""Each row's patient, as far as the run can tell, and the fold that a hash of it gives."""

import re
from collections.abc import Iterable
from contextlib import suppress
from typing import NamedTuple

import numpy as np

from roicrop.boxes.box_table import TEXT, BoxTable, Texts, blank_texts
from roicrop.errors import OptionError, VolumeError
from roicrop.files import as_unpacked
from roicrop.files.walk import from_record
from roicrop.names import counted, holds_number, safe_name
from roicrop.options.column_roles import plain_name
from roicrop.planning.given_boxes.claims import rows_by_volume
from roicrop.planning.plan import Plan
from roicrop.planning.randomness.draws import keys_of
from roicrop.runtime.faults import Note, WarningKind
from roicrop.volumes.discovery.catalog import Catalog
from roicrop.volumes.discovery.channel_files import ChannelFiles
from roicrop.volumes.discovery.own_output import EarlierPatch, EarlierPatches
from roicrop.volumes.formats.file_source import FileSource
from roicrop.volumes.formats.volume_formats import stem
from roicrop.volumes.source import Source

_PATIENT_COLUMNS = ("patientid", "patient", "subjectid", "subject", "participantid", "participant")
_NUMBER = re.compile(r"\d\d+")


class GroupColumn(NamedTuple):
    """A column that gives the groups: one that is carried, or else the table's `key` or `id`."""

    name: str
    carried: bool

    def cells(self, table: BoxTable) -> Texts:
        cells: Texts = table.carried[self.name] if self.carried else getattr(table, self.name)
        return np.strings.strip(cells)


def group_column(table: BoxTable, wanted: str | None) -> GroupColumn | None:
    """Return the column that `--group` names, or without it the table's column of patients."""
    if wanted is None:
        found = _first_of(_PATIENT_COLUMNS, table.carried)
        return GroupColumn(found, carried=True) if found else None
    columns = {name: GroupColumn(name, carried=True) for name in table.carried}
    for role, field in (("volume", "key"), ("id", "id")):
        if role in table.how_read.columns:
            for name in (table.how_read.columns[role], role):
                columns.setdefault(name, GroupColumn(field, carried=False))
    named = {own for name, own in columns.items() if name == wanted} or {
        own for name, own in columns.items() if plain_name(name) == plain_name(wanted)
    }
    if len(named) != 1:
        raise OptionError(
            f"BOXES has {len(named) or 'no'} columns named {wanted!r}, which --group asks for.",
            f"Give one of: {', '.join(map(repr, list(columns)[:30]))}."
            if columns
            else "Leave --group out, to go by the DICOM patient or the volume.",
        )
    return named.pop()


def _first_of(wanted: Iterable[str], columns: Iterable[str]) -> str:
    by_plain_name = {plain_name(name): name for name in reversed(list(columns))}
    return next((by_plain_name[name] for name in wanted if name in by_plain_name), "")


class Patients(NamedTuple):
    """Each row's group, and what the groups go by, in words."""

    names: Texts
    basis: str
    notes: list[Note]


def patients_of(plan: Plan, column: GroupColumn | None) -> Patients:
    own, bases = plan.matches.volume_names.copy(), blank_texts(len(plan.table))
    of_volumes = _VolumePatients(plan.inputs.volumes)
    for source, rows in rows_by_volume(plan.matches, plan.inputs.volumes).items():
        own[rows], bases[rows] = of_volumes.patient_of(source)
    notes = []
    if column is not None:
        title = plan.options.more.group or column.name
        cells = _filled_in(plan, column, own, of_volumes)
        if blank := int((cells == "").sum()):
            notes.append(
                Note(
                    f"the column {title!r} is empty in {counted(blank, 'row')}; their folds go by "
                    "their DICOM patient, or else their volume",
                    WarningKind.FOLDS,
                )
            )
        own = np.where(cells == "", own, cells)
        bases = np.where(cells == "", bases, f"the column {title!r}")
    return Patients(own, " or ".join(sorted(set(bases.tolist()) - {""})) or "the volume", notes)


def _filled_in(plan: Plan, column: GroupColumn, own: Texts, of_volumes: "_VolumePatients") -> Texts:
    """An empty cell takes that of the same patient's other rows, filtered ones too."""
    cells = column.cells(plan.table)
    blank = np.flatnonzero(cells == "")
    if not len(blank) or column.name == "id":
        return cells
    everything = plan.matches.unfiltered or plan.matches
    all_cells, known = column.cells(everything.table), dict[str, str]()
    for source, rows in rows_by_volume(everything, plan.inputs.volumes).items():
        if first := min(set(all_cells[rows].tolist()) - {""}, default=""):
            patient = of_volumes.patient_of(source)[0]
            known[patient] = min(first, known.get(patient, first))
    cells[blank] = [known.get(patient, "") for patient in own[blank].tolist()]
    return cells


class _VolumePatients:
    """Finds what stands for a volume's patient, and what that is. No other volume changes it."""

    def __init__(self, catalog: Catalog) -> None:
        self._workers, self._earlier = catalog.workers, EarlierPatches()
        self._scans: dict[str, Catalog | None] = {}

    def patient_of(self, source: Source) -> tuple[str, str]:
        patch = self._earlier.find(source.paths[0]) if source.paths else None
        if patch is None:
            return _patient_of_scan(source)
        return self._of_patch(patch), "the scan that each patch was cut from"

    def _of_patch(self, patch: EarlierPatch) -> str:
        """Return what the earlier run's folds went by, or would have."""
        group = patch.record["options"].get("group")
        column = _first_of([plain_name(group)] if group else _PATIENT_COLUMNS, patch.row)
        if cell := patch.row.get(column, "").strip():
            return cell
        # A manifest holds no PatientID, so that takes the scan itself, if it is still there.
        volumes = from_record(patch.record["inputs"].get("volumes"))
        with suppress(VolumeError):
            if volumes not in self._scans:
                self._scans[volumes] = None
                self._scans[volumes] = Catalog(volumes, self._workers)
            if scans := self._scans[volumes]:
                return _patient_of_scan(scans.resolve(patch.row["volume"]))[0]
        return patch.row["volume"]


def _patient_of_scan(source: Source) -> tuple[str, str]:
    with suppress(VolumeError, OSError):  # its rows fail when it is opened
        if (series := source.dicom_series()) and series.patient_id.strip():
            return series.patient_id.strip(), "the DICOM PatientID"
    if source.pattern_id:
        return safe_name(stem(source.pattern_id)), "the pattern's {id}"
    return _lasting_name(source), "the volume"


def _lasting_name(source: Source) -> str:
    """Return a name for its patient that stays the same when a namesake is added to the run.

    `site1/case_07` is told apart by its own number, while `case_07/t2` needs its folder.
    """
    if not isinstance(source, FileSource):
        return source.name
    path, root = as_unpacked(source.path), as_unpacked(source.root)
    alone = stem(path.name)
    if isinstance(source, ChannelFiles):
        alone = alone.rpartition("_")[0]
    folders = path.relative_to(root).parts[:-1] if path.is_relative_to(root) else ()
    whole = "_".join(dict.fromkeys([*folders, alone]))
    adds_no_number = set(_NUMBER.findall(whole)) <= set(_NUMBER.findall(alone))
    return safe_name(alone if holds_number(alone) and adds_no_number else whole)


def folds_of(patients: Texts, count: int) -> tuple[Texts, list[Note]]:
    """Return each row's fold, and warnings.

    The seed plays no part: new copies must not bring a patient from one fold into another.
    """
    names: dict[str, int] = {}
    owner = np.fromiter((names.setdefault(name, len(names)) for name in patients), np.int64)
    folds = keys_of((name.casefold() for name in names), 0) % np.uint64(count)
    used, groups = len(np.unique(folds)), counted(len(names), "group")
    text = f"only {used:,} of the {count:,} folds got a row, from {groups}"
    return folds.astype(TEXT)[owner], [Note(text, WarningKind.FOLDS)] if used < count else []
