"""`--device auto`: whether the sampling that is left repays a GPU's start."""

from roicrop.kernels.backend import Backend, CpuBackend
from roicrop.kernels.device import gpu_if_it_works
from roicrop.kernels.gpu import libcuda
from roicrop.planning.matching import Group
from roicrop.planning.plan import Plan
from roicrop.planning.volume_plan import VolumePlan
from roicrop.runtime.machine import usable_cores


def choose_backend(plan: Plan, groups: list[Group]) -> tuple[Backend, dict[Group, VolumePlan]]:
    """`groups` hold the rows that are still to cut. The same rows always give the same choice.

    Also returns the volumes that were planned for the estimate.
    """
    if not groups or not libcuda.is_installed():
        return CpuBackend(), {}
    from roicrop.cutting.device_cost import estimate_cost
    from roicrop.kernels import costs

    cost, planned = estimate_cost(plan, groups)
    if costs.gpu_saves_time(cost, min(plan.options.jobs, usable_cores())):
        return gpu_if_it_works(batch_size=plan.options.batch_size), planned
    return CpuBackend(), planned
