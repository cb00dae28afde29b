"""Swaps the recurrent modules of a model for ours, and back."""

import warnings
from typing import TypeVar

import torch
from torch import nn
from torch.ao.nn import quantizable
from torch.ao.nn.quantized import dynamic
from torch.nn.utils import parametrize

from unspool.torch._modules import GRU, LSTM, RNN, Recurrent

Model = TypeVar("Model", bound=nn.Module)

# Each of our classes equals its original, so it is a key of these too.
_OURS: dict[type, type[Recurrent]] = {nn.LSTM: LSTM, nn.GRU: GRU, nn.RNN: RNN}
_THEIRS: dict[type, type] = {LSTM: nn.LSTM, GRU: nn.GRU, RNN: nn.RNN}
_DTYPES = (torch.float16, torch.bfloat16, torch.float32, torch.float64)


def convert(model: Model, *, engine: str | None = None) -> Model:
    """Turns each `torch.nn.LSTM`, `GRU` and `RNN` in `model` into ours, and returns the model.

    Only their class changes, so parameters, hooks, an optimiser and other references to them stay
    good. A recurrent module that cannot be swapped faithfully is left alone, with a warning;
    `enable` serves most of those.
    """
    for name, module in _modules_of("convert", model):
        if obstacle := _obstacle(module):
            warnings.warn(f"unspool left {name} alone: {obstacle}", stacklevel=2)
        elif not isinstance(module, Recurrent) and (ours := _OURS.get(type(module))):
            module.__class__ = ours
            vars(module)["engine"] = engine
    return model


def revert(model: Model) -> Model:
    """Undoes `convert`: turns each of our modules in `model` into PyTorch's, and returns the model.

    A subclass of ours is left alone, with a warning.
    """
    for name, module in _modules_of("revert", model):
        if not isinstance(module, Recurrent):
            continue
        kind: type = type(module)
        theirs = _THEIRS.get(parametrize.type_before_parametrizations(module))
        if theirs is None:
            warnings.warn(f"unspool left {name} alone: it is a {kind.__name__}", stacklevel=2)
            continue
        if parametrize.is_parametrized(module):
            # Its class holds the parametrizations' properties, and its copies share that class.
            theirs = type(kind.__name__, (theirs,), dict(vars(kind)))
        module.__class__ = theirs
        vars(module).pop("engine", None)
        module._init_flat_weights()
    return model


def _modules_of(caller: str, model: nn.Module) -> list[tuple[str, nn.Module]]:
    if not isinstance(model, nn.Module):
        raise TypeError(f"{caller}: model must be a torch.nn.Module, not a {type(model).__name__}")
    return [(name or "the model", module) for name, module in model.named_modules()]


def _obstacle(module: nn.Module) -> str | None:
    if isinstance(module, torch.jit.ScriptModule):
        recurrent = str(module.original_name).removesuffix("Cell") in ("LSTM", "GRU", "RNN")
        return "it is TorchScript" if recurrent else None
    if isinstance(module, (quantizable.LSTM, dynamic.LSTM, dynamic.GRU)):
        return "it is quantized"
    if isinstance(module, nn.RNNCellBase):
        return "it is a cell, and the loop over steps lies outside it"
    if isinstance(module, Recurrent) or not isinstance(module, nn.RNNBase):
        return None
    if parametrize.is_parametrized(module):
        return "it is parametrized; convert the model first, and then parametrize it"
    if type(module) not in _OURS:
        return f"it is a {type(module).__name__}, a subclass that may compute something else"
    if "forward" in vars(module):
        return "its forward method has been replaced"
    for weight in module.parameters():
        if weight.dtype not in _DTYPES or weight.device.type not in ("cpu", "cuda", "meta"):
            return f"it has {weight.dtype} weights on {weight.device}"
    return None
