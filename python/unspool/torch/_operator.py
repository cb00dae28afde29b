"""Registers a `torch.library` operator, and carries its tape from one pass to the other.

A tape's size depends on the engine that tuning picks, and a backward pass uses it up, so it cannot
be a tensor of a pure operator. It rides on the storage of a token instead: a tensor of one byte
that the forward operator returns and autograd saves. It is freed with the token, as activation
checkpointing expects. It is only a cache: given a bare token, as under `retain_graph`, the
backward operator runs the forward pass again.
"""

import functools
from collections.abc import Callable, Iterable
from typing import Any, NoReturn, TypeVar

import torch
from torch import Tensor
from torch.autograd import forward_ad, profiler

from unspool._frameworks import PyTorch
from unspool._native import core

Result = TypeVar("Result")

FRAMEWORK = PyTorch()

_library = torch.library.Library("unspool", "DEF")  # type: ignore[no-untyped-call]
# The compiler's own CUDA graphs allow no memory to outlive a call unseen, as a tape does.
_TAGS = (torch.Tag.pt2_compliant_tag, torch.Tag.needs_exact_strides, torch.Tag.cudagraph_unsafe)


_PLAIN_KEYS = (
    "CPU CUDA AutogradCPU AutogradCUDA AutocastCPU AutocastCUDA ADInplaceOrView BackendSelect"
)
_UNUSUAL = ~functools.reduce(
    int.__or__,
    (
        torch._C.DispatchKeySet(getattr(torch._C.DispatchKey, k)).raw_repr()
        for k in _PLAIN_KEYS.split()
    ),
)


def is_plain(tensors: Iterable[Tensor | None]) -> bool:
    """Whether the dispatcher would do nothing but call us: there is no compiler, mode, transform,
    tracer or tensor subclass. A small problem is bound by the host, and gains by going round it."""
    if torch.compiler.is_compiling() or forward_ad._current_level >= 0:
        return False
    given = [t for t in tensors if t is not None]
    keys = torch._C._dispatch_tls_local_include_set().raw_repr()
    for tensor in given:
        keys |= torch._C._dispatch_keys(tensor).raw_repr()
    return not (keys & _UNUSUAL or torch._C._has_torch_function(given))


def profiled(name: str, function: Callable[..., Result], *arguments: Any) -> Result:
    """A call that goes round the dispatcher, shown in a profile under its operator's name."""
    if not profiler._is_profiler_enabled:
        return function(*arguments)
    with torch._C._profiler._RecordFunctionFast(name):
        return function(*arguments)


def capsule(tensor: Tensor | None) -> object:
    return None if tensor is None else FRAMEWORK.to_dlpack(tensor)


def token_for(tape: core.Tape | None) -> Tensor:
    token = torch.zeros(1, dtype=torch.uint8, device="cpu")
    if tape is not None:
        vars(token.untyped_storage())["unspool_tape"] = tape
    return token


def take_tape(token: Tensor) -> core.Tape | None:
    tape: core.Tape | None = vars(token.untyped_storage()).pop("unspool_tape", None)
    return tape


def define(
    schema: str,
    compute: Callable[..., Any],
    describe: Callable[..., Any],
    differentiate: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """`describe` gives empty outputs, and `differentiate` runs the call under autograd.

    `torch.library.register_autograd` would cost several times as much for a list of tensors, and
    would drop forward-mode tangents without a word.
    """
    name = _library.define(schema, tags=_TAGS)  # type: ignore[no-untyped-call]
    operator: Callable[..., Any] = getattr(torch.ops.unspool, name).default

    def finally_differentiated(*arguments: Any) -> Any:
        spread = (t for each in arguments for t in (each if isinstance(each, list) else [each]))
        return _Final.apply(lambda: below_autograd(operator, *arguments), *spread)  # type: ignore[no-untyped-call]

    def at_autograd(*arguments: Any) -> Any:
        reverse = torch.is_grad_enabled() and torch._C._any_requires_grad(*arguments)
        if reverse or forward_ad._current_level >= 0:
            return (differentiate or finally_differentiated)(*arguments)
        return below_autograd(operator, *arguments)

    _library.impl(name, compute, "CompositeExplicitAutograd")  # type: ignore[no-untyped-call]
    _library.impl(name, at_autograd, "Autograd")  # type: ignore[no-untyped-call]
    torch.library.register_fake(f"unspool::{name}", describe, lib=_library)
    return operator


def below_autograd(operator: Callable[..., Any], *arguments: Any) -> Any:
    with torch._C._AutoDispatchBelowAutograd():
        return operator(*arguments)


class Node(torch.autograd.Function):
    @staticmethod
    def jvp(ctx: Any, *tangents: Any) -> NoReturn:
        raise NotImplementedError("torch.ops.unspool has no forward-mode derivatives")


class _Final(Node):
    @staticmethod
    def forward(ctx: Any, call: Callable[[], Any], *inputs: Any) -> Any:
        return call()

    @staticmethod
    def backward(ctx: Any, *gradients: Any) -> NoReturn:
        raise NotImplementedError("the backward operators of torch.ops.unspool have no derivatives")
