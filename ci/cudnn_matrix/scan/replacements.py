"""What takes the place of a name that cuDNN has dropped or deprecated."""

import re

from cudnn_matrix.scan.api import Api

# The first pattern that matches decides. An advice that names something is given only for a
# release that has it.
_ADVICE = {
    r"cudnnRNNForward(Training|Inference)(Ex)?": "use cudnnRNNForward",
    r"cudnnRNNBackward(Data|Weights)(Ex)?": r"use cudnnRNNBackward\1_v8",
    r"cudnnGetRNN(Workspace|TrainingReserve)Size": "use cudnnGetRNNTempSpaceSizes",
    r"cudnnGetRNNParamsSize": "use cudnnGetRNNWeightSpaceSize",
    r"cudnnGetRNNLinLayer(Matrix|Bias)Params": "use cudnnGetRNNWeightParams",
    r"cudnn([GS]et)RNN(Descriptor(_v[56])?|BiasMode|MatrixMathType|PaddingMode|ProjectionLayers)": (
        r"use cudnn\1RNNDescriptor_v8"
    ),
    r"cudnnRNNPaddingMode_t": "pass the auxFlags of cudnnSetRNNDescriptor_v8",
    r"cudnn\w*PersistentRNNPlan(_t)?": "use cudnnBuildRNNDynamic",
    r"cudnn(FindRNN\w+AlgorithmEx|GetRNN\w+AlgorithmMaxCount|SetRNNAlgorithmDescriptor)": (
        "nothing replaces it: time each cudnnRNNAlgo_t yourself"
    ),
    r"cudnn(Copy|Create|Destroy|[GS]et|Save|Restore)?Algorithm\w*": "nothing replaces it",
    r"cudnn(Get)?Convolution(Forward|Fwd)(Algorithm|Preference_t)"
    r"|CUDNN_CONVOLUTION_FWD_(NO|PREFER|SPECIFY)_\w+": "use cudnnGetConvolutionForwardAlgorithm_v7",
    r"cudnn(Get)?Convolution(BackwardData|BwdData)(Algorithm|Preference_t)"
    r"|CUDNN_CONVOLUTION_BWD_DATA_(NO|PREFER|SPECIFY)_\w+": (
        "use cudnnGetConvolutionBackwardDataAlgorithm_v7"
    ),
    r"cudnn(Get)?Convolution(BackwardFilter|BwdFilter)(Algorithm|Preference_t)"
    r"|CUDNN_CONVOLUTION_BWD_FILTER_(NO|PREFER|SPECIFY)_\w+": (
        "use cudnnGetConvolutionBackwardFilterAlgorithm_v7"
    ),
    r"cudnn(Ops|Adv|Cnn)(Infer|Train)VersionCheck": r"use cudnn\1VersionCheck",
    r"CUDNN_(OPS|ADV|CNN)_(INFER|TRAIN)_(MAJOR|MINOR|PATCH)": r"use CUDNN_\1_\3",
    r"cudnnAttnQueryMap_t": "pass the flags as an unsigned",
    r"cudnn([GS]et)CTCLossDescriptor(Ex|_v8)?": r"use cudnn\1CTCLossDescriptor_v9",
    r"cudnn\w*(Convolution|Pooling|Activation|Normalization|FusedOps|MultiHeadAttn|Attn)\w*": (
        "use the graph API (cudnnBackendExecute)"
    ),
}


def replacement(name: str, api: Api) -> str | None:
    if name in api.renamed:
        return f"use {api.renamed[name]}"
    for pattern, template in _ADVICE.items():
        if match := re.fullmatch(pattern, name):
            advice = match.expand(template)
            if set(re.findall(r"\bcudnn\w+|CUDNN_\w+", advice)) <= api.names:
                return advice
    newer = (f"{name}_v{major}" for major in (9, 8, 7))
    return next((f"use {each}" for each in newer if each in api.names), None)
