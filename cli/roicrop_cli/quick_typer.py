"""typer's command classes, made to start without importing rich or pydantic.

Each of those takes longer to import than typer does. typer uses rich to draw help in boxes, which
also breaks the examples' lines. Its later versions use pydantic to check values, even plain text.
"""

from typing import Any

from typer.core import TyperCommand, TyperGroup


class QuickGroup(TyperGroup):
    """The `roicrop` command itself."""

    def get_help_option(self, ctx: Any) -> Any:
        return _as_plain_flag(super().get_help_option(ctx))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for flag in self.params:
            _as_plain_flag(flag)
        return super().parse_args(ctx, args)


class QuickCommand(TyperCommand):
    """A subcommand."""

    def get_help_option(self, ctx: Any) -> Any:
        return _as_plain_flag(super().get_help_option(ctx))

    def parse_args(self, ctx: Any, args: list[str]) -> list[str]:
        for parameter in self.params:
            _take_text_as_given(parameter)
        return super().parse_args(ctx, args)


def _as_plain_flag(option: Any) -> Any:
    option.default = False  # None would be checked by pydantic
    return option


def _take_text_as_given(parameter: Any) -> None:
    """Pass text on unchecked. This relies on typer's internals, hence its upper bound.

    Versions without `type_descriptor` do not use pydantic, and are left as they are.
    """
    declared = getattr(getattr(parameter, "type_descriptor", None), "annotation", None)
    if declared is None or parameter.callback:
        return
    convert = parameter.process_value

    def process_value(ctx: Any, value: Any) -> Any:
        as_given = not parameter.required if value is None else declared in (str, list[str])
        return value if as_given else convert(ctx, value)

    parameter.process_value = process_value
