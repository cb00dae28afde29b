"""The examples of reinforcement learning."""

import runpy
import statistics
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from others import definitions
from twins import assert_same, served, trained

import unspool.torch

EXAMPLES = Path(__file__).parents[2] / "examples"


def test_ppo_learns_to_remember(device):
    rewards = list(runpy.run_path(str(EXAMPLES / "ppo.py"))["train"](device))
    assert rewards[0] < 0.4
    assert statistics.mean(rewards[-3:]) > 0.9


def test_stable_baselines_trains_to_the_same_weights(device, tmp_path):
    def learn(policy):
        options = {"n_steps": 48, "batch_size": 48, "n_epochs": 2, "seed": 0, "device": device}
        environments = make_vec_env("CartPole-v1", 2, seed=0)
        model = package.RecurrentPPO(
            policy, environments, policy_kwargs={"lstm_hidden_size": 16}, **options
        )
        before = torch.nn.utils.parameters_to_vector(model.policy.parameters())
        model.learn(2 * 96)
        return model, torch.nn.utils.parameters_to_vector(model.policy.parameters()) - before

    package = pytest.importorskip("sb3_contrib")
    make_vec_env = pytest.importorskip("stable_baselines3.common.env_util").make_vec_env
    ours, change = learn(runpy.run_path(str(EXAMPLES / "stable_baselines.py"))["Policy"])
    _, expected = learn("MlpLstmPolicy")
    assert expected.norm() > 0.1
    assert_same(change, expected)

    ours.save(tmp_path / "model")
    loaded = package.RecurrentPPO.load(tmp_path / "model", device=device)
    assert type(loaded.policy.lstm_actor) is unspool.torch.LSTM
    with served() as count:
        loaded.predict(ours.observation_space.sample())
    assert count() == 1


@pytest.fixture
def cleanrl_agent():
    """The class of CleanRL's recurrent PPO. Its script as a whole needs Atari and an old Gym."""
    known = {"np": np, "torch": torch, "nn": torch.nn}
    return definitions("cleanrl", "ppo_atari_lstm.py", ["Agent", "layer_init"], **known)[0]


def test_cleanrl_gets_the_same_gradients_in_one_call(cleanrl_agent, device, monkeypatch):
    def get_states(self, x, lstm_state, done):
        steps = len(x) // lstm_state[0].shape[1]
        hidden = self.network(x / 255.0).unflatten(0, (steps, -1))
        y, lstm_state = self.lstm(hidden, lstm_state, resets=done.view(steps, -1))
        return y.flatten(0, 1), lstm_state

    def run():
        def states(h, c):
            return agent.get_states(frames, (h, c), done)

        with served() as count:
            results = trained(states, state, device, agent.lstm.parameters())
        return results, count()

    monkeypatch.setattr(torch.backends.cudnn, "deterministic", True)  # as its script does
    space = SimpleNamespace(single_action_space=SimpleNamespace(n=4))
    agent, state = cleanrl_agent(space).to(device), torch.randn(2, 1, 3, 128)
    frames = 255 * torch.rand(6 * 3, 1, 84, 84, device=device)
    done = (torch.arange(6 * 3, device=device) % 5 == 1).float()
    expected, _ = run()
    with unspool.torch.enable():
        unchanged, calls = run()
    assert_same(unchanged, expected)
    assert calls == 6

    monkeypatch.setattr(cleanrl_agent, "get_states", get_states)
    unspool.torch.convert(agent)
    rewritten, calls = run()
    assert_same(rewritten, expected)
    assert calls == 1
