"""Blame for a slowdown, with the real tracer in programs that run on a simulated GPU."""

import gzip
import shutil
import subprocess
import sys
from contextlib import ExitStack
from pathlib import Path

import fakes
import pytest

from cudnn_matrix.project.config import Project
from cudnn_matrix.release.blame import tracing
from cudnn_matrix.release.blame.accounting import account
from cudnn_matrix.release.blame.records import read_profile
from cudnn_matrix.release.harness import Harness
from cudnn_matrix.release.results import Call, Comparison, Profile, Ratio, Timing, Verdict
from cudnn_matrix.report.blame import views
from cudnn_matrix.sdk.gpu import find_gpu

SIMULATED = Path(__file__).with_name("simulated")
RATE = ["--pattern", r"(\S+) steps/s"]
PROGRAM = [sys.executable, "-S", SIMULATED / "program.py"]
WIDE = "x 8x16x32x32, w 24x16x5x5, stride 2x2, padding 1x1, half"


@pytest.fixture(scope="module")
def libraries(tmp_path_factory):
    folder = tmp_path_factory.mktemp("simulated")
    native = Path(tracing.__file__).with_name("native")
    build = ["c++", "-std=c++17", "-shared", "-fPIC", f"-I{native}", f"-L{folder}"]
    subprocess.run([*build, SIMULATED / "gpu.cpp", "-o", folder / "libgpu.so"], check=True)
    for minor in (1, 2):
        options = [f"-DMINOR={minor}", "-lgpu", "-Wl,-soname,libcudnn.so.9,-rpath," + str(folder)]
        subprocess.run([*build, SIMULATED / "cudnn.cpp", *options, "-o", folder / f"{minor}"])
    return folder


@pytest.fixture
def simulated(sides, libraries, tmp_path, monkeypatch):
    """The flags for two cuDNNs on a simulated GPU."""
    fakes.write(tmp_path / "driver", fakes.driver(90))
    (tmp_path / "driver/libgpu.so").symlink_to(libraries / "libgpu.so")
    monkeypatch.setenv("CUDNN_MATRIX_CUPTI", str(libraries / "libgpu.so"))
    for minor, name in enumerate(("old sdk", "new sdk"), 1):
        shutil.copy(libraries / f"{minor}", tmp_path / name / "lib/libcudnn.so.9")
    return sides


@pytest.fixture
def blamed(simulated, scratch, monkeypatch):
    """Traces a command on both, as if it had been found twice as slow."""

    def blame(slow, command=PROGRAM):
        monkeypatch.setenv("SLOW", slow)
        timings = []
        with ExitStack() as stack:
            harness = Harness(Project.at(scratch), stack, 60)
            for spec in simulated[1::2]:
                target = harness.target(spec, Path(spec).name, {})
                target.openings = 1
                timings.append(Timing(profile=tracing.profile(target, command, scratch, 1)))
        return account(*timings, slower(2))

    find_gpu.cache_clear()
    yield blame
    find_gpu.cache_clear()


def slower(ratio):
    return [Ratio("rate", "", ratio, 1, ratio, ratio, ratio, 0, Verdict.SLOWER)]


def test_a_slow_kernel_is_matched_across_interfaces_in_a_forked_child(invoke, simulated, stored):
    command = [*RATE, "--", *PROGRAM, "forked"]
    invoke("compare", *simulated[:2] * 2, "--output", "kept", *command)
    settings = ["--candidate-env", "API=graph", "--candidate-env", "SLOW=kernel"]
    done = invoke("compare", *simulated[2:], "--baseline", "kept", *settings, *command, status=1)
    found = stored("compare")["comparisons"][0]["account"]
    call = found["calls"][0]
    assert (call["gpu"], call["candidate"]["shape"]) == (50 * 8000, WIDE)
    assert call["baseline"]["name"] == "cudnnConvolutionForward"
    assert call["candidate"]["kernels"] == [
        {"name": "direct", "launches": 50, "microseconds": 50 * 9000}
    ]
    assert found["gaps"] == []
    for words in ("cudnnBackendExecute (convolution forward)", "algorithm 6", "winograd_v1"):
        assert words in done.stdout


def test_the_verdict_stands_where_cupti_is_taken(invoke, simulated, monkeypatch):
    monkeypatch.setenv("SLOW", "kernel")
    monkeypatch.setenv("PROFILED", "1")
    said = invoke("compare", *simulated, *RATE, "--", *PROGRAM, status=1).stdout
    assert "No call can be blamed" in said
    assert "CUPTI is taken by another profiler" in said


def test_time_on_the_host_within_a_linked_program_is_told_apart(blamed, scratch, libraries):
    source = """#include <cstdio>
        extern "C" {
        int cudnnGetProperty(int, int*), cudnnSetFilter4dDescriptor(long*, ...);
        int cudnnSetTensor4dDescriptor(long*, ...), cudnnConvolutionForward(void*, ...);
        int cudnnCheckArguments(long, double, long, long, long, long, long, long, float, long);
        }
        int main() {
          long x[2], w[2];
          int minor;
          cudnnGetProperty(1, &minor);
          cudnnSetTensor4dDescriptor(x, 0, 0, 1, 2, 9, 9);
          cudnnSetFilter4dDescriptor(w, 0, 0, 3, 2, 5, 5);
          for (int i = 0; i < 99; ++i) cudnnConvolutionForward(0, 0L, x, 0L, w, 0L, 0L, 0);
          printf("%d steps/s", 3 - minor);
          return cudnnCheckArguments(1, 0.5, 2, 3, 4, 5, 6, 7, 0.25, 8) != 42;
        }"""
    fakes.write(scratch, {"main.cc": source})
    subprocess.run(["c++", "main.cc", libraries / "1", "-Wl,-z,now"], check=True)
    call = blamed("host", command=["./a.out"]).calls[0]
    assert call.candidate.shape == "x 1x2x9x9, w 3x2x5x5, float"
    assert call.gpu == 0
    assert call.host > 99 * 2000


@pytest.mark.parametrize(("slow", "kind"), [("plan", "once"), ("plans", "host")])
def test_planning_is_a_one_time_cost_unless_every_step_plans(blamed, monkeypatch, slow, kind):
    monkeypatch.setenv("API", "graph")
    call = blamed(slow).calls[0]
    assert (call.candidate.shape, call.gpu) == (WIDE, 0)
    assert getattr(call, kind) > 300_000


@pytest.mark.parametrize(("slow", "other_gpu"), [("outside", 0), ("own kernel", 50 * 8900)])
def test_a_loss_outside_cudnn_is_blamed_on_no_call(blamed, slow, other_gpu):
    found = blamed(slow)
    assert (found.calls, found.other_gpu) == ([], other_gpu)
    title, *_ = next(views(Comparison("it", "A", "B", 0.1, 4, [], account=found)))
    assert title.endswith("lie outside cuDNN")


def test_a_traced_run_that_fails_is_only_told_of(blamed):
    assert blamed("", ["false"]).gaps == ["the traced run exited with 1"]


def timing(calls, gpu):
    call = Call("cudnnRNNForward", "RNN forward", "a shape", calls=calls, gpu=gpu)
    return Timing(seconds=[1, 1.01, 0.99], profile=Profile([call], repeating=1e6))


def test_a_benchmark_that_runs_for_a_fixed_time_is_judged_by_the_call():
    found = account(timing(1000, 1e6), timing(500, 1e6), slower(2))
    assert found.loss == found.explained == found.calls[0].gpu == 1e6


@pytest.fixture
def recorded(tmp_path):
    """Reads what the tracer wrote for a real program on an H100."""

    def read(name):
        packed = Path(__file__).with_name("records") / f"{name}.json.gz"
        folder = fakes.write(tmp_path / name, {"1-1.json": gzip.decompress(packed.read_bytes())})
        return Timing(profile=read_profile(folder, has_gpu=True))

    return read


@pytest.mark.parametrize(
    ("name", "ratio", "shape"),
    [
        ("cpp", 2, "x 32x128x32x32, w 256x128x3x3, padding 1x1, float"),
        ("train", 1.25, "x 32x256x32x32, w 256x256x3x3, padding 1x1, float"),
    ],
)
def test_a_slow_algorithm_on_a_real_gpu_is_named_first(recorded, name, ratio, shape):
    found = account(recorded(name), recorded(f"{name}-slow"), slower(ratio))
    assert found.calls[0].candidate.shape == shape
    assert found.explained > 0.7 * found.loss > 0


def test_a_pause_on_a_real_gpu_is_blamed_on_no_call(recorded):
    found = account(recorded("train"), recorded("train-pause"), slower(2))
    assert (found.scope, found.calls) == ("repeated work", [])


def test_two_real_releases_get_the_same_words_for_the_same_work(recorded):
    old, new = (
        {(each.work, each.shape) for each in recorded(name).profile.calls if each.shape}
        for name in ("mixed-9.14", "mixed-9.19")
    )
    assert old == new
    assert ("attention backward", "2x4x256x64, 2x4x128x64, bfloat16") in new
    assert ("RNN forward", "x 12x5x40, 2-layer bidirectional LSTM of 64, float") in new
