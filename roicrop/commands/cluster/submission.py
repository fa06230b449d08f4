"""A sharded run: checking its inputs, and running the shards that it still needs."""

from collections import defaultdict
from dataclasses import dataclass
from functools import partial
from pathlib import Path

from roicrop.commands.cluster.shards import MAX_SHARDS, split
from roicrop.commands.cluster.slurm import Cluster, Resources
from roicrop.commands.crop import Progress, check_output, run_crop, start_of
from roicrop.commands.resume import check_resumable, split_kept_and_pending
from roicrop.commands.resume.work import Work
from roicrop.commands.status import Status, status_of
from roicrop.commands.summary import Log
from roicrop.errors import OptionError, VolumeError
from roicrop.files.urls import has_secret
from roicrop.options.declaration import PathText
from roicrop.options.parsers import whole
from roicrop.options.settings import Options
from roicrop.planning.checks import some_groups
from roicrop.planning.matching import Group
from roicrop.planning.opening import open_plan
from roicrop.planning.plan import Plan
from roicrop.planning.volume_plan import plan_volume
from roicrop.records.disk import output_path
from roicrop.records.journal import read_attempts
from roicrop.records.run_record import run_record
from roicrop.runtime.schedule import Unreadable, each
from roicrop.store.earlier import outdated_text
from roicrop.store.folder import put_record
from roicrop.store.merge import merge
from roicrop.taking.arguments import Arguments


@dataclass(frozen=True)
class Needs:
    """What a submission still has to run, and what it found in the inputs."""

    shards: list[int]
    merge: bool
    boxes: int
    volumes: int
    reading: str
    warnings: list[str]


class Submission:
    """A sharded run, its inputs checked. Without `resources`, the shards run in this process."""

    def __init__(
        self,
        arguments: Arguments,
        out: PathText,
        shards: int,
        resources: Resources | None,
    ) -> None:
        self._count = whole("shards", shards, 1, MAX_SHARDS)
        self._out = output_path(out)
        self._arguments, self._options = arguments, arguments.options()
        if resources and any(map(has_secret, self._options.given_paths)):
            raise OptionError(
                "A URL has a password or a query, which the jobs could get only from a file.",
                "List such URLs in a text file that only you can read, and give that. Or put the "
                "password in ~/.netrc.",
            )
        self._cluster = resources and Cluster(self._out, resources)
        self.needs = _what_is_needed(self._options, self._out, self._count)

    def start(self) -> dict[str, str]:
        """Queue what is needed, and return the new jobs by shard."""
        if not (self._cluster and self.needs.merge):
            return {}
        # From now on the folder refuses other options, even while every shard is in the queue.
        put_record(self._out, run_record(self._options, self._out))
        return self._cluster.submit(self._arguments, self.needs.shards, self._count)

    def finish(self, progress: Progress, log: Log) -> Status:
        """Wait for the cluster, or else do the work."""
        if self._cluster:
            self._cluster.wait(lambda: progress(self._rows_done(), self.needs.boxes))
        elif self.needs.merge:
            before = 0

            def in_all(done: int, _: int) -> None:
                progress(before + done, self.needs.boxes)

            for index in self.needs.shards:
                shard = (index, self._count)
                summary = run_crop(self._options, self._out, shard=shard, progress=in_all, log=log)
                before += summary.ok + summary.skipped + summary.failed
            merge(self._out)
        return status_of(self._out)

    def _rows_done(self) -> int:
        attempts = read_attempts(self._out)
        return self.needs.boxes - attempts.statuses()["missing"] if attempts else 0


def _what_is_needed(options: Options, out: Path, count: int) -> Needs:
    """Raise whatever would stop every shard. Writes nothing."""
    options = check_output(options, out, overwrite=False, sharded=True)
    with open_plan(options, out=out) as plan:
        record = run_record(plan.options, out)
        warnings = [*plan.warnings, *_try_some_volumes(plan), *plan.inputs.cache_warnings]
        shards = split(plan, count)
        resumable = check_resumable(out, plan, record)
        work = split_kept_and_pending(resumable, plan.matches.groups, read_files=False)
        digest = start_of(plan, record, (0, count))["plan"]

    if work.outdated:
        warnings.append(outdated_text(work.outdated, "the shards will cut"))
    pending = {group.source for group in work.pending}
    attempts = read_attempts(out)
    unfinished = set(range(count))
    if attempts and attempts.newest.start["plan"] == digest:
        if attempts.is_merged:
            unfinished = set()
        elif attempts.count == count:
            unfinished = set(attempts.unfinished())
    needed = [
        index
        for index, groups in enumerate(shards)
        if index in unfinished or any(group.source in pending for group in groups)
    ]
    if needed:
        needed = sorted({*needed, *_sharing_files(shards, work)})
    merge = bool(needed) or not (attempts and attempts.is_merged)
    return Needs(
        needed,
        merge,
        len(plan.table),
        len(plan.matches.groups),
        plan.table.how_read.summary,
        warnings,
    )


def _sharing_files(shards: list[list[Group]], work: Work) -> set[int]:
    """Return the shards that have rows in one tar with another's. They can only run together."""
    users = defaultdict(set)
    earlier = work.kept | work.doubtful | work.waiting
    for index, groups in enumerate(shards):
        for row in (row for group in groups for row in group.rows.tolist() if row in earlier):
            if earlier[row].sharing > 1:
                users[min(earlier[row].files)].add(index)
    return {index for several in users.values() if len(several) > 1 for index in several}


def _try_some_volumes(plan: Plan) -> list[str]:
    faults = [
        fault for row in plan.matches.settled_rows().tolist() if (fault := plan.table.fault[row])
    ]
    warnings = [f"{len(faults):,} rows will fail; the first: {faults[0]}"] if faults else []
    for found in each(some_groups(plan), partial(plan_volume, plan), jobs=1):
        if isinstance(found, Unreadable):
            faults.append(str(found.error))
            continue
        _, planned = found
        if len(planned.rows):
            return warnings
        faults += [fault.message for fault in planned.faults.values()]
    if faults:
        raise VolumeError(
            f"No box that was tried can be cut, so nothing was submitted: {faults[-1]}",
            "Run `roicrop check` with the same arguments to see them all.",
        )
    return warnings
