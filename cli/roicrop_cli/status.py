"""`roicrop status`."""

from dataclasses import asdict
from typing import TYPE_CHECKING, Annotated

import typer

from roicrop.names import counted
from roicrop_cli import terminal
from roicrop_cli.terminal import printable

if TYPE_CHECKING:
    from roicrop.commands.status import Status

EXAMPLES = terminal.examples(
    "roicrop crop sample_data/ct.nii.gz sample_data/boxes.csv -o patches", "roicrop status patches"
)

Folder = Annotated[str, typer.Argument(metavar="OUT", help="An output folder of crop or submit.")]


def status(out: Folder, as_json: terminal.Json = False, debug: terminal.Debug = False) -> None:
    """Show how far a run has come. Exits with 0 only if all is done and merged."""
    with terminal.reporting(debug=debug):
        from roicrop.commands.status import status_of
        from roicrop.records.disk import output_path

        found = status_of(output_path(out))
        if as_json:
            terminal.print_json(asdict(found))
        else:
            typer.echo(printable(describe(found)))
    if found.failed or found.lost or found.missing or not found.merged:
        raise typer.Exit(1)


def describe(found: "Status") -> str:
    from roicrop.records.journal import ranges
    from roicrop.store.earlier import outdated_text

    if not found.merged and not found.shards:
        return "No shard has started."
    lost = f", {found.lost:,} with a lost file" if found.lost else ""
    lines = [
        f"Boxes: {found.ok:,} ok, {found.skipped:,} skipped, "
        f"{found.failed:,} failed, {found.missing:,} missing{lost}."
    ]
    if not found.merged:
        lines += [
            f"Shards {state.replace('_', ' ')}: {ranges(shards)}."
            for state, shards in found.shards.items()
            if shards
        ]
        finished = not any(s for state, s in found.shards.items() if state != "finished")
        lines.append("Ready for `roicrop merge`." if finished else "The manifest is not complete.")
    if found.edited:
        files = counted(len(found.edited), "file")
        lines.append(
            f"Edited since the run: {files}, such as {found.edited[0]}. A resume keeps edits."
        )
    if found.outdated:
        lines.append(outdated_text(found.outdated, "A resume will cut") + ".")
    lines += [f"  {failure['id']}: {failure['message']}" for failure in found.first_failures]
    return "\n".join(lines)
