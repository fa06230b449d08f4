"""Which slices of a DICOM series a row means: by position, rank, InstanceNumber or UID."""

import numpy as np

from roicrop.boxes.box_table import BoxTable, Shape, Space
from roicrop.geometry.arrays import Bools, Floats, Ints
from roicrop.options.patch_options import SliceOrder
from roicrop.runtime.faults import FaultKind, Note, WarningKind
from roicrop.volumes.source import SLAB
from roicrop.volumes.volume import Header

RANKS_ARE_NOT_NUMBERS = Note(
    "--slice-order instance counts the slices in turn, but their InstanceNumbers do not run "
    "1, 2, 3, ...; if the boxes give the InstanceNumber itself, pass --slice-order number",
    WarningKind.MAY_BE_MISREAD,
)
# Keeps an end that lies on a slice's face out of the slice beyond it.
_NUDGE = 1e-6


def slices_by_uid(rows: BoxTable, header: Header) -> Ints:
    """Return the slice of each 2D row whose volume is one image's SOPInstanceUID, else -1."""
    found = np.full(len(rows), -1)
    if not rows.flat.any():
        return found
    slice_of = {uid: k for k, own in enumerate(header.instance_uids) for uid in own}
    found[rows.flat] = [slice_of.get(text, -1) for text in rows.volume[rows.flat].tolist()]

    # A slice column beside the UID may count in any way, but must mean the same image.
    given = ~np.isnan(rows.slice)
    slices = rows.slice
    if rows.mirrored is not None:
        slices = np.where(rows.mirrored[:, 2], header.grid.shape[2] - 1 - slices, slices)
    ranks = found if header.instance_order is None else np.argsort(header.instance_order)[found]
    for row in np.flatnonzero((found >= 0) & (slices != found) & given).tolist():
        numbers = header.instance_numbers[found[row]] if header.instance_numbers else ()
        written = rows.slice[row] + int(rows.how_read.one_based)
        if slices[row] != ranks[row] and written not in numbers:
            rows.fail(
                row,
                f"Its slice, {written:g}, is not the image that its SOPInstanceUID names. "
                "Pass --columns slice= to go by the UID alone.",
                FaultKind.SLICE_ORDER,
            )
    return found


def order_slices(
    rows: BoxTable,
    header: Header,
    ends: tuple[Floats, Floats],
    counted: Bools,
    order: SliceOrder | None,
    name: str,
) -> dict[Note, Bools]:
    """Turn the `counted` rows' low and high z into indices by position, in place.

    Returns the rows' warnings.
    """
    low, high = ends
    names_slices = counted & ~(rows.flat & np.isnan(rows.slice))
    if order is SliceOrder.NUMBER:
        # A fraction of the volume is no number, so it runs along the slices in their order.
        fractions = (rows.space == Space.NORMALIZED) & ~rows.flat
        _by_number(rows, header, low, high, names_slices & ~fractions, name)
        _by_rank(rows, header, low, high, counted & fractions, SliceOrder.INSTANCE, name)
        return {}
    if header.kind == SLAB:
        # Matching took the z of a row that names the whole series for an InstanceNumber.
        rows.fail(
            names_slices & (rows.volume != name),
            "Its series holds several slabs at different angles, so z cannot count its slices. "
            "Pass --slice-order number if z is the InstanceNumber, or give as the row's volume "
            f"the slab that z counts in, such as {name}.",
            FaultKind.SLICE_ORDER,
        )
    _by_rank(rows, header, low, high, counted, order, name)
    if order is not SliceOrder.INSTANCE:
        return {}
    numbers = sorted(own[0] for own in header.instance_numbers if own)
    differ = numbers != list(range(1, len(numbers) + 1))
    return {RANKS_ARE_NOT_NUMBERS: names_slices & differ}


def _by_rank(
    rows: BoxTable,
    header: Header,
    low: Floats,
    high: Floats,
    counted: Bools,
    order: SliceOrder | None,
    name: str,
) -> None:
    slices, depth = header.instance_order, header.grid.shape[2]
    if order is SliceOrder.POSITION or (slices is not None and (np.diff(slices) == 1).all()):
        return
    if slices is None:
        if order is SliceOrder.INSTANCE:
            rows.fail(
                counted,
                f"{name} has no InstanceNumbers for --slice-order to count by.",
                FaultKind.SLICE_ORDER,
            )
    elif order is None:
        rows.fail(
            counted,
            f"The slices of {name} have InstanceNumbers in another order than their positions, so "
            "z could mean either. Pass --slice-order position (as SimpleITK counts) or "
            "--slice-order instance (as most viewers do), or --slice-order number if z is the "
            "InstanceNumber itself.",
            FaultKind.SLICE_ORDER,
        )
    elif np.array_equal(slices, np.arange(depth)[::-1]):
        low[counted, 2], high[counted, 2] = (
            depth - 1 - high[counted, 2],
            depth - 1 - low[counted, 2],
        )
    else:
        for row in np.flatnonzero(counted).tolist():
            ends = np.clip(np.rint([low[row, 2] + _NUDGE, high[row, 2] - _NUDGE]), 0, depth - 1)
            first, last = sorted(ends.astype(int))
            steps = set(np.diff(slices[first : last + 1]).tolist())
            if steps - {1} and steps - {-1}:
                rows.fail(
                    row,
                    f"By InstanceNumber, its slices are not neighbours in {name}.",
                    FaultKind.SLICE_ORDER,
                )
            sign = -1 if steps == {-1} else 1
            moved = [slices[first] + sign * (end[row, 2] - first) for end in (low, high)]
            low[row, 2], high[row, 2] = sorted(moved)


def numbered_slices(header: Header) -> tuple[Ints, Ints, Ints]:
    """Return the InstanceNumbers in order, each one's slice, and the way that they run there.

    That is 1 where greater numbers lie at greater indices, and else -1.
    """
    pairs = {(number, k) for k, own in enumerate(header.instance_numbers) for number in own}
    numbers, slices = np.array(sorted(pairs), np.int64).T
    order = np.array(list(dict.fromkeys(slices.tolist())))
    # Each slice goes by the step to the next one, or where that is no neighbour, from the last.
    steps = np.diff(order)
    after, before = np.append(steps, 0), np.append(0, steps)
    falls = np.where(np.abs(after) == 1, after, before) == -1
    signs = np.ones(len(header.instance_numbers), np.int64)
    signs[order] = np.where(falls, -1, 1)
    return numbers, slices, signs[slices]


def _by_number(
    rows: BoxTable, header: Header, low: Floats, high: Floats, counted: Bools, name: str
) -> None:
    if not header.instance_numbers:
        message = (
            f"The slices of {name} have no InstanceNumbers of their own for --slice-order number. "
            "For the frames of one file, pass --slice-order instance."
        )
        rows.fail(counted, message, FaultKind.SLICE_ORDER)
        return
    numbers, slices, signs = numbered_slices(header)
    # --one-based took 1 from every index, but a number is a name and not a count.
    start, stop = (
        low[:, 2] + int(rows.how_read.one_based),
        high[:, 2] + int(rows.how_read.one_based),
    )
    first = np.floor(start + 0.5 + _NUDGE)
    last = np.maximum(np.floor(stop + 0.5 - _NUDGE), first)
    # Of the `numbers`, a row takes those from `begin` to `end`, both included.
    begin = np.minimum(np.searchsorted(numbers, first), len(numbers) - 1)
    end = np.maximum(np.searchsorted(numbers, last, side="right") - 1, begin)

    # Where numbers have gaps, a box that stops before slice 7 may end with slice 5.
    stops_before = (rows.shape == Shape.CORNERS) & ~rows.flat & (not rows.how_read.inclusive_end)
    lacks_first = numbers[begin] != first
    lacks_last = (numbers[end] != last) & ~(stops_before & np.isin(last + 1, numbers))
    lacking = np.where(lacks_first, first, last + stops_before)
    for row in np.flatnonzero(counted & (lacks_first | lacks_last)).tolist():
        rows.fail(
            row,
            f"No slice of {name} has the InstanceNumber {lacking[row]:.0f}. "
            f"Its {len(numbers)} numbers run from {numbers[0]} to {numbers[-1]}.",
            FaultKind.NO_SUCH_NUMBER,
        )

    def holds_any(marked: Bools) -> Bools:
        """Tell which rows span one of the marked steps from a number to the next."""
        so_far = np.append(0, np.cumsum(marked))
        spans: Bools = so_far[end] > so_far[begin]
        return spans

    steps = np.diff(slices)
    rises, falls = holds_any(steps > 0), holds_any(steps < 0)
    rows.fail(
        counted & (holds_any(np.abs(steps) > 1) | (rises & falls)),
        f"By InstanceNumber, its slices are not neighbours in {name}.",
        FaultKind.SLICE_ORDER,
    )
    sign = np.select([rises, falls], [1, -1], signs[begin])
    moved = np.sort([slices[begin] + sign * (start - first), slices[end] + sign * (stop - last)], 0)
    low[counted, 2], high[counted, 2] = moved[:, counted]
