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
    projection: int = 0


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
# Wide batches and large layers, as in Dorado, DPRNN, ELMo and RNN-T.
LARGE = [
    Recurrent("basecaller", "lstm", 200, 2048, 384, 384, 2),
    Recurrent("separation", "lstm", 100, 2000, 64, 128, 1, True),
    Recurrent("big", "lstm", 70, 64, 2048, 2048),
    Recurrent("projected", "lstm", 100, 32, 512, 2048, 2, projection=512),
]
# Steps, batch, input and hidden.
NORMALISED = [(20, 32, 256, 256), (128, 8, 512, 128), (128, 256, 128, 128), (100, 32, 512, 512)]


def random_recurrent(seed, widest=256, largest=1280):
    """Sizes that nothing was tuned on. Half have a hidden size that is a multiple of 32."""
    rng = random.Random(seed)

    def size(low, high):
        return round(low * (high / low) ** rng.random())

    cell, bidirectional = rng.choice(["lstm", "gru"]), rng.random() < 0.3
    steps, batch, features, hidden = (
        size(16, 512),
        size(1, widest),
        size(16, 1024),
        size(32, largest),
    )
    hidden, layers = hidden if seed % 2 else hidden // 32 * 32, rng.randint(1, 3)
    steps = min(steps, max(8, 2**26 // (batch * hidden)))  # So that any GPU has the memory.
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
    # So many heads of queries share one of keys.
    group: int = 1
    # The keys that a query sees before its own, the shortest sequence, and a segment's mean length.
    window: int = 0
    shortest: int = 0
    segment: int = 0

    @property
    def name(self):
        heads = f"{self.heads} ({self.heads // self.group})" if self.group > 1 else self.heads
        words = [self.batch, heads, *self[2:5], *["causal"] * self.causal]
        sparse = zip(("a window of", "lengths from", "segments of"), self[7:], strict=True)
        return ", ".join([*map(str, words), *(f"{what} {n}" for what, n in sparse if n)])


ATTENTION = [
    Attention(32, 12, 512, 512, 64),
    Attention(16, 32, 1024, 1024, 64, True),
    Attention(4, 16, 4096, 4096, 128),
    Attention(4, 16, 4096, 4096, 128, True),
    Attention(1, 16, 16384, 16384, 128, True),
    Attention(2, 8, 8192, 8192, 256, True),
    Attention(8, 32, 1, 8192, 128),
]
GROUPS = {
    "short": [Attention(2048, 3, 49, 49, 32), Attention(1024, 4, 64, 64, 32, True)],
    "dense": [
        Attention(128, 12, 197, 197, 64),
        Attention(16, 12, 1024, 1024, 64, True),
        Attention(2, 32, 4096, 4096, 128, True, 4),
        Attention(1, 16, 16384, 16384, 128),
    ],
    "sparse": [
        Attention(64, 12, 512, 512, 64, shortest=64),
        Attention(2, 32, 8192, 8192, 128, True, 4, window=512),
        Attention(4, 16, 4096, 4096, 128, True, segment=512),
    ],
    "decoding": [Attention(1, 32, 1, 8192, 128, group=4), Attention(32, 32, 1, 2048, 128, group=4)],
}


def random_attention(group, seed):
    """Of any length, with heads of a multiple of 8, which is what the peers take."""
    rng = random.Random(f"{group} {seed}")

    def size(low, high):
        return round(low * (high / low) ** rng.random())

    share, causal = rng.choice([1, 1, 2, 4]), rng.random() < 0.5
    heads, width = share * rng.randint(2, 8), 8 * (size(1, 8) if group == "short" else size(4, 32))
    if group == "decoding":
        return Attention(
            size(1, 48), heads, rng.choice([1, 1, 4]), size(500, 16000), width, group=share
        )
    length = size(8, 100) if group == "short" else size(300, 6000)
    batch = max(1, size(2**22, 2**25) // (heads * length * width))
    shape = Attention(batch, heads, length, length, width, causal, share)
    if group != "sparse":
        return shape
    kind = ("window", "shortest", "segment")[seed % 3]
    return shape._replace(causal=causal or kind == "window", **{kind: length // size(4, 16)})
