import os

import numpy as np
import pytest
import targets

import unspool
from unspool import _frameworks


def pytest_configure():
    """Within CuPy's pool, compute-sanitizer would not see where an array ends."""
    if os.environ.get("UNSPOOL_TEST_NO_POOL"):
        import cupy

        cupy.cuda.set_allocator(None)


@pytest.fixture
def target(request, record_property):
    """The evidence counts only if the test passes, and never for a stand-in."""
    yield request.param.require()
    ran = unspool.last_engine() or ""
    if request.param.on_gpu and ran.startswith("cudnn") and not targets.INFO.cudnn.stand_in:
        record_property("cudnn_executed", targets.INFO.cudnn.loaded)


@pytest.fixture(autouse=True)
def poisoned_memory(monkeypatch):
    """Outputs and scratch memory start as NaN, so that nothing passes by being left unwritten."""

    def poison(array):
        array.reshape(-1).view(np.uint8).fill(0xFF)
        return array

    def patch(framework, make_bytes):
        empty = framework.empty
        monkeypatch.setattr(framework, "empty", lambda *arguments: poison(empty(*arguments)))
        monkeypatch.setattr(
            framework,
            "lender",
            lambda self, like: lambda size: self.export(poison(make_bytes(self, size))),
        )

    patch(_frameworks.NumPy, lambda self, size: np.empty(size, np.uint8))
    patch(_frameworks.CuPy, lambda self, size: self.cupy.empty(size, np.uint8))
