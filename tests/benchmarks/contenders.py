"""For a workload, unspool's call and PyTorch's, on the same random data."""

import copy

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence

import unspool
import unspool.torch

RESET_SHARE = 0.02


class Recurrent:
    """Each public method returns our call and the peer's."""

    def __init__(self, workload, device, dtype, engine):
        def draw(*shape):
            return torch.randn(shape, device=device, dtype=dtype)

        w = self.workload = workload
        kind = getattr(torch.nn, w.cell.upper())
        options = {"proj_size": w.projection} if w.projection else {}
        self.peer = kind(w.input, w.hidden, w.layers, bidirectional=w.bidirectional, **options)
        self.ours = unspool.torch.convert(copy.deepcopy(self.peer), engine=engine)
        self.peer.to(device, dtype), self.ours.to(device, dtype)
        directions, size = 1 + w.bidirectional, w.projection or w.hidden
        self.x = draw(w.steps, w.batch, w.input).requires_grad_()
        self.dy = draw(w.steps, w.batch, directions * size)
        h0, c0 = (draw(w.layers * directions, w.batch, n) for n in (size, w.hidden))
        self.state = (h0, c0) if w.cell == "lstm" else h0
        self.resets = torch.rand(w.steps, w.batch, device=device) < RESET_SHARE

    def inference(self):
        function, engine = getattr(unspool, self.workload.cell), self.ours.engine
        x, state, weights = self.x.detach(), self.state, unspool.pack(self.ours.state_dict())
        _, peer = self.module_inference()
        return lambda: [function(x, weights, state, tf32=True, engine=engine)[0]], peer

    def module_inference(self):
        x, state, ours, peer = self.x.detach(), self.state, self.ours.eval(), self.peer.eval()
        return lambda: [ours(x, state)[0]], lambda: [peer(x, state)[0]]

    def training(self):
        return self._trained(self.ours), self._trained(self.peer)

    def module_on(self, engine, training):
        """One call, of a copy of our module."""
        module, x = copy.deepcopy(self.ours).eval(), self.x.detach()
        module.engine = engine
        return self._trained(module) if training else lambda: [module(x, self.state)[0]]

    def training_with_resets(self):
        """The peer is the loop over steps that recurrent RL uses, on an LSTM."""
        resets = self.resets

        def at_once(x, state):
            return self.ours(x, state, resets=resets)

        def by_steps(x, state):
            outputs = []
            for step, kept in zip(x, (~resets).to(x.dtype).unsqueeze(2), strict=True):
                y, state = self.peer(step.unsqueeze(0), (kept * state[0], kept * state[1]))
                outputs.append(y)
            return torch.cat(outputs), state

        return self._trained(self.ours, at_once), self._trained(self.peer, by_steps)

    def training_functions_with_resets(self):
        _, peer = self.training_with_resets()
        return self.on_engine(self.ours.engine, True, resets=self.resets), peer

    def on_engine(self, engine, training, **options):
        """The functions on packed weights, which give what `on_torch` gives."""
        cell, x, state = self.workload.cell, self.x.detach(), self.state
        forward, backward = getattr(unspool, cell), getattr(unspool, f"{cell}_backward")
        names = list(self.peer.state_dict())
        weights = unspool.pack(self.peer.state_dict())

        def call():
            tape = unspool.Tape() if training else None
            y, _ = forward(x, weights, state, tape=tape, tf32=True, engine=engine, **options)
            if not training:
                return [y]
            gradients = backward(tape, self.dy)
            return [y, gradients.x, *map(gradients.weights.get, names)]

        return call

    def on_torch(self, training, lengths=None):
        def packed(x, state):
            y, state = self.peer(pack_padded_sequence(x, lengths, enforce_sorted=False), state)
            return pad_packed_sequence(y, total_length=len(x))[0], state

        forward = packed if lengths else self.peer
        if training:
            return self._trained(self.peer, forward)
        self.peer.eval()
        return lambda: [forward(self.x, self.state)[0]]

    def _trained(self, module, forward=None):
        leaves, forward = [self.x, *module.train().parameters()], forward or module

        def call():
            y, _ = forward(self.x, self.state)
            return [y, *torch.autograd.grad(y, leaves, self.dy)]

        return call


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
