import json

import fakes
import pytest

from cudnn_matrix.checks.hygiene import check_hygiene
from cudnn_matrix.config import Project
from cudnn_matrix.errors import CannotRunError
from cudnn_matrix.sdk import conda
from cudnn_matrix.sdk.store import Store

GLOG = "#include <glog/logging.h>\n"
PUBLIC = {"ci/matrix.toml": 'format = 1\n[hygiene]\npublic = ["include"]\n'}


def findings(root, files):
    return check_hygiene(Project.at(fakes.write(root, files))).findings


@pytest.fixture(scope="session")
def real_headers(tmp_path_factory):
    """The include folder of the real glog and gflags, a few hundred kilobytes from conda-forge."""
    store = Store(tmp_path_factory.mktemp("libraries"))

    def packages():
        solved = conda.resolve(["glog", "gflags"], store.repodata)
        return [each for each in solved if each.name in ("glog", "gflags")]

    try:
        return store.ensure("glog", None, packages) / "include"
    except CannotRunError as error:
        pytest.skip(f"the real glog and gflags cannot be had: {error}")


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (GLOG, 1),
        ('\ufeff// a\r\n  #  include "glog/logging.h"\r\n', 2),
        (b"// caf\xe9\n" + GLOG.encode(), 2),
        ("#define A \\\n 1\n#include \\\n <glog/logging.h>\n", 3),
        ("/* a\nb */ #include /* c */ <glog/logging.h>\n", 2),
        (f"#ifdef NEVER\n{GLOG}#endif\n", 2),
        (f"#if 0\n#if A\n#endif\n#else\n{GLOG}#endif\n", 5),
        (f"auto s = \"/*\"; int n = 1'000; char c = '\"';\n{GLOG}// */\n", 2),
    ],
)
def test_an_include_counts(scratch, text, line):
    (found,) = findings(scratch, {"a.h": text})
    assert (found.path, found.line, found.chain) == ("a.h", line, ("a.h", "glog/logging.h"))


@pytest.mark.parametrize(
    "files",
    [
        {"a.h": f"// {GLOG}/*\n{GLOG}*/\n// \\\n{GLOG}"},
        {"a.h": f'auto s = R"x(\n{GLOG})x";\n'},
        {"a.h": f"#if 0\n#ifdef A\n#else\n{GLOG}#endif\n#endif\n#if 1\n#else\n{GLOG}#endif\n"},
        {"a.h": '#include "catalog/glog_like.h"\n#include "glog.h"\n', "glog.h": ""},
        {"a.cc": GLOG},
        {"out/CMakeCache.txt": "", "out/a.h": GLOG, ".venv/a.h": GLOG},
    ],
)
def test_what_does_not_count(scratch, files):
    assert findings(scratch, files) == []


def test_each_header_gets_its_shortest_chain_despite_a_cycle(scratch):
    (scratch / "loop").symlink_to(scratch)
    files = {
        "src/a.h": '#include "long.h"\n#include "util/b.h"\n',
        "src/long.h": '#include "a.h"\n',
        "other/util/b.h": "#include <gflags/gflags.h>\n",
    }
    assert {each.path: each.chain[1:] for each in findings(scratch, files)} == {
        "other/util/b.h": ("gflags/gflags.h",),
        "src/a.h": ("other/util/b.h", "gflags/gflags.h"),
        "src/long.h": ("src/a.h", "other/util/b.h", "gflags/gflags.h"),
    }


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("#pragma once\nstd::string name();\n", "include/a.h:2"),
        ("struct Unguarded {};\n", "redefinition"),
        ('#pragma once\n#include "private.h"\n', "private.h"),
    ],
)
def test_a_public_header_must_compile_alone(scratch, text, cause):
    (found,) = findings(scratch, PUBLIC | {"include/a.h": text, "src/private.h": ""})
    assert found.rule == "self-contained"
    assert cause in found.message


def test_cuda_is_refused_even_where_the_compiler_finds_it(scratch, tmp_path, monkeypatch):
    system = fakes.write(tmp_path / "system", {"cudnn.h": ""})
    monkeypatch.setenv("CXX", f"c++ -isystem '{system}'")
    files = {"include/a.h": '\n#include "b.inl"\n', "include/b.inl": "#include <cudnn.h>\n"}
    (found,) = findings(scratch, PUBLIC | files)
    assert (found.line, found.chain) == (2, ("include/a.h", "include/b.inl", f"{system}/cudnn.h"))


def test_real_glog_behind_a_macro(scratch, real_headers, monkeypatch):
    monkeypatch.setenv("CXX", f"c++ -DGLOG_USE_GLOG_EXPORT -isystem '{real_headers}'")
    files = {"include/a.h": "#define LOGGING <glog/logging.h>\n#include LOGGING\n"}
    (found,) = findings(scratch, PUBLIC | files)
    assert found.chain == ("include/a.h", f"{real_headers}/glog/logging.h")


def test_a_copy_of_the_real_gflags_is_blamed_on_its_users(scratch, real_headers):
    files = {f"vendor/gflags/{p.name}": p.read_bytes() for p in real_headers.glob("gflags/*.h")}
    assert "vendor/gflags/gflags.h" in files
    (found,) = findings(scratch, files | {"a.h": '#include "vendor/gflags/gflags.h"\n'})
    assert found.path == "a.h"


def test_the_task_prints_the_chain(scratch, invoke):
    fakes.write(scratch, {"a.h": '#include "b.h"\n', "b.h": ""})
    assert "2 headers read" in invoke("hygiene", scratch).stdout
    fakes.write(scratch, {"b.h": GLOG})
    assert "a.h -> b.h -> glog/logging.h" in invoke("hygiene", ".", status=1).stdout
    first, _ = json.loads(invoke("hygiene", ".", "--format", "json", status=1).stdout)["findings"]
    assert (first["rule"], first["path"], first["line"]) == ("forbidden-include", "a.h", 1)
    assert first["chain"] == ["a.h", "b.h", "glog/logging.h"]
