"""What `init` makes of a project's files."""

import fakes
import pytest

from cudnn_matrix.adopt.init import adopt
from cudnn_matrix.project.config import Project

CMAKE = "cmake_minimum_required(VERSION 3.20)\nproject(a)\nfind_package(CUDNN)\n"


def settings(root, files):
    list(adopt(fakes.write(root, files)))
    return Project.at(root).matrix


@pytest.mark.parametrize(
    ("files", "system", "source"),
    [
        ({"CMakeLists.txt": "", "setup.py": "", "Makefile": ""}, "cmake", "."),
        ({"setup.py": "", 'a "b"/CMakeLists.txt': CMAKE}, "cmake", 'a "b"'),
        ({"setup.py": "", "examples/CMakeLists.txt": CMAKE, "Makefile": "docs:"}, "python", "."),
        ({"setup.py": "", "Makefile": "LIBS = -lcudnn"}, "make", "."),
        ({"meson.build": ""}, "meson", "."),
        (
            {"meson.build": "", "pyproject.toml": "build-system.build-backend = 'mesonpy'"},
            "python",
            ".",
        ),
        ({"pyproject.toml": "[tool.ruff]", "src/Makefile": ""}, "make", "src"),
        ({"pyproject.toml": "\ufeff[project]\r\n"}, "python", "."),
    ],
)
def test_the_kind(scratch, files, system, source):
    build = settings(scratch, files).build
    assert (build.system, build.source) == (system, source)


@pytest.mark.parametrize("ending", ["\n", "\r\n"])
def test_a_makefiles_switches_paths_and_gpus(scratch, ending):
    text = """\ufeffARCH= -gencode arch=compute_30,code=sm_30 \\
      -gencode arch=compute_35,code=sm_35
NVCC ?= /usr/local/cuda-10.2/bin/nvcc # or /opt/cuda
ifeq ($(USE_CUDNN), 1)
ifeq ($(CUDNN_HALF), 1)
ifeq ($(GPU),0)
test: all
"""
    matrix = settings(scratch, {"Makefile": text.replace("\n", ending)})
    defines = {"USE_CUDNN": "1", "ARCH": "-arch=sm_{arch}", "NVCC": "{cuda}/bin/nvcc"}
    assert matrix.build.cuda_defines == defines
    assert matrix.build.redirect == ("/usr/local/cuda-10.2",)
    assert matrix.test.commands == (("make", "test"),)


def test_cmakes_options_that_are_off(scratch):
    options = 'option(WITH_CUDA "a (b)")\nOPTION(X_USE_CUDNN ${HELP} OFF)\noption(USE_GPU "" ON)\n'
    others = 'option(CUDNN_STATIC "" OFF)\nfind_path(A a.h PATHS /usr/local/cuda)\n'
    build = settings(scratch, {"CMakeLists.txt": CMAKE + options + others}).build
    assert build.cuda_defines == {"WITH_CUDA": "ON", "X_USE_CUDNN": "ON"}
    assert (build.requires, build.redirect) == ((), ())


@pytest.mark.parametrize(
    ("back_end", "file", "option", "value"),
    [
        ("mesonpy", "meson.options", "option('with_cudnn', type: 'boolean', value: false)", "true"),
        ("scikit_build_core.build", "CMakeLists.txt", 'option(with_cudnn "" OFF)', "ON"),
    ],
)
def test_the_switches_beneath_a_python_back_end(scratch, back_end, file, option, value):
    files = {"pyproject.toml": f"build-system.build-backend = '{back_end}'", file: option}
    assert settings(scratch, files).build.cuda_defines == {"with_cudnn": value}


def test_what_the_build_links_today_is_not_forbidden(scratch):
    assert settings(scratch, {"Makefile": "LIBS = -lglog"}).hygiene.forbidden == ("gflags",)


def test_a_packages_tests(scratch):
    files = ("setup.py", "a/tests/deep/test_b.py", "test/test_c.py", "d_test.py")
    assert settings(scratch, dict.fromkeys(files, "")).test.paths == (
        "a/tests",
        "d_test.py",
        "test",
    )
