"""A command's arguments, once those that it lacks have been taken from `--from`."""

from collections.abc import Collection, Mapping
from dataclasses import field, replace
from typing import Any, cast

from roicrop.errors import OptionError
from roicrop.frozen import frozen
from roicrop.options.inputs import BoxesLike, VolumesLike
from roicrop.options.parse import parse_options
from roicrop.options.settings import OPTIONS, Keywords, Options, Taken


@frozen
class Arguments:
    """They are not parsed yet, so a cluster's task can parse them for its own machine."""

    # `crop`'s keywords, with "volumes" and perhaps "boxes" and "format" among them.
    keywords: dict[str, Any]
    taken: Taken = field(default_factory=Taken)

    def options(self, usual_format: str = OPTIONS["format"].default) -> Options:
        keywords, taken = dict(self.keywords), self.taken
        volumes, boxes = keywords.pop("volumes"), keywords.pop("boxes", None)
        format = keywords.pop("format", usual_format)
        try:
            options = parse_options(volumes, boxes, cast(Keywords, keywords), format)
        except OptionError as error:
            if not taken.source:
                raise
            way_out = f"If an option of {taken.source} is the cause, name it in --from-except."
            raise OptionError(error.message, f"{error.hint or ''} {way_out}".strip()) from None
        patch = replace(options.patch, direction=taken.direction)
        return replace(options, patch=patch, taken=taken)


def take_arguments(
    volumes: VolumesLike | None,
    boxes: BoxesLike | None,
    keywords: Mapping[str, Any],
    format: str | None = None,
    *,
    usable: Collection[str] = ("boxes", *OPTIONS),
) -> Arguments:
    """`usable` are the keywords that the command has. `--from` gives it no others."""
    for name in keywords.keys() - {*usable, "from_", "from_except"}:
        raise TypeError(f"unexpected keyword argument {name!r}")
    everything = {**keywords, "volumes": volumes, "boxes": boxes, "format": format}
    given = {name: value for name, value in everything.items() if value is not None}
    source, left_out = given.pop("from_", None), given.pop("from_except", [])
    arguments = Arguments(given)
    if source is not None:
        from roicrop.taking.filling_in import with_taken

        arguments = Arguments(*with_taken(given, source, left_out, {"volumes", *usable}))
    elif left_out:
        raise OptionError("--from-except means nothing without --from.", "Leave it out.")
    if "volumes" not in arguments.keywords:
        raise OptionError(
            "VOLUMES is missing.", "Give the scans, or --from an earlier run to repeat it."
        )
    return arguments
