"""Finding every volume takes work in proportion to their number, however alike their names are."""

import cProfile
from pathlib import Path

import pytest

from roicrop.volumes.discovery.name_index import NameIndex
from roicrop.volumes.formats.file_source import FileSource

LOOK_UPS = {
    "file": lambda index, case: index.find(f"{case}/ct/imaging.nii"),
    "converted file": lambda index, case: index.find(f"{case}/ct/imaging.nii.gz"),
    "folder": lambda index, case: index.find(f"{case}/ct"),
    "below": lambda index, case: index.below(Path("scans", case, "ct")),
}


@pytest.mark.parametrize("look_up", LOOK_UPS.values(), ids=LOOK_UPS)
def test_ten_times_the_volumes_take_ten_times_the_calls(look_up):
    def calls(count):
        cases = [f"case_{n}" for n in range(count)]
        paths = [Path("scans", case, "ct/imaging.nii") for case in cases]
        sources = [FileSource(path.parts[1], Path("scans"), paths=(path,)) for path in paths]
        with cProfile.Profile() as profile:
            index = NameIndex(sources, [Path("scans")])
            found = [look_up(index, case) for case in cases]
        assert found == [[source] for source in sources]
        return sum(entry.callcount for entry in profile.getstats())

    assert calls(100) <= 11 * calls(10)
