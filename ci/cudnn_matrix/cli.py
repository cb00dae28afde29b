"""The entry point of `cudnn-matrix`."""

import sys

from cudnn_matrix.commands.chains import split_chain
from cudnn_matrix.commands.program import NAME, program


def main() -> None:
    words = sys.argv[1:]
    chained = len(split_chain(words)) > 1
    if chained or (words and words[0].startswith("-") and words not in _OWN):
        from invoke.program import Program

        from cudnn_matrix.commands.invoke_tasks import collection, invokes_flags

        # The first release was an Invoke program, so its chains and flags, such as --list, work on.
        if chained or words[0].partition("=")[0] in invokes_flags():
            Program(namespace=collection, name=NAME).run(sys.argv)
            return
    program.main(words, NAME)


_OWN = (["-h"], ["--help"], ["-V"], ["--version"])


def mend(program: object) -> None:
    """Does nothing. A tasks.py written for the first release calls it."""
