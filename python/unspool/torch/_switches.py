"""PyTorch's global settings: autocast, TF32 and determinism."""

from typing import Literal, TypeVar

import torch
from torch import Tensor

Operand = TypeVar("Operand", bound=Tensor | None)


def options(
    engine: str, like: Tensor, kind: Literal["rnn", "matmul"]
) -> tuple[str, bool, bool, bool]:
    """Read when an operator runs, so that compiled code follows a later change too."""
    tf32 = (
        like.dtype is torch.float32 and torch._C._get_fp32_precision_getter("cuda", kind) == "tf32"
    )
    deterministic = torch.are_deterministic_algorithms_enabled() or (
        kind == "rnn" and torch.backends.cudnn.deterministic
    )
    return engine, tf32, deterministic, True


def cast(operands: list[Operand]) -> tuple[list[Operand], torch.dtype]:
    """The operands as an engine takes them, and the dtype of the results."""
    first = operands[0]
    assert first is not None
    dtype = first.dtype
    if torch._C._is_any_autocast_enabled() and torch.is_autocast_enabled(first.device.type):
        lower = torch.get_autocast_dtype(first.device.type)
        operands = _convert(operands, (torch.float16, torch.bfloat16, torch.float32), lower)
        dtype = lower if dtype in (torch.float16, torch.bfloat16, torch.float32) else dtype
    # The CPU engine has no 16-bit arithmetic.
    if first.is_cpu and dtype in (torch.float16, torch.bfloat16):
        operands = _convert(operands, (dtype,), torch.float32)
    return operands, dtype


def _convert(
    operands: list[Operand], sources: tuple[torch.dtype, ...], target: torch.dtype
) -> list[Operand]:
    return [t.to(target) if t is not None and t.dtype in sources else t for t in operands]  # type: ignore[misc]
