"""Attention against the reference."""

from dataclasses import replace

import numpy as np
import pytest
from cases import Attention, verify
from targets import ATTENTION, CPU, CUDNN_FIRST, HALVES, Target, each, error, on

import unspool

FUSED, PIPELINED = each("cudnn", *HALVES), each("cuda", *HALVES)
TF32 = Target("cuda", tf32=True)


@on([*ATTENTION, TF32])
@pytest.mark.parametrize("seed", range(48))
def test_random_problem(target, seed):
    verify(Attention.random(seed), target)


@on(CUDNN_FIRST)
@pytest.mark.parametrize("seed", range(100, 124))
def test_random_problem_on_cudnn_wherever_it_accepts(target, seed):
    """Its dropout has a mask of its own, and a test of its own."""
    case = Attention.random(seed, sizes=(8, 32, 64, 72, 128, 256))
    case.options.pop("dropout", None)
    verify(case, target)


def fused_case(name, **fields):
    return pytest.param(Attention(**{"size": 64, "value_size": 64} | fields), id=name)


@on(FUSED)
@pytest.mark.parametrize(
    "case",
    [
        fused_case("plain", queries=128, keys=256),
        fused_case("causal", queries=128, keys=128, options={"causal": True}),
        fused_case("odd", options={"causal": True, "scale": 0.2}),
        fused_case("more-queries", queries=150, options={"causal": True}),
        fused_case("grouped", heads=6, heads_inside=True),
        fused_case("lengths", options={"q_lengths": [70, 9], "kv_lengths": [33, 90]}),
        fused_case("decoding", queries=1, options={"kv_lengths": [33, 90]}),
        fused_case("causal-window", options={"causal": True, "window": (17, None)}),
        fused_case("window", options={"window": (17, 5)}),
        fused_case("boolean", mask="boolean", mask_shape=(2, 1, 70, 90)),
        fused_case("aligned-mask", keys=96, mask="boolean", mask_shape=(1, 2, 70, 96)),
    ],
)
def test_cudnn_takes_each_feature(target, case):
    with target.unless_the_table_refuses():
        verify(case, target)


@on(ATTENTION + CUDNN_FIRST)
@pytest.mark.parametrize(
    ("queries", "keys", "size"), [(1, 64, 64), (64, 1, 64), (1, 1, 64), (40, 40, 72), (40, 40, 20)]
)
def test_awkward_shape(target, queries, keys, size):
    verify(Attention(queries=queries, keys=keys, size=size, value_size=size), target)


@on([*each("cuda", "float32", *HALVES), TF32])
@pytest.mark.parametrize("size", [32, 72, 136, 264], ids=["narrow", "wide", "split", "sliced"])
@pytest.mark.parametrize("dropout", [0, 0.25])
def test_three_tiles_each_way(target, size, dropout):
    """Every kernel, with its shared memory reused, in a problem small enough for racecheck."""
    verify(Attention(1, 1, 1, 260, 260, size, size, options={"dropout": dropout}), target)


@on(PIPELINED[:1])
def test_three_tiles_past_two_teams(target):
    verify(Attention(132, 1, 1, 66, 260, 72, 72), target)


@on(PIPELINED)
@pytest.mark.parametrize("size", [8, 40, 96, 128, 160, 256])
def test_enough_tiles_to_fill_the_gpu(target, size):
    """Only then do two teams share a block."""
    options = {"causal": size % 16 == 0, "kv_lengths": [200, 0, 63, 129] * 9}
    verify(Attention(36, 4, 2, 150, 200, size, size, options=options), target)


@on([Target("cuda"), TF32])
def test_heads_run_together_in_unequal_sections(target):
    """Their keys are too many for one section, so some blocks of the last have no head."""
    verify(Attention(1, 23, 23, 600, 600, 64, 64), target)


@on(PIPELINED)
@pytest.mark.parametrize("seed", range(24))
def test_random_short_problem(target, seed):
    verify(Attention.random(seed, sizes=(5, 8, 24, 32, 48, 64), longest=32), target)


@on(PIPELINED)
@pytest.mark.parametrize("size", [32, 64])
def test_three_tiles_of_one_warp(target, size):
    verify(Attention(1, 2, 1, 30, 30, size, size, options={"dropout": 0.25}), target)


@on(PIPELINED)
@pytest.mark.parametrize("queries", [1, 5])
@pytest.mark.parametrize("size", [64, 128, 200])
def test_decoding_divides_the_keys(target, queries, size):
    """Some of the parts see no key, and so does the whole of one sequence."""
    options = {"kv_lengths": [3000, 0, 700]}
    verify(Attention(3, 8, 2, queries, 3000, size, size, options=options), target)


@on(ATTENTION)
@pytest.mark.parametrize("queries", [1, 600])
def test_left_padding(target, queries):
    case = Attention(3, 2, 1, queries, 600, mask="boolean", options={"causal": queries > 1})
    data = case.draw(target)
    data["mask"] = np.arange(600) >= np.array([0, 530, 7]).reshape(3, 1, 1, 1)
    verify(case, target, data)


@on(PIPELINED)
@pytest.mark.parametrize(
    "case",
    [
        fused_case("short", batch=8, queries=49, keys=49, size=32, value_size=32),
        fused_case("causal", heads=4, queries=1024, keys=1024, options={"causal": True}),
        fused_case("wide", queries=512, keys=2048, size=128, value_size=128),
        fused_case("few-queries", heads=8, queries=4, keys=4096),
    ],
)
def test_error_is_at_most_twice_cudnns(target, case):
    data, peer = case.draw(target), replace(target, engine="cudnn").require()
    expected, arrays = case.expect(data), case.upload(target, data)
    with peer.unless_the_table_refuses():
        ours, theirs = (case.download(side, case.train(side, arrays)) for side in (target, peer))
    ratios = {n: error(ours[n], expected[n]) / error(theirs[n], expected[n]) for n in expected}
    assert all(ratio <= 2 for ratio in ratios.values()), ratios


@on(each(None, *HALVES))
@pytest.mark.parametrize("queries", [1, 700])
def test_deterministic_calls_repeat_their_bits(target, queries):
    case = Attention(4, 8, 2, queries, 2000, 128, 128, options={"deterministic": True})
    arrays = case.upload(target, case.draw(target))
    first = case.train(target, arrays)
    for _ in range(50):
        assert all(
            (found == first[name]).all() for name, found in case.train(target, arrays).items()
        )


@on(each(None, *HALVES))
def test_tuned(target):
    verify(Attention(queries=256, keys=256, options={"causal": True}), target, tune=True)


@on([CUDNN_FIRST[0]])
def test_non_causal_window_over_many_keys(target):
    for window in [(100, None), (100, 50)]:
        case = Attention(1, 1, 1, 1200, 1200, 64, 64, options={"window": window})
        verify(case, target)


@on([CPU[0], Target("cuda", "float16"), *CUDNN_FIRST])
@pytest.mark.parametrize("layout", ["row-major", "broadcast", "broadcast-rows"])
def test_gradient_laid_out_unlike_the_output(target, layout):
    case = Attention(heads_inside=True, queries=128, keys=128)
    data = case.draw(target)
    arrays = case.upload(target, data)
    if layout != "row-major":
        part = data["dout"][:1, :1, :1, : 1 if layout == "broadcast" else None]
        data["dout"] = np.broadcast_to(part, data["dout"].shape)
        arrays["dout"] = np.broadcast_to(target.put(part), data["dout"].shape)
    found = case.train(target, arrays)
    assert found["out"].swapaxes(1, 2).flags.c_contiguous
    target.check(case.download(target, found), case.expect(data))


@on([CPU[0], *each("cuda", "float32", "float16"), CUDNN_FIRST[0]])
@pytest.mark.parametrize("layout", ["fused-projection", "misaligned", "column-major", "reversed"])
def test_strided_inputs(target, layout):
    case = Attention(queries=64, keys=64)
    data = case.draw(target)
    arrays = case.upload(target, data)
    stacked = np.stack([data[name] for name in "qkv"])
    if layout == "fused-projection":
        views = target.put(stacked.transpose(1, 3, 0, 2, 4)).transpose(2, 0, 3, 1, 4)
    elif layout == "misaligned":
        views = target.put(np.pad(stacked, [(0, 0)] * 4 + [(1, 0)]))[..., 1:]
    elif layout == "reversed":
        views = target.put(stacked[:, ::-1, ::-1, ::-1])[:, ::-1, ::-1, ::-1]
    else:
        views = target.put(stacked.T).T
    found = case.train(target, arrays | dict(zip("qkv", views, strict=True)))
    target.check(case.download(target, found), case.expect(data))


@on(PIPELINED)
def test_keys_broadcast_over_the_batch_and_the_heads(target):
    case = Attention(keys=200)
    data = case.draw(target)
    arrays = case.upload(target, data)
    for name in "kv":
        data[name] = np.broadcast_to(data[name][:1, :1], data[name].shape)
        arrays[name] = np.broadcast_to(arrays[name][:1, :1], data[name].shape)
    target.check(case.download(target, case.train(target, arrays)), case.expect(data))


@on(PIPELINED)
@pytest.mark.parametrize("size", [32, 128])
def test_pipelined_kernels_never_read_the_padding(target, size):
    lengths = {"q_lengths": [70, 9], "kv_lengths": [33, 81]}
    case = Attention(size=size, value_size=size, options=lengths)
    data = case.draw(target)
    expected = case.expect(data)
    for name, kind in {"q": "q", "dout": "q", "k": "kv", "v": "kv"}.items():
        for b, length in enumerate(lengths[f"{kind}_lengths"]):
            data[name][b, :, length:] = np.nan
    target.check(case.download(target, case.train(target, case.upload(target, data))), expected)


@on(ATTENTION + CUDNN_FIRST)
@pytest.mark.parametrize("kind", ["boolean", "additive"])
def test_fully_masked_row_gives_zeros(target, kind):
    case = Attention(keys=320, mask=kind, mask_shape=(70, 320))
    data = case.draw(target)
    hidden = False if kind == "boolean" else -np.inf
    data["mask"][[0, 41]] = hidden
    data["mask"][5, :300] = hidden  # Whole tiles pass before this row sees a key.
    found = verify(case, target, data)
    assert not found["out"][:, :, [0, 41]].any()
    assert not found["q"][:, :, [0, 41]].any()


@on([CPU[1], Target("cuda")])
def test_row_masked_by_the_lowest_float_is_uniform_in_both_passes(target):
    case = Attention(mask="additive", mask_shape=(70, 90))
    data = case.draw(target)
    data["mask"][3] = np.finfo(np.float32).min
    verify(case, target, data)


@on(ATTENTION + CUDNN_FIRST)
@pytest.mark.parametrize("spoiled", ["q", "k", "v", "dout"])
def test_the_padding_stays_zero_beside_a_nan(target, spoiled):
    case = Attention(options={"q_lengths": [70, 9], "kv_lengths": [33, 90]})
    data = case.draw(target)
    data[spoiled][:, :, 3] = np.nan
    found = case.download(target, case.train(target, case.upload(target, data)))
    for padding in (
        found["out"][1, :, 9:],
        found["q"][1, :, 9:],
        *(found[n][0, :, 33:] for n in "kv"),
    ):
        assert not padding.any()


@on([CPU[0], Target("cuda")])
@pytest.mark.parametrize("empty", ["batch", "queries", "keys"])
def test_empty_input(target, empty):
    verify(Attention(**{empty: 0}), target)


@on([CPU[1], Target("cuda", "float16"), *FUSED])
def test_dropout_is_one_mask_in_both_passes(target):
    """With the identity for values, the output shows the mask, whichever engine drew it."""
    case = Attention(queries=128, keys=128, value_size=128, size=128, options={"dropout": 0.3})
    data = case.draw(target)
    identity = data | {"v": np.broadcast_to(np.eye(128), data["v"].shape), "q": 0 * data["q"]}

    def mask(seed):
        revealed = case.forward(
            target, case.upload(target, identity), seed=seed, tape=unspool.Tape()
        )
        return target.get(revealed["out"]) != 0

    with target.unless_the_table_refuses():
        kept = mask(case.seed)
    assert kept.mean() == pytest.approx(0.7, abs=0.01)
    assert (mask(case.seed + 1) != kept).mean() == pytest.approx(2 * 0.3 * 0.7, abs=0.01)
    found = case.download(target, case.train(target, case.upload(target, data)))
    target.check_engine()
    target.check(found, case.expect(data, factors=kept / 0.7))


@on([CPU[1], Target("cuda", "float16")])
def test_scratch_memory_is_linear_in_the_length(target, monkeypatch):
    def scratch_bytes(length):
        case = Attention(1, 1, 1, length, length, 16, 16, options={"causal": True})
        arrays, sizes = case.upload(target, case.draw(target)), []
        framework = unspool._frameworks.framework_of("attention", "q", arrays["q"])
        allocate = framework.lender(arrays["q"])
        with monkeypatch.context() as patch:
            patch.setattr(framework, "lender", lambda _: lambda n: sizes.append(n) or allocate(n))
            case.train(target, arrays)
        return sum(sizes)

    assert 0 < scratch_bytes(4096) <= 2 * scratch_bytes(2048)
