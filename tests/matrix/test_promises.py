"""What was written for the first release, or stored by it, keeps working.

All in released/ was made by that release, and is never edited: convolution/ after its `init`,
this repository's own settings, results of each task on stand-in cuDNNs, and its tasks' flags.
"""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from fakes import program as opening_cudnn
from invoke import Program

from cudnn_matrix import cli
from cudnn_matrix.commands.program import program
from cudnn_matrix.project.config import Project
from cudnn_matrix.sdk.lock import read_lock
from cudnn_matrix.sdk.provider import Provider
from cudnn_matrix.sdk.store import Store
from cudnn_matrix.tasks import collection

RELEASED = Path(__file__).with_name("released")
STORE = Store().home
LANES = {"build-cudnn7", "build-cudnn8", "build-cudnn9", "build-cudnn-latest", "build", "hygiene"}
FLAGS = json.loads((RELEASED / "flags.json").read_text())
REQUIRED = {
    "bisect": ["--good", "9", "--bad", "8"],
    "hygiene": ["here"],
    "report": ["here"],
    "scan": ["here"],
    "sdk.conan": ["9"],
}
VALUES = {
    "--baseline-env": "A=b c",
    "--candidate-env": "A=b c",
    "--format": "json",
    "--python": "3.12",
    "--threshold": "5%",
}


def run(*words):
    done = subprocess.run([sys.executable, "-m", *words], capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def sessions():
    return set(re.findall(r"^[*-] (\S+)", run("nox", "--list"), re.M))


def test_the_files_that_init_wrote(scratch):
    shutil.copytree(RELEASED / "convolution", scratch, dirs_exist_ok=True)
    assert sessions() == LANES
    assert "1 headers read" in run("nox", "-s", "hygiene")
    provider = Provider(Project.at(scratch))
    assert {each.entry for each in provider.lanes.values()} < set(read_lock(scratch))


@pytest.mark.slow
def test_its_lane_passes_on_a_real_sdk(scratch, monkeypatch):
    monkeypatch.setenv("CUDNN_MATRIX_HOME", str(STORE))
    shutil.copytree(RELEASED / "convolution", scratch, dirs_exist_ok=True)
    assert "cuDNN loaded   9.0.0" in run("nox", "-s", "build-cudnn9")


def test_this_repositorys_settings_noxfile_and_tasks(scratch):
    shutil.copytree(RELEASED / "repository", scratch, dirs_exist_ok=True)
    assert sessions() == LANES | {"tests", "lint", "docs", "torch", "packages", "bench"}
    assert "release-test" in run("invoke", "--list")


def kept(old, new):
    """Whether all of `old` is in `new`, which may have more fields."""
    if isinstance(old, dict):
        return all(key in new and kept(old[key], new[key]) for key in old)
    if isinstance(old, list):
        return len(old) == len(new) and all(map(kept, old, new))
    return new == {"takes its own": "falls back"}.get(old, old)


@pytest.mark.parametrize(
    ("task", "status"), [("release-test", 1), ("compare", 1), ("flake", 1), ("bisect", 0)]
)
def test_stored_results_open_whole(invoke, stored, task, status):
    path = RELEASED / "results" / f"{task}.json"
    invoke("report", path, status=status)
    assert kept(json.loads(path.read_text()), stored("report"))


def test_a_stored_result_is_still_a_baseline(invoke, sides):
    timing = ["--pattern", r"(\S+) samples/s", "--higher-is-better"]
    baseline = ["--baseline", RELEASED / "results/compare.json"]
    command = opening_cudnn("print('250 samples/s')")
    done = invoke("compare", *baseline, *sides[2:], *timing, *command, status=1)
    assert "slower: 4.00" in done.stdout


@pytest.fixture
def received(monkeypatch):
    """Gives what the commands of a line receive, which must be the same by both routes."""
    calls = []
    for name, command in program.commands.items():
        monkeypatch.setattr(command, "callback", lambda name=name, **got: calls.append((name, got)))

    def by_both_routes(*words):
        monkeypatch.setattr(sys, "argv", ["program", *words])
        seen = []
        for route in (cli.main, lambda: Program(namespace=collection).run(sys.argv)):
            calls.clear()
            try:
                route()
            except SystemExit as end:
                assert not end.code
            seen.append(list(calls))
        assert seen[0] == seen[1] != []
        return seen[0]

    return by_both_routes


@pytest.mark.parametrize("task", FLAGS)
def test_each_flag_reaches_its_command(received, task):
    required = REQUIRED.get(task, [])
    plain = received(task, *required)
    for spellings, kind in FLAGS[task].items():
        flags, value = spellings.split(), VALUES.get(spellings.split()[0], "12")
        is_positional = flags[0] in ("--path", "--dir") or task == "sdk.conan"
        forms = [[flag] if kind == "bool" else [flag, value] for flag in flags]
        forms += [["=".join(form)] for form in forms]
        first, *others = (received(task, *([] if is_positional else required), *f) for f in forms)
        assert first != plain, spellings
        assert all(each == first for each in others), spellings
        if kind == "list":
            ((_, got),) = received(task, *forms[0] * 2, *([] if is_positional else required))
            assert len(got[flags[0][2:].replace("-", "_")]) == 2


def test_folders_chains_and_commands(received):
    ((_, got),) = received("report", "a", "--output", "scan", "b", "init")
    assert (got["dir"], got["output"]) == ((Path("a"), Path("b"), Path("init")), Path("scan"))
    chain = received("--echo", "hygiene", "scan", "sdk.lock", "sdk.fetch", "-c", "9")
    assert [name for name, _ in chain] == ["hygiene", "sdk.lock", "sdk.fetch"]
    assert received("release-test", "--output", "") == received("release-test")
    words = ["a b", "--help", "--", "init"]
    assert received("flake", "--cudnn", "9", "--", *words)[0][1]["words"] == words


def test_the_tasks_among_a_projects_own(scratch):
    own = """from invoke import Collection, task
from cudnn_matrix.tasks import collection
collection.add_task(task(lambda c, loud=False: print("own", loud)), "own")
namespace = collection
"""
    (scratch / "tasks.py").write_text(own)
    assert "own True" in run("invoke", "hygiene", ".", "own", "--loud")
    (scratch / "tasks.py").write_text(own + "namespace = Collection(matrix=collection)")
    assert "Hygiene:" in run("invoke", "matrix.hygiene", ".")


@pytest.mark.parametrize(
    ("words", "said"),
    [
        (["--list"], "sdk.fetch"),
        (["--help", "flake"], "--runs"),
        (["--version"], "cudnn-matrix 0."),
        (["--print-completion-script", "bash"], "complete"),
    ],
)
def test_the_programs_own_flags(words, said):
    assert said in subprocess.check_output(["cudnn-matrix", *words], text=True)
