"""Recurrent and attention operators for NumPy, CuPy, PyTorch and JAX arrays."""

from unspool._attention import AttentionGradients, attention, attention_backward
from unspool._info import CudnnInfo, Info, info, last_engine
from unspool._native import core as _native_core
from unspool._recurrent import (
    RnnGradients,
    gru,
    gru_backward,
    lstm,
    lstm_backward,
    rnn,
    rnn_backward,
)
from unspool._tape import Tape
from unspool._weights import PackedWeights, pack

Error = _native_core.Error
UnsupportedError = _native_core.UnsupportedError
Error.__module__ = UnsupportedError.__module__ = __name__

__version__: str = _native_core.version

__all__ = [
    "AttentionGradients",
    "CudnnInfo",
    "Error",
    "Info",
    "PackedWeights",
    "RnnGradients",
    "Tape",
    "UnsupportedError",
    "attention",
    "attention_backward",
    "gru",
    "gru_backward",
    "info",
    "last_engine",
    "lstm",
    "lstm_backward",
    "pack",
    "rnn",
    "rnn_backward",
]
