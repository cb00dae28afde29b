"""Projects of each kind go through `init` and a lane, on a stand-in cuDNN."""

import json
import subprocess

import fakes
import pytest
from projects import MAKE, MESON, SOURCE, edit, lane, own_files

from cudnn_matrix.project.config import CONFIG
from cudnn_matrix.scan.history import history

pytestmark = pytest.mark.usefixtures("stand_in")

BY_HAND = """format = 1
[build]
commands = [["cc", "main.c", "-o", "{build}/a b", "-lcudnn"]]
[test]
"""
BACK_END = """import zipfile
def build_wheel(folder, config_settings=None, metadata_directory=None):
    open("left behind", "w").close()
    with zipfile.ZipFile(f"{folder}/pure-1-py3-none-any.whl", "w") as wheel:
        wheel.write("pure/__init__.py")
        info = "Metadata-Version: 2.1\\nName: pure\\nVersion: 1\\nRequires-Dist: engine\\n"
        wheel.writestr("pure-1.dist-info/METADATA", info + "Requires-Dist: absent; extra == 'a'\\n")
        wheel.writestr("pure-1.dist-info/WHEEL", "Wheel-Version: 1.0\\nRoot-Is-Purelib: true\\n")
        wheel.writestr("pure-1.dist-info/RECORD", "")
    return "pure-1-py3-none-any.whl"
"""
PURE = {
    "pyproject.toml": '[build-system]\nrequires = []\nbuild-backend = "own"\nbackend-path = ["."]',
    "own.py": BACK_END,
    "pure/__init__.py": "import engine",
}


def test_make_builds_in_a_copy_and_again_what_the_user_had_built(scratch, invoke):
    fakes.write(scratch, MAKE)
    subprocess.run(["make"], check=True, capture_output=True)
    assert 'Guessed CUDNN = "1"' in invoke("init").stdout
    before = own_files(scratch)
    output = lane()
    assert "evidence       loaded" in output
    assert "1 passed, 0 failed" in output
    assert own_files(scratch) == before


def test_meson_reaches_loaded(scratch, invoke):
    fakes.write(scratch, MESON)
    invoke("init")
    assert "evidence       loaded" in lane()
    edit(scratch / "main.c", "!=", "==")
    assert "1 of the tests failed" in lane(passes=False)


def test_cmake_in_a_subfolder_that_writes_among_its_sources(scratch, invoke):
    cmake = """cmake_minimum_required(VERSION 2.8.12)
        project(old C)
        option(USE_CUDNN "Use it" OFF)
        file(WRITE "${CMAKE_SOURCE_DIR}/made.h" "")
        if(USE_CUDNN)
          find_library(FOUND cudnn)
          add_library(old STATIC main.c)
        endif()"""
    fakes.write(scratch, {"setup.py": "", "cpp/CMakeLists.txt": cmake, "cpp/main.c": SOURCE})
    assert 'requires = ["cmake<4"]' in invoke("init").stdout
    before = own_files(scratch)
    assert "no test can run here, so the lane ends at 'built'" in lane()
    assert own_files(scratch) == before
    edit(scratch / CONFIG, 'USE_CUDNN = "ON"', "")
    assert "went on without cuDNN" in lane(passes=False)


def test_commands_and_the_evidence_that_the_settings_ask_for(scratch, invoke, stored):
    def tests(settings):
        fakes.write(scratch, {"main.c": SOURCE, str(CONFIG): BY_HAND + settings})

    def shell(script):
        return f"commands = {json.dumps([['sh', '-c', script]])}\n"

    gentle, no_gpu = 'evidence = "built"\n', shell("echo no CUDA-capable device; exit 3")
    tests("")
    invoke("init")
    assert "no test passed" in lane(passes=False)
    tests('evidence = "loaded"')
    assert "evidence must reach 'loaded'" in lane(passes=False)
    tests('commands = [["./a b"], ["sh", "-c", "echo no card; exit 77"]]')
    assert "1 skipped: no card" in lane()
    tests(gentle + no_gpu)
    assert "1 skipped: failed for want of a GPU" in lane()
    tests('evidence = "loaded"\n' + no_gpu.replace("[[", '[["./a b"], ['))
    assert "evidence       loaded" in lane()
    tests(no_gpu)
    assert "1 of the tests failed" in lane(passes=False)
    tests(gentle + 'commands = [["./absent"], ["false"]]')
    assert "2 of the tests failed" in lane(passes=False)
    tests(gentle)
    invoke("release-test", "--no-venv", "--cudnn", "../an sdk")
    assert stored("release-test")["lanes"][0]["evidence"] == "built"


def test_a_failed_build_shows_its_first_errors_and_the_successors(
    scratch, invoke, stand_in, stored
):
    gone, successor = (
        "cudnnGetConvolutionForwardAlgorithm",
        "cudnnGetConvolutionForwardAlgorithm_v7",
    )
    assert gone in history()
    edit(
        stand_in / "include/cudnn.h",
        "\n",
        f"\nint {successor}(void), cudnnGetProperty(int, int*);\n",
    )
    noise = "\t$(CC) -c main.c || { seq 500; false; }\nelse"
    files = {
        "main.c": f"{SOURCE}void* p = {gone};\n",
        "Makefile": f"ifdef PATH\nall:\n{noise}\nendif\n",
    }
    fakes.write(scratch, files)
    invoke("init")
    done = invoke("release-test", "--no-venv", "--cudnn", "../an sdk", status=1)
    assert f"{gone}: the last release that had it is 7.6.5; use {successor}" in done.stdout
    step = stored("release-test")["lanes"][0]["steps"][0]
    assert step["detail"] == f"the build failed: this cuDNN lacks {gone}"
    assert "main.c:4:11: error" in step["log"]
    assert f"had it is 7.6.5; use {successor}" in step["log"]
    assert "499" not in step["log"]


def test_only_new_findings_of_hygiene_fail_and_the_build_runs_anyway(scratch, invoke):
    cast = "int* p = const_cast<int*>(q);\n"
    fakes.write(scratch, MAKE | {"old.cc": cast})
    invoke("init")
    fakes.write(scratch, {"old.cc": f"\n\n{cast}"})
    assert "1 known from ci/hygiene-baseline.json" in invoke("hygiene", ".").stdout
    fakes.write(scratch, {"old.cc": cast * 2})
    output = lane(passes=False)
    assert "old.cc:2: error" in output
    assert "hygiene failed" in output
    assert "evidence       loaded" in output
    edit(scratch / "ci/hygiene-baseline.json", '"format": 1', '"format": 2')
    assert "cannot read" in invoke("hygiene", ".", status=2).stderr


def test_pytest_gets_the_installed_package_and_its_own_data(scratch, invoke):
    test = "import pure\ndef test():\n    assert '/env/' in pure.__file__ and open('tests/data')\n"
    files = {
        "pure/__init__.py": "",
        "tests/__init__.py": "",
        "tests/data": "",
        "tests/test_a.py": test,
    }
    fakes.write(scratch, PURE | files)
    invoke("init")
    output = lane()
    assert "1 passed, 0 failed" in output
    assert "cuDNN loaded   none" in output


def test_a_back_end_gets_what_it_asks_for(scratch, invoke, registry):
    registry.add_wheel("engine", "1", {"engine/__init__.py": ""}, [])
    asks = "def get_requires_for_build_wheel(config_settings=None): return ['engine']\n"
    back_end = asks + BACK_END.replace("    open(", "    import engine; open(", 1)
    fakes.write(scratch, PURE | {"own.py": back_end})
    invoke("init")
    assert "1 passed, 0 failed" in lane(isolated=True)


@pytest.mark.parametrize(
    ("library", "brought", "passes", "said"),
    [
        (
            "nvidia/cudnn/lib/libcudnn.so.9",
            "9.1.0",
            True,
            "takes the place of nvidia_cudnn_cu12-9.1",
        ),
        ("nvidia/cudnn/lib/libcudnn.so.8", "8.9.2", False, "was built for cuDNN 8"),
        ("engine.libs/libcudnn-1a2b.so.9", None, False, "engine opens a cuDNN of its own"),
    ],
)
def test_a_pure_package_gets_the_lanes_cudnn_or_the_reason(
    scratch, invoke, registry, library, brought, passes, said
):
    opening = f"import ctypes, os; ctypes.CDLL(os.path.dirname(__file__) + '/../{library}')"
    own = {} if brought else {library: fakes.library("9.1.0")}
    requires = ["nvidia-cudnn-cu12"] if brought else []
    registry.add_wheel("engine", "1", {"engine/__init__.py": opening} | own, requires)
    if brought:
        registry.add_cudnn(brought)
    fakes.write(scratch, PURE)
    invoke("init")
    output = lane(passes=passes, isolated=True)
    assert said in output
    assert ("cuDNN loaded   9.10.2" in output) == passes
    assert not (scratch / "left behind").exists()
