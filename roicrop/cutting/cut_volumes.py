"""Cutting a plan's volumes: choosing the device, and going over them on the shared walk."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple, TypeVar

from roicrop.cutting.footprint import (
    RowBatch,
    batch_bytes,
    batches_of,
    in_parts,
    slices_bytes,
    with_whole_images,
)
from roicrop.cutting.intensities import Scalings
from roicrop.cutting.volume_cutter import VolumeCutter
from roicrop.errors import VolumeError
from roicrop.geometry.arrays import Ints
from roicrop.kernels.backend import Backend, CpuBackend
from roicrop.kernels.gpu import libcuda
from roicrop.outcomes import Outcome
from roicrop.planning.matching import Group
from roicrop.planning.plan import Plan
from roicrop.planning.volume_plan import VolumePlan, plan_volume
from roicrop.runtime.machine import usable_cores
from roicrop.runtime.schedule import BatchTask, Part, Unreadable, chunks, walk

Result = TypeVar("Result")

# A batch of several rows takes at most this share of the memory, so that several can run at once.
_BATCH_SHARE = 1 / 8


class Share(NamedTuple):
    """What one of several processes may use. It declines a volume that does not fit."""

    jobs: int
    memory_bytes: int
    decline: Callable[[Group], None]


def choose_backend(plan: Plan, groups: list[Group]) -> tuple[Backend, dict[Group, VolumePlan]]:
    """For `--device auto`: take a GPU if the rows of `groups` repay its start.

    The same rows always give the same choice. Also returns the volumes that were planned for it.
    """
    if not groups or not libcuda.is_installed():
        return CpuBackend(), {}
    from roicrop.cutting.device_cost import estimate_cost
    from roicrop.kernels import costs
    from roicrop.kernels.fallback import gpu_if_it_works

    cost, planned = estimate_cost(plan, groups)
    if costs.gpu_saves_time(cost, min(plan.options.jobs, usable_cores())):
        return gpu_if_it_works(batch_size=plan.options.batch_size), planned
    return CpuBackend(), planned


def cut_volumes(
    plan: Plan,
    groups: Iterable[Group],
    backend: Backend,
    planned: dict[Group, VolumePlan],
    deliver: Callable[[list[Outcome]], Result],
    *,
    ordered: bool,
    share: Share | None = None,
    announce: Callable[[VolumePlan], None] | None = None,
) -> Generator[Result, None, None]:
    """Yield what `deliver`, which may run on any thread, returns for each batch of outcomes.

    `planned` holds the volumes whose plans are made already, and is emptied. `announce` is given
    each volume's plan before any of its patches is cut.
    """
    options = replace(plan.options, jobs=share.jobs) if share else plan.options

    def cut(cutter: VolumeCutter, rows: Ints, threads: int) -> Result:
        return deliver(cutter.cut(rows, threads, skip_empty=options.skip_empty))

    def fail(outcomes: list[Outcome], threads: int) -> Result:
        return deliver(outcomes)

    def load(
        part: VolumePlan, batches: list[RowBatch], scalings: Callable[[], Scalings] | None
    ) -> list[BatchTask[Result]]:
        try:
            cutter = VolumeCutter(part, options, backend, scalings() if scalings else None)
        except VolumeError as error:
            failed = plan.outcomes_of(Unreadable(part.group, error))
            return [BatchTask(partial(fail, some)) for some in chunks(failed)]
        return [BatchTask(partial(cut, cutter, rows), needed) for rows, needed in batches]

    def open_(group: Group, room_bytes: int) -> list[Part[Result]]:
        volume = planned.pop(group, None) or plan_volume(plan, group)
        if announce:
            announce(volume)
        for_batch = int(room_bytes * _BATCH_SHARE)
        voxels = int(volume.patches.size.prod(axis=1).max(initial=0))
        for_slices = room_bytes - max(for_batch, batch_bytes(volume, voxels, voxels))

        def part_of(
            some: VolumePlan, memory_bytes: int, scalings: Callable[[], Scalings] | None
        ) -> Part[Result]:
            batches = batches_of(some, options, backend, for_batch)
            largest = max(batch.memory_bytes for batch in batches)
            return Part(partial(load, some, batches, scalings), memory_bytes, largest)

        whole_bytes = slices_bytes(with_whole_images(volume))
        if whole_bytes <= for_slices:
            return [part_of(volume, whole_bytes, None)]
        if share:
            share.decline(group)
            return []

        from roicrop.cutting.whole_volume import take_scalings

        parts = in_parts(volume, for_slices, options.patch.samples, ordered=ordered)
        sizes = list(map(slices_bytes, parts))
        if whole_bytes > slices_bytes(volume):
            sizes[0] = max(for_slices, *sizes)
        # The first part takes the volume's statistics before it reads its own slices.
        scalings = cache(partial(take_scalings, volume, options, sizes[0]))
        return [part_of(some, size, scalings) for some, size in zip(parts, sizes, strict=True)]

    memory_bytes = share.memory_bytes if share else None
    results = walk(groups, open_, jobs=options.jobs, ordered=ordered, memory_bytes=memory_bytes)
    with closing(results):
        for result in results:
            if isinstance(result, Unreadable):
                yield from map(deliver, chunks(plan.outcomes_of(result)))
            else:
                yield result
            del result  # or its patches would stay while the next are cut
