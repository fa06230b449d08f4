"""`--drawn-on`: the other volume in whose voxels a volume's boxes are given."""

from functools import cache, cached_property

import numpy as np

from roicrop.boxes.box_table import BoxTable, Space
from roicrop.errors import VolumeError
from roicrop.geometry.axes import PERPENDICULAR
from roicrop.geometry.grid import TIE
from roicrop.options.inputs import InMemory, Insisted, Insisting
from roicrop.options.patch_options import PatchOptions
from roicrop.planning.matching import partner_error
from roicrop.planning.placement import Placed, joined, located
from roicrop.runtime.faults import FaultKind, Note, WarningKind, notes_from
from roicrop.volumes.discovery.catalog import Catalog
from roicrop.volumes.lining_up import (
    OTHER_FRAME,
    in_other_frames,
    is_bare_copy,
    laid_on,
    series_fault,
)
from roicrop.volumes.source import Source
from roicrop.volumes.volume import Header


class DrawnOnVolume:
    """It is found and opened on first use, so that a shard reads only its own volumes' headers.

    `source` and `header` raise a VolumeError, which fails the boxes of one volume.
    """

    def __init__(
        self,
        volume: Source,
        reference: str,
        others: Catalog,
        volumes: Catalog,
        insisting: Insisting,
    ) -> None:
        self.insisting = insisting
        self._volume, self._reference = volume, reference
        self._others, self._volumes = others, volumes

    @cached_property
    def source(self) -> Source:
        try:
            with self._volumes.searching:
                return self._others.partner(self._volume, self._reference, self._volumes)
        except VolumeError as error:
            raise partner_error("--drawn-on", error) from error

    @cached_property
    def header(self) -> Header:
        source = self.source
        try:
            header = self._others.open(source).header
            series = source.dicom_series(), self._volume.dicom_series()
            if fault := series_fault(*series, self.insisting):
                raise VolumeError(f"{source} {fault}")
            return header
        except VolumeError as error:
            raise partner_error("--drawn-on", error) from error


def attach_drawn_on(
    table: BoxTable, path: str | InMemory, volumes: Catalog, insisting: Insisting
) -> dict[Source, DrawnOnVolume]:
    """Give each row that counts voxels or slices its volume under `path`, and return those."""
    others = Catalog(path, volumes.workers, cache=volumes.cache, out=volumes.out)
    found: dict[Source, DrawnOnVolume] = {}

    @cache
    def volume_for(reference: str, paired: bool) -> DrawnOnVolume | None:
        try:
            volume = volumes.resolve(reference, paired=paired)
        except VolumeError:  # matching fails or skips its rows
            return None
        own = DrawnOnVolume(volume, reference, others, volumes, insisting)
        return found.setdefault(volume, own)

    counts = np.isin(table.space, (Space.VOXEL, Space.NORMALIZED)) | table.flat
    table.drawn_on = np.full(len(table), None)
    table.drawn_on[counts] = list(
        map(volume_for, table.volume[counts].tolist(), table.paired[counts].tolist())
    )
    return found


def place_drawn_on(rows: BoxTable, header: Header, options: PatchOptions, name: str) -> Placed:
    """Place one volume's rows, of which some were drawn on another."""
    assert rows.drawn_on is not None
    elsewhere = rows.drawn_on.astype(bool)
    own, others = rows.take(~elsewhere), rows.take(elsewhere)
    parts = located(own, header, options, name), _brought_over(others, header, options, name)
    # Where each row is among the two parts.
    order = np.argsort(np.argsort(elsewhere, kind="stable"))
    rows.fault[:] = np.concatenate([own.fault, others.fault])[order]
    rows.fault_kind[:] = np.concatenate([own.fault_kind, others.fault_kind])[order]
    return joined(parts, order)


def _brought_over(rows: BoxTable, header: Header, options: PatchOptions, name: str) -> Placed:
    """Place rows in the volume that they were drawn on, for cutting from that of `header`."""
    assert rows.drawn_on is not None
    theirs, grid, insisting = rows.drawn_on[0].header, header.grid, rows.drawn_on[0].insisting
    if insisting.on is Insisted.VOXELS:
        theirs = laid_on(theirs, header, insisting, is_mask=False)
    other = f"--drawn-on {rows.drawn_on[0].source}"
    everywhere = np.ones(len(rows), bool)
    for title, one in ((other, theirs), (name, header)):
        rows.fail(
            everywhere & (not (one.oriented and one.placed)),
            f"{title} does not say where it lies in the patient, so the box cannot be carried "
            "from one volume to the other. If both show the same extent, give the box in "
            "fractions, with --space normalized.",
            FaultKind.NO_ORIENTATION,
        )
    if insisting.on is not Insisted.IDENTITY and is_bare_copy(theirs.grid, grid):
        rows.fail(
            everywhere,
            f"{other} has the default geometry of a bare array, so it most likely lost its header. "
            f"If it shows the same extent as {name}, give the box in fractions, with --space "
            f"normalized. If its header is right, pass {insisting.option(Insisted.IDENTITY)}.",
            FaultKind.NO_ORIENTATION,
        )
    rows.fail(
        rows.flat & (np.abs(grid.axes[:, :2].T @ theirs.grid.axes[:, 2]).max() > PERPENDICULAR),
        f"The box is 2D, and the slices of {other} are not parallel to those of {name}. "
        "Give it z1 and z2.",
        FaultKind.NOT_AXIAL,
    )
    boxes = located(rows, theirs, options, other)

    # Spheres and points have no axes of their own, and a 2D box takes the nearest slice.
    flat, normal = boxes.flat, grid.axes[:, 2]
    boxes.axes[boxes.round] = grid.axes
    boxes.round_size_mm[flat, 2] = grid.spacing_mm[2]
    boxes.edges_mm[boxes.round] = grid.axes * boxes.round_size_mm[boxes.round, None, :]
    boxes.edges_mm[flat, :, 2] = boxes.axes[flat, :, 2] * grid.spacing_mm[2]
    indices = grid.indices(boxes.center_mm[flat])
    nearest = np.column_stack([indices[:, :2], np.ceil(indices[:, 2] - 0.5 - TIE)])
    steps = (grid.coordinates(nearest) - grid.coordinates(indices))[:, 2:]
    boxes.center_mm[flat] += steps * grid.spacing_mm[2] * normal

    doubts = notes_from(theirs.warnings, WarningKind.HEADER)
    if in_other_frames(theirs, header) and not insisting.on:
        doubts.append(Note(OTHER_FRAME, WarningKind.MAY_BE_MISREAD))
    boxes.warnings.update({doubt.after("--drawn-on: "): everywhere for doubt in doubts})
    return boxes
