"""How each array library exports its arrays, makes new ones, and names its stream.

No library is imported here until one of its arrays arrives.
"""

import abc
import importlib
from collections.abc import Callable
from typing import Any

import numpy as np

from unspool._native import core

Shape = tuple[int, ...]


class Framework(abc.ABC):
    def admit(self, array: Any) -> Any:
        """An argument as an array whose memory holds its values.

        Raises ValueError if it expects more than its values to be used.
        """
        return array

    @abc.abstractmethod
    def export(self, array: Any) -> object:
        """A DLPack capsule, which shares the array's memory."""

    @abc.abstractmethod
    def empty(self, shape: Shape, like: Any) -> Any:
        """A row-major array with the dtype and device of `like`."""

    def shares_gpu(self, array: object, like: Any) -> bool:
        """Whether it is this framework's, and on the GPU of `like`, and so on its stream."""
        return False

    def on_host(self, array: Any) -> Any:
        """The array, or a copy on the CPU, which waits for the GPU."""
        return np.asarray(array)

    def stream(self, like: Any) -> int:
        """The `cudaStream_t` on which work for `like` belongs."""
        return 0

    def lender(self, like: Any) -> object:
        """Who lends scratch memory, as `core.Context` takes it. None leaves it to the library."""
        return None

    def threads(self) -> int:
        """How many the CPU engine may take. Zero leaves it to OpenMP."""
        return 0

    def finish(self, like: Any) -> None:
        """Makes the results safe to hand to the caller."""
        return


class NumPy(Framework):
    def admit(self, array: Any) -> Any:
        if type(array) is not np.ndarray and np.ma.is_masked(array):
            raise ValueError("it has masked values; fill them in, and give lengths or a mask")
        return array

    def export(self, array: Any) -> object:
        # A versioned capsule can carry a read-only array.
        return array.__dlpack__(max_version=(1, 0))

    def empty(self, shape: Shape, like: Any) -> Any:
        return np.empty(shape, like.dtype)


class CuPy(Framework):
    def __init__(self) -> None:
        self.cupy = importlib.import_module("cupy")

    def export(self, array: Any) -> object:
        # -1 asks for no synchronisation: the work goes on CuPy's own stream.
        with array.device:
            return array.__dlpack__(stream=-1)

    def empty(self, shape: Shape, like: Any) -> Any:
        with like.device:
            return self.cupy.empty(shape, like.dtype)

    def shares_gpu(self, array: Any, like: Any) -> bool:
        return isinstance(array, self.cupy.ndarray) and array.device == like.device

    def on_host(self, array: Any) -> Any:
        return array.get()

    def stream(self, like: Any) -> int:
        return int(self.cupy.cuda.get_current_stream(like.device.id).ptr)

    def lender(self, like: Any) -> object:
        def allocate(size: int) -> object:
            with like.device:
                return self.export(self.cupy.empty(size, np.uint8))

        return allocate


class PyTorch(Framework):
    def __init__(self) -> None:
        self.torch = importlib.import_module("torch")
        # Several times cheaper than `__dlpack__`, which small problems would feel.
        self.to_dlpack: Callable[[Any], object] = self.torch.utils.dlpack.to_dlpack
        # From 2.10 on, the compiled module reads tensors and borrows memory with no help from here.
        self.exchanges = hasattr(self.torch.Tensor, "__dlpack_c_exchange_api__")

    def admit(self, array: Any) -> Any:
        if array.requires_grad and self.torch.is_grad_enabled():
            raise ValueError(
                "it requires a gradient, and autograd does not record this function; "
                "detach it, or use unspool.torch"
            )
        forward_ad = self.torch.autograd.forward_ad
        if forward_ad._current_level >= 0 and forward_ad.unpack_dual(array).tangent is not None:
            raise ValueError("it has a tangent, and unspool has no forward-mode derivative")
        # PyTorch keeps such a sign beside the memory, and DLPack has no place for it.
        return array.resolve_neg() if array.is_neg() else array

    def export(self, array: Any) -> object:
        return self.to_dlpack(array)

    def empty(self, shape: Shape, like: Any) -> Any:
        return like.new_empty(shape)

    def shares_gpu(self, array: Any, like: Any) -> bool:
        return isinstance(array, self.torch.Tensor) and like.is_cuda and array.device == like.device

    def on_host(self, array: Any) -> Any:
        return array.cpu()

    def stream(self, like: Any) -> int:
        return (
            int(self.torch._C._cuda_getCurrentRawStream(like.get_device())) if like.is_cuda else 0
        )

    def threads(self) -> int:
        return int(self.torch.get_num_threads())

    def lender(self, like: Any) -> object:
        if not like.is_cuda:
            return None
        if self.exchanges:
            return like

        def allocate(size: int) -> object:
            try:
                return self.to_dlpack(like.new_empty(size, dtype=self.torch.uint8))
            except self.torch.cuda.OutOfMemoryError as error:
                raise MemoryError(str(error)) from None

        return allocate


class Jax(Framework):
    """JAX does not reveal its stream, so a call waits for its inputs and then for its results.

    Scratch memory is left to the library: JAX would reuse its own without waiting for our stream.
    """

    def __init__(self) -> None:
        self.jax = importlib.import_module("jax")

    def admit(self, array: Any) -> Any:
        if isinstance(array, self.jax.core.Tracer):
            raise ValueError("it is being traced by JAX; under jit, grad and vmap, use unspool.jax")
        return array

    def export(self, array: Any) -> object:
        return array.block_until_ready().__dlpack__()

    def empty(self, shape: Shape, like: Any) -> Any:
        return self.jax.numpy.zeros(shape, like.dtype, device=like.device)

    def finish(self, like: Any) -> None:
        if like.device.platform != "cpu":
            core.wait(like.device.local_hardware_id)


_BY_PACKAGE: dict[str, Callable[[], Framework]] = {
    "numpy": NumPy,
    "cupy": CuPy,
    "torch": PyTorch,
    "jax": Jax,
    "jaxlib": Jax,
}
_by_type: dict[type, Framework] = {}


def framework_of(op: str, name: str, array: object) -> Framework:
    kind = type(array)
    if known := _by_type.get(kind):
        return known
    for base in kind.__mro__:
        make = _BY_PACKAGE.get(base.__module__.partition(".")[0])
        if make and hasattr(kind, "__dlpack__"):
            return _by_type.setdefault(kind, make())
    raise TypeError(
        f"{op}: {name} is a {kind.__name__}, but must be a NumPy, CuPy, PyTorch or JAX array"
    )


def export(op: str, name: str, array: object) -> object:
    """The DLPack capsule of an argument, or None if it was left out."""
    if array is None:
        return None
    framework = framework_of(op, name, array)
    try:
        return framework.export(framework.admit(array))
    except (BufferError, RuntimeError, ValueError) as error:
        raise ValueError(f"{op}: {name} cannot be used: {error}") from None


def export_mask(op: str, name: str, array: object, framework: Framework, like: Any) -> object:
    """It stays on the GPU of `like`. From anywhere else it comes to the host."""
    if array is None or framework.shares_gpu(array, like):
        return export(op, name, array)
    return export(op, name, framework_of(op, name, array).on_host(array))


class PinnedMaskError(core.UnsupportedError):
    """Unlike an engine's refusal, it leaves nothing to fall back on."""


def refuse_pinned(op: str, stream: int, **on_host: object) -> None:
    """Memory is pinned so that a CUDA graph reads it at each replay, but these are read just once.

    The default stream, 0, cannot be captured.
    """
    for name, array in on_host.items() if stream else ():
        if (
            hasattr(array, "__dlpack__")
            and core.is_capturing(stream)
            and core.is_pinned(export(op, name, array))
        ):
            raise PinnedMaskError(
                f"{op}: {name} is in pinned memory, but a CUDA graph would keep its present "
                "values at every replay; move it to the GPU, or if they never change, give an "
                "unpinned copy"
            )
