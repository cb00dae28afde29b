"""`flake`, on planted failures under stand-in cuDNNs."""

import shlex
import subprocess
import sys

import fakes
import pytest
from fakes import program

# `chance` counts runs, so that it fails at a known rate whatever the seed.
PLANTED = """
    print(end=".", file=open(f"count{minor}", "a"), flush=True)
    failed = {
        "release": minor == 2 and random.Random(seed).random() < 0.05,
        "both": random.Random(f"{seed} {minor}").random() < 0.05,
        "chance": os.path.getsize(f"count{minor}") % 20 == 0,
        "steady": False,
    }
    body = "".join(f"<testcase name='{k}'>{'<failure/>' * v}</testcase>" for k, v in failed.items())
    open(os.environ["CUDNN_MATRIX_OUTPUT"] + "/a.xml", "w").write(f"<testsuite>{body}</testsuite>")
    sys.exit(any(failed.values()))
"""


def test_a_rare_failure_is_tied_to_its_release_and_replays(invoke, sides, stored):
    done = invoke("flake", *sides, "--seed", "0", *program(PLANTED), status=1)
    flakes = {each["test"]: each for each in stored("flake")["flakes"]}
    tied = {test: each["tied_to"] for test, each in flakes.items()}
    assert tied == {"release": ["../new sdk"], "both": [], "chance": [], "steady": []}
    old, new = flakes["release"]["rates"]
    assert old["failures"] == 0
    assert new["low"] < 0.05 < new["high"]
    assert new["follows_seed"] is True
    assert [each["follows_seed"] for each in flakes["chance"]["rates"]] == [False, False]
    assert "0 of 300 failed: below 0.994% with 95% confidence" in done.stdout
    assert "not flaky" not in done.stdout

    invoke(*shlex.split(new["replay"])[1:], status=1)
    assert "release" in [f["test"] for f in stored("flake")["flakes"] if f["rates"][0]["failures"]]


def test_pytest_reports_each_test_unasked(invoke, sides, scratch, stored):
    tests = """import os, pytest
def test_odd(): assert int(os.environ["CUDNN_MATRIX_SEED"]) % 2
def test_skipped(): pytest.skip("planted")
"""
    fakes.write(scratch, {"test_it.py": tests})
    options = [*sides[:2], "--runs", "1", "--seed", "4"]
    invoke("flake", *options, "--", sys.executable, "-m", "pytest", status=1)
    assert [each["test"] for each in stored("flake")["flakes"]] == ["test_it::test_odd"]


def test_a_refusal_is_incompatible_and_not_flaky(invoke, sides, stored):
    source = "minor == 1 and sys.exit('RuntimeError: cuDNN version incompatibility: too old')"
    assert (
        "INCOMPATIBLE" in invoke("flake", *sides, "--runs", "3", *program(source), status=2).stdout
    )
    (flake,) = stored("flake")["flakes"]
    assert [(each["lane"], each["failures"]) for each in flake["rates"]] == [("../new sdk", 0)]


@pytest.mark.parametrize(
    ("text", "cause"), [("<testsuite><test", "cannot read r.xml"), ("<html/>", "not JUnit XML")]
)
def test_a_truncated_or_foreign_report(invoke, sides, text, cause):
    command = program(f"open('r.xml', 'w').write('{text}')")
    assert cause in invoke("flake", *sides, "--junit", "r.xml", *command, status=2).stdout


HANG = """
    import subprocess, time
    detached = subprocess.Popen(["sleep", "600"], start_new_session=True, env={})
    print(os.getpid(), detached.pid, file=open("pids", "w"), flush=True)
    open("started", "w").close()
    time.sleep(600)
"""


def test_a_hang_is_killed_with_its_children(invoke, sides, scratch, stored):
    invoke("flake", *sides[:2], "--runs", "1", "--timeout", "3", *program(HANG), status=1)
    assert "at the time-out of 3 s" in stored("flake")["flakes"][0]["rates"][0]["log"]
    assert not any(map(fakes.is_alive, (scratch / "pids").read_text().split()))


def test_a_command_that_always_hangs_is_given_up(invoke, sides):
    done = invoke("flake", *sides[:2], "--timeout", "0.1", "--", "sleep", "600", status=1)
    assert "3 runs hung before any passed" in done.stdout


def test_an_interrupt_leaves_no_process_and_no_verdict(invoke, invoke_command, sides, scratch):
    invoke("flake", *sides, "--runs", "1", "--", "true")
    with subprocess.Popen([*invoke_command, "flake", *sides, *program(HANG)]) as tool:
        fakes.wait_for(scratch / "started", tool)
        tool.terminate()
    assert tool.returncode == 2
    assert not any(map(fakes.is_alive, (scratch / "pids").read_text().split()))
    assert list((scratch / "build/results/flake").iterdir()) == []
