"""The `roicrop` command: its subcommands and `--version`."""

import gc
import os
import signal
import sys
from collections.abc import Sequence
from importlib import import_module
from typing import Annotated

import typer

import roicrop
from roicrop.runtime.memory import allow_tuning_the_allocator
from roicrop_cli.parameters import for_words
from roicrop_cli.terminal import (
    ending_quietly_at_a_closed_pipe,
    exiting_quickly,
    outlive_an_unwritable_stderr,
)
from roicrop_cli.typer_classes import CommandWithHelp, QuickGroup

# Each is a module with the function of its own name, and the examples that end its help.
COMMANDS = (
    "info",
    "check",
    "crop",
    "paste",
    "stats",
    "convert",
    "submit",
    "status",
    "merge",
    "doctor",
)


def make_app(commands: Sequence[str] = COMMANDS, words: Sequence[str] = ()) -> typer.Typer:
    """Given the `words` that follow a command, it may be able to parse only those."""
    app = typer.Typer(
        name="roicrop",
        cls=QuickGroup,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_roicrop)
    for name in commands:
        module = import_module(f"roicrop_cli.{name}")
        add = app.command(
            cls=CommandWithHelp, epilog=module.EXAMPLES, no_args_is_help=name != "doctor"
        )
        add(for_words(getattr(module, name), words))
    return app


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"roicrop {roicrop.__version__}")
        raise typer.Exit


def _roicrop(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Cut fixed-size patches out of medical scans.

    See what you have with info, look at your boxes with check, and cut them with crop.
    "roicrop COMMAND -h" gives a command's usual options and examples, and --help gives them all.
    """


def main() -> None:
    # OpenBLAS starts a busy thread on every core as NumPy loads, and our 4x4 matrices need none.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Importing makes many objects and no garbage, and Python would search them every 700.
    gc.set_threshold(200_000)
    # Some launchers ignore it, and then a child that failed seems to have ended well.
    signal.signal(signal.SIGCHLD, signal.SIG_DFL)
    outlive_an_unwritable_stderr()
    allow_tuning_the_allocator()
    # Setting up the options of all the commands would take a tenth of a short run.
    named = [name for name in sys.argv[1:2] if name in COMMANDS]
    with exiting_quickly(), ending_quietly_at_a_closed_pipe():
        (make_app(named, sys.argv[2:]) if named else make_app())()
