"""Reads the records that native/recorder.cpp leaves, one for each process, into one profile."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import msgspec

from cudnn_matrix.release.blame.shapes import Descriptors, Node, Work
from cudnn_matrix.release.results import Call, Kernel, Profile
from cudnn_matrix.system.errors import CannotRunError

MAX_BYTES = 256 * 2**20
MAX_CALLS, MAX_KERNELS = 2000, 5
GRAPHS, _EXECUTE = "cudaGraphLaunch", "cudnnBackendExecute"
# A plan that ran no more often than this before another took its place was being tried out.
_MOST_TRIALS = 30


class _Sums(msgspec.Struct):
    """Of one function on one shape, in nanoseconds. `host` leaves out what is done `first`."""

    name: str
    node: int
    calls: int
    first: int
    host: int
    gpu: int
    latest: int
    kernels: list[tuple[str, int, int]]


class _Record(msgspec.Struct):
    format: Literal[1]
    ended: bool
    full: bool
    cupti: bool
    fault: str
    launches: int
    repeating: int
    nodes: list[Node]
    calls: list[_Sums]


def read_profile(folder: Path, has_gpu: bool) -> Profile:
    files = sorted(folder.glob("*-*.json"))
    if sum(each.stat().st_size for each in files) > MAX_BYTES:
        raise CannotRunError(f"the traces are over the limit of {MAX_BYTES >> 20} MiB")
    try:
        records = [msgspec.json.decode(each.read_bytes(), type=_Record) for each in files]
    except msgspec.DecodeError as error:
        raise CannotRunError(f"a trace cannot be read: {error}") from error
    merged: dict[tuple[str, str], Call] = {}
    for call in (call for each in records for call in _calls(each)):
        if (kept := merged.setdefault((call.work, call.shape), call)) is not call:
            _add(kept, call)
    other = merged.pop(("", ""), None)
    calls = sorted(merged.values(), key=lambda each: -(each.gpu + each.host + each.once))
    if rare := calls[MAX_CALLS:]:
        calls[MAX_CALLS:] = [rest := Call("all other calls", "all other calls")]
        for each in rare:
            _add(rest, each)
    for each in calls:
        each.kernels = sorted(each.kernels, key=lambda kernel: -kernel.microseconds)[:MAX_KERNELS]
    gaps = list(dict.fromkeys(_gaps(records, calls, has_gpu)))
    repeating = sum(each.repeating for each in records) / 1e3
    # Without the kernels, a call that waits for the GPU would pass for a slow one.
    is_whole = not has_gpu or any(each.gpu for each in calls)
    return Profile(calls if is_whole else [], other.gpu if other else 0, repeating, gaps)


def _calls(record: _Record) -> Iterator[Call]:
    descriptors = Descriptors(record.nodes)
    used = [each for each in record.calls if each.calls or each.gpu]
    works = [(each, descriptors.work(each.name, each.node)) for each in used]
    works.sort(key=lambda each: each[0].latest)
    chosen = {work.graph: sums for sums, work in works if sums.name == _EXECUTE}
    for sums, work in works:
        call = Call(sums.name, work.name, work.shape)
        is_other = work.graph is not None and chosen.get(work.graph) is not sums
        if is_other and sums.name != _EXECUTE:
            call.host, call.once = sums.host / 1e3, (sums.first + sums.gpu) / 1e3
        elif sums.name.startswith("cudnnFind") or (is_other and sums.calls <= _MOST_TRIALS):
            call.once = (sums.first + sums.host + sums.gpu) / 1e3
        else:
            call = _repeated(sums, work)
        yield call


def _repeated(sums: _Sums, work: Work) -> Call:
    """What the first call took beyond a later one is a one-time cost."""
    once = max(0, sums.first - sums.host / max(1, sums.calls - 1))
    host = sums.first + sums.host - once
    call = Call(sums.name, work.name, work.shape, work.algorithm, sums.calls)
    kernels = [Kernel(_short(name), count, time / 1e3) for name, count, time in sums.kernels]
    _add(call, Call("", "", gpu=sums.gpu / 1e3, host=host / 1e3, once=once / 1e3, kernels=kernels))
    return call


def _add(total: Call, part: Call) -> None:
    if part.calls > total.calls and part.work == total.work:
        total.name, total.algorithm = part.name, part.algorithm
    total.calls += part.calls
    total.gpu += part.gpu
    total.host += part.host
    total.once += part.once
    kernels = {each.name: each for each in total.kernels}
    for each in part.kernels:
        if (kept := kernels.setdefault(each.name, each)) is not each:
            kept.launches += each.launches
            kept.microseconds += each.microseconds
    total.kernels = list(kernels.values())


def _short(kernel: str) -> str:
    """Without its result, its arguments, and those of its template. CUTLASS's name is in those."""
    if kernel.startswith("_Z"):  # too long to be demangled
        return kernel[:80]
    name = kernel.removeprefix("void ").replace("(anonymous namespace)::", "")
    inner = re.match(r"cutlass\w*::Kernel\d*<(\w+)", name)
    return (inner[1] if inner else re.split(r"[<(]", name)[0])[:200]


def _gaps(records: Sequence[_Record], calls: Sequence[Call], has_gpu: bool) -> Iterator[str]:
    """What the profile lacks, and why."""
    if not any(each.name != GRAPHS for each in calls):
        yield (
            "no call of cuDNN was seen. The program makes none, or was built with -fno-plt, "
            "or clears the environment of its children, or glibc is older than 2.35"
        )
    elif has_gpu and not any(each.cupti or each.fault for each in records):
        yield "CUDA did not load the tracer, so no kernel was seen"
    elif has_gpu and not any(each.launches or each.fault for each in records):
        yield "no kernel was launched, or the program's own profiler took CUPTI"
    elif not has_gpu:
        yield "there is no GPU here, so only the host's time is known"
    for record in records:
        kernels = sum(count for each in record.calls for _, count, _ in each.kernels)
        if record.fault:
            yield record.fault
        elif record.ended and kernels < record.launches / 2:
            yield (
                f"CUPTI gave {kernels} of {record.launches} launches. "
                "A profiler in the program may have taken it"
            )
        if not record.ended:
            yield "a process was killed, so its last moments are missing"
        if record.full:
            yield "a process had more shapes than its record holds, so some calls have none"
    if any(each.name == GRAPHS for each in calls):
        yield f"CUDA graphs hide the calls within them, so their kernels stand under {GRAPHS}"
