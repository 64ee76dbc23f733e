"""Rules for the ops that move, combine or reduce elements."""

import itertools
import math
from typing import Any

import torch

from .call import Call, dtype_name, require, rule, torch_dtype
from .graph import Graph, Value
from .patterns import recognise


@rule(
    "view _unsafe_view reshape view_as reshape_as flatten unflatten squeeze unsqueeze alias clone contiguous"
)
def _reshape(call: Call, x: Any, *_: Any) -> Value:
    require(call.value(x).dtype == call.dtype, "to another element type")
    return call.graph.reshape(call.value(x), call.shape)


@rule("to _to_copy type_as")
def _convert(call: Call, x: Any, *_: Any) -> Value:
    return call.value(x, call.dtype)


@rule("detach")
def _detach(call: Call, x: Value) -> Value:
    return call.graph.pure("stop_gradient", x)


@rule("expand expand_as broadcast_to")
def _expand(call: Call, x: Any, *_: Any) -> Value:
    return call.graph.broadcast(call.value(x), call.shape)


@rule("broadcast_tensors")
def _broadcast_tensors(call: Call, tensors: list[Any]) -> list[Value]:
    return [call.graph.broadcast(call.value(x), call.example[0].shape) for x in tensors]


@rule("repeat")
def _repeat(call: Call, x: Value, repeats: list[int]) -> Value:
    sizes = (1,) * (len(repeats) - len(x.shape)) + x.shape
    spread = call.graph.reshape(x, [n for size in sizes for n in (1, size)])
    repeated = call.graph.broadcast(spread, [n for pair in zip(repeats, sizes, strict=True) for n in pair])
    return call.graph.reshape(repeated, call.shape)


@rule("zeros_like new_zeros new_empty empty_like zero ones_like new_ones full_like new_full")
def _filled(call: Call, _x: Value, *args: Any) -> torch.Tensor:
    number = args[call.name == "new_full"] if "full" in call.name else "ones" in call.name
    return torch.full(call.shape, number, dtype=call.example.dtype)


@rule("copy fill")
def _overwrite(call: Call, _x: Any, new: Any, *_: Any) -> Value:
    return call.graph.broadcast(call.value(new, call.dtype), call.shape)


@rule("permute")
def _permute(call: Call, x: Value, axes: list[int]) -> Value:
    return call.graph.transpose(x, axes)


@rule("transpose swapaxes mT")
def _transpose(call: Call, x: Value, first: int = -2, second: int = -1) -> Value:
    return call.graph.swap(x, first, second) if x.shape else x


@rule("t numpy_T")
def _reverse_axes(call: Call, x: Value) -> Value:
    return call.graph.transpose(x, range(len(x.shape))[::-1])


@rule("slice")
def _slice(call: Call, x: Value, axis: int, start: int | None, end: int | None, step: int) -> Value:
    graph, axis = call.graph, axis % len(x.shape)
    first, last, _ = slice(start, end).indices(x.shape[axis])
    x = graph.slice(x, axis, first, last)
    if step == 1:
        return x
    before, count, after = x.shape[:axis], call.shape[axis], x.shape[axis + 1 :]
    filling = graph.constant(0, x.dtype, (*before, count * step - x.shape[axis], *after))
    groups = graph.reshape(graph.concat([x, filling], axis), (*before, count, step, *after))
    return graph.reshape(graph.slice(groups, axis + 1, 0, 1), call.shape)


@rule("narrow select")
def _select(call: Call, x: Value, axis: int, start: int, length: int = 1) -> Value:
    start += x.shape[axis] if start < 0 else 0
    return call.graph.reshape(call.graph.slice(x, axis, start, start + length), call.shape)


@rule("split split_with_sizes chunk unbind")
def _split(call: Call, x: Value, *args: Any) -> list[Value]:
    axis = args[-1]
    ends = list(
        itertools.accumulate(1 if call.name == "unbind" else part.shape[axis] for part in call.example)
    )
    return [
        call.graph.reshape(call.graph.slice(x, axis, start, end), part.shape)
        for start, end, part in zip([0, *ends], ends, call.example, strict=False)
    ]


@rule("cat concat stack")
def _concat(call: Call, tensors: list[Any], axis: int) -> Value:
    parts = [call.value(x, call.dtype) for x in tensors]
    if call.name == "stack":
        shape = list(call.shape)
        shape[axis] = 1
        parts = [call.graph.reshape(part, shape) for part in parts]
    return call.graph.concat(parts, axis)


@rule("constant_pad_nd")
def _pad_with(call: Call, x: Value, widths: list[int], number: float) -> Value:
    return _pad(call, x, widths, "constant", number)


@rule("pad")
def _pad(call: Call, x: Value, widths: list[int], mode: str, number: float | None) -> Value:
    require(mode == "constant", f"with mode {mode!r}")
    for axis, before, after in zip(itertools.count(-1, -1), widths[::2], widths[1::2]):
        x = call.graph.slice(x, axis, max(-before, 0), x.shape[axis] + min(after, 0))
        shapes = [(*x.shape[:axis], max(width, 0), *x.shape[axis:][1:]) for width in (before, after)]
        left, right = (call.graph.constant(number or 0, x.dtype, shape) for shape in shapes)
        x = call.graph.concat([left, x, right], axis)
    return x


def _product(call: Call, a: Value, b: Value) -> Value:
    for x, factor in ((a, b), (b, a)):
        if x.dtype == "f32" and factor.number is not None and math.isfinite(factor.number):
            return call.graph.scale(x, factor.number)
    return call.graph.combine("mul", a, b)


@rule("add sub rsub")
def _add(call: Call, a: Any, b: Any, alpha: float) -> Value:
    a, b = (call.value(x, call.dtype) for x in ((b, a) if call.name == "rsub" else (a, b)))
    if alpha != 1:
        b = call.graph.broadcast(_product(call, b, call.value(alpha)), b.shape)
    return call.graph.combine("add" if call.name == "add" else "sub", a, b)


@rule("mul neg")
def _multiply(call: Call, a: Any, b: Any = -1) -> Value:
    product = _product(call, call.value(a, call.dtype), call.value(b, call.dtype))
    return call.graph.broadcast(recognise(call.graph, product), call.shape)


def _floor_quotient(graph: Graph, a: Value, b: Value) -> Value:
    """Of i64, for b above 0. Each round of division in f32 gets over twenty more bits right."""
    quotient, rest = graph.constant(0, "i64"), a
    for _ in range(3):
        more = graph.cast(graph.combine("div", graph.cast(rest, "f32"), graph.cast(b, "f32")), "i64")
        quotient = graph.combine("add", quotient, more)
        rest = graph.combine("sub", rest, graph.combine("mul", more, b))
    return graph.combine(
        "sub", quotient, graph.cast(graph.compare(rest, "lt", graph.constant(0, "i64")), "i64")
    )


@rule("floor_divide remainder")
def _whole_division(call: Call, a: Any, b: Any) -> Value:
    require(
        call.dtype != "f32" and isinstance(b, int) and 0 < b < 2**24,
        "other than of integers by a positive one",
    )
    graph = call.graph
    a, b = call.value(a, "i64"), call.value(b, "i64")
    quotient = _floor_quotient(graph, a, b)
    return (
        graph.combine("sub", a, graph.combine("mul", quotient, b)) if call.name == "remainder" else quotient
    )


@rule("div true_divide")
def _divide(call: Call, a: Any, b: Any, rounding: str | None = None) -> Value:
    if rounding == "floor":
        return _whole_division(call, a, b)
    require(rounding is None, "with rounding")
    return recognise(call.graph, call.graph.combine("div", call.value(a, "f32"), call.value(b, "f32")))


@rule("pow square sqrt rsqrt reciprocal")
def _power(call: Call, x: Any, exponent: Any = None) -> Value:
    exponent = {"square": 2, "sqrt": 0.5, "rsqrt": -0.5, "reciprocal": -1}.get(call.name, exponent)
    require(isinstance(exponent, int | float), "with a tensor as its exponent")
    require(call.dtype == "f32", "on integers")
    return call.graph.pure("pow", call.value(x, "f32"), exponent=float(exponent))


@rule("relu silu tanh sigmoid exp log erf sin cos")
def _function(call: Call, x: Value) -> Value:
    require(call.dtype == "f32", "on integers")
    return call.graph.pure(call.name, call.value(x, "f32"))


@rule("log1p softplus log_sigmoid")
def _log_of_one_more(call: Call, x: Any, beta: float = 1, linear_above: float = 20) -> Value:
    require(linear_above >= 20, "with a threshold")
    graph, x = call.graph, call.value(x, "f32")
    if call.name == "log1p":
        return _log1p(graph, x)
    return graph.scale(
        softplus(graph, graph.scale(x, -1 if call.name == "log_sigmoid" else beta)),
        -1 if call.name == "log_sigmoid" else 1 / beta,
    )


def _log1p(graph: Graph, x: Value) -> Value:
    """The second term makes up for what rounding 1 + x lost."""
    one_more = graph.combine("add", x, graph.constant(1))
    lost = graph.combine("sub", x, graph.combine("sub", one_more, graph.constant(1)))
    correction = graph.pure("stop_gradient", graph.combine("div", lost, one_more))
    return graph.combine("add", graph.pure("log", one_more), correction)


def softplus(graph: Graph, x: Value) -> Value:
    is_positive = graph.compare(x, "gt", graph.constant(0))
    small = graph.pure("exp", graph.where(is_positive, graph.scale(x, -1), x))
    return graph.combine("add", graph.where(is_positive, x, graph.constant(0)), _log1p(graph, small))


@rule("abs")
def _absolute(call: Call, x: Value) -> Value:
    zero = call.value(0)
    above, below = (call.value(call.graph.compare(x, relation, zero), x.dtype) for relation in ("gt", "lt"))
    return call.graph.combine("mul", x, call.graph.combine("sub", above, below))


def _stand_in(x: Any) -> Any:
    return torch.empty(x.shape, dtype=torch_dtype(x.dtype), device="meta") if isinstance(x, Value) else x


@rule("eq ne lt le gt ge")
def _compare(call: Call, a: Any, b: Any) -> Value:
    common = dtype_name(torch.result_type(_stand_in(a), _stand_in(b)))
    return call.graph.compare(call.value(a, common), call.name, call.value(b, common))


@rule("__and__ __iand__ bitwise_and logical_and __or__ __ior__ bitwise_or logical_or")
def _logical(call: Call, a: Any, b: Any) -> Value:
    require(call.dtype == "bool", "on integers")
    return call.graph.combine(
        "mul" if "and" in call.name else "add", call.value(a, "bool"), call.value(b, "bool")
    )


@rule("bitwise_not logical_not")
def _not(call: Call, x: Value) -> Value:
    require(call.dtype == "bool", "on integers")
    return call.graph.negation(x)


@rule("masked_fill")
def _masked_fill(call: Call, x: Any, mask: Any, filling: Any) -> Value:
    return _choose(call, mask, filling, x)


@rule("where")
def _where(call: Call, mask: Any, *choices: Any) -> Value:
    require(choices, "with one argument")
    return _choose(call, mask, *choices)


def _choose(call: Call, mask: Any, *choices: Any) -> Value:
    graph, mask = call.graph, call.value(mask, "bool")
    a, b = (call.value(x, call.dtype) for x in choices)
    if a.number is not None:
        chosen = graph.masked_fill(b, mask, a.number)
    elif b.number is not None:
        chosen = graph.masked_fill(a, graph.negation(mask), b.number)
    else:
        chosen = graph.where(mask, a, b)
    return graph.broadcast(chosen, call.shape)


@rule("clamp clip clamp_min clamp_max")
def _clamp(call: Call, x: Any, *bounds: Any) -> Value:
    y = call.value(x, call.dtype)
    for key, bound in zip(("max",) if call.name == "clamp_max" else ("min", "max"), bounds, strict=False):
        if isinstance(bound, int | float):
            attrs: dict[str, Any] = {key: bound}
            y = call.graph.pure("clamp", y, **attrs)
        elif bound is not None:
            limit = call.value(bound, call.dtype)
            y = call.graph.where(call.graph.compare(y, "lt" if key == "min" else "gt", limit), limit, y)
    return call.graph.broadcast(y, call.shape)


@rule("maximum minimum")
def extreme(call: Call, a: Any, b: Any) -> Value:
    name = "maximum" if call.name.startswith("max") else "minimum"
    return call.graph.combine(name, call.value(a, call.dtype), call.value(b, call.dtype))


@rule("sum mean any all")
def _reduce(call: Call, x: Value, axes: Any = None, *_: Any) -> Value:
    graph = call.graph
    axes = (
        [axes] if isinstance(axes, int) else axes if isinstance(axes, list) and axes else range(len(x.shape))
    )
    if call.name in ("sum", "mean"):
        reduced = graph.reduce(call.name, graph.cast(x, call.dtype), axes)
    elif call.name == "any":
        reduced = graph.reduce("sum", graph.cast(x, "bool"), axes)
    else:
        reduced = graph.negation(graph.reduce("sum", graph.negation(x), axes))
    return graph.reshape(graph.cast(reduced, call.dtype), call.shape)
