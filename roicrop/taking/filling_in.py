"""Adding what `--from` offers to what a command was given, which overrides it."""

from collections.abc import Iterable, Mapping, Set
from pathlib import Path
from typing import Any

from roicrop import files
from roicrop.errors import OptionError, reason
from roicrop.files.urls import as_input, spelled
from roicrop.options.against_options import AGAINST, BOXES, CAN_NAME_AGAINST, JOIN, names_a_set
from roicrop.options.declaration import PathText
from roicrop.options.image_options import ALL, MAIN, MASK
from roicrop.options.parsers import input_path, parts_of
from roicrop.options.settings import OPTIONS, SELF, Taken
from roicrop.records.run_record import RECORD
from roicrop.taking.offer import (
    INPUTS,
    KEYS,
    VOLUMES,
    WHAT_TO_GIVE,
    Offer,
    nearest_key,
)

_BY_IMAGE = {"with_", "transform", *(name for name, option in OPTIONS.items() if option.naming)}


def with_taken(
    given: dict[str, Any], source: PathText, left_out: str | Iterable[str], usable: Set[str]
) -> tuple[dict[str, Any], Taken]:
    """Return all the keywords, and which of them were taken."""
    path = Path(input_path("--from", source)).expanduser()
    offer, wanted = _offer(path, given), usable - _keys_named(left_out)
    if "series" in given:
        given = given | {"series": _series_by_image(given["series"], offer.images)}
    taken = {
        name: rest
        for name, value in offer.keywords.items()
        if name in wanted and (rest := _not_overridden(name, value, given.get(name))) is not None
    }
    taken = _without_idle(taken, offer, _joined(taken, given))
    _require_usable(taken, offer)
    keywords = _joined(taken, given)
    others = [image for image in offer.images if image != MASK]
    if isinstance(paths := keywords.get("with_"), Mapping):
        # Under --stack they are channels, whose order must not depend on how they are typed.
        keywords["with_"] = {image: paths[image] for image in (*others, *paths) if image in paths}

    takes = wanted - given.keys()
    warnings = [
        f"{spelled(path)} has --with {image}, which this run lacks"
        for image in others
        if "with_" in wanted and image not in _inputs_named_in(keywords)
    ]
    if "orient" in takes and offer.lacks_direction:
        warnings.append(f"{spelled(path)} does not say its patches' direction. Give --orient")
    has_numbers = "label_names" in takes and _has_labels(keywords)
    return keywords, Taken(
        source=spelled(path),
        keywords={name: _without_secrets(name, value) for name, value in taken.items()},
        direction=offer.direction if "orient" in takes else None,
        mask_numbers=offer.mask_numbers if has_numbers else None,
        warnings=warnings,
    )


def _offer(path: Path, given: Mapping[str, Any]) -> Offer:
    if files.is_dir(path):
        if not files.exists(path / RECORD):
            raise OptionError(f"--from {path} has no {RECORD}.", WHAT_TO_GIVE)
        path /= RECORD
    if path.suffix.lower() == ".json":
        from roicrop.taking.from_run import offer_of_run

        try:
            return offer_of_run(path, given.get(VOLUMES), given.get(BOXES))
        except (TypeError, AttributeError) as error:
            raise OptionError(
                f"--from {path} is not as roicrop wrote it: {reason(error)}.",
                "Restore it. To choose options by hand, write a TOML file.",
            ) from error
    from roicrop.taking.from_toml import offer_of_toml

    return offer_of_toml(path)


def _keys_named(left_out: str | Iterable[str]) -> set[str]:
    """Take keywords, or flags with or without their dashes."""
    by_word = {key.rstrip("_"): key for key in KEYS} | {"no_verify": "verify"}
    texts = [left_out] if isinstance(left_out, str) else left_out
    found = set()
    for word in (word.strip() for text in texts for word in parts_of(text)):
        if (plain := word.lower().replace("-", "_").strip("_")) not in by_word:
            nearest = nearest_key(word, by_word).replace("_", "-")
            raise OptionError(
                f"--from-except names {word!r}, which is no option. The nearest is {nearest!r}.",
                "Give names such as keep-inside,clip.",
            )
        found.add(by_word[plain])
    return found


def _parts(name: str, value: Any) -> dict[str, Any]:
    """Return a value by the images or the sets of boxes that it is for. Others have one part."""
    if value is None:
        return {}
    if name in _BY_IMAGE:
        return dict(value) if isinstance(value, Mapping) else {MAIN: value}
    if names_a_set(name, value):
        return {part: own for part, own in value.items() if own is not None}
    return {BOXES: value}


def _whole(name: str, parts: dict[str, Any]) -> Any:
    """Undo `_parts`."""
    main = MAIN if name in _BY_IMAGE else BOXES
    return parts[main] if parts.keys() == {main} else parts or None


def _not_overridden(name: str, offered: Any, given: Any) -> Any:
    """So `--clip adc=0,3000` leaves the main image the clip that is offered."""
    overridden = _parts(name, given)
    parts = {} if ALL in overridden else _parts(name, offered)
    return _whole(name, {part: own for part, own in parts.items() if part not in overridden})


def _joined(taken: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    both = taken.keys() & given.keys()
    joined = {n: _whole(n, _parts(n, taken[n]) | _parts(n, given[n])) for n in both}
    return taken | given | joined


def _has_labels(keywords: Mapping[str, Any]) -> bool:
    """Whether there is a mask with labels of its own."""
    mask = keywords.get(MASK, SELF)
    return not (isinstance(mask, str) and mask == SELF)


def _without_idle(taken: dict[str, Any], offer: Offer, keywords: dict[str, Any]) -> dict[str, Any]:
    """Leave out what was offered for an input that the offer has, and this run lacks."""
    lacking = {*offer.images, *offer.keywords.keys() & {AGAINST, JOIN}} - _inputs_named_in(keywords)
    left = {}
    for name, value in taken.items():
        # To --transform, the mask of --within is "mask" too.
        idle = lacking - {MASK} if name == "transform" and "within" in keywords else lacking
        if name in _BY_IMAGE or name in CAN_NAME_AGAINST:
            value = _whole(name, {k: v for k, v in _parts(name, value).items() if k not in idle})
        if name.startswith("mask_") and MASK in offer.images:
            is_of_use = MASK in keywords if name == "mask_interp" else _has_labels(keywords)
            value = value if is_of_use else None
        if value is not None and not (name == "join_on" and JOIN in lacking):
            left[name] = value
    return left


def _inputs_named_in(keywords: Mapping[str, Any]) -> set[str]:
    return {*keywords.keys() & {MASK, AGAINST, JOIN}, *_parts("with_", keywords.get("with_"))}


def _series_by_image(given: Any, images: list[str]) -> Any:
    """The command line could not tell `--series adc=2` from a description, not knowing of adc."""
    parts = _parts("series", given)
    image, equals, series = str(parts.get(MAIN)).partition("=")
    if equals and image in images:
        return {name: own for name, own in parts.items() if name != MAIN} | {image: series}
    return given


def _require_usable(taken: dict[str, Any], offer: Offer) -> None:
    for name in (name for name in INPUTS if name in taken):
        for part in _parts(name, taken[name]).values():
            for text in part if isinstance(part, list) else [part]:
                if isinstance(text, str) and text in offer.unusable:
                    label = OPTIONS[name].flag if name in OPTIONS else name.upper()
                    raise OptionError(f"{offer.unusable[text]}.", f"Give {label} again.")


def _without_secrets(name: str, value: Any) -> Any:
    if name not in INPUTS or (name == "label_names" and isinstance(value, dict)):
        return value
    if isinstance(value, dict):
        return {part: _without_secrets(name, own) for part, own in value.items()}
    if isinstance(value, list):
        return [_without_secrets(name, own) for own in value]
    return spelled(as_input(name, value))
