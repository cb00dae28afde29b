"""Headers and libraries that a release lacks, wherever they are named."""

import pytest
from trees import brief

OLD, NEW = "#include <cudnn_ops_infer.h>\n", "#include <cudnn_ops.h>\n"
FIND = "find_library(L cudnn_cnn_infer)\n"
LOAD = 'CDLL("libcudnn_ops_infer.so.8")\n'


@pytest.mark.parametrize(
    ("name", "text", "line", "advice"),
    [
        ("a.cc", OLD, 1, "had it is 8.9.7; use cudnn_ops.h"),
        ("a.h", f"#ifndef A\n#define A\n#include <cudnn.h>\n{OLD}#endif", 4, "use cudnn_ops.h"),
        (
            "a.cu",
            '\ufeff#ifdef GPU\r\n#include "cudnn_adv_train.h"\r\n#endif',
            2,
            "use cudnn_adv.h",
        ),
        ("a.cc", "#include <cudnn_v8.h>", 1, "use cudnn.h"),
        ("a.cc", '/* a\n */ dlopen("libcudnn.so.8", 1);', 2, "use libcudnn.so.9"),
        ("a.cc", '#pragma comment(lib, "cudnn_cnn_train.lib")', 1, "use cudnn_cnn"),
        ("a.py", f"import a\n{LOAD}", 2, "use libcudnn_ops.so.9"),
        ("a.py", r'load(r"C:\Program Files\bin\cudnn64_8.dll")', 1, "use cudnn64_9.dll"),
        ("a.py", 'load("cudnn64_8.dll" if windows else "libcudnn.so")', 1, "use cudnn64_9.dll"),
        ("a.py", f'source = """\n{OLD}"""', 2, "use cudnn_ops.h"),
        ("a.py", 'for part in ["ops_infer"]:\n  load(f"libcudnn_{part}.so")', 1, "use cudnn_ops"),
        ("setup.py", 'Extension(libraries=[\n"cudnn", "cudnn_adv_infer"])', 2, "use cudnn_adv"),
        ("CMakeLists.txt", FIND, 1, "had it is 8.9.7; use cudnn_cnn"),
        ("a.cmake", f"if(cuDNN_VERSION_MAJOR GREATER_EQUAL 8)\n{FIND}endif()", 2, "use cudnn_cnn"),
        (
            "a.cmake",
            'macro(f p)\nfind_library(L cudnn${p})\nendmacro()\nf("_cnn_infer")',
            4,
            "_cnn",
        ),
        ("a.cmake", "set(LIBS libcudnn_ops_train_static.a)", 1, "use cudnn_ops"),
        ("Makefile", "LDFLAGS += -lcudnn \\\n -lcudnn_ops_infer", 2, "use cudnn_ops"),
        ("meson.build", "cc.find_library('cudnn_ops_infer')", 1, "use cudnn_ops"),
        ("BUILD", 'cc_library(hdrs = ["include/cudnn_cnn_infer.h"])', 1, "use cudnn_cnn.h"),
        ("configure.ac", "AC_CHECK_LIB([cudnn_ops_infer], [f])", 1, "use cudnn_ops"),
        ("Dockerfile", "COPY --from=a /lib/libcudnn_ops_infer.so.${V} /lib", 1, "libcudnn_ops.so"),
        ("a.sh", "ln -s libcudnn.so.8 libcudnn.so", 1, "use libcudnn.so.9"),
        ("a.bat", "copy bin\\cudnn_ops_infer64_8.dll out", 1, "use cudnn_ops64_9.dll"),
        ("a.vcxproj", "<Link>cudnn.lib;cudnn_cnn_infer.lib</Link>", 1, "use cudnn_cnn"),
        (".github/a.yml", "- name: a\n  run: |\n    cp libcudnn.so.8 .", 3, "use libcudnn.so.9"),
        ("a.cmake", f"if(CUDNN_VERSION)\n{FIND}endif()", 2, "use cudnn_cnn"),
        ("build.rs", 'println!("cargo:rustc-link-lib=cudnn_ops_infer");', 1, "use cudnn_ops"),
    ],
)
def test_a_file_that_9_lacks(scanned, name, text, line, advice):
    (found,) = scanned({name: text})
    rule = "missing-header" if advice.endswith(".h") else "missing-library"
    assert brief([found]) == [(rule, line, "error")]
    assert advice in found.message
    assert scanned({}, "8.9.7") == []


@pytest.mark.parametrize(
    "files",
    [
        {"a.cc": f"#if CUDNN_MAJOR < 9\n{OLD}#else\n{NEW}#endif"},
        {"a.cc": f'#if __has_include("cudnn_ops.h")\n{NEW}#else\n{OLD}#endif'},
        {"a.cc": f"#if __has_include(<cudnn_ops_infer.h>)\n{OLD}#endif"},
        {"a.cc": f"#ifdef OLD\n{OLD}#else\n{NEW}#endif"},
        {"a.cc": f'// {OLD}say("could not load libcudnn_ops_infer.so.8"); int cudnn_ops_infer;'},
        {"a.cc": 'const char* names[] = {"libcudnn.so.9", "libcudnn.so.8"};'},
        {"a.cc": '#include "cudnn_ops.h"\n#include "other/cudnn_graph.h"', "cudnn_ops.h": ""},
        {"a.py": f'"""{LOAD}"""\n# {LOAD}print("libcudnn.so.8")\ns = "it needs libcudnn.so.8"'},
        {"a.py": f"if cudnn.version() < 90000:\n  {LOAD}"},
        {"a.py": f"if cudnn_major >= 9:\n  load('libcudnn_ops.so.9')\nelse:\n  {LOAD}"},
        {"a.py": 'names = ["libcudnn.so.8", "libcudnn.so"]\nmode = "cudnn_graph"'},
        {"a.cmake": f'# {FIND}message("no" cudnn_cnn_infer)\nset(A 1 DOC "cudnn_cnn_infer")'},
        {"a.cmake": f"if(CUDNN_VERSION VERSION_LESS 9.0)\n{FIND}endif()"},
        {"a.cmake": f'IF(NOT "${{CUDNN_MAJOR}}" STREQUAL "8")\nELSE()\n{FIND}ENDIF()'},
        {"a.cmake": "find_library(L NAMES cudnn_cnn cudnn_cnn_infer)"},
        {"a.cmake": "foreach(p cnn cnn_infer)\nfind_library(L cudnn_${p})\nendforeach()"},
        {"CMakeLists.txt": "target_link_libraries(a cudnn_ops)", "cudnn_ops.cc": ""},
        {"Makefile": "ifeq ($(CUDNN_MAJOR),8)\nLIBS += -lcudnn_ops_infer\nendif"},
        {"meson.build": "if cudnn_version.version_compare('<9')\nf('cudnn_ops_infer')\nendif"},
        {"a.sh": 'if [ "$CUDNN_MAJOR" -lt 9 ]; then cp libcudnn_ops_infer.so.8 .; fi'},
        {"a.sh": "echo needs libcudnn.so.8 >&2\ncat <<END\nlibcudnn.so.8 is missing\nEND\n"},
        {"a.py": 'names = ["cudnn_ops"] if new else ["cudnn_ops_infer"]'},
        {"a.cmake": "if(NEW)\nset(A cudnn_ops)\nelse()\nset(A cudnn_ops_infer)\nendif()"},
        {"a.sh": 'HINT="libcudnn.so.8 is missing"', "a.yml": "name: copy libcudnn.so.8"},
        {"README.md": f"{OLD}{FIND}", "NEWS.txt": LOAD, "README.in": FIND},
    ],
)
def test_what_suits_both_releases_and_prose(scanned, files):
    assert scanned(files) + scanned({}, "8.9.7") == []


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("a.py", f"try:\n  {LOAD}except OSError:\n  pass", 2),
        ("a.cc", 'if (cudnnGetVersion() < 90000)\n  dlopen("libcudnn.so.8", 1);', 2),
        ("tests/a.py", LOAD, 1),
        ("a.cmake", f"if(USE_CUDNN_V8)\n{FIND}endif()", 2),
        ("a.cmake", "if(EXISTS /usr/lib/libcudnn_ops_infer.so)\nendif()", 1),
        ("a.sh", "case $CUDNN_VERSION in\n8*) cp libcudnn.so.8 . ;;\nesac", 2),
    ],
)
def test_what_is_unsure_is_a_note(scanned, name, text, line):
    assert brief(scanned({name: text})) == [("missing-library", line, "note")]


def test_a_table_of_other_releases_is_a_note(scanned):
    found = scanned({"a.py": 'PARTS = {8: "cudnn_ops_infer", 9: "cudnn_ops"}'}, "7.6.5")
    assert {each.level for each in found} == {"note"}


def test_what_is_too_new(scanned):
    header, library = scanned({"a.cc": NEW, "b.mk": "LIBS = -lcudnn_ext"}, "8.9.7")
    assert "has it is 9.0.0; use cudnn_ops_infer.h and cudnn_ops_train.h" in header.message
    assert "has it is 9.22.0" in library.message
    assert [each.path for each in scanned({}, "9.21.0")] == ["b.mk"]
    assert scanned({}, "9.22.0") + scanned({}, "9.99.0") == []
