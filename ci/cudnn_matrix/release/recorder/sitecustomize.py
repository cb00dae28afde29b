"""Records the outputs of a PyTorch program's modules, for `diff --layers`.

Python imports a module of this name as it starts. This one runs in the program's interpreter, which
may be an older one and has none of the tool's packages. It does nothing until torch is imported.
"""

from __future__ import annotations

import ctypes
import importlib.machinery
import importlib.util
import itertools
import json
import math
import os
import random
import sys
import threading
import weakref
from collections import Counter
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

MAX_ELEMENTS, MAX_ARRAYS, MAX_BYTES = 2**15, 2000, 128 * 2**20
TYPES = {"float64": "F64", "float32": "F32", "float16": "F16", "bfloat16": "BF16", "int64": "I64"}


class Recorder:
    def __init__(self, torch: Any) -> None:
        self.torch, self.lock = torch, threading.Lock()
        self.names: weakref.WeakKeyDictionary[Any, str] = weakref.WeakKeyDictionary()
        self.roots: Counter[str] = Counter()
        self.calls: Counter[str] = Counter()
        self.arrays = self.bytes = self.owner = 0
        self.folder = self.prefix = ""

    def is_idle(self) -> bool:
        torch = self.torch
        return bool(
            torch.compiler.is_compiling()
            or torch.jit.is_tracing()
            or self.arrays >= MAX_ARRAYS
            or self.bytes >= MAX_BYTES
            or torch.utils.data.get_worker_info()
            or (torch.cuda.is_initialized() and torch.cuda.is_current_stream_capturing())
        )

    def before(self, module: Any, _: Any) -> None:
        """A module that is called by no other is named for its class, and names those within it."""
        if self.is_idle() or type(module).__hash__ is None or module in self.names:
            return
        with self.lock:
            root = type(module).__name__
            self.roots[root] += 1
            root += f"#{self.roots[root]}" if self.roots[root] > 1 else ""
            for path, each in module.named_modules():
                if type(each).__hash__ is not None:
                    name = f"{root}.{path} ({type(each).__name__})" if path else root
                    self.names.setdefault(each, name)

    def after(self, module: Any, _: Any, output: Any) -> None:
        if self.is_idle() or type(module).__hash__ is None or module not in self.names:
            return
        with self.lock:
            name = self.names[module]
            self.calls[name] += 1
            if (call := self.calls[name]) & (call - 1):
                return
            name += f", call {call}" if call > 1 else ""
            for place, tensor in self.tensors(output, ""):
                # Sparse, fake and batched tensors have no plain values to take.
                with suppress(RuntimeError, TypeError):
                    self.save(f"{name}, output {place}" if place else name, tensor)

    def tensors(self, value: Any, place: str) -> Iterator[tuple[str, Any]]:
        if isinstance(value, self.torch.Tensor):
            yield place, value
        elif isinstance(value, (Mapping, tuple, list)):
            for key, each in value.items() if isinstance(value, Mapping) else enumerate(value):
                yield from self.tensors(each, f"{place}[{key}]")

    def save(self, name: str, tensor: Any) -> None:
        tensor = tensor.detach()
        if (size := tensor.numel()) > MAX_ELEMENTS:
            # A stride with no factor of any axis visits every channel, row and column.
            least = math.ceil(size / MAX_ELEMENTS)
            stride = next(each for each in itertools.count(least) if math.gcd(each, size) == 1)
            name, tensor = f"{name}, sampled", tensor.reshape(-1)[::stride]
        if str(tensor.dtype)[6:] not in TYPES:
            tensor = self.torch.view_as_real(tensor) if tensor.is_complex() else tensor
            tensor = tensor.float()
        tensor = tensor.cpu().contiguous()
        if not tensor.data_ptr() or self.arrays >= MAX_ARRAYS:
            return
        data = ctypes.string_at(tensor.data_ptr(), tensor.numel() * tensor.element_size())
        if self.owner != os.getpid():
            self.claim_folder()
        entry = {"dtype": TYPES[str(tensor.dtype)[6:]], "shape": list(tensor.shape)}
        header = json.dumps({self.prefix + name: {**entry, "data_offsets": [0, len(data)]}})
        # A file for each, since a program may end without running its exit handlers.
        with open(f"{self.folder}/{self.arrays:05}.safetensors", "wb") as file:
            file.write(len(header).to_bytes(8, "little") + header.encode() + data)
        self.arrays += 1
        self.bytes += len(data)

    def claim_folder(self) -> None:
        """Processes are told apart by their ranks, and then by the order in which they come."""
        self.owner, rank = os.getpid(), os.environ.get("RANK")
        for number in itertools.count(1):
            self.prefix = f"rank {rank}: " * bool(rank) + f"process {number}: " * (number > 1)
            self.folder = f"{os.environ['CUDNN_MATRIX_OUTPUT']}/.layers/{rank}-{number:05}"
            with suppress(FileExistsError):
                os.makedirs(self.folder)
                return


def start(torch: Any) -> None:
    """A program that seeds itself does so later, and so has its way."""
    torch.manual_seed(int(os.environ["CUDNN_MATRIX_SEED"]))
    recorder = Recorder(torch)
    torch.nn.modules.module.register_module_forward_pre_hook(recorder.before)
    torch.nn.modules.module.register_module_forward_hook(recorder.after)


class AfterImport:
    """An import hook that calls a function with a module, once that has been run."""

    def __init__(self) -> None:
        self.waiting = {"torch": start, "numpy.random": self.seed_numpy}
        self.searching: set[str] = set()

    @staticmethod
    def seed_numpy(module: Any) -> None:
        module.seed(int(os.environ["CUDNN_MATRIX_SEED"]))

    def find_spec(self, name: str, *_: Any) -> Any:
        if name not in self.waiting or name in self.searching:
            return None
        self.searching.add(name)
        try:
            spec: Any = importlib.util.find_spec(name)
        finally:
            self.searching.remove(name)
        if spec and spec.loader:
            execute = spec.loader.exec_module

            def execute_and_call(module: Any) -> None:
                execute(module)
                if call := self.waiting.pop(module.__name__, None):
                    call(module)

            spec.loader.exec_module = execute_and_call
        return spec


def run_hidden_namesake() -> None:
    rest = [each for each in sys.path if each != os.path.dirname(__file__)]
    spec = importlib.machinery.PathFinder.find_spec(__name__, rest)
    if spec and spec.loader:
        spec.loader.exec_module(importlib.util.module_from_spec(spec))


if "CUDNN_MATRIX_SEED" in os.environ and "CUDNN_MATRIX_OUTPUT" in os.environ:
    random.seed(int(os.environ["CUDNN_MATRIX_SEED"]))
    sys.meta_path.insert(0, AfterImport())
run_hidden_namesake()
