"""Whole sessions on the sample project, with a stand-in cuDNN and nvcc."""

import subprocess
import sys
from importlib import metadata

import fakes
import pytest

from cudnn_matrix.lane.environment import Environments
from cudnn_matrix.project.config import Project
from cudnn_matrix.sdk.gpu import Gpu
from cudnn_matrix.sdk.toolchain import Toolchain
from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.system.process import run


@pytest.fixture
def nox(sample, registry, nvcc):
    def session(name, *arguments, passes=True):
        command = [sys.executable, "-m", "nox", "--no-venv", "-s", name, "--", *arguments]
        done = subprocess.run(command, capture_output=True, text=True, check=False)
        output = done.stdout + done.stderr
        assert (done.returncode == 0) == passes, output
        assert "Traceback" not in output
        assert registry.requests == []
        return output

    return session


@pytest.fixture
def lane(nox, tmp_path):
    fakes.write(tmp_path / "an sdk", fakes.cudnn("9.10.2"))
    return lambda *more, **options: nox("build", "--cudnn", "../an sdk", *more, **options)


def test_a_lane_compiles_once_and_reaches_loaded(lane, sample):
    first = lane()
    assert first.count("Building CXX object") == 1
    assert "cuDNN loaded   9.10.2 (libcudnn.so.9)" in first
    assert "evidence       loaded (no GPU here)" in first
    assert "2 passed, 0 failed, 0 skipped" in first
    (installed,) = metadata.distributions(path=map(str, sample.glob("build/lanes/*/env")))
    assert installed.version == "1.0+cudnn9.10.2.cu12"
    assert 'nvidia-cudnn-cu12==9.10.2.*; extra == "cudnn"' in installed.requires
    again = lane("tests/check_sample.py::test_cudnn_opens")
    assert "Building CXX object" not in again
    assert "running Conan" not in again
    assert "1 passed, 0 failed, 0 skipped" in again


def test_evidence_is_never_assumed(lane, sample, tmp_path):
    assert "no passing test recorded cudnn_loaded" in lane("-k", "build", passes=False)

    fakes.write(tmp_path / "driver", fakes.driver(30))
    assert "loaded (Fake is unsupported here: cuDNN 9.10.2 does not run on sm_30)" in lane()

    fakes.write(tmp_path / "driver", fakes.driver(90))
    assert "no passing test recorded cudnn_executed" in lane(passes=False)

    tests = sample / "tests/check_sample.py"
    text = tests.read_text() + "    assert os.environ['CUDNN_MATRIX_GPU'] == '1'\n"
    tests.write_text(text + "    record_property('cudnn_executed', '9.10.2')\n")
    assert "evidence       executed (Fake)" in lane()

    tests.write_text(text + "    record_property('cudnn_executed', '9.14.0')\n")
    assert "loaded cuDNN 9.14.0, not the lane's 9.10.2" in lane(passes=False)

    tests.write_text(text + "    assert False\n")
    failed = lane(passes=False)
    assert "1 of the tests failed" in failed
    assert "evidence       built" in failed

    tests.write_text(text + "    os.abort()\n")
    assert "the tests ended without a report" in lane("-p", "no:faulthandler", passes=False)


def test_a_cpu_build_counts_skips_with_their_reasons(nox, sample):
    fakes.write(sample, {"tests/check_more.py": "import pytest\npytest.importorskip('absent')\n"})
    config = sample / "ci/matrix.toml"
    config.write_text(config.read_text().replace('.py"]', '.py", "tests/check_more.py"]'))
    output = nox("build", "--cudnn", "cpu")
    assert "1 passed, 0 failed, 2 skipped" in output
    assert "/sample-1.0+cpu-" in output
    assert "1 skipped: built without cuDNN" in output
    assert "1 skipped: could not import 'absent'" in output


def test_planted_faults_stop_the_lane(lane, sample, nvcc):
    fakes.write(sample, {"private.h": "#include <glog/logging.h>\n"})
    assert "private.h -> glog/logging.h" in lane(passes=False)
    fakes.write(sample, {"private.h": "", "sample.cc": "not C++"})
    assert "the build failed" in lane(passes=False)
    nvcc.write_text(fakes.NVCC.replace("esac", "*) echo unsupported GNU >&2; exit 1 ;; esac"))
    assert "cannot compile an empty kernel" in lane("--arch", "all", passes=False)


def test_usage_errors(nox):
    assert "name a cuDNN" in nox("build", passes=False)
    assert "--cudnn: expected one argument" in nox("build", "--cudnn", passes=False)


def test_declared_sessions(nox, sample):
    assert str(["a b", "$c", f"{sample}/sample.cc"]) in nox("echo", "a b", "$c")
    assert "went on" in nox("fail", passes=False)


def test_a_plain_session_gets_a_lane(nox, sample, tmp_path):
    fakes.write(tmp_path / "an sdk", fakes.cudnn("9.10.2"))
    own = """
import nox

@nox.session
def own(session):
    with sessions.build(session, "cpu") as build:
        build.run("python", "-m", "sample.probe")
        build.test()
"""
    (sample / "noxfile.py").write_text((sample / "noxfile.py").read_text() + own)
    assert "1 passed" in nox("own", "--cudnn", "../an sdk", "-k", "opens")
    assert "is not a version" in nox("own", "--cudnn", "nowhere", passes=False)


@pytest.mark.parametrize(
    ("flags", "isolated"),
    [([], True), (["-fb", "none"], False), (["--force-venv-backend=none"], False)],
)
def test_nox_says_whether_environments_are_made(sample, flags, isolated):
    subprocess.run(
        [sys.executable, "-m", "nox", *flags, "-s", "echo", "--", "--no-venv"], check=True
    )
    assert (sample / "build/envs").exists() == isolated


def test_a_wheel_gets_an_environment_of_its_own(scratch, registry):
    registry.add_wheel("shared", "1.0", {"shared.py": "NAME = 'shared'"})
    wheel = registry.add_wheel("built", "1.0", {"built.py": "from shared import NAME"})
    environments = Environments(Project.at(scratch), isolated=True)
    base = environments.shared("test", ["shared"])
    registry.requests.clear()
    assert environments.shared("test", ["shared"]) == base
    lane = environments.with_wheel(base, wheel, scratch / "lane")
    assert registry.requests == []
    assert run([lane.python, "-c", "import built; print(built.NAME)"]) == "shared\n"
    for python, module in ((base.python, "built"), (lane.python, "pytest")):
        with pytest.raises(CannotRunError, match="ModuleNotFoundError"):
            run([python, "-c", f"import {module}"], env=lane.variables)


@pytest.mark.parametrize(
    ("cudnn", "gpu", "asked", "chosen"),
    [
        ((7, 6, 5), None, None, "75 80-virtual"),
        ((7, 6, 5), 90, None, "75 80-virtual"),
        ((7, 6, 5), 70, None, "70-real"),
        ((9, 0, 0), None, None, "80"),
        ((9, 0, 0), 90, None, "90-real"),
        ((9, 0, 0), None, "75,90", "75 90"),
        ((7, 6, 5), None, "all", "50-real 70-real 75 80-virtual"),
        ((9, 29, 0), None, "all", "75-real 80-real 90-real 120"),
    ],
)
def test_architectures(nvcc, cudnn, gpu, asked, chosen):
    device = gpu and Gpu("Fake", gpu, 13)
    assert Toolchain.of(nvcc).architectures(cudnn, device, asked) == chosen.split()


def test_an_unknown_architecture_is_refused(nvcc):
    with pytest.raises(CannotRunError, match="some of 50, 70, 75, 80, 90, 120, not 'sm_90'"):
        Toolchain.of(nvcc).architectures((9, 0, 0), None, "sm_90")


def test_an_old_driver_makes_a_lane_unsupported():
    assert Gpu("Fake", 90, 12).refusal((9, 29, 0), 12) is None
    assert "needs CUDA 13" in Gpu("Fake", 90, 12).refusal((9, 29, 0), 13)
