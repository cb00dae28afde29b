"""Arguments as the handlers take them, and stand-ins for the core to check while JAX traces."""

import numbers
from collections.abc import Mapping
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from unspool._arguments import lengths_of, options_of, real
from unspool._frameworks import NumPy, export

# The values of `jax_default_matmul_precision` under which JAX's own products keep all of float32.
_EXACT = (
    "highest",
    "float32",
    "F32_F32_F32",
    "F64_F64_F64",
    "BF16_BF16_F32_X6",
    "BF16_BF16_F32_X9",
    "TF32_TF32_F32_X3",
)


def array_of(op: str, name: str, value: Any) -> Any:
    if value is not None and not isinstance(value, jax.Array | np.ndarray):
        raise TypeError(
            f"{op}: {name} is a {type(value).__name__}, but must be a JAX or NumPy array"
        )
    return None if value is None else jnp.asarray(value)


def reals_of(op: str, named: Mapping[str, Any]) -> tuple[list[Any], Any]:
    """Arrays or Nones of one dtype as an engine takes them, and that dtype."""
    arrays = [array_of(op, name, value) for name, value in named.items()]
    first = next(iter(named))
    if arrays[0] is None:
        raise TypeError(f"{op}: {first} is None, but must be a JAX or NumPy array")
    dtype = arrays[0].dtype
    if dtype not in (jnp.float16, jnp.bfloat16, jnp.float32, jnp.float64):
        raise ValueError(
            f"{op}: {first} is {dtype}, but must be float16, bfloat16, float32 or float64"
        )
    for name, array in zip(named, arrays, strict=True):
        if array is not None and array.dtype != dtype:
            raise ValueError(f"{op}: {name} is {array.dtype}, but {first} is {dtype}")
    # The CPU engine has no 16-bit arithmetic.
    if dtype.itemsize == 2 and jax.default_backend() == "cpu":
        arrays = [None if array is None else array.astype(jnp.float32) for array in arrays]
    return arrays, dtype


def stand_in(array: Any, dtype: Any = np.float32) -> object:
    """Exported zeros of its shape, which take no memory."""
    return (
        None if array is None else export("", "", np.broadcast_to(np.zeros((), dtype), array.shape))
    )


def lengths_and_stand_in(op: str, name: str, lengths: Any) -> tuple[Any, object]:
    """Lengths from the host stand for themselves, and so their values are checked too."""
    if isinstance(lengths, jax.Array):
        if not jnp.issubdtype(lengths.dtype, jnp.integer):
            raise TypeError(f"{op}: {name} takes integers, not {lengths.dtype}")
        return lengths.astype(jnp.int32), stand_in(lengths, np.int32)
    listed, _ = lengths_of(op, name, lengths, NumPy(), None)
    if listed is None:
        return None, None
    values = np.array(listed, np.int64)
    return jnp.asarray(values.astype(np.int32)), export(op, name, values)


def seed_of(op: str, dropout: float, seed: Any) -> Any:
    """Its 64 bits as two words, since JAX has no wider integers by default."""
    if not dropout:
        return None
    if seed is None:
        raise ValueError(f"{op}: dropout needs a seed, which is an integer or a key of jax.random")
    if isinstance(seed, numbers.Integral):
        return jnp.asarray(np.array([int(seed) % 2**64], np.uint64).view(np.uint32))
    if not isinstance(seed, jax.Array):
        raise TypeError(f"{op}: seed must be an integer or a key of jax.random, not {seed!r}")
    if seed.ndim or not jnp.issubdtype(seed.dtype, jnp.integer):
        return jax.random.bits(seed, (2,), jnp.uint32)
    return jnp.stack([seed, seed >> 16 >> 16]).astype(jnp.uint32)


def settings_of(
    op: str,
    engine: object,
    tf32: bool | None,
    deterministic: bool,
    tune: bool | None,
    dropout: float,
) -> tuple[str, bool, bool, int, float]:
    """The fields of `Call`."""
    if tf32 is None:
        tf32 = jax.config.jax_default_matmul_precision not in _EXACT  # type: ignore[attr-defined]
    name, tf32, deterministic, tune = options_of(op, engine, tf32, deterministic, tune)
    return name, tf32, deterministic, -1 if tune is None else tune, real(op, "dropout", dropout)
