"""Opens an install in a child process, since a broken one aborts."""

import json
import os
import re
import signal
import subprocess
import sys
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import NamedTuple

from cudnn_matrix.sdk.model import Version, parse_version
from cudnn_matrix.system.process import prepended

_MAX_SECONDS = 60

# It reports before each step, so that the last line names the file that killed it.
_CHILD = """
import ctypes, json, os, resource, sys
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
def tell(key, value):
    print("\\nprobe", json.dumps([key, value]), flush=True)
libc = ctypes.CDLL("libdl.so.2")
dlopen, dlerror = libc.dlopen, libc.dlerror
dlopen.restype, dlerror.restype = ctypes.c_void_p, ctypes.c_char_p
for file, check, asks in json.loads(sys.argv[1]):
    tell("opening", file)
    try:
        if dlopen(os.fsencode(file), os.RTLD_LAZY) and (left := dlerror()):
            tell("left", [file, os.fsdecode(left)])
        library = ctypes.CDLL(file, os.RTLD_LAZY)
        if asks:
            parts = [ctypes.c_int() for _ in range(3)]
            for which, part in enumerate(parts):
                library.cudnnGetProperty(which, ctypes.byref(part))
            tell("version", [part.value for part in parts])
            tell("cuda", library.cudnnGetCudartVersion() // 1000)
        if check and hasattr(library, check) and getattr(library, check)():
            tell("mismatch", file)
    except (OSError, AttributeError) as error:
        sys.exit(str(error))
"""


class Step(NamedTuple):
    file: Path
    # The name of its test that the parts before it are of its release.
    check: str | None = None
    asks_version: bool = False


@dataclass
class Probe:
    version: Version | None = None
    cuda: int | None = None
    # The front library's calls go on to its parts, so only its search for them tells its release.
    front_version: Version | None = None
    # Parts whose own test finds those before them to be of another release.
    mismatched: list[str] = field(default_factory=list)
    failure: str | None = None
    # By file, a library that it tried to open as it was loaded, and went on without.
    sought: dict[str, str] = field(default_factory=dict)


def probe(steps: Sequence[Step], lib_dirs: Sequence[Path]) -> Probe:
    """Opens each file by its path, in turn."""
    plan = json.dumps([(str(file), *rest) for file, *rest in steps])
    env = {**os.environ, **prepended("LD_LIBRARY_PATH", lib_dirs), "LD_PRELOAD": ""}
    try:
        done = subprocess.run(
            [sys.executable, "-I", "-S", "-c", _CHILD, plan],
            env=env | {"LD_DEBUG": "files", "LC_ALL": "C"},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=_MAX_SECONDS,
            check=False,
        )
    except subprocess.TimeoutExpired:
        return Probe(failure=f"opening it does not end within {_MAX_SECONDS} s")
    told = [json.loads(each) for each in re.findall(r"^probe (\[.*\])$", done.stdout, re.M)]
    last = dict(told)
    graph = re.search(r"file=libcudnn_graph\.so\.(\d+\.\d+\.\d+) .*dynamically", done.stderr)
    result = Probe(
        tuple(last.get("version", ())) or None,
        last.get("cuda") or None,
        parse_version(graph[1]) if graph else None,
        [Path(value).name for key, value in told if key == "mismatch"],
    )
    for file, error in (value for key, value in told if key == "left"):
        if name := not_found(error):
            result.sought[Path(file).name] = name
    if done.returncode:
        said = [line for line in done.stderr.splitlines() if not re.match(r"\s*(\d+:|$)", line)]
        death = [signal.strsignal(-done.returncode) or ""] if done.returncode < 0 else []
        name = Path(last.get("opening", "it")).name
        result.failure = f"opening {name} fails: {'; '.join([*death, *said[-2:]])}"
    return result


def not_found(error: str) -> str | None:
    """The library that an error of the loader's says is nowhere."""
    match = re.search(r"(?:^| )(lib[^/\s]+): cannot open shared object file", error)
    return match[1] if match else None
