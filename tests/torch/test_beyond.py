"""What torch.nn lacks, against the ways in which its users make up for it."""

import pytest
import torch
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from twins import KINDS, as_hx, assert_same, draw_state, flat, trained, twins

import unspool.torch


@pytest.mark.parametrize("lengths_on", ["cpu", "own device"])
@pytest.mark.parametrize("kind", KINDS)
def test_lengths_are_packing_and_unpacking(device, kind, lengths_on):
    ours, theirs = twins(kind, device, 3, 5, 2, bidirectional=True, batch_first=True)
    inputs = [torch.randn(4, 7, 3, dtype=torch.float64), *draw_state(theirs, 4)]
    lengths = torch.tensor([2, 6, 1, 5], dtype=torch.int32)
    given = lengths if lengths_on == "cpu" else lengths.to(device)

    def packed(x, *state):
        y, final = theirs(pack_padded_sequence(x, lengths, True, False), as_hx(state))
        return pad_packed_sequence(y, True, total_length=7)[0], final

    assert_same(
        trained(lambda x, *s: ours(x, as_hx(s), lengths=given), inputs, device, ours.parameters()),
        trained(packed, inputs, "cpu", theirs.parameters()),
    )


@pytest.mark.parametrize("batch_first", [False, True])
@pytest.mark.parametrize("kind", KINDS)
def test_resets_are_a_loop_over_steps(device, kind, batch_first):
    ours, theirs = twins(kind, device, 3, 5, 2)
    ours.batch_first = batch_first
    inputs = [torch.randn(12, 6, 3, dtype=torch.float64), *draw_state(theirs, 6)]
    resets = torch.rand(12, 6) < 0.25
    resets[0, 0] = True

    def turn(t):
        return t.transpose(0, 1) if batch_first else t

    def at_once(x, *state):
        y, final = ours(turn(x), as_hx(state), resets=turn(resets).to(device))
        return turn(y), final

    def by_steps(x, *state):
        outputs = []
        for step, marks in zip(x, resets, strict=True):
            y, final = theirs(step[None], as_hx([s * ~marks[:, None] for s in state]))
            outputs.append(y)
            state = flat(final)
        return torch.cat(outputs), state

    assert_same(
        trained(at_once, inputs, device, ours.parameters()),
        trained(by_steps, inputs, "cpu", theirs.parameters()),
    )


def test_lengths_and_resets_of_an_unbatched_input(device):
    ours, theirs = twins("GRU", device, 3, 5, bidirectional=True)
    x = torch.randn(7, 3, dtype=torch.float64)
    y, _ = ours(x.to(device), lengths=torch.tensor(5), resets=torch.arange(7) == 2)
    assert_same(y, torch.cat([theirs(x[:2])[0], theirs(x[2:5])[0], x.new_zeros(2, 10)]))


@pytest.mark.parametrize("kind", KINDS)
def test_gradients_in_eval_mode(device, kind):
    ours, theirs = (m.eval() for m in twins(kind, device, 3, 5, 2, dropout=0.5))
    x = [torch.randn(4, 2, 3, dtype=torch.float64)]
    assert_same(
        trained(ours, x, device, ours.parameters()), trained(theirs, x, "cpu", theirs.parameters())
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32], ids=str)
@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
def test_all_of_it_on_our_own_kernels(gpu, kind, dtype, monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    options = {"bidirectional": True, "batch_first": True}
    exact, _ = twins(kind, "cpu", 30, 150, 2, **options)
    ours = getattr(unspool.torch, kind)(30, 150, 2, engine="cuda", **options).to(gpu, dtype).eval()
    exact.load_state_dict(ours.state_dict())
    inputs = [t.to(dtype) for t in (torch.randn(5, 20, 30), *draw_state(exact, 5))]
    marks = {"lengths": [20, 3, 0, 11, 19], "resets": torch.rand(5, 20) < 0.1}

    def run(module, given, device):
        return trained(
            lambda x, *s: module(x, as_hx(s), **marks), given, device, module.parameters()
        )

    found = run(ours, inputs, gpu)
    assert unspool.last_engine() == "cuda"
    expected = run(exact, [t.double() for t in inputs], "cpu")
    assert_same(found, expected, torch.float16 if dtype == torch.float32 else dtype)
