"""The right cuDNN is opened whole, or refused with the cause. Only real releases are used.

Each arrangement runs in a child process, which must never abort.
"""

import json
import os
import subprocess
import sys
from pathlib import Path

import pytest
from targets import CUDNN, INFO

pytestmark = [
    pytest.mark.skipif(not INFO.cudnn.built, reason="this build has no cuDNN"),
    pytest.mark.skipif(bool(INFO.cudnn.stand_in), reason="cuDNN is a stand-in"),
]

HOME = Path(INFO.cudnn.library or ".").parent
FRONT = Path(INFO.cudnn.library or ".").name
OTHERS = json.loads(os.environ.get("CUDNN_MATRIX_OTHERS", "{}"))
PROBE = """
import ctypes, dataclasses, json, sys, unspool
for file in sys.argv[1:]:
    ctypes.CDLL(file)
found = dataclasses.asdict(unspool.info().cudnn)
files = {line.split(maxsplit=5)[-1].strip() for line in open("/proc/self/maps")}
print(json.dumps(found | {"mapped": [f for f in files if "/libcudnn" in f]}))
"""


def release(text):
    return tuple(map(int, text.split(".")[:3]))


def other(description, suits):
    for version, folder in sorted(OTHERS.items()):
        if suits(release(version)):
            return ".".join(version.split(".")[:3]), Path(folder)
    pytest.skip(f"no {description} is at hand")


def sibling():
    return other("other release of this major", lambda r: r[0] == CUDNN[0] and r != CUDNN)


def base_part(folder):
    return folder / {8: "libcudnn_ops_infer.so.8", 9: "libcudnn_graph.so.9"}[CUDNN[0]]


def probe(*, path=(), named=None, opened=()):
    """Folders with no cuDNN stay on the loader's path, for the libraries that cuDNN needs."""
    inherited = os.environ.get("LD_LIBRARY_PATH", "").split(":")
    kept = [folder for folder in inherited if folder and not (Path(folder) / FRONT).exists()]
    environment = os.environ | {
        "LD_LIBRARY_PATH": ":".join(map(str, [*path, *kept])),
        "UNSPOOL_CUDNN_DIR": str(named or ""),
    }
    child = subprocess.run(
        [sys.executable, "-c", PROBE, *opened],
        env=environment,
        capture_output=True,
        text=True,
        check=False,
    )
    assert child.returncode == 0, child.stderr
    return json.loads(child.stdout)


def assert_runs(found, version, folder):
    assert (found["loaded"], found["error"]) == (version, None)
    assert {Path(file).parent for file in found["mapped"]} == {(folder / FRONT).resolve().parent}


def assert_refused(found, *mentions):
    assert found["loaded"] is None
    for mention in mentions:
        assert str(mention) in found["error"]


def link_all(source, target):
    for file in source.glob(f"libcudnn*.so.{CUDNN[0]}"):
        (target / file.name).symlink_to(file)


def test_the_lanes_cudnn_is_mapped_and_no_other(record_property):
    assert INFO.cudnn.error is None
    if lane := os.environ.get("CUDNN_MATRIX_CUDNN_VERSION"):
        assert INFO.cudnn.built == INFO.cudnn.loaded == lane
        assert HOME.samefile(os.environ["CUDNN_MATRIX_CUDNN_LIBDIR"])
    lines = Path("/proc/self/maps").read_text().splitlines()
    mapped = {Path(line.split(maxsplit=5)[-1]).parent for line in lines if "/libcudnn" in line}
    assert mapped == {(HOME / FRONT).resolve().parent}
    record_property("cudnn_loaded", INFO.cudnn.loaded)
    record_property("cudnn_library", INFO.cudnn.library)


def test_an_older_minor_first_on_the_path_is_refused():
    built = release(INFO.cudnn.built)
    version, folder = other("older minor", lambda r: r[0] == built[0] and r[1] < built[1])
    found = probe(path=[folder, HOME])
    assert_refused(found, INFO.cudnn.built, version, folder / FRONT, "LD_LIBRARY_PATH")


def test_a_newer_minor_first_on_the_path_runs_and_is_reported():
    version, folder = other("newer minor", lambda r: r[0] == CUDNN[0] and r[1] > CUDNN[1])
    found = probe(path=[folder, HOME])
    assert found["built"] == INFO.cudnn.built
    assert_runs(found, version, folder)


def test_a_front_library_already_open_keeps_its_own_parts():
    _, folder = sibling()
    assert_runs(probe(opened=[HOME / FRONT], path=[folder]), INFO.cudnn.loaded, HOME)


def test_a_named_folder_wins_over_the_path():
    _, folder = sibling()
    assert_runs(probe(named=HOME, path=[folder]), INFO.cudnn.loaded, HOME)


@pytest.mark.parametrize("part", [False, True], ids=["front", "part"])
def test_two_releases_open_in_one_process_are_refused(part):
    version, folder = sibling()
    stranger = base_part(folder) if part else folder / FRONT
    found = probe(opened=[HOME / FRONT, stranger])
    assert_refused(found, INFO.cudnn.loaded, version, stranger.resolve(), "already loaded")


def test_parts_find_each_other_with_nothing_on_the_path():
    assert_runs(probe(named=HOME), INFO.cudnn.loaded, HOME)


def test_8_0_whose_parts_have_no_runpath_does_not_abort():
    if CUDNN[0] != 8:
        pytest.skip("this build is not for cuDNN 8")
    version, folder = other("other cuDNN 8.0", lambda r: r[:2] == (8, 0))
    assert_refused(probe(named=folder), INFO.cudnn.built, version, "UNSPOOL_CUDNN_DIR")


def test_the_front_library_alone_is_refused(tmp_path):
    if CUDNN[0] < 8:
        pytest.skip("cuDNN 7 is one file")
    (tmp_path / FRONT).symlink_to(HOME / FRONT)
    found = probe(path=[tmp_path])
    assert_refused(found, tmp_path / FRONT, "LD_LIBRARY_PATH", "lacks", base_part(tmp_path).name)


def test_a_folder_that_mixes_releases_is_refused(tmp_path):
    _, folder = sibling()
    link_all(HOME, tmp_path)
    for link in tmp_path.glob("libcudnn_adv*"):
        link.unlink()
        link.symlink_to(folder / link.name)
    assert_refused(probe(named=tmp_path), tmp_path, INFO.cudnn.loaded, "libcudnn_adv")


def test_a_file_that_is_no_library_is_refused(tmp_path):
    link_all(HOME, tmp_path)
    (tmp_path / FRONT).unlink()
    (tmp_path / FRONT).write_text("version https://git-lfs")
    assert_refused(probe(named=tmp_path), "cannot open", tmp_path / FRONT)


def test_a_named_folder_without_cudnn_is_not_passed_over(tmp_path):
    assert_refused(probe(named=tmp_path, path=[HOME]), "UNSPOOL_CUDNN_DIR", tmp_path, FRONT)


def test_another_major_does_not_serve():
    _, folder = other("other major", lambda r: r[0] != CUDNN[0])
    found = probe(path=[folder])
    if found["loaded"]:
        pytest.skip(f"this machine has a {FRONT} of its own")
    assert_refused(found, f"no {FRONT}", "another major", folder)
