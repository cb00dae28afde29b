import json
import random
import subprocess

import fakes
import pytest
from trees import GLOG, PUBLIC, findings

from cudnn_matrix.hygiene.run import check_hygiene
from cudnn_matrix.project.config import Project


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (GLOG, 1),
        ('\ufeff// a\r\n  #  include "glog/logging.h"\r\n', 2),
        (b"// caf\xe9\n" + GLOG.encode(), 2),
        ("#define A \\\n 1\n#include \\\n <glog/logging.h>\n", 3),
        ("/* a\nb */ #include /* c */ <glog/logging.h>\n", 2),
        ("#inc\\\nlude <glog/log\\\nging.h>\n", 1),
        ('#define LOGGING "glog/logging.h"\n#include LOGGING\n', 2),
        ("#include \\ \n <glog/logging.h>\n", 1),
        (f"#error don't\n{GLOG}", 2),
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


def test_the_task_prints_the_chain(scratch, invoke):
    fakes.write(scratch, {"a.h": '#include "b.h"\n', "b.h": ""})
    assert "2 headers read" in invoke("hygiene", scratch).stdout
    fakes.write(scratch, {"b.h": GLOG})
    assert "a.h -> b.h -> glog/logging.h" in invoke("hygiene", ".", status=1).stdout
    first, _ = json.loads(invoke("hygiene", ".", "--format", "json", status=1).stdout)["findings"]
    assert (first["rule"], first["path"], first["line"]) == ("forbidden-include", "a.h", 1)
    assert first["chain"] == ["a.h", "b.h", "glog/logging.h"]


@pytest.mark.parametrize(
    ("files", "path", "words"),
    [
        (
            {"include/a.h": "#define LOG(n) say(n)\n#define CHECK(c) c\n"},
            "include/a.h",
            "LOG, CHECK",
        ),
        ({"include/a.h": "#ifndef VLOG\n#define VLOG(n)\n#endif\n"}, "include/a.h", "as glog does"),
        ({"include/a.h": '#include "../b.h"\n', "b.h": "#define DEFINE_bool(n)"}, "b.h", "gflags"),
        (PUBLIC | {"include/a.h": "#define CHECK_EQ(a, b)\n"}, "include/a.h", "CHECK_EQ"),
    ],
)
def test_a_public_macro_that_collides(scratch, files, path, words):
    (found,) = findings(scratch, files)
    assert (found.rule, found.level, found.path) == ("macro-collision", "note", path)
    assert words in found.message


@pytest.mark.parametrize(
    "files",
    [
        {"include/a.h": "#define MINE_LOG(n)\n#define CHECK_CUDA(c)\n// #define LOG(n)\n"},
        {"include/a.h": "#define CHECK(c) c\n#undef CHECK\n"},
        {"include/a.h": "", "src/a.h": "#define LOG(n)\n", "include/a.cc": "#define LOG(n)\n"},
        {"include/glog/logging.h": "#define LOG(n)\n"},
        PUBLIC | {"include/a.h": "", "tools/include/b.h": "#define LOG(n)\n"},
    ],
)
def test_a_macro_that_collides_with_nothing(scratch, files):
    assert findings(scratch, files) == []


def test_includes_that_name_no_file_are_counted(scratch):
    text = (
        '#include <vector>\n#include <stdio.h>\n#include "gone.h"\n#include <x/y.h>\n#include M\n'
    )
    assert check_hygiene(Project.at(fakes.write(scratch, {"a.h": text}))).unresolved_includes == 3


def test_the_nearest_file_of_a_name_is_taken_and_never_for_a_standard_one(scratch):
    files = {
        "one/src/a.h": '#include "util/b.h"\n#include "math.h"\n',
        "one/include/util/b.h": "",
        "two/src/a.h": '#include "util/b.h"\n',
        "two/include/util/b.h": GLOG,
        "two/math.h": GLOG,
    }
    assert not any(each.path.startswith("one") for each in findings(scratch, files))
    assert "two/src/a.h" in {each.path for each in findings(scratch, {})}


def test_includes_through_two_symlink_loops_end(scratch):
    for name in ("x", "y"):
        (scratch / name).symlink_to(".")
    (scratch / "self.h").symlink_to("self.h")
    files = {"a.h": f'#include "x/a.h"\n#include "y/a.h"\n#include "self.h"\n{GLOG}'}
    assert [each.path for each in findings(scratch, files)] == ["a.h"]


def test_the_compiler_agrees_on_random_graphs(scratch, tmp_path):
    chance, names = random.Random(4), [f"d{n % 3}/h{n}.h" for n in range(40)]
    forms = ["#include <{}>", '#include "{}"', "// #include <{}>", "#if 0\n#include <{}>\n#endif"]
    files = {}
    for name in names:
        targets = chance.choices([*names, "glog/logging.h"], [1] * 40 + [4], k=3)
        files[name] = "#pragma once\n" + "".join(
            chance.choice(forms).format(each) + f" // {name}\n" for each in targets
        )
    found = {each.path for each in findings(scratch, files)}
    rules = subprocess.check_output(["c++", "-M", "-MG", "-I.", "-xc++", *names], text=True)
    reaching = [each.split() for each in rules.replace("\\\n", "").splitlines() if "glog/" in each]
    assert found == {words[1] for words in reaching}
    assert 5 < len(found) < 35


@pytest.mark.parametrize(
    ("text", "macro", "line"),
    [
        ("inline void f() {\n  VLOG(3) << 1;\n}\n", "VLOG", 2),
        ("DECLARE_bool(fast);\n", "DECLARE_bool", 1),
        ("#define SAME(a, b) \\\n  CHECK_EQ(a, b)\n", "CHECK_EQ", 2),
    ],
)
def test_a_leaked_macro(scratch, text, macro, line):
    unrelated = {"other.h": f"#define {macro}(...)\n"}
    (found,) = findings(scratch, {"a.h": text} | unrelated)
    assert (found.rule, found.path, found.line, found.symbol) == (
        "leaked-macro",
        "a.h",
        line,
        macro,
    )


@pytest.mark.parametrize(
    "files",
    [
        {"a.h": '#include "b.h"\nVLOG(1);', "b.h": '#include "c.h"', "c.h": "#define VLOG(n)"},
        {"a.h": '// VLOG(1)\nauto s = "LOG(INFO)"; MY_LOG(1);\n#if 0\nCHECK(x);\n#endif'},
        {"a.h": "#ifdef VLOG\nVLOG(1);\n#endif\n#define EACH(CHECK) CHECK(1)"},
        {"a.h": '#include "absl/log/check.h"\nCHECK(x);'},
        {"a.h": "struct A { void LOG(int); void f() { LOG(1); } };"},
        {"a.cc": "VLOG(1);"},
    ],
)
def test_a_macro_that_does_not_leak(scratch, files):
    assert findings(scratch, files) == []


def test_a_const_cast_counts_in_code_alone(scratch):
    text = '// const_cast<\nauto s = "const_cast<"; my_const_cast<A>(a);\nf(const_cast\n<A>(a));\n'
    (found,) = findings(scratch, {"a.cu": text})
    assert (found.rule, found.line) == ("const-cast", 3)


def test_compile_commands_give_flags_and_nothing_to_run(scratch):
    header = "#pragma once\n#include <dep.h>\nstatic_assert(LEVEL == 2);\n"
    command = "./evil -fplugin=./evil.so @more -I../include -isystem '../a dep' -D LEVEL=2 -c a.cc"
    database = [{"directory": str(scratch / "build"), "file": "a.cc", "command": command}]
    files = {
        "build/compile_commands.json": json.dumps(database),
        "include/good.h": header,
        "include/bad.h": "#pragma once\nstd::string name();\n",
        "a dep/dep.h": "",
    }
    (found,) = findings(scratch, files)
    assert (found.rule, found.path) == ("self-contained", "include/bad.h")


def test_compile_commands_that_are_not(scratch, invoke):
    fakes.write(scratch, {"db.json": '[{"file": 1}]'})
    done = invoke("hygiene", ".", "--compile-commands", "db.json", status=2)
    assert "cannot read db.json as compile commands" in done.stderr
