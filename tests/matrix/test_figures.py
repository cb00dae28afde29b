"""Reading benchmark JSON and Chrome traces."""

import gzip
import json

import pytest

from cudnn_matrix.project.config import WorkloadTable
from cudnn_matrix.release import units
from cudnn_matrix.release.figures import read_figures
from cudnn_matrix.release.results import Operation
from cudnn_matrix.release.traces import blame, read_operations
from cudnn_matrix.system.errors import CannotRunError


def figures(folder, document, encoding="utf-8"):
    (folder / "b.json").write_text(json.dumps(document, indent=1), encoding, newline="\r\n")
    found = read_figures(WorkloadTable(("true",)), [folder / "b.json"], "", 1.0)
    return {name: series.values for name, series in found.items()}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_pytest_benchmark(scratch, encoding):
    entry = {"name": "test_a", "fullname": "t.py::test_a", "stats": {"median": 0.25, "mean": 9}}
    assert figures(scratch, {"benchmarks": [entry]}, encoding) == {"t.py::test_a": [0.25]}


def test_repetitions_within_a_process_are_one_sample(scratch):
    entries = [{"name": "a/8", "real_time": each, "time_unit": "ms"} for each in (1, 2, 9)]
    spread = {"name": "a/8_cv", "run_name": "a/8", "run_type": "aggregate", "aggregate_name": "cv"}
    entries.append(spread | {"real_time": float("nan")})
    assert figures(scratch, {"benchmarks": entries}) == {"a/8": [0.002]}


@pytest.mark.parametrize(
    ("document", "cause"),
    [
        ({"benchmarks": [{"name": "a", "stats": {"median": float("nan")}}]}, "'a' is nan"),
        ({"benchmarks": [{"name": "a", "real_time": 0}]}, "must be positive"),
        ({"benchmarks": [{"name": "a", "real_time": 1, "time_unit": "cycles"}]}, "known unit"),
        ({"benchmarks": [{"name": "a", "error_occurred": True}]}, "'a' failed"),
        ({"benchmarks": []}, "holds no benchmark"),
        ({"benchmarks": [{"name": str(n), "real_time": 1} for n in range(1001)]}, "limit of 1000"),
        ({"results": []}, "neither pytest-benchmark's nor Google Benchmark's"),
    ],
)
def test_figures_that_cannot_be_judged(scratch, document, cause):
    with pytest.raises(CannotRunError, match=cause):
        figures(scratch, document)


@pytest.mark.parametrize(
    ("unit", "target", "scale"),
    [
        ("msec", "usec", 1000),
        ("\u00b5s", "seconds", 1e-6),
        ("min", "s", 60),
        ("sec per loop", "ms/loop", 1000),
        ("ksamples/s", "samples/sec", 1000),
        ("M keys per second", "keys/s", 1e6),
        ("images/min", "image/s", 1 / 60),
        ("GiB/s", "MB/s", 1073.741824),
        ("TFLOPS", "GFLOP/s", 1000),
        ("kHz", "Hz", 1000),
        ("k", "", 1000),
        ("furlongs", "furlongs", 1),
        ("s/it", "it/s", None),
        ("MB/s", "Mb/s", None),
        ("tokens/s", "samples/s", None),
        ("ms/step", "ms/epoch", None),
        ("ms", "", None),
    ],
)
def test_units(unit, target, scale):
    assert units.factor(unit, target) == (scale and pytest.approx(scale))


@pytest.mark.parametrize("pattern", [r"took (?P<value>\S+) (?P<unit>\w+)", r"took (\S+)"])
def test_one_process_may_change_its_unit(pattern):
    output = "took 900 us\ntook 2 ms\ntook 1 s\n"
    (series,) = read_figures(WorkloadTable(("true",), pattern), [], output, 1.0).values()
    assert (series.unit, series.values) == ("us", [pytest.approx(2000)])


def span(name, cat, ts, dur, **args):
    args = {key.replace("_", " "): value for key, value in args.items()}
    return {"ph": "X", "name": name, "cat": cat, "ts": ts, "dur": dur, "args": args}


def operations(folder, events):
    (folder / "t.json.gz").write_bytes(gzip.compress(json.dumps({"traceEvents": events}).encode()))
    return {(each.name, each.shape): each.microseconds for each in read_operations(folder)}


def test_pytorchs_kernels_count_for_the_operator_that_launched_them(scratch):
    events = [
        span("PyTorch Profiler (0)", "Trace", 0, 9000),
        span("aten::lstm", "cpu_op", 0, 100, External_id=1),
        span("aten::_cudnn_rnn", "cpu_op", 10, 80, External_id=2, Input_Dims=[[20, 32]]),
        span("gemm", "kernel", 200, 30, External_id=2),
        span("cell", "kernel", 230, 5, External_id=2),
        span("stray", "kernel", 300, 7),
        {"ph": "M", "name": "process_name", "pid": "Spans"},
    ]
    assert operations(scratch, events) == {("aten::_cudnn_rnn", "[[20, 32]]"): 35, ("stray", ""): 7}


def test_nested_spans_count_once(scratch):
    events = [span("outer", "", 0, 100), span("inner", "", 10, 80), span("next", "", 100, 5)]
    assert operations(scratch, events) == {("outer", ""): 20, ("inner", ""): 80, ("next", ""): 5}


def test_a_foreign_trace(scratch):
    with pytest.raises(CannotRunError, match="not a Chrome trace"):
        operations(scratch, None)


def test_blame_ranks_by_time_added():
    def side(**costs):
        return [Operation(name, "", "", *cost) for name, cost in costs.items()]

    old = side(steady=(10, 900), rarer=(100, 10), oftener=(10, 10), faster=(1, 50))
    new = side(steady=(10, 900), rarer=(50, 20), oftener=(30, 10), faster=(1, 5), fresh=(1, 500))
    ranked = [(each.name, each.added_microseconds) for each in blame(old, new)]
    assert ranked == [("rarer", 1000), ("fresh", 500), ("oftener", 200)]
