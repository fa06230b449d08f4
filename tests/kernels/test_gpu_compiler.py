"""NVRTC itself, which needs no GPU, and the cache of its binaries."""

import os
import re
from concurrent.futures import ThreadPoolExecutor

import pytest

from roicrop.kernels.gpu import compiler
from roicrop.kernels.gpu.errors import GpuError
from tests.kernels.host import builds
from tests.kernels.host.fixtures import needs_nvrtc

pytestmark = needs_nvrtc


@pytest.mark.parametrize("architecture", ["sm_75", "sm_80", "sm_90", "sm_100", "sm_120"])
def test_every_kernel_compiles_without_spills_or_warnings(architecture):
    builds.folder()
    with ThreadPoolExecutor(os.cpu_count()) as pool:
        results = list(pool.map(lambda p: builds.compiled(p, architecture), compiler.PROGRAMS))
    for result in results:
        spills = re.findall(r"(\d+) bytes spill stores, (\d+) bytes spill loads", result.log)
        assert len(spills) >= len(builds.parameter_sizes(result.ptx)) > 0
        assert set(spills) == {("0", "0")}, result.log
        assert "warning" not in result.log, result.log


@pytest.fixture
def program(tmp_path, monkeypatch):
    """A small program with a header, and an empty cache."""
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    monkeypatch.setattr(compiler, "SOURCES", tmp_path)
    (tmp_path / "value.h").write_text("#define VALUE 1\n")
    (tmp_path / "set.cu").write_text(
        '#include "value.h"\nextern "C" __global__ void set(ROICROP_STORED* to) { *to = VALUE; }\n'
    )
    return compiler.Program(tmp_path / "set.cu", "float")


def cached_files():
    return list(compiler.cache_folder().iterdir())


def test_a_second_use_needs_no_compile(program, monkeypatch, tmp_path):
    cubin = compiler.binary(program, "sm_80")
    monkeypatch.delattr(compiler, "compile_program")
    assert compiler.binary(program, "sm_80") == cubin
    assert cached_files()[0].is_relative_to(tmp_path / "cache" / "roicrop")


def test_all_that_shapes_a_binary_is_in_its_key(program, monkeypatch):
    cubins = {compiler.binary(program, "sm_80"), compiler.binary(program, "sm_90")}
    cubins.add(compiler.binary(compiler.Program(program.source, "short"), "sm_80"))
    program.source.with_name("value.h").write_text("#define VALUE 2\n")
    cubins.add(compiler.binary(program, "sm_80"))
    program.source.write_text(program.source.read_text().replace("= VALUE", "= -VALUE"))
    cubins.add(compiler.binary(program, "sm_80"))
    assert len(cubins) == 5
    monkeypatch.setattr(compiler, "version", lambda: "99.0")
    compiler.binary(program, "sm_80")
    assert len(cached_files()) == 6


@pytest.mark.parametrize(
    "damage", [lambda b: b"", lambda b: b[:-1], lambda b: b[:99] + bytes([b[99] ^ 1]) + b[100:]]
)
def test_a_damaged_binary_is_compiled_again(program, damage):
    cubin = compiler.binary(program, "sm_80")
    (path,) = cached_files()
    whole = path.read_bytes()
    path.write_bytes(damage(whole))
    assert compiler.binary(program, "sm_80") == cubin
    assert path.read_bytes() == whole


def test_a_cache_that_cannot_be_written_only_costs_a_compile(program, tmp_path):
    (tmp_path / "cache").write_text("a file, since root can write to any folder")
    assert compiler.binary(program, "sm_80").startswith(b"\x7fELF")


def test_many_writers_at_once_leave_one_whole_file(program):
    with ThreadPoolExecutor(8) as pool:
        (cubin,) = set(pool.map(lambda _: compiler.binary(program, "sm_80"), range(16)))
    (path,) = cached_files()
    assert path.read_bytes().endswith(cubin)


def test_a_failed_compile_quotes_the_compiler(program):
    program.source.write_text("__global__ void broken() { missing = 1; }")
    with pytest.raises(GpuError, match=r'set\.cu\(1\).*"missing" is undefined'):
        compiler.binary(program, "sm_80")
