"""A clear error for the parts that need torch, which the light install leaves out."""

from importlib.util import find_spec


def require_torch(what: str) -> None:
    if find_spec("torch") is None:
        raise ModuleNotFoundError(
            f"torch is not installed, and {what} cannot work without it. "
            "Run `pip install torch`, or choose a build at https://pytorch.org.",
            name="torch",
        )
