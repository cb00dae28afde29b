"""Scaled dot-product attention."""

from typing import Any, Generic, NamedTuple, TypeVar

from unspool import _tape
from unspool._arguments import Lengths, dropout_of, integer, lengths_of, options_of, pair, real
from unspool._frameworks import Framework, Shape, export, framework_of, refuse_pinned
from unspool._native import core
from unspool._tape import Tape

Array = TypeVar("Array")

_OP = "attention"


class AttentionGradients(NamedTuple, Generic[Array]):
    q: Array
    k: Array
    v: Array


def attention(
    q: Array,
    k: Array,
    v: Array,
    *,
    mask: Any = None,
    causal: bool = False,
    window: tuple[int | None, int | None] | None = None,
    q_lengths: Lengths | None = None,
    kv_lengths: Lengths | None = None,
    segments: Any = None,
    scale: float | None = None,
    dropout: float = 0.0,
    seed: Any = None,
    tape: Tape | None = None,
    engine: str | None = None,
    tf32: bool = False,
    deterministic: bool = False,
    tune: bool | None = None,
) -> Array:
    """Returns `softmax(scale * q @ k.T + mask) @ v`. A query that sees no key gives zeros.

    Args:
        q, k, v: [batch, heads, length, size], with any strides. `k` and `v` may have fewer heads,
            each shared by a group of queries. The output is laid out like `q`.
        mask: broadcasts to [batch, heads, queries, keys]. Boolean, where true takes part, or of
            `q`'s dtype and added to the scores.
        causal: query i sees keys 0 to i.
        window: `(left, right)`: query i sees keys i - left to i + right. None is no bound.
        q_lengths, kv_lengths: queries and keys in each sequence, as `lengths` for `lstm`. The
            padding must be finite.
        segments: [batch, length], integers on the device of `q`. A query sees only the keys whose
            number equals its own, so there must be as many keys as queries.
        scale: by default 1 / sqrt(size).
        dropout: the probability of dropping an attention weight.
        seed: as for `lstm`. The cpu and cuda engines share their mask; cuDNN has its own.
        tape: records the call for `attention_backward`.
        engine: "cpu", "cuda" or "cudnn". By default the one that is expected to finish first.
        tf32, deterministic, tune: as for `lstm`.
    """
    framework = framework_of(_OP, "q", q)
    left, right = pair(_OP, "window", "left, right", window)
    stream = framework.stream(q)
    refuse_pinned(_OP, stream, q_lengths=q_lengths, kv_lengths=kv_lengths)
    q_listed, q_on_gpu = lengths_of(_OP, "q_lengths", q_lengths, framework, q)
    kv_listed, kv_on_gpu = lengths_of(_OP, "kv_lengths", kv_lengths, framework, q)
    probability, seed, seed_array = dropout_of(_OP, dropout, seed)
    call = core.AttentionCall(
        q=export(_OP, "q", q),
        k=export(_OP, "k", k),
        v=export(_OP, "v", v),
        mask=export(_OP, "mask", mask),
        causal=bool(causal),
        scale=None if scale is None else real(_OP, "scale", scale),
        dropout=probability,
        seed_array=seed_array,
        seed=seed,
        left=None if left is None else integer(_OP, "window", left),
        right=None if right is None else integer(_OP, "window", right),
        q_lengths=q_listed,
        kv_lengths=kv_listed,
        q_lengths_array=q_on_gpu,
        kv_lengths_array=kv_on_gpu,
        segments=export(_OP, "segments", segments),
    )
    out: Array = _empty(framework, call.shape(), q, call.heads_inside()[0])
    options = options_of(_OP, engine, tf32, deterministic, tune)
    context, recorded = (
        core.Context(stream, framework.lender(q), framework.threads(), *options),
        _tape.blank(_OP, tape),
    )
    call.forward(context, recorded, framework.export(out))
    framework.finish(q)
    if tape is not None:
        _tape.write(tape, _OP, (call, recorded, framework, q, k, v, out))
    return out


def attention_backward(tape: Tape, dout: Array) -> AttentionGradients[Array]:
    """The gradients of `q`, `k` and `v` of the call on `tape`, from that of its output."""
    call, recorded, framework, q, k, v, out = _tape.read(tape, _OP)
    gradients = [
        _empty(framework, array.shape, q, inside)
        for array, inside in zip((q, k, v), call.heads_inside(), strict=True)
    ]
    call.backward(
        core.Context(framework.stream(q), framework.lender(q), framework.threads()),
        recorded,
        framework.export(out),
        export("attention_backward", "dout", dout),
        *map(framework.export, gradients),
    )
    framework.finish(q)
    _tape.clear(tape)
    return AttentionGradients(*gradients)


def _empty(framework: Framework, shape: Shape, like: Any, heads_inside: bool) -> Any:
    if not heads_inside:
        return framework.empty(shape, like)
    batch, heads, length, size = shape
    return framework.empty((batch, length, heads, size), like).swapaxes(1, 2)
