"""cmake/FindCUDNN.cmake, and the tool's own reading of a folder, on every layout."""

import subprocess
import sys
import sysconfig
from pathlib import Path

import fakes
import pytest

from cudnn_matrix.sdk import cudnn
from cudnn_matrix.sdk.model import dotted
from cudnn_matrix.system.errors import CannotRunError

MODULES = Path(__file__).resolve().parents[2] / "cmake"
ARCH = sysconfig.get_config_var("MULTIARCH")

CONSUMER = """
cmake_minimum_required(VERSION 3.19)
project(consumer CXX)
find_package(CUDNN ${WANTED} MODULE REQUIRED)
find_package(CUDNN MODULE REQUIRED)
add_executable(consumer main.cc)
target_link_libraries(consumer CUDNN::cudnn)
file(WRITE "${CMAKE_BINARY_DIR}/version" "${CUDNN_VERSION}")
"""
MAIN = """
#include <cudnn.h>
extern "C" int cudnnGetProperty(int, int*);
int main() { int minor; return cudnnGetProperty(1, &minor) || minor != CUDNN_MINOR; }
"""


def layout(name):
    multiarch = f"include/{ARCH}"
    return {
        "7": lambda: ("7.6.5", {
            "include/cudnn.h": fakes.macros("7.6.5"),
            "lib64/libcudnn.so.7": fakes.library("7.6.5"),
        }),
        "8": lambda: ("8.9.7", fakes.cudnn("8.9.7")),
        "archive": lambda: ("8.0.5", fakes.cudnn("8.0.5", "cuda/")),
        "site-packages": lambda: ("9.10.2", fakes.cudnn("9.10.2", "nvidia/cudnn/")),
        "toolkit": lambda: ("9.1.0", fakes.cudnn("9.1.0", "targets/x86_64-linux/")),
        "multiarch": lambda: ("8.9.7", {
            f"{multiarch}/cudnn_v8.h": '#include "cudnn_version.h"\n',
            f"{multiarch}/cudnn_version_v8.h": fakes.macros("8.9.7"),
            f"lib/{ARCH}/libcudnn.so.8": fakes.library("8.9.7"),
        }),
        "multiarch 7": lambda: ("7.6.5", {
            f"{multiarch}/cudnn_v7.h": fakes.macros("7.6.5"),
            f"lib/{ARCH}/libcudnn.so.7": fakes.library("7.6.5"),
        }),
        "BOM and CRLF": lambda: ("9.1.0", fakes.cudnn("9.1.0") | {
            "include/cudnn_version.h": "\ufeff" + fakes.macros("9.1.0").replace("\n", "\r\n"),
        }),
    }[name]()  # fmt: skip


@pytest.fixture
def find(scratch):
    """Configures a consumer. Returns the version found, or else CMake's complaint on one line."""
    fakes.write(scratch, {"CMakeLists.txt": CONSUMER, "main.cc": MAIN})

    def configure(**defines):
        options = [f"-D{name}={value}" for name, value in defines.items()]
        options.append(f"-DCMAKE_MODULE_PATH={MODULES}")
        command = ["cmake", "-GNinja", "-Bbuild", *options]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        if done.returncode:
            return " ".join(done.stderr.split())
        assert "FindCUDNN" not in done.stderr, "the module gave a warning"
        return (scratch / "build/version").read_text()

    return configure


@pytest.mark.parametrize(
    "name",
    ["7", "8", "archive", "site-packages", "toolkit", "multiarch", "multiarch 7", "BOM and CRLF"],
)
def test_layout(find, tmp_path, name):
    version, files = layout(name)
    root = fakes.write(tmp_path / "an sdk", files)
    assert dotted(cudnn.in_folder(root).version) == version
    assert find(CUDNN_ROOT=root) == version
    subprocess.run(["cmake", "--build", "build"], check=True)
    assert subprocess.run(["build/consumer"], check=False).returncode == 0


def test_no_version_macros_names_the_files_read(find, tmp_path):
    root = fakes.write(tmp_path / "sdk", fakes.cudnn("9.1.0") | {"include/cudnn_version.h": ""})
    read = f"{root}/include/cudnn_version.h, {root}/include/cudnn.h"
    assert f"No cuDNN version macros are in {read}" in find(CUDNN_ROOT=root)
    with pytest.raises(CannotRunError, match=read):
        cudnn.in_folder(root)


@pytest.mark.parametrize(
    ("file", "version"),
    [("libcudnn.so.8", "8.9.7"), ("libcudnn.so.9.2.0", "9.2.0"), ("libcudnn.so.9", "9.10.0")],
)
def test_headers_and_library_of_different_releases(find, tmp_path, file, version):
    files = {"include/cudnn.h": fakes.macros("9.1.0"), f"lib/{file}": fakes.library(version)}
    root = fakes.write(tmp_path / "sdk", files)
    assert f"is of cuDNN 9.1.0, but {root}/lib/{file} is of {version}" in find(CUDNN_ROOT=root)


def test_versions_compare_as_numbers(find, tmp_path):
    root = fakes.write(tmp_path / "sdk", fakes.cudnn("9.10.2"))
    assert find(CUDNN_ROOT=root, WANTED="9.9") == "9.10.2"
    assert find(CUDNN_ROOT=root, WANTED="8.9...<10") == "9.10.2"
    assert "unsuitable version" in find(CUDNN_ROOT=root, WANTED="8.9...<9.10")


def test_a_named_root_is_never_passed_over(find, tmp_path, monkeypatch):
    new = fakes.write(tmp_path / "new", fakes.cudnn("9.1.0"))
    old = fakes.write(tmp_path / "old", fakes.cudnn("8.9.7"))
    bare = fakes.write(tmp_path / "bare", {"include/cudnn.h": fakes.macros("9.1.0")})
    assert find(CMAKE_PREFIX_PATH=f"{old};{new}", WANTED="9") == "9.1.0"
    assert "unsuitable version" in find(CUDNN_ROOT=old)
    assert "has no libcudnn.so" in find(CUDNN_ROOT=bare)
    assert f"CUDNN_ROOT is {tmp_path}/typo" in find(CUDNN_ROOT=tmp_path / "typo")
    monkeypatch.setenv("CUDNN_ROOT", str(old))
    assert find(CUDNN_ROOT="", CMAKE_PREFIX_PATH=new, WANTED="") == "8.9.7"


def test_an_installed_wheel_is_found(find, tmp_path, monkeypatch):
    site = fakes.write(tmp_path / "site", fakes.cudnn("9.19.0", "nvidia/cudnn/"))
    (site / "nvidia/cu13/lib").mkdir(parents=True)
    monkeypatch.setenv("PYTHONPATH", str(site))
    assert find(Python_EXECUTABLE=sys.executable) == "9.19.0"
    found = cudnn.in_python()
    assert (found.version, found.cuda_major()) == ((9, 19, 0), 12)
    assert found.sibling_lib_dirs() == [site / "nvidia/cu13/lib"]
