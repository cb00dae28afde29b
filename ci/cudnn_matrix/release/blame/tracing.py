"""Runs a command once with the two libraries of native/ in it, and returns what they recorded."""

import hashlib
import os
import sysconfig
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from cudnn_matrix.release.blame.records import read_profile
from cudnn_matrix.release.results import Profile
from cudnn_matrix.release.target import NoSampleError, Target
from cudnn_matrix.sdk.model import Package
from cudnn_matrix.sdk.store import Store
from cudnn_matrix.sdk.toolchain import host_compiler
from cudnn_matrix.system.console import exclusive, say
from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.system.process import attempt

_SOURCES = Path(__file__).with_name("native")
_FLAGS = ("-std=c++17", "-O1", "-shared", "-fPIC", "-pthread", "-Wl,--as-needed,-z,nodelete")
_INJECTION = "CUDA_INJECTION64_PATH"
# With an auditor, the loader fixes the room for thread-local data before it knows the libraries.
_MORE_TLS = "glibc.rtld.optional_static_tls=16384"
_CUPTI_WHEELS = {
    11: (
        "nvidia-cuda-cupti-cu11",
        "11.8.87",
        "4191a17913a706b5098681280cd089cd7d8d3df209a6f5cb79384974a96d24f2",
    ),
    12: (
        "nvidia-cuda-cupti-cu12",
        "12.9.79",
        "096bcf334f13e1984ba36685ad4c1d6347db214de03dbb6eebb237b41d9d934f",
    ),
    13: (
        "nvidia-cuda-cupti",
        "13.0.85",
        "4eb01c08e859bf924d222250d2e8f8b8ff6d3db4721288cf35d14252a4d933c8",
    ),
}


def profile(target: Target, command: Sequence[str], cwd: Path | None, seconds: float) -> Profile:
    """`seconds` is the time of an untraced run.

    Whatever goes wrong is told in the profile, since it must not change the verdict.
    """
    if not target.openings:
        return Profile(gaps=["the command maps no cuDNN, and a static one cannot be traced"])
    target = replace(target, timeout=min(target.timeout, round(60 + 20 * seconds)))
    say(f"{target.record.name}: tracing cuDNN's calls")
    try:
        with target.sample(command, cwd, variables(target, "{output}/traces")) as run:
            if run.ending.status != 0:
                last = "".join(run.output.strip().splitlines()[-1:])[:200]
                raise CannotRunError(f"the traced run {run.ending}" + (last and f": {last}"))
            return read_profile(run.folder / "traces", has_gpu=bool(target.runtime.gpu))
    except (CannotRunError, NoSampleError, OSError) as error:
        return Profile(gaps=[str(error)])


def variables(target: Target, records: str) -> dict[str, str]:
    """What makes each process of a command leave its record in a folder."""
    present = os.environ | target.variables
    if present.get(_INJECTION):
        raise CannotRunError(f"CUPTI is taken: {_INJECTION} already names a profiler")
    folder = libraries(Store())
    if ":" in str(folder):
        raise CannotRunError(f"LD_AUDIT cannot name a file in '{folder}': set CUDNN_MATRIX_HOME")
    lists = {"LD_AUDIT": str(folder / "hooks.so"), "GLIBC_TUNABLES": _MORE_TLS}
    return {
        **{name: ":".join(filter(None, [ours, present.get(name)])) for name, ours in lists.items()},
        **dict.fromkeys([_INJECTION, "CUDNN_MATRIX_RECORDER"], str(folder / "recorder.so")),
        "CUDNN_MATRIX_RECORDS": records,
        "CUDNN_MATRIX_CUPTI": present.get("CUDNN_MATRIX_CUPTI") or _cupti(target),
    }


def libraries(store: Store) -> Path:
    """Builds them at first use. They need a C++ compiler, and nothing of CUDA or cuDNN."""
    compiler = [*host_compiler(), *_FLAGS]
    # A store may be shared by machines whose C libraries differ.
    recipe = repr([compiler, os.confstr("CS_GNU_LIBC_VERSION")]).encode()
    sources = b"".join(each.read_bytes() for each in sorted(_SOURCES.iterdir()))
    folder = store.toolkits / f"tracer-{hashlib.sha256(recipe + sources).hexdigest()[:8]}"
    with exclusive(folder):
        if not folder.exists():
            with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
                (draft := Path(scratch, "draft")).mkdir()
                for name, flags in (("hooks", []), ("recorder", ["-fvisibility=hidden"])):
                    files = _SOURCES / f"{name}.cpp", "-o", draft / f"{name}.so"
                    done = attempt([*compiler, *flags, *files, "-ldl"])
                    if done.returncode:
                        errors = [line for line in done.stderr.splitlines() if "error" in line]
                        why = errors[0] if errors else done.stderr.strip()
                        raise CannotRunError(f"{compiler[0]} cannot build the tracer: {why}")
                draft.rename(folder)
    return folder


def _cupti(target: Target) -> str:
    """For a program that brings none: this machine's, or else one from the store."""
    if not (gpu := target.runtime.gpu):
        return ""
    toolkits = [Path(os.environ.get("CUDA_HOME", "/usr/local/cuda")), Path("/usr/local/cuda")]
    folders = [
        *target.runtime.lib_dirs,
        *(each / lib for each in toolkits for lib in ("lib64", "extras/CUPTI/lib64")),
        *Path(sysconfig.get_path("purelib")).glob("nvidia/*/lib"),
    ]
    # A CUPTI works with the driver of its own CUDA, and with later ones.
    newest = min(gpu.driver_cuda, max(_CUPTI_WHEELS))
    for major in range(gpu.driver_cuda, min(_CUPTI_WHEELS) - 1, -1):
        for file in (file for each in folders for file in each.glob(f"libcupti.so.{major}*")):
            return str(file)
    if newest not in _CUPTI_WHEELS:
        return ""
    try:
        entry = fetch_cupti(Store(), newest)
    except CannotRunError as error:
        say(f"CUPTI cannot be fetched: {str(error).splitlines()[0]}")
        return ""
    return str(next(entry.glob("nvidia/*/lib/libcupti.so.*"), ""))


def fetch_cupti(store: Store, major: int) -> Path:
    name, version, sha256 = _CUPTI_WHEELS[major]
    wheel = [Package("pypi", name, version, sha256=sha256)]
    return store.ensure(f"cupti-cuda{major}", wheel, lambda: wheel)
