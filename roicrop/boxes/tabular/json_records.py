"""JSON and JSON Lines: parsing within the limits, and finding the records."""

import json
import re
from collections import Counter
from collections.abc import Iterator
from itertools import chain, islice
from pathlib import Path
from typing import Any

import numpy as np

from roicrop.boxes.tabular.cells import Cells, cells_from_records
from roicrop.errors import BoxFileError

MAX_DEPTH = 64

_NOT_BRACKETS = re.compile(r'(?:"(?:[^"\\]++|\\.)*+"?|[^"\[\]{}]++)++', re.DOTALL)
_SPACE = re.compile(r"\s*")


def _unique_keys(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    record = dict(pairs)
    if len(record) < len(pairs):
        twice = Counter(key for key, _ in pairs).most_common(1)[0][0]
        raise ValueError(f"an object has the key {twice!r} twice")
    return record


class JsonText:
    """JSON or JSON Lines, parsed an item at a time: a long list then takes half the memory."""

    def __init__(self, path: Path, text: str) -> None:
        self._path, self._text = path, text
        self._decoder = json.JSONDecoder(object_pairs_hook=_unique_keys)
        # The depth is checked first, since the parser would run out of stack.
        brackets = np.frombuffer(_NOT_BRACKETS.sub("", text).encode(), np.uint8)
        depth = np.cumsum(
            np.where(np.isin(brackets, list(b"[{")), np.int8(1), np.int8(-1)), dtype="i4"
        )
        if depth.max(initial=0) > MAX_DEPTH:
            raise BoxFileError(
                f"{path} is nested {depth.max():,} deep, past the limit of {MAX_DEPTH}.",
                "Check that it is a box file.",
            )
        self._start = self._skip(0)
        self.is_list = text[self._start : self._start + 1] == "["
        rest = self._list_items() if self.is_list else self._values()
        top = list(islice(rest, 2))
        # A list's items with their numbers, or else each top-level value with its line.
        self.items: Iterator[tuple[int, Any]] = chain(top, rest)
        self.first = top[0][1] if top else None
        # The file's only value, unless that is a list.
        self.document = self.first if len(top) == 1 and not self.is_list else None

    def _skip(self, at: int) -> int:
        space = _SPACE.match(self._text, at)
        return space.end() if space else at

    def _value(self, at: int) -> tuple[Any, int]:
        try:
            value, end = self._decoder.raw_decode(self._text, at)
        except json.JSONDecodeError as error:
            raise self._invalid(error.pos, error.msg.removesuffix(" at")) from error
        except ValueError as error:
            raise self._invalid(at, str(error).partition(";")[0]) from error
        return value, self._skip(end)

    def _invalid(self, at: int, cause: str) -> BoxFileError:
        line = self._text.count("\n", 0, at) + 1
        return BoxFileError(
            f"{self._path}, line {line}: it is not valid JSON: {cause}.",
            "Correct it there, or save the file again.",
        )

    def _values(self) -> Iterator[tuple[int, Any]]:
        at, line = self._start, self._text.count("\n", 0, self._start) + 1
        while at < len(self._text):
            value, end = self._value(at)
            yield line, value
            at, line = end, line + self._text.count("\n", at, end)

    def _list_items(self) -> Iterator[tuple[int, Any]]:
        at, number = self._skip(self._start + 1), 0
        while self._text[at : at + 1] != "]":
            if number and self._text[at : at + 1] != ",":
                raise self._invalid(at, "a comma or a closing bracket is missing")
            value, at = self._value(self._skip(at + 1) if number else at)
            number += 1
            yield number, value
        if self._skip(at + 1) < len(self._text):
            raise self._invalid(self._skip(at + 1), "there is more after the list")


def read_json_records(path: Path, text: JsonText) -> Cells:
    document = text.document
    items = _records_within(path, document) if isinstance(document, dict) else text.items
    kind = "JSON" if text.is_list or document is not None else "JSON Lines"
    return cells_from_records(path, kind, _only_objects(path, items))


def _only_objects(path: Path, items: Iterator[tuple[int, Any]]) -> Iterator[tuple[int, Any]]:
    for number, item in items:
        if not isinstance(item, dict):
            raise BoxFileError(
                f"{path}, record {number}: {json.dumps(item)[:60]} does not name its numbers.",
                'Write each box as an object, such as {"x": 1, "y": 2, "z": 3}.',
            )
        yield number, item


def _records_within(path: Path, document: dict[str, Any]) -> Iterator[tuple[int, Any]]:
    """Find the records of an object that wraps them, as pandas and many programs write."""
    values = list(document.values())
    if isinstance(document.get("columns"), list) and isinstance(document.get("data"), list):
        names = [str(name) for name in document["columns"]]
        rows = [
            dict(zip(names, row, strict=True))
            if isinstance(row, list) and len(row) == len(names)
            else row
            for row in document["data"]
        ]
        return enumerate(rows, 1)
    if values and all(isinstance(v, dict) and v.keys() == values[0].keys() for v in values):
        if all(key.isdecimal() for key in values[0]):
            return enumerate(({n: v[key] for n, v in document.items()} for key in values[0]), 1)
        return enumerate(({"id": name} | record for name, record in document.items()), 1)

    lists = [
        n
        for n, v in document.items()
        if isinstance(v, list) and all(isinstance(r, dict) for r in v)
    ]
    filled = [name for name in lists if document[name]]
    if len(filled) > 1:
        raise BoxFileError(
            f"{path} holds several lists of records: {', '.join(filled[:10])}.",
            "Keep only the list of boxes.",
        )
    if lists and (filled or "x" not in document):
        # What stands beside the list, such as the space or the volume, holds for each record.
        shared = {name: v for name, v in document.items() if not isinstance(v, list | dict)}
        shared.pop("id", None)
        return enumerate((shared | record for record in document[(filled or lists)[0]]), 1)
    if all(isinstance(v, list) and len(v) == len(values[0]) for v in values):
        return enumerate(
            (dict(zip(document, row, strict=True)) for row in zip(*values, strict=True)), 1
        )
    return enumerate([document], 1)
