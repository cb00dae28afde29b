"""Stable-Baselines3's RecurrentPPO, with `resets` in place of its loop over steps."""

from typing import Any

from sb3_contrib import RecurrentPPO
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from torch import Tensor

import unspool.torch


class Policy(RecurrentActorCriticPolicy):
    def __init__(self, *arguments: Any, **options: Any) -> None:
        super().__init__(*arguments, **options)
        unspool.torch.convert(self)

    @staticmethod
    def _process_sequence(features: Tensor, states: Any, starts: Tensor, lstm: Any) -> Any:
        batch = states[0].shape[1]
        x = features.reshape(batch, -1, lstm.input_size).transpose(0, 1)
        y, states = lstm(x, states, resets=starts.reshape(batch, -1).T)
        return y.transpose(0, 1).flatten(0, 1), states


if __name__ == "__main__":
    RecurrentPPO(Policy, "CartPole-v1", verbose=1).learn(5000)
