"""A project's own tests of the version, and its switches over cuDNN's enums."""

import subprocess

import fakes
import pytest
from trees import brief, headers

from cudnn_matrix.scan.api import read_api
from cudnn_matrix.scan.run import scan

STOP = 'message(FATAL_ERROR "no")\n'


def compiles(scratch, version):
    (header,) = headers(version).values()
    include = fakes.write(scratch.parent, {"cudnn.h": header.partition("CUDNN_DEPRECATED")[0]})
    command = ["c++", "-fsyntax-only", "-DUSE_CUDNN", "-include", include / "cudnn.h", "a.cc"]
    return subprocess.run(command, capture_output=True, check=False).returncode == 0


@pytest.mark.parametrize(
    ("text", "line"),
    [
        ("#if CUDNN_MAJOR > 8\n#error cuDNN 9 isn't supported\n#endif", 2),
        ("#if CUDNN_MAJOR == 7\n#elif CUDNN_MAJOR == 8\n#else\n#error unknown\n#endif", 4),
        ("#if defined(USE_CUDNN) && CUDNN_MAJOR != 8\n#error no\n#endif", 2),
        ("#ifdef USE_CUDNN\n#if CUDNN_VERSION >= 9000\n#error no\n#endif\n#endif", 3),
        ("#if CUDNN_MAJOR < 9\n#define OLD\n#endif\n#ifndef OLD\n#error no\n#endif", 5),
        ('static_assert(\n  CUDNN_VERSION < 9000,\n  "too new");', 1),
        ("#define LAST 8\nint a; static_assert(CUDNN_MAJOR <= LAST);", 2),
        ('static_assert(CUDNN_MAJOR < 9 && "too new");', 1),
        ('#if CUDNN_MAJOR > 8\nstatic_assert(false, "too new");\n#endif', 2),
    ],
)
def test_what_the_compiler_refuses(scratch, scanned, text, line):
    (found,) = scanned(text)
    assert brief([found]) == [("version-check", line, "error")]
    assert found.code == text.split("\n")[line - 1]
    assert scanned({}, "8.9.7") == []
    assert (compiles(scratch, "8.9.7"), compiles(scratch, "9.0.0")) == (True, False)


@pytest.mark.parametrize(
    "text",
    [
        '#if CUDNN_MAJOR < 7\n#error old\n#endif\nstatic_assert(CUDNN_VERSION >= 7600, "old");',
        "#ifndef CUDNN_VERSION\n#error include cudnn.h first\n#endif",
        "#ifdef CUDNN_VERSION\n#error include cudnn.h last\n#endif",
        "#if CUDNN_MAJOR > 7\n#if CUDA_VERSION < 11000\n#error old CUDA\n#endif\n#endif",
        "#if CUDNN_MAJOR < 8 || defined(_WIN32)\n#error no\n#endif",
        "#if CUDNN_MAJOR > 8\n// #error no\n#warning untested\n#endif",
        "static_assert(sizeof(cudnnHandle_t) == 8 && CUDNN_MAJOR > kOldest);",
        "static_assert(CUDNN_DATA_HALF != CUDNN_DATA_FLOAT);",
        "#define NEEDS_8 static_assert(CUDNN_MAJOR == 8)",
    ],
)
def test_a_check_that_the_release_passes(scanned, text):
    assert scanned(text) == []


def test_a_check_that_hangs_on_something_else_is_a_note(scanned):
    found = scanned("#if CUDNN_MAJOR > 8 && defined(_WIN32)\n#error no\n#endif")
    assert brief(found) == [("version-check", 2, "note")]


def test_a_check_in_a_tests_fixture_is_a_note(scanned):
    found = scanned({"tests/old.h": "static_assert(CUDNN_MAJOR == 7);"})
    assert brief(found) == [("version-check", 1, "note")]


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("a.cmake", f"if(CUDNN_FOUND AND CUDNN_VERSION VERSION_GREATER 8.9.7)\n{STOP}endif()", 2),
        ("a.cmake", f"if(CUDNN_MAJOR EQUAL 8)\nelse()\n{STOP}endif()", 3),
        ("a.cmake", f'string(COMPARE GREATER "${{CUDNN_MAJOR}}" 8 new)\nif(new)\n{STOP}endif()', 3),
        ("meson.build", "if cudnn.version().version_compare('>=9')\nerror('no')\nendif", 2),
        ("Makefile", "ifneq ($(CUDNN_MAJOR), 8)\n$(error no)\nendif", 2),
        ("configure", 'if test "$cudnn_major" -gt 8; then\n  exit 1\nfi', 2),
        ("setup.py", "if not (7, 6) <= a or cudnn_version >= (9, 0):\n  raise OSError('no')", 2),
    ],
)
def test_a_build_script_that_stops(scanned, name, text, line):
    assert brief(scanned({name: text})) == [("version-check", line, "error")]
    assert scanned({}, "8.9.7") == []


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("a.cmake", f"if(NOT CUDNN_VERSION_MAJOR)\n{STOP}endif()"),
        ("a.cmake", f"if(CUDNN_MAJOR GREATER 7)\nif(NOT ZLIB)\n{STOP}endif()\nendif()"),
        ("a.cmake", f"if(CUDNN_MAJOR LESS 8)\nelseif(WIN32)\nelse()\n{STOP}endif()"),
        ("a.cmake", f"if(CUDNN_FRONTEND_VERSION VERSION_GREATER 2)\n{STOP}endif()"),
        ("a.cmake", 'if(CUDNN_MAJOR GREATER 8)\nmessage(WARNING "untested")\nendif()'),
        ("a.sh", 'if [ "$CUDNN_MAJOR" -gt 8 ]; then\n  make || exit 1\nfi'),
        ("layer.py", "if cudnn_version >= 90000:\n  raise NotImplementedError"),
    ],
)
def test_a_script_that_goes_on(scanned, name, text):
    assert scanned({name: text}) == []


@pytest.fixture
def with_enum(scratch, tmp_path):
    """9's enum of statuses in small: one old, one renumbered, one new, and an old name for it."""

    def run(text):
        enum = """typedef enum { CUDNN_STATUS_SUCCESS = 0, CUDNN_STATUS_NOT_SUPPORTED = 3000,
            CUDNN_STATUS_NOT_SUPPORTED_SHAPE,
            CUDNN_STATUS_OLD CUDNN_DEPRECATED_ENUM = CUDNN_STATUS_NOT_SUPPORTED, } cudnnStatus_t;"""
        sdk = fakes.write(tmp_path / "sdk", {"cudnn.h": fakes.macros("9.0.0") + enum})
        return scan(fakes.write(scratch, {"a.cc": text}), [read_api(sdk)]).findings

    return run


def test_a_renumbered_enumerator(with_enum):
    text = (
        "static_assert(CUDNN_STATUS_SUCCESS == 0);\nstatic_assert(CUDNN_STATUS_NOT_SUPPORTED == 9);"
    )
    assert brief(with_enum(text)) == [("version-check", 2, "error")]


def test_a_switch_that_the_release_outgrew(with_enum):
    cases = "switch (s) {\ncase CUDNN_STATUS_SUCCESS: { f(); }\ncase CUDNN_STATUS_NOT_SUPPORTED:\n"
    (found,) = with_enum(f"\n{cases}}}")
    assert brief([found]) == [("unhandled-enumerator", 2, "note")]
    assert "no case for CUDNN_STATUS_NOT_SUPPORTED_SHAPE of cuDNN 9.0.0" in found.message
    assert with_enum(f"{cases}default: break; }}") == []
    assert with_enum(f"{cases}case CUDNN_STATUS_NOT_SUPPORTED_SHAPE: break; }}") == []
    assert with_enum("switch (s) { case CUDNN_STATUS_SUCCESS: break; }") == []
