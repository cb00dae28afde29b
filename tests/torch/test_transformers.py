"""Models of Hugging Face Transformers on our attention, among them distilgpt2 (Apache-2.0)."""

import pytest
import torch
from twins import assert_same, trained

import unspool.torch


@pytest.fixture(scope="module")
def transformers():
    package = pytest.importorskip("transformers", reason="transformers is not in this environment")
    unspool.torch.register_with_transformers()
    return package


@pytest.fixture
def calls(monkeypatch):
    """The arguments of each call of our attention."""
    seen, original = [], unspool.torch.scaled_dot_product_attention
    monkeypatch.setattr(
        unspool.torch._transformers,
        "scaled_dot_product_attention",
        lambda *a: seen.append(a) or original(*a),
    )
    return seen


def test_distilgpt2_writes_the_same_text(device, transformers, calls):
    name, tokens = "distilbert/distilgpt2", 16
    hub = pytest.importorskip("huggingface_hub")
    if hub.constants.HF_HUB_OFFLINE and not hub.try_to_load_from_cache(name, "config.json"):
        pytest.skip("HF_HUB_OFFLINE is set, and distilgpt2 is not in the cache")
    tokenizer = transformers.AutoTokenizer.from_pretrained(name, padding_side="left")
    tokenizer.pad_token = tokenizer.eos_token
    ours, plain = (
        transformers.AutoModelForCausalLM.from_pretrained(name, attn_implementation=kind).to(device)
        for kind in ("unspool", "eager")
    )

    def continued(model, prompts):
        given = tokenizer(prompts, return_tensors="pt", padding=True).to(device)
        written = model.generate(**given, do_sample=False, max_new_tokens=tokens)
        return tokenizer.batch_decode(written, skip_special_tokens=True)

    prompts = ["The river rose during the night, and by morning the old bridge", "A good recipe"]
    expected = continued(plain, prompts)
    assert continued(ours, prompts) == expected
    assert [continued(ours, [prompt])[0] for prompt in prompts] == expected
    assert len(calls) == 3 * tokens * ours.config.n_layer


SMALL = {"vocab_size": 50, "hidden_size": 32, "num_hidden_layers": 2, "num_attention_heads": 4}


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("bert", {"intermediate_size": 16}),
        ("mistral", {"intermediate_size": 16, "num_key_value_heads": 2, "sliding_window": 3}),
        ("t5", {"d_ff": 16, "d_kv": 8, "num_decoder_layers": 1}),
    ],
)
@pytest.mark.parametrize("padded", [False, True])
def test_other_architectures_train_alike(device, transformers, calls, kind, options, padded):
    ids = torch.randint(50, (2, 7), device=device)
    given = {"input_ids": ids} | ({"decoder_input_ids": ids} if kind == "t5" else {})
    if padded:
        given["attention_mask"] = (torch.arange(7) < torch.tensor([[7], [4]])).long().to(device)

    def results(implementation):
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **SMALL, **options)
        model = transformers.AutoModel.from_config(config, attn_implementation=implementation)
        model.to(device).eval()
        return trained(lambda: model(**given)[0][:, :4], [], device, model.parameters())

    assert_same(results("unspool"), results("eager"))
    assert calls


# Weights this large let a wrong mask show in the logits.
DECODER = SMALL | {
    "intermediate_size": 16, "num_key_value_heads": 2, "head_dim": 8, "initializer_range": 0.2,
    "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2,
}  # fmt: skip
GEMMA4 = DECODER | {
    "num_hidden_layers": 4, "num_kv_shared_layers": 2, "sliding_window": 16, "global_head_dim": 8,
    "layer_types": ["sliding_attention", "full_attention"] * 2,
    "vocab_size_per_layer_input": 50, "hidden_size_per_layer_input": 4,
}  # fmt: skip
SPARSE = DECODER | {"index_n_heads": 2, "index_head_dim": 8}
DEEPSEEK = SPARSE | {
    "num_key_value_heads": 4, "kv_lora_rank": 8, "q_lora_rank": 8, "qk_rope_head_dim": 8,
    "qk_nope_head_dim": 8, "v_head_dim": 16, "index_topk": 3, "index_head_dim": 16,
}  # fmt: skip
MINIMAX = SPARSE | {
    "sparse_attention_config": {"sparse_attention_freq": [1, 1]}, "rotary_dim": 4,
    "mlp_layer_types": ["dense"] * 2, "dense_intermediate_size": 16,
    "index_block_size": 2, "index_topk_blocks": 2,
}  # fmt: skip


@pytest.fixture
def build(transformers):
    """Makes a small model, with the same weights for every back end."""

    def build(kind, options, implementation, device="cpu", head="AutoModelForCausalLM"):
        if kind not in transformers.CONFIG_MAPPING:
            pytest.skip(f"Transformers {transformers.__version__} has no {kind}")
        torch.manual_seed(0)
        config = transformers.AutoConfig.for_model(kind, **options)
        model = getattr(transformers, head).from_config(config, attn_implementation=implementation)
        return model.to(device).eval()

    return build


def prompts(device, padding=0):
    ids = torch.randint(3, 50, (2, 7), generator=torch.Generator().manual_seed(0))
    mask = (torch.arange(7) >= torch.tensor([[0], [padding]])).long()
    return {"input_ids": ids.to(device), "attention_mask": mask.to(device)}


def generated_logits(model, given, **options):
    written = model.generate(
        **given, min_new_tokens=3, max_new_tokens=3, do_sample=False, disable_compile=True,
        output_logits=True, return_dict_in_generate=True, **options,
    )  # fmt: skip
    return written.logits


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        ("llama", DECODER),
        ("qwen2", DECODER),
        ("mistral", DECODER | {"sliding_window": 3}),
        ("gemma4_text", GEMMA4),
    ],
)
@pytest.mark.parametrize("cache", ["dynamic", "static"])
@pytest.mark.parametrize("padding", [0, 3])
def test_generation_gives_the_logits_of_sdpa(device, build, calls, kind, options, cache, padding):
    ours, theirs = (
        generated_logits(
            build(kind, options, name, device), prompts(device, padding), cache_implementation=cache
        )
        for name in ("unspool", "sdpa")
    )
    assert_same(ours, theirs)
    assert len(calls) == 3 * options["num_hidden_layers"]


@pytest.mark.parametrize(("keep", "static"), [(3, False), (1, True)])
@torch.no_grad()
def test_gemma4_may_drop_queries(device, transformers, build, keep, static):
    """Its last layers take only the kept queries, unless it knows that it has no mask."""

    def logits(name):
        model = build("gemma4_text", GEMMA4, name, device)
        cache = transformers.StaticCache(model.config, max_cache_len=12) if static else None
        return model(**prompts(device), past_key_values=cache, logits_to_keep=keep).logits

    assert_same(logits("unspool"), logits("sdpa"))


@pytest.mark.parametrize(
    ("kind", "options", "head"),
    [
        # These two compute attention themselves, at least in some versions, and use only our mask.
        ("bloom", DECODER, "AutoModelForCausalLM"),
        ("xglm", SMALL | {"ffn_dim": 16, "init_std": 0.2}, "AutoModelForCausalLM"),
        # An encoder whose layers do not say that they are not causal.
        ("splinter", DECODER, "AutoModel"),
    ],
)
@pytest.mark.parametrize("padding", [0, 3])
@torch.no_grad()
def test_a_model_written_for_eager_gets_its_masks(device, build, kind, options, head, padding):
    ours, theirs = (
        build(kind, options, name, device, head)(**prompts(device, padding))[0][:, padding:]
        for name in ("unspool", "eager")
    )
    assert_same(ours, theirs)


@pytest.mark.parametrize("padding", [0, 3])
def test_sparse_attention_sees_only_the_chosen_keys(build, calls, padding):
    """On the CPU alone: the indexer's scores tie, and a GPU need not break ties alike twice."""
    ours, theirs = (
        generated_logits(build("deepseek_v32", DEEPSEEK, name), prompts("cpu", padding))
        for name in ("unspool", "sdpa")
    )
    assert_same(ours, theirs)
    assert calls


def test_an_ordinary_model_is_causal_with_no_mask(build, calls):
    build("llama", DECODER, "unspool")(**prompts("cpu"))
    assert [(mask, causal) for _, _, _, mask, _, causal, *_ in calls] == [(None, True)] * 2


def test_a_trainer_may_pass_its_arguments_and_pack_its_texts(device, build):
    ids = prompts(device)["input_ids"][:1]
    starts = torch.tensor([0, 4, 7], dtype=torch.int32, device=device)
    given = {
        "input_ids": ids, "labels": ids, "num_items_in_batch": torch.tensor(6, device=device),
        "position_ids": torch.tensor([[0, 1, 2, 3, 0, 1, 2]], device=device),
        "cu_seq_lens_q": starts, "cu_seq_lens_k": starts, "max_length_q": 4, "max_length_k": 4,
        "token_type_ids": torch.zeros_like(ids), "output_hidden_states": True, "use_cache": False,
    }  # fmt: skip

    def results(name):
        model = build("llama", DECODER, name, device).train()
        return trained(lambda: model(**given).loss, [], device, model.parameters())

    assert_same(results("unspool"), results("sdpa"))


@torch.no_grad()
def test_a_model_compiles_as_one_graph(build):
    unspool.torch._transformers._conventions.clear()
    ours = torch.compile(build("llama", DECODER, "unspool"), fullgraph=True, backend="eager")
    given = prompts("cpu", 3) | {"use_cache": False}
    assert_same(ours(**given).logits, build("llama", DECODER, "sdpa")(**given).logits)


@pytest.mark.parametrize(
    ("kind", "options", "argument"),
    [
        ("gemma2", DECODER, "softcap"),
        ("gpt_oss", DECODER | {"num_local_experts": 4}, "s_aux"),
        ("minimax_m3_vl_text", MINIMAX, "block_indices"),
    ],
)
def test_a_model_that_needs_more_is_refused(build, kind, options, argument):
    with pytest.raises(NotImplementedError, match=f"`{argument}`.*eager"):
        build(kind, options, "unspool")(**prompts("cpu"))


@pytest.mark.parametrize("name", ["sinks", "head_mask", "yet_to_be_invented"])
def test_an_unknown_argument_is_refused_unless_it_is_none(transformers, name):
    attend, layer = transformers.AttentionInterface()["unspool"], torch.nn.Identity()
    q, k, v = torch.randn(3, 1, 2, 5, 8)
    with pytest.raises(NotImplementedError, match=f"Identity passes `{name}`"):
        attend(layer, q, k, v, None, **{name: torch.zeros(2)})
    expected = torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True)
    assert_same(attend(layer, q, k, v, None, **{name: None})[0], expected.transpose(1, 2))


def test_asking_for_the_weights_warns(build):
    with pytest.warns(UserWarning, match="no attention weights"):
        build("llama", DECODER, "unspool")(**prompts("cpu"), output_attentions=True)
