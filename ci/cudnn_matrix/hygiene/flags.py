"""The flags with which public headers are compiled."""

import os
import shlex
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import msgspec

from cudnn_matrix.analysis.includes import read_text
from cudnn_matrix.system.errors import CannotRunError

USUAL_PLACES = ("compile_commands.json", "build/compile_commands.json")
# Nothing else is taken: the compiler's name, a plugin or a response file could run the tree's code.
_FOLDER_FLAGS = ("-I", "-isystem", "-iquote", "-idirafter")
_VALUE_FLAGS = ("-D", "-U", "-std=")


class _Entry(msgspec.Struct):
    directory: str
    file: str
    command: str = ""
    arguments: tuple[str, ...] = ()


@dataclass(frozen=True)
class Flags:
    folders: tuple[tuple[str, Path], ...]
    others: tuple[str, ...] = ()
    # Without a build's flags, a header has only the standard library to rely on.
    from_build: bool = False

    def words(self) -> list[str]:
        return ["-std=c++17", *self.others, *(f"{flag}{path}" for flag, path in self.folders)]


def read_database(file: Path) -> list[Flags]:
    """The distinct flags of the C++ files in a compile_commands.json."""
    try:
        entries = msgspec.json.decode(read_text(file), type=list[_Entry])
        found = [_flags(each, file.parent) for each in entries if not each.file.endswith(".c")]
    except (OSError, ValueError, msgspec.DecodeError) as error:
        raise CannotRunError(f"cannot read {file} as compile commands: {error}") from error
    return list(dict.fromkeys(found))


def _flags(entry: _Entry, base: Path) -> Flags:
    folders, others = [], []
    for flag, value in _pairs(entry.arguments or shlex.split(entry.command)):
        if flag in _FOLDER_FLAGS:
            folders.append((flag, Path(os.path.realpath(base / entry.directory / value))))
        elif value:
            others.append(flag + value)
    return Flags(tuple(folders), tuple(others), from_build=True)


def _pairs(words: Sequence[str]) -> Iterator[tuple[str, str]]:
    for word, following in zip(words, [*words[1:], ""], strict=False):
        for flag in (*_FOLDER_FLAGS, *_VALUE_FLAGS):
            if word.startswith(flag):
                yield flag, word.removeprefix(flag).removeprefix("=") or following


def public_flags(root: Path, public: Sequence[Path], built: Sequence[Flags]) -> dict[Path, Flags]:
    """The flags for each public folder: those of the first file that was compiled with it.

    If the project names none, its folders named include on the build's path are public.
    """
    first = {path: flags for flags in reversed(built) for _, path in flags.folders}
    bare = Flags(tuple(("-I", folder) for folder in public))
    own = [path for path in first if path.name == "include" and path.is_relative_to(root)]
    return {folder: first.get(folder, bare) for folder in public or own}
