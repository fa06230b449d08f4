from types import SimpleNamespace

import numpy as np
import pytest

from roicrop.runtime.workers import Workers
from roicrop.volumes.discovery.catalog import Catalog, VolumeReading
from roicrop.volumes.volume import read_whole


@pytest.fixture(scope="package")
def workers():
    """Starting a worker takes longer than most of these tests."""
    with Workers(1) as shared:
        yield shared


@pytest.fixture
def read(workers):
    """`read(path)`: a volume's header, its real `values` as [channel, x, y, z], and its `notes`."""

    def read(path, reference="", **options):
        catalog = Catalog(str(path), workers, VolumeReading(**options))
        volume = catalog.open(catalog.resolve(reference))
        header = volume.header
        slab = read_whole(volume, verify=True)
        values = np.transpose(slab.voxels_czyx, (0, 3, 2, 1)) * float(slab.slope) + slab.intercept
        return SimpleNamespace(**vars(header), values=values, notes=" ".join(header.warnings))

    return read
