"""The tracer includes none of NVIDIA's headers. These tests hold what it assumes to real ones."""

import re
import subprocess
from pathlib import Path

import pytest
from trees import REAL_STORE, real_cudnn

from cudnn_matrix.release.blame import tracing

pytestmark = pytest.mark.slow

NATIVE = Path(tracing.__file__).with_name("native")
RELEASES = "cudnn-8.9.7.29-cuda12", "cudnn-9.29.0.40-cuda13"
# What each word of arguments.h may stand for.
MEANINGS = {
    "=": r"cudnn\w+Descriptor_t \w+",
    "#": r"int (nbDims|arrayLength)",
    "type": r"cudnnDataType_t \w+",
    "dims": r"int ([nkchw]|maxSeqLength|batchSize|vectorSize)",
    "dims[]": r"int (filterD|d)imA\[\]",
    "padding": r"int (pad_[hw]|\w+Padding)",
    "padding[]": r"int pad(ding)?A\[\]",
    "stride": r"int ([uv]|\w+Stride)",
    "stride[]": r"int (filterS|s)trideA\[\]",
    "dilation": r"int dilation_[hw]",
    "dilation[]": r"int dilationA\[\]",
    "window": r"int window\w+",
    "window[]": r"int windowDimA\[\]",
    "hidden": r"int(32_t)? hiddenSize",
    "layers": r"int(32_t)? numLayers",
    "steps": r"int seqLength",
    "bidirectional": r"cudnnDirectionMode_t \w+",
    "cell": r"cudnnRNNMode_t \w+",
    "algorithm": r"cudnn\w+Algo(rithm)?_t \w+",
    "x@": r"cudnn(Tensor|RNNData)Descriptor_t (d?x|d?y|probs|a|c)(des|Des)c",
    "x[@": r"cudnnTensorDescriptor_t \*d?xDesc",
    "w@": r"cudnnFilterDescriptor_t \w+",
    "how@": r"cudnn(Convolution|RNN|Pooling)Descriptor_t \w+",
    "plan@": r"cudnnBackendDescriptor_t \w+",
}


def test_each_word_stands_for_the_right_argument():
    text = "".join(
        file.read_text() for each in RELEASES for file in real_cudnn(each).include_dir.glob("*.h")
    )
    text = re.sub(r"/\*.*?\*/|//[^\n]*|\bconst\b", "", text, flags=re.S)
    declared = re.findall(r"CUDNNWINAPI\s+(cudnn\w+)\(([^)]*)\)", text)
    lines = re.findall(r"^(cudnn\w+) (.+)", (NATIVE / "arguments.h").read_text(), re.M)
    listed, wrong = dict(lines), []
    assert set(listed) - set(dict(declared)) == {"cudnnSetRNNDescriptor"}, "it is in 7.6 alone"
    for name, parameters in declared:
        spelt = [" ".join(each.split()) for each in parameters.split(",")]
        integers = [each for each in spelt if not re.fullmatch(r"(float|double) \w+", each)]
        assert len(integers) <= 6 + 30, f"hooks.cpp passes on fewer arguments than {name} has"
        for index, word in enumerate(listed.get(name, "").split()):
            if word != "-" and not re.fullmatch(MEANINGS[word], integers[index]):
                wrong.append((name, word, integers[index]))
    assert wrong == []


@pytest.mark.parametrize("major", [11, 12, 13])
def test_cuptis_records_lie_as_the_recorder_has_them(major):
    (header,) = tracing.fetch_cupti(REAL_STORE, major).glob("nvidia/*/include/cupti.h")
    cuda = REAL_STORE.path("toolchain-cuda12") / "targets/x86_64-linux/include"
    if not cuda.exists():
        pytest.skip("CUPTI's headers need CUDA's: run `invoke sdk.fetch`")
    text = header.with_name("cupti_activity.h").read_text()
    kernel, memcpy, memset = (
        kind + max(re.findall(rf"}} {kind}(\d+);", text), key=int)
        for kind in ("CUpti_ActivityKernel", "CUpti_ActivityMemcpy", "CUpti_ActivityMemset")
    )
    fields = [(each, "start", "Activity", "start") for each in (kernel, memcpy, memset)]
    fields += [(each, "correlationId", "Transfer", "correlation") for each in (memcpy, memset)]
    fields += [
        (kernel, "correlationId", "Kernel", "correlation"),
        (kernel, "name", "Kernel", "name"),
    ]
    fields += [("CUpti_CallbackData", "functionName", "Callback", "function")]
    fields += [("CUpti_CallbackData", "correlationId", "Callback", "correlation")]
    facts = ["offsetof({}, {}) == offsetof(cupti::{}, {})".format(*each) for each in fields]
    constants = {
        "ACTIVITY_KIND_MEMCPY": "kMemcpy",
        "ACTIVITY_KIND_MEMSET": "kMemset",
        "ACTIVITY_KIND_CONCURRENT_KERNEL": "kConcurrentKernel",
        "CB_DOMAIN_DRIVER_API": "kDriver",
        "CB_DOMAIN_RUNTIME_API": "kRuntime",
        "ERROR_MULTIPLE_SUBSCRIBERS_NOT_SUPPORTED": "kTaken",
        "API_ENTER": "kEnter",
        "ACTIVITY_FLAG_FLUSH_FORCED": "kFlushForced",
    }
    facts += [f"int(CUPTI_{theirs}) == int(cupti::{ours})" for theirs, ours in constants.items()]
    source = f'#include <cupti_activity.h>\n#include "{NATIVE}/cupti.h"\n'
    source += "".join(f"static_assert({each});\n" for each in facts)
    command = [
        "c++",
        "-std=c++17",
        "-fsyntax-only",
        f"-I{header.parent}",
        f"-I{cuda}",
        "-xc++",
        "-",
    ]
    subprocess.run(command, input=source, text=True, check=True)
