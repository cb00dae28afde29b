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
    seen, original = [], unspool.torch._attention.attention
    monkeypatch.setattr(
        unspool.torch._attention, "attention", lambda *a: seen.append(None) or original(*a)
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


def test_a_model_that_needs_more_is_refused(transformers):
    config = transformers.AutoConfig.for_model("gemma2", **SMALL, intermediate_size=16)
    model = transformers.AutoModel.from_config(config, attn_implementation="unspool")
    with pytest.raises(NotImplementedError, match="softcap"):
        model(torch.ones(1, 3, dtype=torch.long))
