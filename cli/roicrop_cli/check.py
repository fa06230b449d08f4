"""`roicrop check`."""

from typing import TYPE_CHECKING

import typer

from roicrop.names import counted
from roicrop.options.settings import Keywords
from roicrop.options.value_parsers import WINDOWS_HU
from roicrop_cli import terminal
from roicrop_cli.parameters import (
    FORMAT,
    KEYWORDS,
    OUTPUT,
    Boxes,
    Volumes,
    arguments_of,
    option,
    takes,
)
from roicrop_cli.terminal import printable, say

if TYPE_CHECKING:
    from roicrop.commands.check.report import Report

EXAMPLES = terminal.examples(
    "roicrop check sample_data/ct.nii.gz sample_data/boxes.csv --show",
    "roicrop check sample_data/dicom sample_data/boxes.csv --size 48 --spacing 1 --png boxes.png",
    "roicrop check sample_data/ct.nii.gz sample_data/labels.nii.gz --mask self --html organs.html",
)

FINDINGS, PICTURES = "To find faulty boxes", "To look at the boxes"


@takes(*KEYWORDS)
def check(
    volumes: Volumes = None,
    boxes: Boxes = None,
    *,
    table: str | None = option(
        FINDINGS, "--table", "FILE", "Write a table of what is wrong or unusual about each box."
    ),
    strict: bool = option(FINDINGS, "--strict", None, "Exit with 1 on any doubt too, as in CI."),
    show: bool = option(PICTURES, "--show", None, "Draw the boxes in the terminal."),
    png: str | None = option(PICTURES, "--png", "FILE", "Draw the boxes in one picture."),
    html: str | None = option(
        PICTURES,
        "--html",
        "FILE",
        "Write a web page on which to scroll through them and mark them.",
    ),
    limit: int | None = option(
        PICTURES, "--limit", "N", "Boxes to draw, suspect ones first. Default 48; on a page 2,000."
    ),
    sort: str | None = option(
        PICTURES, "--sort", "COLUMN", "Draw the first boxes by this column; --sort=-score descends."
    ),
    window: str | None = option(
        PICTURES,
        "--window",
        "NAME|LOW,HIGH",
        "lung, soft, bone, brain, or the values of black and white. Default: by each box.",
        words=list(WINDOWS_HU),
    ),
    keywords: Keywords,
    out: str | None = option(
        OUTPUT, "--out -o", "OUT", "crop's folder, to test it and its free space."
    ),
    format: str | None = FORMAT,
    overwrite: bool = option(
        OUTPUT, "--overwrite", None, "Let --table, --png and --html replace any file but an input."
    ),
    as_json: terminal.Json = False,
    quiet: terminal.Quiet = False,
    debug: terminal.Debug = False,
) -> None:
    """Check the boxes, and show them. Takes crop's arguments, and cuts nothing."""
    with terminal.reporting(debug=debug):
        from roicrop.commands.check.run_check import parse_drawing, run_check
        from roicrop.records.disk import output_path

        options = arguments_of(volumes, boxes, keywords, format, quiet=quiet).options()
        drawing = parse_drawing(
            show=show, png=png, html=html, limit=limit, window=window, sort=sort
        )
        folder = None if out is None else output_path(out)
        with terminal.progress("volumes", quiet=quiet) as update:
            report, drawn = run_check(
                options, drawing, table=table, out=folder, overwrite=overwrite, progress=update
            )
        if show:
            from roicrop_cli.pixels import show_pictures

            show_pictures(report, drawn.pictures, stderr=as_json)
        if as_json:
            terminal.print_json(report.as_json())
        elif not quiet:
            _print_facts(report)
        _say_findings(report, quiet=quiet and not strict)
        if not quiet:
            if drawing.png and drawn.pictures:
                say(f"Drew {counted(len(drawn.pictures), 'box')} in {drawing.png}.")
            if drawing.html:
                say(f"Drew {counted(len(drawn.on_page), 'box')} in {drawing.html}.")
            if table:
                say(f"Wrote {counted(int(report.survey.is_first_of_box.sum()), 'row')} in {table}.")
            say(report.verdict)
    if report.failed or (strict and not report.is_clean):
        raise typer.Exit(1)


def _print_facts(report: "Report") -> None:
    facts = report.facts()
    width = max(len(name) for name, _ in facts) + 2
    for name, value in facts:
        typer.echo(typer.style(name.ljust(width), bold=True) + printable(value))


def _say_findings(report: "Report", *, quiet: bool) -> None:
    for finding in report.findings:
        if finding.fails or not quiet:
            heading, lines = report.listing(finding)
            say(f"{heading}:", "error" if finding.fails else "warning")
            for line in lines:
                say("  " + line.replace("\n", "\n  "))
    if not quiet and (odd := report.odd_listing()):
        say(f"{odd[0]}:", "note")
        for line in odd[1]:
            say(f"  {line}")
    for warning in [] if quiet else report.warnings:
        say(warning, "warning")
    for hint in report.hints:
        say(hint, "hint")
