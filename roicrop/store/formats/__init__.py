"""What a format of patch files must say. `options/output_formats.py` lists the formats."""

from collections.abc import Callable, Iterable
from importlib import import_module
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from roicrop.frozen import frozen
from roicrop.geometry.arrays import Floats
from roicrop.options.output_formats import FORMAT_RULES
from roicrop.records.disk import Pieces
from roicrop.records.journal import Entry, Journal
from roicrop.runtime.workers import Workers
from roicrop.store.earlier import Reuse
from roicrop.store.writer import FileWriter, Run, Writer
from roicrop.volumes.formats.file_source import FileSource
from roicrop.volumes.source import ReaderTools
from roicrop.volumes.volume import TimeStep, read_whole

# The share of a patch's largest value by which two devices may differ. Some 4e-7 has been seen.
_ROUNDING = 1e-5
# The share of a patch's voxels that such a difference may tip to the next whole number or float16.
_MOST_TIPPED = 0.01


def read_as_volume(path: Path) -> object:
    with Workers(1) as workers:
        source = FileSource(path.name, path, paths=(path,))
        volume = source.open(ReaderTools(workers, None))
        return read_whole(volume, verify=True)


@frozen
class OutputFormat:
    """How patches are written and read back. The defaults give each patch a file of its own."""

    suffix: str
    # From a little-endian [channel, z, y, x] patch, its (4, 4) map to LPS mm, and its time step.
    # The same patch must always give the same bytes.
    encode: Callable[[NDArray[Any], Floats, TimeStep | None], Pieces]
    # Returns the patch at a path of the manifest, as [x, y, z] or [channel, x, y, z].
    load: Callable[[Path, str], NDArray[Any]]
    # Raises unless a file is whole and valid, whatever program wrote it.
    read_whole: Callable[[Path], object] = read_as_volume
    compressed: bool = False
    # Whether the files repeat the manifest's row, and so are out of date when any cell changes.
    holds_rows: bool = False
    # Whether its readers take every file of a folder, and not those that the manifest lists.
    read_by_folder: bool = False
    writer_type: type[Writer] = FileWriter
    # Writes the files that describe a finished folder, and returns their names. It is given the
    # manifest's columns and rows.
    describe: Callable[[Path, list[str], Iterable[Entry]], list[str]] | None = None
    # For `check`'s estimate: the bytes before the voxels, and the unit in which a patch takes room.
    header_bytes: int = 352
    block_bytes: int = 4096
    file_for_each_channel: bool = False

    def writer(self, run: Run, journal: Journal, work: Reuse) -> Writer:
        return self.writer_type(self, run, journal, work)

    def holds_patch(
        self, out: Path, path: str, patch_czyx: NDArray[Any], *, is_mask: bool = False
    ) -> bool:
        """Whether the file at a path of the manifest has these voxels, but for rounding."""
        today = patch_czyx.transpose(0, 3, 2, 1)
        try:
            stored = self.load(out, path).reshape(today.shape)
        except MemoryError:
            raise
        except Exception:  # each format's library has errors of its own for a damaged file
            return False
        if is_mask:
            return np.array_equal(today, stored)
        largest = float(np.abs(stored[np.isfinite(stored)].astype(np.float64)).max(initial=0))
        if today.dtype == np.float32:
            return np.allclose(today, stored, rtol=0, atol=largest * _ROUNDING, equal_nan=True)
        step = largest * float(np.finfo(np.float16).eps) if today.dtype == np.float16 else 1
        tipped = 1 - np.isclose(today, stored, rtol=0, atol=0, equal_nan=True).mean()
        return tipped <= _MOST_TIPPED and np.allclose(
            today, stored, rtol=0, atol=step, equal_nan=True
        )


def output_format(name: str) -> OutputFormat:
    found: OutputFormat = import_module(f"{__name__}.{FORMAT_RULES[name].module}").FORMAT
    return found


def exact_text(numbers: Iterable[float], separator: str = " ") -> str:
    # Adding 0.0 turns a negative zero into a plain one.
    return separator.join(repr(float(number) + 0.0) for number in numbers)


def load_with_itk(out: Path, name: str) -> NDArray[Any]:
    import SimpleITK as sitk

    return np.transpose(sitk.GetArrayFromImage(sitk.ReadImage(out / name)))
