import itertools
import random
import re
import subprocess
import zipfile

import fakes
import pytest
from trees import headers, reported

from cudnn_matrix.scan.api import read_api
from cudnn_matrix.scan.expression import TOKEN, evaluate
from cudnn_matrix.scan.replacements import replacement
from cudnn_matrix.sdk.store import Store

OLD = "cudnnRNNForwardTraining(h);\n"
AT_LEAST = (
    "#define AT_LEAST(a, b) (CUDNN_VERSION >= ENCODE(a, b))\n"
    "#define ENCODE(a, b) ((a) <= 8 ? (a) * 1000 + (b) * 100 : (a) * 10000 + (b) * 100)\n"
)
MAJOR = "static int major_of(size_t v) { return v / 1000; }\n"
NEW_API = "#if defined(CUDNN_VERSION) && CUDNN_VERSION >= FIRST\n#define NEW_API\n#endif\n"


@pytest.mark.parametrize(
    ("text", "line"),
    [
        (OLD, 1),
        (b"\xef\xbb\xbf// caf\xe9\r\n" + OLD.encode(), 2),
        ("#define EACH(m) \\\n  m(cudnnCreate); \\\n  m(cudnnRNNForwardTraining);\n", 3),
        (f"#ifdef WHO_KNOWS\n{OLD}#endif", 2),
        (f"#if CUDNN_MAJOR < 9 || WHO_KNOWS(1, 2)\n{OLD}#endif", 2),
        (f"#if CUDNN_VERSION >= 7201\n{OLD}#endif", 2),
        (f"#if CUDNN_MAJOR <\n{OLD}#endif", 2),
        (f"if (CUDNN_MAJOR < 9) {OLD}", 1),
        (f"#ifndef LIMIT\n#define LIMIT 9\n#endif\n#if CUDNN_MAJOR < LIMIT\n{OLD}#endif", 5),
        (f"#if CUDNN_MAJOR > 8\n#if X\n#define NEW\n#endif\n#endif\n#ifndef NEW\n{OLD}#endif", 7),
        (f"#if CUDNN_MAJOR > 8\n#define NEW\n#endif\n#undef NEW\n#ifndef NEW\n{OLD}#endif", 6),
        (f"#define A B\n#define B A\n#if A\n{OLD}#endif", 4),
        (f"#if ROCM\n#define cudnnRNNForwardTraining miopenRNNForwardTraining\n#endif\n{OLD}", 4),
    ],
)
def test_a_removed_function_is_found(scanned, text, line):
    (found,) = scanned(text)
    assert (found.rule, found.line, found.cudnn) == ("missing-symbol", line, "9.0.0")
    assert "had it is 8.9.7; use cudnnRNNForward" in found.message


@pytest.mark.parametrize(
    "files",
    [
        f"#if CUDNN_VERSION < 90000\n{OLD}#endif",
        f"#if CUDNN_MAJOR >= 9\n#elif WHO_KNOWS\n{OLD}#else\n{OLD}#endif",
        f"#if WHO_KNOWS && \\\n !(CUDNN_MAJOR > 8) /* old */\n{OLD}#endif",
        f"#define FIRST 8907\n{NEW_API}#ifdef NEW_API\n#else\n{OLD}#endif",
        f"#if CUDNN_MAJOR < 9\n#define OLD_API 1\n#endif\n#ifdef OLD_API\n{OLD}#endif",
        f"#if CUDNN_MAJOR < 9\n#define OLD_API 1\n#endif\n#if OLD_API\n{OLD}#endif",
        "#define E(m) m(cudnnRNNForwardTraining)\n#if CUDNN_MAJOR < 9\nE(LOAD)\n#endif",
        {"a.cc": f'#include "b.h"\n#if !AT_LEAST(9, 0)\n{OLD}#endif', "b.h": AT_LEAST},
        {"a.cc": f"#if !AT_LEAST(9, 0)\n{OLD}#endif", "b.h": f"#ifdef GPU\n{AT_LEAST}#endif"},
        {"a.cc": '#if CUDNN_MAJOR < 9\n#include "old.h"\n#endif', "old.h": OLD},
        {
            "a.cc": f'#include "b.h"\n#ifndef NEW_API\n{OLD}#endif',
            "b.h": f"#ifndef B_H\n#define B_H 1\n#define FIRST 8907\n"
            f"#if GPU\n{NEW_API}#endif\n#endif",
        },
    ],
)
def test_guarded_code_counts_only_where_the_guard_lets_it_in(scanned, files):
    assert scanned(files) == []
    # The same guards must let an older release see a call that it lacks.
    files = {"a.cc": files} if isinstance(files, str) else files
    swapped = {name: text.replace("ForwardTraining", "Forward") for name, text in files.items()}
    assert {each.symbol for each in scanned(swapped, "7.6.5")} == {"cudnnRNNForward"}


@pytest.mark.parametrize(
    "files",
    [
        f'// {OLD}/* {OLD} */ auto s = "cudnnRNNForwardTraining";',
        "void cudnnHelper(); int CUDNN_MY_FLAG = cudnnRNNForwardTrainingOfMine();",
        {"a.cc": OLD, "shim.cc": "int\ncudnnRNNForwardTraining(void (*f)(int)) { return 0; }"},
        f"#define cudnnRNNForwardTraining mine\n{OLD}",
        "using Plan = struct cudnnPersistentRNNPlan*;",
        "typedef enum { CUDNN_CONVOLUTION_FWD_PREFER_FASTEST } cudnnConvolutionFwdPreference_t;",
        {"vendor/cudnn_adv_train.h": f"cudnnStatus_t CUDNNWINAPI\n{OLD}"},
    ],
)
def test_what_is_not_cudnns(scanned, files):
    assert scanned(files) == []


def test_types_enumerators_and_what_is_too_new(scanned):
    text = "typedef pair<int, cudnnPersistentRNNPlan_t> cudnnMine_t;\nf(CUDNN_FMA_MATH);\n"
    assert [each.symbol for each in scanned(text)] == ["cudnnPersistentRNNPlan_t"]
    (found,) = scanned(text, "7.6.5")
    assert "the first release that has it is 8.0.5" in found.message


def test_every_function_that_9_dropped_has_an_answer(tmp_path):
    old, new = (
        read_api(fakes.write(tmp_path / v, headers(v)) / "include") for v in ("7.6.5", "9.0.0")
    )
    gone = [name for name in old.names - new.names if name.startswith("cudnn")]
    assert len(gone) > 50
    assert [name for name in gone if not replacement(name, new)] == []


@pytest.mark.parametrize(
    ("name", "text", "line"),
    [
        ("a.cc", "int major = CUDNN_VERSION / 1000;", 1),
        ("a.cc", "size_t v = cudnnGetVersion();\nint minor = (v % 1000) / 100;", 2),
        ("a.cc", "int a = CUDNN_VERSION / 10000;\nint b = CUDNN_VERSION / 1000;", 2),
        ("a.cc", "#if CUDNN_VERSION >= 9100\n#endif", 1),
        ("a.cc", "#if 9100 <= CUDNN_VERSION\n#endif", 1),
        ("a.cc", "if (cudnnGetVersion() == 9000) {}", 1),
        ("a.cc", "#define V(a, b) (a * 1000 + b * 100)\n#if CUDNN_VERSION > V(9, 1)\n#endif", 2),
        ("a.h", "#define MIN(major) \\\n (CUDNN_VERSION >= (major) * 1000)", 2),
        ("a.h", "#define MIN(x, y) (CUDNN_VERSION >= (x) * 1000 + (y) * 100)", 1),
        ("a.py", "v = torch.backends.cudnn.version()\r\nmajor = v // 1000\r\n", 2),
        ("a.py", 'print(f"{cudnn_version // 1000}")', 1),
        ("a.cc", "int v(cudnnGetVersion());\nv = v / 1000;", 2),
        ("a.cc", "int v;\nv = cudnnGetVersion(); f(v / 1000); cudaDriverGetVersion(&v);", 2),
        ("a.cc", f"{MAJOR}int n = major_of(cudnnGetVersion());", 2),
        ("a.cc", f"{MAJOR}auto v = cudnnGetVersion();\nf(major_of(\n  static_cast<int>(v)));", 4),
        ("a.cc", f"{MAJOR}void f(int a, int b) {{ major_of(b); }}\nf(1, CUDNN_VERSION);", 3),
        ("a.cc", "auto say = [&](int v) {\n  out << v / 1000;\n};\nsay(cudnnGetVersion());", 4),
        ("a.cc", "#define MAJOR(v) ((v) / 1000)\nint n = MAJOR(CUDNN_VERSION);", 2),
        ("a.py", "def f(a,\n  v: int = 0) -> int:\n  return v // 1000\nf(1, v=cudnn.version())", 4),
        ("a.py", "class A:\n  def f(self, v): return v // 1000\nA().f(cudnn.version())", 3),
        ("a.py", "if cudnn_version // 1000 == 9: pass", 1),
        ("a.py", "if get_cudnn_version() >= 9100: pass", 1),
        ("a.cmake", 'math(EXPR V "${CUDNN_MAJOR} * 1000 + ${CUDNN_MINOR} * 100")', 1),
        ("a.cmake", 'math(EXPR V\n "${CUDNN_MAJOR_VERSION} * 1000 +\n ${MINOR} * 100")', 2),
        ("CMakeLists.txt", 'if("${CUDNN_VERSION}" GREATER_EQUAL 9100)\nendif()', 1),
        ("a.cmake", 'file(READ ${D}/cudnn.h T)\nstring(REGEX MATCH "CUDNN_MAJOR" M "${T}")', 1),
        ("a.sh", '# cudnn_version.h\ngrep "#define CUDNN_MAJOR" /usr/include/cudnn.h', 2),
    ],
)
def test_the_old_encoding(scanned, name, text, line):
    (found,) = scanned({name: text})
    assert (found.rule, found.line) == ("version-encoding", line)
    assert scanned({}, "7.6.5") == []


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "a.cc",
            "#if CUDNN_VERSION >= 9000 && CUDNN_VERSION < 90100 || CUDNN_VERSION > 8900\n#endif",
        ),
        ("a.cc", "#if CUDNN_MAJOR < 9\nint major = CUDNN_VERSION / 1000;\n#endif"),
        ("a.cc", "auto v = cudnnGetVersion();\nint major = v < 9000 ? v / 1000 : v / 10000;"),
        (
            "a.cc",
            "int a = CUDA_VERSION / 1000 + cudnnGetCudartVersion() / 1000, cudnn_ms = t / 1000;",
        ),
        ("a.cc", "#if CUDNN_VERSION > 7000 && CUDA_VERSION >= 9020\n#endif"),
        ("a.cc", "int v = cudnnGetVersion();\ncudaDriverGetVersion(&v);\nint major = v / 1000;"),
        ("a.cc", "int v = cudnnGetVersion(); CHECK(cudaDriverGetVersion(&v)); f(v / 1000);"),
        ("a.cc", "int v = cudnnGetVersion();\nv = CUDA_VERSION;\nint major = v / 1000;"),
        ("a.cc", "void f() { int v = cudnnGetVersion(); }\nint g(int v) { return v / 1000; }"),
        ("a.cc", f"{MAJOR}f(major_of(CUDA_VERSION), cudnnGetVersion());"),
        ("a.cc", f"{MAJOR}major_of(cudnnGetVersion() / 10);"),
        ("a.cc", "int f(int v, int ms) { return v + ms / 1000; }\nf(cudnnGetVersion(), 5);"),
        ("a.cc", "int f(int v) { return v < 9000 ? v / 1000 : v / 10000; }\nf(CUDNN_VERSION);"),
        (
            "a.cc",
            "int f(int v) { return v; }\nint g(int v) { return v / 1000; }\nf(CUDNN_VERSION);",
        ),
        ("a.py", "v = cudnn.version()\nfor v in times:\n  print(v // 1000)"),
        ("a.py", "v = cudnn.version()\ndef seconds(v):\n  return v // 1000"),
        ("a.py", "if cudnn_version < 9000:\n  major = cudnn_version // 1000"),
        ("a.py", "if cudnn_version // 1000 == 6 or cudnn_version // 1000 >= 9: pass"),
        ("a.py", "# cudnn_version // 1000\ns = 'cudnn_version >= 9100'"),
        ("a.py", "v = cudnn.version()\nif v < 90000:\n  a = v // 1000\nelse:\n  a = v // 10000"),
        ("a.cmake", "file(READ cudnn_version.h T)\nfile(READ cudnn.h T)\nf(CUDNN_MAJOR)"),
        ("a.cmake", "find_path(D cudnn.h)\n# if(CUDNN_VERSION GREATER 9100)"),
    ],
)
def test_a_sound_use_of_the_version(scanned, name, text):
    assert scanned({name: text}) == []


@pytest.mark.parametrize(("major", "level"), [("7", "note"), ("9", "error"), ("WANTED", "error")])
def test_an_old_macro_fails_only_once_it_is_asked_about_9(scanned, major, level):
    macro = "#define MIN(major, minor) (CUDNN_VERSION >= major * 1000 + minor * 100)"
    (found,) = scanned({"a.h": macro, "a.cc": f"bool a = MIN(6, 0), b = MIN({major}, 1);"})
    assert found.level == level


def test_a_helper_in_another_file_is_named(scanned):
    (found,) = scanned({"a.cc": '#include "b.h"\nmajor_of(cudnnGetVersion());', "b.h": MAJOR})
    assert (found.path, found.line) == ("a.cc", 2)
    assert "passes cudnnGetVersion to major_of (b.h:1), which takes v apart" in found.message


@pytest.mark.parametrize(
    ("outer", "inner", "is_reached"),
    [
        ("#if USE == 1", "USE == 1", False),
        ("#if USE == 1", "USE", False),
        ("#if A && USE > 2", "USE > 2", False),
        ("#ifdef USE", "defined(USE)", False),
        ("#if !defined(USE) || A\n#else", "defined USE", False),
        ("#if USE", "USE != 0", False),
        ("#if OTHER == 1", "USE == 1", True),
        ("#if USE", "USE == 1", True),
        ("#if USE == 1 || A", "USE == 1", True),
        ("#if USE == 1\n#else", "USE == 1", True),
        ("#if USE == 1\n#if A\n#undef USE\n#endif", "USE == 1", True),
    ],
)
def test_what_an_enclosing_condition_has_settled(scanned, outer, inner, is_reached):
    new = f"#define NEW ({inner} && CUDNN_VERSION >= 7200)\n"
    for text in (f"{new}{outer}\n", f"{outer}\n{new}"):
        assert len(scanned(f"{text}#if NEW\n#else\n{OLD}#endif\n#endif\n")) == is_reached


def test_no_branch_that_a_compiler_takes_is_ruled_out(scanned):
    chance = random.Random(16)

    def condition(depth):
        a, n = chance.choice("AB"), chance.randrange(3)
        if not depth:
            return chance.choice([a, f"defined({a})", f"{a} == {n}", f"{a} != {n}", f"{a} < {n}"])
        x, y = (condition(chance.randrange(depth)) for _ in range(2))
        return chance.choice([f"({x} && {y})", f"({x} || {y})", f"!({x})", f"({x} && 1) == {n}"])

    use = "cudnnRNNForwardTraining(__LINE__)\n"
    text = "".join(
        f"#{each}{'' if each in ('else', 'endif') else ' ' + condition(2)}\n{use}"
        for _ in range(150)
        for each in ("if", "if", "else", "endif", "elif", "if", "else", "endif", "endif")
    )
    taken = set()
    for values in itertools.product([None, 0, 1, 2], repeat=2):
        defines = [f"-D{name}={n}" for name, n in zip("AB", values, strict=True) if n is not None]
        output = subprocess.check_output(["cpp", "-P", *defines], input=text, text=True)
        taken |= set(map(int, re.findall(r"\d+", output)))
    reported_lines = {each.line for each in scanned(text)}
    assert taken <= reported_lines
    assert len(reported_lines) < text.count(use) - 50


@pytest.mark.parametrize(
    ("lists", "is_built"),
    [
        ("if(CUDNN_VERSION VERSION_LESS 9)\nadd_library(a src/old.cc)\nendif()", False),
        ("if(CUDNN_MAJOR GREATER 8)\nlist(REMOVE_ITEM ALL ${HERE}/src/old.cc)\nendif()", False),
        ("if(CUDNN_MAJOR LESS 8)\nlist(REMOVE_ITEM ALL src/old.cc)\nendif()", True),
        ("if(CUDNN_VERSION VERSION_LESS 9)\nadd_library(a other/old.cc)\nendif()", True),
        ("if(CUDNN_MAJOR LESS 9 OR A)\nadd_library(a src/old.cc)\nendif()", True),
        ("if(CUDNN_MAJOR LESS 9)\nf(src/old.cc)\nendif()\nadd_library(b src/old.cc)", True),
    ],
)
def test_a_file_that_the_build_leaves_out(scanned, lists, is_built):
    files = {"src/old.cc": f'#include "old.h"\n{OLD}', "src/old.h": OLD, "CMakeLists.txt": lists}
    assert len(scanned(files)) == 2 * is_built


def test_conditions_mean_what_they_do_to_the_compiler():
    chance = random.Random(9)
    signs = ["+", "-", "*", "<", "<=", ">", ">=", "==", "!=", "&&", "||", "&", "|", "^"]

    def expression(depth):
        if not depth:
            return chance.choice(["0", "1", "7", "010", "0x1f", "9L"])
        a, b, c = (expression(chance.randrange(depth)) for _ in range(3))
        forms = [f"{a} {chance.choice(signs)} {b}"] * 4 + [f"({a} ? {b} : {c})", f"!{a}", f"~({a})"]
        return chance.choice(forms)

    cases = [expression(4) for _ in range(300)]
    values = [evaluate(TOKEN.findall(each))[0] for each in cases]
    text = "".join(
        f"#if ({case}) != {int(value)}\n#error {case}\n#endif\n"
        for case, value in zip(cases, values, strict=True)
    )
    subprocess.run(["c++", "-E", "-xc++", "-"], input=text, text=True, check=True)


def test_the_task_takes_several_releases_and_notes_do_not_fail(scratch, tmp_path, invoke):
    eight, nine = (fakes.write(tmp_path / v, headers(v)) for v in ("8.9.7", "9.0.0"))
    fakes.write(scratch, {"src/a.cc": f"cudnnAddTensor();\n{OLD}"})
    assert "src/a.cc:1: note: cudnnAddTensor is" in invoke("scan", ".", "--cudnn", eight).stdout
    done = invoke("scan", ".", "--cudnn", eight, "--cudnn", nine, "--format", "json", status=1)
    assert [
        (f["path"], f["symbol"], f["cudnn"]) for f in reported(done) if f["level"] == "error"
    ] == [("src/a.cc", "cudnnRNNForwardTraining", "9.0.0")]
    assert "--cudnn 9.0" in invoke("scan", ".", status=2).stderr
    assert "Did you mean 'system'" in invoke("scan", ".", "--cudnn", "sistem", status=2).stderr


@pytest.mark.parametrize("name", ["liba.so", "a.whl"])
def test_a_built_library(scratch, tmp_path, invoke, name):
    source = "int cudnnRNNForwardTraining(); int f() { return cudnnRNNForwardTraining(); }"
    fakes.write(scratch, {"liba.so": fakes.shared_library(source, "liba.so", "libcudnn.so.8")})
    with zipfile.ZipFile("a.whl", "w") as wheel:
        wheel.write("liba.so")
    eight, nine = (fakes.write(tmp_path / v, headers(v)) for v in ("8.9.7", "9.0.0"))
    invoke("scan", name, "--cudnn", eight)
    found = reported(invoke("scan", name, "--cudnn", nine, "--format", "json", status=1))
    assert {each["symbol"] for each in found} == {"libcudnn.so.8", "cudnnRNNForwardTraining"}


@pytest.mark.parametrize("ranges", [True, False])
def test_a_wheels_headers_come_without_its_libraries(scratch, registry, invoke, ranges):
    registry.serves_ranges = ranges
    files = headers("9.1.0") | {"lib/libcudnn.so.9": bytes(5_000_000)}
    registry.add_wheel(
        "nvidia-cudnn-cu12", "9.1.0.70", {f"nvidia/cudnn/{k}": files[k] for k in files}
    )
    fakes.write(scratch, {"a.cc": OLD})
    assert "not in cuDNN 9.1.0" in invoke("scan", ".", "--cudnn", "9.1", status=1).stdout
    assert (registry.bytes_sent < 1_000_000) == ranges
    assert list(Store().entries()) == ["headers-cudnn-9.1.0.70-cuda12"]
    registry.requests.clear()
    invoke("scan", ".", "--cudnn", "9.1", status=1)
    assert registry.requests == []


def test_a_conda_packages_headers(scratch, registry, invoke):
    registry.add_conda("cudnn", "7.6.5.32", headers("7.6.5"), ["cudatoolkit 10.2"])
    fakes.write(scratch, {"a.cc": "cudnnRNNForward();"})
    assert "not in cuDNN 7.6.5" in invoke("scan", ".", "--cudnn", "7.6", status=1).stdout
