"""Walks trees, writes files whole, and tells when the disk is to blame."""

import errno
import os
import resource
import tempfile
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path

from cudnn_matrix.system.errors import MachineError

MAX_DEPTH = 200
LOG_TAIL = 20_000

OnSkip = Callable[[Path, str], None]

# Files that mark a folder as made by a tool.
_GENERATED = frozenset({"CACHEDIR.TAG", "CMakeCache.txt", "pyvenv.cfg"})
_NO_SPACE = (os.strerror(errno.ENOSPC), os.strerror(errno.EDQUOT))
_TOO_LARGE = (os.strerror(errno.EFBIG), "File size limit exceeded")


def walk(
    root: Path, on_skip: OnSkip = lambda folder, reason: None
) -> Iterator[tuple[Path, list[str], list[str]]]:
    """As os.walk, which a very deep tree would crash, and which hides what it cannot read."""

    def unreadable(error: OSError) -> None:
        on_skip(Path(error.filename), str(error.strerror))

    for name, subfolders, files in os.walk(root, onerror=unreadable):
        yield (folder := Path(name)), subfolders, files
        if subfolders and len(folder.parts) - len(root.parts) >= MAX_DEPTH:
            on_skip(folder, f"its folders lie more than {MAX_DEPTH} deep")
            subfolders.clear()


def all_files(root: Path, on_skip: OnSkip = lambda folder, reason: None) -> list[Path]:
    return sorted(folder / name for folder, _, names in walk(root, on_skip) for name in names)


def source_files(root: Path, on_skip: OnSkip = lambda folder, reason: None) -> Iterator[Path]:
    """The files under `root`, outside hidden folders, builds and virtual environments."""
    for folder, subfolders, names in walk(root, on_skip):
        if folder != root and not _GENERATED.isdisjoint(names):
            subfolders.clear()
            continue
        subfolders[:] = sorted(n for n in subfolders if n[0] != "." and n != "__pycache__")
        yield from filter(os.path.isfile, (folder / name for name in sorted(names)))


def tail(log: Path, size: int = LOG_TAIL) -> str:
    with suppress(FileNotFoundError), log.open("rb") as file:
        file.seek(max(0, log.stat().st_size - size))
        return file.read().decode("utf-8-sig", errors="replace").replace("\r\n", "\n")
    return ""


def write_together(contents: Mapping[Path, bytes]) -> None:
    """Writes all of the files whole, or none of them."""
    drafts = {path: path.with_name(f".{path.name}.{os.getpid()}") for path in contents}
    placed: list[Path] = []
    try:
        for path, draft in drafts.items():
            path.parent.mkdir(parents=True, exist_ok=True)
            draft.write_bytes(contents[path])
        for path, draft in drafts.items():
            placed.append(draft.replace(path))
        placed.clear()
    except OSError as error:
        raise MachineError(f"cannot write {path}: {error.strerror}") from error
    finally:
        for each in (*drafts.values(), *placed):
            with suppress(OSError):
                each.unlink()


def require_space(*folders: Path, failure: str | None = "") -> None:
    """Raises if `folders` or the temporary folder have run out of space.

    `failure` is what a failed command printed, or None if that was not kept. A command frees its
    own files as it fails, so then a disk need only be nearly full.
    """
    least = 1 << 20
    if failure is None:
        least = 32 << 20
    elif any(words in failure for words in _NO_SPACE):
        least = 1 << 30
    # Python quietly takes another folder where TMPDIR is full, but the command may not.
    temporary = os.environ.get("TMPDIR") or tempfile.gettempdir()
    for folder in (Path(temporary), Path(tempfile.gettempdir()), *folders):
        with suppress(OSError):
            disk = os.statvfs(folder)
            free = disk.f_frsize * (disk.f_bavail if os.geteuid() else disk.f_bfree)
            full = (disk.f_blocks and free < least) or (disk.f_files and not disk.f_ffree)
            if full and not disk.f_flag & os.ST_RDONLY:
                left = f"{free >> 10:,} KiB" if free < least else "no inodes"
                raise MachineError(f"too little space is left in {folder}: {left}")
    limit, _ = resource.getrlimit(resource.RLIMIT_FSIZE)
    if limit != resource.RLIM_INFINITY and any(words in (failure or "") for words in _TOO_LARGE):
        raise MachineError(f"too little space: `ulimit -f` limits a file to {limit >> 10:,} KiB")
