import pytest

from roicrop.kernels import cpu, reference


def _cpu_build(name, monkeypatch):
    monkeypatch.setenv("ROICROP_ISA", name)
    return cpu.sample


@pytest.fixture(params=cpu.instruction_sets())
def compiled(request, monkeypatch):
    """`sample(slab, batch)` on each build of the compiled kernels that this processor runs."""
    return _cpu_build(request.param, monkeypatch)


@pytest.fixture(params=["reference", *cpu.instruction_sets()])
def sample(request, monkeypatch):
    """`sample(slab, batch)` on the reference, and on each compiled build."""
    if request.param == "reference":
        return reference.sample
    return _cpu_build(request.param, monkeypatch)
