"""Our attention kernels beside the best of cuDNN and PyTorch's back ends, in the GPU's own time."""

import statistics
import warnings
from functools import partial

import torch
import workloads
from measure import check, gpu_seconds, speedup
from tables import row, table
from torch.nn.attention import SDPBackend, sdpa_kernel

import unspool

RANDOM_SHAPES = 6
# What an H100 reaches, a second.
FLOPS, BYTES = 800e12, 3e12


class Problem:
    """Each method gives the output, and in training the three gradients."""

    def __init__(self, workload, dtype):
        w = self.workload = workload
        keys = w.heads // w.group, w.keys
        self.q, self.k, self.v, self.dout = (
            torch.randn(w.batch, length, heads, w.size, device="cuda", dtype=dtype).transpose(1, 2)
            for heads, length in ((w.heads, w.queries), keys, keys, (w.heads, w.queries))
        )
        self.options = {"causal": w.causal}
        i, j = (torch.arange(n, device="cuda") for n in (w.queries, w.keys))
        i, starts = i[:, None], (j == 0).expand(w.batch, -1)
        self.seen = (j <= i if w.causal else j + i >= 0)[None]
        self.exists = torch.ones_like(starts)
        if w.window:
            self.options["window"] = w.window, None
            self.seen = self.seen & (j >= i - w.window)
        if w.shortest:
            lengths = torch.randint(w.shortest, w.keys + 1, (w.batch,), device="cuda").int()
            self.options |= {"q_lengths": lengths, "kv_lengths": lengths}
            self.exists = j < lengths[:, None]
            self.seen = (self.seen if w.causal else self.seen[:, :1]) & self.exists[:, None]
            self.dout *= self.exists[:, None, :, None]
        if w.segment:
            starts = starts | (torch.rand(starts.shape, device="cuda") < 1 / w.segment)
            segments = self.options["segments"] = starts.cumsum(1)
            self.seen = self.seen & (segments[:, None] == segments[:, :, None])
        self.starts, self.is_sparse = starts, bool(w.window or w.shortest or w.segment)

    def floor(self):
        w, rows = self.workload, self.exists.float().mean().item() * self.workload.batch
        scores = (self.seen.sum(2) * self.exists[:, : w.queries]).sum().item() * w.heads
        elements = 2 * rows * w.size * w.heads * (w.queries + w.keys / w.group)
        return max(4 * scores * w.size / FLOPS, 2 * elements / BYTES)

    def on_engine(self, engine, training):
        options = self.options
        if engine == "cudnn" and "segments" in options:
            options = {"causal": self.workload.causal, "mask": self.seen[:, None]}

        def call():
            tape = unspool.Tape() if training else None
            out = unspool.attention(self.q, self.k, self.v, tape=tape, engine=engine, **options)
            return [out, *unspool.attention_backward(tape, self.dout)] if training else [out]

        return call

    def on_back_end(self, back_end, training):
        """The efficient one takes no groups, so its keys are repeated beforehand."""
        w, k, v = self.workload, self.k, self.v
        if back_end == SDPBackend.EFFICIENT_ATTENTION:
            k, v = (t.repeat_interleave(w.group, 1) for t in (k, v))
        options = {"is_causal": w.causal}
        if self.is_sparse:
            options = {"attn_mask": self.seen[:, None].to(k.dtype).log()}

        def attend(*qkv):
            with sdpa_kernel(back_end):
                return torch.nn.functional.scaled_dot_product_attention(
                    *qkv, **options, enable_gqa=k.shape[1] < w.heads
                )

        return differentiated(attend, (self.q, k, v), self.dout, training)

    def on_packed_flash(self, training):
        """FlashAttention on sequences that were laid end to end beforehand."""
        w = self.workload
        *qkv, dout = (t.transpose(1, 2)[self.exists] for t in (self.q, self.k, self.v, self.dout))
        firsts = self.starts[self.exists].nonzero()[:, 0]
        bounds = torch.nn.functional.pad(firsts, (0, 1), value=len(dout)).int()
        longest = bounds.diff().max().item()
        window = {"window_size_left": w.window, "window_size_right": 0} if w.window else {}

        def attend(*qkv):
            return torch.ops.aten._flash_attention_forward(
                *qkv, bounds, bounds, longest, longest, 0.0, w.causal, False, **window
            )[0]

        return differentiated(attend, qkv, dout, training)

    def peers(self, training):
        """Those that take the problem. cuDNN is our engine on it, or else PyTorch's."""
        back_end = partial(self.on_back_end, training=training)
        flash = partial(back_end, SDPBackend.FLASH_ATTENTION)
        found = {}
        for name, make in (
            ("cuDNN", partial(self.on_engine, "cudnn", training)),
            ("cuDNN", partial(back_end, SDPBackend.CUDNN_ATTENTION)),
            ("efficient", partial(back_end, SDPBackend.EFFICIENT_ATTENTION)),
            ("flash", partial(self.on_packed_flash, training) if self.is_sparse else flash),
        ):
            try:
                if name not in found:
                    with warnings.catch_warnings(action="ignore"):
                        (call := make())()
                    found[name] = call
            except (unspool.UnsupportedError, RuntimeError):
                continue
        return found

    def expected(self, peers):
        """From the efficient back end, which takes every problem, but knows no padded queries."""
        (out, *gradients), w = peers["efficient"](), self.workload
        sums = [t.float().unflatten(1, (-1, w.group)).sum(2).to(t.dtype) for t in gradients[1:]]
        return [out * self.exists[:, None, : w.queries, None], *gradients[:1], *sums]


def differentiated(attend, operands, dout, training):
    leaves = [t.detach().requires_grad_(training) for t in operands]

    def call():
        out = attend(*leaves)
        return [out, *torch.autograd.grad(out, leaves, dout)] if training else [out]

    return call


def race(problem, training, options):
    """The cells of a table, and the speed-up."""
    ours, peers = problem.on_engine(options.engine or "cuda", training), problem.peers(training)
    check(problem.workload.name, ours(), problem.expected(peers))
    name = min(peers, key=lambda name: gpu_seconds(peers[name], 2))
    rounds = [[gpu_seconds(side) for side in (ours, peers[name])] for _ in range(options.rounds)]
    samples = list(zip(*rounds, strict=True))
    own, peer = (statistics.median(each) * 1e3 for each in samples)
    gain = speedup(*samples)
    return [f"{peer:.3f} ({name}) / {own:.3f}", f"{gain:.2f}x"], gain


def suite(title, groups, dtype, options):
    columns = [
        c for n in ("Forward", "With backward") for c in (f"{n}, ms: best peer / ours", "Speed-up")
    ]
    table(title, "Group", "Batch, heads (of keys), queries, keys, size", "Floor", *columns)
    for group, shapes in groups.items():
        gains, blank = [], ["", ""] * (group == "decoding")
        for workload in shapes:
            problem = Problem(workload, dtype)
            results = [race(problem, t, options) for t in (False, True)[: 1 if blank else 2]]
            cells = (cell for found, _ in results for cell in found)
            row(group, workload.name, f"{problem.floor() * 1e3:.3f}", *cells, *blank)
            gains.append([gain for _, gain in results])
        means = (statistics.geometric_mean(column) for column in zip(*gains, strict=True))
        row(group, "geometric mean", "", *(c for m in means for c in ("", f"{m:.2f}x")), *blank)


def groups_suite(options):
    suite("Our attention kernels, bfloat16", workloads.GROUPS, torch.bfloat16, options)


def random_suite(options):
    groups = {
        group: [workloads.random_attention(group, seed) for seed in range(RANDOM_SHAPES)]
        for group in workloads.GROUPS
    }
    suite("Our attention kernels on random shapes, float16", groups, torch.float16, options)
