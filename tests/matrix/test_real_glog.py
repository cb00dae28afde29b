"""Each rule fails on a fault that is planted with the real glog and gflags."""

import subprocess
import zipfile

import fakes
import pytest
from trees import GLOG, PUBLIC, findings, reported

from cudnn_matrix.sdk import conda
from cudnn_matrix.sdk.store import Store
from cudnn_matrix.system.errors import CannotRunError

USES = {
    "glog": f"{GLOG}namespace mine {{ void f() {{ LOG(INFO) << 1; }} }}",
    "gflags": '#include <gflags/gflags.h>\nnamespace mine { DEFINE_bool(fast, true, ""); }',
}


@pytest.fixture(scope="session")
def prefix(tmp_path_factory):
    """Both libraries, a few hundred kilobytes from conda-forge."""
    store = Store(tmp_path_factory.mktemp("libraries"))

    def packages():
        solved = conda.resolve(["glog", "gflags"], store.repodata)
        return [each for each in solved if each.name in ("glog", "gflags")]

    try:
        return store.ensure("glog", None, packages)
    except CannotRunError as error:
        pytest.skip(f"the real glog and gflags cannot be had: {error}")


@pytest.fixture
def compiler(prefix, monkeypatch):
    monkeypatch.setenv("CXX", f"c++ -DGLOG_USE_GLOG_EXPORT -isystem '{prefix}/include'")
    return ["c++", "-DGLOG_USE_GLOG_EXPORT", f"-isystem{prefix}/include", f"-L{prefix}/lib"]


def test_glog_behind_another_headers_macro(scratch, prefix, compiler):
    files = {
        "include/name.h": "#pragma once\n#define LOGGING <glog/logging.h>\n",
        "include/a.h": '#include "name.h"\n#include LOGGING\n',
    }
    (found,) = [each for each in findings(scratch, PUBLIC | files) if "glog" in each.message]
    assert found.chain == ("include/a.h", f"{prefix}/include/glog/logging.h")


def test_a_copy_of_gflags_is_blamed_on_its_users(scratch, prefix):
    files = {f"vendor/gflags/{p.name}": p.read_bytes() for p in prefix.glob("include/gflags/*.h")}
    assert "vendor/gflags/gflags.h" in files
    (found,) = findings(scratch, files | {"a.h": '#include "vendor/gflags/gflags.h"\n'})
    assert (found.rule, found.path) == ("forbidden-include", "a.h")


def test_a_header_that_builds_only_after_glog_and_gflags(scratch, compiler):
    header = (
        "#pragma once\nDECLARE_bool(fast);\n"
        "inline void f(const int* p) { VLOG(1) << *const_cast<int*>(p); }\n"
    )
    source = f'{GLOG}#include <gflags/gflags.h>\n#include "include/a.h"\n'
    found = findings(scratch, PUBLIC | {"include/a.h": header, "a.cc": source})
    subprocess.run([*compiler, "-fsyntax-only", "a.cc"], check=True)
    assert sorted((each.rule, each.line) for each in found) == [
        ("const-cast", 3),
        ("leaked-macro", 2),
        ("leaked-macro", 3),
        ("self-contained", 2),
    ]


@pytest.mark.parametrize("name", ["LOG", "CHECK", "DEFINE_bool", "CHECK_CUDA"])
def test_the_compiler_agrees_on_which_macros_collide(scratch, compiler, name):
    header = f"#ifndef {name}\n#define {name}(x) x\n#endif\n"
    source = f'#include "include/a.h"\n{GLOG}#include <gflags/gflags.h>\n'
    found = findings(scratch, {"include/a.h": header, "a.cc": source})
    command = [*compiler, "-E", "-Wsystem-headers", "a.cc"]
    warnings = subprocess.run(command, capture_output=True, text=True, check=True).stderr
    assert len(found) == (f'"{name}" redefined' in warnings) == (name != "CHECK_CUDA")


@pytest.mark.parametrize(("library", "linked"), [("glog", True), ("gflags", True), ("glog", False)])
def test_a_wheel_that_needs_one(scratch, compiler, invoke, library, linked):
    fakes.write(scratch, {"a.cc": USES[library]})
    link = [f"-l{library}"] if linked else []
    subprocess.run([*compiler, "-shared", "-fPIC", "a.cc", "-o", "liba.so", *link], check=True)
    with zipfile.ZipFile("a.whl", "w") as wheel:
        wheel.write("liba.so", "mine/liba.so")
    (found,) = reported(invoke("hygiene", "a.whl", "--format", "json", status=1))
    assert (found["rule"], found["path"]) == ("leaked-dependency", "mine/liba.so")
    assert f"links {library}" in found["message"]


def test_an_installed_package_that_passes_glog_on(scratch, prefix, tmp_path):
    lists = """cmake_minimum_required(VERSION 3.25)
        project(mine CXX)
        find_package(glog REQUIRED)
        add_library(mine INTERFACE)
        target_link_libraries(mine INTERFACE glog::glog)
        install(TARGETS mine EXPORT mine)
        install(EXPORT mine FILE mineConfig.cmake DESTINATION lib/cmake/mine)"""
    source, build = fakes.write(tmp_path / "source", {"CMakeLists.txt": lists}), tmp_path / "build"
    subprocess.run(
        ["cmake", "-S", source, "-B", build, f"-DCMAKE_PREFIX_PATH={prefix}"], check=True
    )
    subprocess.run(["cmake", "--install", build, "--prefix", scratch], check=True)
    (found,) = findings(scratch, {})
    assert (found.rule, found.path) == ("leaked-dependency", "lib/cmake/mine/mineConfig.cmake")
