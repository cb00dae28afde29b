"""A converted model leaves PyTorch by every door that the original could."""

import copy
import io

import pytest
import torch
from torch import Tensor, nn
from torch.nn.utils.rnn import pack_padded_sequence, pad_packed_sequence
from twins import KINDS, assert_same, flat, served, trained

import unspool.torch

pytestmark = pytest.mark.filterwarnings(
    "ignore::DeprecationWarning", "ignore::FutureWarning", "ignore::torch.jit.TracerWarning"
)


def require_export_of_lstms():
    if torch.__version__ < "2.13":
        pytest.skip("this PyTorch exports its own LSTM with a fixed length and a misshapen state")


class Plain(nn.Module):
    def __init__(self, kind, **options):
        super().__init__()
        self.rnn = getattr(nn, kind)(3, 4, 2, batch_first=True, bidirectional=True, **options)

    def forward(self, x: Tensor):
        y, state = self.rnn(x)
        return y, self.rnn(x, state)


class Packed(Plain):
    def forward(self, x: Tensor, lengths: Tensor):
        packed = pack_padded_sequence(x, lengths, batch_first=True, enforce_sorted=False)
        y, state = self.rnn(packed, self.rnn(packed)[1])
        return pad_packed_sequence(y, batch_first=True)[0], state


class Masked(Plain):
    def forward(self, x: Tensor, lengths: Tensor, resets: Tensor):
        return self.rnn(x, lengths=lengths, resets=resets)


def converted(model):
    return unspool.torch.convert(copy.deepcopy(model))


def masked_inputs():
    return torch.randn(2, 3, 3), torch.randint(1, 4, (2,)), (torch.rand(2, 3) < 0.4).float()


def reloaded(program):
    file = io.BytesIO()
    torch.jit.save(program, file)
    return torch.jit.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize(
    ("kind", "options"),
    [("LSTM", {"proj_size": 2}), ("GRU", {}), ("RNN", {}), ("RNN", {"nonlinearity": "relu"})],
)
def test_torchscript(kind, options):
    x, lengths = torch.randn(2, 5, 3), torch.tensor([3, 5])
    for holder, calls in ((Plain, [(x,), (x[0],)]), (Packed, [(x, lengths)])):
        theirs = holder(kind, **options)
        ours = converted(theirs)
        program = reloaded(torch.jit.script(ours))
        assert type(ours.rnn) is getattr(unspool.torch, kind)
        for inputs in calls:
            assert_same(program(*inputs), theirs(*inputs))
    ours, inputs = converted(Masked(kind, **options)), masked_inputs()
    assert_same(reloaded(torch.jit.script(ours))(*inputs), ours(*inputs))


def test_torchscript_compiles_the_forward_of_a_subclass():
    class Biased(unspool.torch.GRU):
        def forward(self, x: Tensor):
            return x + self.bias_hh_l0

    module, x = Biased(3, 1), torch.randn(3)
    assert_same(torch.jit.script(module)(x), module(x))


def test_tracing_with_a_hook():
    theirs = Plain("LSTM")
    theirs.rnn.register_forward_hook(lambda _, __, result: (2 * result[0], result[1]))
    program, x = torch.jit.trace(converted(theirs), torch.randn(2, 5, 3)), torch.randn(3, 7, 3)
    assert_same(reloaded(program)(x), theirs(x))


@pytest.mark.parametrize("hooked", [False, True])
def test_fx_keeps_the_module_whole(hooked):
    ours, inputs = converted(Masked("GRU")), masked_inputs()
    if hooked:
        ours.rnn.register_forward_hook(lambda _, __, result: (2 * result[0], result[1]))
    with served() as count:
        found = torch.fx.symbolic_trace(ours)(*inputs)
    assert_same(found, ours(*inputs))
    assert count() == 1


@pytest.mark.parametrize("strict", [False, True])
def test_torch_export(strict):
    require_export_of_lstms()
    theirs, x = Plain("LSTM"), torch.randn(2, 5, 3)
    program = torch.export.export(converted(theirs), (x,), strict=strict)
    assert "aten.lstm" in str(program.graph)
    assert "ops.unspool" not in str(program.graph)
    assert_same(program.module()(x), theirs(x))
    ours, inputs = converted(Masked("GRU")), masked_inputs()
    program = torch.export.export(ours, masked_inputs(), strict=strict)
    assert_same(program.module()(*inputs), ours(*inputs))


def through_onnx(model, sample, inputs, dynamo, dynamic):
    """The kinds of node in the exported model, and what ONNX Runtime computes with it."""
    onnx, runtime = pytest.importorskip("onnx"), pytest.importorskip("onnxruntime")
    names = ["x", "lengths", "resets"][: len(inputs)]
    if dynamo:
        pytest.importorskip("onnxscript")
        shapes = ({1: "steps"},) if dynamic else None
        program = torch.onnx.export(
            model.eval(), sample, input_names=names, dynamic_shapes=shapes, verbose=False
        )
        exported = program.model_proto
    else:
        file, axes = io.BytesIO(), {"x": {1: "steps"}} if dynamic else None
        torch.onnx.export(model, sample, file, input_names=names, dynamic_axes=axes, dynamo=False)
        exported = onnx.load_from_string(file.getvalue())
    session = runtime.InferenceSession(exported.SerializeToString())
    outputs = session.run(None, {name: t.numpy() for name, t in zip(names, inputs, strict=True)})
    return [node.op_type for node in exported.graph.node], list(map(torch.from_numpy, outputs))


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("route", ["convert", "enable"])
@pytest.mark.parametrize(("kind", "dynamo"), [*((k, False) for k in KINDS), ("LSTM", True)])
def test_onnx_has_the_standard_nodes_and_any_length(kind, dynamo, route, request):
    if dynamo:
        require_export_of_lstms()
    theirs, x = Plain(kind).rnn, torch.randn(2, 9, 3)
    expected = theirs(x)
    if route == "enable":
        request.addfinalizer(unspool.torch.disable)
        unspool.torch.enable()
    model = converted(theirs) if route == "convert" else theirs
    nodes, found = through_onnx(model, (torch.randn(2, 5, 3),), [x], dynamo, dynamic=True)
    assert nodes.count(kind) == 2
    assert_same(found, expected)


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("dynamo", [False, True])
def test_onnx_follows_new_masks(dynamo):
    model, inputs = Masked("GRU"), masked_inputs()
    model.rnn = unspool.torch.GRU(3, 4, batch_first=True, bidirectional=True)
    _, found = through_onnx(model, masked_inputs(), inputs, dynamo, dynamic=False)
    assert_same(found, model(*inputs))


def test_per_sample_gradients_and_tangents_by_torch_func(device):
    def loss(weights, x, resets):
        return torch.func.functional_call(module, weights, x, {"resets": resets})[0].square().sum()

    module = unspool.torch.LSTM(3, 4, 2).to(device).double()
    weights = dict(module.named_parameters())
    x, resets = torch.randn(3, 5, 3).to(device).double(), (torch.rand(3, 5) < 0.3).to(device)
    each = torch.func.vmap(torch.func.grad(loss), (None, 0, 0))(weights, x, resets)
    for i in range(3):
        expected = torch.autograd.grad(loss(weights, x[i], resets[i]), list(weights.values()))
        assert_same([gradient[i] for gradient in each.values()], expected)

    # The tangent along v, weighted by u, is the gradient of that weighting, along v.
    v = torch.randn_like(x)
    tangents = flat(torch.func.jvp(module, (x,), (v,))[1])
    weighted = trained(lambda *t: t, tangents, device)[3:]
    along = sum((t * u).sum() for t, u in zip(tangents, weighted, strict=True))
    assert_same(along, (trained(module, [x], device)[3] * v).sum())
