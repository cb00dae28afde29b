"""A user who has a copy of the repository, and nothing of this checkout or its lanes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).resolve().parents[2]


class User:
    def __init__(self, folder):
        self.folder = folder
        path = [each for each in os.get_exec_path() if not Path(each).is_relative_to(ROOT)]
        lanes = ("LD_LIBRARY_PATH", "PYTHONPATH", "CUDA_PATH", "CUDNN_MATRIX_")
        self.variables = {
            name: value
            for name, value in os.environ.items()
            if name == "CUDNN_MATRIX_HOME" or not name.startswith(lanes)
        } | {"PATH": os.pathsep.join(path), "CONAN_HOME": str(folder / "conan home")}

    def run(self, *command, cwd=None, passes=True):
        """Returns both streams."""
        done = subprocess.run(
            list(map(str, command)),
            env=self.variables,
            cwd=cwd or self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.STDOUT,
            text=True,
            check=False,
        )
        assert (done.returncode == 0) == passes, done.stdout
        return done.stdout

    def activate(self):
        """Enters a new Python environment."""
        self.run(sys.executable, "-m", "venv", self.folder / "venv")
        # CMake takes this Python first, and Nox has set it to its own.
        self.variables["VIRTUAL_ENV"] = str(self.folder / "venv")
        self.variables["PATH"] = f"{self.folder}/venv/bin{os.pathsep}{self.variables['PATH']}"

    def install(self, *arguments, passes=True):
        return self.run("python", "-m", "pip", "install", "--no-compile", *arguments, passes=passes)

    def clone(self):
        """A repository of the working tree as it is now."""
        copy = self.folder / "repository"
        for name in self.run("git", "ls-files", "-zco", "--exclude-standard", cwd=ROOT).split("\0"):
            if (ROOT / name).is_file():
                (copy / name).parent.mkdir(parents=True, exist_ok=True)
                shutil.copy(ROOT / name, copy / name, follow_symlinks=False)
        identity = ["-c", "user.name=test", "-c", "user.email=test@example.org"]
        for words in (["init"], ["add", "."], ["commit", "--no-gpg-sign", "-m", "Copy"]):
            self.run("git", *identity, *words, cwd=copy)
        return copy

    def build(self, project, *options):
        """Makes distributions in a folder, which it returns."""
        self.run(sys.executable, "-m", "build", *options, "--outdir", self.folder / "dist", project)
        return self.folder / "dist"


@pytest.fixture
def user(tmp_path):
    folder = tmp_path / "a user"
    folder.mkdir()
    yield User(folder)
    # With NVIDIA's wheels in it, it is gigabytes.
    shutil.rmtree(folder / "venv", ignore_errors=True)
