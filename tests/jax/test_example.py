import runpy
from pathlib import Path

import jax


def test_ppo_learns_to_remember():
    example = runpy.run_path(str(Path(__file__).resolve().parents[2] / "examples/ppo_jax.py"))
    with jax.enable_x64(False):
        rewards = list(example["train"](jax.random.key(0)))
    assert rewards[0] < 0.4
    assert rewards[-1] > 0.9
