"""Putting one volume together from its predictions, by the way that the options choose."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, Protocol

from numpy.typing import NDArray

from roicrop.commands.paste.argmax import Argmax, scores_of
from roicrop.commands.paste.predictions import Predicted
from roicrop.commands.paste.result import Pasted
from roicrop.commands.paste.rules import ByClaims, ByGaussian, ByMax, ByMean, ByVote, PasteRule
from roicrop.errors import OptionError, VolumeError
from roicrop.geometry.grid import Grid
from roicrop.options.parsers import choice

Combine = type[ByMean | ByVote | ByMax]
_COMBINE: dict[str, Combine] = {
    "mean": ByMean,
    "gaussian": ByGaussian,
    "vote": ByVote,
    "max": ByMax,
}

_COVERS_NOTHING = "it covers the centre of no voxel in its volume, so nothing was pasted for it"


def chosen_rule(combine: str | None, label_from: str | None, *, argmax: bool) -> Combine | None:
    """Return None where the predictions, or `--label-from`, decide."""
    if combine is not None and label_from is not None:
        raise OptionError(
            "--label-from and --combine are two ways to settle overlaps.", "Give only one of them."
        )
    rule = None if combine is None else _COMBINE[choice("combine", combine, _COMBINE)]
    if argmax and (rule is ByVote or label_from is not None):
        other = "--combine vote" if rule is ByVote else "--label-from"
        raise OptionError(
            f"--argmax and {other} are two ways to choose a voxel's label.",
            "Give only one of them.",
        )
    return (rule or ByMean) if argmax else rule


class Method(Protocol):
    """How a volume is made. Each list of text is warnings."""

    def add(self, name: str, predicted: Predicted, patch: Grid) -> tuple[bool, list[str]]:
        """Also return whether it covers any voxel. Raises VolumeError, and then changes nothing."""

    def finish(self) -> tuple[NDArray[Any], list[str]]:
        """Return the volume, indexed [channel, z, y, x]."""


class _ByRule:
    """A rule that holds every channel of the volume until its last prediction has come."""

    def __init__(
        self, kind: type[PasteRule], start: Callable[[int], PasteRule], grid: Grid, threads: int
    ) -> None:
        self._kind, self._start, self._grid, self._threads = kind, start, grid, threads
        self._rule: PasteRule | None = None

    def add(self, name: str, predicted: Predicted, patch: Grid) -> tuple[bool, list[str]]:
        slab, resample, warnings = self._kind.prepare(predicted)
        self._rule = self._rule or self._start(predicted.channels)
        if piece := resample(slab, predicted.grid, patch, self._grid, self._threads):
            warnings += self._rule.add(name, predicted, piece)
        return piece is not None, warnings

    def finish(self) -> tuple[NDArray[Any], list[str]]:
        assert self._rule is not None
        return self._rule.finish()


class _ByArgmax:
    """`--argmax`."""

    def __init__(self, canvas: Argmax) -> None:
        self._canvas = canvas

    def add(self, name: str, predicted: Predicted, patch: Grid) -> tuple[bool, list[str]]:
        return self._canvas.add(scores_of(predicted), predicted.grid, patch), []

    def finish(self) -> tuple[NDArray[Any], list[str]]:
        return self._canvas.result(), []


def method_for(
    grid: Grid,
    patches: Iterable[Grid] | None,
    combine: Combine,
    *,
    numbers: dict[str, int] | None = None,
    argmax: bool,
    threads: int,
) -> Method:
    """`patches` are all that may come, if that is known. `numbers` are those of `--label-from`."""
    if argmax:
        weighted, greatest = combine is ByGaussian, combine is ByMax
        return _ByArgmax(Argmax(grid, patches, threads, gaussian=weighted, greatest=greatest))
    if numbers is not None:
        return _ByRule(ByClaims, lambda channels: ByClaims(grid, numbers), grid, threads)
    return _ByRule(combine, lambda channels: combine(grid, channels), grid, threads)


@dataclass(eq=False)
class Assembly:
    """One volume under way. What happens to its predictions is added to `result`."""

    method: Method
    result: Pasted
    channels: int = 0  # of its predictions; 0 until one is taken

    def add(self, name: str, predicted: Predicted, patch: Grid) -> None:
        """Raises VolumeError."""
        if self.channels not in (0, predicted.channels):
            raise VolumeError(
                f"{predicted.file} has {predicted.channels} channels, where its volume's others "
                f"have {self.channels}."
            )
        covers, warnings = self.method.add(name, predicted, patch)
        self.channels = predicted.channels
        self.result.pasted += covers
        for warning in predicted.warnings + warnings + ([] if covers else [_COVERS_NOTHING]):
            self.result.warn(name, warning)
