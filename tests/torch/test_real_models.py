"""Published weights: the voice detector Silero VAD (MIT)."""

import importlib.util
import math
from pathlib import Path

import pytest
import torch
from twins import assert_same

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
    streamed, state = [], None
    for step in features.to(device).split(1):
        y, state = lstm(step, state)
        streamed.append(y)
    for y in (lstm(features.to(device))[0], torch.cat(streamed)):
        assert_same(net.decoder.decoder(y.cpu()[..., None]).flatten(), expected)
