"""What is known of each release of cuDNN: the GPUs that it runs on, and its faults."""

from typing import NamedTuple

from cudnn_matrix.sdk.model import Version, dotted

# From each release on: the oldest and the newest architecture that it runs on.
ARCHITECTURES: dict[Version, tuple[int, int]] = {
    (0,): (30, 75),
    (8, 0): (35, 89),
    (8, 6): (50, 90),
    (9, 7): (50, 129),
    (9, 11): (75, 129),
}


def cudnn_architectures(cudnn: Version) -> range:
    oldest, newest = ARCHITECTURES[max(since for since in ARCHITECTURES if since <= cudnn)]
    return range(oldest, newest + 1)


class Fault(NamedTuple):
    name: str
    first: Version
    # The first release that is not reported to have it, if there is one.
    end: Version | None
    text: str
    workaround: str
    source: str
    # The architectures that have it, unless all do.
    only_on: range | None = None

    def affects(self, cudnn: Version, architecture: int | None) -> bool:
        on_this_gpu = self.only_on is None or architecture in self.only_on
        return on_this_gpu and self.first <= cudnn and (self.end is None or cudnn < self.end)

    @property
    def remedy(self) -> str:
        return self.workaround + (f", or move to {dotted(self.end)} or later" if self.end else "")


_FRONTEND = "NVIDIA/cudnn-frontend"
_TRANSFORMER_ENGINE = "NVIDIA/TransformerEngine"
_FIRST_WITH_ATTENTION = (8, 9)
FAULTS = (
    Fault(
        "unsynchronised_rnn_backward",
        (0,),
        (7, 6, 5),
        "a bidirectional RNN's backward pass is not synchronised with the caller's stream",
        "synchronise the device after it",
        "apache/mxnet#16391",
    ),
    Fault(
        "nondeterministic_rnn",
        (7, 6, 5),
        (8, 1),
        "RNNs are nondeterministic",
        "set CUBLAS_WORKSPACE_CONFIG=:4096:2",
        "pytorch/pytorch#35661",
    ),
    Fault(
        "slow_convolutions",
        (8, 2, 4),
        (8, 3),
        "some convolution networks are up to twice as slow as on 7.6",
        "time yours with `compare`",
        "cuDNN's release notes",
    ),
    Fault(
        "attention_gradient_strides",
        _FIRST_WITH_ATTENTION,
        (9, 5, 1),
        "attention's backward pass takes the output gradient's strides to be the output's",
        "give both one layout",
        "pytorch/pytorch#134001",
    ),
    Fault(
        "attention_refused",
        (9, 10, 0),
        (9, 10, 2),
        "cudnn-frontend refuses its fp16 and bf16 attention",
        "use another attention kernel",
        _FRONTEND,
    ),
    Fault(
        "attention_slow_first_call",
        (9, 10),
        (9, 11),
        "attention's first call takes over a second",
        "warm it up",
        f"{_FRONTEND}#1066",
    ),
    Fault(
        "attention_dropout",
        (9, 11),
        (9, 14),
        "attention with dropout fails",
        "use another kernel for it",
        "pytorch/pytorch#163903",
    ),
    Fault(
        "attention_window",
        (9, 14, 0),
        (9, 14, 1),
        "a non-causal sliding window over more than 1,024 keys is faulty",
        "use another kernel for it",
        _FRONTEND,
    ),
    Fault(
        "attention_reads_past_keys",
        _FIRST_WITH_ATTENTION,
        (9, 15, 1),
        "attention's backward pass reads out of bounds when a CUDA graph replays it",
        "pad the keys to a multiple of 128",
        f"{_FRONTEND} 1.16.0",
    ),
    Fault(
        "attention_statistics_strides",
        _FIRST_WITH_ATTENTION,
        (9, 26),
        "attention ignores the strides of the softmax statistics, and gives wrong gradients",
        "keep the statistics contiguous",
        f"{_FRONTEND}#304",
    ),
    Fault(
        "attention_on_sm120",
        (9, 7),
        (9, 18, 1),
        "attention is faulty on sm_120",
        "use another attention kernel",
        _TRANSFORMER_ENGINE,
        range(120, 130),
    ),
    Fault(
        "attention_unequal_heads",
        (9, 11),
        None,
        "on sm_90, attention's backward pass is faulty where keys and values have unequal head "
        "sizes of 128 and more, other than 192 and 128",
        "use another kernel for it",
        _TRANSFORMER_ENGINE,
        range(90, 91),
    ),
)
