"""An Invoke task for each command, with the flags that the command declares.

A task only hands its flags back to the command, which judges them.
"""

import inspect
import sys
from collections.abc import Iterator
from typing import Any

import click
from invoke.collection import Collection
from invoke.context import Context
from invoke.exceptions import Exit
from invoke.parser.argument import Argument
from invoke.program import Program
from invoke.tasks import Task

from cudnn_matrix.commands.chains import flags_of, split_chain
from cudnn_matrix.commands.parsing import CommandWithWords, Positional
from cudnn_matrix.commands.program import NAME, program
from cudnn_matrix.system.errors import CannotRunError

_BARE = "bare-word-"


class _CommandTask(Task[Any]):
    def __init__(self, command: str) -> None:
        def body(_: Context, **given: Any) -> None:
            _run(program.commands[command], given)

        declared = program.commands[command]
        usage = " ".join(declared.collect_usage_pieces(click.Context(declared)))
        body.__doc__ = f"{inspect.cleandoc(declared.help or '')}\n\ninvoke {command} {usage}"
        super().__init__(body, name=command.rpartition(".")[2], positional=())
        self._command = command

    def get_arguments(self, ignore_unknown_help: bool | None = None) -> list[Argument]:
        command = program.commands[self._command]
        # Invoke has no optional or repeated positional argument, so each typed word gets one.
        bare = [Argument(f"{_BARE}{n}", positional=True) for n in range(_bare_words(command))]
        return [*map(_argument, command.params), *bare]


def _argument(parameter: click.Parameter) -> Argument:
    names = [each.lstrip("-") for each in flags_of(parameter)]
    if isinstance(parameter, Positional):
        return Argument(names=names, kind=list, help="The flag may be left out.")
    assert isinstance(parameter, click.Option)
    context = click.Context(program, show_default=True)
    _, text = parameter.get_help_record(context) or ("", "")
    if parameter.is_flag:
        return Argument(names=names, kind=bool, default=False, help=text)
    # A list, since it is for the command to say what a repeated flag means.
    return Argument(names=names, kind=list, help=f"{parameter.make_metavar(context)}: {text}")


def _bare_words(command: click.Command) -> int:
    """Unknown flags count too, so that the command refuses them with exit 2, not Invoke with 1."""
    links = split_chain(sys.argv[1:], collection.task_names)
    if not (link := next((each for each in links if each.command is command), None)):
        return 0
    if link.lacks_value:
        raise Exit(f"{NAME}: {link.lacks_value} needs a value", CannotRunError.status)
    strange = set(link.unknown_flags) - (invokes_flags() - {"-h", "--help"})
    # Invoke splits --a=b and -ab into two words each.
    parts = (1 + ("=" in each) if each[:2] == "--" else max(1, len(each) - 1) for each in strange)
    return len(link.bare_words) + sum(parts)


def _run(command: click.Command, given: dict[str, Any]) -> None:
    words = [str(command.name), *_words(given)]
    if isinstance(command, CommandWithWords) and "--" in sys.argv:
        # Invoke's own remainder loses the boundaries of arguments.
        words += sys.argv[sys.argv.index("--") :]
    try:
        program.main(words, NAME)
    except SystemExit as end:
        if end.code:
            raise


def _words(given: dict[str, Any]) -> Iterator[str]:
    for key, value in given.items():
        name = key.replace("_", "-")
        if name.startswith(_BARE):
            yield value
        elif value is True:
            yield f"--{name}"
        elif value not in (None, False):
            values = value if isinstance(value, list) else [value]
            yield from (f"--{name}={each}" for each in values)


def invokes_flags() -> set[str]:
    invoke = Program()
    names = (name for each in (*invoke.core_args(), *invoke.task_args()) for name in each.names)
    return {f"--{name}" if name[1:] else f"-{name}" for name in names}


collection = Collection(
    *(_CommandTask(name) for name in program.commands if not name.startswith("sdk.")),
    sdk=Collection(*(_CommandTask(name) for name in program.commands if name.startswith("sdk."))),
)
