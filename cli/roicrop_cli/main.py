"""The `roicrop` command: its subcommands and `--version`."""

from typing import Annotated

import typer

import roicrop
from roicrop_cli import check, convert, crop, doctor, info, merge, paste, status, submit

app = typer.Typer(
    name="roicrop",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)

for _module in (crop, check, info, convert, paste, submit, status, merge, doctor):
    _name = _module.__name__.rpartition(".")[2]
    app.command(epilog=_module.EXAMPLES, no_args_is_help=_module is not doctor)(
        getattr(_module, _name)
    )


def _print_version(asked: bool) -> None:
    if asked:
        typer.echo(f"roicrop {roicrop.__version__}")
        raise typer.Exit


@app.callback()
def _roicrop(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Cut fixed-size patches out of medical volumes."""


def main() -> None:
    app()
