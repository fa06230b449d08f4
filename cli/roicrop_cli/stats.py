"""`roicrop stats`."""

from collections.abc import Iterator
from dataclasses import asdict, replace
from typing import TYPE_CHECKING

from roicrop.names import counted
from roicrop.options.declaration import Panel
from roicrop.options.image_options import MAIN
from roicrop.options.settings import OPTIONS, Keywords
from roicrop_cli import terminal
from roicrop_cli.parameters import OUTPUT, TAKING, Volumes, arguments_of, option, takes
from roicrop_cli.terminal import in_brackets, printable, say

if TYPE_CHECKING:
    from roicrop.commands.stats.plan_file import DataSetStats

EXAMPLES = terminal.examples(
    "roicrop stats sample_data/ct.nii.gz --mask sample_data/labels.nii.gz -o plan.toml",
    "roicrop crop sample_data/ct.nii.gz sample_data/boxes.csv -o planned --from plan.toml",
)

SCANS = "To count only some scans, such as the training set"
VOXELS = "To count only some voxels"
_IN_WORDS = {
    "all": "all voxels",
    "nonzero": "non-zero voxels",
    "positive": "positive voxels",
    "mask": "under the mask",
}


@takes(
    replace(
        OPTIONS["mask"], panel=VOXELS, metavar="PATH",
        help="Only those in a label map, SEG, RTSTRUCT or folder of masks, or a folder or pattern "
        "of them.",
    ),
    *(replace(OPTIONS[name], panel=VOXELS) for name in ("mask_labels", "label_names")),
    replace(
        OPTIONS["stats_of"], panel=VOXELS,
        help="all, nonzero, positive or mask. Default: mask if there is one, and else all.",
    ),
    replace(OPTIONS["joint_stats"], panel=VOXELS),
    replace(OPTIONS["join"], panel=SCANS, help="A table with a row for each volume or patient."),
    replace(OPTIONS["where"], panel=SCANS, help="Keep its rows that pass, as in split=train."),
    replace(OPTIONS["join_on"], panel=SCANS, help="Join on id or volume."),
    replace(OPTIONS["columns"], panel=SCANS, help="Its column of volumes, as in volume=NAME."),
    replace(OPTIONS["encoding"], panel=SCANS, help="Its text encoding, as in shift_jis."),
    replace(OPTIONS["skip_missing"], panel=SCANS, help="Leave out volumes that it lacks."),
    replace(OPTIONS["with_"], panel=Panel.VOLUMES, help="Another image of the same subject."),
    replace(OPTIONS["stack"], panel=Panel.VOLUMES, help="Take a case's channel files as one."),
    *(
        replace(OPTIONS[name], panel=Panel.VOLUMES)
        for name in ("series", "modality", "channel", "suv", "transform")
    ),
    *TAKING,
    OPTIONS["jobs"],
)  # fmt: skip
def stats(
    volumes: Volumes = None,
    *,
    out: str | None = option(
        OUTPUT, "--out -o", "FILE", "Write spacing, clip and normalize as TOML, for --from."
    ),
    keywords: Keywords,
    overwrite: bool = option(OUTPUT, "--overwrite", None, "Replace the file if it exists."),
    as_json: terminal.Json = False,
    quiet: terminal.Quiet = False,
    debug: terminal.Debug = False,
) -> None:
    """Measure a data set's spacing and values. Suggests how to resample and normalize it."""
    with terminal.reporting(debug=debug):
        from roicrop.commands.stats.run_stats import STATS_KEYWORDS, run_stats
        from roicrop.records.disk import output_path

        arguments = arguments_of(volumes, None, keywords, quiet=quiet, usable=STATS_KEYWORDS)
        path = None if out is None else output_path(out)
        with terminal.progress("volumes", quiet=quiet) as progress:
            found = run_stats(arguments, path, overwrite=overwrite, progress=progress)
        if as_json:
            terminal.print_json(asdict(found))
        else:
            print(printable("\n".join(_lines(found))))
        for warning in [] if quiet else found.warnings:
            say(warning, "warning")
        if found.file and not quiet:
            say(f"Wrote {found.file}. Give it to crop or the sampler with --from.")


def _lines(found: "DataSetStats") -> Iterator[str]:
    others = in_brackets({"filtered out": found.filtered, "skipped": found.skipped})
    yield f"{counted(found.volumes, 'volume')}{others}"
    yield f"Median spacing: {' x '.join(f'{mm:.4g}' for mm in found.spacing_mm)} mm"
    yield f"Median shape: {' x '.join(f'{side:g}' for side in found.shape)}"
    for one in found.intensities:
        image = "Values" if one.image == MAIN else f"Values of {one.image}"
        channel = "" if one.channel is None else f"channel {one.channel}, "
        yield (
            f"{image} ({channel}{_IN_WORDS[one.voxels]}): {one.percentile_00_5:.5g} at 0.5%, "
            f"{one.percentile_99_5:.5g} at 99.5%, mean {one.mean:.5g}, deviation {one.std:.5g}"
        )
