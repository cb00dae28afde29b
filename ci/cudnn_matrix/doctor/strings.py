"""The strings in a library, among which are the names of those that it opens at run time."""

import mmap
import re
from pathlib import Path

from elftools.common.exceptions import ELFError
from elftools.elf.elffile import ELFFile

# Searching a smaller file whole is quicker than parsing its headers.
_SMALL = 4 << 20


def may_hold(file: Path, text: bytes) -> bool:
    try:
        return file.is_file() and (file.stat().st_size > _SMALL or text in file.read_bytes())
    except OSError:
        return False


def strings_in(file: Path, pattern: bytes, section: str = ".rodata") -> set[str]:
    """Those that end in a match. Most of a CUDA library is GPU code, which is not read."""
    try:
        with file.open("rb") as stream:
            found = ELFFile(stream).get_section_by_name(section)
            if found is None:
                return set()
            start, end = found["sh_offset"], found["sh_offset"] + found["sh_size"]
            with mmap.mmap(stream.fileno(), 0, access=mmap.ACCESS_READ) as data:
                matches = re.compile(b"(%b)\0" % pattern).findall(data, start, end)
                return {each.decode() for each in matches}
    except (OSError, ValueError, ELFError):
        return set()
