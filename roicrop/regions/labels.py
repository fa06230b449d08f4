"""Regions' labels: those that are chosen, their names, and their groups.

`--labels` and `--mask-labels` choose them, and the file of `--label-names` names and renumbers
them. A group of labels counts as one region.
"""

import difflib
import json
import re
from collections.abc import Collection, Iterable
from fnmatch import fnmatchcase
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from roicrop import files
from roicrop.errors import OptionError, reason
from roicrop.frozen import frozen
from roicrop.options.region_parsers import LabelChoice, split_group
from roicrop.volumes.labels import MAX_LABEL

_NAMES_LISTED = 150

_MAX_BYTES = 16 << 20
_WHAT_TO_GIVE = 'Give nnU-Net\'s dataset.json, or JSON such as {"liver": 1, "spleen": 2}.'


def is_chosen(choice: LabelChoice | None, number: int | None, name: str | None) -> bool:
    """Whether a choice without groups takes this region. One of only `!`s takes all the others."""
    taken = [item for item in choice or () if not str(item).startswith("!")]
    left_out = [str(item)[1:] for item in choice or () if str(item).startswith("!")]
    if any(_matches(item, number, name) for item in left_out):
        return False
    return not taken or any(_matches(str(item), number, name) for item in taken)


def names_in(choice: LabelChoice | None) -> list[str]:
    """Return the names and patterns, in groups too, whether they take regions or leave them out."""
    groups = [split_group(entry) or ("", (entry,)) for entry in choice or ()]
    words = (str(item).removeprefix("!") for _, members in groups for item in members)
    return [word for word in words if not _is_number(word)]


def require_names(flag: str, choice: LabelChoice | None, names: Collection[str]) -> None:
    """Refuse a name that none of the run's regions has, since it is most likely mistyped."""
    for word in names_in(choice):
        if any(_matches(word, None, name) for name in names):
            continue
        if not names:
            raise OptionError(
                f"{flag} has the name {word!r}, but no region of the run has a name.",
                "Give numbers, or name them with --label-names.",
            )
        by_word = {name.casefold(): name for name in names}
        nearest = difflib.get_close_matches(word, by_word, n=1)
        raise OptionError(
            f"{flag} has the name {word!r}, which no region of the run has."
            + (f" The nearest is {by_word[nearest[0]]!r}." if nearest else ""),
            f"The names are: {listed(names, _NAMES_LISTED)}.",
        )


def listed(names: Collection[str], most: int = 10) -> str:
    shown = ", ".join(map(repr, sorted(names, key=lambda name: (name.casefold(), name))[:most]))
    return f"{shown} and {len(names) - most:,} more" if len(names) > most else shown


def _is_number(word: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9]+", word))


def _matches(word: str, number: int | None, name: str | None) -> bool:
    if _is_number(word):
        return int(word) == number
    # A bracket in a name stands for itself.
    return bool(name and fnmatchcase(name.strip().casefold(), word.replace("[", "[[]")))


class LabelNames:
    """Names with their numbers. Several names may share a number, and several numbers a name."""

    def __init__(self, pairs: list[tuple[str, int]], groups: dict[str, tuple[int, ...]]) -> None:
        self.pairs = pairs
        # Where any name has a list of labels, as nnU-Net's regions do, all the names with theirs.
        self.groups = groups
        # In reverse, so that the first of a repeat counts.
        self._by_name = dict(reversed(pairs))
        self._by_folded_name = {_folded(name): number for name, number in reversed(pairs)}
        self._by_number = {number: name for name, number in reversed(pairs)}

    def number_of(self, name: str | None) -> int | None:
        """A name in another letter case counts where there is none in the same."""
        return self._by_name.get(name or "") or self._by_folded_name.get(_folded(name or ""))

    def name_of(self, number: int) -> str | None:
        return self._by_number.get(number)

    def as_dict(self) -> dict[str, Any]:
        """Return what `read_label_names` takes. A name's further numbers become the keys."""
        found: dict[str, Any] = {name: list(own) for name, own in self.groups.items()}
        for name, number in (pair for pair in self.pairs if pair[0] not in self.groups):
            found |= {str(number): name} if name in found else {name: number}
        return found

    def knows_any(self, names: Iterable[str]) -> bool:
        """Whether it has any of a label map's names. If so it renumbers that, else renames it."""
        return any(map(self.number_of, names))


def left_out_warning(names: set[str]) -> str:
    return f"regions that --label-names lacks were left out: {listed(names)}"


def read_label_names(given: str | dict[Any, Any]) -> LabelNames:
    """Take a JSON file's path, or a dict that holds what the file would."""
    if isinstance(given, dict):
        labels = given["labels"] if isinstance(given.get("labels"), dict) else given
        return _checked("label_names", [(str(key), value) for key, value in labels.items()])
    path = Path(given).expanduser()
    where = f"--label-names {path}"
    try:
        data = files.read_bytes(path, _MAX_BYTES + 1)
        if len(data) > _MAX_BYTES:
            raise OptionError(f"{where} is over 16 MiB.", _WHAT_TO_GIVE)
        # Objects come as tuples of their items, which keeps a key that is given twice.
        items = json.loads(data, object_pairs_hook=tuple)
    except OSError as error:
        raise OptionError(f"{where} cannot be read: {reason(error)}.", _WHAT_TO_GIVE) from error
    except (ValueError, RecursionError) as error:
        raise OptionError(
            f"{where} is not JSON in UTF-8: {reason(error)}.", _WHAT_TO_GIVE
        ) from error
    if not isinstance(items, tuple):
        raise OptionError(f"{where} holds no JSON object.", _WHAT_TO_GIVE)
    if isinstance(labels := dict(items).get("labels"), tuple):
        items = labels
    return _checked(where, items)


def _checked(where: str, items: Iterable[tuple[str, Any]]) -> LabelNames:
    seen: dict[str, Any] = {}
    for key, value in items:
        if key in seen and seen[key] != value:
            raise OptionError(f"{where} gives {key!r} twice, with different values.", "Keep one.")
        seen[key] = value
    pairs, groups = [], dict[str, tuple[int, ...]]()
    for key, value in seen.items():
        members = value if isinstance(value, list | tuple) and value else [value]
        if own := [pair for member in members if (pair := _pair(where, key, member))]:
            pairs += own if len(members) == 1 else []
            name = own[0][0]
            groups[name] = (*groups.get(name, ()), *(number for _, number in own))
    if not groups:
        raise OptionError(f"{where} names no label but the background.", _WHAT_TO_GIVE)
    has_lists = any(isinstance(value, list | tuple) and len(value) > 1 for value in seen.values())
    groups.pop("ignore", None)  # nnU-Net's label for what to leave out of the loss
    return LabelNames(pairs, groups if has_lists else {})


def _pair(where: str, key: str, value: Any) -> tuple[str, int] | None:
    """Return None for the background."""
    name, number = key, _number(value)
    if isinstance(value, str) and _number(key) is not None:
        name, number = value, _number(key)
    if number is None or abs(number) > MAX_LABEL or not name.strip():
        raise OptionError(
            f"{where}: {key[:80]!r} and its value are not a name and a whole number up to 2^24.",
            _WHAT_TO_GIVE,
        )
    # Half of a surrogate pair is valid JSON, but could not be written again.
    return (name.strip().encode(errors="replace").decode(), number) if number else None


def _number(value: Any) -> int | None:
    match = re.fullmatch(r"\s*(-?[0-9]{1,18})(\.0*)?\s*", str(value))
    return int(match[1]) if match else None


def _folded(name: str) -> str:
    return name.strip().casefold()


class LabelGroup(NamedTuple):
    """The regions that `members` chooses, as one."""

    number: int
    name: str
    members: LabelChoice


@frozen
class Grouping:
    """What `--labels` or `--mask-labels` makes of each region."""

    groups: tuple[LabelGroup, ...]
    # The entries without "=". None takes nothing, while an empty choice takes everything.
    plain: LabelChoice | None

    @property
    def plain_numbers(self) -> list[int]:
        """Those that plain entries ask for by number."""
        return [n for n in self.plain or () if isinstance(n, int) and self.takes_alone(n, None)]

    def takes_alone(self, number: int | None, name: str | None) -> bool:
        return self.plain is not None and is_chosen(self.plain, number, name)

    def groups_of(self, number: int | None, name: str | None) -> tuple[LabelGroup, ...]:
        return tuple(group for group in self.groups if is_chosen(group.members, number, name))


EVERY_REGION = Grouping((), ())


def grouping_of(
    flag: str, choice: LabelChoice | None, names: LabelNames | None, *, may_overlap: bool
) -> Grouping:
    """The groups of `--label-names` count where they are chosen by name, or if nothing is chosen.

    In that last case, overlapping ones count only if they `may_overlap`.
    """
    named = names.groups if names else {}
    left_out = tuple(entry for entry in choice or () if str(entry).startswith("!"))
    entries = [entry for entry in choice or () if entry not in left_out]
    by_number = tuple(entry for entry in left_out if not names_in((entry,)))

    def named_groups(wanted: LabelChoice) -> list[LabelGroup]:
        return [
            LabelGroup(place, name, (*numbers, *by_number))
            for place, (name, numbers) in enumerate(named.items(), 1)
            if is_chosen((*wanted, *left_out), None, name)
        ]

    groups, plain = [], []
    for place, entry in enumerate(entries, 1):
        if typed := split_group(entry):
            members = tuple(one for member in typed[1] for one in _spelled_out(member, named))
            groups.append(LabelGroup(place, typed[0], (*members, *left_out)))
        elif found := named_groups((entry,)):
            groups += found
        else:
            plain.append(entry)
    listed = [number for numbers in named.values() for number in numbers]
    if named and not entries and (may_overlap or len(listed) == len(set(listed))):
        return Grouping(tuple(named_groups(())), None)
    groups = sorted(set(groups), key=lambda group: (group.number, group.name))
    for one, other in pairwise(groups):
        if one.number == other.number:
            raise shared_number(flag, one, f"the group {other.name!r} of --label-names")
    return Grouping(tuple(groups), (*plain, *left_out) if plain or not entries else None)


def _spelled_out(member: int | str, named: dict[str, tuple[int, ...]]) -> LabelChoice:
    """A member that is a group of `--label-names` stands for that one's numbers."""
    word = str(member).removeprefix("!")
    found = [n for name, own in named.items() if is_chosen((word,), None, name) for n in own]
    return tuple(n if word == member else f"!{n}" for n in found) or (member,)


def shared_number(flag: str, group: LabelGroup, other: str) -> OptionError:
    return OptionError(
        f"In {flag}, the group {group.name!r} is number {group.number}, and so is {other}.",
        "A group's number is its place in the list. Reorder it, or make every entry a group, as "
        "in liver=liver.",
    )
