"""Runs the other kernel tests on a build with AddressSanitizer and UBSan.

That build adds `wide`: the 16-lane source of AVX-512 in baseline instructions, so that it is
tested on processors without AVX-512 too.
"""

import os
import shutil
import subprocess
import sys
import sysconfig
from pathlib import Path

import nanobind
import pytest

ROOT = Path(__file__).parents[2]
SUITES = ["test_rule.py", "test_against_reference.py", "test_cpu.py"]

RUN_ON_MODULE = """
import importlib.util, sys, pytest, roicrop
spec = importlib.util.spec_from_file_location("roicrop._native", sys.argv[1])
roicrop._native = sys.modules[spec.name] = importlib.util.module_from_spec(spec)
spec.loader.exec_module(roicrop._native)
assert "wide" in roicrop._native.instruction_sets()
sys.exit(pytest.main(sys.argv[2:]))
"""


def run(*command, **options):
    done = subprocess.run(command, capture_output=True, text=True, check=False, **options)
    assert done.returncode == 0, done.stdout[-4000:] + done.stderr[-4000:]
    return done.stdout.strip()


def test_kernels_pass_under_address_sanitizer(tmp_path):
    compiler = shutil.which("g++")
    if sys.platform != "linux" or not compiler:
        pytest.skip("the sanitizer build needs g++ on Linux")
    runtimes = [run(compiler, f"-print-file-name={lib}") for lib in ("libasan.so", "libstdc++.so")]
    if not Path(runtimes[0]).exists() and not os.environ.get("CI"):
        pytest.skip("g++ has no AddressSanitizer library here")

    cmake = shutil.which("cmake", path=sysconfig.get_path("scripts")) or "cmake"
    settings = {
        "ROICROP_SANITIZE": "ON",
        "CMAKE_CXX_COMPILER": compiler,
        "Python_EXECUTABLE": sys.executable,
        "nanobind_DIR": nanobind.cmake_dir(),
    }
    defines = [f"-D{name}={value}" for name, value in settings.items()]
    run(cmake, "-S", ROOT / "roicrop/kernels/csrc", "-B", tmp_path, *defines)
    run(cmake, "--build", tmp_path, "--parallel", str(os.cpu_count()))

    (module,) = tmp_path.glob("_native*.so")
    suites = [Path(__file__).with_name(name) for name in SUITES]
    # Python itself leaks at exit. `-s` lets a report out before the process aborts.
    environment = os.environ | {"LD_PRELOAD": " ".join(runtimes), "ASAN_OPTIONS": "detect_leaks=0"}
    arguments = ["-qsx", "-p", "no:cacheprovider", "-k", "scalar or avx or wide or offsets"]
    run(sys.executable, "-c", RUN_ON_MODULE, module, *arguments, *suites, env=environment, cwd=ROOT)
