"""`roicrop paste`."""

from dataclasses import asdict
from pathlib import Path
from typing import Annotated

import typer

from roicrop.errors import OptionError
from roicrop.names import counted
from roicrop_cli import terminal
from roicrop_cli.parameters import JOBS, OUTPUT, option
from roicrop_cli.terminal import in_brackets, say, say_notices

EXAMPLES = terminal.examples(
    "roicrop crop sample_data/ct.nii.gz sample_data/boxes.csv -o cut "
    "--mask sample_data/labels.nii.gz",
    "roicrop paste cut cut/masks -o pasted",
)

FINDING, MERGING = "To find the inputs", "To combine patches that overlap"


def paste(
    out: Annotated[str, typer.Argument(metavar="OUT", help="The folder that crop wrote.")],
    predictions: Annotated[
        str,
        typer.Argument(
            metavar="PREDICTIONS",
            help="A folder with a file <id>.* for each patch, at any depth. Or a table of boxes, "
            "with patch_id and x1 to z2.",
        ),
    ],
    *,
    folder: str = option(
        OUTPUT,
        "--out -o",
        "PATH",
        "The folder for each volume's file, or a table for boxes.",
        default=...,
    ),
    combine: str | None = option(
        MERGING,
        "--combine",
        "mean|gaussian|vote|max",
        "For scores: mean (default), or gaussian, which trusts a tile's middle most. For labels: "
        "vote (default), or max, under which 0 erases nothing.",
    ),
    argmax: bool = option(
        OUTPUT,
        "--argmax",
        None,
        "Turn scores into labels: the channel with the greatest score, or with one channel, 1 "
        "from 0.5 up.",
    ),
    format: str | None = option(
        OUTPUT,
        "--format",
        "nii.gz|nrrd|seg",
        "nii.gz (the default), or for labels a 3D Slicer segmentation or a DICOM SEG.",
    ),
    label_names: str | None = option(
        OUTPUT, "--label-names", "JSON", "Names for a segmentation. Default: OUT/labels.json."
    ),
    label_from: str | None = option(
        MERGING,
        "--label-from",
        "COLUMN",
        "If each patch marks only its own region, label that region by this column of the "
        "manifest.",
    ),
    nms: str | None = option(
        MERGING,
        "--nms",
        "IOU",
        "For boxes: of those with one label that overlap by more, keep the best score.",
    ),
    ending: str = option(
        FINDING, "--ending", "TEXT", "Take only files that end so, as in .mask.npy.", default=""
    ),
    volumes: str | None = option(
        FINDING, "--volumes", "PATH", "Where the volumes are, if they have moved."
    ),
    overwrite: bool = option(OUTPUT, "--overwrite", None, "Replace files that are already there."),
    jobs: str | None = JOBS,
    as_json: terminal.Json = False,
    quiet: terminal.Quiet = False,
    debug: terminal.Debug = False,
) -> None:
    """Put a model's output for each patch back on the scan."""
    with terminal.reporting(debug=debug):
        from roicrop.commands.paste.run_paste import run_paste
        from roicrop.commands.paste.run_paste_boxes import is_for_boxes, paste_boxes
        from roicrop.records.disk import output_path

        if "" in (out, predictions, folder, volumes):
            raise OptionError("A path is empty.", "Give OUT, PREDICTIONS and -o DIR.")
        if is_for_boxes(predictions, folder, nms):
            given = {"combine": combine, "argmax": argmax, "format": format, "ending": ending}
            given |= {"label_names": label_names, "label_from": label_from}
            result = paste_boxes(out, predictions, folder, nms=nms, overwrite=overwrite, **given)
            done = counted(result.pasted, "box")
        else:
            with terminal.progress("volumes", quiet=quiet) as update:
                result = run_paste(
                    Path(out).expanduser(),
                    Path(predictions).expanduser(),
                    output_path(folder),
                    combine=combine,
                    argmax=argmax,
                    format=format,
                    label_names=label_names,
                    label_from=label_from,
                    ending=ending,
                    volumes=volumes,
                    jobs=jobs,
                    overwrite=overwrite,
                    progress=update,
                )
            done = f"{counted(result.pasted, 'prediction')} on "
            done += counted(len(result.files), "volume")
        say_notices(result.warnings, result.failures, quiet=quiet)
        if not quiet:
            counts = {"missing": result.missing, "suppressed": result.suppressed}
            say(f"{done} in {folder}{in_brackets(counts | {'failed': result.failed})}.")
        if as_json:
            terminal.print_json({k: v for k, v in asdict(result).items() if k != "volumes"})
    if result.failed:
        raise typer.Exit(1)
