"""`LayerNormLSTM` beside the loop that PyTorch needs for it, with TF32 on both sides."""

import statistics
from functools import partial

import torch
import workloads
from measure import check, sample, speedup
from tables import row, table
from torch.nn.functional import layer_norm, linear

import unspool.torch


def by_steps(module, x):
    """As torchaudio's RNN-T has it: one product for all the inputs, and then a loop."""
    weight_ih, weight_hh, *norms = module.parameters()
    h = c = x.new_zeros(x.shape[1], module.hidden_size)
    outputs = []
    for gates in linear(x, weight_ih).unbind():
        i, f, g, o = layer_norm(gates + linear(h, weight_hh), gates.shape[1:], *norms[:2]).chunk(
            4, 1
        )
        c = layer_norm(f.sigmoid() * c + i.sigmoid() * g.tanh(), c.shape[1:], *norms[2:])
        outputs.append(h := o.sigmoid() * c.tanh())
    return [torch.stack(outputs)]


def step(forward, module, x, dy):
    y = forward(x)[0]
    gradients = torch.autograd.grad(y, [x, *module.parameters()], dy) if y.requires_grad else []
    return [t.detach() for t in (y, *gradients)]


def graphed(call):
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        call()
    return graph.replay


def suite(options):
    columns = (
        c
        for name in ("Inference", "Training")
        for c in (f"{name}, ms: loop in a graph / ours / ours in a graph", "Speed-up")
    )
    table("Normalised LSTM, TF32", "Steps, batch, input, hidden", *columns)
    before, ratios = torch.get_float32_matmul_precision(), []
    torch.set_float32_matmul_precision("high")
    for steps, batch, features, hidden in workloads.NORMALISED:
        name, cells = f"{steps}, {batch}, {features}, {hidden}", []
        module = unspool.torch.LayerNormLSTM(features, hidden, device="cuda", engine=options.engine)
        # With gains of 1 it is chaotic, and over a hundred steps no two roundings would agree.
        module.weight_hh_l0.data *= 0.5
        module.cell_norm_weight_l0.data *= 0.5
        x = torch.randn(steps, batch, features, device="cuda", requires_grad=True)
        dy = torch.randn(steps, batch, hidden, device="cuda")
        ours, loop = (partial(step, f, module, x, dy) for f in (module, partial(by_steps, module)))
        for training in (False, True):
            with torch.set_grad_enabled(training):
                check(name, ours(), loop())
                samples = sample((graphed(loop), ours, graphed(ours)), "cuda", options.rounds)
            ratios.append(speedup(samples[1], samples[0]))
            cells += [
                " / ".join(f"{statistics.median(s) * 1e3:.3f}" for s in samples),
                f"{ratios[-1]:.2f}x",
            ]
        row(name, *cells)
    means = (statistics.geometric_mean(ratios[first::2]) for first in range(2))
    row("geometric mean", *(cell for mean in means for cell in ("", f"{mean:.2f}x")))
    torch.set_float32_matmul_precision(before)
