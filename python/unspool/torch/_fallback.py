"""When a call is left to PyTorch, and the record of why."""

import os
from collections import Counter
from collections.abc import Iterable

import torch
from torch import Tensor
from torch._C import _are_functorch_transforms_active, _is_tracing, _len_torch_dispatch_stack
from torch._subclasses.fake_tensor import FakeTensor
from torch._subclasses.functional_tensor import FunctionalTensor
from torch.autograd import forward_ad
from torch.compiler import is_dynamo_compiling
from torch.utils._python_dispatch import _get_current_dispatch_mode_stack

TRANSFORMED = "it is under torch.func or forward-mode differentiation"
EXPORTED = "it is being exported"
TRACED = "it is being traced"

_DTYPES = frozenset({torch.float16, torch.bfloat16, torch.float32, torch.float64})
_ORDINARY = frozenset({Tensor, torch.nn.Parameter, type(None)})

# An engine's refusal may name a size, so there is no end to them.
_MOST_REASONS = 256
_reasons: Counter[str] = Counter()


def fallbacks(*, clear: bool = False) -> dict[str, int]:
    """Why calls were left to PyTorch, and how many for each reason. `clear` starts a new count."""
    counts = dict(_reasons)
    if clear:
        _reasons.clear()
    return counts


def record(name: str, reason: str) -> None:
    if is_dynamo_compiling():
        return
    entry = f"{name}: {reason}"
    known = entry in _reasons or len(_reasons) < _MOST_REASONS
    _reasons[entry if known else "other reasons"] += 1


def is_transformed() -> bool:
    return _are_functorch_transforms_active() or forward_ad._current_level >= 0


def obstacle(first: Tensor, others: Iterable[object]) -> str | None:
    """Why our operators cannot take these tensors or Nones. Every call pays for this."""
    if is_transformed():
        return TRANSFORMED
    # In PyTorch 2.11, Dynamo takes `is_exporting()` for true when it only compiles.
    if torch.compiler._is_exporting_flag:
        return EXPORTED
    if first.dtype not in _DTYPES:
        return f"its input is {first.dtype}"
    if not (first.is_cuda or first.is_cpu or first.is_meta):
        return f"its input is on {first.device.type}"
    if first.is_nested:
        return "its input is nested"
    if is_dynamo_compiling():
        return None
    if _is_tracing():
        return TRACED
    if _len_torch_dispatch_stack() and _is_counted():
        return "a FlopCounterMode would count our operator as free"
    if type(first) is not Tensor or not _ORDINARY.issuperset(map(type, others)):
        for each in (first, *others):
            if _has_own_operators(each):
                return f"it has a {type(each).__name__}"
    return None


def _is_counted() -> bool:
    modes = _get_current_dispatch_mode_stack()
    return any(type(mode).__module__ == "torch.utils.flop_counter" for mode in modes)


def _has_own_operators(value: object) -> bool:
    """Such a subclass of Tensor knows PyTorch's operators, and not ours."""
    return (
        isinstance(value, Tensor)
        and not isinstance(value, FakeTensor | FunctionalTensor)
        and torch._C._dispatch_keys(value).has(torch._C.DispatchKey.Python)
    )


def needs_composed_backward(incoming: Iterable[Tensor | None]) -> bool:
    """Whether this backward pass is itself differentiated or batched, as no engine's can be."""
    batched = torch._C._functorch.is_legacy_batchedtensor
    return (
        torch.is_grad_enabled()
        or is_transformed()
        or any(t is not None and batched(t) for t in incoming)
    )


def names_an_engine(engine: str | None = None) -> bool:
    """Whoever does wants to hear of its refusal."""
    return bool(engine or os.environ.get("UNSPOOL_ENGINE"))
