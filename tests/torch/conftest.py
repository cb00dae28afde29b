import pytest
import torch

import unspool


@pytest.fixture(autouse=True)
def seeded_and_exact(monkeypatch):
    torch.manual_seed(0)
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)


@pytest.fixture(scope="session")
def gpu():
    info = unspool.info()
    if not torch.cuda.is_available():
        pytest.skip("PyTorch has no GPU")
    if info.cuda is None:
        pytest.skip("this build of unspool has no CUDA")
    assert info.engines["cudnn"] is None
    return "cuda"


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    return request.getfixturevalue("gpu") if request.param == "cuda" else "cpu"


@pytest.fixture(params=[None, "cuda"])
def engine(request, device, monkeypatch):
    """For the tests that our own kernels can take: the default, and then those kernels."""
    if request.param is not None:
        if device == "cpu":
            pytest.skip("the cuda engine takes no data on the CPU")
        monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", True)
    return request.param
