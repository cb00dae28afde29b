"""The table in csrc/cudnn/limits.cpp against the real cuDNN, in both directions. No GPU is needed.

What the table lets through, the library must accept. What it refuses, the library must refuse too,
unless the reason is listed here as one that cannot be seen without a GPU.
"""

import itertools
import random
import re
from dataclasses import replace

import pytest
from audit import AttentionProblem, RnnProblem, rnn_algorithms
from targets import CUDNN, INFO

from unspool import _core

pytestmark = [
    pytest.mark.skipif(not INFO.cudnn.built, reason="this build has no cuDNN"),
    pytest.mark.skipif(bool(INFO.cudnn.stand_in), reason="cuDNN is a stand-in"),
]

CELLS = [_core.Cell[name] for name in ("relu", "tanh", "lstm", "gru")]
RNN_PRECAUTIONS = r"not known to index 2\^31"
ATTENTION_PRECAUTIONS = "|".join(
    [
        "head size is above",
        "more than one key",
        "lengths must be multiples of 64",
        "sliding windows need 9.2",
        "a query sees no key",
        "not known to give zeros",
        "(sm_120|dropout|1,024 keys|128 and more) is faulty",
    ]
)


def check_agreement(problems, precautions):
    answers = {problem: problem.ask() for problem in problems}
    wrong = [
        f"{problem}\n  table: {table or 'accepts'}\n  cuDNN: {library or 'accepts'}"
        for problem, (table, library) in answers.items()
        if bool(table) != bool(library) and not re.search(precautions, table or "")
    ]
    summary = f"limits.cpp and cuDNN {INFO.cudnn.loaded} disagree on {len(wrong)} problems"
    assert not wrong, "\n".join([summary, *wrong[:5]])
    return answers.values()


def test_every_kind_of_rnn():
    networks = [{"cell": cell} for cell in CELLS] + [{"projection": 4}]
    types = [{"dtype": name} for name in ("float16", "bfloat16", "float32", "float64")]
    layouts = [(), (5, 2, 0), (1, 1, 1)]
    problems = [
        RnnProblem(algorithm, bias=bias, layers=n, directions=n, lengths=lengths, **network, **kind)
        for algorithm, network, kind, bias, n, lengths in itertools.product(
            rnn_algorithms(), networks, [*types, {"tf32": True}], (True, False), (1, 2), layouts
        )
    ]
    answers = check_agreement(problems, RNN_PRECAUTIONS)
    assert {bool(each.library) for each in answers} == {False, True}


def test_the_limits_of_an_rnns_size():
    sizes = [{"steps": steps} for steps in (1, 2**16 - 1, 2**16, 2**20)]
    sizes += [{"steps": 2**16, "lengths": (longest, 1, 0)} for longest in (2**16 - 1, 2**16)]
    sizes += [{"steps": 1, "batch": batch, "hidden": 2**15} for batch in (2**16 - 1, 2**16)]
    sizes += [{"layers": layers, "batch": 2**10, "hidden": 2**10} for layers in (2**11 - 1, 2**11)]
    sizes += [{name: 1} for name in ("batch", "input", "hidden")]
    sizes += [{name: 2**20} for name in ("batch", "input", "hidden", "layers")]
    problems = [
        RnnProblem(algorithm, cell=cell, **size)
        for algorithm, cell, size in itertools.product(rnn_algorithms(), CELLS, sizes)
    ]
    answers = check_agreement(problems, RNN_PRECAUTIONS)
    assert {bool(each.library) for each in answers} == {False, True}


def test_a_refusal_names_the_call_and_the_release():
    refusal = RnnProblem(input=-5).ask().library
    assert re.search(f"cudnnSet.* of cuDNN {INFO.cudnn.loaded} returned .*BAD_PARAM", refusal)


def random_attention(rng):
    queries, keys = rng.choices([1, 64, 100, 128, 1088], [1, 4, 2, 4, 2], k=2)
    size = rng.choice([20, 32, 64, 64, 72, 128, 128, 192, 256, 264])
    problem = AttentionProblem(
        rng.choice([75, 80, 86, 90, 90, 90, 100, 120]),
        rng.choice(["float16", "bfloat16"]),
        rng.random() < 0.5,
        queries,
        keys,
        size,
        rng.choice([size, size, size, 64, 128]),
        left=min(queries, rng.choice([queries, queries, 0, 40])),
        right=min(keys, rng.choice([keys, keys, 0, 0, 40])),
        kv_heads=rng.choice([1, 2, 4]),
        masked=rng.random() < 0.2,
        dropout=0.1 * (rng.random() < 0.2),
    )
    if rng.random() < 0.7:
        return problem
    return replace(problem, q_lengths=(queries, 1), kv_lengths=(keys, (keys + 1) // 2))


def test_random_attention():
    rng = random.Random(0)
    problems = [random_attention(rng) for _ in range(2000)]
    if CUDNN >= (8, 9, 7) and "built without fused" in (problems[0].ask().library or ""):
        pytest.skip("this build has no cudnn-frontend")
    answers = check_agreement(problems, ATTENTION_PRECAUTIONS)
    has_attention = CUDNN >= (8, 9, 7) and not (9, 10, 0) <= CUDNN < (9, 10, 2)
    assert any(not each.table for each in answers) == has_attention
