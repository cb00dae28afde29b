"""The same work on the CPU as calls of unspool, PyTorch and ONNX Runtime. Each returns tensors."""

import onnx
import onnxruntime
import torch

import unspool.torch

# Where each of ONNX's gates stands among PyTorch's.
GATES = {"LSTM": [0, 3, 1, 2], "GRU": [1, 0, 2]}


def onnx_session(module, feeds):
    """A node for each layer. Its weights are constants, so ONNX Runtime packs them just once."""
    kind, hidden, sides = (
        module.mode,
        module.hidden_size,
        ["", "_reverse"][: 1 + module.bidirectional],
    )
    options = {"hidden_size": hidden, "direction": "bidirectional" if sides[1:] else "forward"}
    options |= {"linear_before_reset": 1} if kind == "GRU" else {}
    nodes, finals, constants = (
        [],
        [],
        {"joined": torch.tensor([0, 0, -1]), "one": torch.tensor([1])},
    )

    def stacked(name):
        both = torch.stack([getattr(module, name + side).detach() for side in sides])
        return both.unflatten(1, (-1, hidden))[:, GATES[kind]].flatten(1, 2)

    def node(*arguments, **attributes):
        nodes.append(onnx.helper.make_node(*arguments, **attributes))

    for i in range(module.num_layers):
        constants[f"w{i}"], constants[f"r{i}"] = (stacked(f"weight_{m}h_l{i}") for m in "ih")
        constants[f"b{i}"] = torch.cat([stacked(f"bias_{m}h_l{i}") for m in "ih"], 1)
        states = [f"{name}{i}" for name in "hc" if f"{name}{i}" in feeds]
        finals += [f"last_{name}" for name in states]
        inputs = [f"x{i}", f"w{i}", f"r{i}", f"b{i}", "", *states]
        node(kind, inputs, [f"y{i}", *finals[-len(states) :]], **options)
        if module.bidirectional:
            node("Transpose", [f"y{i}"], [f"t{i}"], perm=[0, 2, 1, 3])
            node("Reshape", [f"t{i}", "joined"], [f"x{i + 1}"])
        else:
            node("Squeeze", [f"y{i}", "one"], [f"x{i + 1}"])

    def described(name, shape=None):
        return onnx.helper.make_tensor_value_info(name, onnx.TensorProto.FLOAT, shape)

    graph = onnx.helper.make_graph(
        nodes,
        kind,
        [described(name, array.shape) for name, array in feeds.items()],
        [described(name) for name in (f"x{module.num_layers}", *finals)],
        [onnx.numpy_helper.from_array(t.numpy(), name) for name, t in constants.items()],
    )
    model = onnx.helper.make_model(
        graph, ir_version=8, opset_imports=[onnx.helper.make_opsetid("", 17)]
    )
    settings = onnxruntime.SessionOptions()
    settings.intra_op_num_threads, settings.log_severity_level = torch.get_num_threads(), 3
    # Long enough to stay awake from call to call, and short enough for the others to wait out.
    settings.add_session_config_entry("session.intra_op.spin_duration_us", "10000")
    return onnxruntime.InferenceSession(
        model.SerializeToString(), settings, ["CPUExecutionProvider"]
    )


class Recurrent:
    """Ours comes first in each list of calls, and then PyTorch's."""

    def __init__(self, workload):
        w, kind = workload, workload.cell.upper()
        self.modules = [
            getattr(package, kind)(w.input, w.hidden, w.layers, bidirectional=w.bidirectional)
            for package in (unspool.torch, torch.nn)
        ]
        self.modules[0].load_state_dict(self.modules[1].state_dict())
        self.x = torch.randn(w.steps, w.batch, w.input)
        self.states = torch.randn(
            1 + (kind == "LSTM"), w.layers * (1 + w.bidirectional), w.batch, w.hidden
        )
        self.hx = tuple(self.states) if kind == "LSTM" else self.states[0]

    def inference(self):
        feeds = {"x0": self.x.numpy()}
        for name, state in zip("hc", self.states, strict=False):
            by_layer = state.chunk(self.modules[1].num_layers)
            feeds |= {f"{name}{i}": own.numpy() for i, own in enumerate(by_layer)}
        session = onnx_session(self.modules[1], feeds)
        calls = [lambda module=module: module(self.x, self.hx)[:1] for module in self.modules]
        return [*calls, lambda: session.run(None, feeds)[:1]]

    def function(self):
        """Ours as the plain function, which takes NumPy's arrays as ONNX Runtime does."""
        module, x, states = self.modules[1], self.x.numpy(), self.states.numpy()
        weights = unspool.pack({name: w.numpy() for name, w in module.state_dict().items()})
        ours, hx = (
            (unspool.lstm, tuple(states)) if module.mode == "LSTM" else (unspool.gru, states[0])
        )
        return [lambda: ours(x, weights, hx)[:1], *self.inference()[1:]]

    def training(self):
        x, module = self.x.clone().requires_grad_(), self.modules[1]
        dy = torch.randn(*x.shape[:2], module.hidden_size * (1 + module.bidirectional))

        def step(module):
            return torch.autograd.grad(module(x, self.hx)[0], [x, *module.parameters()], dy)

        return [lambda module=module: step(module) for module in self.modules]


class Attention:
    def __init__(self, workload):
        w, self.causal = workload, workload.causal
        *self.operands, self.dy = (
            torch.randn(w.batch, w.heads, rows, w.size, requires_grad=True)
            for rows in (w.queries, w.keys, w.keys, w.queries)
        )

    def inference(self):
        def call(package):
            return [package.scaled_dot_product_attention(*self.operands, is_causal=self.causal)]

        return [lambda: call(unspool.torch), lambda: call(torch.nn.functional)]

    def training(self):
        return [
            lambda call=call: torch.autograd.grad(call(), self.operands, self.dy)
            for call in self.inference()
        ]
