"""For a workload, unspool's call and PyTorch's, on the same random data."""

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

import unspool


def recurrent(workload, device, dtype, training, engine):
    w = workload
    is_lstm = w.cell == "lstm"
    kind = torch.nn.LSTM if is_lstm else torch.nn.GRU
    module = kind(w.input, w.hidden, w.layers, bidirectional=w.bidirectional).to(device, dtype)
    module.train(training)
    weights = unspool.pack(module.state_dict())
    directions = 1 + w.bidirectional

    def draw(*shape):
        return torch.randn(shape, device=device, dtype=dtype)

    x, dy = draw(w.steps, w.batch, w.input), draw(w.steps, w.batch, directions * w.hidden)
    h0, c0 = (draw(w.layers * directions, w.batch, w.hidden) for _ in range(2))
    state = (h0, c0) if is_lstm else h0
    forward = getattr(unspool, w.cell)
    backward = getattr(unspool, f"{w.cell}_backward")
    names, parameters = zip(*module.named_parameters(), strict=True)
    leaf = x.detach().requires_grad_()

    def infer():
        return [forward(x, weights, state, tf32=True, engine=engine)[0]]

    def train():
        tape = unspool.Tape()
        y, _ = forward(x, weights, state, tape=tape, tf32=True, engine=engine)
        gradients = backward(tape, dy)
        return [y, gradients.x, *(gradients.weights[name] for name in names)]

    def peer_infer():
        return [module(x, state)[0]]

    def peer_train():
        y, _ = module(leaf, state)
        return [y, *torch.autograd.grad(y, [leaf, *parameters], dy)]

    return (train, peer_train) if training else (infer, peer_infer)


def attention(workload, dtype, training, engine):
    w = workload
    q, k, v, dout = (
        torch.randn(w.batch, w.heads, length, w.size, device="cuda", dtype=dtype)
        for length in (w.queries, w.keys, w.keys, w.queries)
    )
    leaves = [t.detach().requires_grad_(training) for t in (q, k, v)]

    def ours():
        tape = unspool.Tape() if training else None
        out = unspool.attention(q, k, v, causal=w.causal, tape=tape, engine=engine)
        return [out, *unspool.attention_backward(tape, dout)] if training else [out]

    def peer():
        out = torch.nn.functional.scaled_dot_product_attention(*leaves, is_causal=w.causal)
        return [out, *torch.autograd.grad(out, leaves, dout)] if training else [out]

    return ours, peer


def on_cudnn_attention():
    """Entered once, outside the timed calls, so that the peer does not pay for it."""
    return sdpa_kernel(SDPBackend.CUDNN_ATTENTION)
