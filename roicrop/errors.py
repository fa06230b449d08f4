"""The errors that roicrop raises on purpose. Each says where, what was found, and what to do."""


class RoicropError(Exception):
    """The base of roicrop's errors. `message` is the fault, and `hint` the way out, if any."""

    def __init__(self, message: str, hint: str | None = None) -> None:
        super().__init__(message, hint)
        self.message = message
        self.hint = hint

    def __str__(self) -> str:
        separator = "\n" if "\n" in self.message else " "
        return f"{self.message}{separator}{self.hint}" if self.hint else self.message


class OptionError(RoicropError, ValueError):
    """An option is malformed, past a limit, or at odds with another."""


class BoxFileError(RoicropError):
    """The box file cannot be read, or could mean more than one thing."""


class VolumeError(RoicropError):
    """A volume is absent, ambiguous or unreadable."""


class OutputError(RoicropError):
    """The output folder cannot be read or written, or holds another run."""


def reason(error: BaseException) -> str:
    """Return another library's error as a clause for one of our messages."""
    text = getattr(error, "strerror", None) or str(error) or type(error).__name__
    return " ".join(text.split()).rstrip(".")[:300]
