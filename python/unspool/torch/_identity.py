"""Lets our modules pass for those of `torch.nn` everywhere, and still be traced by the compiler."""

import abc
import functools
import importlib.abc
import importlib.machinery
import importlib.util
import sys
from types import ModuleType
from typing import Any

import torch


class Alias(abc.ABCMeta):
    """The type of a class that equals the one named by its own `_alias_of`, as a key too.

    Quantisation, Opacus and counters of operations look up `type(module)` in a table, so they
    skip a mere subclass in silence. It derives from `ABCMeta` so that an ABC can be mixed in.
    """

    def __eq__(cls, other: object) -> bool:
        return cls is other or other is cls.__dict__.get("_alias_of", cls)

    def __hash__(cls) -> int:
        return type.__hash__(cls.__dict__.get("_alias_of", cls))

    # Those of ABCMeta keep their answers in sets, where an alias would stand for its original.
    __instancecheck__ = type.__instancecheck__
    __subclasscheck__ = type.__subclasscheck__


_BUILDER = "torch._dynamo.variables.builder"


def admit_to_compiler() -> None:
    """Dynamo refuses any instance of `torch.nn.LSTM` and its siblings, unless `allow_rnn` is set.

    Set for good, that would also unroll PyTorch's own modules, step by step and anew for each
    length. So it is set only while Dynamo looks at one of ours. Importing Dynamo takes a second
    or more, which is left to those who use it.
    """
    if _BUILDER in sys.modules:
        _admit(sys.modules[_BUILDER])
    else:
        sys.meta_path.insert(0, _OnImport())


def _admit(builder: ModuleType) -> None:
    original = builder.VariableBuilder.wrap_module

    @functools.wraps(original)
    def wrap_module(self: object, value: object) -> Any:
        if not isinstance(type(value), Alias):
            return original(self, value)
        with torch._dynamo.config.patch(allow_rnn=True):
            return original(self, value)

    builder.VariableBuilder.wrap_module = wrap_module


class _OnImport(importlib.abc.MetaPathFinder):
    def find_spec(self, name: str, *_: Any, **__: Any) -> importlib.machinery.ModuleSpec | None:
        if name != _BUILDER:
            return None
        sys.meta_path.remove(self)
        spec: Any = importlib.util.find_spec(name)
        execute = spec.loader.exec_module

        def exec_module(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == _BUILDER:
                _admit(module)

        spec.loader.exec_module = exec_module
        return spec  # type: ignore[no-any-return]
