import pytest

from tests.helpers import noise, write_nifti


@pytest.fixture
def volume(tmp_path):
    return write_nifti(tmp_path / "scans/007.nii", noise())
