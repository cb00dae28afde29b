"""What the commands add to Click: `-- COMMAND`, groups of options, and types of values."""

import dataclasses
import functools
import math
import re
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any

import click
from click.shell_completion import CompletionItem

from cudnn_matrix.project.config import Project
from cudnn_matrix.system.errors import MatrixError

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]


class Positional(click.Argument):
    """An argument that may also be given after one of `flags`."""

    def __init__(self, names: list[str], flags: tuple[str, ...], **settings: Any) -> None:
        super().__init__(names, **settings)
        self.flags = flags


class Command(click.Command):
    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        args = [re.sub(r"^(-\w)=", r"\1", word) for word in args]
        for flag in (f for each in self.params if isinstance(each, Positional) for f in each.flags):
            joined = f"{flag}=" if flag.startswith("--") else flag
            args = [word.removeprefix(joined) for word in args if word != flag]
        return super().parse_args(ctx, args)


class CommandWithWords(Command):
    """Hands all that follows `--` to the parameter `words`, exactly as it was typed."""

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        end = args.index("--") if "--" in args else len(args)
        rest = super().parse_args(ctx, args[:end])
        ctx.params["words"] = args[end + 1 :]
        return rest


def option_group(name: str, record: Any, *options: Decorator) -> Decorator:
    """Declares `options`, which reach the command as one dataclass `record`, called `name`."""

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        @functools.wraps(function)
        def gather(**given: Any) -> Any:
            names = [each.name for each in dataclasses.fields(record) if each.name in given]
            group = record(**{each: given.pop(each) for each in names})
            return function(**given, **{name: group})

        decorated: Callable[..., Any] = gather
        for option in reversed(options):
            decorated = option(decorated)
        return decorated

    return decorate


class Spec(click.ParamType[str]):
    """A lane, a version, a folder, `system` or `pip`. Only the provider can judge one."""

    name = "spec"

    def shell_complete(
        self, ctx: click.Context, param: click.Parameter, incomplete: str
    ) -> list[CompletionItem]:
        names = ["system", "pip"]
        with suppress(MatrixError):
            names += Project.around(Path.cwd()).matrix.lanes
        items = [CompletionItem(each) for each in names if each.startswith(incomplete)]
        return items or [CompletionItem(incomplete, type="dir")]


class Positive(click.ParamType[float]):
    def __init__(self, name: str, suffix: str = "", or_zero: bool = False) -> None:
        self.name, self._suffix, self._or_zero = name, suffix, or_zero

    def convert(
        self, value: Any, param: click.Parameter | None, ctx: click.Context | None
    ) -> float:
        with suppress(ValueError):
            number = float(str(value).removesuffix(self._suffix))
            if 0 < number < math.inf or (self._or_zero and number == 0):
                return number
        self.fail(f"it takes a positive number, not '{value}'", param, ctx)


class Matching(click.ParamType[str]):
    def __init__(self, name: str, pattern: str, expected: str) -> None:
        self.name, self._pattern, self._expected = name, pattern, expected

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> str:
        if not re.fullmatch(self._pattern, value, re.A | re.S):
            self.fail(f"it takes {self._expected}, not '{value}'", param, ctx)
        return str(value)


class OptionalPath(click.Path):
    """An empty value, as from a variable that is not set, counts as none."""

    def convert(self, value: Any, param: click.Parameter | None, ctx: click.Context | None) -> Any:
        return Path(value) if value else None


SPEC = Spec()
SECONDS = Positive("seconds")
PATH = OptionalPath()
