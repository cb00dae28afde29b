"""Reads one process's figures: from benchmark JSON, from a pattern in its output, or its time."""

import gzip
import json
import math
import zlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from statistics import median
from typing import Any, NamedTuple

import msgspec

from cudnn_matrix.project.config import WorkloadTable, compiled
from cudnn_matrix.release import units
from cudnn_matrix.release.results import MAX_BYTES, Series
from cudnn_matrix.system.errors import CannotRunError

MAX_FIGURES = 1000
WALL_TIME = "wall time"


class _Reading(NamedTuple):
    name: str
    unit: str
    higher_is_better: bool
    value: float


class _Stats(msgspec.Struct):
    median: float


class _Benchmark(msgspec.Struct):
    """An entry of pytest-benchmark's, which has `stats`, or of Google Benchmark's."""

    name: str
    fullname: str = ""
    stats: _Stats | None = None
    run_name: str = ""
    run_type: str = "iteration"
    aggregate_name: str = ""
    real_time: float | None = None
    time_unit: str = "ns"
    error_occurred: bool = False
    error_message: str = ""
    skipped: bool = False


class _Benchmarks(msgspec.Struct):
    benchmarks: list[_Benchmark]


def read_json(path: Path) -> Any:
    """The standard parser, since Python and Google Benchmark both write NaN."""
    try:
        with gzip.open(path) if path.suffix == ".gz" else path.open("rb") as file:
            data = file.read(MAX_BYTES + 1)
        if len(data) > MAX_BYTES:
            raise CannotRunError(f"{path.name} is over the limit of {MAX_BYTES >> 20} MiB")
        return json.loads(data)
    except (OSError, EOFError, ValueError, RecursionError, zlib.error) as error:
        raise CannotRunError(f"{path.name} is not whole JSON: {error}") from error


def read_figures(
    workload: WorkloadTable, files: Sequence[Path], output: str, seconds: float
) -> dict[str, Series]:
    """A figure that a process gives several times counts once, by its median."""
    readings = [each for path in files for each in _from_json(path)]
    if workload.pattern is not None:
        readings += _from_pattern(workload.pattern, workload.higher_is_better, output)
    grouped: dict[str, list[_Reading]] = defaultdict(list)
    for each in readings or [_Reading(WALL_TIME, "s", False, seconds)]:
        if not 0 < each.value < math.inf:
            raise CannotRunError(f"'{each.name}' is {each.value}, but must be positive and finite")
        grouped[each.name].append(each)
    if len(grouped) > MAX_FIGURES:
        raise CannotRunError(f"there are {len(grouped)} figures, over the limit of {MAX_FIGURES}")
    return {name: _median(all_) for name, all_ in grouped.items()}


def in_unit_of(name: str, series: Series, model: Series) -> Series:
    """A program picks the unit that suits each number, so one figure may come in several."""
    scale = units.factor(series.unit, model.unit)
    if scale is None:
        one, other = (f"'{each.unit}'" if each.unit else "no unit" for each in (model, series))
        raise CannotRunError(f"'{name}' came in {one} and in {other}, which cannot be compared")
    if series.higher_is_better != model.higher_is_better:
        raise CannotRunError(f"'{name}' is better higher on one side, and lower on the other")
    return Series(model.unit, model.higher_is_better, [scale * each for each in series.values])


def _median(readings: Sequence[_Reading]) -> Series:
    first, *_ = each = [Series(r.unit, r.higher_is_better, [r.value]) for r in readings]
    values = (in_unit_of(readings[0].name, series, first).values[0] for series in each)
    return Series(first.unit, first.higher_is_better, [median(values)])


def _from_json(path: Path) -> list[_Reading]:
    try:
        entries = msgspec.convert(read_json(path), _Benchmarks).benchmarks
    except msgspec.ValidationError as error:
        formats = "pytest-benchmark's nor Google Benchmark's"
        raise CannotRunError(f"{path.name} is neither {formats} JSON: {error}") from error
    if readings := list(_benchmarks(entries)):
        return readings
    raise CannotRunError(f"{path.name} holds no benchmark")


def _benchmarks(entries: Iterable[_Benchmark]) -> Iterator[_Reading]:
    for each in entries:
        if each.error_occurred:
            raise CannotRunError(f"the benchmark '{each.name}' failed: {each.error_message}")
        if each.stats:
            yield _Reading(each.fullname or each.name, "s", False, each.stats.median)
        elif not each.skipped and (each.run_type != "aggregate" or each.aggregate_name == "median"):
            if each.real_time is None or not (scale := units.factor(each.time_unit, "s")):
                raise CannotRunError(f"the benchmark '{each.name}' has no time in a known unit")
            yield _Reading(each.run_name or each.name, "s", False, each.real_time * scale)


def _from_pattern(pattern: str, higher_is_better: bool, output: str) -> list[_Reading]:
    readings = []
    for match in compiled(pattern).finditer(output):
        groups = match.groupdict()
        number = "value" if "value" in groups else 1
        name, text = groups.get("name") or "figure", match[number] or ""
        # Without its unit, 693 usec and then 2.12 msec would look like a gain.
        unit = (groups.get("unit", units.unit_at(output, match.end(number))) or "").strip()
        if higher_is_better and units.is_time(unit):
            raise CannotRunError(f"'{name}' is a time, in {unit}, so higher cannot be better")
        try:
            higher = higher_is_better or units.is_rate(unit)
            readings.append(_Reading(name, unit, higher, float(text)))
        except ValueError:
            raise CannotRunError(f"the pattern matched '{text}', which is no number") from None
    if not readings:
        raise CannotRunError(f"the pattern '{pattern}' matches nothing in the command's output")
    return readings
