"""How a viewer numbers a series' slices, and the values by which a table can name one."""

from typing import TypeVar

import numpy as np

from roicrop.geometry.arrays import Ints
from roicrop.volumes.formats.dicom.file_records import Slice

_Value = TypeVar("_Value")


def instance_order(stack: list[list[Slice]]) -> Ints | None:
    """Return the slices in the order that a viewer numbers them, if the files give one."""
    numbers = [(group[0].instance, group[0].frame, group[0].top_left) for group in stack]
    if len(stack) == 1:
        return np.zeros(1, dtype=np.int64)
    if len(set(numbers)) < len(numbers) or len({number[0] is None for number in numbers}) > 1:
        return None
    return np.array(sorted(range(len(numbers)), key=numbers.__getitem__))


def identifiers(by_slice: list[list[_Value | None]]) -> tuple[tuple[_Value, ...], ...]:
    """Return each slice's distinct values, or nothing if none has any or two slices share one."""
    own = tuple([tuple([v for v in dict.fromkeys(values) if v is not None]) for values in by_slice])
    every = [value for values in own for value in values]
    return own if every and len(set(every)) == len(every) else ()
