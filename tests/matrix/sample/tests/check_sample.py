"""The sample's tests. Only a lane runs them, hence a name that pytest does not collect."""

import ctypes
import os

import pytest
import sample


@pytest.mark.flake
def test_build_is_the_lanes():
    built = ctypes.CDLL(f"{sample.__path__[0]}/libsample.so").built_major()
    assert built == int(os.environ.get("CUDNN_MATRIX_CUDNN_VERSION", "0").split(".")[0])


@pytest.mark.skipif("CUDNN_MATRIX_CUDNN_VERSION" not in os.environ, reason="built without cuDNN")
def test_cudnn_opens(record_property):
    name = f"libcudnn.so.{os.environ['CUDNN_MATRIX_CUDNN_VERSION'][0]}"
    cudnn, part, parts = ctypes.CDLL(name), ctypes.c_int(), []
    for index in range(3):
        assert cudnn.cudnnGetProperty(index, ctypes.byref(part)) == 0
        parts.append(str(part.value))
    record_property("cudnn_loaded", ".".join(parts))
    record_property("cudnn_library", name)
