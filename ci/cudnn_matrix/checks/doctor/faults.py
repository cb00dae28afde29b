"""What is known to be wrong with a release, and whether it suits the GPU."""

from collections.abc import Iterator
from typing import NamedTuple

from cudnn_matrix.checks.doctor.installs import Install
from cudnn_matrix.checks.findings import Finding
from cudnn_matrix.sdk.gpu import Gpu, cudnn_architectures
from cudnn_matrix.sdk.model import Version, dotted


class _Fault(NamedTuple):
    first: Version
    # The first release that is not reported to have it.
    end: Version
    text: str
    workaround: str
    source: str


_FRONTEND = "NVIDIA/cudnn-frontend"
_FIRST_WITH_ATTENTION = (8, 9)
_FAULTS = (
    _Fault(
        (0,),
        (7, 6, 5),
        "a bidirectional RNN's backward pass is not synchronised with the caller's stream",
        "synchronise the device after it",
        "apache/mxnet#16391",
    ),
    _Fault(
        (7, 6, 5),
        (8, 1),
        "RNNs are nondeterministic",
        "set CUBLAS_WORKSPACE_CONFIG=:4096:2",
        "pytorch/pytorch#35661",
    ),
    _Fault(
        (8, 2, 4),
        (8, 3),
        "some convolution networks are up to twice as slow as on 7.6",
        "time yours with `compare`",
        "cuDNN's release notes",
    ),
    _Fault(
        _FIRST_WITH_ATTENTION,
        (9, 5, 1),
        "attention's backward pass takes the output gradient's strides to be the output's",
        "give both one layout",
        "pytorch/pytorch#134001",
    ),
    _Fault(
        (9, 10, 0),
        (9, 10, 2),
        "cudnn-frontend refuses its fp16 and bf16 attention",
        "use another attention kernel",
        _FRONTEND,
    ),
    _Fault(
        (9, 10),
        (9, 11),
        "attention's first call takes over a second",
        "warm it up",
        f"{_FRONTEND}#1066",
    ),
    _Fault(
        (9, 11),
        (9, 14),
        "attention with dropout fails",
        "use another kernel for it",
        "pytorch/pytorch#163903",
    ),
    _Fault(
        (9, 14, 0),
        (9, 15),
        "a non-causal sliding window over more than 1,024 keys is faulty",
        "use another kernel for it",
        _FRONTEND,
    ),
    _Fault(
        _FIRST_WITH_ATTENTION,
        (9, 15, 1),
        "attention's backward pass reads out of bounds when a CUDA graph replays it",
        "pad the keys to a multiple of 128",
        f"{_FRONTEND} 1.16.0",
    ),
    _Fault(
        _FIRST_WITH_ATTENTION,
        (9, 26),
        "attention ignores the strides of the softmax statistics, and gives wrong gradients",
        "keep the statistics contiguous",
        f"{_FRONTEND}#304",
    ),
)


def known_faults(install: Install) -> Iterator[Finding]:
    for fault in _FAULTS:
        if install.version and fault.first <= install.version < fault.end:
            yield Finding(
                str(install.front),
                0,
                "known-fault",
                f"in cuDNN {install.release}, {fault.text} ({fault.source})",
                level="note",
                remedy=f"{fault.workaround}, or move to {dotted(fault.end)} or later",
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
