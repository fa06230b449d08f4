"""Where finished volumes go: into a folder, in one of the formats, or into the result."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from roicrop.commands.paste.assembly import Assembly
from roicrop.commands.paste.formats import FORMATS
from roicrop.commands.paste.formats.interface import PasteFormat, evenly_spaced, uneven_warnings
from roicrop.commands.paste.predictions import reversed_axes
from roicrop.commands.paste.scans import TargetScan
from roicrop.errors import OptionError
from roicrop.geometry.axes import LPS_TO_RAS
from roicrop.names import safe_name
from roicrop.options.parsers import choice
from roicrop.records.disk import LABELS
from roicrop.regions.labels import read_label_names
from roicrop.store.user_files import make_folder_for

GivenNames = str | dict[Any, Any]


@dataclass(frozen=True)
class Destination:
    """Without a `folder`, volumes are kept in the result."""

    folder: Path | None
    format: PasteFormat
    names: dict[int, str]

    def paths(self, volume: str) -> list[Path]:
        """Return the volume's file, if it gets one."""
        return [self.folder / f"{safe_name(volume)}{self.format.suffix}"] if self.folder else []

    def put(self, scan: TargetScan, assembly: Assembly) -> None:
        """Finish a volume, unless it has no prediction. Raises VolumeError."""
        if not assembly.channels:
            return
        result, grid = assembly.result, scan.header.grid
        voxels_czyx, warnings = assembly.method.finish()
        for path in self.paths(scan.name):
            make_folder_for(path)
            warnings += self.format.write(path, voxels_czyx, scan, self.names)
            result.files.append(str(path))
        if self.folder is None:
            array, affine_ras = reversed_axes(voxels_czyx), LPS_TO_RAS @ evenly_spaced(grid)[0]
            result.volumes[scan.name] = array[0] if len(array) == 1 else array, affine_ras
            warnings += uneven_warnings("An affine", grid)
        for warning in warnings:
            result.warn(scan.name, warning)


def destination_for(
    folder: Path | None, format: str | None, label_names: GivenNames | None, run: Path | None = None
) -> Destination:
    """`run` is the folder that `crop` wrote, whose labels.json stands in for `label_names`."""
    if folder is None and format is not None:
        raise OptionError("format= is given, but no folder to write in.", "Give out= too.")
    chosen = FORMATS[choice("format", "nii.gz" if format is None else format, FORMATS)]
    if not chosen.holds_names:
        if label_names is not None:
            raise OptionError(
                "--label-names is given, but only a segmentation holds names.",
                "Pass --format nrrd or seg.",
            )
        return Destination(folder, chosen, {})
    if label_names is None and run is not None and (run / LABELS).is_file():
        label_names = str(run / LABELS)
    pairs = [] if label_names is None else read_label_names(label_names).pairs
    return Destination(folder, chosen, {number: name for name, number in reversed(pairs)})
