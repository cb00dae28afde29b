"""The node cases that the onnx package ships, judged by its own comparison."""

import functools
import warnings

import numpy as np
import onnx_nodes
import pytest
import torch

onnx = pytest.importorskip("onnx", reason="onnx is not in this environment")
Runner = pytest.importorskip("onnx.backend.test.runner").Runner

SOFTCAP = "attention has no soft cap on its scores"
LEFT_OUT = {
    "test_lstm_with_peepholes": "the LSTM, like cuDNN's and PyTorch's, has no peepholes",
    # The other GRU cases have the same weights for each unit and no recurrent bias, and then the
    # two forms agree.
    "test_gru_seq_length": "its GRU resets before the product, and cuDNN's and PyTorch's after",
    "test_attention_3d_diff_heads_sizes_softcap": SOFTCAP,
    "test_attention_3d_gqa_softcap": SOFTCAP,
    "test_attention_3d_softcap": SOFTCAP,
    "test_attention_3d_with_past_and_present_qk_matmul_softcap": SOFTCAP,
    "test_attention_4d_diff_heads_sizes_softcap": SOFTCAP,
    "test_attention_4d_gqa_softcap": SOFTCAP,
    "test_attention_4d_softcap": SOFTCAP,
    "test_attention_4d_softcap_neginf_mask": SOFTCAP,
    "test_attention_4d_softcap_neginf_mask_poison": SOFTCAP,
    "test_attention_4d_with_qk_matmul_softcap": SOFTCAP,
    "test_attention_local_window_gqa_rank4_mask": SOFTCAP,
}


def collect():
    from onnx.backend.test.case.node import collect_testcases

    with warnings.catch_warnings(action="ignore"):
        cases = collect_testcases(None)
    kinds = [[kind] for kind in (*onnx_nodes.GATES, "Attention")]
    return {c.name: c for c in cases if [node.op_type for node in c.model.graph.node] in kinds}


CASES = collect()


def test_the_cases_are_there():
    assert LEFT_OUT.keys() < CASES.keys()
    assert len(CASES) > 100


def tensor_of(array, device):
    if array.dtype.name == "bfloat16":
        return torch.tensor(array.astype(np.float32), device=device).bfloat16()
    return torch.tensor(array, device=device)


@pytest.mark.parametrize("name", CASES)
def test_node(device, name):
    if name in LEFT_OUT:
        pytest.skip(LEFT_OUT[name])
    case = CASES[name]
    (node,) = case.model.graph.node
    attributes = {each.name: onnx.helper.get_attribute_value(each) for each in node.attribute}
    run = functools.partial(onnx_nodes.recurrent, node.op_type)
    if node.op_type == "Attention":
        run = onnx_nodes.attention
    for inputs, outputs in case.data_sets:
        given = (tensor_of(array, device) for array in inputs)
        with torch.no_grad():
            results = run(*(next(given) if each else None for each in node.input), **attributes)
        found = dict(zip(node.output, results, strict=False))
        for each, expected in zip(filter(None, node.output), outputs, strict=True):
            if each != "qk_matmul_output":
                actual = found[each].float().cpu().numpy().astype(expected.dtype)
                Runner.assert_similar_outputs([expected], [actual], case.rtol, case.atol)
