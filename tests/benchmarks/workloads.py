"""The shapes that are timed."""

from typing import NamedTuple


class Recurrent(NamedTuple):
    name: str
    cell: str
    steps: int
    batch: int
    input: int
    hidden: int
    layers: int = 1
    bidirectional: bool = False


RECURRENT = [
    Recurrent("rl-actor", "lstm", 1, 64, 256, 256),
    Recurrent("rl-learner", "lstm", 20, 32, 256, 256),
    Recurrent("rl-rollout", "lstm", 128, 8, 512, 128),
    Recurrent("stream", "gru", 200, 1, 128, 256, 2),
    Recurrent("timeseries", "gru", 512, 128, 32, 64, 2),
    Recurrent("tagger", "lstm", 64, 64, 300, 256, 2, True),
    Recurrent("speech", "lstm", 300, 32, 512, 512, 3, True),
    Recurrent("lm", "lstm", 70, 64, 1024, 1024, 2),
    Recurrent("long", "lstm", 1024, 16, 768, 768),
]


class Attention(NamedTuple):
    batch: int
    heads: int
    queries: int
    keys: int
    size: int
    causal: bool = False

    @property
    def name(self):
        return ", ".join(map(str, self[:5])) + ", causal" * self.causal


ATTENTION = [
    Attention(32, 12, 512, 512, 64),
    Attention(16, 32, 1024, 1024, 64, True),
    Attention(4, 16, 4096, 4096, 128),
    Attention(4, 16, 4096, 4096, 128, True),
    Attention(1, 16, 16384, 16384, 128, True),
    Attention(2, 8, 8192, 8192, 256, True),
    Attention(8, 32, 1, 8192, 128),
]
