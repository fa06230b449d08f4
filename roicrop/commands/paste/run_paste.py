"""`paste`: predictions for a run's patches, back on each volume's own grid."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, lru_cache
from pathlib import Path

import numpy as np

from roicrop.commands.crop import Progress, no_progress
from roicrop.commands.paste.assembly import Assembly, Method, chosen_rule, method_for
from roicrop.commands.paste.destination import Destination, GivenNames, destination_for
from roicrop.commands.paste.predictions import (
    Predicted,
    Prediction,
    find_predictions,
    read_prediction,
)
from roicrop.commands.paste.result import Pasted
from roicrop.commands.paste.row_numbers import read_numbers
from roicrop.commands.paste.rules import ByMean, default_rule
from roicrop.commands.paste.scans import TargetScan
from roicrop.errors import OutputError, VolumeError
from roicrop.files.run import begin
from roicrop.files.walk import from_record
from roicrop.geometry.axes import RAS_TO_LPS
from roicrop.geometry.grid import Grid
from roicrop.options.inputs import InMemory
from roicrop.options.parsers import whole
from roicrop.records.manifest import MANIFEST, iter_manifest
from roicrop.records.run_record import read_record
from roicrop.runtime.machine import usable_cores
from roicrop.runtime.schedule import Unreadable, each
from roicrop.runtime.workers import Workers
from roicrop.store.user_files import refuse_to_replace, refuse_to_replace_inputs
from roicrop.volumes.discovery.catalog import Catalog, VolumeReading
from roicrop.volumes.source import Source


def run_paste(
    out: Path,
    predictions: Path,
    folder: Path | None,
    *,
    combine: str | None = None,
    label_from: str | None = None,
    argmax: bool = False,
    format: str | None = None,
    label_names: GivenNames | None = None,
    ending: str = "",
    volumes: str | InMemory | None = None,
    jobs: str | int | None = None,
    overwrite: bool = False,
    progress: Progress = no_progress,
) -> Pasted:
    """`volumes` is where the run's volumes are now, if they have moved."""
    combined = chosen_rule(combine, label_from, argmax=argmax)
    threads = usable_cores() if jobs is None else whole("jobs", jobs, 1, 4096)
    record = read_record(out)
    destination = destination_for(folder, format, label_names, out)
    if volumes is None and record["inputs"].get("volumes") == str(InMemory("volumes", None)):
        raise VolumeError(
            f"The patches in {out} were cut from images in memory, whose grids it does not keep.",
            "Give the same images as volumes=, or their files with --volumes.",
        )
    ids, patches = read_patches(out)
    found = find_predictions(predictions, ids, ending)
    result, wanted = Pasted(), {}
    for volume, own in patches.items():
        for name in own:
            if name not in found:
                result.miss(name)
        if predicted := {name: grid for name, grid in own.items() if name in found}:
            wanted[volume] = predicted
    if not wanted:
        example = next((name for own in patches.values() for name in own), "<id>")
        raise OutputError(
            f"{predictions} holds no prediction for a patch of {out}.",
            f"Name each after its patch's id, as in {example}{ending or '.nii.gz'}. "
            "NIfTI, NRRD, MetaImage, PNG, npy and tars of npy are read.",
        )
    numbers = None
    if label_from is not None:
        predicted_ids = {name for own in wanted.values() for name in own}
        numbers, faults = read_numbers(out / MANIFEST, label_from, predicted_ids)
        for name, fault in faults.items():
            result.fail([name], fault)
        wanted = {
            volume: numbered
            for volume, own in wanted.items()
            if (numbered := {name: grid for name, grid in own.items() if name in numbers})
        }
    paths = [path for volume in wanted for path in destination.paths(volume)]
    files = sorted({one.path for own in found.values() for one in own})
    refuse_to_replace_inputs(paths, record["inputs"])
    refuse_to_replace_inputs(paths, {"volumes": volumes, "predictions": files})
    refuse_to_replace(paths, overwrite=overwrite)

    with Workers(threads) as workers:
        begin()
        try:
            catalog = Catalog(
                volumes or from_record(record["inputs"].get("volumes")),
                workers,
                VolumeReading.recorded(record["options"]),
            )
        except VolumeError as error:
            if isinstance(volumes, InMemory):
                raise
            raise VolumeError(error.message, "Say where the volumes are with --volumes.") from error
        grids = {name: grid for own in wanted.values() for name, grid in own.items()}

        @lru_cache(maxsize=1)  # the first mostly settles the default rule, and is then pasted
        def read(name: str) -> Predicted:
            return _read_only_one(found[name], grids[name], workers)

        if combined is None and numbers is None:
            combined = default_rule(_each_readable(grids, read))

        def method(grid: Grid, own: Iterable[Grid]) -> Method:
            rule = combined or ByMean
            return method_for(grid, own, rule, numbers=numbers, argmax=argmax, threads=threads)

        paster = _Paster(catalog, read, result, method, destination)
        for done, opened in enumerate(each(wanted, paster.scan, jobs=1), 1):
            if isinstance(opened, Unreadable):
                result.fail(list(wanted[opened.item]), opened.error)
            else:
                volume, scan = opened
                paster.paste(scan, wanted[volume])
            progress(done, len(wanted))
    return result


def _each_readable(names: Iterable[str], read: Callable[[str], Predicted]) -> Iterator[Predicted]:
    """Pass over the faulty predictions, which fail when their turn comes to be pasted."""
    for name in names:
        with suppress(VolumeError):
            yield read(name)


def _read_only_one(files: list[Prediction], patch: Grid, workers: Workers) -> Predicted:
    prediction, *others = files
    if others:
        raise VolumeError(
            f"Both {prediction} and {others[0]} could be its prediction.",
            "Give a folder that holds only one, or pick by the name's end with --ending.",
        )
    return read_prediction(prediction, patch, workers)


def read_patches(out: Path) -> tuple[list[str], dict[str, dict[str, Grid]]]:
    """Return all the manifest's ids, and by volume and id the grids of the patches."""
    ids: list[str] = []
    patches: dict[str, dict[str, Grid]] = defaultdict(dict)
    for row in iter_manifest(out / MANIFEST):
        ids.append(row["id"])
        if row["status"] != "ok":
            continue
        try:
            to_world = RAS_TO_LPS @ np.array(row["affine_ras"].split(), float).reshape(4, 4)
            center = np.array([row[f"center_{axis}"] for axis in "lps"], float)
            # The centre lies half way from the first voxel to the last, which gives the size.
            size = 2 * np.linalg.solve(to_world[:3, :3], center - to_world[:3, 3]) + 1
            if not (np.abs(size - np.rint(size)) < 0.25).all() or size.min() < 0.5:
                raise ValueError
            width, height, depth = map(round, size.tolist())
            patches[row["volume"]][row["id"]] = Grid((width, height, depth), to_world)
        except (KeyError, ValueError) as error:
            raise OutputError(
                f"{out / MANIFEST}: the centre and affine of {row['id']} describe no patch.",
                "Run the crop command again; it writes the manifest anew.",
            ) from error
    return ids, patches


@dataclass(eq=False)
class _Paster:
    """Pastes one volume's predictions at a time, and adds what happens to `result`."""

    catalog: Catalog
    read: Callable[[str], Predicted]  # by the patch's id
    result: Pasted
    method: Callable[[Grid, Iterable[Grid]], Method]  # from a volume's grid, and its patches'
    destination: Destination

    def paste(self, scan: TargetScan, patches: dict[str, Grid]) -> None:
        assembly = Assembly(self.method(scan.header.grid, patches.values()), self.result)
        taken, pasted_before = [], self.result.pasted
        for name, patch in patches.items():
            try:
                assembly.add(name, self.read(name), patch)
                taken.append(name)
            except VolumeError as error:
                self.result.fail([name], error)
        try:
            self.destination.put(scan, assembly)
        except VolumeError as error:
            self.result.pasted = pasted_before
            self.result.fail(taken, error)

    @cached_property
    def _by_name(self) -> dict[str, Source]:
        return {source.name: source for source in self.catalog.sources(each_series=True)}

    def scan(self, volume: str) -> TargetScan:
        source = None
        # Looking a name up opens no header, but it may find another volume that answers to it.
        with suppress(VolumeError):
            source = self.catalog.resolve(volume)
        if source is None or source.name != volume:
            source = self._by_name.get(volume)
        if source is None:
            raise VolumeError(
                f"No volume named {volume!r} is in {self.catalog.volumes}.",
                "Say where the volumes are with --volumes.",
            )
        scan = TargetScan.of(volume, self.catalog.open(source))
        self.destination.format.check(scan)
        return scan
