"""Our attention as a back end of Hugging Face Transformers."""

import importlib
import math
from typing import Any

import torch
from torch import Tensor

from unspool.torch._attention import scaled_dot_product_attention

# Arguments that would change the result.
_UNSUPPORTED = ("softcap", "s_aux", "head_mask", "cache")


def register_with_transformers() -> None:
    """Lets a model of Transformers be loaded with `attn_implementation="unspool"`."""
    transformers = importlib.import_module("transformers")
    transformers.AttentionInterface.register("unspool", _attend)
    # A back end that names no kind of mask is given none, not even for padding.
    masks = transformers.AttentionMaskInterface
    masks.register("unspool", masks()["sdpa"])


def _attend(
    module: torch.nn.Module,
    query: Tensor,
    key: Tensor,
    value: Tensor,
    attention_mask: Tensor | None,
    dropout: float = 0.0,
    scaling: float | None = None,
    is_causal: bool | None = None,
    position_bias: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    for name in _UNSUPPORTED:
        if others.get(name) is not None:
            raise NotImplementedError(f"unspool's attention has no {name}, which this model uses")
    # A mask already holds the causality, and a lone query follows all the cached keys.
    causal = False
    if attention_mask is None and query.shape[2] > 1:
        causal = getattr(module, "is_causal", True) if is_causal is None else is_causal

    mask = None if attention_mask is None else attention_mask[..., : key.shape[2]]
    if position_bias is not None and mask is not None and mask.dtype == torch.bool:
        mask = torch.where(mask, position_bias, -math.inf)
    elif position_bias is not None:
        mask = position_bias if mask is None else mask + position_bias
    out = scaled_dot_product_attention(query, key, value, mask, dropout, causal, scaling, True)
    return out.transpose(1, 2).contiguous(), None
