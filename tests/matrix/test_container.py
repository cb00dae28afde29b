"""`container`, with engines that only record their arguments."""

import json
import os
import ssl
import subprocess
import sys
from pathlib import Path

import fakes
import pytest

from cudnn_matrix.container import image, index_settings
from cudnn_matrix.project.config import Project
from cudnn_matrix.sdk.gpu import Gpu
from cudnn_matrix.system.errors import CannotRunError, ProjectError

ROOT = Path(__file__).resolve().parents[2]
TAG = "localhost/a-project-dev:cudnn9"
# It fails, with $STATUS, if its command line matches the pattern $FAILS.
ENGINE = r"""#!/bin/sh
printf '%s\0' "${0##*/}" "$@" >> "$CALLS"; echo >> "$CALLS"
case "${0##*/} $*" in $FAILS) echo "planted fault" >&2; exit "$STATUS" ;; esac
case "$1" in info) echo "$SECURITY" ;; run) read -r typed && echo "ran $typed" ;; esac
exit 0
"""


class Engines:
    def __init__(self, folder, monkeypatch):
        self._folder, self._set = folder, monkeypatch.setenv
        self._set("PATH", str(folder / "bin"))
        self._set("CALLS", str(folder / "calls"))
        self.fail("nothing")

    def install(self, *names):
        fakes.write(self._folder, {f"bin/{name}": ENGINE for name in (*names, "unshare")})

    def fail(self, pattern, status=125):
        self._set("FAILS", pattern)
        self._set("STATUS", str(status))

    def last(self, word):
        """The last command line that held `word`."""
        lines = (self._folder / "calls").read_text().splitlines()
        return [call for line in lines if word in (call := line.split("\0")[:-1])][-1]


@pytest.fixture
def engines(scratch, tmp_path, monkeypatch):
    for name in ("Dockerfile", "matrix.toml", "sdk-lock.json"):
        fakes.write(scratch, {f"ci/{name}": (ROOT / "ci" / name).read_bytes()})
    monkeypatch.delenv("BUILDAH_ISOLATION", raising=False)
    monkeypatch.setattr(image, "find_gpu", lambda: None)
    monkeypatch.setattr(index_settings, "archive", bytes)
    return Engines(tmp_path / "engines", monkeypatch)


@pytest.fixture
def ordinary(monkeypatch):
    monkeypatch.setattr(os, "geteuid", lambda: 1234)
    monkeypatch.setattr(os, "getegid", lambda: 99)


def build(spec="cudnn9", base=None, engine=None):
    return image.build_image(Project.around(Path.cwd()), spec, base, engine)


def test_the_lanes_session_runs_on_the_checkout_with_no_network(invoke, engines, scratch):
    engines.install("docker", "podman")
    options = ["--cudnn", "9.0", "--base", "mine:1", "--test", "--", "-k", "a or b"]
    assert invoke("container", *options, input="").stdout == f"The image is {TAG}\n"
    built, ran = engines.last("build"), engines.last("nox")
    assert (built[0], built[-1]) == ("docker", str(scratch))
    assert {"--build-arg=BASE=mine:1", "--build-arg=CUDNN=cudnn9", f"--tag={TAG}"} < set(built)
    (secret,) = (each for each in built if each.startswith("--secret=id=index-settings,src="))
    assert not Path(secret.rpartition("=")[2]).exists()
    assert ran[-7:] == [TAG, "nox", "-s", "build-cudnn9", "--", "-k", "a or b"]
    assert "--network=none" in ran
    assert [each for each in ran if each.startswith("--volume")] == [
        f"--volume={scratch}:/workspace",
        f"--volume={scratch}/build/containers/cudnn9:/workspace/build",
    ]
    assert f"--name={engines.last('rm')[-1]}" in ran


def test_what_is_piped_reaches_the_shell(invoke, engines):
    engines.install("podman")
    assert invoke("container", "--cudnn", "cudnn9", "--shell", input="ls\n").stdout.endswith(
        "ran ls\n"
    )


def test_a_release_that_is_no_lane(registry, engines):
    registry.add_wheel("nvidia-cudnn-cu12", "9.10.2.21", {})
    engines.install("docker")
    build("9.10").test([])
    assert "--build-arg=CUDNN=9.10.2.21" in engines.last("--network=host")
    assert engines.last("nox")[-5:] == ["-s", "build", "--", "--cudnn", "9.10.2.21"]


@pytest.mark.parametrize(
    ("name", "security", "wanted"),
    [
        ("docker", "[name=seccomp]", {"--user=1234:99", "--gpus=all", "--interactive"}),
        ("docker", "[name=rootless]", {"--user=0:0"}),
        ("podman", "", {"--user=1234:99", "--userns=keep-id", "--device=nvidia.com/gpu=all"}),
        ("buildah", "", {"--user=0:0", "--isolation=rootless", "--device=nvidia.com/gpu=all"}),
    ],
)
def test_a_shell_is_the_developers(engines, ordinary, monkeypatch, name, security, wanted):
    engines.install(name)
    monkeypatch.setenv("SECURITY", security)
    monkeypatch.setattr(image, "find_gpu", lambda: Gpu("Fake", 90, 13))
    build().shell()
    assert {f"--build-arg={each}" for each in ("UID=1234", "GID=99", "GPU=1")} < set(
        engines.last("build")
    )
    assert wanted < set(engines.last("bash"))
    assert "--network=none" not in engines.last("bash")


@pytest.mark.skipif(os.geteuid() != 0, reason="only root can give files away")
@pytest.mark.parametrize(("owner", "inside"), [(0, 1000), (1234, 1234)])
def test_root_runs_as_an_ordinary_user_and_hands_the_files_back(
    engines, scratch, tmp_path, owner, inside
):
    engines.install("podman")
    os.chown(scratch, owner, owner)
    made = fakes.write(scratch / "build/containers/cudnn9", {"lanes/a.whl": ""}) / "lanes/a.whl"
    os.chown(made, 1000, 1000)
    made.with_name("link").symlink_to(tmp_path / "driver")
    build().test([])
    assert f"--user={inside}:{inside}" in engines.last("nox")
    written = [scratch / "build", *(scratch / "build").rglob("*")]
    assert {each.lstat().st_uid for each in written} == {owner}
    assert (tmp_path / "driver").stat().st_uid == 0


def test_an_engine_that_starts_no_container_is_passed_over(engines, ordinary):
    engines.install("docker", "podman", "buildah")
    engines.fail("[dp]*")
    build().test([])
    assert engines.last("nox")[:2] == ["buildah", "run"]
    assert "--network=none" in engines.last("nox")


def test_a_chroot_gets_a_network_namespace_of_its_own(engines, ordinary):
    engines.install("buildah")
    engines.fail("*--isolation=rootless*")
    build().test([])
    assert {"--isolation=chroot", "--layers"} < set(engines.last("build"))
    assert engines.last("nox")[:6] == ["buildah", "unshare", "unshare", "--net", "buildah", "run"]


def test_with_no_engine_each_gives_its_reason(engines):
    engines.install("podman")
    engines.fail("podman run*")
    with pytest.raises(CannotRunError) as raised:
        build()
    assert str(raised.value).splitlines() == [
        "no container engine can run debian:12-slim:",
        "  docker: it is not on PATH",
        "  podman: planted fault",
        "  buildah: it is not on PATH",
    ]


@pytest.mark.parametrize(
    ("fails", "status", "error", "cause"),
    [
        ("docker build*", 1, CannotRunError, "could not build"),
        ("* nox *", 125, CannotRunError, "could not start Nox"),
        ("* nox *", 1, ProjectError, "nox -s build-cudnn9 failed"),
    ],
)
def test_only_a_failed_session_blames_the_project(engines, fails, status, error, cause):
    engines.install("docker")
    engines.fail(fails, status)
    with pytest.raises(error, match=cause):
        build().test([])


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"spec": "system"}, "give a lane or a version"),
        ({"spec": "cudnn99"}, "Did you mean 'cudnn9'"),
        ({"base": "--help"}, "the name of an image"),
        ({"engine": "podmann"}, "Did you mean 'podman'"),
    ],
)
def test_a_wrong_option(engines, options, cause):
    with pytest.raises(CannotRunError, match=cause):
        build(**options)


def test_index_settings_reach_a_step_and_go_with_it(tmp_path, monkeypatch, capsys):
    for name in [each for each in os.environ if each.startswith("PIP_")]:
        monkeypatch.delenv(name)
    index = "https://me:it's$secret@mirror.invalid/simple"
    files = {
        "pip.conf": f"[global]\nindex-url = {index}\ntimeout = 1\ntarget = /here\ncert = ~/ca",
        "ca": "an authority",
        ".netrc": "a log-in",
    }
    home = fakes.write(tmp_path / "a home", files)
    given = {"HOME": home, "PIP_CONFIG_FILE": home / "pip.conf", "NETRC": home / ".netrc"}
    given |= {"PIP_TIMEOUT": 7, "PIP_FIND_LINKS": "/wheels", "CONDA_CHANNEL_ALIAS": "a mirror"}
    for name, value in given.items():
        monkeypatch.setenv(name, str(value))
    (secret := tmp_path / "secret").write_bytes(index_settings.archive())
    assert "left out find-links /wheels" in capsys.readouterr().err

    step = 'env; cat "$PIP_CERT" ~/.netrc'
    env = {"PATH": os.defpath, "INDEX_SETTINGS": secret}
    command = [ROOT / "ci/with-index-settings", "sh", "-c", step]
    *lines, contents = subprocess.check_output(command, env=env, text=True).splitlines()
    seen = dict(line.split("=", 1) for line in lines)
    assert contents == "an authoritya log-in"
    assert (seen["PIP_INDEX_URL"], seen["PIP_TIMEOUT"]) == (index, "7")
    assert seen["CONDA_CHANNEL_ALIAS"] == "a mirror"
    assert ("SSL_CERT_FILE" in seen) == bool(ssl.get_default_verify_paths().cafile)
    assert not {"PIP_TARGET", "PIP_FIND_LINKS"} & set(seen)
    assert not Path(seen["HOME"]).exists()


def test_the_sdks_step_reads_only_the_lanes_and_can_fetch(registry, invoke, scratch, tmp_path):
    def fill(step, cwd, path):
        command = [sys.executable, "-m", "cudnn_matrix.container.fill", step, "a", "1"]
        subprocess.run(command, cwd=cwd, env=os.environ | {"PYTHONPATH": path}, check=True)

    registry.add_cudnn("9.1.0.1")
    registry.add_wheel("gpu-only-12", "1", {})
    lanes = 'format = 1\nlanes.a = { cudnn = "9.1.0.1", cuda = 12 }\n'
    tests = 'test = { requires = [], gpu-requires = ["gpu-only-{cuda}"] }'
    fakes.write(scratch, {"ci/matrix.toml": lanes + tests})
    (scratch / "pyproject.toml").write_text(
        'build-system.build-backend = "scikit_build_core.build"'
    )
    invoke("sdk.lock")
    fill("project", scratch, str(ROOT / "ci"))
    assert (scratch / "build/wheelhouse/gpu_only_12-1-py3-none-any.whl").exists()

    fetcher = scratch / "build/fetcher"
    assert "gpu-only" not in (fetcher / "ci/matrix.toml").read_text()
    assert not {"lane", "release", "report"} & set(os.listdir(fetcher / "cudnn_matrix"))
    fill("sdk", fetcher, "")
    stored = {each.name for each in (tmp_path / "the store/entries").glob("[a-z]*")}
    assert stored == {"cudnn-9.1.0.1-cuda12", "toolchain-cuda12", "runtime-cuda12", "ccache"}


def test_each_lane_has_a_dev_container():
    lanes = Project.at(ROOT).matrix.lanes
    assert sorted(os.listdir(ROOT / ".devcontainer")) == sorted(lanes)
    for lane in lanes:
        folder = ROOT / ".devcontainer" / lane
        settings = json.loads((folder / "devcontainer.json").read_text())
        assert (folder / settings["build"]["dockerfile"]).samefile(ROOT / image.DOCKERFILE)
        assert (folder / settings["build"]["context"]).samefile(ROOT)
        assert settings["build"]["args"] == {"CUDNN": lane}
        assert f"source={settings['initializeCommand'][-1]}," in settings["mounts"][0]
        assert settings["initializeCommand"][-1].endswith(f"/build/containers/{lane}")
