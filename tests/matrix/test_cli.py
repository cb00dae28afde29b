import os
import re
import subprocess
import sys
import tomllib
from pathlib import Path

import fakes
import pytest
from click.testing import CliRunner
from invoke.parser import Parser

from cudnn_matrix.commands.program import program
from cudnn_matrix.project.config import Project
from cudnn_matrix.sdk.lock import read_lock
from cudnn_matrix.sdk.provider import Provider
from cudnn_matrix.sdk.store import RATTLER
from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.tasks import collection

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["sdk.fetch", "--cudnn"], "--cudnn"),
        (["sdk.fetch", "--cudn=9"], "--cudn"),
        (["sdk.fetch", "--cudnn", "sistem"], "Did you mean 'system'?"),
        (["sdk.fetch", "--cudnn", "."], "holds no cuDNN"),
        (["sdk.fetch"], "give --cudnn SPEC"),
        (["sdk.prune"], "give --all"),
        (["compare", "--cudnn", "a", "--cudnn", "b"], "the command is missing"),
        (["compare", "--cudnn", "a", "--", "true"], "two sides"),
        (["flake", "--cudnn", "a", "--runs", "x", "--", "true"], "'x' is not a valid"),
        (["flake", "--cudnn", "a", "--runs", "100001", "--", "true"], "1<=x<=100000"),
        (["flake", "--cudnn", "a", "--timeout", "nan", "--", "true"], "a positive number"),
        (["flake", "--cudnn", "9.0", "9.1", "--", "true"], "extra argument (9.1)"),
        (["bisect", "--good", "9", "--", "true"], "Missing option '--bad'"),
        (["release-test"], "no ci/matrix.toml"),
        (["report"], "Missing argument 'DIR...'"),
        (["container"], "give one --cudnn"),
        (["container", "--cudnn", "9", "--test", "--shell"], "not both"),
        (["container", "--cudnn", "9", "--", "-x"], "needs --test"),
        (["container", "--cudnn", "9"], "no ci/Dockerfile"),
        (["wheelhouse", "--python", "312"], "from 3.11 on"),
        (["wheelhouse", "--cuda", "13.0"], "a major version"),
        (["hygiene"], "PATH"),
        (["hygiene", "nowhere"], "nowhere is not a folder"),
        (["hygiene", ".", "--format", "xml"], "'text', 'json', 'sarif'"),
        (["hygiene", ".", "--bogus"], "--bogus"),
        (["hygiene", "-xy", "."], "-x"),
    ],
)
def test_a_usage_error_exits_2_and_names_the_cause(invoke, arguments, cause):
    assert cause in invoke(*arguments, status=2).stderr
    direct = CliRunner().invoke(program, arguments)
    assert (direct.exit_code, cause in direct.stderr) == (2, True), direct.stderr


def tool(*arguments, status=0, **variables):
    command = ["cudnn-matrix", *arguments]
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | variables)
    assert done.returncode == status, done.stderr
    return done.stdout + done.stderr


def test_the_program_names_a_mistake():
    assert tool("hygiene", "nowhere", status=2) == "cudnn-matrix: nowhere is not a folder\n"
    assert "'sdk.fetch'" in tool("sdk.fetsh", status=2)
    assert "--bogus" in tool("--bogus", status=2)


def test_a_flag_is_not_taken_for_a_value(invoke):
    assert "needs a value" in invoke("sdk.fetch", "--cudnn", "--cudnn", "9", status=2).stderr


def test_help_is_not_taken_for_a_path(invoke):
    assert "the root of a source tree" in invoke("hygiene", "--help").stdout


@pytest.mark.parametrize("name", program.commands)
def test_help_names_each_kind_of_value(name):
    direct = CliRunner().invoke(program, [name, "--help"]).stdout
    by_invoke = str(Parser(collection.to_contexts()).contexts[name].help_tuples())
    assert "Usage:" in direct
    assert not re.search("STRING|TEXT", direct + by_invoke)


def test_help_gives_the_defaults():
    said = " ".join(tool("flake", "--help").split())
    assert "Runs under each cuDNN. [default: 300" in said
    assert "matrix.toml's, or 1800" in said


@pytest.mark.parametrize(
    ("typed", "offered"),
    [("fl", "flake"), ("flake --ru", "--runs"), ("flake --cudnn ni", "nine")],
)
def test_the_shell_completes(scratch, typed, offered):
    lanes = 'format = 1\nlanes.nine = { cudnn = "9.0.0.312", cuda = 12 }'
    fakes.write(scratch, {"ci/matrix.toml": lanes})
    line = {"COMP_WORDS": f"cudnn-matrix {typed}", "COMP_CWORD": str(len(typed.split()))}
    assert tool(_CUDNN_MATRIX_COMPLETE="bash_complete", **line) == f"plain,{offered}\n"


def test_a_terminal_gets_a_progress_bar(sides):
    command = ["flake", *sides[:2], "--runs", "2", "--", "sleep", "0.3"]
    said = tool(*command, TTY_COMPATIBLE="1", TTY_INTERACTIVE="1", TERM="xterm", COLUMNS="100")
    assert re.search("\u2501.* 1 of 2 trials", said)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("", "no `format`"),
        ("format = 2", "has format = 2"),
        ("format = 1\n[lanes", "cannot read"),
        ("format = 1\n[hygiene]\npubilc = []", "Did you mean 'public'?"),
        ("format = 1\n[lanes]\na = { cudnn = 9.1, cuda = 12 }", "Expected `str`, got `float`"),
        ('format = 1\n[release]\nrefusal = "("', "no regular expression"),
        ('format = 1\n[release.workloads.a]\nrun = ["a"]\npattern = "b"', "needs a group"),
        ('format = 1\n[sessions.a]\nhelp = ""\ntest = true', "need `build`"),
    ],
)
def test_a_wrong_matrix_toml(scratch, text, cause):
    with pytest.raises(CannotRunError, match=re.escape(cause)):
        Project.at(fakes.write(scratch, {"ci/matrix.toml": text}))


def test_matrix_toml_as_windows_saves_it(scratch):
    text = "\ufeff" + (ROOT / "ci/matrix.toml").read_text().replace("\n", "\r\n")
    saved = Project.at(fakes.write(scratch, {"ci/matrix.toml": text}))
    assert saved.matrix == Project.at(ROOT).matrix


def test_the_lock_covers_the_lanes():
    assert set(read_lock(ROOT)) == Provider(Project.at(ROOT)).lane_entries()


def test_bare_nox_gets_the_tools_dependencies():
    block = (ROOT / "noxfile.py").read_text().split("# ///")[1].removeprefix(" script")
    bare = tomllib.loads(block.replace("\n#", "\n"))["dependencies"]
    declared = tomllib.loads((ROOT / "ci/pyproject.toml").read_text())["project"]["dependencies"]
    assert bare == [each for each in declared if not each.startswith(RATTLER.name)]
    assert f"{RATTLER.name}=={RATTLER.version}\n" in (ROOT / "ci/constraints.txt").read_text()


def test_help_waits_for_no_library_that_only_commands_need():
    code = "import sys, cudnn_matrix.cli; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"filelock", "invoke", "jinja2", "numpy", "psutil", "rich", "scipy"} & set(imported)
