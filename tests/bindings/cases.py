"""Problems on seeded random data, which run on a target or on the reference."""

from dataclasses import dataclass, field

import numpy as np
import pytest
import reference
from audit import RnnProblem
from targets import ARCHITECTURE, tables_reason

import unspool


@dataclass
class Rnn:
    cell: str = "lstm"
    steps: int = 5
    batch: int = 3
    input: int = 6
    hidden: int = 8
    layers: int = 1
    bidirectional: bool = False
    projection: int = 0
    bias: bool = True
    state: bool = True
    batch_first: bool = False
    lengths: list | None = None
    dropout: float = 0.0
    packed: bool = False
    seed: int = 0
    resets: np.ndarray | None = None

    @classmethod
    def random(cls, seed):
        rng = np.random.default_rng(seed)
        cell = ["lstm", "gru", "lstm", "tanh", "gru", "relu"][seed % 6]
        steps, batch, hidden = (int(rng.integers(1, high)) for high in (12, 15, 70))
        coin = iter(rng.random(8).tolist())
        return cls(
            cell, steps, batch, int(rng.integers(1, 40)), hidden, int(rng.integers(1, 4)),
            bidirectional=next(coin) < 0.5,
            projection=int(rng.integers(hidden)) if cell == "lstm" and next(coin) < 0.5 else 0,
            bias=next(coin) < 0.75,
            state=next(coin) < 0.6,
            batch_first=next(coin) < 0.5,
            lengths=rng.integers(0, steps + 1, batch).tolist() if next(coin) < 0.5 else None,
            dropout=0.3 if next(coin) < 0.4 else 0.0,
            packed=next(coin) < 0.5,
            seed=seed,
        )  # fmt: skip

    def draw(self, target):
        """The inputs, and the outputs' gradients, in float64 and time-major."""
        if target.engine in ("cuda", "cuda:tiled") and ARCHITECTURE < 80:
            pytest.skip("the cuda engine needs sm_80 for recurrent operators")
        on_cudnn = (target.engine or "").startswith("cudnn")
        if on_cudnn and (reason := RnnProblem(dtype=target.dtype).ask().table):
            pytest.skip(reason)
        rng = np.random.default_rng(self.seed)
        suffixes = ["", "_reverse"][: 1 + self.bidirectional]
        size, rows = self.projection or self.hidden, reference.GATES[self.cell] * self.hidden
        # ReLU's gradient jumps at zero, where a short mantissa cannot tell the side. Avoid it.
        off_kink = self.cell == "relu" and (target.tf32 or target.dtype.endswith("16"))
        data = {}
        for name in (f"_l{layer}{suffix}" for layer in range(self.layers) for suffix in suffixes):
            width = self.input if name.startswith("_l0") else size * len(suffixes)
            shapes = {"weight_ih": (rows, width), "weight_hh": (rows, size)}
            if self.projection:
                shapes["weight_hr"] = (size, self.hidden)
            for member, shape in shapes.items():
                gain = (0.2 if off_kink else 1) / shape[1] ** 0.5
                data[member + name] = gain * rng.uniform(-1, 1, shape)
            if self.bias or off_kink:
                data["bias_ih" + name], data["bias_hh" + name] = rng.uniform(-0.5, 0.5, (2, rows))
                data["bias_ih" + name] += off_kink * rng.choice([-4, 4], rows)
        slots = self.layers * len(suffixes)
        for name, shape in {
            "x": (self.steps, self.batch, self.input),
            "dy": (self.steps, self.batch, size * len(suffixes)),
            **dict.fromkeys(("h0", "dh"), (slots, self.batch, size)),
            **dict.fromkeys(("c0", "dc"), (slots, self.batch, self.hidden)),
        }.items():
            absent = name in ("h0", "c0") and not self.state
            data[name] = np.zeros(shape) if absent else rng.standard_normal(shape)
        return {name: target.round(values) for name, values in data.items()}

    def expect(self, data):
        outputs, backward = reference.recurrent(
            self.cell, data["x"], weights_in(data), data["h0"], data["c0"],
            self.lengths, self.dropout, self.seed, self.resets,
        )  # fmt: skip
        return self._own(outputs | backward(data["dy"], data["dh"], data["dc"]))

    def upload(self, target, data):
        arrays = dict(data)
        for name in ("x", "dy"):
            arrays[name] = data[name].copy()
            for b, length in enumerate(self.lengths or []):
                arrays[name][length:, b] = np.nan  # Padding must never be read.
            arrays[name] = self._turn(arrays[name])
        if not self.state:
            arrays["h0"] = arrays["c0"] = None
        if self.resets is not None:
            arrays["resets"] = self._turn(self.resets)
        return {name: target.put(values) for name, values in arrays.items()}

    def forward(self, target, arrays, **options):
        weights = unspool.pack(weights_in(arrays)) if self.packed else weights_in(arrays)
        options = {
            "lengths": self.lengths,
            "resets": arrays.get("resets"),
            "batch_first": self.batch_first,
            "dropout": self.dropout,
            "seed": self.seed,
            "engine": target.engine,
            "tf32": target.tf32,
        } | options
        if self.cell == "lstm":
            y, (h, c) = unspool.lstm(arrays["x"], weights, (arrays["h0"], arrays["c0"]), **options)
            return {"y": y, "h": h, "c": c}
        if self.cell == "gru":
            y, h = unspool.gru(arrays["x"], weights, arrays["h0"], **options)
        else:
            y, h = unspool.rnn(
                arrays["x"], weights, arrays["h0"], nonlinearity=self.cell, **options
            )
        return {"y": y, "h": h}

    def backward(self, tape, arrays, **options):
        if self.cell == "lstm":
            g = unspool.lstm_backward(tape, arrays["dy"], (arrays["dh"], arrays["dc"]), **options)
        else:
            backward = unspool.gru_backward if self.cell == "gru" else unspool.rnn_backward
            g = backward(tape, arrays["dy"], arrays["dh"], **options)
        return self._own({"x": g.x, "h0": g.h0, "c0": g.c0, **g.weights})

    def train(self, target, arrays, **options):
        tape = unspool.Tape()
        return self.forward(target, arrays, tape=tape, **options) | self.backward(tape, arrays)

    def download(self, target, results):
        found = {name: target.get(array) for name, array in results.items()}
        return {name: self._turn(a) if name in ("x", "y") else a for name, a in found.items()}

    def _turn(self, sequences):
        return sequences.swapaxes(0, 1) if self.batch_first else sequences

    def _own(self, results):
        foreign = () if self.cell == "lstm" else ("c", "c0")
        return {name: array for name, array in results.items() if name not in foreign}


def weights_in(data):
    return {name: array for name, array in data.items() if name.startswith(("weight", "bias"))}


@dataclass
class Attention:
    batch: int = 2
    heads: int = 2
    kv_heads: int = 2
    queries: int = 70
    keys: int = 90
    size: int = 32
    value_size: int = 32
    mask: str | None = None
    mask_shape: tuple = ()
    heads_inside: bool = False
    options: dict = field(default_factory=dict)
    seed: int = 0
    segments: np.ndarray | None = None

    @classmethod
    def random(cls, seed, sizes=(1, 7, 20, 32, 64, 72, 128, 136, 300), longest=199):
        rng = np.random.default_rng(seed)
        batch, kv_heads, group = rng.integers(1, 4, 3).tolist()
        queries, keys = rng.integers(1, longest + 1, 2).tolist()
        size, value_size = rng.choice(sizes, 2).tolist()
        bounds = [
            int(rng.integers((longest + 1) // 2)) if rng.random() < 0.7 else None for _ in range(2)
        ]
        choices = {
            "causal": True,
            "window": tuple(bounds),
            "q_lengths": rng.integers(0, queries + 1, batch).tolist(),
            "kv_lengths": rng.integers(0, keys + 1, batch).tolist(),
            "scale": 0.6 / size**0.5,
            "dropout": 0.25,
        }
        scores = (batch, kv_heads * group, queries, keys)
        return cls(
            batch, kv_heads * group, kv_heads, queries, keys, size,
            value_size if rng.random() < 0.4 else size,
            mask=[None, None, "boolean", "additive"][rng.integers(4)],
            mask_shape=tuple(n if rng.random() < 0.7 else 1 for n in scores)[rng.integers(3) :],
            heads_inside=rng.random() < 0.5,
            options={name: value for name, value in choices.items() if rng.random() < 0.3},
            seed=seed,
        )  # fmt: skip

    def draw(self, target):
        rng = np.random.default_rng(self.seed)
        shapes = {
            "q": (self.batch, self.heads, self.queries, self.size),
            "k": (self.batch, self.kv_heads, self.keys, self.size),
            "v": (self.batch, self.kv_heads, self.keys, self.value_size),
            "dout": (self.batch, self.heads, self.queries, self.value_size),
        }
        data = {name: target.round(rng.standard_normal(shape)) for name, shape in shapes.items()}
        data["mask"] = rng.random(self.mask_shape) < 0.8 if self.mask else None
        if self.mask == "additive":
            bias = target.round(rng.standard_normal(self.mask_shape))
            data["mask"] = np.where(data["mask"], bias, -np.inf)
        return data

    def expect(self, data, **extra):
        out, backward = reference.attention(
            data["q"], data["k"], data["v"], mask=data["mask"], seed=self.seed,
            segments=self.segments, **self.options, **extra,
        )  # fmt: skip
        return {"out": out, **backward(data["dout"])}

    def upload(self, target, data):
        arrays = {name: target.put(values) for name, values in data.items()}
        arrays["segments"] = None if self.segments is None else target.move(self.segments)
        for name in ("q", "k", "v") if self.heads_inside else ():
            arrays[name] = target.put(data[name].swapaxes(1, 2)).swapaxes(1, 2)
        return arrays

    def forward(self, target, arrays, **options):
        defaults = {"seed": self.seed, "engine": target.engine, "tf32": target.tf32}
        options = defaults | {"segments": arrays.get("segments")} | self.options | options
        q, k, v, mask = (arrays[name] for name in ("q", "k", "v", "mask"))
        if target.cudnn_first:
            try:
                return {
                    "out": unspool.attention(q, k, v, mask=mask, **options | {"engine": "cudnn"})
                }
            except unspool.UnsupportedError as error:
                tables_reason(error)
        return {"out": unspool.attention(q, k, v, mask=mask, **options)}

    def train(self, target, arrays, **options):
        tape = unspool.Tape()
        out = self.forward(target, arrays, tape=tape, **options)
        return out | unspool.attention_backward(tape, arrays["dout"])._asdict()

    def download(self, target, results):
        return {name: target.get(array) for name, array in results.items()}


def verify(case, target, data=None, **options):
    """Inference and training, against the reference. Returns what training gave."""
    data = case.draw(target) if data is None else data
    expected, arrays = case.expect(data), case.upload(target, data)
    inferred = case.download(target, case.forward(target, arrays, **options))
    target.check_engine()
    target.check(inferred, {name: expected[name] for name in inferred})
    trained = case.download(target, case.train(target, arrays, **options))
    target.check_engine()
    target.check(trained, expected)
    return trained
