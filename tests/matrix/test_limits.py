"""Input that is too large is reported as skipped, and odd input is not searched twice over."""

import subprocess

import fakes
import pytest
from trees import GLOG, PUBLIC, findings, headers, reported

from cudnn_matrix.analysis.includes import MAX_FILE_MIB
from cudnn_matrix.hygiene import standalone
from cudnn_matrix.system.files import MAX_DEPTH

BOMB = "#define M0 1\n" + "".join(f"#define M{n + 1} (M{n} + M{n})\n" for n in range(35))


@pytest.fixture
def scan(scratch, tmp_path, invoke):
    def run(files, status):
        sdk = fakes.write(tmp_path / "sdk", headers("9.0.0"))
        fakes.write(scratch, files)
        done = invoke("scan", ".", "--cudnn", sdk, "--format", "json", status=status, timeout=120)
        return [each["rule"] for each in reported(done)]

    return run


def test_a_huge_file(scratch, scan):
    files = {"a.h": GLOG + " " * (MAX_FILE_MIB << 20)}
    (found,) = findings(scratch, files)
    assert (found.level, found.message) == ("note", "skipped: it is larger than 8 MiB")
    assert scan(files, 0) == ["skipped"]


@pytest.mark.parametrize("encoding", ["utf-16", "utf-16-be"])
def test_a_header_in_utf_16(scratch, scan, encoding):
    files = {"a.h": GLOG.encode(encoding)}
    (found,) = findings(scratch, files)
    assert (found.path, found.rule, "UTF-16" in found.message) == ("a.h", "skipped", True)
    assert scan(files, 0) == ["skipped"]


def test_folders_that_nest_without_end(scratch, scan):
    subprocess.run(["mkdir", "-p", "d/" * 1200], check=True)
    try:
        (found,) = findings(scratch, {})
        assert (found.path, found.rule) == ("/".join("d" * MAX_DEPTH), "skipped")
        assert scan({}, 0) == ["skipped"]
    finally:
        subprocess.run(["rm", "-r", "d"], check=True)


@pytest.mark.parametrize("condition", ["M35", "(" * 500 + "1 - 1" + ")" * 500, "!" * 900 + "0"])
def test_a_huge_condition_counts_as_reachable(scan, condition):
    text = f"{BOMB}#if {condition}\ncudnnRNNForwardTraining();\n#endif\n"
    assert scan({"a.cc": text}, 1) == ["skipped", "missing-symbol"]


def test_a_public_header_that_would_exhaust_the_compiler(scratch, monkeypatch):
    monkeypatch.setattr(standalone, "MAX_SECONDS", 1)
    (found,) = findings(scratch, PUBLIC | {"include/a.h": f"{BOMB}#if M35\n#endif\n"})
    assert found.rule == "skipped"


@pytest.mark.parametrize(
    "piece", ["/* ", 'R"x( ', "#if X\n", "#elif X\n", "a\\\n", "cudnnA(", "typedef ", "\0", "{"]
)
def test_what_is_never_closed(scratch, scan, piece):
    files = {"a.h": f"{GLOG}cudnnRNNForwardTraining();\n#if X\n{piece * 30_000}\ncudnnCreate();"}
    assert len(findings(scratch, files)) == 1
    assert scan(files, 1) == ["missing-symbol"]


@pytest.mark.parametrize(
    "piece",
    ["(", '"', "'''", "if(", "if a\n", "echo ", "print(", "cat <<A\n", "[", "cudnn_", "a:", " "],
)
def test_a_script_that_is_never_closed(scanned, piece):
    text = f'f("libcudnn_ops_infer.so.8")\n{piece * 30_000}cudnn'
    names = ["a.py", "a.cmake", "a.sh", "Makefile"]
    found = scanned(dict.fromkeys([*names, "a.yml", "requirements.txt", "uv.lock"], text))
    assert {each.path for each in found} == set(names)


def test_yaml_whose_aliases_multiply(scanned):
    rows = [f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(60)]
    assert len(scanned({"a.yml": "".join(["a0: &a0 [cudnn=8.9]\n", *rows])})) == 1


def test_a_long_chain_keeps_its_ends(scratch):
    files = {f"{n}.h": f'#include "{n + 1}.h"\n' for n in range(2000)} | {"2000.h": GLOG}
    chain = findings(scratch, files)[0].chain
    assert (chain[:3], chain[-1], len(chain)) == (("0.h", "1.h", "..."), "glog/logging.h", 64)
