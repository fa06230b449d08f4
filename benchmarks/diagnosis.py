"""Plant mistakes in the boxes of real regions, and count how often `check` names them.

    ROICROP_TEST_DATA=... python benchmarks/diagnosis.py

Each mistake is planted alone and in every pair that can occur. The script then does what the first
hint says, up to three times, and compares the boxes with those that `planting.py` worked out.
Each case ends as one of these:

    first hint, later hint     the boxes are right after that hint, and get no other
    changes nothing            they were right anyway, as for a mirrored box in the middle
    nothing could tell         they are wrong, but by a copy's rounding as near as right ones
    warned only                they are wrong, and check has findings but no hint that helps
    said to be in doubt        they are wrong, and check names readings that do as well
    said not to hug            they are wrong, and check says that some cut or miss their regions
    called fine                they are wrong, and check says none of that
    right but doubted          they are right, and get a hint
"""

import argparse
import json
import os
import shlex
import tempfile
from collections import Counter
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from planting import Planting, loose_styles, plantings, read_labels, write_boxes
from typer.testing import CliRunner

from roicrop_cli.main import make_app

HINTS_FOLLOWED = 3
SAME_MM = 0.02
APART = ("changes nothing", "nothing could tell")
VERSE = "boxes/sub-verse004_seg-vert_msk.nii.gz"


@dataclass(frozen=True)
class Scan:
    volume: str
    mask: str
    labelled: bool = False  # whether the rows say which region they are of
    regions: int | None = None  # take only this many, at random
    options: tuple[str, ...] = ()


SCANS = {
    "abdomen": Scan("abdomen/ct.nii.gz", "abdomen/seg.nii.gz", labelled=True),
    "abdomen, no label column": Scan("abdomen/ct.nii.gz", "abdomen/seg.nii.gz"),
    "abdomen, 3 organs": Scan("abdomen/ct.nii.gz", "abdomen/seg.nii.gz", regions=3),
    "sarcoma CT": Scan("contours/CT/image", "contours/CT/mask.nii.gz"),
    "sarcoma PET": Scan("contours/PET/image", "contours/PET/mask.nii.gz"),
    "sarcoma MR": Scan("contours/MR_T1/image", "contours/MR_T1/mask.nii.gz"),
    "DICOM abdomen": Scan(
        "abdomen/fullres/dicom",
        "abdomen/fullres/seg.nii.gz",
        labelled=True,
        options=("--slice-order", "position"),
    ),
    "oblique spine": Scan(VERSE, VERSE),  # its scan is not at hand, so the mask stands for it
}


class Bench:
    """Runs `check` on one scan's boxes, with its regions as `--mask` or as `--against`."""

    def __init__(self, data, scan, folder, evidence="--mask", seed=0):
        self.scan, self.folder, self.rng = scan, folder, np.random.default_rng(seed)
        self.volume, self.evidence = data / scan.volume, [evidence, data / scan.mask]
        self.labels = read_labels(self.volume, data / scan.mask)
        self.numbers = list(self.labels.blocks)
        if scan.regions:
            self.numbers = self.rng.choice(self.numbers, scan.regions, replace=False).tolist()
        self.styles = loose_styles(self.rng, self.labels.array.shape)

    def write(self, planting, style):
        keywords = {"labelled": self.scan.labelled, "loosen": self.styles[style]}
        return write_boxes(self.folder, self.labels, self.numbers, planting, **keywords)

    def check(self, boxes, options):
        arguments = ["check", self.volume, boxes.path, *self.evidence, *options, "--json", "-j", 1]
        result = CliRunner().invoke(
            make_app(["check"]), list(map(str, arguments)), catch_exceptions=False
        )
        if result.exit_code > 1:
            raise RuntimeError(f"{arguments}: {result.stderr}")
        return json.loads(result.stdout)

    def false_hints(self, style, space):
        boxes = self.write(Planting(spaces=(space, space)), style)
        report = self.check(boxes, [*boxes.options, *self.scan.options])
        assert are_right(report, boxes), "the script and roicrop disagree on right boxes"
        return report["hints"]

    def outcome(self, planting, style="tight"):
        """Return how following the hints ends, and those hints."""
        boxes, hints = self.write(planting, style), []
        options = [*boxes.options, *self.scan.options]
        for followed in range(HINTS_FOLLOWED + 1):
            report = self.check(boxes, options)
            hints += report["hints"]
            if are_right(report, boxes):
                if report["hints"]:
                    return "right but doubted", hints
                return ["changes nothing", "first hint", "later hint"][min(followed, 2)], hints
            if not report["hints"]:
                if hug_as_well(report, boxes):
                    return "nothing could tell", hints
                if report["hugging"]["as_good"]:
                    return "said to be in doubt", hints
                if report["failed"] or report["findings"].keys() - {"duplicated"}:
                    return "warned only", hints
                if report["hugging"]["cutting"] or report["hugging"]["astray"]:
                    return (
                        "said not to hug after a hint" if followed else "said not to hug"
                    ), hints
                return ("called fine after a hint" if followed else "called fine"), hints
            options = with_hint(options, report["diagnosis"]["suggestions"][0]["options"])
            if "PATH" in options:
                if not planting.copy:
                    break
                copy = getattr(self.labels, planting.copy)
                options[options.index("PATH")] = copy.save_header(
                    self.folder / f"{planting.copy}.nii"
                )
        return "warned only", hints


def with_hint(options, hint):
    """A later option overrides an earlier one, so only those to leave out are removed."""
    typed, _, dropped = hint.partition("without ")
    new = shlex.split(typed.removesuffix(", "))
    kept, skipping = [], False
    for word in options:
        if str(word).startswith("--"):
            skipping = word in dropped.split() or word in new
        kept += [] if skipping else [word]
    return kept + new


def are_right(report, boxes):
    if report["failed"]:
        return False
    centers, sides = ([row[key] for row in report["rows"]] for key in ("center_lps_mm", "sides_mm"))
    return np.allclose(centers, boxes.centers_mm, rtol=0, atol=SAME_MM) and np.allclose(
        np.sort(sides), np.sort(boxes.sides_mm), rtol=0, atol=SAME_MM
    )


def hug_as_well(report, boxes):
    """Whether a copy's rounding leaves these wrong boxes as near their regions as right ones."""
    if boxes.regions_mm is None or report["failed"]:
        return False

    def error(centers, sides):
        moved, grown = (
            np.subtract(centers, boxes.regions_mm[0]),
            np.subtract(sides, boxes.regions_mm[1]),
        )
        return np.sqrt(np.square([moved, grown / 2]).mean())

    found = ([row[key] for row in report["rows"]] for key in ("center_lps_mm", "sides_mm"))
    return error(*found) <= error(boxes.centers_mm, boxes.sides_mm) + SAME_MM


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--scan", action="append", choices=SCANS, help="Default: all.")
    parser.add_argument("--part", action="append", choices=["alone", "pairs", "jittered", "right"])
    parser.add_argument("--against", action="store_true", help="Give the regions as --against.")
    parser.add_argument("--pairs", type=int, help="Plant only this many pairs, drawn at random.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--verbose", action="store_true", help="List each case that went wrong.")
    given = parser.parse_args()
    data, totals = Path(os.environ["ROICROP_TEST_DATA"]), {}
    for name in given.scan or SCANS:
        with tempfile.TemporaryDirectory() as folder:
            evidence = "--against" if given.against else "--mask"
            bench = Bench(data, SCANS[name], Path(folder), evidence, given.seed)
            print(f"{name} ({len(bench.numbers)} boxes)")
            for part in given.part or ["alone", "pairs", "jittered", "right"]:
                counts = Counter()
                for case, outcome, hints in run_part(bench, part, given.pairs):
                    counts[outcome] += 1
                    if given.verbose and outcome not in (
                        "first hint",
                        "changes nothing",
                        "no hint",
                    ):
                        print(f"    {case}: {outcome}", *hints, sep="\n        ")
                print(f"  {part}: {summary(counts)}", flush=True)
                totals[part] = totals.get(part, Counter()) + counts
    print("All", *(f"  {part}: {summary(counts)}" for part, counts in totals.items()), sep="\n")


def run_part(bench, part, pairs):
    if part == "right":
        for style in bench.styles:
            for space in ("voxel", "lps"):
                hints = bench.false_hints(style, space)
                yield f"{style}, in {space}", "false hint" if hints else "no hint", hints
        return
    style = "ends jittered by 1, rounded" if part == "jittered" else "tight"
    chosen = plantings(2 if part == "pairs" else 1)
    if part == "pairs" and pairs:
        chosen = bench.rng.choice(chosen, pairs, replace=False)
    for planting in chosen:
        yield " + ".join(planting.names), *bench.outcome(planting, style)


def summary(counts):
    text = f"{counts.total()} cases: " + ", ".join(
        f"{n} {what}" for what, n in counts.most_common()
    )
    if counts["first hint"]:
        rate = counts["first hint"] / (counts.total() - sum(counts[name] for name in APART))
        text += f"; the first hint undoes {rate:.1%} of those that can be told"
    return text


if __name__ == "__main__":
    main()
