"""A program under construction. Its constructors fold what torch spells in several steps into one op."""

import copy
import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

Shape = tuple[int, ...]


@dataclass(eq=False)
class Op:
    name: str
    args: tuple["Value", ...]
    attrs: dict[str, Any]
    scope: str  # the module that it was made for
    results: list["Value"] = field(default_factory=list)


@dataclass(eq=False)
class Value:
    op: Op
    dtype: str
    shape: Shape
    name: str | None = None  # chosen when it is printed, unless it has one outside the program

    def made_by(self, name: str) -> bool:
        return self.op.name == name

    @property
    def source(self) -> "Value":
        return self.op.args[0]

    @property
    def number(self) -> float | None:
        """What a constant is filled with."""
        if self.made_by("broadcast"):
            return self.source.number
        return self.op.attrs["value"] if self.made_by("constant") else None


def joined_shape(*shapes: Shape) -> Shape:
    rank = max(map(len, shapes))
    padded = [(1,) * (rank - len(shape)) + shape for shape in shapes]
    return tuple(next((size for size in sizes if size != 1), 1) for sizes in zip(*padded, strict=True))


class Graph:
    def __init__(self) -> None:
        self.ops: list[Op] = []
        self.scope = ""
        self._known: dict[object, Op] = {}

    def add_op(
        self, name: str, args: Sequence[Value], types: Sequence[tuple[str, Shape]], **attrs: Any
    ) -> Op:
        op = Op(name, tuple(args), attrs, self.scope)
        op.results = [Value(op, dtype, tuple(shape)) for dtype, shape in types]
        self.ops.append(op)
        return op

    def named(self, op: str, name: str, dtype: str, shape: Shape, **attrs: Any) -> Value:
        value = self.add_op(op, (), [(dtype, shape)], **attrs).results[0]
        value.name = name
        return value

    def pure(
        self,
        name: str,
        *args: Value,
        shape: Sequence[int] | None = None,
        dtype: str | None = None,
        **attrs: Any,
    ) -> Value:
        """The result of an op, which is made only once. Its type is by default that of the first argument."""
        result = (dtype or args[0].dtype, args[0].shape if shape is None else tuple(shape))
        key = (name, args, result, repr(attrs))
        if key not in self._known:
            self._known[key] = self.add_op(name, args, [result], **attrs)
        return self._known[key].results[0]

    def constant(self, number: float, dtype: str = "f32", shape: Shape = ()) -> Value:
        filling = float(number) if dtype == "f32" else int(bool(number) if dtype == "bool" else number)
        return self.pure("constant", dtype=dtype, shape=shape, value=filling)

    def cast(self, x: Value, dtype: str) -> Value:
        return x if x.dtype == dtype else self.pure("cast", x, dtype=dtype, to=dtype)

    def scale(self, x: Value, by: float) -> Value:
        return x if by == 1 else self.pure("scale", x, by=float(by))

    def broadcast(self, x: Value, shape: Sequence[int]) -> Value:
        if math.prod(shape) == math.prod(x.shape):
            return self.reshape(x, shape)
        return self.pure("broadcast", narrowest(x), shape=shape)

    def combine(self, name: str, a: Value, b: Value, dtype: str | None = None, **attrs: Any) -> Value:
        """An op that broadcasts its two arguments. It works before they are repeated, rather than after."""
        shape = joined_shape(a.shape, b.shape)
        a, b = narrowest(a), narrowest(b)
        made = self.pure(name, a, b, shape=joined_shape(a.shape, b.shape), dtype=dtype, **attrs)
        return self.broadcast(made, shape)

    def compare(self, a: Value, relation: str, b: Value) -> Value:
        return self.combine("compare", a, b, "bool", relation=relation)

    def negation(self, x: Value) -> Value:
        return self.compare(x, "eq", self.constant(0, x.dtype))

    def masked_fill(self, x: Value, mask: Value, number: float) -> Value:
        if x.dtype == "f32":
            return self.combine("masked_fill", x, mask, value=float(number))
        return self.where(mask, self.constant(number, x.dtype), x)

    def where(self, mask: Value, a: Value, b: Value) -> Value:
        shape = joined_shape(mask.shape, a.shape, b.shape)
        args = [narrowest(x) for x in (mask, a, b)]
        made = self.pure("where", *args, shape=joined_shape(*(x.shape for x in args)), dtype=a.dtype)
        return self.broadcast(made, shape)

    def reshape(self, x: Value, shape: Sequence[int]) -> Value:
        if x.made_by("reshape"):
            x = x.source
        if x.shape == tuple(shape):
            return x
        op = self.pure("reshape", x, shape=shape)
        op.op.attrs["shape"] = list(shape)
        return op

    def transpose(self, x: Value, perm: Sequence[int]) -> Value:
        perm = [axis % len(perm) for axis in perm]
        if x.made_by("transpose"):
            x, perm = x.source, [x.op.attrs["perm"][axis] for axis in perm]
        shape = [x.shape[axis] for axis in perm]
        moved = [axis for axis in perm if x.shape[axis] != 1]
        return (
            self.reshape(x, shape)
            if moved == sorted(moved)
            else self.pure("transpose", x, shape=shape, perm=perm)
        )

    def swap(self, x: Value, first: int, second: int) -> Value:
        perm = list(range(len(x.shape)))
        perm[first], perm[second] = perm[second], perm[first]
        return self.transpose(x, perm)

    def slice(self, x: Value, axis: int, start: int, end: int) -> Value:
        axis %= len(x.shape)
        shape = (*x.shape[:axis], max(end - start, 0), *x.shape[axis + 1 :])
        if not shape[axis]:
            return self.constant(0, x.dtype, shape)
        return x if shape == x.shape else self.pure("slice", x, shape=shape, axis=axis, start=start, end=end)

    def concat(self, parts: Sequence[Value], axis: int) -> Value:
        parts = [part for part in parts if math.prod(part.shape)] or parts[:1]
        if len(parts) == 1:
            return parts[0]
        shape = list(parts[0].shape)
        shape[axis] = sum(part.shape[axis] for part in parts)
        return self.pure("concat", *parts, shape=shape, axis=axis % len(shape))

    def reduce(self, name: str, x: Value, axes: Sequence[int]) -> Value:
        """`sum` or `mean`, keeping each of the axes with size 1."""
        if not x.shape:
            return x
        axes = sorted(axis % len(x.shape) for axis in axes)
        shape = [1 if axis in axes else size for axis, size in enumerate(x.shape)]
        return self.pure(
            name, x, shape=shape, dtype="f32" if x.dtype == "f32" else "i64", axes=axes, keep=True
        )

    def matmul(self, a: Value, b: Value, shape: Sequence[int]) -> Value:
        attrs = {}
        if _is_transposed_matrix(a):
            a, attrs["transpose_a"] = a.source, True
        if _is_transposed_matrix(b):
            b, attrs["transpose_b"] = b.source, True
        return self.pure("matmul", a, b, shape=shape, dtype=None, **attrs)

    def dropout(self, x: Value, p: float) -> Value:
        return self.add_op("dropout", [x], [(x.dtype, x.shape)], p=float(p)).results[0] if p else x

    def needed_by(self, last: Op) -> list[Op]:
        needed = {last}
        for op in reversed(self.ops):
            if op in needed:
                needed.update(arg.op for arg in op.args)
        return [op for op in self.ops if op in needed]


def narrowest(x: Value) -> Value:
    return x.source if x.made_by("broadcast") else x


def _is_transposed_matrix(x: Value) -> bool:
    rank = len(x.shape)
    return x.made_by("transpose") and x.op.attrs["perm"] == [*range(rank - 2), rank - 1, rank - 2]


def _spell(attr: Any) -> str:
    if isinstance(attr, bool):
        return str(attr).lower()
    if isinstance(attr, str):
        return '"' + attr.replace("\\", "\\\\").replace('"', '\\"').replace("\n", "\\n") + '"'
    return repr(attr)


class Names:
    """Hands out names that the program text allows, each once."""

    def __init__(self) -> None:
        self._counts: dict[str, int] = {}

    def claim(self, wanted: str) -> str:
        stem = "".join(c if c.isascii() and c.isalnum() or c == "." else "_" for c in wanted)
        name = stem
        while name in self._counts:
            self._counts[stem] += 1
            name = f"{stem}_{self._counts[stem]}"
        self._counts[name] = 0
        return name


def text_of(ops: Sequence[Op], taken: Names, stages: Mapping[Op, int]) -> str:
    names, lines = copy.deepcopy(taken), []
    spelled: dict[Value, str] = {}
    for op in ops:
        for value in op.results:
            spelled[value] = "%" + (value.name or names.claim(f"{op.scope}.{op.name}".lstrip(".")))
        line = ", ".join(spelled[value] for value in op.results) + " = " if op.results else ""
        line += op.name + ("(" + ", ".join(spelled[arg] for arg in op.args) + ")" if op.args else "")
        attrs = op.attrs | ({"stage": stages[op]} if op in stages else {})
        line += (
            " {" + ", ".join(f"{key} = {_spell(attr)}" for key, attr in attrs.items()) + "}" if attrs else ""
        )
        types = ", ".join(f"{value.dtype}{list(value.shape)}" for value in op.results)
        lines.append(line + (f" : {types}\n" if types else "\n"))
    return "".join(lines)
