"""What is known to be wrong with a release, and whether it suits the GPU."""

from collections.abc import Iterator

from cudnn_matrix.analysis.findings import Finding
from cudnn_matrix.doctor.installs import Install
from cudnn_matrix.sdk.gpu import Gpu
from cudnn_matrix.sdk.known import FAULTS, cudnn_architectures


def known_faults(install: Install, gpu: Gpu | None) -> Iterator[Finding]:
    for fault in FAULTS:
        if install.version and fault.affects(install.version, gpu.architecture if gpu else None):
            yield Finding(
                str(install.front),
                0,
                "known-fault",
                f"in cuDNN {install.release}, {fault.text} ({fault.source})",
                level="note",
                remedy=fault.remedy,
            )


def gpu_problems(install: Install, gpu: Gpu, in_use: bool) -> Iterator[Finding]:
    def problem(message: str, remedy: str) -> Finding:
        level = "error" if in_use else "note"
        text = f"cuDNN {install.release} {message}"
        return Finding(str(install.front), 0, "unsuited-gpu", text, level=level, remedy=remedy)

    supported = cudnn_architectures(install.version or (install.major, 0))
    if install.version and gpu.architecture not in supported:
        yield problem(
            f"runs on sm_{supported[0]} to sm_{supported[-1]}, "
            f"but {gpu.name} is sm_{gpu.architecture}",
            f"install {'a newer' if gpu.architecture > supported[-1] else 'an older'} cuDNN",
        )
    if install.cuda and gpu.driver_cuda < install.cuda:
        yield problem(
            f"is built for CUDA {install.cuda}, but the driver has CUDA {gpu.driver_cuda}",
            f"update the driver, or install a cuDNN for CUDA {gpu.driver_cuda}",
        )
