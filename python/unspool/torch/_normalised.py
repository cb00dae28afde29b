"""`LayerNormLSTM` and `LayerNormGRU`."""

import torch
from torch import nn

from unspool.torch._forward import Forward


class Normalised(Forward):
    bias, proj_size = False, 0

    def __init__(
        self,
        input_size: int,
        hidden_size: int,
        num_layers: int = 1,
        *,
        batch_first: bool = False,
        dropout: float = 0.0,
        bidirectional: bool = False,
        eps: float = 1e-5,
        device: torch.device | str | int | None = None,
        dtype: torch.dtype | None = None,
        engine: str | None = None,
    ) -> None:
        super().__init__()
        name = type(self).__name__
        sizes = {"input_size": input_size, "hidden_size": hidden_size, "num_layers": num_layers}
        for key, size in sizes.items():
            if size < 1:
                raise ValueError(f"{name}: {key} is {size}, but must be 1 or more")
        if not 0 <= dropout <= 1:
            raise ValueError(f"{name}: dropout is {dropout}, but must be from 0 to 1")
        if not eps >= 0:
            raise ValueError(f"{name}: eps is {eps}, but must be 0 or more")
        self.input_size, self.hidden_size, self.num_layers = input_size, hidden_size, num_layers
        self.batch_first, self.bidirectional = batch_first, bidirectional
        self.dropout, self.eps, self.engine = float(dropout), float(eps), engine

        has_c, suffixes = self.mode.endswith("LSTM"), ["", "_reverse"][: 1 + bidirectional]
        rows = (3 + has_c) * hidden_size
        for layer in range(num_layers):
            features = len(suffixes) * hidden_size if layer else input_size
            shapes = {"weight_ih": [rows, features], "weight_hh": [rows, hidden_size]}
            shapes |= {"gate_norm_weight": [rows], "gate_norm_bias": [rows]}
            if has_c:
                shapes |= {"cell_norm_weight": [hidden_size], "cell_norm_bias": [hidden_size]}
            for suffix in suffixes:
                for member, shape in shapes.items():
                    weight = nn.Parameter(torch.empty(shape, device=device, dtype=dtype))
                    self.register_parameter(f"{member}_l{layer}{suffix}", weight)
        self._flat_weights_names = list(self._parameters)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        """The matrices are drawn as in `torch.nn.LSTM`, and the norms start as in `LayerNorm`."""
        bound = self.hidden_size**-0.5
        for name, weight in zip(self._flat_weights_names, self._weights(), strict=True):
            if weight.ndim == 2:
                nn.init.uniform_(weight, -bound, bound)
            else:
                nn.init.constant_(weight, "norm_weight" in name)

    def extra_repr(self) -> str:
        defaults = {
            "num_layers": 1,
            "batch_first": False,
            "dropout": 0,
            "bidirectional": False,
            "eps": 1e-5,
        }
        changed = (
            f", {key}={getattr(self, key)}"
            for key, value in defaults.items()
            if getattr(self, key) != value
        )
        return f"{self.input_size}, {self.hidden_size}{''.join(changed)}{super().extra_repr()}"


class LayerNormLSTM(Normalised):
    """An LSTM with one layer norm over its gates and another over c. It is called like `LSTM`.

    i, f, g, o = gate_norm(weight_ih @ x + weight_hh @ h)
    c = cell_norm(sigmoid(f) * c + sigmoid(i) * tanh(g))
    h = sigmoid(o) * tanh(c)
    """

    mode = "LAYER_NORM_LSTM"


class LayerNormGRU(Normalised):
    """A GRU with a layer norm over its gates. It is called like `GRU`.

    r, z, n = gate_norm(weight_ih @ x + weight_hh @ h)
    h = sigmoid(z) * h + (1 - sigmoid(z)) * tanh(sigmoid(r) * n)
    """

    mode = "LAYER_NORM_GRU"
