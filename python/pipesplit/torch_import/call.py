"""What a rule is given, and the table that rules enter themselves in."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, TypeVar

import torch

from .._library import checksum
from .graph import Graph, Names, Shape, Value

_DTYPES = {
    torch.bool: "bool",
    torch.uint8: "u8",
    torch.int8: "i8",
    torch.int32: "i32",
    torch.int64: "i64",
    torch.float32: "f32",
}


class Unsupported(Exception):
    """Raised by a rule for a form of its op that it cannot give. The message completes "<op> ..."."""


def require(holds: object, otherwise: str) -> None:
    if not holds:
        raise Unsupported(otherwise)


def dtype_name(dtype: torch.dtype) -> str:
    require(dtype in _DTYPES, f"on {dtype}")
    return _DTYPES[dtype]


class Constants:
    """Folded tensors. One that is not a single number becomes a parameter that is not trained."""

    def __init__(self, graph: Graph, names: Names) -> None:
        self._graph, self._names = graph, names
        self._by_content: dict[object, Value] = {}
        self.tensors: dict[Value, torch.Tensor] = {}

    def value_of(self, tensor: torch.Tensor) -> Value:
        dtype, small = dtype_name(tensor.dtype), tensor
        if not tensor.numel():
            return self._graph.constant(0, dtype, tuple(tensor.shape))
        for axis in range(tensor.dim()):
            first = small.narrow(axis, 0, 1)
            small = first if torch.equal(small, first.expand_as(small)) else small
        if small.numel() == 1:
            return self._graph.broadcast(self._graph.constant(small.item(), dtype), tensor.shape)
        small = small.cpu().clone(memory_format=torch.contiguous_format)
        digest = checksum(small)
        key = (dtype, small.shape, digest)
        if key not in self._by_content:
            name = self._names.claim("folded")
            self._by_content[key] = self._graph.named(
                "param", name, dtype, tuple(small.shape), trainable=False, checksum=digest
            )
            self.tensors[self._by_content[key]] = small
        return self._graph.broadcast(self._by_content[key], tensor.shape)


@dataclass
class Call:
    """One ATen op. An argument of its rule is a Value, or a torch.Tensor where it is constant."""

    graph: Graph
    constants: Constants
    name: str  # with no overload, and no trailing underscore
    example: Any  # its result, without the data

    @property
    def shape(self) -> Shape:
        return tuple(self.example.shape)

    @property
    def dtype(self) -> str:
        return dtype_name(self.example.dtype)

    def value(self, x: Any, dtype: str | None = None) -> Value:
        """An argument or a Python number as a Value, of element type `dtype` if that is given."""
        if isinstance(x, Value):
            return self.graph.cast(x, dtype or x.dtype)
        if not isinstance(x, torch.Tensor):
            return self.graph.constant(x, dtype or self.dtype)
        return self.constants.value_of(x.to(torch_dtype(dtype)) if dtype else x)


def torch_dtype(name: str) -> torch.dtype:
    return next(dtype for dtype, known in _DTYPES.items() if known == name)


Rule = Callable[..., Any]
RULES: dict[str, Rule] = {}
_Function = TypeVar("_Function", bound=Rule)


def rule(names: str) -> Callable[[_Function], _Function]:
    """Enters a function for these ATen ops. It takes the Call, then all the op's arguments in order."""

    def enter(function: _Function) -> _Function:
        RULES.update(dict.fromkeys(names.split(), function))
        return function

    return enter
