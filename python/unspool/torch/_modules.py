"""`LSTM`, `GRU` and `RNN`.

They take their parameters and all their upkeep from `torch.nn.RNNBase`. They do not derive from
`torch.nn.LSTM` and its siblings, since `torch.compile` refuses any instance of those.
"""

from collections.abc import Sequence
from typing import Any, Literal

import torch
from torch import Tensor
from torch.nn.utils.rnn import PackedSequence

from unspool.torch import _switches
from unspool.torch._recurrent_op import run

State = list[Tensor | None]


class Recurrent(torch.nn.RNNBase):
    engine: str | None = None
    """The engine, as for `unspool.lstm`. None leaves the choice to unspool."""

    def forward(
        self,
        input: Tensor | PackedSequence,
        hx: Any = None,
        *,
        lengths: Tensor | Sequence[int] | None = None,
        resets: Tensor | None = None,
    ) -> tuple[Any, Any]:
        """As in `torch.nn`, with two more arguments.

        Args:
            lengths: the steps in each sequence, in any order and on either device. The output is
                zero past the end, and the state is that of the last step.
            resets: boolean, shaped like `input` without its features. The state is zeroed before
                each marked step, and no gradient crosses it.
        """
        state = self._state_of(hx)
        output: Tensor | PackedSequence
        if isinstance(input, PackedSequence):
            if lengths is not None or resets is not None:
                raise ValueError(f"{type(self).__name__}: lengths and resets need a padded input")
            output, final = self._run_packed(input, state)
        else:
            output, final = self._run_padded(input, state, lengths, resets)
        return output, (final[0], final[1]) if self.mode == "LSTM" else final[0]

    def extra_repr(self) -> str:
        return super().extra_repr() + (f", engine={self.engine!r}" if self.engine else "")

    def _state_of(self, hx: Any) -> State:
        if hx is None:
            return [None, None]
        if self.mode != "LSTM":
            if not isinstance(hx, Tensor):
                raise TypeError(f"{type(self).__name__}: hx must be one tensor, h0")
            return [hx, None]
        if len(hx) != 2:
            raise TypeError("LSTM: hx must be the pair (h0, c0)")
        return [hx[0], hx[1]]

    def _run_padded(
        self, x: Tensor, state: State, lengths: Any, resets: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        if x.dim() not in (2, 3):
            raise ValueError(
                f"{type(self).__name__}: the input has {x.dim()} dimensions, not 2 or 3"
            )
        for s in state:
            if s is not None and s.dim() != x.dim():
                raise ValueError(
                    f"{type(self).__name__}: hx has {s.dim()} dimensions, but the input {x.dim()}"
                )
        marks = None if resets is None else torch.as_tensor(resets, device="cpu")
        if marks is not None and marks.shape != x.shape[:-1]:
            raise ValueError(
                f"{type(self).__name__}: resets has shape {list(marks.shape)}, "
                f"but should have {list(x.shape[:-1])} like the input"
            )
        if lengths is not None:
            lengths = torch.atleast_1d(torch.as_tensor(lengths, device="cpu"))  # type: ignore[no-untyped-call]
        if x.dim() == 2:
            state = [None if s is None else s.unsqueeze(1) for s in state]
            marks = None if marks is None else marks.unsqueeze(1)
            y, final = self._run(x.unsqueeze(1), state, lengths, marks)
            return y.squeeze(1), [s.squeeze(1) for s in final]
        if self.batch_first:
            marks = None if marks is None else marks.t()
            y, final = self._run(x.transpose(0, 1), state, lengths, marks)
            return y.transpose(0, 1), final
        return self._run(x, state, lengths, marks)

    def _run_packed(self, packed: PackedSequence, state: State) -> tuple[Any, list[Tensor]]:
        data, batch_sizes, by_length, by_place = packed
        steps = batch_sizes.shape[0]
        batch = int(batch_sizes[0]) if by_length is None else by_length.shape[0]
        live = torch.arange(batch, device="cpu") < batch_sizes.unsqueeze(1)
        rows = torch.nonzero_static(live.flatten(), size=data.shape[0]).squeeze(1)
        rows = rows.to(data.device, non_blocking=True)
        x = data.new_zeros(steps * batch, data.shape[1]).index_copy_(0, rows, data)
        if by_length is not None:
            state = [None if s is None else _reordered(s, by_length) for s in state]
        y, final = self._run(x.view(steps, batch, data.shape[1]), state, live.sum(0), None)
        if by_place is not None:
            final = [_reordered(s, by_place) for s in final]
        output = y.flatten(0, 1).index_select(0, rows)
        return PackedSequence(output, batch_sizes, by_length, by_place), final

    def _run(
        self, x: Tensor, state: State, lengths: Tensor | None, resets: Tensor | None
    ) -> tuple[Tensor, list[Tensor]]:
        # Read by name on each call, so that a weight may be changed by any route.
        weights = [getattr(self, name) for name in self._flat_weights_names]
        (y, h0, c0, *weights), dtype = _switches.cast([x, *state, *weights])
        rest = (lengths, resets, self.mode, bool(self.bidirectional), self.bias, self.proj_size > 0)
        engine = self.engine or ""
        if self.training and self.dropout and self.num_layers > 1:
            # PyTorch's own dropout follows its generators, in a CUDA graph and a checkpoint too.
            layers, each = self.num_layers, len(weights) // self.num_layers
            hs, cs = (_by_layer(s, layers) for s in (h0, c0))
            for i in range(layers):
                y = torch.nn.functional.dropout(y, self.dropout) if i else y
                own = weights[i * each : (i + 1) * each]
                y, hs[i], cs[i], _ = run(y, hs[i], cs[i], *rest, engine, own)
            h, c = torch.cat(hs), torch.cat(cs)
        else:
            y, h, c, _ = run(y, h0, c0, *rest, engine, weights)
        final = [h, c] if self.mode == "LSTM" else [h]
        return (y, final) if y.dtype == dtype else (y.to(dtype), [s.to(dtype) for s in final])


def _by_layer(state: Tensor | None, layers: int) -> list[Any]:
    return [None] * layers if state is None else list(state.tensor_split(layers))


def _reordered(state: Tensor, order: Tensor) -> Tensor:
    if state.dim() != 3 or state.shape[1] != order.shape[0]:
        raise ValueError(f"hx has shape {list(state.shape)}, but the batch has {order.shape[0]}")
    return state.index_select(1, order)


class LSTM(Recurrent):
    """`torch.nn.LSTM`, with `engine` here and `lengths` and `resets` in a call."""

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
        super().__init__("LSTM", *layout, proj_size, device, dtype)
        self.engine = engine


class GRU(Recurrent):
    """`torch.nn.GRU`, with `engine` here and `lengths` and `resets` in a call."""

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
        super().__init__("GRU", *layout, 0, device, dtype)
        self.engine = engine


class RNN(Recurrent):
    """`torch.nn.RNN`, with `engine` here and `lengths` and `resets` in a call."""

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
        if nonlinearity not in ("tanh", "relu"):
            raise ValueError(f"RNN: nonlinearity is {nonlinearity!r}, but must be 'tanh' or 'relu'")
        layout = (input_size, hidden_size, num_layers, bias, batch_first, dropout, bidirectional)
        super().__init__(f"RNN_{nonlinearity.upper()}", *layout, 0, device, dtype)
        self.nonlinearity = nonlinearity
        self.engine = engine
