import os
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from roicrop.kernels import cpu

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def real_data():
    """The folder of real scans and box files, which are read in place."""
    folder = os.environ.get("ROICROP_TEST_DATA")
    if not folder:
        pytest.skip("ROICROP_TEST_DATA does not name the folder of real scans")
    return Path(folder).resolve(strict=True)


def pytest_report_header():
    return f"instruction sets under test: {', '.join(cpu.instruction_sets())}"


@pytest.fixture
def cut(tmp_path):
    """`cut(volume, *rows, **options)`: the patches of rows of a table, in memory."""
    # The kernels' tests also run on GPU machines, which may lack the imaging libraries.
    from tests.helpers import patches, write_table

    def cut(volume, *rows, **options):
        return patches(volume, write_table(tmp_path / "boxes.csv", *rows), **options)

    return cut
