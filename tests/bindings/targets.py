"""Engines and dtypes to test, with the moving and comparing of their arrays."""

import contextlib
import os
import re
from dataclasses import dataclass

import numpy as np
import pytest

import unspool

INFO = unspool.info()
CUDNN = tuple(map(int, INFO.cudnn.loaded.split("."))) if INFO.cudnn.loaded else None
ARCHITECTURE = int(INFO.gpus[0].rpartition("sm_")[2].rstrip(")")) if INFO.gpus else 0

# Bounds on the relative error of a whole tensor. For 16 bits they are 12 units of rounding.
TOLERANCE = {"float64": 1e-12, "float32": 1e-5, "float16": 12 * 2.0**-11, "bfloat16": 12 * 2.0**-8}


def require(engine):
    """Skips if the engine cannot run, unless the lane says that it has to."""
    if reason := INFO.engines[engine]:
        stop = pytest.fail if os.environ.get("CUDNN_MATRIX_GPU") == "1" else pytest.skip
        stop(f"the {engine} engine cannot run: {reason}")


@dataclass(frozen=True)
class Target:
    engine: str | None
    dtype: str = "float32"
    tf32: bool = False
    # With no engine: attention runs on cuDNN wherever the table of limits lets it.
    cudnn_first: bool = False

    def __str__(self):
        name = self.engine or ("cudnn-first" if self.cudnn_first else "default")
        return f"{name}-{'tf32' if self.tf32 else self.dtype}"

    @property
    def on_gpu(self):
        return self.engine != "cpu"

    def require(self):
        if self.on_gpu:
            require((self.engine or "cudnn").partition(":")[0])
        return self

    @contextlib.contextmanager
    def unless_the_table_refuses(self):
        try:
            yield
        except unspool.UnsupportedError as error:
            pytest.skip(tables_reason(error))

    @property
    def numpy_dtype(self):
        if self.dtype == "bfloat16":
            import ml_dtypes

            return np.dtype(ml_dtypes.bfloat16)
        return np.dtype(self.dtype)

    def round(self, values):
        """float64 values that this dtype holds exactly."""
        return values.astype(self.numpy_dtype).astype(np.float64)

    def host(self, values):
        return np.array(values, bool if values.dtype == bool else self.numpy_dtype, order="C")

    def put(self, values):
        return None if values is None else self.move(self.host(values))

    def move(self, array):
        if not self.on_gpu:
            return array
        import cupy

        return cupy.asarray(array)

    def get(self, array):
        assert array.dtype == self.numpy_dtype
        return (array.get() if self.on_gpu else array).astype(np.float64)

    def check_engine(self):
        ran = unspool.last_engine()
        if self.engine is None:
            assert ran.startswith(("cudnn", "cuda"))
        else:
            assert self.engine in (ran, ran.partition(":")[0])

    def check(self, found, expected):
        """Compares two dicts of tensors."""
        assert found.keys() == expected.keys()
        errors = {name: error(found[name], expected[name]) for name in expected}
        bound = TOLERANCE["float16" if self.tf32 else self.dtype]  # They have the same mantissa.
        wrong = {name: e for name, e in errors.items() if not e <= bound}
        assert not wrong, f"{unspool.last_engine()} differs from the reference in {wrong}"


def tables_reason(error):
    """Raises the error again if cuDNN itself declined, which the table should have foreseen."""
    if re.search(r"of cuDNN [\d.]+(:| returned)", str(error)):
        raise error
    return str(error).splitlines()[-1].strip()


def error(found, expected):
    """Relative, but absolute where the answer is zero, or a few numbers that may cancel."""
    assert found.shape == expected.shape
    size = np.linalg.norm(expected)
    scale = np.hypot(size, 0.4) if size > 1e-9 else max(1, expected.size) ** 0.5
    return float(np.linalg.norm(found - expected) / scale)


def each(engine, *dtypes):
    return [Target(engine, dtype) for dtype in dtypes]


HALVES = ("float16", "bfloat16")
CPU = each("cpu", "float64", "float32")
OWN_RECURRENT = [*each("cuda", *HALVES), Target("cuda", tf32=True)]
STEPWISE = each("cuda:stepwise", "float64", "float32", *HALVES)
TILED = [*each("cuda:tiled", *HALVES), Target("cuda:tiled", tf32=True)]
RECURRENT = CPU + each("cudnn:standard", "float64", "float32", *HALVES)
RECURRENT += OWN_RECURRENT + STEPWISE + TILED
ATTENTION = CPU + each("cuda", "float64", "float32", *HALVES)
CUDNN_FIRST = [Target(None, dtype, cudnn_first=True) for dtype in HALVES]


def on(targets):
    """Runs a test for each target, which it gets as the fixture `target`."""
    return pytest.mark.parametrize("target", targets, ids=str, indirect=True)
