"""The examples of reinforcement learning."""

import runpy
import statistics
from pathlib import Path

import pytest
import torch
from twins import assert_same, served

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
