"""`init`, and the lanes of a project that has only CMake and CTest, on a stand-in cuDNN."""

import subprocess
import sys

import fakes
import pytest
from projects import edit

from cudnn_matrix.project.config import Project
from cudnn_matrix.sdk.lock import read_lock
from cudnn_matrix.sdk.provider import Provider

CMAKE = """cmake_minimum_required(VERSION 3.25)
project(plain CXX)
find_package(CUDNN MODULE REQUIRED)
add_executable(plain plain.cc)
target_link_libraries(plain CUDNN::cudnn)
enable_testing()
include(tests.cmake)
"""
SOURCE = """#include <cudnn.h>
extern "C" int cudnnGetProperty(int, int*);
int main() { int minor; return cudnnGetProperty(1, &minor) || minor != CUDNN_MINOR; }
"""
NO_REMOTES = '{"remotes": []}'
OPENS = "add_test(NAME opens COMMAND plain)\n"


def shell_test(name, script, properties="LABELS none"):
    return (
        f"add_test(NAME {name} COMMAND sh -c [[{script}]])\n"
        f"set_tests_properties({name} PROPERTIES {properties})\n"
    )


@pytest.fixture
def plain(scratch):
    return fakes.write(scratch, {"CMakeLists.txt": CMAKE, "plain.cc": SOURCE, "tests.cmake": OPENS})


@pytest.fixture
def adopted(plain, invoke, nvcc, tmp_path):
    fakes.write(tmp_path / "an sdk", fakes.cudnn("9.10.2"))
    invoke("init")
    # As far as the machine allows.
    edit(plain / "ci/matrix.toml", 'evidence = "built"', "")
    return plain


def lane(*arguments, passes=True):
    nox = [sys.executable, "-m", "nox", "--no-venv", "-s", "build", "--", "--cudnn", "../an sdk"]
    done = subprocess.run([*nox, *arguments], capture_output=True, text=True, check=False)
    output = done.stdout + done.stderr
    assert (done.returncode == 0) == passes, output
    assert "Traceback" not in output
    return output


def test_init_pins_its_lanes_without_the_network(plain, invoke, registry):
    assert "will run CTest" in invoke("init").stdout
    provider = Provider(Project.at(plain))
    assert list(provider.lanes) == ["cudnn7", "cudnn8", "cudnn9", "cudnn-latest"]
    assert set(read_lock(plain)) == provider.lane_entries()
    assert registry.requests == []


def test_init_overwrites_nothing(plain, invoke):
    files = {
        "noxfile.py": "import nox\n",
        "ci/matrix.toml": 'format = 1\n[lanes]\na = { cudnn = "9.1.0.70", cuda = 12 }\n',
    }
    fakes.write(plain, files)
    said = invoke("init").stdout
    assert {name: (plain / name).read_text() for name in files} == files
    assert "sessions.add_lanes()" in said
    assert "sdk.lock` to pin cudnn-9.1.0.70-cuda12." in said


def test_init_needs_a_project(scratch, invoke):
    assert "has no CMakeLists.txt" in invoke("init", status=2).stderr
    assert list(scratch.iterdir()) == []


def test_ctest_gives_evidence_and_faults(adopted, tmp_path):
    def tests(*lines):
        fakes.write(adopted, {"tests.cmake": "".join(lines)})

    tests(
        OPENS,
        shell_test("idle", "true"),
        shell_test("skips", "echo no card; exit 77", "SKIP_RETURN_CODE 77"),
        shell_test("off", "false", "DISABLED ON"),
    )
    output = lane()
    assert "evidence       loaded (no GPU here)" in output
    assert "2 passed, 0 failed, 2 skipped" in output
    assert "1 skipped: no card" in output
    assert "no passing test recorded cudnn_loaded" in lane("-R", "idle", passes=False)

    tests(OPENS, shell_test("fails", "false"), "add_test(NAME absent COMMAND nowhere)\n")
    output = lane(passes=False)
    assert "2 of the tests failed" in output
    assert "no passing test" not in output

    other = fakes.write(tmp_path / "other", fakes.cudnn("9.10.1")) / "lib"
    tests(OPENS, shell_test("strays", f"LD_LIBRARY_PATH='{other}' ./plain; false"))
    assert f"{other}/libcudnn.so.9, not the lane's 9.10.2" in lane(passes=False)

    fakes.write(tmp_path / "driver", fakes.driver(90))
    tests(OPENS)
    assert "no passing test recorded cudnn_executed" in lane(passes=False)
    tests(OPENS, shell_test("runs", "seq 2000; echo cudnn_executed=9.10.2"))
    assert "evidence       executed (Fake)" in lane()


def test_the_release_test_on_ctest(adopted, invoke, stored, tmp_path):
    fakes.write(tmp_path / "driver", fakes.driver(90))
    unsteady = "echo cudnn_executed=9.10.2; exit $((${CUDNN_MATRIX_SEED:-0} % 2))"
    leaky = "add_library(leaky SHARED plain.cc)\ntarget_link_libraries(leaky CUDNN::cudnn)\n"
    settings = """format = 1
        hygiene.namespaces = ["plain"]
        release = { probe = ["{build}/plain"], flake-marker = "flake", flake-runs = 2 }"""
    tests = OPENS + leaky + shell_test("unsteady", unsteady, "LABELS flake")
    fakes.write(adopted, {"tests.cmake": tests, "ci/matrix.toml": settings})
    invoke("release-test", "--no-venv", "--cudnn", "../an sdk", status=1)
    results = stored("release-test")
    steps = {each["name"]: each for each in results["lanes"][0]["steps"]}
    assert "libleaky.so" in steps["build"]["log"]
    assert [steps[name]["status"] for name in ("build", "tests")] == ["failed", "passed"]
    assert [each["outcome"] for each in results["grid"]] == ["works"]
    (flake,) = results["flakes"]
    assert (flake["test"], flake["rates"][0]["failures"]) == ("unsteady", 1)


def test_a_project_keeps_its_own_find_module_and_conan_home(
    plain, invoke, nvcc, tmp_path, monkeypatch
):
    monkeypatch.setenv("CONAN_HOME", str(tmp_path / "conan home"))
    fakes.write(tmp_path / "an sdk", fakes.cudnn("9.10.2"))
    recipe = "from conan import ConanFile\nclass A(ConanFile):\n    name, version = 'own', '1.0'\n"
    fakes.write(tmp_path, {"own/conanfile.py": recipe, "conan home/remotes.json": NO_REMOTES})
    subprocess.run(["conan", "export", tmp_path / "own"], check=True, capture_output=True)
    module = "find_path(OWN_INCLUDE cudnn.h)\nfind_library(OWN_LIBRARY cudnn REQUIRED)\n"
    finding = 'find_package(own REQUIRED)\nlist(APPEND CMAKE_MODULE_PATH "${CMAKE_SOURCE_DIR}")\n'
    cmake = CMAKE.replace("find_package", f"{finding}find_package")
    files = {
        "CMakeLists.txt": cmake.replace("CUDNN::cudnn", "${OWN_LIBRARY}"),
        "FindCUDNN.cmake": module + "include_directories(${OWN_INCLUDE})\n",
        "conanfile.txt": "[requires]\nown/1.0\n[generators]\nCMakeDeps\nCMakeToolchain\n"
        "[layout]\ncmake_layout\n",
    }
    fakes.write(plain, files)
    invoke("init")
    assert "evidence       loaded" in lane()
