"""Streams, threads, precision, repeatability and memory."""

import ctypes
import sys
import threading
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from cases import Attention, Rnn, verify
from targets import (
    ARCHITECTURE,
    CPU,
    CUDNN,
    CUDNN_FIRST,
    OWN_RECURRENT,
    STEPWISE,
    Target,
    each,
    error,
    on,
)

import unspool

RNN = Rnn("lstm", 12, 16, 64, 64, 2, bidirectional=True)
RAGGED = Rnn("gru", 12, 4, layers=2, lengths=[3, 12, 0, 7], dropout=0.2, batch_first=True)
ATTENTION = Attention(queries=128, keys=200, options={"kv_lengths": [200, 77]})
GPU_CASES = pytest.mark.parametrize(
    ("target", "case"),
    [
        pytest.param(Target(None, "float16"), RNN, id="rnn"),
        pytest.param(Target("cudnn", "float16"), RNN, id="cudnn-rnn"),
        pytest.param(STEPWISE[1], RAGGED, id="stepwise-rnn"),
        pytest.param(Target("cudnn:standard"), RAGGED, id="ragged-rnn"),
        pytest.param(OWN_RECURRENT[0], RAGGED, id="own-ragged-rnn"),
        pytest.param(OWN_RECURRENT[0], Rnn("lstm", 6, 4, 8, 256), id="own-cluster-rnn"),
        pytest.param(OWN_RECURRENT[0], Rnn("gru", 6, 4, 8, 640), id="own-grid-rnn"),
        pytest.param(OWN_RECURRENT[0], Rnn("gru", 40, 4, 8, 64, 2), id="own-stacked-rnn"),
        pytest.param(
            OWN_RECURRENT[0], Rnn("lstm", 6, 4, 8, 640, projection=96), id="own-tiled-rnn"
        ),
        pytest.param(CUDNN_FIRST[0], ATTENTION, id="attention"),
        pytest.param(CUDNN_FIRST[0], Attention(), id="odd-attention"),
        pytest.param(Target("cuda"), ATTENTION, id="own-attention"),
    ],
    indirect=["target"],
)


def hold_up(stream, seconds):
    import cupy

    kernel = cupy.RawKernel(
        'extern "C" __global__ void spin(long long cycles) {'
        "  for (long long start = clock64(); clock64() - start < cycles;) {} }",
        "spin",
    )
    with stream:
        kernel((1,), (1,), (np.int64(seconds * 2e9),))


@GPU_CASES
def test_work_is_queued_on_the_callers_stream_without_waiting(target, case):
    import cupy

    data = case.draw(target)
    stream = cupy.cuda.Stream(non_blocking=True)
    with stream:
        real = {name: a for name, a in case.upload(target, data).items() if a is not None}
        arrays = case.upload(target, {n: a if a is None else 0 * a for n, a in data.items()})
        for _ in range(2):  # Tunes, loads the kernels and fills the memory pool.
            case.train(target, arrays)
        stream.synchronize()
        hold_up(stream, 1)
        gate = stream.record()
        for name, values in real.items():
            arrays[name].data.copy_from_device_async(values.data, values.nbytes, stream)
        found = case.train(target, arrays)
        assert not gate.done
        target.check(case.download(target, found), case.expect(data))


@GPU_CASES
def test_both_passes_can_be_captured_in_a_graph(target, case):
    import cupy

    data = case.draw(target)
    with cupy.cuda.Stream(non_blocking=True) as stream:
        arrays = case.upload(target, data)
        case.train(target, arrays)
        stream.begin_capture()
        try:
            found = case.train(target, arrays)
        finally:
            graph = stream.end_capture()
        for _ in range(2):
            graph.launch(stream)
        target.check(case.download(target, found), case.expect(data))


@on([Target("cudnn")])
def test_calls_with_different_lengths_queued_without_synchronisation(target):
    import cupy

    rng = np.random.default_rng(0)
    cases = [Rnn(steps=9, batch=6, lengths=rng.integers(0, 10, 6).tolist()) for _ in range(20)]
    data = cases[0].draw(target)
    arrays = Rnn(steps=9, batch=6).upload(target, data)
    cases[0].train(target, arrays)
    hold_up(cupy.cuda.get_current_stream(), 0.2)
    queued = [case.train(target, arrays) for case in cases]
    for case, found in zip(cases, queued, strict=True):
        target.check(case.download(target, found), case.train(CPU[0], data))
    cases[0].forward(target, arrays)
    target.check_engine()


@on([Target("cudnn")])
def test_bidirectional_dx_is_ready_on_a_side_stream(target):
    import cupy

    data = RNN.draw(target)
    expected = {"x": RNN.expect(data)["x"]}
    with cupy.cuda.Stream(non_blocking=True):
        arrays = RNN.upload(target, data)
        for _ in range(50):
            tape = unspool.Tape()
            RNN.forward(target, arrays, tape=tape)
            found = RNN.backward(tape, arrays, weights=False)
            assert found.keys() == {"x", "h0", "c0"}
            target.check({"x": target.get(found["x"].copy())}, expected)


@pytest.mark.parametrize(
    ("target", "case"),
    [
        pytest.param(Target("cudnn:standard"), Rnn("lstm", 8, 64, 256, 256), id="rnn"),
        pytest.param(Target("cuda"), Attention(), id="attention"),
        pytest.param(Target("cuda"), Attention(size=100, value_size=140), id="wide-attention"),
    ],
    indirect=["target"],
)
def test_tf32_really_switches(target, case):
    if ARCHITECTURE < 80 or (target.engine != "cuda" and CUDNN < (8,)):
        pytest.skip("TF32 needs sm_80, and cuDNN 8")
    data = case.draw(target)
    expected, arrays = case.expect(data), case.upload(target, data)

    def worst(tf32):
        found = case.download(target, case.train(target, arrays, tf32=tf32))
        return max(error(found[name], expected[name]) for name in expected)

    assert worst(False) < 3e-6
    assert 5e-5 < worst(True) < 3e-3


@on([Target("cudnn")])
def test_no_algorithm_rounds_to_tf32_unasked(target):
    verify(Rnn("lstm", 64, 32, 128, 128), target)


@on([CPU[1], *each(None, "float16", "float32")])
@pytest.mark.parametrize("case", [RNN, Attention(queries=300, keys=700)], ids=["rnn", "attention"])
def test_deterministic_mode_gives_the_same_bits(target, case):
    arrays = case.upload(target, case.draw(target))
    first, *others = (
        case.download(target, case.train(target, arrays, deterministic=True)) for _ in range(10)
    )
    assert unspool.last_engine() in ("cpu", "cuda", "cuda:stepwise")
    for other in others:
        np.testing.assert_equal(other, first)


@on([Target("cuda")])
def test_a_thread_without_a_context_is_left_without_one(target):
    """Going back to "GPU 0" would make a context there, after a call on GPU 1."""
    driver, context = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p()

    def call():
        unspool._core.wait(0)
        unspool.info()
        return driver.cuCtxGetCurrent(ctypes.byref(context))

    with ThreadPoolExecutor(1) as pool:
        assert pool.submit(call).result() == 0
    assert context.value is None


@on([Target(None)])
@pytest.mark.parametrize("name", ["lengths", "resets"])
def test_pinned_masks_are_refused_in_a_graph_and_only_there(target, name):
    import cupy
    import cupyx

    case = Rnn()
    pinned = cupyx.zeros_pinned(*{"lengths": (3, int), "resets": ((5, 3), bool)}[name])
    with cupy.cuda.Stream(non_blocking=True) as stream:
        arrays = case.upload(target, case.draw(target))
        case.forward(target, arrays, **{name: pinned})
        stream.begin_capture()
        try:
            with pytest.raises(unspool.UnsupportedError, match=f"{name} is in pinned memory"):
                case.forward(target, arrays, **{name: pinned})
            case.forward(target, arrays, **{name: pinned.copy()})
        finally:
            stream.end_capture()


@on([Target("cudnn:standard")])
def test_a_tape_outlives_its_plan_in_the_cache(target):
    case, tape = Rnn(), unspool.Tape()
    data = case.draw(target)
    arrays = case.upload(target, data)
    found = case.forward(target, arrays, tape=tape)
    for hidden in range(9, 9 + 260):
        other = Rnn("tanh", 1, 1, 1, hidden)
        other.forward(target, other.upload(target, other.draw(target)))
    found |= case.backward(tape, arrays)
    target.check(case.download(target, found), case.expect(data))


@on([CPU[1], CUDNN_FIRST[0]])
def test_several_threads_at_once(target):
    def work(index):
        case = [RNN, RAGGED, ATTENTION, Rnn("gru", hidden=24)][index % 4]
        if not target.on_gpu:
            return verify(case, target)
        import cupy

        with cupy.cuda.Stream(non_blocking=True):
            return verify(case, target, tune=index % 3 == 0 or None)

    with ThreadPoolExecutor(8) as pool:
        assert len(list(pool.map(work, range(24)))) == 24


@pytest.mark.parametrize(
    "case", [Rnn(steps=400, batch=8, hidden=256), Attention(1, 2, 2, 2000, 2000)], ids=type
)
def test_the_gil_is_released(case):
    """With forced switches off, the other thread runs only if the call itself lets go."""
    arrays = case.upload(CPU[1], case.draw(CPU[1]))
    framework = unspool._frameworks.framework_of("test", "x", np.zeros(1))
    begun, seen = threading.Event(), []
    other = threading.Thread(target=lambda: begun.wait() and seen.append(True))
    interval = sys.getswitchinterval()
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(framework, "empty", lambda shape, like: np.empty(shape, like.dtype))
        patch.setattr(framework, "lender", lambda like: None)
        sys.setswitchinterval(1000)
        try:
            other.start()
            begun.set()
            for _ in range(50):
                if not seen:
                    case.forward(CPU[1], arrays)
            during = bool(seen)
        finally:
            sys.setswitchinterval(interval)
    other.join()
    assert during


@pytest.mark.parametrize("case", [Rnn(packed=True), Attention()], ids=["rnn", "attention"])
@pytest.mark.parametrize("backward", [False, True], ids=["abandoned", "used"])
def test_no_array_outlives_its_tape(case, backward):
    arrays, tape = case.upload(CPU[1], case.draw(CPU[1])), unspool.Tape()
    results = case.train(CPU[1], arrays) if backward else case.forward(CPU[1], arrays, tape=tape)
    watched = [weakref.ref(a) for a in (*arrays.values(), *results.values()) if a is not None]
    del arrays, results, tape
    assert not [array for array in watched if array() is not None]
