"""What TorchScript compiles in place of our modules' `forward`.

It has only PyTorch's operators, so a saved program loads without unspool.
"""

from typing import Any, ClassVar

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from unspool.torch._composed import recurrent


class Scriptable(torch.nn.RNNBase):
    """A subclass has the two overloads, under PyTorch's names, and a property that calls them.

    TorchScript compiles no overload by itself, but it does compile every property. Marking them
    with `torch.jit.export` would make `torch.jit.trace` script the module too, hooks and all.
    """

    __overloads__: ClassVar[dict[str, list[str]]] = {"forward": ["forward__0", "forward__1"]}
    _flat_weights: list[Tensor]  # type: ignore[assignment]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        if "forward" in vars(cls):  # A user's own is compiled as it stands.
            cls.__overloads__ = {}

    def _script_state(self, x: Tensor, batch: int, given: Tensor | None, size: int) -> Tensor:
        slots = self.num_layers * (2 if self.bidirectional else 1)
        state = x.new_zeros([slots, batch, size]) if given is None else given
        self.check_hidden_size(state, (slots, batch, size))
        return state

    def _script_states(
        self, x: Tensor, batch: int, h0: Tensor | None, c0: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        size = self.proj_size if self.proj_size > 0 else self.hidden_size
        h = self._script_state(x, batch, h0, size)
        return h, self._script_state(x, batch, c0, self.hidden_size) if self.mode == "LSTM" else h

    def _script_on_padded(
        self,
        x: Tensor,
        h0: Tensor | None,
        c0: Tensor | None,
        lengths: Tensor | None,
        resets: Tensor | None,
    ) -> tuple[Tensor, Tensor, Tensor]:
        unbatched = x.dim() == 2
        if unbatched:
            x, h0, c0, resets = x.unsqueeze(1), _batched(h0), _batched(c0), _batched(resets)
        elif self.batch_first:
            x, resets = x.transpose(0, 1), None if resets is None else resets.t()
        self.check_input(x, None)
        h, c = self._script_states(x, x.size(1), h0, c0)
        weights, both = self._flat_weights, self.bidirectional
        rest = (weights, self.bias, self.num_layers, self.dropout, self.training, both, False)
        if lengths is not None or resets is not None:
            layout = (self.mode, both, self.bias, self.proj_size > 0)
            dropout = self.dropout if self.training else 0.0
            y, h, c = recurrent(x, h, c, lengths, resets, *layout, weights, dropout)
        elif self.mode == "LSTM":
            y, h, c = torch.lstm(x, [h, c], *rest)
        elif self.mode == "GRU":
            y, h = torch.gru(x, h, *rest)
        elif self.mode == "RNN_TANH":
            y, h = torch.rnn_tanh(x, h, *rest)
        else:
            y, h = torch.rnn_relu(x, h, *rest)
        if unbatched:
            return y.squeeze(1), h.squeeze(1), c.squeeze(1)
        return y.transpose(0, 1) if self.batch_first else y, h, c

    def _script_on_packed(
        self, packed: PackedSequence, h0: Tensor | None, c0: Tensor | None
    ) -> tuple[PackedSequence, Tensor, Tensor]:
        x, sizes, by_length, by_place = packed
        self.check_input(x, sizes)
        h, c = self._script_states(x, int(sizes[0]), h0, c0)
        if by_length is not None:
            h, c = h.index_select(1, by_length), c.index_select(1, by_length)
        weights, both = self._flat_weights, self.bidirectional
        rest = (weights, self.bias, self.num_layers, self.dropout, self.training, both)
        if self.mode == "LSTM":
            y, h, c = torch.lstm(x, sizes, [h, c], *rest)
        elif self.mode == "GRU":
            y, h = torch.gru(x, sizes, h, *rest)
        elif self.mode == "RNN_TANH":
            y, h = torch.rnn_tanh(x, sizes, h, *rest)
        else:
            y, h = torch.rnn_relu(x, sizes, h, *rest)
        if by_place is not None:
            h, c = h.index_select(1, by_place), c.index_select(1, by_place)
        return PackedSequence(y, sizes, by_length, by_place), h, c


def _batched(tensor: Tensor | None) -> Tensor | None:
    return None if tensor is None else tensor.unsqueeze(1)


class WithOneState(Scriptable):
    @property
    def _script_overloads(self) -> None:
        if torch.jit.is_scripting():  # type: ignore[attr-defined]
            x = torch.empty(0)
            self.forward__0(x), self.forward__1(PackedSequence(x, x, None, None))

    def forward__0(
        self,
        input: Tensor,
        hx: Tensor | None = None,
        lengths: Tensor | None = None,
        resets: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        y, h, _ = self._script_on_padded(input, hx, None, lengths, resets)
        return y, h

    def forward__1(
        self, input: PackedSequence, hx: Tensor | None = None
    ) -> tuple[PackedSequence, Tensor]:
        y, h, _ = self._script_on_packed(input, hx, None)
        return y, h


class WithTwoStates(Scriptable):
    _script_overloads = WithOneState._script_overloads

    def forward__0(
        self,
        input: Tensor,
        hx: tuple[Tensor, Tensor] | None = None,
        lengths: Tensor | None = None,
        resets: Tensor | None = None,
    ) -> tuple[Tensor, tuple[Tensor, Tensor]]:
        h0, c0 = None if hx is None else hx[0], None if hx is None else hx[1]
        y, h, c = self._script_on_padded(input, h0, c0, lengths, resets)
        return y, (h, c)

    def forward__1(
        self, input: PackedSequence, hx: tuple[Tensor, Tensor] | None = None
    ) -> tuple[PackedSequence, tuple[Tensor, Tensor]]:
        h0, c0 = None if hx is None else hx[0], None if hx is None else hx[1]
        y, h, c = self._script_on_packed(input, h0, c0)
        return y, (h, c)
