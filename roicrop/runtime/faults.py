"""The kinds of faults and warnings. Code goes by the kind; the words are only for people."""

from collections.abc import Iterable
from enum import IntEnum, StrEnum, auto
from typing import NamedTuple


class FaultKind(IntEnum):
    """A summary reports the rows of one kind together, whatever their messages."""

    # Of these, only rows with the very same message are reported together.
    OTHER = 0

    # In the box file
    CELL_COUNT = auto()
    NOT_A_NUMBER = auto()
    UNKNOWN_SPACE = auto()

    # In finding the volume
    NO_VOLUME = auto()
    NO_MASK_OR_IMAGE = auto()

    # In placing the box
    NO_ORIENTATION = auto()
    NO_SLICE = auto()
    NOT_AXIAL = auto()
    SLICE_ORDER = auto()
    NO_SUCH_NUMBER = auto()
    OTHER_GRID = auto()
    TOO_LARGE = auto()
    # These two fail for their place alone, and so still have one.
    OUTSIDE = auto()
    OUTSIDE_UNLESS_MIRRORED = auto()

    # In planning the patch
    IN_GAP = auto()
    TOO_MANY_SAMPLES = auto()

    # In the table of --join
    NO_PARTNER = auto()
    SEVERAL_PARTNERS = auto()

    # In cutting. `--skip-empty` skips such a row.
    EMPTY_MASK = auto()

    # In putting a SEG's or an RTSTRUCT's regions on their scan
    OTHER_FRAME = auto()


class Fault(NamedTuple):
    """Why a row fails or is skipped."""

    message: str
    kind: FaultKind = FaultKind.OTHER


class WarningKind(StrEnum):
    """What a warning is about."""

    # The options
    NO_EFFECT = auto()
    NEEDLESS_SEED = auto()  # in `crop`; a sampler may still have a use for it
    VALUES_LOST = auto()
    FROM_ELSEWHERE = auto()  # those that `--from` gave

    # The inputs
    NO_BOXES = auto()
    LEFT_OUT = auto()  # files, regions or rows that the run does without
    MAY_BE_MISREAD = auto()
    HEADER = auto()  # whatever a volume's reader said of it
    LABELS = auto()
    # A `Header` holds its warnings as text, so this one's value is its message.
    NOT_ORIENTED = (
        "the file states no orientation, so its patches' positions mean nothing in the patient"
    )

    # The rows and their patches
    CHANGED_ID = auto()
    NEGATIVES = auto()
    FOLDS = auto()
    RESAMPLED = auto()
    NOT_COVERED = auto()  # a box or a patch lies where an image has no voxels
    CONVERTED = auto()  # a box was not written quite as asked


class Note(NamedTuple):
    """A warning: something that is right but surprising, or that nothing can tell is right."""

    message: str
    kind: WarningKind

    def after(self, prefix: str) -> "Note":
        """Return it with words before it, such as the name of the image that it is about."""
        return Note(prefix + self.message, self.kind)


def notes_from(messages: Iterable[str], kind: WarningKind) -> list[Note]:
    return [Note(message, kind) for message in messages]
