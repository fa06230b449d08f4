"""run.json: the folder's format, and the inputs and options that made it."""

import json
import os
import re
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import roicrop
from roicrop.errors import OutputError, reason
from roicrop.files import absolute
from roicrop.files.urls import has_secret, spelled
from roicrop.files.walk import PathList
from roicrop.options.against_options import AGAINST, BOXES, JOIN
from roicrop.options.declaration import Option, options_of
from roicrop.options.image_options import MAIN, ImageOptions
from roicrop.options.inputs import InMemory, Insisted
from roicrop.options.settings import SELF, Options

RECORD = "run.json"
FORMAT_VERSION = 1
# The key of the direction that the patches share, unless --orient gives a code.
DIRECTION, NATIVE = "direction", "native"
# The key of what `--from` needs to repeat the run, and a resume may change. It may be absent.
TO_REPEAT = "to_repeat"
# In place of a path, for label names that were given in Python.
A_DICT = "a dict"
_ITEMS_SHOWN = 20


def run_record(
    options: Options, out: Path = Path(), label_names: dict[str, Any] | None = None
) -> dict[str, Any]:
    """Return run.json's content. Its options are the keywords of `crop` that change the patches.

    Those at their defaults are left out, so that a later version's new options do not make this
    version's folders differ. Only the format and the size are always there.
    """
    chosen = {"format": options.format, "size": options.patch.size or "auto"}
    for option, value in _not_at_default(options):
        if option.changes_patches and not option.is_input:
            chosen.setdefault(option.name, value)
    direction = options.patch.direction
    if chosen.get("orient") == NATIVE:
        del chosen["orient"]
        direction = NATIVE
    inputs = inputs_of(options)
    return {
        "format_version": FORMAT_VERSION,
        "roicrop_version": roicrop.__version__,
        "inputs": inputs,
        # As they will be read back: tuples become lists, and a margin its text.
        "options": json.loads(json.dumps(chosen, default=str)),
        TO_REPEAT: {
            "inputs_from_here": _from_folder(inputs, out),
            "size_has_depth": options.patch.states_depth,
            "skip_missing": options.skip_missing,
            "label_names": label_names,
            "withheld": [spelled(path) for path in options.given_paths if has_secret(path)],
        },
    } | ({DIRECTION: direction} if direction else {})


def with_recorded_direction(options: Options, out: Path) -> Options:
    """Keep the direction of the run in `out`, whichever volume has come to be the first."""
    patch = options.patch
    if patch.direction or not (patch.takes_run_direction and (out / RECORD).exists()):
        return options
    direction = read_record(out).get(DIRECTION)
    if not re.fullmatch("[RLAPSI]{3}", str(direction)):
        return options
    return replace(options, patch=replace(patch, direction=direction))


def inputs_of(options: Options) -> dict[str, Any]:
    """Return what a run reads, by name: an absolute path or pattern, or a dict of those."""
    inputs = {"volumes": _absolute(options.images[0].path)}
    if options.boxes:
        inputs["boxes"] = _absolute(options.boxes)
    for option, value in _not_at_default(options):
        if option.name == "label_names" and isinstance(value, dict):
            inputs[option.name] = A_DICT
        elif option.is_input:
            inputs[option.name.rstrip("_")] = _absolute(value)
    for name in options.transform.keys() - options.transform_files.keys():
        inputs["transform"][name] = options.transform[name]
    if options.mask_is_self:
        inputs["mask"] = SELF
    return inputs


def _not_at_default(options: Options) -> Iterator[tuple[Option, Any]]:
    """Yield options with their values, which go by name if any but the main one is named."""
    comparing = options.comparing
    reading = replace(options.reading, where=options.reading.where + comparing.tests)
    for sets in (
        {BOXES: options.patch, AGAINST: comparing.placing},
        {BOXES: options.more},
        {BOXES: options},
        {BOXES: reading, AGAINST: comparing.reading, JOIN: options.joining},
    ):
        for option in options_of(sets[BOXES]):
            values = {name: getattr(settings, option.name) for name, settings in sets.items()}
            if values := {k: value for k, value in values.items() if not option.is_default(value)}:
                yield option, values[BOXES] if values.keys() == {BOXES} else values
    for option in options_of(ImageOptions):
        values = {
            image.name: getattr(image, option.name)
            for image in options.images
            if option.can_name(image.name) and not option.is_default(getattr(image, option.name))
        }
        if values:
            yield option, values[MAIN] if values.keys() == {MAIN} else values


def _absolute(paths: str | InMemory | dict[str, str | InMemory]) -> Any:
    if isinstance(paths, InMemory):
        return str(paths)
    if isinstance(paths, dict):
        return {name: _absolute(path) for name, path in paths.items()}
    return list(map(absolute, paths.paths)) if isinstance(paths, PathList) else absolute(paths)


def with_each_path(inputs: Any, change: Callable[[str], str]) -> Any:
    """Return a record's inputs with each path changed. Words such as `self` stay."""
    if isinstance(inputs, dict):
        return {name: with_each_path(value, change) for name, value in inputs.items()}
    if isinstance(inputs, list):
        return [with_each_path(value, change) for value in inputs]
    return change(inputs) if isinstance(inputs, str) and inputs.startswith("/") else inputs


def each_input(inputs: Mapping[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each path or pattern among a run's inputs, after the input's name."""
    for name, given in inputs.items():
        several = given.values() if isinstance(given, dict) else given
        for one in several if isinstance(given, dict | list) else [given]:
            if isinstance(one, str | os.PathLike):
                yield name, os.fspath(one)


def _from_folder(inputs: dict[str, Any], out: Path) -> Any:
    return with_each_path(inputs, lambda path: os.path.relpath(path, out))


def record_for(out: Path, other: dict[str, Any]) -> dict[str, Any]:
    """Return how the run of another folder's record would have begun its record in `out`."""
    begun = ("format_version", "roicrop_version", "inputs", "options", TO_REPEAT, DIRECTION)
    record = {key: other[key] for key in begun if key in other}
    if TO_REPEAT in record:
        from_here = _from_folder(record["inputs"], out)
        record[TO_REPEAT] = record[TO_REPEAT] | {"inputs_from_here": from_here}
    return record


def record_text(record: dict[str, Any]) -> str:
    return json.dumps(record, indent=2) + "\n"


def read_record(out: Path) -> dict[str, Any]:
    try:
        data = (out / RECORD).read_bytes()
    except (FileNotFoundError, NotADirectoryError) as error:
        raise OutputError(
            f"{out} is not an output folder: it has no {RECORD}.", "Give the folder that -o named."
        ) from error
    except OSError as error:
        raise _unreadable(out / RECORD, error) from error
    return parse_record(out / RECORD, data)


def _unreadable(path: Path, error: Exception) -> OutputError:
    return OutputError(
        f"{path} cannot be read: {reason(error)}.", "Restore it, or choose another folder."
    )


def parse_record(path: Path, data: bytes) -> dict[str, Any]:
    try:
        record = json.loads(data)
    except (ValueError, RecursionError) as error:
        raise _unreadable(path, error) from error
    version = record.get("format_version") if isinstance(record, dict) else None
    if isinstance(version, int) and version > FORMAT_VERSION:
        raise OutputError(
            f"{path.parent} has format version {version}, and this roicrop reads up to "
            f"{FORMAT_VERSION}.",
            f"Upgrade roicrop to {record.get('roicrop_version', 'a newer version')} or later.",
        )
    if version != FORMAT_VERSION or not all(
        isinstance(record.get(part), dict) for part in ("inputs", "options")
    ):
        raise OutputError(f"{path} was not written by roicrop.", "Choose another folder.")
    checked: dict[str, Any] = record
    return checked


def has_patch_boxes(record: dict[str, Any]) -> bool:
    """Whether the run of this run.json writes patch_boxes.csv."""
    return bool(record["options"].get("all_boxes"))


def recorded_names(out: Path) -> dict[str, int]:
    """Return the labels' numbers by their names. Not from labels.json, which users may edit."""
    names = read_record(out).get("labels") if (out / RECORD).exists() else None
    return names if isinstance(names, dict) else {}


def differences(earlier: dict[str, Any], record: dict[str, Any]) -> list[str]:
    """Name each option that differs, and each input that has come or gone. Paths do not count."""
    found = [
        _change(name, before, now)
        for name, before, now in _pairs(earlier["inputs"], record["inputs"])
        if _without_paths(before) != _without_paths(now)
    ]
    found += [_change(*pair) for pair in _pairs(earlier["options"], record["options"])]
    before, now = earlier.get(DIRECTION), record.get(DIRECTION)
    # Until its plan is made, a run knows only whether it keeps each volume's own direction.
    if before and before != now and (now or before == NATIVE) and not found:
        found.append(
            f"the patches' direction was {before}, now {now or 'that of the first volume'}"
        )
    return found


def moved_inputs(earlier: dict[str, Any], record: dict[str, Any]) -> list[str]:
    """Name each input whose path differs."""
    return [_change(*pair) for pair in _pairs(earlier["inputs"], record["inputs"])]


def lie_as_before(earlier: dict[str, Any], record: dict[str, Any]) -> bool:
    """Whether each input has kept its path, or has moved together with the output folder."""
    before, now = (one.get(TO_REPEAT, {}).get("inputs_from_here", {}) for one in (earlier, record))
    moved = (name for name, _, _ in _pairs(earlier["inputs"], record["inputs"]))
    return all(before.get(name) == now.get(name) for name in moved)


def _pairs(earlier: dict[str, Any], today: dict[str, Any]) -> Iterator[tuple[str, Any, Any]]:
    """Yield each name whose values differ, with those. An option that is absent has its default."""
    for name in dict.fromkeys([*earlier, *today]):
        # What counts of this file is the numbers, which `refuse_renumbering` and the keys compare.
        if earlier.get(name) != today.get(name) and name != "label_names":
            yield name, earlier.get(name), today.get(name)


def _without_paths(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_paths(one) for name, one in value.items()}
    return value if value in (None, SELF, *Insisted) else "a path"


def _change(name: str, before: Any, now: Any) -> str:
    label = name.upper() if name in ("volumes", "boxes") else f"--{name}"
    return f"{label.replace('_', '-', 1)} was {shown(before)}, now {shown(now)}"


def shown(value: Any) -> str:
    """Return an option's value much as it is typed."""
    if isinstance(value, list | dict):
        if isinstance(value, list):
            first = ",".join(map(shown, value[:_ITEMS_SHOWN]))
        else:
            first = " ".join(f"{k}={shown(v)}" for k, v in islice(value.items(), _ITEMS_SHOWN))
        more = len(value) - _ITEMS_SHOWN
        return f"{first} and {more:,} more" if more > 0 else first
    if value is None or value is True:
        return "set" if value else "not set"
    return f"{value:g}" if isinstance(value, float) and float(f"{value:g}") == value else str(value)
