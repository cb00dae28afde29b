"""The tool and the library each have a table of what is known of cuDNN. They must agree."""

import re
from pathlib import Path

import pytest

from cudnn_matrix.sdk import known

HEADER = (Path(__file__).parents[2] / "csrc/cudnn/known.h").read_text()
RELEASE = r"\{(\d+, \d+, \d+)\}"
# The library runs no convolution, keeps the statistics contiguous, and plans only once that pays.
HARMLESS = {"slow_convolutions", "attention_statistics_strides", "attention_slow_first_call"}


def release(text):
    return tuple(map(int, text.split(",")))


def padded(version):
    return (*version, 0, 0)[:3]


def differences(header):
    theirs = {
        name: (release(first), release(end))
        for name, first, end in re.findall(rf"Fault (\w+)\{{{RELEASE}, {RELEASE}\}}", header)
    }
    ours = {f.name: (padded(f.first), padded(f.end or (10,))) for f in known.FAULTS}
    for name in HARMLESS:
        del ours[name]
    for since, *bounds in re.findall(rf"\{{{RELEASE}, (\d+), (\d+)\}}", header):
        theirs[release(since)] = tuple(map(int, bounds))
    ours |= {padded(since): bounds for since, bounds in known.ARCHITECTURES.items()}
    return {key for key, _ in ours.items() ^ theirs.items()}


def test_the_two_tables_agree():
    assert not differences(HEADER)


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("{9, 14, 1}", "{9, 15, 0}", {"attention_window"}),
        ("Fault attention_dropout", "Fault other", {"attention_dropout", "other"}),
        ("35, 89", "50, 89", {(8, 0, 0)}),
    ],
)
def test_a_planted_difference_is_found(old, new, expected):
    assert differences(HEADER.replace(old, new)) == expected


def test_a_fault_of_one_kind_of_gpu_is_only_that_gpus():
    def names(version, architecture):
        return {fault.name for fault in known.FAULTS if fault.affects(version, architecture)}

    assert names((9, 29, 0), 90) == {"attention_unequal_heads"}
    assert names((9, 29, 0), 80) == names((9, 29, 0), None) == set()
    assert names((9, 18, 0), 120) - names((9, 18, 1), 120) == {"attention_on_sm120"}
