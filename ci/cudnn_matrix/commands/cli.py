"""The command line: Invoke's, with this tool's exit statuses and stricter parsing."""

import io
import sys
import traceback
from itertools import pairwise

from invoke.exceptions import Exit, ParseError
from invoke.program import Program

from cudnn_matrix.commands.tasks import collection
from cudnn_matrix.system.errors import CannotRunError, MatrixError, did_you_mean
from cudnn_matrix.system.process import interruptible


def mend(program: Program) -> None:
    """Mends a program in place, since `invoke` has made its own before it loads tasks.py."""
    parse_tasks, execute = program.parse_tasks, program.execute

    def parse_strictly() -> None:
        words = program.core.unparsed
        if words and {"-h", "--help"} & set(words[1:]):
            program.core.unparsed = []
            program.args.help.value = words[0]
        elif words[:1] == ["report"]:
            program.core.unparsed = _flag_folders(words)
        try:
            parse_tasks()
            _require_values(program)
        except (ParseError, ValueError) as error:
            names = program.collection.task_names
            hint = did_you_mean(words[0], names) if words[0] not in names else ""
            raise Exit(f"cudnn-matrix: {error}{hint}", CannotRunError.status) from error

    def execute_with_status() -> None:
        if isinstance(sys.stdout, io.TextIOWrapper):
            sys.stdout.reconfigure(errors="backslashreplace")
        try:
            with interruptible():
                execute()
        except Exit:
            raise
        except MatrixError as error:
            raise Exit(f"cudnn-matrix: {error}", error.status) from error
        except OSError as error:
            raise Exit(f"cudnn-matrix: {error}", CannotRunError.status) from error
        except KeyboardInterrupt:
            raise Exit("cudnn-matrix: interrupted", CannotRunError.status) from None
        except Exception as error:
            traceback.print_exc()
            raise Exit("cudnn-matrix: this is a bug of ours", CannotRunError.status) from error

    program.parse_tasks = parse_strictly  # type: ignore[method-assign]
    program.execute = execute_with_status  # type: ignore[method-assign]


def _flag_folders(words: list[str]) -> list[str]:
    """Invoke has no way to take any number of positional arguments."""
    return words[:1] + [
        word if word[:1] == "-" or (before[:2] == "--" and "=" not in before) else f"--dir={word}"
        for before, word in pairwise(words)
    ]


def _require_values(program: Program) -> None:
    """Invoke drops a repeatable flag that has no value, or takes the next flag for it."""
    words = program.core.unparsed
    context = None
    for word, following in zip(words, [*words[1:], "--"], strict=False):
        context = program.parser.contexts.get(word, context)
        takes_value = context and word in context.flags and context.flags[word].takes_value
        if takes_value and following.startswith("--"):
            raise ParseError(f"{word} needs a value")


def main() -> None:
    from importlib.metadata import version

    program = Program(namespace=collection, name="cudnn-matrix", version=version("cudnn-matrix"))
    mend(program)
    program.run(sys.argv)
