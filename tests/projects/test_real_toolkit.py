"""A lane's CUDA serves what a whole toolkit does, and another toolkit does not get in."""

import os
import shlex
from pathlib import Path

import pytest

from cudnn_matrix.sdk.store import Store

PROGRAM = """#include <cublasLt.h>
#include <cublas_v2.h>
#include <cuda.h>
#include <cudnn.h>
#include <cufft.h>
#include <curand.h>
#include <cusolverDn.h>
#include <cusparse.h>
#include <nvrtc.h>
#include <nvtx3/nvToolsExt.h>
#include <cuda/std/version>
int main() { return cudnnGetVersion() != CUDNN_VERSION; }
"""
LINKS = """void* used[] = {(void*)cublasCreate, (void*)cublasLtCreate, (void*)cuInit,
  (void*)cufftPlan1d, (void*)curandGetVersion, (void*)cusolverDnCreate, (void*)cusparseCreate,
  (void*)nvrtcVersion};
"""
KERNEL = """#include <cudnn.h>
__global__ void kernel() {}
int main() { return cudnnGetVersion() != CUDNN_VERSION; }
"""
MESON = """project('small', 'cpp', 'cuda')
cudnn = meson.get_compiler('cpp').find_library('cudnn')
cuda = dependency('cuda', modules: ['cudart', 'cublas'])
test('opens', executable('main', 'main.cu', dependencies: [cudnn, cuda]))
"""


@pytest.fixture(autouse=True)
def project(tmp_path, monkeypatch):
    (folder := tmp_path / "project").mkdir()
    (folder / "main.cu").write_text(KERNEL)
    monkeypatch.chdir(folder)


def test_every_library_compiles_and_links(shell):
    Path("main.cc").write_text(PROGRAM + LINKS)
    names = (
        "cudnn",
        "cublas",
        "cublasLt",
        "cuda",
        "cufft",
        "curand",
        "cusolver",
        "cusparse",
        "nvrtc",
    )
    run = ("cudnn-matrix", "run", "--cudnn", "9.0.0", "--")
    shell(*run, "c++", "main.cc", *(f"-l{each}" for each in names))
    shell(*run, "sh", "-c", "./a.out && nvcc main.cu $(pkg-config --libs cudnn cublas) && ./a.out")


def test_meson_reaches_loaded(shell):
    Path("meson.build").write_text(MESON)
    shell("cudnn-matrix", "init")
    assert "cuDNN loaded   9.0.0" in shell("nox", "-s", "build-cudnn9")


def test_a_build_that_calls_ccache_itself(shell):
    ccache = Store().path("ccache") / "bin/ccache"
    Path("main.c").write_text("#include <cudnn.h>\nint main() { return !cudnnGetVersion(); }\n")
    Path("Makefile").write_text(
        f"CC = '{ccache}' cc\nLDLIBS = -lcudnn\ncheck: main\n\t./main\nmain: main.o\n"
    )
    shell("cudnn-matrix", "init")
    assert "cuDNN loaded   9.0.0" in shell("nox", "-s", "build-cudnn9")


def test_no_lane_passes_on_a_planted_toolkit(shell, tmp_path, monkeypatch):
    """Another lane's toolkit, with CUDA 13 and cuDNN 9.29, stands for the machine's."""
    Path("Makefile").write_text("check:\n")
    shell("cudnn-matrix", "init")
    printed = shell("cudnn-matrix", "env", "--cudnn", "cudnn-latest")
    lines = (shlex.split(each)[1] for each in printed.splitlines() if each.startswith("export "))
    (planted := tmp_path / "cuda").symlink_to(dict(e.split("=", 1) for e in lines)["CUDA_HOME"])
    for name, folder in (("PATH", "bin"), ("CPATH", "include"), ("LD_LIBRARY_PATH", "lib")):
        monkeypatch.setenv(name, str(planted / folder), prepend=os.pathsep)
    monkeypatch.setenv("CUDA_HOME", str(planted))

    def lane(compiler, status):
        Path("Makefile").write_text(
            f"main:\n\t{compiler} main.cu -lcudnn -o main\ncheck:\n\t./main\n"
        )
        return shell("nox", "-s", "build-cudnn9", status=status)

    assert "cuDNN loaded   9.0.0" in lane("$(CUDA_HOME)/bin/nvcc", 0)
    for compiler in (f"nvcc -I{planted}/include", f"{planted}/bin/nvcc"):
        output = lane(compiler, 1)
        assert "That is cuDNN 9.29.0 with CUDA 13.0" in output
        assert "led there by Makefile:2" in output
