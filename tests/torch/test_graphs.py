"""CUDA graphs, and training steps that never wait for the GPU."""

import copy

import pytest
import torch
from test_integration import Model, attend
from twins import assert_same, trained

import unspool.torch


@pytest.fixture
def device(gpu):
    return gpu


def masks(device, batch=3, steps=5):
    """As RL libraries keep them."""
    return {
        "lengths": torch.randint(1, steps + 1, (batch,), device=device),
        "resets": (torch.rand(batch, steps, device=device) < 0.3).float(),
    }


def step(model, x, **given):
    out, c = model(x, **given)
    return [out, c, *torch.autograd.grad(out.square().sum() + c.sum(), list(model.parameters()))]


def test_a_step_with_masks_on_the_gpu_never_waits(gpu, engine):
    model, x, given = Model(0.2, engine).to(gpu), torch.randn(3, 5, 8, device=gpu), masks(gpu)
    step(model, x, **given)
    torch.cuda.set_sync_debug_mode("error")
    try:
        step(model, x, **given)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    with torch.profiler.profile() as profile, torch.profiler.record_function("step"):
        step(model, x, **given)
    (whole,) = [
        e.time_range for e in profile.events() if e.name == "step" and e.device_type.name == "CPU"
    ]
    calls = [e.name for e in profile.events() if whole.start <= e.time_range.start <= whole.end]
    assert any(name.startswith("cudaLaunch") for name in calls)
    assert not [name for name in calls if "Synchronize" in name or "DtoH" in name]


def test_a_graph_follows_new_masks_and_weights(gpu, engine):
    model, x, given = Model(engine=engine).to(gpu), torch.randn(3, 5, 8, device=gpu), masks(gpu)
    twin, graph = copy.deepcopy(model), torch.cuda.CUDAGraph()
    step(twin, x, **given)
    with torch.cuda.graph(graph):
        found = step(model, x, **given)
    for _ in range(3):
        for name, values in masks(gpu).items():
            given[name].copy_(values)
        for each in (model, twin):
            each.lstm.weight_hh_l0.data.mul_(1.5)
        graph.replay()
        assert_same(found, step(twin, x, **{name: m.cpu() for name, m in given.items()}))


def test_graphed_callables(gpu, engine):
    model = Model(engine=engine).to(gpu)
    graphed = torch.cuda.make_graphed_callables(
        copy.deepcopy(model), (torch.randn(3, 5, 8, device=gpu, requires_grad=True),)
    )
    x = [torch.randn(3, 5, 8)]
    assert_same(*(trained(m, x, gpu, m.parameters()) for m in (graphed, model)))


@pytest.mark.parametrize("masks_on", ["cuda", "cpu"])
def test_reduce_overhead_captures_both_passes(gpu, masks_on):
    torch.compiler.reset()
    model, x = Model().to(gpu), torch.randn(3, 5, 8, device=gpu)
    compiled = torch.compile(model, mode="reduce-overhead", fullgraph=True)

    def results(function, given):
        model.zero_grad()
        out, c = function(x, **given)
        (out.square().sum() + c.sum()).backward()
        return [t.clone() for t in (out, c, *(weight.grad for weight in model.parameters()))]

    for _ in range(4):
        given = masks(masks_on)
        assert_same(results(compiled, given), results(model, given))
    with torch.profiler.profile() as profile:
        results(compiled, given)
    names = [event.name for event in profile.events()]
    assert "cudaGraphLaunch" in names
    assert not {"unspool::rnn", "unspool::rnn_backward", "unspool::attention"} & set(names)


def test_dropout_draws_anew_at_each_replay(gpu):
    model, x = Model(0.3).to(gpu), torch.randn(3, 5, 8, device=gpu)
    v = torch.eye(8, device=gpu).expand(1, 2, 8, 8).clone().requires_grad_()
    q, graph = torch.zeros_like(v), torch.cuda.CUDAGraph()
    step(copy.deepcopy(model), x)
    with torch.cuda.graph(graph):
        y, _ = model.lstm(x)
        kept = attend(q, q, v, dropout_p=0.3)
        (dv,) = torch.autograd.grad(kept.sum(), v)
    drawn = []
    for _ in range(2):
        graph.replay()
        drawn.append([y.clone(), kept.clone()])
        assert_same(dv[..., 0], kept.sum(2))  # Both passes had one mask.
    assert not any(map(torch.equal, *drawn))


@pytest.mark.parametrize("name", ["lengths", "resets"])
def test_a_graph_refuses_masks_that_it_could_not_follow(gpu, name):
    lstm, x = unspool.torch.LSTM(8, 16, device=gpu), torch.randn(5, 3, 8, device=gpu)
    values = {"lengths": torch.tensor([5, 2, 1]), "resets": torch.eye(5, 3, dtype=torch.bool)}[name]
    pinned = values.pin_memory()
    with torch.no_grad():
        lstm(x, **{name: pinned})
        with torch.cuda.graph(torch.cuda.CUDAGraph()):
            with pytest.raises(unspool.UnsupportedError, match=f"{name} is in pinned memory"):
                lstm(x, **{name: pinned})
            with pytest.warns(UserWarning, match="every replay"):
                lstm(x, resets=torch.eye(5, 3, dtype=torch.bool))


def test_that_refusal_is_not_left_to_pytorch(monkeypatch):
    """Its copy of the mask would wait for the stream, and so ruin the capture."""
    monkeypatch.setattr(unspool.torch._operator.FRAMEWORK, "stream", lambda like: 1)
    for question in ("is_capturing", "is_pinned"):
        monkeypatch.setattr(unspool._core, question, lambda _: True)
    with pytest.raises(unspool.UnsupportedError, match="lengths is in pinned memory"):
        unspool.torch.LSTM(8, 16)(torch.randn(5, 3, 8), lengths=torch.tensor([5, 2, 1]))
