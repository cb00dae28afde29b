"""Drop-in replacements for PyTorch's recurrent modules and attention."""

from unspool.torch._attention import scaled_dot_product_attention
from unspool.torch._convert import convert, revert
from unspool.torch._enable import disable, enable
from unspool.torch._fallback import fallbacks
from unspool.torch._modules import GRU, LSTM, RNN
from unspool.torch._normalised import LayerNormGRU, LayerNormLSTM
from unspool.torch._transformers import register_with_transformers

# Pickles name a class by its module, so that name must be the public one.
GRU.__module__ = LSTM.__module__ = RNN.__module__ = __name__
LayerNormGRU.__module__ = LayerNormLSTM.__module__ = __name__

__all__ = [
    "GRU",
    "LSTM",
    "RNN",
    "LayerNormGRU",
    "LayerNormLSTM",
    "convert",
    "disable",
    "enable",
    "fallbacks",
    "register_with_transformers",
    "revert",
    "scaled_dot_product_attention",
]
