"""Finds in Chrome traces the operations that account for a slowdown."""

import math
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any

import msgspec

from cudnn_matrix.release.figures import read_json
from cudnn_matrix.release.results import Blame, Operation
from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.system.files import all_files

MAX_BLAMED = 10
_NEGLIGIBLE = 0.01
# The PyTorch profiler's categories: work on the GPU, and spans that only enclose operators.
_ON_GPU = ("kernel", "gpu_memcpy", "gpu_memset")
_ENCLOSING = ("Tbenchmark", "user_annotation", "python_function", "overhead")


class _Event(msgspec.Struct):
    ph: str = ""
    name: str = ""
    cat: str = ""
    pid: int | str = 0
    tid: int | str = 0
    ts: float = 0
    dur: float = 0
    args: dict[str, Any] = msgspec.field(default_factory=dict)


def read_operations(folder: Path) -> list[Operation]:
    times: dict[tuple[str, str], list[float]] = defaultdict(list)
    algorithms: dict[tuple[str, str], set[str]] = defaultdict(set)
    for path in (each for each in all_files(folder) if each.name.endswith((".json", ".json.gz"))):
        events = _spans(path)
        on_gpu = any(each.cat in _ON_GPU for each in events)
        for event, time, algorithm in _gpu_times(events) if on_gpu else _own_times(events):
            key = event.name, str(event.args.get("shape") or event.args.get("Input Dims") or "")
            times[key].append(time)
            algorithms[key].add(algorithm)
    # The median keeps a first call's loading and compiling out.
    return [
        Operation(*key, ", ".join(sorted(algorithms[key])), len(each), median(each))
        for key, each in times.items()
    ]


def blame(baseline: Sequence[Operation], candidate: Sequence[Operation]) -> list[Blame]:
    """The operations that added time, the worst first."""
    known = {(each.name, each.shape): each for each in baseline}
    found = []
    for new in candidate if baseline else ():
        old = known.get((new.name, new.shape))
        # A benchmark that runs for a fixed time calls a slower operation less often.
        added = new.microseconds * max(new.calls, old.calls if old else 0)
        added -= old.microseconds * old.calls if old else 0
        if added > 0:
            found.append(Blame(new.name, new.shape, added, old, new))
    least = _NEGLIGIBLE * sum(each.added_microseconds for each in found)
    found = [each for each in found if each.added_microseconds >= least]
    return sorted(found, key=lambda each: -each.added_microseconds)[:MAX_BLAMED]


def _spans(path: Path) -> list[_Event]:
    data = read_json(path)
    try:
        events = data.get("traceEvents") if isinstance(data, dict) else data
        spans = msgspec.convert(events, list[_Event], strict=False)
    except msgspec.ValidationError as error:
        raise CannotRunError(f"{path.name} is not a Chrome trace: {error}") from error
    spans = [each for each in spans if each.ph == "X" and each.cat not in _ENCLOSING]
    for each in spans:
        if not math.isfinite(each.dur):
            raise CannotRunError(f"in {path.name}, '{each.name}' lasts {each.dur}")
    return spans


def _gpu_times(events: Sequence[_Event]) -> Iterator[tuple[_Event, float, str]]:
    """Each operator with the time of the kernels that it launched, and the longest of them."""
    operators = {each.args.get("External id"): each for each in events if each.cat == "cpu_op"}
    launched: dict[object, list[_Event]] = defaultdict(list)
    for kernel in (each for each in events if each.cat in _ON_GPU):
        if (owner := kernel.args.get("External id")) is not None and owner in operators:
            launched[owner].append(kernel)
        else:
            yield kernel, kernel.dur, ""
    for owner, kernels in launched.items():
        longest = max(kernels, key=lambda each: each.dur)
        yield operators[owner], sum(each.dur for each in kernels), longest.name[:80]


def _own_times(events: Iterable[_Event]) -> Iterator[tuple[_Event, float, str]]:
    """Each span's time, less that of the spans within it."""
    tracks: dict[object, list[_Event]] = defaultdict(list)
    for each in events:
        tracks[each.pid, each.tid].append(each)
    for spans in tracks.values():
        spans.sort(key=lambda each: (each.ts, -each.dur))
        own = [each.dur for each in spans]
        enclosing: list[int] = []
        for index, span in enumerate(spans):
            while enclosing and _end(spans[enclosing[-1]]) < _end(span):
                enclosing.pop()
            if enclosing:
                own[enclosing[-1]] -= span.dur
            enclosing.append(index)
        for span, time in zip(spans, own, strict=True):
            yield span, max(time, 0), str(span.args.get("algorithm", ""))


def _end(span: _Event) -> float:
    return span.ts + span.dur
