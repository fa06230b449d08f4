"""One run of `crop`, or one shard of it, from its options to its summary."""

import time
from collections.abc import Hashable, Iterator
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

from roicrop.commands.crop_volumes import Cutting, is_only_thread
from roicrop.commands.resume import check_resumable, prepare_folder, split_kept_and_pending
from roicrop.commands.resume.keys import plan_digest
from roicrop.commands.resume.work import Work
from roicrop.commands.summary import Log, Summary
from roicrop.commands.summary import Progress as Progress
from roicrop.cutting.cut_volumes import choose_backend
from roicrop.errors import OptionError
from roicrop.files.run import bytes_fetched
from roicrop.files.urls import is_url
from roicrop.files.walk import every_file_under, expand
from roicrop.kernels.backend import Backend
from roicrop.kernels.device import named_backend
from roicrop.names import counted
from roicrop.options.declaration import PathText
from roicrop.options.settings import Options
from roicrop.planning.for_store import manifest_rows, mask_names
from roicrop.planning.opening import open_plan
from roicrop.planning.plan import Plan
from roicrop.records.disk import EDITED, LABELS, STATE, output_path
from roicrop.records.journal import Journal, Start
from roicrop.records.lease import Lease
from roicrop.records.run_record import each_input, run_record, with_recorded_direction
from roicrop.runtime.schedule import chunks
from roicrop.store.earlier import Finished, outdated_text
from roicrop.store.folder import check_folder, claim, may_replace, put_inputs, put_labels
from roicrop.store.formats import output_format
from roicrop.store.merge import finish
from roicrop.store.writer import DataSet, Run, Settled, Writer
from roicrop.taking.arguments import Arguments
from roicrop.tally import Notice, Tally


def no_progress(done: int, total: int) -> None:
    pass


def no_log(line: str) -> None:
    pass


def crop_with_progress(
    arguments: Arguments,
    out: PathText,
    overwrite: bool,
    shard: str | None,
    progress: Progress,
    *,
    log: Log = no_log,
    may_fork: bool = False,
) -> Summary:
    """`may_fork` says that no other thread holds a lock that the run needs."""
    if overwrite and shard is not None:
        raise OptionError(
            "--overwrite with --shard would have the shards erase each other's patches.",
            "Choose another folder, or remove the old one first.",
        )
    options = arguments.options()
    folder = output_path(out)
    return run_crop(
        options,
        folder,
        shard=(0, 1) if shard is None else _take_shard(shard, options, folder),
        overwrite=overwrite,
        progress=progress,
        log=log,
        may_fork=may_fork,
    )


def _take_shard(shard: str, options: Options, out: Path) -> tuple[int, int]:
    from roicrop.commands.cluster.shards import parse_shard, take_shard

    if parse_shard(shard)[1] > 1:  # taking a shard may write there
        check_output(options, out, overwrite=False, sharded=True)
    return take_shard(shard, out)


def run_crop(
    options: Options,
    out: Path,
    *,
    shard: tuple[int, int] = (0, 1),
    overwrite: bool = False,
    progress: Progress = no_progress,
    log: Log = no_log,
    may_fork: bool = False,
) -> Summary:
    began, may_fork = time.perf_counter(), may_fork or is_only_thread()
    (index, count), fetched_before = shard, bytes_fetched()
    options = check_output(options, out, overwrite=overwrite, sharded=count > 1)
    with open_plan(options, out=out, shared=out / STATE if count > 1 else None) as plan:
        names = plan.label_names
        record = run_record(plan.options, out, names.as_dict() if names else None)
        groups = plan.matches.groups
        if count > 1:
            from roicrop.commands.cluster.shards import split

            groups = split(plan, count)[index]
        named = backend_named_by(options)
        # Rows that need no volume are the first shard's.
        settled = plan.matches.settled_outcomes() if index == 0 else iter(())
        total = len(plan.matches.settled_rows()) if index == 0 else 0
        total += sum(len(group.rows) for group in groups)
        tally = Tally(plan)
        results = _Results(tally, total, progress, log)

        with claim(out, record, shard, overwrite=overwrite) as lease:
            resumable = check_resumable(out, plan, record)
            work = split_kept_and_pending(resumable, groups, first_shard=index == 0)
            log(_first_line(shard, total, len(groups), work))
            saved = prepare_folder(out, plan, work, lease)
            lease.check()
            put_inputs(out, record)
            hints = put_labels(out, mask_names(plan))
            with _open_journal(out, plan, start_of(plan, record, shard), lease) as journal:
                if adopted := work.earlier.unjournaled_files:
                    journal.intend(adopted)
                backend, planned = (named, {}) if named else choose_backend(plan, work.pending)
                survey = partial(_survey_cases, plan, tally)
                run = Run(out, plan.options, manifest_rows(plan), index, backend, survey)
                writer = output_format(options.format).writer(run, journal, work)
                for outcomes in chunks(settled):
                    results.add(writer.settle(writer.deliver(outcomes)))
                results.keep(writer, work)
                results.held += writer.hold(work.of_absent_inputs)
                results.cut(Cutting(plan, work, backend, planned, writer), may_fork=may_fork)
                if work.doubtful:  # those rows have been compared, and some are still to write
                    rest = work.after_comparing(plan, results.put_off)
                    saved += prepare_folder(out, plan, rest, lease)
                    writer.go_on_with(rest)
                    results.keep(writer, rest)
                    results.cut(Cutting(plan, rest, backend, {}, writer), may_fork=may_fork)
                journal.end()
            if count == 1:
                finish(out, lease, journal.path)
        of_resume = list(_resume_warnings(out, work, saved, results.held))
        if 2 * tally.counts["failed"] > total:
            from roicrop.diagnosis.fitting import hints_for

            hints += hints_for(plan, groups)

    return Summary(
        out=str(out),
        ok=tally.counts["ok"],
        skipped=tally.counts["skipped"],
        failed=tally.counts["failed"],
        resumed=results.resumed,
        filtered=plan.matches.filtered,
        volumes=len(tally.counted.volumes),
        seconds=round(time.perf_counter() - began, 3),
        bytes_fetched=bytes_fetched() - fetched_before,
        device=backend.name,
        reading=plan.table.how_read.summary,
        failures=tally.failures(),
        warnings=[
            *map(Notice, [*of_resume, *backend.warnings]),
            *tally.warnings(),
            *map(Notice, hints),
        ],
        cut_again=dict(tally.counted.cut_again.most_common()),
        taken=options.taken.listed(),
    )


class _Results:
    """Gathers what the writer hands back, and tells the user how far the run has come."""

    def __init__(self, tally: Tally, total: int, progress: Progress, log: Log) -> None:
        self._tally, self._total, self._progress, self._log = tally, total, progress, log
        self._logged: set[Hashable] = set()
        self.resumed = 0
        self.put_off: dict[int, str] = {}
        self.held: list[Finished] = []

    def add(self, settled: Settled) -> None:
        for outcome in settled.outcomes:
            self._tally.add(outcome)
        self.held += settled.held
        self._log_first_failures(self._tally.counted.failures.by_kind)

    def keep(self, writer: Writer, work: Work) -> None:
        for rows in chunks(work.kept):
            self.add(kept := writer.keep(rows))
            self.resumed += sum(outcome.status == "ok" for outcome in kept.outcomes)

    def cut(self, cutting: Cutting, *, may_fork: bool) -> None:
        self._progress(done := self._tally.counts.total(), self._total)
        with closing(cutting.run(self._tally, may_fork=may_fork)) as steps:
            for step in steps:
                self.put_off |= step.put_off
                self.held += step.held
                self._log_first_failures(step.failures)
                self._progress(done := done + step.rows, self._total)

    def _log_first_failures(self, kinds: dict[Hashable, Notice]) -> None:
        for kind, notice in kinds.items():
            if kind not in self._logged:
                self._logged.add(kind)
                self._log(f"First failure of its kind: {notice.where}: {notice.message}")


def _survey_cases(plan: Plan, tally: Tally) -> DataSet:
    from roicrop.commands.crop_cases import survey_cases

    data_set, notes = survey_cases(plan)
    tally.add_notes(notes)
    return data_set


def _open_journal(out: Path, plan: Plan, start: Start, lease: Lease) -> Journal:
    if not plan.options.all_boxes:
        return Journal(out, start, lease)
    from roicrop.planning.given_boxes.all_boxes import PatchBoxRows

    boxes = PatchBoxRows(plan)
    return Journal(out, start | {"box_columns": boxes.columns}, lease, boxes.add_to)


def _first_line(shard: tuple[int, int], rows: int, volumes: int, work: Work) -> str:
    start = f"Shard {shard[0]}/{shard[1]}" if shard[1] > 1 else "Starting"
    line = f"{start}: {counted(rows, 'row')} in {counted(volumes, 'volume')}"
    if done := len(work.kept) + len(work.waiting):
        line += f"; {done:,} already there"
    if work.doubtful:
        line += f"; {len(work.doubtful):,} to compare with what is there"
    return line + "."


def _resume_warnings(
    out: Path, work: Work, saved: list[str], held: list[Finished]
) -> Iterator[str]:
    if work.outdated:
        yield outdated_text(work.outdated, "this run cut")
    if saved:
        yield (
            f"rows that were cut again or dropped had {counted(len(saved), 'edited file')}, such "
            f"as {saved[0]}. Copies are in {out / EDITED}"
        )
    if held:
        yield (
            f"the files of {counted(len(held), 'earlier patch')}, such as {held[0].id}, were kept "
            "but are not in the manifest, since a scan, mask or image is absent or unreadable. Run "
            "again when it is back, or pass --overwrite to remove them"
        )


def check_output(options: Options, out: Path, *, overwrite: bool, sharded: bool = False) -> Options:
    """Refuse an output folder before any slow work. Return the options that resume its run."""
    record = run_record(options, out)
    for name, path in each_input(record["inputs"]):
        # A run takes its numbers from an earlier labels.json, and then leaves that file as it is.
        if (name, Path(path).name) != ("label_names", LABELS) and _is_written_by_the_run(path, out):
            raise OptionError(
                f"{path} is part of the run in {out}, which this run would replace.",
                "Choose another output folder.",
            )
    replaces = may_replace(out, overwrite=overwrite, sharded=sharded)
    check_folder(out, record, overwrite=replaces)
    return options if replaces else with_recorded_direction(options, out)


def _is_written_by_the_run(given: str, out: Path) -> bool:
    """Whether an input is one of the run's files, or a folder or pattern of nothing else."""
    if not out.exists() or is_url(given):
        return False
    from roicrop.records.written_files import written_files

    out, files = out.resolve(), set[Path]()
    for root in (path.resolve() for path, _ in expand(given)):
        if out not in root.parents:
            return False
        files.update(every_file_under(root) if root.is_dir() else [root])
    return bool(files) and {f.relative_to(out).as_posix() for f in files} <= written_files(out)


def start_of(plan: Plan, record: dict[str, Any], shard: tuple[int, int]) -> Start:
    columns = manifest_rows(plan).columns
    digest = plan_digest(plan, record, columns)
    return Start(
        shard=shard[0], shards=shard[1], rows=len(plan.table), plan=digest, columns=columns
    )


def backend_named_by(options: Options) -> Backend | None:
    return named_backend(options.device, batch_size=options.batch_size)
