"""Each way in which a real cuDNN is known to load wrongly: what happens, and what `doctor` says."""

import os
import shutil
import subprocess
import sys

import pytest
from trees import real_cudnn, reported

pytestmark = pytest.mark.slow

V8_0, V8_9 = "cudnn-8.0.5.39-cuda11", "cudnn-8.9.7.29-cuda12"
V9_0, V9_29 = "cudnn-9.0.0.312-cuda12", "cudnn-9.29.0.40-cuda13"
PRINT_VERSION = 'printf("%zu", cudnnGetVersion()); fflush(stdout);'
# The first is in every release, and the second in 8.9 but not 8.0.
CONVOLUTION, NEWER = "cudnnCreateConvolutionDescriptor(&out);", "cudnnGetMaxDeviceVersion();"


def program(built_on, tag, calls):
    """Builds ./app, with an RPATH or a RUNPATH to its cuDNN, and runs it."""
    source = f"""#include <stdio.h>
        size_t cudnnGetVersion(), cudnnGetMaxDeviceVersion();
        int cudnnCreateConvolutionDescriptor(void**);
        int main() {{ void* out; {calls} }}"""
    cudnn = real_cudnn(built_on)
    tags = "--enable-new-dtags" if tag == "RUNPATH" else "--disable-new-dtags"
    link = [f"-L{cudnn.lib_dir}", f"-l:libcudnn.so.{cudnn.version[0]}"]
    link.append(f"-Wl,-rpath,{cudnn.lib_dir},{tags},-z,lazy")
    subprocess.run(["cc", "-xc", "-", "-o", "app", *link], input=source, text=True, check=True)
    return subprocess.run(["./app"], capture_output=True, text=True, check=False)


@pytest.fixture
def put_first(monkeypatch):
    return lambda *folders: monkeypatch.setenv(
        "LD_LIBRARY_PATH", ":".join(map(str, [*folders, os.environ["LD_LIBRARY_PATH"]]))
    )


@pytest.fixture
def explains(invoke):
    def check(rule, *words, arguments=("--binary", "app"), status=1):
        found = reported(invoke("doctor", *arguments, "--format", "json", status=status))
        (message,) = [each["message"] for each in found if each["rule"] == rule and each["remedy"]]
        assert [word for word in words if word not in message] == [], message

    return check


@pytest.mark.parametrize("entry", ["cudnn-7.6.5.32-cuda10", V8_9, V9_0, V9_29])
def test_a_sound_install_passes(invoke, entry):
    assert program(entry, "RUNPATH", CONVOLUTION).returncode == 0
    assert "gets cuDNN " + entry.split("-")[1][:3] in invoke("doctor", "--binary", "app").stdout


def test_an_older_release_runs_until_a_newer_symbol(put_first, explains):
    put_first(real_cudnn(V8_0).lib_dir)
    done = program(V8_9, "RUNPATH", PRINT_VERSION + NEWER)
    assert (done.stdout, done.returncode) == ("8005", 127)
    explains("shadowed", "8.9.7", "8.0.5", "LD_LIBRARY_PATH", "127 at cudnnGetMaxDeviceVersion")


def test_an_rpath_holds_the_front_library_but_not_its_parts(put_first, invoke):
    put_first(real_cudnn(V8_0).lib_dir)
    done = program(V8_9, "RPATH", PRINT_VERSION + NEWER)
    assert (done.stdout, done.returncode) == ("8005", -6)
    text = invoke("doctor", "--binary", "app", status=1).stdout
    assert "app: error: gets the front library of cuDNN 8.9.7" in text
    assert f"of cuDNN 8.0.5 in {real_cudnn(V8_0).lib_dir}, which LD_LIBRARY_PATH puts first" in text


def test_an_older_minor_runs_silently(put_first, explains):
    put_first(real_cudnn(V9_0).lib_dir)
    done = program(V9_29, "RUNPATH", PRINT_VERSION)
    assert (done.stdout, done.returncode) == ("90000", 0)
    explains("shadowed", "9.29.0", "silently gets cuDNN 9.0.0", "LD_LIBRARY_PATH")


def test_two_releases_opened_by_path(monkeypatch, explains):
    old, new = real_cudnn(V9_0), real_cudnn(V9_29)
    script = (
        "import ctypes, sys; old, new = map(ctypes.CDLL, sys.argv[1:]); old.cudnnGetVersion(); "
        "print(new.cudnnGetVersion(), new.cudnnOpsVersionCheck())"
    )
    fronts = [each.lib_dir / "libcudnn.so.9" for each in (old, new)]
    done = subprocess.run([sys.executable, "-c", script, *fronts], capture_output=True, check=False)
    assert done.stdout.split() != [b"92900", b"0"]
    monkeypatch.setenv("PYTHONPATH", f"{old.root.parent.parent}:{new.root.parent.parent}")
    explains("mixed-libraries", "9.0.0", "9.29.0", "1002", arguments=(), status=0)


def test_parts_that_cannot_find_each_other(explains, invoke, put_first):
    assert program(V8_0, "RUNPATH", CONVOLUTION).returncode == -6
    explains("cannot-load", "8.0.5", "libcudnn_cnn_infer.so.8", "libcudnn_ops_infer.so.8")
    # Both remedies work.
    assert program(V8_0, "RPATH", CONVOLUTION).returncode == 0
    invoke("doctor", "--binary", "app")
    put_first(real_cudnn(V8_0).lib_dir)
    assert program(V8_0, "RUNPATH", CONVOLUTION).returncode == 0
    invoke("doctor", "--binary", "app")


def test_the_front_library_alone(scratch, put_first, explains):
    shutil.copy(real_cudnn(V9_0).lib_dir / "libcudnn.so.9", scratch)
    put_first(scratch)
    assert program(V9_0, "RUNPATH", PRINT_VERSION).returncode == -6
    explains("broken-install", "9.0.0", "lacks libcudnn_graph.so.9", arguments=())


@pytest.mark.parametrize("swapped", ["libcudnn_ops.so.9", "libcudnn.so.9"])
def test_one_file_of_another_release(scratch, put_first, explains, swapped):
    for file in real_cudnn(V9_29).lib_dir.glob("*.so.9"):
        source = real_cudnn(V9_0).lib_dir / swapped if file.name == swapped else file
        (scratch / file.name).symlink_to(source)
    put_first(scratch)
    explains("broken-install", "mixed sub-libraries", "9.29.0", arguments=())
