"""Time the whole of `roicrop crop` beside SimpleITK, MONAI, TorchIO and isal alone.

    python benchmarks/command.py [--data DIR] [--chart FILE]

Every tool cuts 64³ float32 patches at 1 mm and writes them as .nii.gz, into a fresh folder. The
run stops if their patches disagree. It needs Linux, the `benchmark` extra and 10 GB of disk.
"""

import argparse
import os
import shutil
import sys
import tempfile
from contextlib import nullcontext
from dataclasses import replace
from importlib.metadata import version
from pathlib import Path

from chart import draw
from processes import Command, best_seconds, peak_mib, seconds
from work import ROICROP, Work, make_scans

from roicrop.kernels import cpu

CORES = len(os.sched_getaffinity(0))
ROUNDS = 3
ONCE = ("script", "MONAI", "TorchIO")
# Each row's scans, how many, and the boxes in each.
ROWS = {
    "8 `.nii.gz`, 2 boxes each": ("gz", 8, 2),
    "4 `.nii.gz`, 100 boxes each": ("gz", 4, 100),
    "8 `.nii`, 2 boxes each": ("nii", 8, 2),
    "8 DICOM series, 2 boxes each": ("dicom", 8, 2),
    "2 JPEG 2000 series, 2 boxes each": ("j2k", 2, 2),
}
CACHED = "8 `.nii.gz`, 2 other boxes, warm `--cache`"


def table(headings, rows):
    print()
    for cells in (headings, ["---"] * len(headings), *rows):
        print(f"| {' | '.join(cells)} |", flush=True)


def compare(work, *options):
    """Return each tool's seconds, and the peak memory of roicrop and of the pool."""
    one_sample = work.roicrop("--samples", "1", *options, name="one_sample")
    seconds(one_sample)  # also brings the scans into the page cache
    rivals = {"roicrop": work.roicrop(*options), "pool": work.peer("pool")}
    floor = work.floor(min(work.patches(one_sample).values()))
    times = best_seconds(rivals | {"floor": floor}, ROUNDS)
    times |= {name: seconds(work.peer(name)) for name in ONCE}
    for name in ("pool", *ONCE):
        work.check_agreement(one_sample, work.peer(name))
    peaks = {name: peak_mib(command) for name, command in rivals.items()}
    shutil.rmtree(work.folder)
    return times, peaks


def main_rows(data, cache):
    results = {name: compare(Work(data, *row)) for name, row in ROWS.items()}
    seconds(Work(data, "gz", 8, 2).roicrop("--cache", cache))
    results[CACHED] = compare(Work(data, "gz", 8, 2, seed=1), "--cache", cache)
    table(
        ["Work", "roicrop", "SimpleITK pool", "Ratio", "Plain script", "MONAI", "TorchIO", "Floor"],
        [
            [
                name,
                *(f"{times[tool]:.2f} s" for tool in ("roicrop", "pool")),
                f"**{times['pool'] / times['roicrop']:.1f}×**",  # noqa: RUF001
                *(f"{times[tool]:.1f} s" for tool in ONCE),
                f"{times['floor']:.2f} s",
            ]
            for name, (times, _) in results.items()
        ],
    )
    table(
        ["Peak memory", "roicrop", "SimpleITK pool"],
        [[name, *(f"{mib:.0f} MiB" for mib in row[1].values())] for name, row in results.items()],
    )
    return {name.replace("`", ""): times for name, (times, _) in results.items()}


def pairs(data, cache):
    """Yield what is timed, what it is held against, the two commands, and their rounds."""
    for kind, name in {"gz": "`.nii.gz`", "nii": "`.nii`", "dicom": "DICOM series"}.items():
        work = Work(data, kind, 1, 1)
        yield f"One box from one {name}", "The plain script", work.roicrop(), work.peer("script"), 5
    imports = Command([sys.executable, "-c", "import typer, rich"])
    for words in (["--help"], ["crop", "--help"]):
        ours = Command([ROICROP, *words])
        yield f"`roicrop {' '.join(words)}`", "`import typer, rich`", ours, imports, 15

    few, many = Work(data, "gz", 8, 2), Work(data, "gz", 4, 100)
    filling = few.roicrop("--cache", cache)
    filling = replace(filling, also_clears=cache)
    yield "8 `.nii.gz`, filling `--cache`", "No cache", filling, few.roicrop(), ROUNDS
    more_scans, more_boxes = Work(data, "gz", 80, 2), Work(data, "gz", 4, 1000)
    yield "80 `.nii.gz`, 2 boxes each", "8 of them", more_scans.roicrop(), few.roicrop(), ROUNDS
    yield "4 `.nii.gz`, 1,000 boxes each", "100 each", more_boxes.roicrop(), many.roicrop(), ROUNDS
    shutil.rmtree(more_boxes.folder)
    for work in (few, many, more_scans):
        name = f"{work.count} `.nii.gz`, {work.each} boxes each, on one core"
        yield name, f"{CORES} cores", work.roicrop(cores=1), work.roicrop(), ROUNDS
    floor = few.floor(min(few.patches(few.roicrop()).values()))
    yield (
        "The floor of those 8, on one core",
        f"{CORES} cores",
        replace(floor, cores=1),
        floor,
        ROUNDS,
    )


def other_rows(data, cache):
    rows = []
    for name, against, one, other, rounds in pairs(data, cache):
        ours, theirs = best_seconds({0: one, 1: other}, rounds).values()
        rows.append([name, f"{ours:.2f} s", against, f"{theirs:.2f} s", f"{ours / theirs:.2f}"])
    table(["Run", "Time", "Against", "Time", "Ratio"], rows)

    few, many = (peak_mib(Work(data, "gz", count, 2).roicrop()) for count in (8, 80))
    print(f"\nPeak memory is {few:.0f} MiB for 8 scans, and {many:.0f} MiB for 80.")
    packed, plain, kept = (bytes_in(folder) for folder in (data / "gz", data / "nii", cache))
    print(
        f"The scans pack {plain / packed:.2f} to 1, and their cache is {kept / packed:.1%} of them."
    )


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", help="keep the scans in this folder, for the next run")
    parser.add_argument("--chart", help="draw the first table in this picture file")
    arguments = parser.parse_args()

    tools = ("roicrop", "SimpleITK", "monai", "torchio", "torch", "isal", "typer")
    versions = ", ".join(f"{tool} {version(tool)}" for tool in tools)
    print(f"{CORES} cores, {cpu.instruction_set()}, Python {sys.version.split()[0]}, {versions}")
    with nullcontext(arguments.data) if arguments.data else tempfile.TemporaryDirectory() as name:
        data = Path(name, "roicrop-benchmark")
        make_scans(data)
        shutil.rmtree(data / "runs", ignore_errors=True)
        times = main_rows(data, data / "runs/cache")
        if arguments.chart:
            draw(times, CORES, arguments.chart)
        other_rows(data, data / "runs/cache")
        shutil.rmtree(data / "runs")
    print(flush=True)
    os.execv(sys.executable, [sys.executable, Path(__file__).with_name("kernel.py")])


if __name__ == "__main__":
    main()
