"""`compare`, on programs that print planted figures under stand-in cuDNNs."""

import json
import sys

import fakes
import pytest
from fakes import program

from cudnn_matrix.system.process import run

RATE = ["--pattern", r"(\S+) samples/s", "--higher-is-better"]
TRACED = """
    import json
    slow = minor == 2 and "FAST" not in os.environ
    print(1000 / (1.3 if slow else 1) * random.uniform(0.999, 1.001), "samples/s")
    if folder := os.environ.get("OWN_TRACES"):
        spans = [("big", 500, "a"), ("small", 300 if slow else 50, "b" if slow else "a")]
        events = [
            {"ph": "X", "name": name, "ts": 1000 * i, "dur": dur, "args": {"algorithm": how}}
            for i, (name, dur, how) in enumerate(spans)
        ]
        json.dump({"traceEvents": events}, open(folder + "/trace.json", "w"))
"""


def test_a_slowdown_fails_and_is_blamed_on_its_operation(invoke, sides, stored):
    options = [*sides, *RATE, "--trace-variable", "OWN_TRACES"]
    assert "slower" in invoke("compare", *options, *program(TRACED), status=1).stdout
    results = stored("compare")
    assert [list(lane["mapped"].values()) for lane in results["lanes"]] == [["9.1.0"], ["9.2.0"]]
    (comparison,) = results["comparisons"]
    (ratio,), (blamed,) = comparison["ratios"], comparison["blame"]
    assert ratio["ratio"] == pytest.approx(1.3, rel=0.01)
    assert (blamed["name"], blamed["added_microseconds"]) == ("small", 250)
    assert blamed["candidate"]["algorithm"] == "b"

    mended = invoke("compare", *options, "--candidate-env", "FAST=1", *program(TRACED))
    assert "same within 10%" in mended.stdout
    assert "faster" in invoke("compare", *sides[2:], *sides[:2], *RATE, *program(TRACED)).stdout


def test_noise_that_outlasts_the_budget_is_inconclusive(invoke, sides):
    source = """
        print(".", file=open("count", "a"))
        print(100 + 900 * (os.path.getsize("count") // 2 % 2), "samples/s")
    """
    invoke("compare", *sides[:2] * 2, *RATE, "--budget", "0.001", *program(source), status=3)


def test_arguments_arrive_as_typed(invoke, sides, scratch):
    words = ["a b", "", "--help", "--", "$HOME", "'", "{output}", "--cudnn", "é", "\udce9"]
    source = "import json, sys; json.dump(sys.argv[1:], open('seen', 'w')); print('1 samples/s')"
    invoke("compare", *sides, *RATE, "--", sys.executable, "-c", source, *words, status=3)
    assert json.loads((scratch / "seen").read_text()) == words


TIMEIT = r"best of \d+: (?P<value>\S+) (?P<unit>\w+) per loop"


@pytest.mark.parametrize(
    ("pattern", "old", "new", "status", "said"),
    [
        (TIMEIT, "693 usec", "2.12 msec", 1, "slower: 3.06"),
        (TIMEIT, "2.12 msec", "693 usec", 0, "faster"),
        (r"best of \d+: (\S+)", "693 usec", "2.12 msec", 1, "slower: 3.06"),
        (r"best of \d+: (\S+)", "3 ksamples/s", "1000 samples/s", 1, "slower: 3.00"),
        (r"best of \d+: (\S+)", "1.5 it/s", "2 s/it", 2, "in 'it/s' and in 's/it'"),
        (TIMEIT, "693 usec", "2 cycles", 2, "in 'usec' and in 'cycles'"),
    ],
)
def test_figures_are_compared_in_one_unit(invoke, sides, pattern, old, new, status, said):
    source = f"print('500 loops, best of 5:', {old!r} if minor == 1 else {new!r}, 'per loop')"
    done = invoke("compare", *sides, "--pattern", pattern, *program(source), status=status)
    assert said in done.stdout


def test_a_stored_figure_keeps_its_unit_and_its_direction(invoke, sides):
    pattern = ["--pattern", r"a (\S+)"]
    invoke("compare", *sides, *pattern, "--output", "kept", *program("print('a 900 us')"))
    again = ["compare", *sides[2:], *pattern, "--baseline", "kept"]
    assert "slower: 3.00" in invoke(*again, *program("print('a 2.7 ms')"), status=1).stdout
    done = invoke(*again, "--higher-is-better", *program("print('a 2.7 ms')"), status=2)
    assert "higher cannot be better" in done.stdout
    invoke("compare", *sides, *pattern, "--output", "kept", *program("print('a 900')"))
    done = invoke(*again, "--higher-is-better", *program("print('a 900')"), status=2)
    assert "better higher on one side" in done.stdout
    done = invoke(*again, *program("print('a 2.7 ms')"), status=2)
    assert "in no unit and in 'ms'" in done.stdout


@pytest.mark.parametrize("options", [[], ["--preload"]])
def test_releases_that_were_not_opened_are_not_compared(invoke, sides, options):
    command = [*RATE, *options, "--", "echo", "1 samples/s"]
    assert "--static-cudnn" in invoke("compare", *sides, *command, status=3).stdout
    assert "linked statically" in invoke("compare", *sides, "--static-cudnn", *command).stdout
    invoke("compare", *sides[:2] * 2, *command)


def test_both_sides_must_open_their_release(invoke, sides):
    source = """import ctypes, os
if os.environ["CUDNN_MATRIX_CUDNN_VERSION"] == "9.2.0": ctypes.CDLL("libcudnn.so.9")
print("1 samples/s")"""
    done = invoke("compare", *sides, *RATE, "--", sys.executable, "-S", "-c", source, status=3)
    assert "the baseline mapped no cuDNN" in done.stdout


@pytest.mark.parametrize("wrapper", [[], ["env", "-i"]], ids=["brief", "without our variables"])
def test_a_child_that_maps_another_cudnn_is_an_error(invoke, sides, stored, tmp_path, wrapper):
    bundled = tmp_path / "framework.libs/libcudnn-1a2b3c4d.so.9"
    fakes.write(bundled.parent, {bundled.name: fakes.library("9.7.1")})
    source = f"import ctypes, time; ctypes.CDLL('{bundled}'); time.sleep({len(wrapper)})"
    command = ["sh", "-c", '"$@"; true', "sh", *wrapper, sys.executable, "-c", source]
    done = invoke("compare", *sides, "--", *command, status=2)
    assert (
        f"asked for cuDNN 9.2.0, but the command mapped cuDNN 9.7.1 from {tmp_path}" in done.stdout
    )
    assert stored("compare")["comparisons"] == []


def test_preload_comes_before_a_frameworks_own_wheel(invoke, sides, tmp_path, monkeypatch):
    site = fakes.write(tmp_path / "site", fakes.cudnn("9.7.1", "nvidia/cudnn/"))
    monkeypatch.setenv("PYTHONPATH", str(site))
    source = """
        files = (folder + "/nvidia/cudnn/lib/libcudnn.so.9" for folder in sys.path)
        ctypes.CDLL(next(filter(os.path.exists, files)))
        print("1 samples/s")
    """
    assert "9.7.1" in invoke("compare", *sides, *RATE, *program(source), status=2).stdout
    invoke("compare", *sides, *RATE, "--preload", *program(source))


def test_preload_wins_over_an_rpath(invoke, sides, scratch, tmp_path):
    source = """#include <cstdio>
        extern "C" int cudnnGetProperty(int, int*);
        int main() { int minor; cudnnGetProperty(1, &minor); printf("%d samples/s", minor); }"""
    old = tmp_path / "old sdk/lib"
    link = [old / "libcudnn.so.9", f"-Wl,--disable-new-dtags,-rpath,{old}"]
    run(["c++", fakes.write(scratch, {"main.cc": source}) / "main.cc", *link])
    assert (
        "mapped cuDNN 9.1.0" in invoke("compare", *sides, *RATE, "--", "./a.out", status=2).stdout
    )
    assert "faster" in invoke("compare", *sides, *RATE, "--preload", "--", "./a.out").stdout


@pytest.mark.parametrize(
    ("options", "source", "status", "cause"),
    [
        (RATE, "print('nothing')", 2, "matches nothing"),
        (RATE, "print('nan samples/s')", 2, "is nan, but must be positive and finite"),
        (RATE, "print('1,234 samples/s')", 2, "'1,234', which is no number"),
        (["--json", "stale.json"], "", 2, "did not write"),
        (["--json", "b.json"], "open('b.json', 'w').write('{')", 2, "b.json is not whole JSON"),
        ([], "sys.exit(minor == 2)", 1, "the command exited with 1"),
        ([], "sys.exit(3)", 2, "the command exited with 3"),
        (["--pattern", "("], "", 2, "no regular expression"),
        (["--candidate-env", "A"], "", 2, "NAME=VALUE"),
    ],
)
def test_a_run_that_gives_no_sample(invoke, sides, scratch, options, source, status, cause):
    (scratch / "stale.json").write_text('{"benchmarks": [{"name": "a", "real_time": 1}]}')
    done = invoke("compare", *sides, *options, *program(source), status=status)
    assert cause in done.stdout + done.stderr


def test_a_figure_that_the_candidate_lost_is_no_pass(invoke, sides):
    pattern = ["--pattern", r"(?P<name>\w+) (?P<value>\d+)"]
    source = "print('a 1', 'b 2' * (minor == 1))"
    done = invoke("compare", *sides, *pattern, *program(source), status=3)
    assert "only the baseline gave b" in done.stdout


def test_a_stored_baseline_is_judged_on_its_own_card_alone(invoke, sides, tmp_path):
    fakes.write(tmp_path / "driver", fakes.driver(90))
    invoke("compare", *sides[:2] * 2, *RATE, "--output", "kept", *program(TRACED))
    again = ["compare", *sides[2:], *RATE, "--baseline", "kept"]
    assert "Fake, driver for CUDA 13" in invoke(*again, *program(TRACED), status=1).stdout
    assert "would replace" in invoke(*again, "--output", "kept", "--", "true", status=2).stderr
    fakes.write(tmp_path / "driver", fakes.no_driver())
    assert "another card" in invoke(*again, *program(TRACED), status=2).stderr
