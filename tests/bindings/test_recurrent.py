"""The recurrent operators against the reference."""

import copy
import pickle

import numpy as np
import pytest
from audit import rnn_algorithms
from cases import Rnn, verify, weights_in
from targets import CPU, HALVES, OWN_RECURRENT, RECURRENT, STEPWISE, Target, each, on

import unspool


@on(RECURRENT)
@pytest.mark.parametrize("seed", range(48))
def test_random_problem(target, seed):
    verify(Rnn.random(seed), target)


@on(each(None, "float32", *HALVES))
@pytest.mark.parametrize("seed", range(6))
@pytest.mark.parametrize("tune", [None, True])
def test_random_problem_with_no_engine_named(target, seed, tune):
    verify(Rnn.random(seed), target, tune=tune)


@on([*CPU, *each(None, "float32", "float16"), OWN_RECURRENT[0], *STEPWISE[1:3]])
@pytest.mark.parametrize(
    "case",
    [
        Rnn("lstm", 70, 20, 24, 96, 2, bidirectional=True),
        Rnn("lstm", 30, 20, 8, 130, projection=70, lengths=[*range(30, 10, -1)]),
        Rnn("gru", 600, 1, 16, 160),
        Rnn("gru", 8, 210, 5, 32, bidirectional=True, state=False, lengths=[8, 3, 0] * 70),
    ],
    ids=["wide", "projected", "long", "large-batch"],
)
def test_problem_large_enough_for_threads_chunks_and_probes(target, case):
    verify(case, target, tune=True)


@pytest.mark.parametrize(
    "target",
    [
        Target(f"cudnn:{name}", dtype)
        for name in ("persist_static", "persist_dynamic", "persist_static_small_h")
        for dtype in ("float32", "float16")
    ],
    ids=str,
    indirect=True,
)
def test_persistent_algorithm_is_right_wherever_cudnn_accepts_it(target):
    if target.engine.partition(":")[2] not in rnn_algorithms():
        pytest.skip("cuDNN has this algorithm from 8.1 on")
    refusals = []
    cases = [
        Rnn("lstm", 9, 8, 64, 64, 2, packed=True),
        Rnn("gru", 9, 8, 32, 64, bidirectional=True, state=False, bias=False),
        Rnn("tanh", 9, 3, 20, 50, 2, dropout=0.3, batch_first=True),
        Rnn("lstm", 9, 8, 64, 64, lengths=[9, 2, 0, 5, 9, 1, 1, 7]),
        Rnn("lstm", 9, 8, 64, 64, projection=32),
    ]
    for case in cases:
        try:
            verify(case, target)
        except unspool.UnsupportedError as refusal:
            refusals.append(str(refusal))
    if len(refusals) == len(cases):
        pytest.skip(f"cuDNN accepts none of the cases: {refusals[0].splitlines()[-1].strip()}")


@on(RECURRENT)
@pytest.mark.parametrize("cell", ["lstm", "gru"])
@pytest.mark.parametrize("lengths", [[3, 0], [0, 0], [4, 5, 4, 1, 1]], ids=str)
def test_lengths_in_any_order_and_zero(target, cell, lengths):
    case = Rnn(cell, 5, len(lengths), layers=2, bidirectional=True, lengths=lengths)
    data = case.draw(target)
    found = verify(case, target, data)
    for b, length in enumerate(lengths):
        assert not found["y"][length:, b].any()
        assert not found["x"][length:, b].any()
        if length == 0:
            np.testing.assert_array_equal(found["h"][:, b], data["h0"][:, b])
            np.testing.assert_array_equal(found["h0"][:, b], data["dh"][:, b])


@on(RECURRENT)
@pytest.mark.parametrize("cell", ["lstm", "gru"])
@pytest.mark.parametrize("weight", ["weight_ih_l0", "weight_hh_l0", "bias_hh_l1_reverse"])
def test_the_padding_stays_zero_beside_a_nan_in_the_weights(target, cell, weight):
    case = Rnn(cell, layers=2, bidirectional=True, lengths=[2, 0, 5])
    data = case.draw(target)
    data[weight].flat[0] = np.nan
    found = case.download(target, case.train(target, case.upload(target, data)))
    assert np.isnan(found["x"]).any()
    for name in ("y", "x"):
        assert not found[name][2:, 0].any()
        assert not found[name][:, 1].any()
    np.testing.assert_array_equal(found["h"][:, 1], data["h0"][:, 1])
    np.testing.assert_array_equal(found["h0"][:, 1], data["dh"][:, 1])


@on([CPU[0], Target("cudnn"), OWN_RECURRENT[0]])
@pytest.mark.parametrize(("steps", "batch"), [(0, 3), (4, 0)])
def test_empty_input(target, steps, batch):
    verify(Rnn(steps=steps, batch=batch), target)


@on([CPU[0], *each("cudnn:standard", "float32", "float16"), *OWN_RECURRENT, *STEPWISE])
def test_every_input_may_be_strided(target):
    case = Rnn(layers=2, bidirectional=True, projection=3)
    data = case.draw(target)
    arrays = {
        name: target.put(np.repeat(values, 2, axis=-1).T).T[..., 1::2]
        for name, values in data.items()
    }
    target.check(case.download(target, case.train(target, arrays)), case.expect(data))


@on([CPU[0], *each("cudnn:standard", "float32", "float16"), *OWN_RECURRENT, *STEPWISE])
def test_inputs_may_start_anywhere_in_a_buffer(target):
    case = Rnn(hidden=16, input=16, batch=8)
    data = case.draw(target)
    arrays = {
        name: target.put(np.append(0, values))[1:].reshape(values.shape)
        for name, values in data.items()
    }
    target.check(case.download(target, case.train(target, arrays)), case.expect(data))


@on([CPU[0]])
def test_reversed_broadcast_and_read_only_input(target):
    case = Rnn()
    data = case.draw(target)
    data["x"] = np.broadcast_to(data["x"][::-1, :1], data["x"].shape)
    target.check(case.train(target, data), case.expect(data))


@on([CPU[0], Target("cudnn:standard"), OWN_RECURRENT[0], STEPWISE[0]])
@pytest.mark.parametrize("given", ["dy", "dh", "dc"])
def test_gradients_left_out_are_zero(target, given):
    case = Rnn(layers=2, lengths=[5, 0, 2])
    data = case.draw(target)
    others = {"dy", "dh", "dc"} - {given}
    found = case.train(target, case.upload(target, data) | dict.fromkeys(others))
    expected = case.expect(data | {name: 0 * data[name] for name in others})
    target.check(case.download(target, found), expected)


@on([CPU[0], Target("cudnn:standard"), OWN_RECURRENT[0], STEPWISE[0]])
def test_dropout_follows_its_seed(target):
    case = Rnn(layers=3, dropout=0.5)
    arrays = case.upload(target, case.draw(target))

    def run(seed):
        return target.get(case.forward(target, arrays, seed=seed)["y"])

    np.testing.assert_array_equal(run(1), run(1))
    assert not np.allclose(run(1), run(2))
    assert not np.allclose(run(None), run(None))
    verify(Rnn(layers=2, dropout=1.0), target)


@on([CPU[0], Target("cudnn:standard"), OWN_RECURRENT[0], STEPWISE[0]])
def test_packed_weights_are_a_copy_that_can_be_updated_in_place(target):
    case = Rnn("gru", layers=2)
    data = case.draw(target)
    arrays = case.upload(target, data)
    packed = unspool.pack(weights_in(arrays))
    assert set(packed) == set(weights_in(arrays))
    arrays["weight_ih_l0"][...] = 0
    packed["weight_hh_l1"][...] *= 2
    data["weight_hh_l1"] *= 2
    for weights in (packed, copy.deepcopy(packed), pickle.loads(pickle.dumps(packed))):
        y, _ = unspool.gru(arrays["x"], weights, arrays["h0"], engine=target.engine)
        target.check({"y": target.get(y)}, {"y": case.expect(data)["y"]})


@on([*CPU, *OWN_RECURRENT[1:], *STEPWISE[:2]])
@pytest.mark.parametrize("cell", ["lstm", "gru", "tanh", "relu"])
def test_gates_saturate_and_pass_nan_on(target, cell):
    case = Rnn(cell, steps=2, input=1)  # One feature, so that no huge terms cancel.
    data = case.draw(target)
    data["x"] *= 2.0**20
    arrays = case.upload(target, data)
    target.check(
        {"y": target.get(case.forward(target, arrays)["y"])}, {"y": case.expect(data)["y"]}
    )
    arrays["x"][0, 1, 0] = np.nan
    y = target.get(case.forward(target, arrays)["y"])
    assert np.isnan(y[:, 1]).all()
    assert np.isfinite(y[:, [0, 2]]).all()
