"""The call that all our recurrent modules share."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.compiler import is_dynamo_compiling
from torch.nn.utils.rnn import PackedSequence

from unspool._frameworks import PinnedMaskError
from unspool._native import core
from unspool.torch import _fallback, _layers, _shortcut
from unspool.torch._layers import Layout, Outputs, Stack


class Forward(nn.Module):
    engine: str | None = None
    """The engine, as for `unspool.lstm`. None leaves the choice to unspool."""
    eps = 0.0
    """What a normalised cell adds to each variance."""

    # These mean what they do in `torch.nn.RNNBase`.
    mode: str
    num_layers: int
    bias: bool
    batch_first: bool
    dropout: float
    bidirectional: bool
    proj_size: int
    _flat_weights_names: list[str]

    def forward(
        self,
        input: Tensor | PackedSequence,
        hx: Any = None,
        # Not keyword-only: the ONNX exporter that traces passes every default by position.
        lengths: Tensor | Sequence[int] | None = None,
        resets: Tensor | None = None,
    ) -> tuple[Any, Any]:
        """As in `torch.nn`, with two more arguments.

        Args:
            lengths: the steps in each sequence, in any order and on either device. The output is
                zero past the end, and the state is that of the last step.
            resets: shaped like `input` without its features. The state is zeroed before each step
                where it is true or not zero, and no gradient crosses that step.
        """
        weights = None
        if type(input) is Tensor and lengths is None and resets is None:
            weights = self._weights()
            if not is_dynamo_compiling() and (
                done := _shortcut.recurrent(self, input, hx, weights)
            ):
                return done

        run: Any = self._run_padded
        if isinstance(input, PackedSequence):
            if lengths is not None or resets is not None:
                raise ValueError(f"{type(self).__name__}: lengths and resets need a padded input")
            x, run = input.data, self._run_packed
        elif isinstance(input, torch.fx.Proxy):
            return self._as_fx_node(input, hx, lengths=lengths, resets=resets)
        else:
            x = input

        mode = self.mode
        has_c = mode.endswith("LSTM")
        if hx is None:
            h0 = c0 = None
        elif not has_c:
            if not isinstance(hx, Tensor):
                raise TypeError(f"{type(self).__name__}: hx must be one tensor, h0")
            h0, c0 = hx, None
        elif len(hx) == 2:
            h0, c0 = hx
        else:
            raise TypeError(f"{type(self).__name__}: hx must be the pair (h0, c0)")

        weights = weights or self._weights()  # A parametrization is computed once.
        layout = (
            mode,
            bool(self.bidirectional),
            self.bias,
            self.proj_size > 0,
            self.eps,
            self.engine or "",
            self.num_layers,
            self.dropout if self.training else 0.0,
        )
        obstacle = _fallback.obstacle(x, (h0, c0, *weights))
        if obstacle is None:
            try:
                y, h, c = run(_layers.fused, input, h0, c0, lengths, resets, layout, weights)
            except core.UnsupportedError as refusal:
                if isinstance(refusal, PinnedMaskError) or _fallback.names_an_engine(self.engine):
                    raise
                obstacle = str(refusal)
        if obstacle is not None:
            _fallback.record(mode, obstacle)
            # PyTorch's fused kernels lack most of the derivatives that a transform may ask for.
            plain = lengths is None and resets is None and obstacle != _fallback.TRANSFORMED
            if plain and isinstance(self, nn.RNNBase):
                return super().forward(input, hx)  # type: ignore[no-any-return]
            y, h, c = run(_layers.composed, input, h0, c0, lengths, resets, layout, weights)
        return y, (h, c) if has_c else h

    def extra_repr(self) -> str:
        return super().extra_repr() + (f", engine={self.engine!r}" if self.engine else "")

    def _weights(self) -> list[Any]:
        """Read by name on each call, so that a weight may be changed by any route."""
        names = self._flat_weights_names
        if not is_dynamo_compiling():
            try:
                return [*map(self._parameters.__getitem__, names)]
            except KeyError:
                pass  # One is pruned or parametrized.
        return [getattr(self, name) for name in names]

    def _run_padded(
        self,
        stack: Stack,
        x: Tensor,
        h0: Tensor | None,
        c0: Tensor | None,
        lengths: Any,
        resets: Any,
        layout: Layout,
        weights: list[Tensor],
    ) -> Outputs:
        rank = x.ndim
        if rank != 3 and rank != 2:
            raise ValueError(f"{type(self).__name__}: the input has {rank} dimensions, not 2 or 3")
        for state in (h0, c0):
            if state is not None and state.ndim != rank:
                raise ValueError(
                    f"{type(self).__name__}: hx has {state.ndim} dimensions, but the input {rank}"
                )
        if resets is not None:
            resets = _as_tensor(resets)
            if resets.shape != x.shape[:-1]:
                raise ValueError(
                    f"{type(self).__name__}: resets has shape {list(resets.shape)}, "
                    f"but should have {list(x.shape[:-1])} like the input"
                )
        if lengths is not None:
            lengths = _as_tensor(lengths)
            lengths = lengths if lengths.ndim else lengths.unsqueeze(0)
        if rank == 2:
            h0, c0, resets = (None if t is None else t.unsqueeze(1) for t in (h0, c0, resets))
            y, h, c = stack(x.unsqueeze(1), h0, c0, lengths, resets, layout, weights)
            return y.squeeze(1), h.squeeze(1), c.squeeze(1) if self.mode.endswith("LSTM") else c
        if self.batch_first:
            resets = None if resets is None else resets.t()
            y, h, c = stack(x.transpose(0, 1), h0, c0, lengths, resets, layout, weights)
            return y.transpose(0, 1), h, c
        return stack(x, h0, c0, lengths, resets, layout, weights)

    def _run_packed(
        self,
        stack: Stack,
        packed: PackedSequence,
        h0: Tensor | None,
        c0: Tensor | None,
        _lengths: None,
        _resets: None,
        layout: Layout,
        weights: list[Tensor],
    ) -> tuple[PackedSequence, Tensor, Tensor]:
        data, batch_sizes, by_length, by_place = packed
        batch = int(batch_sizes[0]) if by_length is None else by_length.shape[0]
        if by_length is not None:
            h0, c0 = (None if s is None else _reordered(s, by_length) for s in (h0, c0))
        y, h, c = _layers.packed(stack, data, batch_sizes, batch, h0, c0, layout, weights)
        if by_place is not None:
            h, c = (
                _reordered(h, by_place),
                _reordered(c, by_place) if self.mode.endswith("LSTM") else c,
            )
        return PackedSequence(y, batch_sizes, by_length, by_place), h, c

    def _as_fx_node(self, input: Any, hx: Any, **masks: Any) -> Any:
        """`torch.fx` keeps only the modules of `torch.nn` whole, and steps into all others."""
        tracer, given = input.tracer, {name: m for name, m in masks.items() if m is not None}
        if self._forward_hooks or self._forward_pre_hooks:  # It has traced those already.
            return tracer.create_proxy("call_method", "forward", (self, input, hx), given)
        return tracer.create_proxy("call_module", tracer.path_of_module(self), (input, hx), given)


def _as_tensor(mask: Any) -> Tensor:
    return mask if isinstance(mask, Tensor) else torch.as_tensor(mask, device="cpu")


def _reordered(state: Tensor, order: Tensor) -> Tensor:
    if state.dim() != 3 or state.shape[1] != order.shape[0]:
        raise ValueError(f"hx has shape {list(state.shape)}, but the batch has {order.shape[0]}")
    return state.index_select(1, order)
