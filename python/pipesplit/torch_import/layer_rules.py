"""Rules for layers and losses."""

import math
from typing import Any

import torch

from .attention_rules import spelled_attention
from .call import Call, require, rule
from .graph import Value
from .tensor_rules import take_rows

_MEAN, _SUM = 1, 2  # torch's numbers for a loss's reduction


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


@rule("cross_entropy_loss")
def _cross_entropy(
    call: Call, logits: Any, labels: Any, weight: Any, reduction: int, ignore_index: int, smoothing: float
) -> Value:
    graph, logits, labels = call.graph, call.value(logits), call.value(labels)
    require(
        weight is None and not smoothing and labels.dtype != "f32", "with weights, smoothing or soft labels"
    )
    require(reduction in (_MEAN, _SUM), "with reduction='none'")
    if len(logits.shape) > 2:
        logits = graph.transpose(logits, [0, *range(2, len(logits.shape)), 1])
    elif logits.made_by("reshape") and logits.source.shape[-1:] == logits.shape[-1:]:
        logits = logits.source  # which saves a copy of the largest tensor of a language model
    args = [logits, graph.reshape(labels, logits.shape[:-1])]
    total, count = graph.add_op("cross_entropy", args, [("f32", ())] * 2, ignore_index=ignore_index).results
    return total if reduction == _SUM else graph.combine("div", total, count)


@rule("mse_loss")
def _squared_error(call: Call, x: Any, target: Any, reduction: int) -> Value:
    graph = call.graph
    error = graph.combine("sub", call.value(x, "f32"), call.value(target, "f32"))
    squares = graph.combine("mul", error, error)
    if reduction in (_MEAN, _SUM):
        squares = graph.reduce("mean" if reduction == _MEAN else "sum", squares, range(len(squares.shape)))
    return graph.reshape(squares, call.shape)
