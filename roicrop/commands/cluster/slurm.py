"""Running shards as a SLURM array, and their merge after it, through submitit."""

import json
import logging
import os
import re
import shutil
import signal
import subprocess
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from pathlib import Path

from roicrop.commands.crop import crop_with_progress
from roicrop.commands.summary import progress_lines
from roicrop.errors import OptionError, RoicropError, reason
from roicrop.options.parsers import refusal
from roicrop.records.disk import JOBS, LOGS, whole_file, writing
from roicrop.store.merge import merge
from roicrop.taking.arguments import Arguments

_MERGE = "merge"
_MAX_REQUEUES = 3
_POLL_SECONDS = (0.5, 30)

# SLURM reads these in the name of a log file, and a line end would end the directive.
_UNSAFE_IN_PATH = re.compile(r"[%\\\x00-\x1f]")
_TIME = re.compile(r"(?:(\d+)-)?(\d+)(?::(\d+))?(?::(\d+))?")
# The merge needs no GPU, and sbatch refuses --cpus-per-gpu and the like without one.
_FOR_GPUS = re.compile(r"gpu|^gres|^tres-")
# roicrop sets these, so that the array is the shards and the merge follows it.
_SET_BY_ROICROP = {
    "array",
    "wrap",
    "signal",
    "output",
    "error",
    "ntasks",
    "nodes",
    "ntasks-per-node",
    "chdir",
}


@dataclass(frozen=True)
class Resources:
    """What each shard asks for. None leaves the choice to the cluster."""

    partition: str | None = None
    time: str | None = None
    cpus: int | None = None
    mem: str | None = None
    gpus: int | None = None
    account: str | None = None
    extra: list[str] = field(default_factory=list)  # each KEY=VALUE, or KEY for a flag

    def directives(self) -> dict[str, str | bool]:
        found: dict[str, str | bool] = {}
        if self.time is not None and not _TIME.fullmatch(self.time):
            raise refusal("time", self.time, "minutes, HH:MM:SS or D-HH:MM:SS")
        if self.mem is not None and not re.fullmatch(r"\d+([KMGT]B?)?", self.mem, re.IGNORECASE):
            raise refusal("mem", self.mem, "an amount such as 16G")
        named = {"partition": self.partition, "time": self.time, "account": self.account}
        named |= {"cpus-per-task": str(self.cpus) if self.cpus else None, "mem": self.mem}
        named |= {"gres": f"gpu:{self.gpus}" if self.gpus else None}
        found |= {key: value for key, value in named.items() if value is not None}
        for text in self.extra:
            key, equals, value = text.partition("=")
            key = key.removeprefix("--").replace("_", "-")
            if not re.fullmatch(r"[a-z][a-z-]*", key) or key in _SET_BY_ROICROP:
                raise refusal(
                    "slurm", text, "an sbatch option that roicrop does not set, as in qos=low"
                )
            found[key] = value if equals else True
        for key, given in found.items():
            if isinstance(given, str) and not given.isprintable():
                raise OptionError(f"SLURM's {key} is {given!r}.", "Give it on one line.")
        return found


@dataclass(frozen=True)
class _Task:
    """What a node runs. It travels as a pickle, so no path of the user's passes through a shell."""

    folder: str
    arguments: Arguments
    out: Path

    def __call__(self, shard: str) -> None:
        # submitit has its tasks ignore SIGTERM, which would make scancel wait for SIGKILL.
        signal.signal(signal.SIGTERM, signal.default_int_handler)
        # submitit's own requeueing needs a time limit, and ours may be the partition's.
        signal.signal(signal.SIGUSR2, _requeue)
        os.chdir(self.folder)
        log = logging.getLogger("submitit")
        try:
            if shard == _MERGE:
                merged = merge(self.out)
                log.info("merged: %s", dict(merged.statuses()))
            else:
                progress = progress_lines("boxes", log.info)
                summary = crop_with_progress(
                    self.arguments,
                    self.out,
                    shard=shard,
                    overwrite=False,
                    progress=progress,
                    log=log.info,
                )
                log.info("shard %s: %s", shard, summary)
        except KeyboardInterrupt:
            os._exit(143)  # a normal exit would wait for the threads


def _requeue(*_: object) -> None:
    """Answer SLURM's warning of the time limit. The task is ended, runs again, and resumes."""
    if int(os.environ.get("SLURM_RESTART_COUNT", 0)) < _MAX_REQUEUES:
        subprocess.run(["scontrol", "requeue", _this_task()], check=False)


def _this_task() -> str:
    """One task of each array has the array's own job id, which alone would name them all."""
    array, index = os.environ.get("SLURM_ARRAY_JOB_ID"), os.environ.get("SLURM_ARRAY_TASK_ID")
    return f"{array}_{index}" if array and index else os.environ["SLURM_JOB_ID"]


class Cluster:
    """The jobs of one output folder."""

    def __init__(self, out: Path, resources: Resources) -> None:
        self._out, self._logs = out, out.absolute() / LOGS
        self._directives = resources.directives()
        if _UNSAFE_IN_PATH.search(str(self._logs)):
            raise OptionError(
                f"SLURM cannot write logs under {str(self._logs)!r}.",
                "Choose an output folder without %, a backslash or a line end in its path.",
            )
        if not shutil.which("sbatch"):
            raise OptionError(
                "sbatch is not on this machine.", "Run on a login node, or pass --local."
            )
        try:
            import submitit
        except ImportError as error:
            raise OptionError(
                "submit needs submitit.",
                "Install roicrop's `cluster` extra: pip install '.[cluster]'",
            ) from error
        self._submitit = submitit

    def active(self) -> dict[str, str]:
        """Return the job of each shard ("I/N"), and of the merge, that is queued or running.

        Without sacct, submitit never sees a killed task end, so this asks squeue.
        """
        try:
            jobs: dict[str, str] = json.loads((self._logs / JOBS).read_text())
        except FileNotFoundError:
            return {}
        queued = _run("squeue", "--noheader", "--array", "--all", "--format=%i").split()
        return {name: job for name, job in jobs.items() if job in queued}

    def submit(self, arguments: Arguments, shards: list[int], count: int) -> dict[str, str]:
        """Submit the shards that are not in the queue, then the merge. Returns the new jobs."""
        jobs = self.active()
        if any(name != _MERGE and not name.endswith(f"/{count}") for name in jobs):
            raise OptionError(
                "Jobs with another number of shards are still in the queue for this folder.",
                "Give the same --shards, or cancel them first.",
            )
        task = _Task(str(Path.cwd()), arguments, self._out)
        names = [name for index in shards if (name := f"{index}/{count}") not in jobs]
        if not names and _MERGE in jobs:
            return {}
        if earlier_merge := jobs.pop(_MERGE, None):
            _run("scancel", earlier_merge)

        new = self._array("roicrop", self._directives, task, names) if names else {}
        self._remember(jobs | new)
        for_merge = {key: v for key, v in self._directives.items() if not _FOR_GPUS.search(key)}
        if arrays := sorted({job.partition("_")[0] for job in (jobs | new).values()}):
            for_merge["dependency"] = f"afterany:{':'.join(arrays)}"
        new |= self._array("roicrop-merge", for_merge | {"cpus-per-task": "1"}, task, [_MERGE])
        self._remember(jobs | new)
        return new

    def wait(self, tick: Callable[[], None]) -> None:
        pause, longest = _POLL_SECONDS
        while self.active():
            tick()
            time.sleep(pause)
            pause = min(pause * 1.2, longest)

    def _array(
        self, title: str, directives: dict[str, str | bool], task: _Task, names: list[str]
    ) -> dict[str, str]:
        executor = self._submitit.SlurmExecutor(self._logs)
        # Since SLURM 22.05, srun may not inherit the job's cores, and would then take only one.
        cores = directives.get("cpus-per-task")
        executor.update_parameters(
            job_name=title,
            time=None,
            array_parallelism=len(names),
            additional_parameters=directives,
            srun_args=[f"--cpus-per-task={cores}"] if cores else [],
        )
        try:
            with writing(self._logs):
                jobs = executor.map_array(task, names)
        except self._submitit.core.utils.FailedJobError as error:
            raise RoicropError(
                f"SLURM refused the job: {reason(error)}.",
                "Check the partition, account and resources. By default, an array has at most "
                "1,001 tasks.",
            ) from error
        return {name: job.job_id for name, job in zip(names, jobs, strict=True)}

    def _remember(self, jobs: dict[str, str]) -> None:
        with whole_file(self._logs / JOBS) as path:
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(jobs, indent=2))


def _run(*command: str) -> str:
    done = subprocess.run(command, capture_output=True, text=True, check=False)
    if done.returncode:
        raise RoicropError(f"{command[0]} failed: {done.stderr.strip()}", "Try again in a moment.")
    return done.stdout
