"""The policy of ppo.py and its update in JAX, with a whole iteration under one `jit`.

An episode opens with one of four cues, shows nothing for a few steps, and then asks for the cue.
A right answer earns 1, so a policy with no memory earns 0.25.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, random
from jax.example_libraries import optimizers

import unspool.jax

CUES, HIDDEN, STEPS, ENVIRONMENTS = 4, 32, 32, 64
EPOCHS, CLIP, DISCOUNT, LAMBDA = 8, 0.2, 0.99, 0.95
SHAPES = {
    "weight_ih_l0": (4 * HIDDEN, CUES + 1),
    "weight_hh_l0": (4 * HIDDEN, HIDDEN),
    "bias_ih_l0": (4 * HIDDEN,),
    "bias_hh_l0": (4 * HIDDEN,),
    "heads": (HIDDEN, CUES + 1),
}
adam_start, adam_update, weights_of = optimizers.adam(0.01)

Weights = dict[str, Array]
State = tuple[Array, Array]


class World(NamedTuple):
    starts: Array
    cue: Array
    wait: Array

    def observe(self) -> Array:
        shown = jax.nn.one_hot(self.cue, CUES) * self.starts[:, None]
        return jnp.concatenate([shown, self.wait[:, None] == 0], 1)

    def advance(self, key: Array) -> "World":
        cue, wait = random.randint(key, (2, ENVIRONMENTS), 0, jnp.array([[CUES], [6]]))
        starts = self.wait == 0
        return World(
            starts, jnp.where(starts, cue, self.cue), jnp.where(starts, 3 + wait, self.wait - 1)
        )


def policy(
    weights: Weights, seen: Array, state: State, starts: Array
) -> tuple[Array, Array, State]:
    """The actions' log-probabilities, the values, and the next state."""
    memory = {name: weight for name, weight in weights.items() if name != "heads"}
    features, state = unspool.jax.lstm(seen, memory, state, resets=starts)
    heads = features @ weights["heads"]
    return jax.nn.log_softmax(heads[..., :CUES]), heads[..., CUES], state


def collect(weights: Weights, world: World, state: State, key: Array) -> Any:
    """The next world and state, what the learner needs, and an episode's reward."""

    def act(carry: tuple[World, State], keys: Array) -> Any:
        (world, state), seen = carry, carry[0].observe()
        (choices,), (value,), state = policy(weights, seen[None], state, world.starts[None])
        taken = jax.nn.one_hot(random.categorical(keys[0], choices), CUES)
        end = world.wait == 0
        reward = end * (taken * jax.nn.one_hot(world.cue, CUES)).sum(1)
        row = (seen, world.starts, taken, (taken * choices).sum(1), value, reward, end)
        return (world.advance(keys[1]), state), row

    def look_back(later: tuple[Array, Array], row: tuple[Array, ...]) -> Any:
        value, reward, end = row
        advantage = reward + DISCOUNT * ~end * (later[0] + LAMBDA * later[1]) - value
        return (value, advantage), advantage

    (world, state), rows = jax.lax.scan(act, (world, state), random.split(key, (STEPS, 2)))
    (last,) = policy(weights, world.observe()[None], state, world.starts[None])[1]
    _, advantages = jax.lax.scan(look_back, (last, 0 * last), rows[4:], reverse=True)
    return (
        world,
        state,
        (*rows[:4], advantages, advantages + rows[4]),
        rows[5].sum() / rows[6].sum(),
    )


def loss(weights: Weights, state: State, rollout: tuple[Array, ...]) -> Array:
    seen, starts, taken, old_log_probs, advantages, returns = rollout
    choices, values, _ = policy(weights, seen, state, starts)
    advantages = (advantages - advantages.mean()) / (advantages.std() + 1e-8)
    ratio = jnp.exp((taken * choices).sum(2) - old_log_probs)
    gain = jnp.minimum(ratio * advantages, ratio.clip(1 - CLIP, 1 + CLIP) * advantages)
    entropy = -(jnp.exp(choices) * choices).sum(2)
    return (0.5 * (values - returns) ** 2 - gain - 0.01 * entropy).mean()


@jax.jit
def iterate(adam: Any, world: World, state: State, iteration: int, key: Array) -> Any:
    def update(step: int, adam: Any) -> Any:
        return adam_update(step, jax.grad(loss)(weights_of(adam), state, rollout), adam)

    world, later, rollout, reward = collect(weights_of(adam), world, state, key)
    adam = jax.lax.fori_loop(iteration * EPOCHS, (iteration + 1) * EPOCHS, update, adam)
    return adam, world, later, reward


def train(key: Array, iterations: int = 30) -> Iterator[float]:
    """Yields the mean reward of an episode in each iteration."""
    keys = iter(random.split(key, len(SHAPES) + 1 + iterations))
    adam = adam_start({name: 0.1 * random.normal(next(keys), SHAPES[name]) for name in SHAPES})
    zeros = jnp.zeros(ENVIRONMENTS, int)
    world = World(zeros == 0, zeros, zeros).advance(next(keys))
    state = (jnp.zeros((1, ENVIRONMENTS, HIDDEN)),) * 2
    for iteration in range(iterations):
        adam, world, state, reward = iterate(adam, world, state, iteration, next(keys))
        yield float(reward)


if __name__ == "__main__":
    for iteration, reward in enumerate(train(random.key(0))):
        print(f"iteration {iteration:2}: reward {reward:.2f}")
