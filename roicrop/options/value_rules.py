"""How the options for values bear on each other: what one implies, and what has no meaning."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from roicrop.errors import OptionError
from roicrop.options.image_options import MAIN, MASK, ImageOptions, StatsOf
from roicrop.options.output_formats import FORMAT_RULES, FORMATS
from roicrop.options.parsers import either
from roicrop.options.settings import Options
from roicrop.options.value_parsers import Normalize

_TAKING_STATISTICS = (
    "--normalize zscore, --normalize minmax without --clip, or percentiles in --clip"
)
# Images can share statistics only if they agree in these.
_OF_SCALING = ("clip", "normalize", "range", "stats", "stats_of", "background")


def implied_by_format(format: str) -> dict[str, Any]:
    """Return the options of the whole run that its format turns on."""
    return {"stack": True} if FORMAT_RULES[format].stacks else {}


def with_implied(
    values: dict[str, Any], main: Mapping[str, Any], run: Mapping[str, Any]
) -> dict[str, Any]:
    """Add what the run's format and `--stack` imply to an image's parsed options."""
    if run.get("stack"):
        of_main = {"dtype": main["dtype"]} if "dtype" in main else {}
        values = of_main | values | {"stacked": True}
    rules = FORMAT_RULES[run["format"]]
    values = {**rules.defaults, **values}
    if rules.value_range and values.get("normalize") is Normalize.MINMAX:
        values = {"range": rules.value_range} | values
    return values


def without_effect(image: ImageOptions) -> dict[str, str]:
    """Return the options that can do nothing for this image, each with what it would need."""
    found = {}
    if image.normalize is not Normalize.MINMAX:
        found["range"] = "--normalize minmax"
    if not image.needs_statistics:
        found["stats"] = _TAKING_STATISTICS
        if image.background is None:
            found["stats_of"] = f"--background, {_TAKING_STATISTICS}"
    if image.stats_of is StatsOf.ALL:
        found["background"] = "--stats-of nonzero, positive or mask"
    return found


def with_joint_statistics(images: tuple[ImageOptions, ...]) -> tuple[ImageOptions, ...]:
    """Tell each image that takes statistics whose it shares, under `--joint-stats`."""
    if not any(image.needs_statistics for image in images):
        raise OptionError("--joint-stats has no effect.", f"It needs {_TAKING_STATISTICS}.")
    main, *others = (image for image in images if image.name != MASK)
    for other in others if main.stacked else ():
        for name in (name for name in _OF_SCALING if getattr(other, name) != getattr(main, name)):
            flag = f"--{name.replace('_', '-')}"
            raise OptionError(
                f"--joint-stats scales all that is stacked alike, but {flag} differs between the "
                f"main image and {other.name}.",
                f"Give it once for them all, as {flag} all=VALUE.",
            )
    return tuple(
        replace(image, joint_with=MAIN if image.stacked else image.name)
        if image.needs_statistics
        else image
        for image in images
    )


def refuse_without_effect(name: str, image: str, needs: str) -> OptionError:
    which = "the main image" if image == MAIN else image
    return OptionError(
        f"--{name.replace('_', '-')} has no effect on {which}.",
        f"It needs {needs}, given for the same image.",
    )


def refuse_contradictions(options: Options) -> None:
    images = [image for image in options.images if image.name != MASK]
    rules = FORMAT_RULES[options.format]
    needing_a_mask = {
        "--skip-empty": options.skip_empty,
        "--stats-of mask": any(image.stats_of is StatsOf.MASK for image in images),
        f"--format {options.format}": bool(rules.label_map_for),
    }
    for words, is_given in needing_a_mask.items():
        if is_given and len(images) == len(options.images):
            raise OptionError(f"{words} needs a mask.", "Add --mask PATH.")

    if options.mask_channels:
        _require_room_for_channels(options)
    if images[0].stacked and len(types := sorted({image.dtype for image in images})) > 1:
        raise OptionError(
            f"--stack makes one patch, and --dtype gives its channels {' and '.join(types)}.",
            "Give --dtype once, without an image's name.",
        )
    if rules.value_range:
        for image in images:
            _require_bytes(image, options.format, *rules.value_range)
    has_float16 = any(image.dtype == "float16" for image in images)
    if has_float16 and not rules.holds_float16:
        able = [name for name in FORMATS if FORMAT_RULES[name].holds_float16]
        raise OptionError(f"{options.format} cannot hold float16.", f"Add --format {either(able)}.")


def _require_room_for_channels(options: Options) -> None:
    if options.mask is None or options.mask_is_self:
        raise OptionError(
            "--mask-channels splits the regions of --mask PATH, and there is none.", "Give one."
        )
    if options.images[1].channel is not None:
        raise OptionError(
            "--channel mask=N picks a channel of the file, and --mask-channels makes new ones.",
            "Choose those with --mask-labels.",
        )
    if program := FORMAT_RULES[options.format].label_map_for:
        raise OptionError(
            f"{program} takes one label map, and makes its regions' channels by itself.",
            "Leave --mask-channels out.",
        )


def _require_bytes(image: ImageOptions, format: str, least: float, most: float) -> None:
    if image.dtype != "uint8":
        found = f"--dtype {image.dtype}"
    elif image.normalize is Normalize.ZSCORE:
        found = "--normalize zscore"
    elif isinstance(image.normalize, tuple):
        found = "--normalize MEAN,STD"
    elif image.range[0] < least or image.range[1] > most:
        found = f"--range {image.range[0]:g},{image.range[1]:g}"
    else:
        return
    raise OptionError(
        f"--format {format} holds whole numbers from {least:g} to {most:g}, which does not suit "
        f"{found}.",
        "Leave that out, or choose another format.",
    )
