"""`roicrop submit`."""

from dataclasses import asdict

import typer

from roicrop.names import counted
from roicrop.options.settings import Keywords
from roicrop_cli import terminal
from roicrop_cli.parameters import (
    FORMAT,
    KEYWORDS,
    OUT,
    Boxes,
    Volumes,
    arguments_of,
    option,
    takes,
)
from roicrop_cli.status import describe
from roicrop_cli.terminal import say

EXAMPLES = terminal.examples(
    "roicrop submit sample_data/ct.nii.gz sample_data/boxes.csv -o sharded --shards 2 --local",
    "roicrop status sharded",
    "roicrop submit sample_data/dicom sample_data/boxes.csv -o npy --format npy --shards 1 --local",
)

_CLUSTER = "To run on the cluster"
_SLURM = option(_CLUSTER, "--slurm", "KEY=VALUE", "Any other sbatch option.")


@takes(*KEYWORDS)
def submit(
    volumes: Volumes = None,
    boxes: Boxes = None,
    *,
    out: str = OUT,
    format: str | None = FORMAT,
    shards: int = option(
        _CLUSTER, "--shards", "N", "Split the run into N shards, each a task.", default=...
    ),
    partition: str | None = option(_CLUSTER, "--partition", "NAME", "SLURM's partition."),
    time: str | None = option(_CLUSTER, "--time", "HH:MM:SS", "The limit for each shard."),
    cpus: int | None = option(_CLUSTER, "--cpus", "N", "Cores for each shard."),
    mem: str | None = option(_CLUSTER, "--mem", "16G", "Memory for each shard."),
    gpus: int | None = option(_CLUSTER, "--gpus", "N", "GPUs for each shard."),
    account: str | None = option(_CLUSTER, "--account", "NAME", "The account to charge."),
    slurm: list[str] | None = _SLURM,
    wait: bool = option(_CLUSTER, "--wait", None, "Wait until all shards are done and merged."),
    local: bool = option(_CLUSTER, "--local", None, "Run the shards here, in turn."),
    keywords: Keywords,
    as_json: terminal.Json = False,
    quiet: terminal.Quiet = False,
    debug: terminal.Debug = False,
) -> None:
    """Run crop on a SLURM cluster. Run it again to cut whatever is missing."""
    with terminal.reporting(debug=debug, resumes=True):
        from roicrop.commands.cluster.slurm import Resources
        from roicrop.commands.cluster.submission import Submission
        from roicrop.records.journal import ranges

        resources = (
            None if local else Resources(partition, time, cpus, mem, gpus, account, slurm or [])
        )
        arguments = arguments_of(volumes, boxes, keywords, format, quiet=quiet)
        submission = Submission(arguments, out, shards, resources)
        needs = submission.needs
        if not quiet:
            sizes = f"{counted(needs.boxes, 'row')}, {counted(needs.volumes, 'volume')}"
            say(f"Boxes: {needs.reading}; {sizes}.")
            for warning in needs.warnings:
                say(warning, "warning")
            say(f"Shards to run: {ranges(needs.shards) or 'none'} of {shards}.")

        jobs = submission.start()
        if jobs and not quiet:
            arrays = ", ".join(dict.fromkeys(job.partition("_")[0] for job in jobs.values()))
            say(f"Submitted as {arrays}, the last being the merge. Logs are in {out}/logs.")
        found = None
        if local or wait or not needs.merge:
            with terminal.progress("boxes", quiet=quiet) as update:
                found = submission.finish(update, terminal.log(quiet=quiet))
            if found.failed or found.lost or not found.merged or not quiet:
                say(describe(found))
        if as_json:
            result = {"shards": needs.shards, "jobs": jobs, "status": found and asdict(found)}
            terminal.print_json(result)
    if found and (found.failed or found.lost or not found.merged):
        raise typer.Exit(1 if found.merged else 2)
