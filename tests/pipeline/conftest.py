from types import SimpleNamespace

import pytest

import roicrop
from roicrop.volumes.catalog import Catalog
from tests.helpers import corners, noise, write_nifti, write_table


@pytest.fixture
def study(tmp_path):
    """Six volumes of 1 to 6 boxes, in mixed order, and one row that has no coordinates."""
    for n in range(6):
        write_nifti(tmp_path / f"in/v{n}.nii.gz", noise(seed=n))
    rows = [corners(k, 1.5, 2, k + 9, 9, 9, volume=f"v{n}") for k in range(6) for n in range(k, 6)]
    rows.append(corners(*[""] * 6, volume="v0"))
    boxes = write_table(tmp_path / "boxes.csv", *rows)

    def crop(out="out", **options):
        return roicrop.crop(tmp_path / "in", boxes, out=tmp_path / out, **{"size": 8} | options)

    def arguments(out="out"):
        return [tmp_path / "in", boxes, "-o", tmp_path / out, "--size", 8]

    return SimpleNamespace(
        crop=crop, arguments=arguments, rows=rows, boxes=boxes, out=tmp_path / "out"
    )


@pytest.fixture
def opened(monkeypatch):
    """The names of the volumes that are opened in this process."""
    names, real = [], Catalog.open
    monkeypatch.setattr(Catalog, "open", lambda self, s: names.append(s.name) or real(self, s))
    return names
