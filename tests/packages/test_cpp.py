"""unspool for C++, through `cmake --install` and through Conan."""

import json
import os
import re
import shutil
import subprocess

import pytest
from conftest import ROOT

NINJA = "tools.cmake.cmaketoolchain:generator=Ninja"


@pytest.fixture
def repository(user):
    user.activate()
    user.install("cmake", "ninja", "conan")
    user.variables |= {"CMAKE_EXPORT_COMPILE_COMMANDS": "ON", "CUDAARCHS": "80-real"}
    return user.clone()


def include_folders(build):
    (database,) = build.rglob("compile_commands.json")
    (entry,) = json.loads(database.read_text())
    return re.findall(r'(?:-I|-isystem )("[^"]+"|\S+)', entry["command"])


def test_an_install_can_be_moved_and_needs_nothing_that_built_it(user, repository):
    user.run("cmake", "-S", repository, "-B", "build", "-G", "Ninja", "-DUNSPOOL_CUDA=OFF")
    user.run("cmake", "--build", "build")
    user.run("cmake", "--install", "build", "--prefix", "prefix")
    moved = (user.folder / "prefix").rename(user.folder / "moved")
    (repository / "test_package").rename(user.folder / "consumer")
    for folder in (repository, user.folder / "build"):
        shutil.rmtree(folder)

    user.run("cmake", "-S", "consumer", "-B", "build", "-GNinja", f"-DCMAKE_PREFIX_PATH={moved}")
    user.run("cmake", "--build", "build")
    assert "y = 0.0908" in user.run(user.folder / "build/consumer")
    assert include_folders(user.folder / "build") == [f'"{moved}/include"']


def test_conan_create_for_the_cpu(user, repository):
    user.run("conan", "profile", "detect")
    said = user.run("conan", "create", repository, "--no-remote", "-c", NINJA)
    assert "building for the CPU only" in said
    assert re.search(r"y = 0\.0908.*cuDNN built none", said)


def test_conan_create_on_a_lanes_cudnn(user, repository):
    if not (version := os.environ.get("CUDNN_MATRIX_CUDNN_VERSION")):
        pytest.skip("no lane with a cuDNN was built: run `nox -s packages`")
    describe = [ROOT / "ci/dev", "invoke", "sdk.conan", "--cudnn", version]
    profile = subprocess.check_output(describe, env=user.variables, cwd=ROOT)
    (user.folder / "lane.profile").write_bytes(profile)
    user.install("--no-deps", "nvidia-cudnn-frontend")
    options = ["--profile:all=./lane.profile", "--options=unspool/*:cuda=True", "--build=missing"]
    said = user.run("conan", "create", repository, "--no-remote", "-c", NINJA, *options)
    assert re.search(rf"y = 0\.0908.*cuDNN built {version}, loaded {version}", said)
    assert f"cudnn/{version}@" in user.run("conan", "list", "unspool/*:*")
    (folder,) = include_folders(repository / "test_package")
    assert "/p/b/unspo" in folder
