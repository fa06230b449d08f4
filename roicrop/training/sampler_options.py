"""`PatchSampler`'s arguments, checked."""

import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import torch

from roicrop.boxes.box_table import KIND
from roicrop.errors import OptionError
from roicrop.options import parsers
from roicrop.options.against_options import AGAINST, BOXES, by_set, tests_the_match
from roicrop.options.declaration import PathText
from roicrop.options.inputs import BoxesLike, VolumesLike
from roicrop.options.parsers import parse_clause
from roicrop.options.settings import CuttingKeywords, Options
from roicrop.records.manifest import RESERVED_PREFIX
from roicrop.taking.arguments import take_arguments
from roicrop.training.ranks import Rank, rank_of

# `crop`'s keywords that mean nothing here, each with what to do instead.
_REFUSED = {
    "copies": "Each pass gives a new copy of every box; length= makes a pass longer.",
    "skip_empty": "It would shorten batches. Choose the boxes with where=, or use center='random'.",
    **dict.fromkeys(("out", "format", "overwrite"), "It writes nothing; `roicrop.crop` does."),
}
_USABLE = {"boxes", "transform", *CuttingKeywords.__annotations__} - {"copies"}
_SIZE = re.compile(r"\s*(\d{1,15}(?:\.\d+)?)\s*(?:([KMGT])I?)?B?\s*", re.IGNORECASE)
# A pass lists its boxes, at some tens of bytes each.
_MAX_LENGTH = 1 << 26

_OfBatch = Callable[[dict[str, Any]], Any]
_Files = Mapping[str, PathText]
# The word has one meaning in torch, and another in registration.
Transform = _OfBatch | _Files | Sequence[_OfBatch | _Files]


@dataclass(frozen=True)
class SamplerOptions:
    """What the sampler takes besides `crop`'s options."""

    batch_size: int
    device: torch.device
    shuffle: bool
    length: int | None
    rank: Rank
    memory_bytes: int | None
    transform: _OfBatch | None
    later_where: tuple[str, ...]  # the tests of columns that exist only once the plan is made


def sampler_options(
    volumes: VolumesLike | None,
    boxes: BoxesLike | None,
    keywords: CuttingKeywords,
    batch_size: int,
    device: str | torch.device,
    shuffle: bool,
    length: int | None,
    shard: str | None,
    memory: int | str | None,
    transform: Transform | None,
) -> tuple[SamplerOptions, Options]:
    """Return its own options, and those that it shares with `crop`."""
    given = {name: value for name, value in keywords.items() if value is not None}
    _refuse_what_means_nothing(given)
    given["transform"], of_batch = _two_transforms(transform)
    given.pop("copies", None)
    arguments = take_arguments(volumes, boxes, given, usable=_USABLE)
    given = arguments.keywords
    _refuse_what_means_nothing(given)
    for_boxes, for_against = by_set(given)
    clauses = parsers.clauses("where", for_boxes.get("where", ()))
    later = tuple(
        clause
        for clause in clauses
        if parse_clause(clause)[0].lower().startswith(RESERVED_PREFIX)
        and not ("against" in given and tests_the_match(clause))
    )
    sooner = [clause for clause in clauses if clause not in later]
    given["where"] = {BOXES: sooner, AGAINST: for_against.get("where")}
    options = replace(arguments, keywords=given).options("npy")
    if options.patch.size is None:
        raise OptionError(
            "PatchSampler takes no size='auto', since a batch's patches have one shape.",
            "Give the size in voxels.",
        )
    own = SamplerOptions(
        parsers.whole_from(1)("batch_size", batch_size),
        _device(device),
        parsers.switch("shuffle", shuffle),
        None if length is None else parsers.whole_from(1, _MAX_LENGTH)("length", length),
        rank_of(shard),
        None if memory is None else _bytes(memory),
        of_batch,
        later,
    )
    if options.more.anywhere and any(parse_clause(clause)[0].lower() == KIND for clause in later):
        raise OptionError(
            f"where= picks boxes, and with anywhere= a patch's {KIND} changes from pass to pass.",
            "Leave that test out, and set anywhere= to the share that you want.",
        )
    return own, options


def _refuse_what_means_nothing(keywords: Mapping[str, Any]) -> None:
    for name, instead in _REFUSED.items():
        if keywords.get(name, False) is not False:
            raise OptionError(f"PatchSampler takes no {name}.", instead)


def _two_transforms(given: Transform | None) -> tuple[_Files | None, _OfBatch | None]:
    items: list[Any] = list(given) if isinstance(given, list | tuple) else [given]
    files = [item for item in items if isinstance(item, Mapping)]
    functions = [item for item in items if callable(item)]
    if given is not None and (
        max(len(files), len(functions)) > 1 or len(files) + len(functions) != len(items)
    ):
        raise OptionError(
            f"transform is {given!r}.",
            "Give a function of a batch's dict, a dict of transform files, or a list of the two.",
        )
    return next(iter(files), None), next(iter(functions), None)


def _device(given: str | torch.device) -> torch.device:
    if not re.fullmatch(r"(cpu|cuda)(:\d{1,2})?", str(given)):
        raise OptionError(f"device is {given!r}.", "Choose cpu, cuda or cuda:N.")
    return torch.device(given)


def _bytes(given: int | str) -> int:
    match = _SIZE.fullmatch(str(given))
    if not match or not float(match[1]):
        raise OptionError(f"memory is {given!r}.", "Give bytes, or a size such as '8G' or '500M'.")
    return int(float(match[1]) * 1024 ** " KMGT".index((match[2] or " ").upper()))
