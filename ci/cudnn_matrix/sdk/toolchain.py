"""The compilers: CUDA's, from the store or the machine, and the machine's C++ compiler."""

import os
import re
import shlex
import shutil
import tempfile
from dataclasses import dataclass
from pathlib import Path

from cudnn_matrix.sdk.gpu import Gpu
from cudnn_matrix.sdk.known import cudnn_architectures
from cudnn_matrix.sdk.model import Version, dotted
from cudnn_matrix.system.errors import CannotRunError
from cudnn_matrix.system.process import attempt, run


def host_compiler() -> list[str]:
    name, *flags = shlex.split(os.environ.get("CXX", "").strip() or "c++")
    if path := shutil.which(name):
        return [path, *flags]
    raise CannotRunError(f"no C++ compiler named {name} is on PATH: install one, or set CXX")


@dataclass(frozen=True)
class Toolchain:
    nvcc: Path
    version: Version
    # The folder that holds the include/ and lib/ of the CUDA runtime.
    target_dir: Path

    @classmethod
    def of(cls, nvcc: Path) -> "Toolchain":
        version = re.search(r"\bV(\d+)\.(\d+)\.(\d+)", run([nvcc, "--version"]))
        # nvcc may be a wrapper script, so only it knows where its toolkit is.
        plan = attempt([nvcc, "--dryrun", "-E", "-x", "cu", os.devnull]).stderr
        include = re.search(r'^#\$ INCLUDES="-I(.+?)"', plan, re.M)
        if not (version and include):
            raise CannotRunError(f"{nvcc} does not tell its version and include path:\n{plan}")
        return cls(nvcc, tuple(map(int, version.groups())), Path(include[1]).parent.resolve())

    @classmethod
    def of_machine(cls) -> "Toolchain | None":
        names = (os.environ.get("CUDACXX"), "nvcc", "/usr/local/cuda/bin/nvcc")
        found = next(filter(None, (shutil.which(name) for name in names if name)), None)
        return cls.of(Path(found)) if found else None

    def verify(self) -> None:
        """Fails if nvcc cannot work here, so that the project does not get the blame."""
        with tempfile.TemporaryDirectory() as folder:
            Path(folder, "empty.cu").write_text("__global__ void kernel() {}\n")
            host = os.environ.get("CUDAHOSTCXX")
            command = [str(self.nvcc), *(["-ccbin", host] if host else []), "-c", "empty.cu"]
            done = attempt(command, cwd=Path(folder))
        if done.returncode:
            raise CannotRunError(
                f"CUDA {dotted(self.version)} cannot compile an empty kernel. If it refuses this "
                f"machine's C++ compiler, name another in CXX and CUDAHOSTCXX.\n{done.stderr}"
            )

    def architectures(self, cudnn: Version, gpu: Gpu | None, request: str | None) -> list[str]:
        """The value of CMAKE_CUDA_ARCHITECTURES, for a request of 'all', '80,90' or none."""
        known = sorted({int(n) for n in re.findall(r"\d+", run([self.nvcc, "--list-gpu-arch"]))})
        shared = [each for each in known if each in cudnn_architectures(cudnn)]
        if not shared:
            raise CannotRunError(
                f"CUDA {dotted(self.version)} and cuDNN {dotted(cudnn)} share no GPU architecture"
            )
        # With no suffix CMake adds PTX, which newer GPUs compile as they load it. cuDNN 7.6 ends
        # at sm_75, but a project's own kernels may need sm_80's instructions on those GPUs.
        beyond = ["80-virtual"] if shared[-1] < 80 and 80 in known else []
        if request == "all":
            return [*(f"{each}-real" for each in shared[:-1]), str(shared[-1]), *beyond]
        if request is not None:
            chosen = [each.strip() for each in request.split(",")]
            if not set(chosen) <= set(map(str, known)):
                offered = ", ".join(map(str, known))
                raise CannotRunError(f"--arch takes 'all' or some of {offered}, not '{request}'")
            return chosen
        if gpu and gpu.architecture in shared:
            return [f"{gpu.architecture}-real"]
        return [str(max((each for each in shared if each <= 80), default=shared[0])), *beyond]
