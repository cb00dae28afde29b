"""`flake`, on planted failures under stand-in cuDNNs."""

import os
import shlex
import signal
import subprocess
import sys
import time

import fakes
import psutil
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
    ("text", "cause"),
    [
        ("<testsuite><test", "cannot read r.xml"),
        ("<html/>", "not JUnit XML"),
        ('<?xml version="1.0" encoding="Shift_JIS"?><testsuite/>', "cannot read r.xml"),
        ('<?xml version="1.0" encoding="other"?><testsuite/>', "cannot read r.xml"),
    ],
)
def test_a_truncated_or_foreign_report(invoke, sides, text, cause):
    command = program(f"open('r.xml', 'w').write('{text}')")
    assert cause in invoke("flake", *sides, "--junit", "r.xml", *command, status=2).stdout


def reporting(*bodies, status=0):
    """A command that leaves a report with each of these bodies."""
    source = f"""
        for number, body in enumerate({bodies!r}):
            with open(f"{{os.environ['CUDNN_MATRIX_OUTPUT']}}/{{number}}.xml", "w") as file:
                file.write(f"<testsuite name='all'>{{body}}</testsuite>")
        sys.exit({status})
    """
    return program(source)


PASSES, FAILS, SKIPS = (
    f"<testcase name='t'>{each}</testcase>" for each in ("", "<failure/>", "<skipped/>")
)


@pytest.mark.parametrize(
    ("bodies", "status", "said"),
    [
        ([FAILS, PASSES], 1, "t: 1 of 1 failed"),
        (["<cut", FAILS], 1, "t: 1 of 1 failed"),
        (["<testcase name='t'><flakyFailure/></testcase>"], 1, "t: 1 of 1 failed"),
        ([PASSES + "<error/>"], 1, "all: 1 of 1 failed"),
        ([SKIPS, PASSES], 0, "0 of 1 failed"),
        ([SKIPS, SKIPS], 2, "skipped all its tests"),
        ([SKIPS, "<testcase name='listed' file='a.cc' line='1'/>"], 2, "skipped all its tests"),
    ],
)
def test_reports_are_judged_together(invoke, sides, bodies, status, said):
    done = invoke("flake", *sides[:2], "--runs", "1", *reporting(*bodies), status=status)
    assert said in done.stdout


def test_each_call_of_pytest_counts(invoke, sides, scratch, stored):
    fakes.write(scratch, {"test_a.py": "def test_a(): 1 / 0", "test_b.py": "def test_b(): pass"})
    command = ["sh", "-c", '"$@" test_a.py; "$@" test_b.py', "sh", sys.executable, "-m", "pytest"]
    invoke("flake", *sides[:2], "--runs", "1", "--", *command, status=1)
    failures = {each["test"]: each["rates"][0]["failures"] for each in stored("flake")["flakes"]}
    assert failures == {"test_a": 1, "test_b": 0}


def test_a_failure_outlasts_a_later_error(invoke, sides):
    source = "seed == 0 and sys.exit(1); open(os.environ['CUDNN_MATRIX_OUTPUT'] + '/a.xml', 'w')"
    done = invoke("flake", *sides[:2], "--runs", "2", "--seed", "0", *program(source), status=1)
    assert "cannot read a.xml" in done.stdout


def test_releases_that_were_not_opened_are_not_compared(invoke, sides):
    command = ["--runs", "1", "--", "true"]
    assert "mapped no cuDNN, so" in invoke("flake", *sides, *command, status=3).stdout
    invoke("flake", *sides, "--static-cudnn", *command)
    invoke("flake", *sides[:2], "--output", "a", *command)
    invoke("flake", *sides[2:], "--output", "b", *command)
    invoke("report", "a", "b", status=3)


HANG = """
    import subprocess, time
    # An orphan, with neither our session nor our variables.
    orphan = subprocess.check_output(["env", "-i", "sh", "-c", "setsid sleep 600 >&- & echo $!"])
    print(os.getpid(), int(orphan), file=open("pids", "w"), flush=True)
    open("started", "w").close()
    time.sleep(600 * ("BRIEF" not in os.environ))
"""


def survivors(scratch):
    return list(filter(fakes.is_alive, (scratch / "pids").read_text().split()))


def test_no_child_outlives_a_run(invoke, sides, scratch, monkeypatch):
    monkeypatch.setenv("BRIEF", "1")
    invoke("flake", *sides[:2], "--runs", "1", *program(HANG))
    assert survivors(scratch) == []


def test_a_hang_is_killed_with_its_children(invoke, sides, scratch, stored):
    invoke("flake", *sides[:2], "--runs", "1", "--timeout", "3", *program(HANG), status=1)
    assert "at the time-out of 3 s" in stored("flake")["flakes"][0]["rates"][0]["log"]
    assert survivors(scratch) == []


def test_a_command_that_always_hangs_is_given_up(invoke, sides):
    done = invoke("flake", *sides[:2], "--timeout", "0.1", "--", "sleep", "600", status=1)
    assert "3 runs hung before any passed" in done.stdout


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_leaves_no_process_and_no_verdict(invoke, invoke_command, sides, scratch, number):
    invoke("flake", *sides[:2], "--runs", "1", "--", "true")
    # Under nohup the tool would inherit an ignored SIGHUP, and rightly leave it so.
    command = ["env", "--default-signal", *invoke_command, "flake", *sides, *program(HANG)]
    with subprocess.Popen(command) as tool:
        fakes.wait_for(scratch / "started", tool)
        tool.send_signal(number)
    assert tool.returncode == 2
    assert survivors(scratch) == []
    assert list((scratch / "build/results/flake").iterdir()) == []


def test_no_child_outlives_a_killed_tool(invoke_command, sides, scratch):
    command = [*invoke_command, "flake", *sides, *program(HANG)]
    with subprocess.Popen(command, start_new_session=True) as tool:
        fakes.wait_for(scratch / "started", tool)
        supervisors = psutil.Process(tool.pid).children()
        os.killpg(tool.pid, signal.SIGKILL)
    while any(fakes.is_alive(each.pid) for each in supervisors):
        time.sleep(0.05)
    assert survivors(scratch) == []


@pytest.mark.parametrize(("name", "status"), [("SEGV", 1), ("KILL", 2)])
def test_a_crash_is_the_projects_fault_and_a_kill_is_not(invoke, sides, name, status):
    command = ["--", "sh", "-c", f"ulimit -c 0; kill -{name} $$"]
    invoke("flake", *sides[:2], "--runs", "1", *command, status=status)
