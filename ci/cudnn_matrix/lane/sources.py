"""Copies of the project: for a build that writes among its sources, and for another machine."""

import os
import shutil
from collections.abc import Iterator
from pathlib import Path

from cudnn_matrix.system.files import walk

# What the tool keeps in build/, which may hold files of the project's too.
_OURS = ("lanes", "envs", "results", "release-test", "wheelhouse", "nox", "CACHEDIR.TAG")
_BUILD_MARKS = ("CMakeCache.txt", "build.ninja")
_COMPILED = (b"\x7fELF", b"!<ar")


def fresh_copy(root: Path, copy: Path) -> Path:
    """The files keep their times, so that a build folder elsewhere stays up to date."""
    shutil.rmtree(copy, ignore_errors=True)
    for folder, subfolders, names in walk(root):
        target = copy / folder.relative_to(root)
        if folder != root and _is_of_a_tool(folder, names, root):
            subfolders.clear()
            continue
        if folder.name == "objects" and ".git" in folder.relative_to(root).parts:
            target.symlink_to(folder)
            subfolders.clear()
            continue
        target.mkdir(parents=True)
        if folder == root / "build":
            subfolders[:] = set(subfolders) - set(_OURS)
            names[:] = set(names) - set(_OURS)
        for name in (*subfolders, *names):
            _copy(folder / name, target / name, root, copy)
    return copy


def travelling_files(root: Path, with_builds: bool) -> Iterator[Path]:
    """Files, links and folders. `with_builds` takes the user's own build folders along."""
    for folder, subfolders, names in walk(root):
        marks = [each for each in names if not (with_builds and each in _BUILD_MARKS)]
        if folder != root and _is_of_a_tool(folder, marks, root):
            subfolders.clear()
            continue
        left = {".git", *(_OURS if folder == root / "build" else ())}
        subfolders[:] = sorted(set(subfolders) - left)
        yield from [folder] if folder != root else []
        for path in (folder / name for name in (*subfolders, *names) if name not in left):
            if path.is_symlink() or path.is_file():
                yield path


def _is_of_a_tool(folder: Path, names: list[str], root: Path) -> bool:
    marks = {"pyvenv.cfg", "CACHEDIR.TAG", *_BUILD_MARKS}
    return folder.name == "__pycache__" or not (
        marks - {"CACHEDIR.TAG"} if folder == root / "build" else marks
    ).isdisjoint(names)


def _copy(file: Path, target: Path, root: Path, copy: Path) -> None:
    if file.is_symlink():
        real = Path(os.path.realpath(file))
        target.symlink_to(copy / real.relative_to(root) if real.is_relative_to(root) else real)
    elif file.is_file():
        shutil.copy2(file, target)
        with file.open("rb") as content:
            # What an earlier build left is made again. What has no rule, is used as it is.
            if content.read(4) in _COMPILED:
                os.utime(target, (1, 1))
