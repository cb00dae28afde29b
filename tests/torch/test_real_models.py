"""Published weights: the voice detector Silero VAD (MIT), and distilgpt2 (Apache-2.0)."""

import importlib.util
import math
from pathlib import Path

import pytest
import torch
from twins import assert_same, trained

import unspool
import unspool.torch


def vowels_and_silence():
    """Four seconds at 16 kHz: a gliding buzz through two formants, in bursts."""
    time = torch.arange(64_000) / 16_000
    pitch = 130 + 25 * torch.sin(2 * math.pi * 1.3 * time)
    phase, harmonics = 2 * math.pi * pitch.cumsum(0) / 16_000, torch.arange(1, 30)[:, None]
    glide = 200 * torch.sin(2 * math.pi * 3 * time)
    formants = (550 + glide, 1500 - 2 * glide)
    gains = sum(1 / (1 + ((harmonics * pitch - centre) / 90) ** 2) for centre in formants)
    voice = (gains * torch.sin(harmonics * phase)).sum(0)
    return 0.1 * voice * torch.sin(math.pi * time).clamp(min=0) + 1e-3 * torch.randn(64_000)


@pytest.mark.filterwarnings("ignore::DeprecationWarning")
@torch.no_grad()
def test_silero_vad_hears_the_same(device):
    if not (package := importlib.util.find_spec("silero_vad")):
        pytest.skip("silero-vad is not in this environment")
    model = torch.jit.load(Path(package.origin).parent / "data/silero_vad.jit")
    audio = vowels_and_silence()
    expected = torch.cat([model(chunk, 16_000) for chunk in audio.split(512)]).flatten()
    assert expected.max() > 0.5 > expected.min()

    # The model steps a cell through the chunks, each with 64 samples of the one before.
    net = model._model
    chunks = torch.nn.functional.pad(audio, (64, 0)).unfold(0, 576, 512)
    features = net.encoder(net.run_extractors(chunks))[..., 0]
    lstm = unspool.torch.LSTM(128, 128, device=device)
    lstm.load_state_dict({f"{name}_l0": w for name, w in net.decoder.rnn.state_dict().items()})
    y, _ = lstm(features.to(device))
    assert_same(net.decoder.decoder(y.cpu()[..., None]).flatten(), expected)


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
