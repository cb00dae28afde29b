"""Our modules beside PyTorch's, and the comparing of what they compute."""

import contextlib

import torch
from torch.nn.utils.rnn import PackedSequence

import unspool.torch

KINDS = ["LSTM", "GRU", "RNN"]


def twins(kind, device, *arguments, dtype=torch.float64, **options):
    """Ours on the device, and PyTorch's on the CPU, with the same weights."""
    theirs = getattr(torch.nn, kind)(*arguments, dtype=dtype, **options)
    ours = getattr(unspool.torch, kind)(*arguments, device=device, dtype=dtype, **options)
    ours.load_state_dict(theirs.state_dict())
    return ours, theirs


def draw_state(module, *batch):
    """A list with h0, and c0 for an LSTM."""
    slots = module.num_layers * (1 + module.bidirectional)
    sizes = [module.proj_size or module.hidden_size] + [module.hidden_size] * (
        module.mode == "LSTM"
    )
    return [torch.randn(slots, *batch, size, dtype=module.weight_ih_l0.dtype) for size in sizes]


def as_hx(state):
    return tuple(state) if len(state) == 2 else state[0] if state else None


def flat(result):
    if isinstance(result, PackedSequence):
        return [result.data]
    return [result] if torch.is_tensor(result) else [t for part in result for t in flat(part)]


def trained(function, inputs, device, parameters=()):
    """The outputs, and every gradient of a random weighting of them."""
    leaves = [t.detach().to(device).requires_grad_() for t in inputs]
    outputs = flat(function(*leaves))
    generator = torch.Generator().manual_seed(1)
    incoming = [torch.randn(t.shape, generator=generator).to(t) for t in outputs]
    sources = [*leaves, *parameters]
    return outputs + list(torch.autograd.grad(outputs, sources, incoming, materialize_grads=True))


def assert_same(found, expected, dtype=None):
    """To within the rounding of `dtype`, or else of each tensor's own."""
    bounds = {torch.float64: 1e-11, torch.float32: 2e-5, torch.float16: 6e-3, torch.bfloat16: 5e-2}
    for index, (ours, theirs) in enumerate(zip(flat(found), flat(expected), strict=True)):
        assert ours.shape == theirs.shape
        bound = bounds[dtype or ours.dtype]
        ours, theirs = ours.detach().cpu().double(), theirs.detach().cpu().double()
        assert (ours - theirs).norm() <= bound * max(1, theirs.norm()), f"tensor {index} differs"


@contextlib.contextmanager
def served():
    """Gives a function that counts, after the block, the calls that a profile shows as ours."""
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        yield lambda: sum(event.name == "unspool::rnn" for event in profile.events())
