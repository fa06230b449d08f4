"""`--transform`: the file that places one of a volume's other images, and how."""

from dataclasses import replace

import numpy as np

from roicrop.errors import VolumeError
from roicrop.files.lending import read_one
from roicrop.frozen import frozen
from roicrop.geometry.arrays import Floats
from roicrop.planning.matching import Group
from roicrop.planning.plan import Inputs
from roicrop.volumes.source import Source
from roicrop.volumes.transforms.itk_files import read_transform
from roicrop.volumes.volume import Header, MovedVolume, Volume, checked_grid


@frozen(eq=False)
class Registration:
    """How a volume and one of its other images lie to each other."""

    file: Source
    main_to_other: Floats  # (4, 4), in LPS mm

    def in_other_space(self, main: Header) -> Header:
        return self._moved(main, self.main_to_other)

    def in_main_space(self, other: Volume, source: Source) -> Volume:
        _require_placed(other.header, source)
        other_to_main = np.linalg.inv(self.main_to_other).astype(np.float64)
        return MovedVolume(self._moved(other.header, other_to_main), other)

    def _moved(self, header: Header, lps_to_lps: Floats) -> Header:
        """The result has left its frame of reference, and so states none."""
        grid, to_world = header.grid, lps_to_lps @ header.grid.voxel_to_world
        moved = checked_grid(self.file, grid.shape, to_world, grid.slice_positions)
        return replace(header, grid=moved, frame_of_reference="", qform_grid=None)


def registration_of(inputs: Inputs, group: Group, name: str, main: Header) -> Registration:
    file = inputs.transform_file(group, name)
    _require_placed(main, group.source)
    try:
        return Registration(file, read_one(inputs.volumes.workers, read_transform, file.paths[0]))
    except VolumeError as error:
        raise VolumeError(f"--transform {name}: {error.message}", error.hint) from error


def _require_placed(header: Header, source: Source) -> None:
    """Programs make up different places for such an image, and the transform depends on which."""
    if not (header.oriented and header.placed):
        raise VolumeError(
            f"{source} does not say where it lies in the patient, so --transform cannot apply.",
            "Save it with the program that made the transform, which writes its orientation.",
        )
