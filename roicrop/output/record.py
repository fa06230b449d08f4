"""run.json: the folder's format, and the inputs and options that made it."""

import json
from pathlib import Path
from typing import Any

from roicrop.errors import OutputError, reason

RECORD = "run.json"
FORMAT_VERSION = 1


def record_text(record: dict[str, Any]) -> str:
    return json.dumps(record, indent=2) + "\n"


def read_record(out: Path) -> dict[str, Any]:
    path = out / RECORD
    try:
        record = json.loads(path.read_bytes())
    except (FileNotFoundError, NotADirectoryError) as error:
        raise OutputError(
            f"{out} is not an output folder: it has no {RECORD}.", "Give the folder that -o named."
        ) from error
    except (OSError, ValueError, RecursionError) as error:
        raise OutputError(
            f"{path} cannot be read: {reason(error)}.", "Restore it, or choose another folder."
        ) from error

    version = record.get("format_version") if isinstance(record, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise OutputError(
            f"{out} has format version {version}, and this roicrop reads up to {FORMAT_VERSION}.",
            f"Upgrade roicrop to {record.get('roicrop_version', 'a newer version')} or later.",
        )
    if version != FORMAT_VERSION or not all(
        isinstance(record.get(part), dict) for part in ("inputs", "options")
    ):
        raise OutputError(f"{path} was not written by roicrop.", "Choose another folder.")
    checked: dict[str, Any] = record
    return checked


def differences(earlier: dict[str, Any], record: dict[str, Any]) -> list[str]:
    """Name each input and option that differs. An option that is absent has its default."""
    found = []
    for part in ("inputs", "options"):
        for name in dict.fromkeys([*earlier[part], *record[part]]):
            before, now = earlier[part].get(name), record[part].get(name)
            if before != now:
                label = name.upper() if name in ("volumes", "boxes") else f"--{name}"
                found.append(
                    f"{label.replace('_', '-', 1)} was {_shown(before)}, now {_shown(now)}"
                )
    return found


def _shown(value: Any) -> str:
    if isinstance(value, list):
        return ",".join(map(_shown, value))
    if isinstance(value, dict):
        return " ".join(f"{name}={_shown(item)}" for name, item in value.items())
    if value is None or value is True:
        return "set" if value else "not set"
    return f"{value:g}" if isinstance(value, float) and float(f"{value:g}") == value else str(value)
