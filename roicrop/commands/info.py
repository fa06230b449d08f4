"""What `roicrop info` lists: each volume's header, or why it cannot be read."""

from dataclasses import dataclass, field
from functools import partial
from typing import Any

import numpy as np

from roicrop.files import run
from roicrop.geometry.axes import LPS_TO_RAS, code_of_axes
from roicrop.options.settings import Options
from roicrop.runtime.schedule import Unreadable, each
from roicrop.runtime.workers import Workers
from roicrop.volumes.discovery.catalog import Catalog, VolumeReading
from roicrop.volumes.source import Source
from roicrop.volumes.volume import Header

_NOTABLE_DEGREES = 0.1
# Those of `crop`'s keywords that it has too.
INFO_KEYWORDS = {*VolumeReading._fields, "jobs"}


@dataclass(frozen=True)
class VolumeInfo:
    """One volume's entry. `affine_ras` is None for uneven slices, which no affine can place."""

    volume: str
    path: str
    error: str | None = None
    format: str | None = None
    shape: list[int] | None = None
    channels: int | None = None
    spacing_mm: list[float] | None = None
    orientation: str | None = None
    dtype: str | None = None
    modality: str | None = None
    series_uid: str | None = None
    series_number: int | None = None
    series_description: str | None = None
    affine_ras: list[list[float]] | None = None
    notes: list[str] = field(default_factory=list)
    channel_values: list[dict[str, Any]] = field(default_factory=list)
    unit: str | None = None
    reader: str | None = None


def describe_volumes(options: Options) -> tuple[list[VolumeInfo], list[str]]:
    """Read the headers of all the volumes, each DICOM series on its own.

    Also return the warnings of what was passed over.
    """
    main = options.images[0]
    run.begin()
    with Workers(options.jobs) as workers:
        catalog = Catalog(main.path, workers, VolumeReading.of(main, options))
        sources = catalog.sources()
        volumes = [
            VolumeInfo(found.item.name, str(found.item), error=str(found.error))
            if isinstance(found, Unreadable)
            else found[1]
            for found in each(sources, partial(_describe, catalog), jobs=options.jobs)
        ]
        return volumes, catalog.warnings


def _describe(catalog: Catalog, source: Source) -> VolumeInfo:
    series, header = source.dicom_series(), catalog.open(source).header
    grid = header.grid
    even = grid.slice_positions is None
    other_folders = source.paths[1:] if series else ()
    return VolumeInfo(
        volume=source.name,
        path=str(source),
        format=header.kind,
        shape=list(grid.shape),
        channels=header.channels,
        channel_values=list(header.channel_values),
        spacing_mm=np.round(grid.spacing_mm, 9).tolist(),
        orientation=code_of_axes(grid.axes) if header.oriented and header.placed else None,
        dtype=header.stored_type.name,
        modality=header.modality,
        unit=header.unit,
        reader=header.reader,
        series_uid=series.uid if series else None,
        series_number=series.number if series else None,
        series_description=series.description if series else None,
        affine_ras=(LPS_TO_RAS @ grid.voxel_to_world + 0.0).tolist() if even else None,
        notes=[*_oddities(header), *header.warnings, *(f"also in {p}" for p in other_folders)],
    )


def _oddities(header: Header) -> list[str]:
    grid, notes = header.grid, []
    if (oblique := _degrees(np.abs(grid.axes).max(axis=0).min())) >= _NOTABLE_DEGREES:
        notes.append(f"oblique by {oblique:.1f}°")
    if grid.is_sheared:
        steps_mm = np.linalg.norm(grid.voxel_to_world[:3, :3], axis=0)
        cause = "gantry tilt" if header.shear_is_tilt else "shear"
        notes.append(f"{cause} of {_degrees((grid.spacing_mm / steps_mm).min()):.1f}°")
    if grid.slice_positions is not None:
        gaps_mm = np.diff(grid.slice_positions) * grid.spacing_mm[2]
        notes.append(f"uneven slices, {gaps_mm.min():.3g} to {gaps_mm.max():.3g} mm apart")
    if header.instance_order is not None and (np.diff(header.instance_order) != 1).any():
        notes.append("InstanceNumber does not follow position, so voxel boxes need --slice-order")
    return notes


def _degrees(cosine: float) -> float:
    return float(np.degrees(np.arccos(min(cosine, 1))))
