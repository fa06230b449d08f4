"""The loop of a worker process: see `workers`. Its one argument is a private scratch folder."""

import os
import pickle
import signal
import sys
import warnings
from collections.abc import Callable
from typing import Any

from roicrop.errors import RoicropError, VolumeError, reason

_SECONDS_PER_FILE = 120


def _answer(function: Callable[..., Any], call: tuple[Any, ...]) -> Any:
    signal.alarm(_SECONDS_PER_FILE)  # ends the process, even inside native code
    try:
        return function(*call)
    except RoicropError as error:
        return error
    except Exception as error:
        return VolumeError(
            f"{call[0]} cannot be read: {reason(error)}.", "Copy or export the file again."
        )
    finally:
        signal.alarm(0)


def main(scratch: str) -> None:
    os.environ["TMPDIR"] = scratch
    warnings.simplefilter("ignore")
    replies = os.fdopen(os.dup(1), "wb")
    os.dup2(2, 1)  # what native code prints must not mix with the replies
    try:
        while True:
            function, calls = pickle.load(sys.stdin.buffer)
            for call in calls:
                pickle.dump(_answer(function, call), replies, pickle.HIGHEST_PROTOCOL)
                replies.flush()
    except (EOFError, BrokenPipeError):
        import shutil

        shutil.rmtree(scratch, ignore_errors=True)  # a killed parent cannot remove it


if __name__ == "__main__":
    main(sys.argv[1])
