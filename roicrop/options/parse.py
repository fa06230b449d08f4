"""From keyword arguments to `Options`, refusing what is malformed or contradictory."""

from collections.abc import Mapping
from dataclasses import replace
from typing import Any

from roicrop.kernels.interp import Interp
from roicrop.options import value_rules
from roicrop.options.against_options import AgainstOptions, by_set, for_join, tests_the_match
from roicrop.options.box_options import BoxOptions
from roicrop.options.declaration import Naming, options_of
from roicrop.options.image_options import ALL, MAIN, MASK, ImageOptions
from roicrop.options.inputs import BoxesLike, InMemory, VolumesLike, path_or_data
from roicrop.options.parsers import parts_of, refusal
from roicrop.options.patch_options import PatchOptions
from roicrop.options.sample_options import SampleOptions
from roicrop.options.settings import OPTIONS, Keywords, Options


def parse_options(
    volumes: VolumesLike, boxes: BoxesLike | None, keywords: Keywords, format: str = "npy"
) -> Options:
    if unknown := keywords.keys() - (OPTIONS.keys() - {"format"}):
        raise TypeError(f"unexpected keyword argument {min(unknown)!r}")
    given, for_against = by_set(keywords)
    box_path = None if boxes is None else path_or_data("BOXES", boxes)
    reading = BoxOptions(**_parsed(BoxOptions, given))
    states_depth = len(parts_of(given.get("size"))) == 3
    patch = PatchOptions(**_parsed(PatchOptions, given), states_depth=states_depth)
    more = SampleOptions(**_parsed(SampleOptions, given))
    if more.anywhere and boxes is None and reading.foreground is None:
        more = replace(more, anywhere=1.0)  # there is no box for a copy to lie on
    run = _parsed(Options, given | {"format": format})

    tests = tuple(filter(tests_the_match, reading.where)) if "against" in run else ()
    reading = replace(reading, where=tuple(c for c in reading.where if c not in tests))
    comparing = AgainstOptions(
        BoxOptions(**_parsed(BoxOptions, for_against)),
        PatchOptions(**_parsed(PatchOptions, for_against)),
        tests,
    )

    paths = {MAIN: path_or_data("VOLUMES", volumes)}
    if "mask" in run:
        paths[MASK] = run["mask"]
    else:
        run.pop("mask_interp", None)  # it has no effect, so it must not stop a resume
    paths |= run.get("with_", {})

    run |= value_rules.implied_by_format(run["format"])
    images = _images(given, paths, patch.interp, run)
    if run.get("joint_stats"):
        images = value_rules.with_joint_statistics(images)
    joining = BoxOptions(**_parsed(BoxOptions, for_join(keywords)))
    options = Options(box_path, reading, patch, more, images, comparing, joining, **run)
    options.refuse_contradictions()
    value_rules.refuse_contradictions(options)
    return options


def _images(
    given: Mapping[str, Any],
    paths: dict[str, str | InMemory],
    interp: Interp,
    run: Mapping[str, Any],
) -> tuple[ImageOptions, ...]:
    named, for_all = _by_image(given, list(paths))
    shared = _parsed(ImageOptions, for_all)
    images = []
    main: dict[str, Any] = {}
    of_use: set[str] = set()
    for name, own in named.items():
        values = _parsed(ImageOptions, {k: v for k, v in own.items() if v is not None})
        if name == MASK:
            is_nearest = run.get("mask_interp") == "nearest"
            for_mask = Interp.NEAREST_LABEL if is_nearest else Interp.LABEL
            images.append(ImageOptions(name, paths[name], for_mask, fill=0.0, **values))
            continue
        values |= {option: value for option, value in shared.items() if option not in own}
        if name == MAIN:
            main = values
        values = value_rules.with_implied(values, main, run)

        # What is given for all may be of use to only some.
        idle = value_rules.without_effect(ImageOptions(name, paths[name], **values))
        for option, needs in idle.items():
            if option in own and not _is_default(option, values.get(option)):
                raise value_rules.refuse_without_effect(option, name, needs)
        values = {option: value for option, value in values.items() if option not in idle}
        of_use |= values.keys()
        images.append(ImageOptions(name, paths[name], interp, **values))

    for option, needs in value_rules.without_effect(images[0]).items():
        if option not in of_use and not _is_default(option, shared.get(option)):
            raise value_rules.refuse_without_effect(option, "any image", needs)
    return tuple(images)


def _is_default(name: str, value: Any) -> bool:
    return value is None or OPTIONS[name].is_default(value)


def _parsed(settings: type, given: Mapping[str, Any]) -> dict[str, Any]:
    """Parse those of the given values that are fields of this settings class."""
    return {
        option.name: option.parse(option.name.rstrip("_"), given[option.name])
        for option in options_of(settings)
        if option.name in given
    }


def _by_image(
    given: Mapping[str, Any], images: list[str]
) -> tuple[dict[str, dict[str, Any]], dict[str, Any]]:
    """Return the values of the options that can name an image: by that image, and for all."""
    named: dict[str, dict[str, Any]] = {image: {} for image in images}
    for_all = {}
    for option in options_of(ImageOptions):
        allowed = [image for image in images if option.can_name(image)]
        values = given.get(option.name, {})
        for image, value in (values if isinstance(values, Mapping) else {MAIN: values}).items():
            if image in allowed:
                named[image][option.name] = value
            elif image != ALL or option.naming is not Naming.IMAGES:
                expected = f"it for one of: {', '.join(allowed)}"
                raise refusal(option.name, f"{image}={value}", expected)
            elif value is not None:
                for_all[option.name] = value
    return named, for_all
