"""Tapes in the caller's bytes, on which the operators for PyTorch's compiler and for JAX rest."""

from dataclasses import replace

import numpy as np
import pytest
from cases import Attention, Rnn
from targets import CPU, CUDNN_FIRST, OWN_RECURRENT, STEPWISE, Target, each, on

import unspool
from unspool import _core, _frameworks, _tape


def tape_bytes(case, target):
    itemsize = target.numpy_dtype.itemsize
    if isinstance(case, Attention):
        rows, size = case.batch * case.heads * case.queries, _core.attention_tape_size(itemsize)
    else:
        sizes = (case.hidden, case.projection, case.layers, case.bidirectional)
        rows, size = (
            case.steps * case.batch,
            _core.rnn_tape_size(_core.Cell[case.cell], itemsize, *sizes),
        )
    return rows * size[0] + size[1]


def verify_plainly(case, target, reader=None, short_by=0):
    """The bytes move between the passes, and `reader` runs the backward one, twice."""

    def plain(memory):
        return _core.Tape(_frameworks.export("test", "tape", memory))

    data, tape, context = case.draw(target), unspool.Tape(), _core.Context
    arrays, size = case.upload(target, data), tape_bytes(case, target) - short_by
    guarded = target.put(np.zeros(size + 64, bool)).view(np.uint8)
    guarded.fill(0xFF)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(_tape, "blank", lambda *_: plain(guarded[:size]))
        found = case.forward(target, arrays, tape=tape)
        assert (guarded[size:] == 0xFF).all()
        moved, written = guarded[:size].copy(), guarded[:size].copy()
        guarded.fill(0xFF)
        op, (call, _, *rest) = tape._op, tape._record
        engine = reader or target.engine or unspool.last_engine()
        patch.setattr(_core, "Context", lambda *a: context(*a, engine, target.tf32))
        for _ in range(2):
            _tape.write(tape, op, (call, plain(moved), *rest))
            if isinstance(case, Attention):
                found |= unspool.attention_backward(tape, arrays["dout"])._asdict()
            else:
                found |= case.backward(tape, arrays)
            target.check(case.download(target, found), case.expect(data))
            assert (moved == written).all()


def with_resets(seed):
    case = Rnn.random(seed)
    marks = np.random.default_rng(seed).random((case.steps, case.batch)) < 0.2
    return replace(case, resets=marks if seed % 3 else None)


@on([*CPU, *OWN_RECURRENT, STEPWISE[0], Target("cudnn:standard", "float64")])
@pytest.mark.parametrize("seed", range(12))
def test_recurrent(target, seed):
    verify_plainly(with_resets(seed), target)


@on([*CPU, *each("cuda", "float64", "float16"), *CUDNN_FIRST])
@pytest.mark.parametrize("seed", range(6))
def test_attention(target, seed):
    case = Attention.random(seed, sizes=(32, 64))
    if target.cudnn_first:  # Its dropout mask is its own.
        case.options.pop("dropout", None)
    verify_plainly(case, target)


@pytest.mark.parametrize(
    ("target", "reader"),
    [(OWN_RECURRENT[0], "cuda:stepwise"), (STEPWISE[2], "cuda")],
    indirect=["target"],
    ids=str,
)
@pytest.mark.parametrize("cell", ["lstm", "gru"])
def test_one_time_loop_reads_the_others_tape(target, reader, cell):
    marks = np.eye(9, 4, -2, dtype=bool)
    case = Rnn(cell, 9, 4, 6, 40, 2, bidirectional=True, lengths=[9, 0, 7, 3], resets=marks)
    verify_plainly(case, target, reader)


@pytest.mark.parametrize(
    ("target", "reader"),
    [(Target("cuda", "float16"), "cudnn"), (Target("cudnn", "float16"), "cuda")],
    indirect=["target"],
    ids=str,
)
@pytest.mark.parametrize(
    "options", [{}, {"causal": True}, {"q_lengths": [9, 128], "kv_lengths": [128, 70]}]
)
def test_one_attention_engine_reads_the_others_tape(target, reader, options):
    with target.unless_the_table_refuses():
        verify_plainly(Attention(queries=128, keys=128, options=options), target, reader)


@pytest.mark.parametrize("case", [Rnn(), Attention()], ids=["rnn", "attention"])
def test_too_few_bytes_are_refused(case):
    with pytest.raises(ValueError, match=r"tape has \d+ bytes"):
        verify_plainly(case, CPU[1], short_by=1)
