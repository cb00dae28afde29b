"""Our attention as a back end of Hugging Face Transformers.

Transformers has two conventions for masks. Under `sdpa` a mask is boolean, and is left out where
the layer's `is_causal` says the same. Under `eager` it is additive, and no mask means that every
query sees every key. We take the first, which is faster, for the models that can bear it.
"""

import importlib
import inspect
import re
import sys
import warnings
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from unspool.torch._attention import scaled_dot_product_attention

# Models hand their spare keyword arguments down to attention. These are known to leave its result
# alone, and any other that has a value is refused.
_WITHOUT_EFFECT = frozenset({
    # Already in the mask, and repeated for back ends that take no mask.
    "block_sequence_ids", "cache_position", "cu_seq_lens_k", "cu_seq_lens_q", "max_length_k",
    "max_length_q", "position_ids", "seq_idx", "sliding_window",
    # FlashAttention's own switch. We follow `torch.use_deterministic_algorithms`.
    "deterministic",
    # What the model returns, and its loss.
    "labels", "logits_to_keep", "num_items_in_batch", "output_attentions", "output_hidden_states",
    "output_router_logits", "return_dict", "shift_labels", "use_cache",
    # Inputs of other parts of the model.
    "encoder_attention_mask", "encoder_hidden_states", "image_sizes", "interpolate_pos_encoding",
    "mm_token_type_ids", "pixel_position_ids", "second_per_grid_ts", "token_type_ids",
})  # fmt: skip

_TESTS_FOR_SDPA = re.compile(r"""_attn_implementation\s*(==|!=|(not\s+)?in\b).*["']sdpa["']""")

# For each class of configuration, whether its models take `sdpa`'s convention.
_conventions: dict[type, bool] = {}


def register_with_transformers() -> None:
    """Lets a model of Transformers be loaded with `attn_implementation="unspool"`."""
    transformers = importlib.import_module("transformers")
    masks = transformers.AttentionMaskInterface()
    sdpa_mask, eager_mask = masks["sdpa"], masks["eager"]
    # The compiler cannot trace it. As a decorator, this would import the compiler with our package.
    torch.compiler.assume_constant_result(_follows_sdpa)  # type: ignore[no-untyped-call]

    def make_mask(*arguments: Any, config: object = None, **options: Any) -> Any:
        make = sdpa_mask if _follows_sdpa(type(config)) else eager_mask
        return make(*arguments, config=config, **options)

    transformers.AttentionInterface.register("unspool", _attend)
    transformers.AttentionMaskInterface.register("unspool", make_mask)


def _follows_sdpa(config_class: type) -> bool:
    """Whether the models of this configuration treat us as they treat `sdpa`.

    One that does not support `sdpa` needs its causality in the mask. One that tests for the name
    "sdpa" takes its other branch for us, and that branch was written for `eager`.
    """
    if config_class not in _conventions:
        models = _models_of(config_class)
        _conventions[config_class] = all(model._supports_sdpa for model in models) and not any(
            map(_tests_for_sdpa, {model.__module__ for model in models})
        )
    return _conventions[config_class]


def _models_of(config_class: type) -> list[Any]:
    """The model classes of an architecture, which one file of configurations holds together."""
    base = importlib.import_module("transformers").PreTrainedModel
    models = [model for model in _descendants(base) if model.config_class is not None]
    for ancestor in config_class.__mro__:
        if ancestor.__name__ == "PreTrainedConfig":
            break
        if found := [m for m in models if m.config_class.__module__ == ancestor.__module__]:
            return found
    return []


def _descendants(base: Any) -> Iterator[Any]:
    for child in base.__subclasses__():
        yield child
        yield from _descendants(child)


def _tests_for_sdpa(module_name: str) -> bool:
    try:
        return bool(_TESTS_FOR_SDPA.search(inspect.getsource(sys.modules[module_name])))
    except (KeyError, OSError, TypeError):  # A class from a notebook has no file.
        return False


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
    indices: Tensor | None = None,
    **others: Any,
) -> tuple[Tensor, None]:
    for name, given in others.items():
        if given is not None and name not in _WITHOUT_EFFECT:
            raise NotImplementedError(
                f"{type(module).__name__} passes `{name}` to its attention, and unspool's has no "
                'such argument. Load the model with attn_implementation="eager".'
            )
    if others.get("output_attentions"):
        warnings.warn(
            'unspool returns no attention weights. They need attn_implementation="eager".',
            stacklevel=2,
        )

    mask, keys, causal = attention_mask, key.shape[2], False
    if mask is not None:
        if mask.shape[-1] > keys:
            mask = mask[..., :keys]
    # A mask already holds the causality, and a lone query follows all the cached keys.
    elif query.shape[2] > 1:
        causal = _is_causal(module) if is_causal is None else is_causal

    if indices is not None:
        mask = _both(_selection(indices, keys), mask)
    if position_bias is not None:
        mask = _both(position_bias, mask)
    out = scaled_dot_product_attention(query, key, value, mask, dropout, causal, scaling, True)
    return out.transpose(1, 2).contiguous(), None


def _is_causal(module: torch.nn.Module) -> bool:
    """What a layer means by giving no mask."""
    config = getattr(module, "config", None)
    return _follows_sdpa(type(config)) and getattr(module, "is_causal", True)


def _selection(indices: Tensor, keys: int) -> Tensor:
    """The mask of sparse attention, from [batch, (heads,) queries, chosen]. -1 chooses no key."""
    columns = torch.where((indices >= 0) & (indices < keys), indices, keys).long()
    chosen = indices.new_zeros((*indices.shape[:-1], keys + 1), dtype=torch.bool)
    chosen = chosen.scatter(-1, columns, True)[..., :keys]
    return chosen.unsqueeze(1) if chosen.dim() == 3 else chosen


def _both(first: Tensor, second: Tensor | None) -> Tensor:
    """One mask that does the work of two, each of them boolean or additive."""
    if second is None:
        return first
    if first.dtype == second.dtype == torch.bool:
        return first & second
    if first.dtype == torch.bool:
        first, second = second, first
    if second.dtype == torch.bool:
        return torch.where(second, first, torch.finfo(first.dtype).min)
    return first + second
