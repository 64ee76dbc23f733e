"""Rules for layers and losses."""

import math
from typing import Any

import torch

from .call import Call, require, rule
from .graph import Graph, Value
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
    return call.graph.matmul(a, b, call.shape)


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


def _share_heads(graph: Graph, x: Value, heads: int) -> Value:
    """Grouped-query attention: each key or value head serves a run of query heads."""
    *batch, groups, time, width = x.shape
    spread = graph.reshape(x, (*batch, groups, 1, time, width))
    return graph.reshape(
        graph.broadcast(spread, (*batch, groups, heads // groups, time, width)), (*batch, heads, time, width)
    )


def _simplify_mask(mask: Any, causal: bool, queries: int, keys: int) -> tuple[Any, bool]:
    """Drops a constant mask that hides nothing, or just the future; our causal attention is square."""
    past = torch.ones(queries, keys, dtype=torch.bool).tril()
    if causal:
        mask = past
    if not isinstance(mask, torch.Tensor):
        return mask, False
    seen = mask if mask.dtype == torch.bool else mask == 0
    if mask.dtype != torch.bool and not (seen | (mask <= torch.finfo(mask.dtype).min)).all():
        return mask, False
    if seen.all():
        return None, False
    return (None, True) if queries == keys and (seen.cpu() == past).all() else (mask, False)


def _fused_attention(graph: Graph, q: Value, k: Value, v: Value, scale: float, causal: bool) -> Value:
    batch, heads, time, width = q.shape
    q, k, v = (graph.reshape(graph.swap(x, 1, 2), (batch, x.shape[2], heads * width)) for x in (q, k, v))
    if not math.isclose(scale, width**-0.5, rel_tol=1e-9):
        q = graph.scale(q, scale * width**0.5)
    y = graph.pure("attention", q, k, v, heads=heads, causal=causal)
    return graph.swap(graph.reshape(y, (batch, time, heads, width)), 1, 2)


def _spelled_attention(call: Call, q: Value, k: Value, v: Value, scale: float, mask: Any, p: float) -> Value:
    graph = call.graph
    scores = graph.scale(graph.matmul(q, graph.swap(k, -1, -2), (*call.shape[:-1], k.shape[-2])), scale)
    blind = None
    if mask is not None:
        bias = call.value(mask)
        if bias.dtype == "bool":
            bias = graph.masked_fill(graph.constant(0), graph.negation(bias), -math.inf)
        # In torch, a query that may see no key gives zeros, and not NaN.
        blind = graph.negation(
            graph.reduce("sum", graph.compare(bias, "ne", graph.constant(-math.inf)), [-1])
        )
        scores = graph.combine("add", scores, graph.masked_fill(bias, blind, 0))
    y = graph.matmul(graph.dropout(graph.pure("softmax", scores, axis=-1), p), v, call.shape)
    return y if blind is None else graph.masked_fill(y, blind, 0)


@rule("scaled_dot_product_attention")
def _attention(
    call: Call, q: Any, k: Any, v: Any, mask: Any, p: float, causal: bool, scale: float | None, grouped: bool
) -> Value:
    q, k, v = _floats(call, q, k, v)
    if grouped:
        k, v = (_share_heads(call.graph, x, q.shape[-3]) for x in (k, v))
    scale = q.shape[-1] ** -0.5 if scale is None else scale
    mask, causal = _simplify_mask(mask, causal, q.shape[-2], k.shape[-2])
    if mask is None and not p and len(q.shape) == 4 and q.shape == k.shape == v.shape:
        return _fused_attention(call.graph, q, k, v, scale, causal)
    if causal:
        mask = torch.ones(q.shape[-2], k.shape[-2], dtype=torch.bool).tril()
    return _spelled_attention(call, q, k, v, scale, mask, p)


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
