"""The shapes that are timed."""

import random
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


def random_recurrent(seed):
    """Sizes that nothing was tuned on. Half have a hidden size that is a multiple of 32."""
    rng = random.Random(seed)

    def size(low, high):
        return round(low * (high / low) ** rng.random())

    cell, bidirectional = rng.choice(["lstm", "gru"]), rng.random() < 0.3
    steps, batch, features, hidden = size(16, 512), size(1, 256), size(16, 1024), size(32, 1280)
    hidden, layers = hidden if seed % 2 else hidden // 32 * 32, rng.randint(1, 3)
    name = f"{'Bi' * bidirectional}{cell.upper()} {steps}, {batch}, {features}, {hidden}, {layers}"
    return Recurrent(name, cell, steps, batch, features, hidden, layers, bidirectional)


def ragged_lengths(workload):
    """Even between a quarter of the steps and all of them."""
    rng = random.Random(0)
    return [rng.randint(workload.steps // 4, workload.steps) for _ in range(workload.batch)]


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
