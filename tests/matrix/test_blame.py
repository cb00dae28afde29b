"""Blame for a slowdown, with the real tracer in programs that run on a simulated GPU."""

import shutil
import subprocess
import sys
from pathlib import Path

import fakes
import pytest

from cudnn_matrix.release.blame import tracing
from cudnn_matrix.release.blame.accounting import account
from cudnn_matrix.release.results import Call, Profile, Ratio, Timing, Verdict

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
def blamed(invoke, sides, stored, libraries, tmp_path, monkeypatch):
    """Compares the two stand-ins, and gives the account and what was printed."""
    fakes.write(tmp_path / "driver", fakes.driver(90))
    (tmp_path / "driver/libgpu.so").symlink_to(libraries / "libgpu.so")
    monkeypatch.setenv("CUDNN_MATRIX_CUPTI", str(libraries / "libgpu.so"))
    for minor, name in enumerate(("old sdk", "new sdk"), 1):
        shutil.copy(libraries / f"{minor}", tmp_path / name / "lib/libcudnn.so.9")

    def compare(slow, *options, command=PROGRAM, sides=sides):
        monkeypatch.setenv("SLOW", slow)
        done = invoke("compare", *sides, *RATE, *options, "--", *command, status=1)
        return stored("compare")["comparisons"][0]["account"], done.stdout

    return compare


def test_a_slow_kernel_is_matched_across_interfaces_in_a_forked_child(blamed):
    found, said = blamed("kernel", "--candidate-env", "API=graph", command=[*PROGRAM, "forked"])
    (call,) = [each for each in found["calls"] if each["gpu"]]
    assert call is found["calls"][0]
    assert (call["gpu"], call["candidate"]["shape"]) == (50 * 8000, WIDE)
    assert call["baseline"]["name"] == "cudnnConvolutionForward"
    assert found["gaps"] == []
    for words in ("cudnnBackendExecute (convolution forward)", "algorithm 6", "winograd_v1"):
        assert words in said
    assert call["candidate"]["kernels"] == [
        {"name": "direct", "launches": 50, "microseconds": 50 * 9000}
    ]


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
    call = blamed("host", command=["./a.out"])[0]["calls"][0]
    assert call["candidate"]["shape"] == "x 1x2x9x9, w 3x2x5x5, float"
    assert call["gpu"] == 0
    assert call["host"] > 99 * 2000


def test_a_slow_plan_is_a_one_time_cost_of_its_shape(blamed, monkeypatch):
    monkeypatch.setenv("API", "graph")
    call = blamed("plan")[0]["calls"][0]
    assert (call["candidate"]["shape"], call["gpu"]) == (WIDE, 0)
    assert call["once"] > 300_000


@pytest.mark.parametrize(("slow", "other_gpu"), [("outside", 0), ("own kernel", 50 * 8900)])
def test_a_loss_outside_cudnn_is_blamed_on_no_call(blamed, slow, other_gpu):
    found, said = blamed(slow)
    assert (found["calls"], found["other_gpu"]) == ([], other_gpu)
    assert "outside cuDNN" in said.partition("Blame for")[2].splitlines()[0]


def test_a_stored_baseline_keeps_its_trace(blamed, invoke, sides):
    invoke("compare", *sides[:2] * 2, *RATE, "--output", "kept", "--", *PROGRAM)
    found, _ = blamed("kernel", "--baseline", "kept", sides=sides[2:])
    assert found["calls"][0]["candidate"]["shape"] == WIDE


def test_the_verdict_stands_where_cupti_is_taken(blamed, monkeypatch):
    monkeypatch.setenv("PROFILED", "1")
    found, said = blamed("kernel")
    assert found["calls"] == []
    assert "CUPTI is taken by another profiler" in said


def test_the_verdict_stands_if_the_traced_run_fails(blamed):
    command = ["sh", "-c", 'test -z "$LD_AUDIT" && exec "$@"', "sh", *PROGRAM]
    assert "the traced run exited with 1" in blamed("kernel", command=command)[1]


def timing(calls, gpu, host=0):
    call = Call("cudnnRNNForward", "RNN forward", "a shape", calls=calls, gpu=gpu, host=host)
    return Timing(seconds=[1, 1.01, 0.99], profile=Profile([call], repeating=1e6))


def test_a_benchmark_that_runs_for_a_fixed_time_is_judged_by_the_call():
    slower = [Ratio("rate", "", 2, 1, 2, 1.9, 2.1, 0.01, Verdict.SLOWER)]
    found = account(timing(1000, 1e6), timing(500, 1e6), slower)
    assert found.loss == found.explained == found.calls[0].gpu == 1e6
