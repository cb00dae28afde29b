"""What is known of each release of cuDNN: the GPUs that it runs on, and its faults."""

from typing import NamedTuple

from cudnn_matrix.sdk.model import Version

# From each release on: the oldest and the newest architecture that it runs on.
_ARCHITECTURES: dict[Version, tuple[int, int]] = {
    (0,): (30, 75),
    (8, 0): (35, 89),
    (8, 6): (50, 90),
    (9, 7): (50, 129),
    (9, 11): (75, 129),
}


def cudnn_architectures(cudnn: Version) -> range:
    oldest, newest = _ARCHITECTURES[max(since for since in _ARCHITECTURES if since <= cudnn)]
    return range(oldest, newest + 1)


class Fault(NamedTuple):
    first: Version
    # The first release that is not reported to have it.
    end: Version
    text: str
    workaround: str
    source: str


_FRONTEND = "NVIDIA/cudnn-frontend"
_FIRST_WITH_ATTENTION = (8, 9)
FAULTS = (
    Fault(
        (0,),
        (7, 6, 5),
        "a bidirectional RNN's backward pass is not synchronised with the caller's stream",
        "synchronise the device after it",
        "apache/mxnet#16391",
    ),
    Fault(
        (7, 6, 5),
        (8, 1),
        "RNNs are nondeterministic",
        "set CUBLAS_WORKSPACE_CONFIG=:4096:2",
        "pytorch/pytorch#35661",
    ),
    Fault(
        (8, 2, 4),
        (8, 3),
        "some convolution networks are up to twice as slow as on 7.6",
        "time yours with `compare`",
        "cuDNN's release notes",
    ),
    Fault(
        _FIRST_WITH_ATTENTION,
        (9, 5, 1),
        "attention's backward pass takes the output gradient's strides to be the output's",
        "give both one layout",
        "pytorch/pytorch#134001",
    ),
    Fault(
        (9, 10, 0),
        (9, 10, 2),
        "cudnn-frontend refuses its fp16 and bf16 attention",
        "use another attention kernel",
        _FRONTEND,
    ),
    Fault(
        (9, 10),
        (9, 11),
        "attention's first call takes over a second",
        "warm it up",
        f"{_FRONTEND}#1066",
    ),
    Fault(
        (9, 11),
        (9, 14),
        "attention with dropout fails",
        "use another kernel for it",
        "pytorch/pytorch#163903",
    ),
    Fault(
        (9, 14, 0),
        (9, 15),
        "a non-causal sliding window over more than 1,024 keys is faulty",
        "use another kernel for it",
        _FRONTEND,
    ),
    Fault(
        _FIRST_WITH_ATTENTION,
        (9, 15, 1),
        "attention's backward pass reads out of bounds when a CUDA graph replays it",
        "pad the keys to a multiple of 128",
        f"{_FRONTEND} 1.16.0",
    ),
    Fault(
        _FIRST_WITH_ATTENTION,
        (9, 26),
        "attention ignores the strides of the softmax statistics, and gives wrong gradients",
        "keep the statistics contiguous",
        f"{_FRONTEND}#304",
    ),
)
