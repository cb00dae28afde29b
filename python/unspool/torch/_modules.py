"""`LSTM`, `GRU` and `RNN`. They take their parameters and all their upkeep from `torch.nn`."""

from typing import Literal

import torch
from torch import nn

from unspool.torch._forward import Forward
from unspool.torch._identity import Alias, admit_to_compiler
from unspool.torch._script import WithOneState, WithTwoStates

admit_to_compiler()


class Recurrent(Forward, nn.RNNBase, metaclass=Alias):
    """One of ours that stands for one of PyTorch's."""


class LSTM(Recurrent, WithTwoStates, nn.LSTM):
    """`torch.nn.LSTM`, with `engine` here and `lengths` and `resets` in a call."""

    _alias_of = nn.LSTM

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        proj_size: int = 0,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        *,
        engine: str | None = None,
    ) -> None:
        layout = (input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional)
        super().__init__(*layout, proj_size, device, dtype)
        self.engine = engine


class GRU(Recurrent, WithOneState, nn.GRU):
    """`torch.nn.GRU`, with `engine` here and `lengths` and `resets` in a call."""

    _alias_of = nn.GRU

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        *,
        engine: str | None = None,
    ) -> None:
        layout = (input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional)
        super().__init__(*layout, device=device, dtype=dtype)
        self.engine = engine


class RNN(Recurrent, WithOneState, nn.RNN):
    """`torch.nn.RNN`, with `engine` here and `lengths` and `resets` in a call."""

    _alias_of = nn.RNN

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        nonlinearity: Literal["tanh", "relu"] = "tanh",
        bias: bool = True,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        *,
        engine: str | None = None,
    ) -> None:
        layout = (input_size, hidden_size, num_layers, nonlinearity, bias, batch_first, dropout)
        super().__init__(*layout, bidirectional, device=device, dtype=dtype)
        self.engine = engine
