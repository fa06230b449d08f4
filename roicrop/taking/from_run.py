"""What an earlier run offers: all of itself, or what a model that was trained on it must see."""

import os
import re
from dataclasses import replace
from pathlib import Path
from typing import Any

from roicrop import files
from roicrop.errors import OptionError
from roicrop.files.urls import is_url, spelled
from roicrop.files.walk import expand
from roicrop.options.against_options import BOXES, names_a_set
from roicrop.options.declaration import Panel
from roicrop.options.image_options import MAIN, MASK
from roicrop.options.output_formats import FORMAT_RULES
from roicrop.options.parsers import input_path, orient
from roicrop.options.patch_options import Center
from roicrop.options.settings import OPTIONS, SELF
from roicrop.records.run_record import A_DICT, DIRECTION, NATIVE, TO_REPEAT, parse_record
from roicrop.store.migrations import direction_in_journals
from roicrop.taking.offer import (
    INPUTS,
    VOLUMES,
    Offer,
    as_typed,
    read_source,
    require_valid,
)

# What a model sees. A new option counts if it is under one of these two headings.
_SEEN = {name for name, option in OPTIONS.items() if option.panel in (Panel.PATCH, Panel.VALUES)}
_SEEN |= {"format", "stack", "channel", "mask_labels", "mask_channels", "mask_interp"}
_IN_MEMORY = re.compile(r"<.* in memory>")


def offer_of_run(path: Path, volumes: object, boxes: object) -> Offer:
    """`path` is its run.json. `volumes` and `boxes` are this command's own, or None."""
    record = parse_record(path, read_source(path))
    inputs = record["inputs"]
    keywords = _keywords(path, record, [MAIN, *inputs.get("with", ())])
    direction = record.get(DIRECTION)
    if direction == NATIVE:
        keywords["orient"], direction = NATIVE, None
    offer = Offer(
        keywords,
        images=[*inputs.keys() & {MASK}, *inputs.get("with", ())],
        direction=direction and orient("orient", direction),
        mask_numbers=record.get(TO_REPEAT, {}).get("label_names"),
    )
    if volumes is None or _gives_secret_again(record, volumes, boxes):
        return _with_inputs(offer, path, record)
    return _what_a_model_sees(offer, path, record)


def _what_a_model_sees(offer: Offer, path: Path, record: dict[str, Any]) -> Offer:
    seen = {name: value for name, value in offer.keywords.items() if name in _SEEN}
    if seen.get("center") == Center.RANDOM:  # which is there to make copies differ
        del seen["center"]
    if names_a_set("box_size", seen.get("box_size")):
        seen["box_size"] = seen["box_size"].get(BOXES)
    needs_direction = seen.get("orient", "box") == "box"
    direction = offer.direction or (direction_in_journals(path.parent) if needs_direction else None)
    has_labels = record["inputs"].get(MASK, SELF) != SELF
    # The numbers of groups follow from the option, and are not those of the masks' own regions.
    has_groups = any("=" in str(entry) for entry in seen.get("mask_labels", ()))
    written = None if has_groups else record.get("labels")
    numbers = (offer.mask_numbers or written) if has_labels else None
    return Offer(seen, offer.images, direction, numbers, needs_direction and not direction)


def _with_inputs(offer: Offer, path: Path, record: dict[str, Any]) -> Offer:
    inputs, more, names = record["inputs"], record.get(TO_REPEAT, {}), offer.mask_numbers
    from_here, found = more.get("inputs_from_here", {}), {}
    for name in INPUTS:
        if (key := name.rstrip("_")) in inputs:
            found[name] = _where_now(inputs[key], from_here.get(key), path.parent)
    unusable = {
        as_typed(url): f"{url} had a password or a query, which {path} does not keep"
        for url in more.get("withheld", ())
    }
    if found.get("label_names") == A_DICT:
        unusable[A_DICT] = f"{path} does not keep the dict that label_names was"
        found["label_names"] = names or A_DICT
    unusable |= {
        text: f"The run of {path} had {text}"
        for value in found.values()
        for text in (value.values() if isinstance(value, dict) else [value])
        if _IN_MEMORY.fullmatch(str(text))
    }
    return replace(
        offer,
        keywords=found
        | offer.keywords
        | ({"skip_missing": True} if more.get("skip_missing") else {}),
        mask_numbers=None if "label_names" in found else names,
        unusable=unusable,
    )


def _keywords(path: Path, record: dict[str, Any], images: list[str]) -> dict[str, Any]:
    """Return the options as they would be given. The record has them as they were parsed."""
    keywords = dict(record["options"])
    for name in sorted(keywords.keys() - (OPTIONS.keys() - INPUTS)):
        raise OptionError(
            f"{path} has the option {name!r}, which this roicrop does not know.",
            f"Upgrade roicrop to {record.get('roicrop_version', 'a newer version')} or later.",
        )
    require_valid(path, keywords)
    size, has_depth = keywords.get("size"), record.get(TO_REPEAT, {}).get("size_has_depth")
    if isinstance(size, list) and size == size[:1] * 3 and not has_depth:
        keywords["size"] = size[0]

    def by_image(name: str) -> dict[str, Any]:
        value = keywords.get(name, {})
        return value if isinstance(value, dict) else {MAIN: value}

    rules = FORMAT_RULES.get(str(keywords.get("format")))
    if rules and rules.value_range:  # run.json leaves out the usual defaults, which are not its own
        kinds = keywords["normalize"] = dict.fromkeys(images, "none") | by_image("normalize")
        usual = {image: [0, 1] for image, kind in kinds.items() if kind == "minmax"}
        keywords["range"] = usual | by_image("range")
    if keywords.get("stack") and MAIN in by_image("dtype"):  # the other channels follow it
        keywords["dtype"] = by_image("dtype")[MAIN]
    return keywords


def _gives_secret_again(record: dict[str, Any], volumes: object, boxes: object) -> bool:
    """Such VOLUMES are not other ones: there is no way to repeat the run without them."""

    def recorded_as(given: object) -> object:
        if isinstance(given, list | tuple):
            return list(map(recorded_as, given))
        if isinstance(given, str | os.PathLike):
            return files.absolute(input_path("VOLUMES or BOXES", given))
        return None

    inputs, withheld = record["inputs"], record.get(TO_REPEAT, {}).get("withheld", ())
    own = inputs.get(VOLUMES)
    return (
        not set(withheld).isdisjoint(own if isinstance(own, list) else [own])
        and recorded_as(volumes) == own
        and (boxes is None or recorded_as(boxes) == inputs.get(BOXES))
    )


def _where_now(recorded: Any, from_here: Any, folder: Path) -> Any:
    """An input that is not where it was may have moved together with the output folder."""
    if isinstance(recorded, dict):
        return {k: _where_now(v, (from_here or {}).get(k), folder) for k, v in recorded.items()}
    if isinstance(recorded, list):
        pairs = zip(recorded, from_here or [None] * len(recorded), strict=False)
        return [_where_now(*pair, folder) for pair in pairs]
    if not str(recorded).startswith("/"):
        return as_typed(spelled(str(recorded)))
    if from_here and not is_url(folder) and not expand(recorded):
        moved = files.absolute(folder / from_here)
        recorded = moved if expand(moved) else recorded
    # As it was most likely typed, so that the manifest names the box file as before.
    inside = recorded.removeprefix(f"{Path.cwd()}/")
    return recorded if inside.startswith("~") or ":" in inside else inside
