"""The operators as JAX functions, which work under `jit`, `grad`, `vmap` and `scan`."""

from unspool.jax._attention import attention
from unspool.jax._recurrent import gru, lstm, rnn

__all__ = ["attention", "gru", "lstm", "rnn"]
