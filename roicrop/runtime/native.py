"""The compiled extension, checked to be of this version."""

from roicrop.errors import RoicropError

__all__ = ["native"]

INTERFACE_VERSION = 13

_REINSTALL = "Install roicrop again: in a checkout, run `pip install .`"

try:
    import roicrop._native as native
except ImportError as error:
    raise RoicropError(f"roicrop's compiled kernels do not load: {error}.", _REINSTALL) from error
if native.INTERFACE_VERSION != INTERFACE_VERSION:
    raise RoicropError(f"{native.__file__} was built from another version.", _REINSTALL)
