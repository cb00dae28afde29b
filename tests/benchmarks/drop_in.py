"""What other people's code gains: RecurrentPPO with `resets`, and cells under `enable`."""

import functools
import os
import runpy
import statistics
from pathlib import Path
from unittest import mock

import torch
from measure import check, sample, seconds_a_call, speedup
from tables import row, table

import unspool.torch

EXAMPLE = Path(__file__).parents[2] / "examples/stable_baselines.py"
TASKS = [("CartPole-v1", 1), ("Pendulum-v1", 1), ("CartPole-v1", 8)]
# Batch, input and hidden. The last is the decoder of Tacotron 2.
CELLS = [(1, 64, 64), (64, 256, 256), (32, 1536, 1024)]


def cells_of(ours, peer):
    medians = (f"{statistics.median(side) * 1e3:.3f}" for side in (peer, ours))
    return " / ".join(medians), f"{speedup(ours, peer):.2f}x"


def ppo_suite(device, rounds, tasks=TASKS):
    """An iteration is a rollout and its ten epochs of updates, with all the package's defaults."""
    from sb3_contrib import RecurrentPPO
    from stable_baselines3.common.env_util import make_vec_env

    def iteration(policy, task, count):
        model = RecurrentPPO(policy, make_vec_env(task, count, seed=0), seed=0, device=device)
        return lambda: model.learn(model.n_steps * count, reset_num_timesteps=False)

    policies = runpy.run_path(str(EXAMPLE))["Policy"], "MlpLstmPolicy"
    table(f"RecurrentPPO, {device}", "task", "environments", "ms: as it is / ours", "speed-up")
    for task, count in tasks:
        sides = [iteration(policy, task, count) for policy in policies]
        row(task, str(count), *cells_of(*sample(sides, device, rounds)))


def serving_cells():
    """`enable` takes cells if an engine is named at that moment. The default then runs them."""
    with mock.patch.dict(os.environ, UNSPOOL_ENGINE="cuda"):
        return unspool.torch.enable()


def cell_suite(device, dtype, rounds, steps=20):
    def loop(cell, inputs, training):
        with torch.set_grad_enabled(training):
            state = None
            for x in inputs:
                state = cell(x, state)
            h = state[0] if isinstance(state, tuple) else state
            return torch.autograd.grad(h.sum(), list(cell.parameters())) if training else [h]

    columns = (c for name in ("inference", "training") for c in (f"{name}, ms", "speed-up"))
    table(f"{steps} steps of a cell, as it is / enabled, {device}, {dtype}", "cell", *columns)
    for kind in (torch.nn.LSTMCell, torch.nn.GRUCell):
        for batch, features, hidden in CELLS:
            name, found = f"{kind.__name__} {batch}, {features}, {hidden}", []
            cell = kind(features, hidden, device=device, dtype=dtype)
            inputs = torch.randn(steps, batch, features, device=device, dtype=dtype).unbind()
            for training in (False, True):
                call, ours, peer = functools.partial(loop, cell, inputs, training), [], []
                for _ in range(rounds):
                    expected = call()
                    peer.append(seconds_a_call(call, 3, device))
                    with serving_cells():
                        check(name, call(), expected)
                        ours.append(seconds_a_call(call, 3, device))
                found += cells_of(ours, peer)
            row(name, *found)
