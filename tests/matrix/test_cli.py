import re
import subprocess
import sys
import tomllib
from pathlib import Path

import fakes
import pytest

from cudnn_matrix.project.config import Project
from cudnn_matrix.sdk.lock import read_lock
from cudnn_matrix.sdk.provider import Provider
from cudnn_matrix.sdk.store import RATTLER
from cudnn_matrix.system.errors import CannotRunError

ROOT = Path(__file__).resolve().parents[2]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["sdk.fetsh"], "Did you mean 'sdk.fetch'?"),
        (["sdk.fetch", "--cudnn"], "--cudnn needs a value"),
        (["sdk.fetch", "--cudnn", "--cudnn", "9"], "--cudnn needs a value"),
        (["sdk.fetch", "--cudnn", "sistem"], "Did you mean 'system'?"),
        (["sdk.fetch", "--cudnn", "."], "holds no cuDNN"),
        (["sdk.fetch"], "give --cudnn SPEC"),
        (["sdk.prune"], "give --all"),
        (["compare", "--cudnn", "a", "--cudnn", "b"], "the command is missing"),
        (["compare", "--cudnn", "a", "--", "true"], "two sides"),
        (["flake", "--cudnn", "a", "--runs", "x", "--", "true"], "--runs takes a whole number"),
        (["flake", "--cudnn", "a", "--runs", "100001", "--", "true"], "from 1 to 100000"),
        (["flake", "--cudnn", "a", "--timeout", "nan", "--", "true"], "a positive number"),
        (["bisect", "--good", "9", "--", "true"], "needs --good SPEC and --bad SPEC"),
        (["release-test"], "no ci/matrix.toml"),
        (["report"], "report DIR..."),
        (["container"], "give one --cudnn"),
        (["container", "--cudnn", "9", "--test", "--shell"], "not both"),
        (["container", "--cudnn", "9", "--", "-x"], "needs --test"),
        (["container", "--cudnn", "9"], "no ci/Dockerfile"),
        (["wheelhouse", "--python", "312"], "from 3.11 on"),
        (["wheelhouse", "--cuda", "13.0"], "a major version"),
        (["hygiene"], "path"),
        (["hygiene", "nowhere"], "nowhere is not a folder"),
        (["hygiene", ".", "--format", "xml"], "text or json"),
        (["hygiene", ".", "--bogus"], "--bogus"),
    ],
)
def test_a_usage_error_exits_2_and_names_the_cause(invoke, arguments, cause):
    assert cause in invoke(*arguments, status=2).stderr


def test_help_is_not_taken_for_a_path(invoke):
    assert "The root of a source tree" in invoke("hygiene", "--help").stdout


def test_the_program_is_mended_too():
    done = subprocess.run(["cudnn-matrix", "hygiene", "nowhere"], capture_output=True, check=False)
    assert (done.returncode, done.stderr) == (2, b"cudnn-matrix: nowhere is not a folder\n")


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


def test_a_task_waits_for_no_library_that_only_others_need():
    code = "import sys, cudnn_matrix.commands.cli; print(*sys.modules)"
    imported = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"filelock", "jinja2", "numpy", "rich", "scipy"} & set(imported)
