"""Rules for layers."""

import math
from typing import Any

import torch

from .attention_rules import spelled_attention
from .call import Call, require, rule
from .graph import Value
from .index_rules import take_rows


def _floats(call: Call, *args: Any) -> list[Value]:
    require(call.dtype == "f32", "on integers")
    return [call.value(x) for x in args if x is not None]


@rule("linear")
def _linear(call: Call, x: Any, weight: Any, bias: Any) -> Value:
    require(len(weight.shape) == 2, "with a weight that is not a matrix")
    return call.graph.pure("linear", *_floats(call, x, weight, bias), shape=call.shape)


@rule("matmul mm bmm")
def _matmul(call: Call, *factors: Any) -> Value:
    a, b = _floats(call, *factors)
    return spelled_attention(call, a, b) or call.graph.matmul(a, b, call.shape)


@rule("addmm baddbmm")
def _add_product(call: Call, bias: Any, a: Any, b: Any, beta: float, alpha: float) -> Value:
    graph, (a, b) = call.graph, _floats(call, a, b)
    # Hugging Face's Conv1D flattens the batch first; our matmul needs no such copy.
    rows = a.source if a.made_by("reshape") and len(a.shape) == 2 and len(bias.shape) <= 1 else a
    rows = rows if rows.shape[-1:] == a.shape[-1:] and len(rows.shape) > 1 else a
    y = graph.scale(graph.matmul(rows, b, (*rows.shape[:-1], b.shape[-1])), alpha)
    return graph.reshape(
        graph.combine("add", y, graph.scale(call.value(bias), beta)) if beta else y, call.shape
    )


@rule("embedding")
def _embedding(call: Call, table: Any, ids: Any, padding: int, by_frequency: bool, _sparse: bool) -> Value:
    require(not by_frequency, "with scale_grad_by_freq")
    graph, rows = call.graph, take_rows(call, call.value(table), ids)
    if padding < 0:
        return rows
    ids = graph.reshape(call.value(ids), (*ids.shape, 1))
    is_padding = graph.compare(ids, "eq", call.value(padding, ids.dtype))
    return graph.where(is_padding, graph.pure("stop_gradient", rows), rows)  # that row is never trained


@rule("gelu")
def _gelu(call: Call, x: Value, approximate: str) -> Value:
    return call.graph.pure("gelu", x, approximate=approximate)


@rule("leaky_relu")
def _leaky_relu(call: Call, x: Value, slope: float) -> Value:
    return call.graph.where(call.graph.compare(x, "gt", call.value(0)), x, call.graph.scale(x, slope))


@rule("softmax _softmax")
def _softmax(call: Call, x: Value, axis: int, _dtype: object) -> Value:
    return call.graph.pure("softmax", call.value(x, call.dtype), axis=axis)


@rule("dropout")
def _dropout(call: Call, x: Any, p: float, training: bool) -> Any:
    return call.graph.dropout(call.value(x), p) if training and p else x


def _norm(call: Call, x: Any, sizes: list[int], eps: float, *affine: tuple[Any, float]) -> Value:
    graph, width = call.graph, math.prod(sizes)
    rows = graph.reshape(call.value(x), (*call.shape[: -len(sizes)], width))
    args = [
        graph.constant(default, "f32", (width,))
        if given is None
        else graph.reshape(call.value(given), (width,))
        for given, default in affine
    ]
    return graph.reshape(graph.pure(call.name, rows, *args, eps=eps), call.shape)


@rule("layer_norm")
def _layer_norm(call: Call, x: Any, sizes: list[int], weight: Any, bias: Any, eps: float, *_: Any) -> Value:
    return _norm(call, x, sizes, eps, (weight, 1), (bias, 0))


@rule("rms_norm")
def _rms_norm(call: Call, x: Any, sizes: list[int], weight: Any, eps: float | None) -> Value:
    return _norm(call, x, sizes, torch.finfo(torch.float32).eps if eps is None else eps, (weight, 1))


@rule("transformers.grouped_mm_fallback _grouped_mm")
def _grouped_product(call: Call, rows: Value, weights: Value, ends: Any, bias: Any = None, *_: Any) -> Value:
    """The groups' sizes are not known before the run, so every row meets every group's weight."""
    require(len(rows.shape) == 2 and len(weights.shape) == 3 and bias is None, "other than of rows in groups")
    graph, groups = call.graph, weights.shape[0]
    ends = graph.reshape(call.value(ends, "i64"), (groups, 1, 1))
    starts = graph.concat([graph.constant(0, "i64", (1, 1, 1)), graph.slice(ends, 0, 0, groups - 1)], 0)
    row = call.value(torch.arange(rows.shape[0])[:, None])
    is_own = graph.combine("mul", graph.compare(row, "ge", starts), graph.compare(row, "lt", ends))
    products = graph.matmul(rows, weights, (groups, *call.shape))
    return graph.reshape(
        graph.reduce("sum", graph.where(is_own, products, graph.constant(0)), [0]), call.shape
    )
