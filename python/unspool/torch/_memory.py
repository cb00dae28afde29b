"""Running out of memory, as PyTorch's users expect it to look."""

import functools
from collections.abc import Callable
from typing import ParamSpec, TypeVar

import torch

Arguments = ParamSpec("Arguments")
Result = TypeVar("Result")

# Batch-size finders look for these words, as well as for the class.
_ON_GPU = "CUDA out of memory."


class OutOfMemoryError(torch.OutOfMemoryError, MemoryError):
    """Caught as either."""


def reporting_memory(run: Callable[Arguments, Result]) -> Callable[Arguments, Result]:
    @functools.wraps(run)
    def wrapped(*arguments: Arguments.args, **named: Arguments.kwargs) -> Result:
        try:
            return run(*arguments, **named)
        except (MemoryError, torch.OutOfMemoryError) as error:
            on_gpu = any(isinstance(each, torch.Tensor) and each.is_cuda for each in arguments)
            message = f"{_ON_GPU} {error}" if on_gpu and _ON_GPU not in str(error) else str(error)
        # Out here it has no context, whose frames would hold on to the memory.
        raise OutOfMemoryError(message)

    return wrapped
