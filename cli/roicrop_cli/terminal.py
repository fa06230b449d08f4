"""Messages, progress and exit codes. All but results goes to standard error."""

import atexit
import io
import json
import os
import re
import signal
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, nullcontext
from functools import cache
from typing import TYPE_CHECKING, Annotated, Any, NoReturn

import typer

from roicrop.errors import RoicropError, UnwritableError, reason

if TYPE_CHECKING:
    from rich.console import Console

    from roicrop.tally import Notice

MESSAGES = "To choose what is printed"
Json = Annotated[
    bool,
    typer.Option(
        "--json", help="Print the result as JSON on standard output.", rich_help_panel=MESSAGES
    ),
]
Quiet = Annotated[
    bool, typer.Option("--quiet", "-q", help="Print errors only.", rich_help_panel=MESSAGES)
]
Debug = Annotated[
    bool,
    typer.Option(
        "--debug", help="Show tracebacks, and each volume's reader.", rich_help_panel=MESSAGES
    ),
]

_STYLES = {"error": "bold red", "warning": "bold yellow", "hint": "bold cyan"}
_CONTROL = "[\x00-\x09\x0b-\x1f\x7f-\x9f\ud800-\udfff]"


@cache
def _console() -> "Console":
    from rich.console import Console

    return Console(stderr=True, soft_wrap=True, markup=False, emoji=False, highlight=False)


def _is_log() -> bool:
    """Tell whether messages go to a file or a pipe, where they need no rich."""
    forced = os.environ.keys() & {"FORCE_COLOR", "TTY_COMPATIBLE"}
    return sys.stderr is not None and not (sys.stderr.isatty() or forced)


def printable(text: str) -> str:
    """Spell out control characters, so that a name in a file cannot drive the terminal."""
    return text if text.isprintable() else re.sub(_CONTROL, lambda m: ascii(m[0])[1:-1], text)


def say(text: str, label: str | None = None) -> None:
    """Print a line, after "error", "warning" or "hint" if that is its `label`."""
    start = f"{label}: " if label else ""
    if _is_log():
        print(start + printable(text), file=sys.stderr, flush=True)
    else:
        from rich.text import Text

        _console().print(Text.assemble((start, _STYLES.get(label or "", "")), printable(text)))


def print_json(result: Any) -> None:
    print(json.dumps(result, indent=2))


def examples(*commands: str) -> str:
    """Return the end of a command's help."""
    return "\n  ".join(["Examples:", *commands])


class _Terminated(BaseException):
    """Raised on SIGTERM, as KeyboardInterrupt is on SIGINT."""


def _terminate(*_: object) -> NoReturn:
    raise _Terminated


@contextmanager
def _showing_the_log() -> Iterator[None]:
    import logging

    class Handler(logging.Handler):
        def emit(self, record: logging.LogRecord) -> None:
            say(record.getMessage(), "debug")

    log, handler = logging.getLogger("roicrop"), Handler()
    log.setLevel(logging.DEBUG)
    log.addHandler(handler)
    try:
        yield
    finally:
        log.removeHandler(handler)
        log.setLevel(logging.NOTSET)


@contextmanager
def reporting(*, debug: bool, resumes: bool = False) -> Iterator[None]:
    """Turn errors into a message and exit code 2, and SIGINT and SIGTERM into 130 and 143."""
    before = signal.signal(signal.SIGTERM, _terminate)
    try:
        with _showing_the_log() if debug else nullcontext():
            yield
    except (KeyboardInterrupt, _Terminated) as stop:
        say("Interrupted. The same command resumes." if resumes else "Interrupted.")
        sys.stdout.flush()
        # A thread may be deep in a large volume, and a normal exit would wait for it.
        os._exit(130 if isinstance(stop, KeyboardInterrupt) else 143)
    except (typer.Exit, BrokenPipeError):
        raise
    except Exception as error:
        if debug:
            _console().print_exception()
        _report(error, resumes=resumes)
        raise typer.Exit(2) from error
    finally:
        signal.signal(signal.SIGTERM, before)


class _Messages(io.FileIO):
    """A file that drops what it cannot write. A closed pipe still ends the command."""

    def write(self, data: Any) -> int:
        try:
            return super().write(data)
        except BrokenPipeError:
            raise
        except OSError:
            return len(data)


def outlive_an_unwritable_stderr() -> None:
    """A full disk under the log must neither stop the work nor change its exit code."""
    if (stream := sys.__stderr__) and stream is sys.stderr:
        file = io.BufferedWriter(_Messages(stream.fileno(), "w", closefd=False))
        sys.stderr = io.TextIOWrapper(file, stream.encoding, stream.errors, line_buffering=True)


@contextmanager
def ending_quietly_at_a_closed_pipe() -> Iterator[None]:
    """Exit with 141, as a shell's own tools do, if nobody reads standard output or error any more.

    SIGPIPE's default action would do that too, but also when a reader process has crashed.
    """
    try:
        try:
            yield
        finally:
            for stream in filter(None, [sys.stdout, sys.stderr]):
                stream.flush()
    except (BrokenPipeError, SystemExit) as stop:
        # typer and rich each turn the error into exit 1, which means that boxes failed.
        if isinstance(stop, BrokenPipeError) or isinstance(stop.__context__, BrokenPipeError):
            os._exit(141)  # a normal exit would flush again, and print that error
        raise


@contextmanager
def exiting_quickly() -> Iterator[None]:
    """End the process once Python has waited for its threads and run its exit handlers.

    It would go on to take every module apart, which lasts a tenth as long as a short run.
    """
    code: object = None

    def leave() -> None:
        if isinstance(code, int):
            for stream in filter(None, [sys.stdout, sys.stderr]):
                stream.flush()
            os._exit(code)

    atexit.register(leave)  # it runs after the handlers that the command registers
    try:
        yield
    except SystemExit as stop:
        code = stop.code
        raise


def _report(error: Exception, *, resumes: bool) -> None:
    hint: str | None
    if resumes and isinstance(error, UnwritableError):
        message, hint = error.message, f"{error.hint} The same command resumes."
    elif isinstance(error, RoicropError):
        message, hint = error.message, error.hint
    elif isinstance(error, MemoryError):
        message, hint = "Out of memory.", "Lower --jobs or --size, or ask for more memory."
    elif isinstance(error, OSError):
        message, hint = f"{error.filename or 'The system'}: {reason(error)}.", None
    else:
        message = f"Unexpected {type(error).__name__}: {reason(error)}."
        hint = "This is a fault in roicrop. Run again with --debug, and report what it prints."
    say(message, "error")
    if hint:
        say(hint, "hint")


@contextmanager
def progress(noun: str, *, quiet: bool) -> Iterator[Callable[[int, int], None]]:
    """Yield `update(done, total)`: a bar on a terminal, and an occasional line in a log."""
    if quiet:
        yield lambda done, total: None
    elif _shows_bars():
        from rich import progress as bars

        from roicrop.runtime.threads import starting_thread

        columns = (bars.BarColumn(), bars.MofNCompleteColumn(), noun, bars.TimeRemainingColumn())
        bar = bars.Progress(*columns, console=_console(), transient=True)
        try:
            with starting_thread():
                bar.start()
            task = bar.add_task(noun, total=None)
            yield lambda done, total: bar.update(task, completed=done, total=total)
        finally:
            bar.stop()
    else:
        from roicrop.commands.summary import progress_lines

        yield progress_lines(noun, say)


def log(*, quiet: bool) -> Callable[[str], None]:
    """Return a function that prints a line, but only where no bar shows how the run goes."""
    return (lambda line: None) if quiet or _shows_bars() else say


def _shows_bars() -> bool:
    return not _is_log() and _console().is_terminal and not _console().is_dumb_terminal


def say_notices(
    warnings: "list[Notice]", failures: "list[Notice]", *, quiet: bool, has_manifest: bool = False
) -> None:
    """Print the first few of each, and say where the rest can be found."""
    shown = 10 if has_manifest else 8
    for label, notices in (("warning", [] if quiet else warnings), ("error", failures)):
        for notice in notices[:shown]:
            say(notice.line(notice.where), label)
        if len(notices) > shown and has_manifest:
            say("There are more, of other kinds: see the manifest's message column.", label)
        elif len(notices) > shown:
            say(f"There are {len(notices) - shown:,} more, which --json lists.", label)


def in_brackets(counts: dict[str, int]) -> str:
    """Return text such as " (2 skipped, 1 failed)", or none if every count is 0."""
    listed = ", ".join(f"{count:,} {name}" for name, count in counts.items() if count)
    return f" ({listed})" if listed else ""
