"""`run` and `env`, and a search for the release on which a build breaks."""

import shutil
import subprocess

import fakes
import pytest
from conftest import ROOT
from projects import MAKE, SOURCE

from cudnn_matrix.project.config import Project
from cudnn_matrix.sdk.catalog import libraries_entry, real_entries
from cudnn_matrix.sdk.lock import SHIPPED, read_pins
from cudnn_matrix.sdk.provider import Provider
from cudnn_matrix.sdk.store import Manifest, Store

BUILD = "cc main.c -lcudnn -o main && ./main"
TARGET = "targets/x86_64-linux"


def test_run_needs_no_project_and_leaves_nothing(scratch, invoke, stand_in):
    fakes.write(scratch, {"main.c": SOURCE})
    invoke("run", "--cudnn", stand_in, "--", "sh", "-c", BUILD)
    assert {each.name for each in scratch.iterdir()} == {"main", "main.c"}
    words = ["a b", "$c", "--cudnn", ""]
    done = invoke("run", "--cudnn", stand_in, "--", "printf", "%s|", *words)
    assert done.stdout == "a b|$c|--cudnn||"


@pytest.mark.parametrize(("script", "status"), [("exit 42", 42), ("kill -TERM $$", 143)])
def test_the_exit_status_is_the_commands(invoke, stand_in, script, status):
    invoke("run", "--cudnn", stand_in, "--", "sh", "-c", script, status=status)


def test_mistakes(invoke, stand_in):
    assert "the command is missing" in invoke("run", "--cudnn", stand_in, status=2).stderr
    assert "cannot run nil" in invoke("run", "--cudnn", stand_in, "--", "nil", status=2).stderr


def test_run_names_another_toolkit(scratch, invoke, stand_in, tmp_path):
    other = fakes.write(tmp_path / "other", fakes.cudnn("8.9.7"))
    fakes.write(scratch, {"main.c": SOURCE})
    done = invoke("run", "--cudnn", stand_in, "--", "cc", f"-I{other}/include", "-c", "main.c")
    assert f"compiled {other}/include/cudnn.h. That is cuDNN 8.9.7" in done.stderr


def test_env_is_quoted_and_replaces_an_earlier_one(scratch, stand_in, tmp_path):
    fakes.write(tmp_path / "it's $(8)", fakes.cudnn("8.9.7"))
    fakes.write(scratch, {"main.c": SOURCE})
    script = f"""for each; do eval "$(cudnn-matrix env --cudnn "$each")"; {BUILD} || exit; done
        echo "$CPATH $LD_LIBRARY_PATH"; pkg-config --modversion cudnn"""
    command = ["sh", "-c", script, "sh", tmp_path / "it's $(8)", stand_in]
    said = subprocess.check_output(command, text=True)
    assert said.endswith("\n9.10.2\n")
    assert "8.9.7" not in said
    assert "$(8)" not in said


def test_a_stub_links_and_the_real_library_comes_only_to_be_loaded(scratch, invoke, registry):
    stub, real = (
        fakes.shared_library(f"int which() {{ return {n}; }}", "libcurand.so.10") for n in (1, 2)
    )
    header = {f"{TARGET}/include/curand.h": "int which(void);"}
    registry.add_conda("libcurand-dev", "13", {f"{TARGET}/lib/stubs/libcurand.so": stub} | header)
    registry.add_conda("libcurand", "13", {f"{TARGET}/lib/libcurand.so.10": real})
    registry.add_cudnn("9.1.0.70")
    fakes.write(scratch, {"a.c": "#include <curand.h>\nint main(void) { return which(); }"})
    invoke("run", "--cudnn", "9.1.0", "--", "sh", "-c", "cc a.c -lcurand && ./a.out", status=1)
    assert not set(real_entries(12)) & set(Store().entries())
    invoke("run", "--cudnn", "9.1.0", "--", "./a.out", status=2)
    assert set(real_entries(12)) & set(Store().entries()) == {"libcurand-cuda12"}


def test_an_old_lock_gets_the_added_parts_by_hash(scratch, monkeypatch):
    shutil.copytree(ROOT / "tests/matrix/released/convolution/ci", scratch / "ci")
    provider, asked = Provider(Project.at(scratch)), {}
    assert libraries_entry(12) not in provider.pins
    monkeypatch.setattr(Store, "manifest", lambda _, entry: Manifest(provider.pins[entry], {}))
    monkeypatch.setattr(Store, "ensure", lambda _, entry, pins, __: asked.update({entry: pins}))
    added = [libraries_entry(12), *real_entries(12)]
    for entry in added:
        provider._addition(entry, 12)
    assert asked == {entry: read_pins(SHIPPED)[entry] for entry in added}


@pytest.mark.parametrize("how", [["--build"], ["--", "make", "-B", "CUDNN=1"]])
def test_bisect_finds_the_release_that_breaks_a_build(scratch, invoke, registry, stored, how):
    for minor in range(1, 5):
        registry.add_cudnn(f"9.{minor}.0.1")
    fakes.write(
        scratch, MAKE | {"main.c": f"{SOURCE}#if CUDNN_MINOR > 2\n#error too new\n#endif\n"}
    )
    settings = (
        'format = 1\ntest.requires = []\nbuild = { system = "make", arguments = ["CUDNN=1"] }'
    )
    fakes.write(scratch, {"ci/matrix.toml": settings} if "--build" in how else {})
    invoke("bisect", "--good", "9.1", "--bad", "9.4", *how)
    assert stored("bisect")["bisection"]["suspects"] == ["9.3.0"]
