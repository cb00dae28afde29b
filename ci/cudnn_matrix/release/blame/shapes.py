"""Says what work a call does, from the descriptors that native/descriptors.h followed.

The same work gets the same words in every release, and through the graph API or the older one.
"""

import math
import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

Node = dict[str, list[int]]

# The values of cuDNN's enumerations.
_TYPES = {0: "float", 1: "double", 2: "half", 3: "int8", 4: "int32", 9: "bfloat16"}
_TYPES |= {12: "fp8 e4m3", 13: "fp8 e5m2"}
_CELLS = {0: "ReLU RNN", 1: "tanh RNN", 2: "LSTM", 3: "GRU"}
_GRAPH, _TENSOR, _MATMUL = 15, 17, 19
_OPERATIONS = {
    10: "convolution forward",
    11: "convolution backward filter",
    12: "convolution backward data",
    13: "pointwise",
    14: "statistics",
    _MATMUL: "matmul",
    22: "reduction",
    25: "resampling forward",
    26: "resampling backward",
    27: "concatenation",
    29: "normalization forward",
    30: "normalization backward",
    31: "reshape",
    33: "random numbers",
    41: "attention forward",
    43: "attention backward",
}
# The attributes of each convolution that hold x, w and its settings.
_CONVOLUTIONS = {
    10: ("704@", "703@", "702@"),
    11: ("716@", "715@", "714@"),
    12: ("710@", "709@", "708@"),
}
_SETTINGS = {"stride": "103", "padding": "105", "dilation": "102"}
_OPERATIONS_OF_GRAPH, _TYPE, _DIMS, _STRIDES, _IS_VIRTUAL = "801@", "901", "902", "903", "907"
_ENGINE_INDEX = "1301"


class Work(NamedTuple):
    name: str
    shape: str = ""
    algorithm: str = ""
    # The node of its operation graph, which all the plans for it share.
    graph: int | None = None


class Descriptors:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self._nodes = nodes

    def work(self, function: str, index: int) -> Work:
        """With no shape to tell, the work is named after the function."""
        call = self._at(index)
        if "plan@" in call:
            return self._planned(call["plan@"][0]) or Work(function)
        x, w, how = (self._child(call, name) for name in ("x@", "w@", "how@"))
        if "dims" not in x:
            return Work(function)
        if "steps" in call:
            x = x | {"dims": call["steps"] + x["dims"][:2]}
        number = call.get("algorithm") or how.get("algorithm")
        return Work(_words(function), _shape(x, w, how), f"algorithm {number[0]}" if number else "")

    def _at(self, index: int) -> Node:
        return self._nodes[index] if 0 <= index < len(self._nodes) else {}

    def _child(self, node: Node, name: str) -> Node:
        return self._at(node[name][0]) if name in node else {}

    def _below(self, index: int) -> Iterator[tuple[int, Node]]:
        """A node and all that it refers to, the nearest first."""
        queue, seen = [index], {index}
        for each in queue:
            yield each, (node := self._at(each))
            for name in (name for name in node if name.endswith("@")):
                queue += [child for child in node[name] if child not in seen]
                seen.update(node[name])

    def _planned(self, plan: int) -> Work | None:
        algorithm = ""
        for index, node in self._below(plan):
            if _ENGINE_INDEX in node:
                algorithm = algorithm or f"engine {node[_ENGINE_INDEX][0]}"
            if node.get("kind") == [_GRAPH]:
                return Work(*self._graph(index), algorithm, index)
        return None

    def _graph(self, index: int) -> tuple[str, str]:
        operations = [self._at(each) for each in self._at(index).get(_OPERATIONS_OF_GRAPH, [])]
        kinds = [each.get("kind", [-1])[0] for each in operations]
        names = sorted({_OPERATIONS.get(each, f"operation {each}") for each in kinds})
        # Before it had an operation of its own, attention was a graph of several products.
        if (products := kinds.count(_MATMUL)) > 1:
            names = ["attention forward" if products == 2 else "attention backward"]
        name = next((each for each in names if "attention" in each), " + ".join(names))
        for kind, operation in zip(kinds, operations, strict=True):
            if kind in _CONVOLUTIONS:
                x, w, how = (self._child(operation, each) for each in _CONVOLUTIONS[kind])
                settings = {word: how[key] for word, key in _SETTINGS.items() if key in how}
                return name, _shape(_tensor(x), _tensor(w), settings)
        tensors = [
            _tensor(node, "attention" in name)
            for _, node in self._below(index)
            if node.get("kind") == [_TENSOR] and node.get(_IS_VIRTUAL) != [1]
        ]
        tensors.sort(key=lambda each: (-math.prod(each["dims"]), each["dims"], each["type"]))
        # Statistics, scales and seeds come and go with the release.
        large = [each["dims"] for each in tensors if sum(n > 1 for n in each["dims"][-2:])]
        large = [each for each in large if "attention" not in name or each[-1] > 1]
        sizes = list(dict.fromkeys(map(_by, large or [each["dims"] for each in tensors])))
        return name, ", ".join([*sizes[:3], *map(_type, tensors[:1])])


def _tensor(node: Node, rows_last: bool = False) -> Node:
    """A tensor of the graph API, as the older one has it. Attention may give its keys turned."""
    dims, strides = node.get(_DIMS, []), node.get(_STRIDES, [])
    if rows_last and len(strides) > 1 and strides[-2] == 1 != strides[-1]:
        dims = [*dims[:-2], *dims[:-3:-1]]
    return {"dims": dims, "type": node.get(_TYPE, [-1])}


def _shape(x: Node, w: Node, how: Node) -> str:
    parts = [f"{name} {_by(each['dims'])}" for name, each in (("x", x), ("w", w)) if "dims" in each]
    if "cell" in how:
        cell = "bidirectional " * how["bidirectional"][0] + _CELLS.get(how["cell"][0], "RNN")
        parts.append(f"{how['layers'][0]}-layer {cell} of {how['hidden'][0]}")
    for name, plain in (("window", 0), ("stride", 1), ("padding", 0), ("dilation", 1)):
        if any(each != plain for each in how.get(name, [])):
            parts.append(f"{name} {_by(how[name])}")
    return ", ".join([*parts, _type(x)])


def _by(sizes: Sequence[int]) -> str:
    return "x".join(map(str, sizes))


def _type(tensor: Node) -> str:
    return _TYPES.get(tensor["type"][0], f"type {tensor['type'][0]}")


def _words(function: str) -> str:
    """cudnnRNNForwardTrainingEx and cudnnRNNForward are both 'RNN forward'."""
    name = re.sub(r"^cudnn(Find)?|(Algorithm)?(Ex|_v8)?$", "", function)
    name = re.sub(r"(?<=RNNForward)\w+", "", name)
    words = re.findall(r"[A-Z][a-z]+|[A-Z]+(?![a-z])", name)
    return " ".join(each if each.isupper() else each.lower() for each in words)
