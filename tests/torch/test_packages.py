"""Other people's code, which asks what a module is, on converted models and under enable()."""

import copy

import pytest
import torch
from torch import nn
from twins import assert_same, served

import unspool.torch
from unspool.torch import convert

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning", "ignore::UserWarning")


class Classifier(nn.Module):
    def __init__(self, kind="LSTM"):
        super().__init__()
        self.rnn, self.head = getattr(nn, kind)(8, 16, batch_first=True), nn.Linear(16, 2)

    def forward(self, x):
        return self.head(self.rnn(x)[0][:, -1])


def test_transformers_initialises_encodec_built_on_the_meta_device():
    transformers = pytest.importorskip("transformers")
    config = transformers.EncodecConfig(num_filters=2, hidden_size=8, codebook_size=4)
    with torch.device("meta"):
        model = convert(transformers.EncodecModel(config))
    model.to_empty(device="cpu")
    weights = [w for name, w in model.named_parameters() if ".lstm." in name]
    for weight in weights:
        nn.init.constant_(weight, torch.nan)
    model.init_weights()
    assert [weight.isfinite().all() for weight in weights] == [True] * 16


@pytest.mark.parametrize("kind", ["LSTM", "GRU"])
@pytest.mark.parametrize("which", [None, {nn.LSTM, nn.GRU}])
def test_dynamic_quantisation(kind, which):
    theirs, x = Classifier(kind), torch.randn(3, 5, 8)
    ours = convert(copy.deepcopy(theirs))
    ours, theirs = (torch.ao.quantization.quantize_dynamic(m, which) for m in (ours, theirs))
    assert type(ours.rnn) is getattr(torch.ao.nn.quantized.dynamic, kind)
    assert torch.equal(ours(x), theirs(x))


@pytest.mark.parametrize("kind", ["LSTM", "GRU", "RNN"])
def test_thop_counts_the_same_operations(kind):
    thop = pytest.importorskip("thop")
    counts = [
        thop.profile(model, (torch.randn(3, 5, 8),), verbose=False)
        for model in (convert(Classifier(kind)), Classifier(kind))
    ]
    assert counts[0] == counts[1]


def test_opacus_swaps_an_lstm_for_its_own():
    validators = pytest.importorskip("opacus.validators")
    model, x = convert(Classifier()), torch.randn(3, 5, 8)
    assert not validators.ModuleValidator.is_valid(model)
    fixed = validators.ModuleValidator.fix(model)
    assert type(fixed.rnn).__name__ == "DPLSTM"
    assert_same(fixed(x), model(x))


def test_opacus_takes_per_sample_gradients_through_our_module():
    class Outputs(unspool.torch.GRU):
        def forward(self, x):
            return super().forward(x)[0]

    opacus = pytest.importorskip("opacus")
    model, x = nn.Sequential(Outputs(8, 16, batch_first=True)), torch.randn(3, 5, 8)
    weights = list(model.parameters())
    expected = [torch.autograd.grad(model(one[None]).square().sum(), weights) for one in x]
    opacus.GradSampleModule(model, loss_reduction="sum")(x).square().sum().backward()
    assert_same([[weight.grad_sample[i] for weight in weights] for i in range(3)], expected)


def test_tacotron2_under_enable(device):
    models = pytest.importorskip("torchaudio.models")
    sizes = {"symbol_embedding_dim": 16, "encoder_embedding_dim": 16, "postnet_embedding_dim": 16}
    model = models.Tacotron2(decoder_rnn_dim=32, attention_rnn_dim=32, n_mels=8, **sizes)
    lengths = torch.tensor([6, 4], device=device)
    inputs = (
        torch.randint(100, (2, 6)).to(device),
        lengths,
        torch.randn(2, 8, 6).to(device),
        lengths,
    )

    def run():
        torch.manual_seed(1)
        outputs = model.to(device)(*inputs)
        return *outputs, *torch.autograd.grad(
            outputs[0].square().sum(), model.encoder.lstm.all_weights[0]
        )

    expected = run()
    with unspool.torch.enable(), served() as count:
        assert_same(run(), expected)
    assert count() == 1
