"""Test the CUDA kernels on a GPU, run them under compute-sanitizer, and time them.

    python benchmarks/gpu.py [suite] [sanitizer] [times]

It needs torch with CUDA, torchvision, pytest, hypothesis and SciPy, but no imaging library. Each
step has a time limit, so that the whole ends within ten minutes. The exit code is 1 if one fails.
"""

import argparse
import os
import shutil
import subprocess
import sys
from pathlib import Path

from roicrop.kernels.gpu import driver
from roicrop.kernels.gpu.errors import GpuError

HERE = Path(__file__).resolve().parent
ROOT = HERE.parent
SUITES = ["tests/kernels", "tests/ops", "tests/compat"]
SANITIZED = ["tests/kernels/test_against_reference.py", "tests/ops/test_against_model.py"]
SECONDS = {"suite": 180, "sanitizer": 240, "times": 150}


def pytest_on_gpu(paths):
    return [sys.executable, "-m", "pytest", "-q", "-m", "gpu", "-p", "no:cacheprovider", *paths]


def run_step(step):
    """Return why the step failed, or None."""
    environment = dict(os.environ)
    if step == "suite":
        command = pytest_on_gpu(SUITES)
    elif step == "sanitizer":
        tool = shutil.which("compute-sanitizer")
        if not tool:
            return "compute-sanitizer is not on the PATH"
        # torch's allocator hands out parts of large blocks, within which an overrun goes unseen.
        environment["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
        # cuda-bindings asks the driver for functions that it may not have, and that is no fault.
        options = ["--tool", "memcheck", "--error-exitcode", "1", "--report-api-errors", "no"]
        command = [tool, *options, *pytest_on_gpu(SANITIZED)]
    else:
        command = [sys.executable, HERE / "gpu_times.py"]
    try:
        done = subprocess.run(
            command, cwd=ROOT, env=environment, timeout=SECONDS[step], check=False
        )
    except subprocess.TimeoutExpired:
        return f"it did not end within {SECONDS[step]} s"
    return f"exit code {done.returncode}" if done.returncode else None


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("steps", nargs="*", help=f"any of {', '.join(SECONDS)}; all by default")
    steps = parser.parse_args().steps or list(SECONDS)
    if not set(steps) <= set(SECONDS):
        parser.error(f"the steps are {', '.join(SECONDS)}")
    try:
        gpu = driver.visible_gpus()[0]
    except GpuError as error:
        sys.exit(f"This benchmark needs a GPU: {error}")
    print(f"{gpu.name}, {gpu.architecture}, driver for CUDA {driver.version()}\n", flush=True)

    failures = {step: run_step(step) for step in steps}
    print()
    for step, failure in failures.items():
        print(f"{step}: {f'FAILED, {failure}' if failure else 'passed'}")
    sys.exit(any(failures.values()))


if __name__ == "__main__":
    main()
