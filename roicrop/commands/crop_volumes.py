"""Cutting and writing a run's volumes: on threads, and in a long run also in several processes."""

import heapq
import sys
import threading
from collections.abc import Generator, Hashable, Iterable, Iterator
from contextlib import closing
from functools import partial
from itertools import islice
from typing import NamedTuple

from roicrop.commands.resume.work import Work
from roicrop.cutting.cut_volumes import Share, cut_volumes
from roicrop.files.run import bytes_fetched, count_fetched
from roicrop.frozen import frozen
from roicrop.kernels.backend import Backend, CpuBackend
from roicrop.planning.matching import Group
from roicrop.planning.plan import Plan
from roicrop.planning.volume_plan import VolumePlan
from roicrop.runtime.machine import usable_memory_bytes
from roicrop.runtime.memory import resident_bytes
from roicrop.store.earlier import Finished
from roicrop.store.writer import Writer
from roicrop.tally import Counted, Notice, Tally

# A run with fewer rows and fewer volumes than these is over before processes would pay. A
# folder of DICOM counts as two volumes, since reading its headers holds the GIL.
LONG_RUN_ROWS = 1024
LONG_RUN_VOLUMES = 16
# A volume stays in one process, so some may end before others. That may cost this share of time.
_MOST_WAITING = 0.15
# What each process must have beside the plan.
_LEAST_ROOM_BYTES = 512 << 20


def is_only_thread() -> bool:
    """Whether a fork is safe. The child would never see another thread's lock freed."""
    return threading.active_count() == 1


def process_count(rows: list[int], jobs: int, *, most: int) -> int:
    """Return the most processes among which volumes of so many rows divide evenly."""
    if_even = sum(rows) / jobs
    for count in range(min(jobs, len(rows), most), 1, -1):
        # When each process will be free, and its threads. The first that is takes the next volume.
        free = sorted((0.0, _jobs_of(number, count, jobs)) for number in range(count))
        for volume in rows:
            time, threads = free[0]
            heapq.heapreplace(free, (time + volume / threads, threads))
        if max(free)[0] <= (1 + _MOST_WAITING) * if_even:
            return count
    return 1


def _jobs_of(number: int, count: int, jobs: int) -> int:
    return jobs // count + (number < jobs % count)


class Step(NamedTuple):
    """A batch that is done: its rows, and the kinds of failure that are new to its process."""

    rows: int
    failures: dict[Hashable, Notice]
    put_off: dict[int, str]  # these two are the writer's
    held: list[Finished]


@frozen
class _Report:
    """A forked process's last message, after its steps."""

    counted: Counted
    bytes_fetched: int
    too_large: list[int]  # the numbers of the volumes that need more than its share of memory


@frozen
class Cutting:
    """One attempt's work. `planned` holds the volumes whose plans are made already."""

    plan: Plan
    work: Work
    backend: Backend
    planned: dict[Group, VolumePlan]
    writer: Writer

    def run(self, tally: Tally, *, may_fork: bool) -> Generator[Step, None, None]:
        """Cut the pending rows, and count them in `tally`, but for those that are put off."""
        groups = self.work.pending
        if may_fork and (count := self._processes()) > 1:
            groups = yield from self._in_processes(count, tally)
        yield from self._on_threads(groups, tally)

    def _processes(self) -> int:
        options, rows = self.plan.options, [len(group.rows) for group in self.work.pending]
        folders = sum(group.source.is_folder for group in self.work.pending[:LONG_RUN_VOLUMES])
        if sum(rows) < LONG_RUN_ROWS and len(rows) + folders < LONG_RUN_VOLUMES:
            return 1
        # Neither a GPU's context nor macOS's libraries outlive a fork, and a pool's own workers
        # may start no others. Only the main thread can handle the signals.
        if sys.platform != "linux" or not isinstance(self.backend, CpuBackend):
            return 1
        from multiprocessing import current_process

        if current_process().daemon or threading.current_thread() is not threading.main_thread():
            return 1
        by_memory = usable_memory_bytes() // (resident_bytes() + _LEAST_ROOM_BYTES) - 1
        return process_count(rows, options.jobs, most=by_memory)

    def _in_processes(self, count: int, tally: Tally) -> Generator[Step, None, list[Group]]:
        """Return the volumes that are left, since each needs more memory than a process has."""
        from roicrop.runtime.forks import in_forks

        self.plan.inputs.volumes.workers.rest()
        memory_bytes = (usable_memory_bytes() - resident_bytes()) // count
        job = partial(self._one_process, count, memory_bytes)
        too_large = []
        with closing(in_forks(count, self.work.pending, job)) as messages:
            for message in messages:
                if isinstance(message, Step):
                    yield message
                    continue
                tally.add_all(message.counted)
                count_fetched(message.bytes_fetched)
                too_large += message.too_large
        return [self.work.pending[number] for number in sorted(too_large)]

    def _one_process(
        self, count: int, memory_bytes: int, number: int, groups: Iterator[Group]
    ) -> Generator[Step | _Report, None, None]:
        jobs = _jobs_of(number, count, self.plan.options.jobs)
        tally = Tally(self.plan)
        too_large: list[Group] = []
        fetched_before = bytes_fetched()
        with self.plan.inputs.volumes.workers as workers:
            workers.rest(at_most=jobs)
            yield from self._on_threads(groups, tally, Share(jobs, memory_bytes, too_large.append))
        numbers = {group: n for n, group in enumerate(self.work.pending)}
        yield _Report(
            tally.for_another_process(),
            bytes_fetched() - fetched_before,
            [numbers[group] for group in too_large],
        )

    def _on_threads(
        self, groups: Iterable[Group], tally: Tally, share: Share | None = None
    ) -> Iterator[Step]:
        batches = cut_volumes(
            self.plan,
            map(self.work.with_keys, groups),
            self.backend,
            self.planned,
            self.writer.deliver,
            ordered=False,
            share=share,
        )
        failures = tally.counted.failures.by_kind
        try:
            with closing(batches):
                for delivered in batches:
                    outcomes, put_off, held = self.writer.settle(delivered)
                    known = len(failures)
                    for outcome in outcomes:
                        tally.add(outcome)
                        if outcome.status == "ok" and (
                            why := self.writer.reasons.get(outcome.index)
                        ):
                            tally.counted.cut_again[why] += 1
                    new = dict(islice(failures.items(), known, None))
                    yield Step(len(outcomes) + len(put_off), new, put_off, held)
            self.writer.flush()
        finally:
            self.writer.abandon()
