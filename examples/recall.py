"""A recurrent policy learns to remember, by REINFORCE on rollouts that span many episodes.

An episode opens with one of four cues, shows nothing for a few steps, and then asks for the cue.
A right answer earns 1, so a policy with no memory earns 0.25.
"""

import torch
from torch import Tensor, nn

import unspool.torch

CUES, STEPS, ENVIRONMENTS = 4, 48, 32


class Policy(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.memory = unspool.torch.GRU(CUES + 1, 32)
        self.head = nn.Linear(32, CUES)

    def forward(self, observations: Tensor, starts: Tensor) -> torch.distributions.Categorical:
        features, _ = self.memory(observations, resets=starts)
        return torch.distributions.Categorical(logits=self.head(features))


def rollout() -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """By step and environment: the observation, the cue, and whether an episode starts or ends."""
    ends_at = torch.randint(4, 10, (STEPS, ENVIRONMENTS)).cumsum(0) - 1
    ends = (ends_at == torch.arange(STEPS).view(-1, 1, 1)).any(1)
    starts = torch.cat([torch.ones_like(ends[:1]), ends[:-1]])
    cues = torch.randint(CUES, (STEPS, ENVIRONMENTS)).gather(0, starts.cumsum(0) - 1)
    shown = nn.functional.one_hot(cues, CUES) * starts.unsqueeze(2)
    return torch.cat([shown, ends.unsqueeze(2)], 2).float(), cues, starts, ends


def train(device: str, updates: int = 150) -> list[float]:
    """Returns the mean reward of an episode in each update."""
    policy = Policy().to(device)
    optimiser = torch.optim.Adam(policy.parameters(), 0.01)
    history = []
    for _ in range(updates):
        observations, cues, starts, ends = (t.to(device) for t in rollout())
        choices = policy(observations, starts)
        actions = choices.sample()
        rewards = (actions == cues)[ends].float()
        gain = (rewards - rewards.mean()) * choices.log_prob(actions)[ends]
        optimiser.zero_grad()
        (-gain.mean() - 0.05 * choices.entropy()[ends].mean()).backward()
        optimiser.step()
        history.append(rewards.mean().item())
    return history


if __name__ == "__main__":
    torch.manual_seed(0)
    for update, reward in list(enumerate(train("cuda" if torch.cuda.is_available() else "cpu")))[
        ::15
    ]:
        print(f"update {update:3}: reward {reward:.2f}")
