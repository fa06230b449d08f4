"""Time the whole of `roicrop crop` beside a careful SimpleITK pool and an expert's NumPy script.

    python benchmarks/command.py [--data DIR] [--chart FILE] [--only TEXT]

Every tool cuts float32 patches at 1 mm and writes them as .nii.gz, into a fresh folder. The run
stops if their patches disagree. It needs Linux, the `benchmark` extra and 12 GB of disk. The CTs
have a real scan's texture if ROICROP_TEST_DATA is set.
"""

import argparse
import shutil
import sys
from dataclasses import replace

from chart import draw
from processes import CORES, ROICROP, Command, best_seconds, peak_mib, seconds
from reporting import print_table, print_versions
from scan_files import scans_in
from work import Work

# A short run varies most, so the tools take more turns where a row has few boxes.
ROUNDS, ROUNDS_OF_MANY_BOXES = 7, 4
MANY_BOXES = 100
# Each row's kind of scan, how many, and the boxes in each; then their side, and whether they turn.
ROWS = {
    "One box from one `.nii`": ("nii", 1, 1),
    "One box from one `.nii.gz`": ("gz", 1, 1),
    "One box from one DICOM series": ("dicom", 1, 1),
    "8 `.nii.gz`, 2 boxes each": ("gz", 8, 2),
    "4 `.nii.gz`, 100 boxes each": ("gz", 4, 100),
    "16 `.nii`, 2 boxes each": ("nii", 16, 2),
    "16 `.mhd`, 2 boxes each": ("mhd", 16, 2),
    "8 compressed `.mha`, 2 boxes each": ("mha", 8, 2),
    "8 DICOM series, 2 boxes each": ("dicom", 8, 2),
    "4 lossless JPEG series, 2 boxes each": ("jpeg", 4, 2),
    "2 JPEG 2000 series, 2 boxes each": ("j2k", 2, 2),
    "4 enhanced multi-frame series, 2 boxes each": ("enhanced", 4, 2),
    "2 `.nii`, 100 rotated boxes each": ("nii", 2, 100, 64, True),
    "4 `.nii`, 1,500 boxes of 32³ each": ("nii", 4, 1500, 32),
}


def compare(work):
    """Return each tool's seconds, and the peak memory of roicrop and of the pool."""
    one_sample = work.roicrop("--samples", "1", name="one_sample")
    seconds(one_sample)  # also brings the scans into the page cache
    peers = {name: work.peer(name) for name in ["pool"] + ([] if work.rotated else ["expert"])}
    tools = {"roicrop": work.roicrop(), **peers, "floor": work.floor(one_sample)}
    times = best_seconds(tools, ROUNDS_OF_MANY_BOXES if work.each >= MANY_BOXES else ROUNDS)
    for peer in peers.values():
        work.check_agreement(one_sample, peer)
    peaks = {name: peak_mib(tools[name]) for name in ("roicrop", "pool")}
    shutil.rmtree(work.folder)
    return times, peaks


def main_rows(data, only):
    results = {name: compare(Work(data, *row)) for name, row in ROWS.items() if only in name}
    print_table(
        ["Work", "roicrop", "Careful pool", "Ratio", "Expert", "Floor", "Memory", "The pool's"],
        [
            [
                name,
                *(f"{times[tool]:.2f} s" for tool in ("roicrop", "pool")),
                f"**{times['pool'] / times['roicrop']:.2f}×**",  # noqa: RUF001
                f"{times['expert']:.2f} s" if "expert" in times else "",
                f"{times['floor']:.2f} s",
                *(f"{mib:.0f} MiB" for mib in peaks.values()),
            ]
            for name, (times, peaks) in results.items()
        ],
    )
    return {name.replace("`", ""): times for name, (times, _) in results.items()}


def pairs(data, cache):
    """Yield what is timed, what it is held against, the two commands, and their rounds."""
    one_box = Work(data, "nii", 1, 1).roicrop()
    imports = Command([sys.executable, "-c", "import numpy, typer"])
    yield "One box from one `.nii`", "`import numpy, typer`", one_box, imports, 15
    imports = Command([sys.executable, "-c", "import typer, rich"])
    for words in (["--help"], ["crop", "--help"]):
        ours = Command([ROICROP, *words])
        yield f"`roicrop {' '.join(words)}`", "`import typer, rich`", ours, imports, 9

    few, title = Work(data, "gz", 8, 2), "8 `.nii.gz`, 2 boxes each"
    one_sample = few.roicrop("--samples", "1", name="one_sample")
    seconds(one_sample)
    others = {"script": "A plain SimpleITK script", "MONAI": "MONAI", "TorchIO": "TorchIO"}
    for peer, name in others.items():
        yield title, name, few.roicrop(), few.peer(peer), 1
        few.check_agreement(one_sample, few.peer(peer))

    unverified = few.roicrop("--no-verify")
    yield "The same, with `--no-verify`", "The careful pool", unverified, few.peer("pool"), ROUNDS
    filling = replace(few.roicrop("--cache", cache), also_clears=cache)
    yield "The same, filling `--cache`", "No cache", filling, few.roicrop(), ROUNDS
    again = replace(few, seed=1)
    warm = again.roicrop("--cache", cache)
    yield "Other boxes, with that cache", "No cache", warm, again.roicrop(), ROUNDS


def other_rows(data, cache):
    rows = []
    for name, against, one, other, rounds in pairs(data, cache):
        ours, theirs = best_seconds({0: one, 1: other}, rounds).values()
        rows.append([name, f"{ours:.3f} s", against, f"{theirs:.3f} s", f"{theirs / ours:.2f}"])
    print_table(["Run", "Time", "Against", "Time", "Ratio"], rows)
    plain, packed, kept = map(bytes_in, (Work(data, "nii", 8, 2).scans, data / "gz", cache))
    print(
        f"\nThe scans pack {plain / packed:.2f} to 1. Their cache is {kept / packed:.1%} of them."
    )


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--data", help="keep the scans in this folder, for the next run")
    parser.add_argument("--chart", help="draw the first table in this picture file")
    parser.add_argument("--only", default="", help="run only the first table's rows with this text")
    arguments = parser.parse_args()

    print_versions("SimpleITK", "isal", "dicomsdl", "imagecodecs")
    with scans_in(arguments.data) as data:
        times = main_rows(data, arguments.only)
        if arguments.chart:
            draw(times, CORES, arguments.chart)
        if not arguments.only:
            other_rows(data, data / "runs/cache")


if __name__ == "__main__":
    main()
