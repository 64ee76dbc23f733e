"""Rules for the ops that work along one axis."""

import math
from typing import Any

import torch

from .call import Call, require, rule
from .graph import Graph, Value
from .tensor_rules import extreme


def _resized(x: Value, axis: int, size: int) -> list[int]:
    shape = list(x.shape)
    shape[axis] = size
    return shape


def _top(graph: Graph, x: Value, axis: int, k: int, largest: bool) -> list[Value]:
    require(x.shape, "on a tensor with no axes")
    shape = tuple(_resized(x, axis, k))
    return graph.add_op(
        "topk", [x], [(x.dtype, shape), ("i64", shape)], axis=axis, k=k, largest=largest
    ).results


def _as_one_axis(graph: Graph, x: Value, axes: Any) -> Value:
    """With those axes, or else all, joined as the last."""
    rank = len(x.shape)
    axes = sorted(axis % rank for axis in axes) if axes and rank else list(range(rank))
    kept = [axis for axis in range(rank) if axis not in axes]
    joined = [*(x.shape[axis] for axis in kept), math.prod(x.shape[axis] for axis in axes)]
    return graph.reshape(graph.transpose(x, kept + axes), joined)


@rule("topk")
def _topk(call: Call, x: Value, k: int, axis: int, largest: bool, _sorted: bool) -> list[Value]:
    return _top(call.graph, x, axis, k, largest)


@rule("sort argsort")
def _sort(call: Call, x: Value, *args: Any) -> Any:
    """Equal elements keep their order."""
    axis, descending = args[-2:]
    values, places = _top(call.graph, x, axis, x.shape[axis], descending)
    return places if call.name == "argsort" else [values, places]


@rule("norm linalg_vector_norm")
def _length(call: Call, x: Value, order: float | None = 2, axes: Any = None, *_: Any) -> Value:
    require(order in (2, None), "of another order than 2")
    graph, lines = call.graph, _as_one_axis(call.graph, call.value(x, "f32"), axes)
    squares = graph.reduce("sum", graph.combine("mul", lines, lines), [-1])
    is_zero = graph.compare(squares, "eq", graph.constant(0))  # where torch takes the gradient for 0
    roots = graph.pure("pow", graph.masked_fill(squares, is_zero, 1), exponent=0.5)
    return graph.reshape(graph.masked_fill(roots, is_zero, 0), call.shape)


@rule("argmax argmin")
def _place_of_extreme(call: Call, x: Value, axis: int | None, _keep: bool) -> Value:
    lines = _as_one_axis(call.graph, x, None if axis is None else [axis])
    return call.graph.reshape(_top(call.graph, lines, -1, 1, call.name == "argmax")[1], call.shape)


@rule("amax amin")
def _shared_extreme(call: Call, x: Value, axes: Any = None, *_: Any) -> Value:
    """Equal elements share the gradient."""
    graph, lines = call.graph, _as_one_axis(call.graph, x, axes)
    best = _top(graph, lines, -1, 1, "max" in call.name)[0]
    if x.dtype == "f32":
        best = graph.pure("stop_gradient", best)
        gaps = graph.combine("sub", lines, best)
        is_best = graph.compare(gaps, "eq", graph.constant(0))
        ties = graph.pure("clamp", graph.reduce("sum", graph.cast(is_best, "f32"), [-1]), min=1)
        zero = graph.reduce("sum", graph.where(is_best, gaps, graph.constant(0)), [-1])
        best = graph.combine("add", best, graph.combine("div", zero, ties))
    return graph.reshape(best, call.shape)


@rule("max min")
def _extreme(call: Call, x: Any, other: Any = None, *_: Any) -> Any:
    if other is None:
        return _shared_extreme(call, x)
    if isinstance(other, Value | torch.Tensor):
        return extreme(call, x, other)
    return [
        call.graph.reshape(y, call.example[0].shape)
        for y in _top(call.graph, x, other, 1, call.name == "max")
    ]


@rule("cumsum")
def _cumsum(call: Call, x: Value, axis: int, _dtype: object) -> Value:
    wide = call.value(x, "f32" if call.dtype == "f32" else "i64")
    return call.graph.pure("cumsum", wide, axis=axis) if x.shape else wide


def _logsumexp(graph: Graph, x: Value, axis: int) -> Value:
    return graph.pure("logsumexp", x, shape=_resized(x, axis, 1), axis=axis, keep=True)


@rule("logsumexp")
def _log_of_sum(call: Call, x: Value, axes: list[int], _keep: bool) -> Value:
    lines = _as_one_axis(call.graph, call.value(x, "f32"), axes)
    return call.graph.reshape(_logsumexp(call.graph, lines, -1), call.shape)


@rule("log_softmax _log_softmax")
def _log_softmax(call: Call, x: Value, axis: int, _dtype: object) -> Value:
    x = call.value(x, call.dtype)
    return call.graph.combine("sub", x, _logsumexp(call.graph, x, axis))
