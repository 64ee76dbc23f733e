"""Attention as one op, with the grouped heads and rotary embeddings that models spell out before it."""

import math
from typing import Any

import torch

from .call import Call, require, rule
from .graph import Graph, Value, joined_shape, narrowest
from .masks import mask_terms


def _is_trained(graph: Graph, x: Value) -> bool:
    return any(op.name == "param" and op.attrs.get("trainable", True) for op in graph.needed_by(x.op))


def _slice_of(x: Value, start: int, end: int) -> Value | None:
    return x.source if x.made_by("slice") and x.op.attrs == {"axis": 3, "start": start, "end": end} else None


def _turned(y: Value) -> Value | None:
    """x, if y is its second half negated and then its first."""
    if not y.made_by("concat") or len(y.op.args) != 2 or y.op.attrs["axis"] != 3:
        return None
    (negated, low), width = y.op.args, y.shape[3]
    x = _slice_of(low, 0, width // 2)
    is_negated = negated.made_by("scale") and negated.op.attrs["by"] == -1
    return (
        x
        if x and x.shape == y.shape and is_negated and _slice_of(negated.source, width // 2, width) is x
        else None
    )


def _rotation(graph: Graph, y: Value) -> tuple[Value, Value, Value] | None:
    """x, cos and sin, if y is a rotary embedding of all or the first part of each of x's heads."""
    if y.made_by("concat") and len(y.op.args) == 2 and y.op.attrs["axis"] == 3:
        found, turned = _rotation(graph, y.op.args[0]), y.op.args[0].shape[3]
        x = _slice_of(y.op.args[1], turned, y.shape[3])
        if found and x and x.shape == y.shape and _slice_of(found[0], 0, turned) is x:
            return x, found[1], found[2]
    if not y.made_by("add") or y.shape[3] % 2 or not all(term.made_by("mul") for term in y.op.args):
        return None
    (x, cos), (turned_x, sin) = (term.op.args for term in y.op.args)
    fits = (
        x.shape == y.shape
        and cos.shape == sin.shape
        and cos.shape[-2:] == y.shape[2:]
        and cos.shape[-3:-2] in ((), (1,))
    )
    is_rotary = (
        fits and _turned(turned_x) is x and not _is_trained(graph, cos) and not _is_trained(graph, sin)
    )
    return (x, cos, sin) if is_rotary else None


def _side_by_side(graph: Graph, x: Value) -> Value:
    """From [batch, heads, time, depth] to [batch, time, width]."""
    batch, heads, time, depth = x.shape
    if found := _rotation(graph, x):
        return graph.pure(
            "rotary", _side_by_side(graph, found[0]), *found[1:], shape=None, dtype=None, heads=heads
        )
    return graph.reshape(graph.swap(x, 1, 2), (batch, time, heads * depth))


def _unrepeated(graph: Graph, x: Value) -> Value:
    """Without the copies of each head that serve a group of queries' heads."""
    batch, _, time, depth = x.shape
    if x.made_by("broadcast") and x.source.shape == (batch, 1, time, depth):
        return x.source
    if not x.made_by("reshape") or not x.source.made_by("broadcast") or len(x.source.shape) != 5:
        return x
    groups = x.source.shape[1]
    is_repeat = x.source.source.shape == (batch, groups, 1, time, depth) and x.source.shape[
        ::3
    ] + x.source.shape[4:] == (batch, time, depth)
    return graph.reshape(x.source.source, (batch, groups, time, depth)) if is_repeat else x


def _widened(graph: Graph, x: Value, depth: int) -> Value:
    return graph.concat([x, graph.constant(0, x.dtype, (*x.shape[:3], depth - x.shape[3]))], 3)


def _attention(call: Call, q: Value, k: Value, v: Value, mask: Any, **attrs: Any) -> Value:
    """All three are [batch, heads, time, depth]."""
    graph, (batch, heads, time, _), depth = call.graph, q.shape, max(q.shape[3], v.shape[3])
    extras, hiding = mask_terms(call, mask, (batch, heads, time, k.shape[2]))
    fewer = _unrepeated(graph, k), _unrepeated(graph, v)
    k, v = fewer if fewer[0].shape[1] == fewer[1].shape[1] else (k, v)
    if math.isclose(attrs["scale"], depth**-0.5, rel_tol=1e-9):
        del attrs["scale"]
    attrs = {key: x for key, x in (attrs | hiding).items() if x or key == "scale"}
    args = [_side_by_side(graph, _widened(graph, x, depth)) for x in (q, k, v)]
    y = graph.add_op("attention", args + extras, [("f32", args[0].shape)], heads=heads, **attrs).results[0]
    return graph.slice(graph.swap(graph.reshape(y, (batch, time, heads, depth)), 1, 2), 3, 0, v.shape[3])


def _with_one_batch_axis(graph: Graph, x: Value, batch: tuple[int, ...], heads: int) -> Value:
    return graph.reshape(
        graph.broadcast(x, (*batch, heads, *x.shape[-2:])), (math.prod(batch), heads, *x.shape[-2:])
    )


@rule("scaled_dot_product_attention")
def _fused(
    call: Call, q: Any, k: Any, v: Any, mask: Any, p: float, causal: bool, scale: float | None, grouped: bool
) -> Value:
    require(call.dtype == "f32", "on integers")
    graph, (q, k, v) = call.graph, (call.value(x) for x in (q, k, v))
    batch, heads = call.shape[:-3], math.prod(call.shape[-3:-2])
    key_heads = math.prod(joined_shape(k.shape[-3:-2], v.shape[-3:-2], (1,)))
    require(not grouped or k.shape[-3] == v.shape[-3], "with keys and values in unlike groups")
    q = _with_one_batch_axis(graph, q, batch, heads)
    k, v = (_with_one_batch_axis(graph, x, batch, key_heads) for x in (k, v))
    if causal:
        mask = torch.ones(q.shape[2], k.shape[2], dtype=torch.bool).tril()
    elif mask is not None and len(batch) > 1:
        mask = _with_one_batch_axis(graph, call.value(mask), batch, heads)
    y = _attention(
        call, q, k, v, mask, scale=q.shape[3] ** -0.5 if scale is None else float(scale), dropout=float(p)
    )
    return graph.reshape(y, call.shape)


def _unscaled(x: Value) -> tuple[Value, float]:
    """Without the numbers that multiply or divide it, and their product."""
    if x.made_by("scale") or x.made_by("div") and x.op.args[1].number and x.source.shape == x.shape:
        inner, factor = _unscaled(x.source)
        return inner, factor * (x.op.attrs["by"] if x.made_by("scale") else 1 / (x.op.args[1].number or 1))
    return x, 1.0


def spelled_attention(call: Call, weights: Value, v: Value) -> Value | None:
    """The product, if it is softmax(cap(q k) + bias) v, with any dropout between."""
    dropout = weights.op.attrs["p"] if weights.made_by("dropout") else 0.0
    weights = weights.source if dropout else weights
    if not weights.made_by("softmax") or len(weights.shape) != 4 or weights.op.attrs["axis"] % 4 != 3:
        return None
    scores, bias = weights.source, None
    while scores.made_by("add") and scores.source.shape == weights.shape:
        scores, added = scores.op.args
        bias = call.graph.combine("add", added, bias) if bias else added
    (scores, scale), cap = _unscaled(scores), 0.0
    if scores.made_by("tanh") and scale > 0:
        cap, (scores, scale) = scale, _unscaled(scores.source)
        scale *= cap
    if not scores.made_by("matmul") or scores.op.attrs != {"transpose_b": True} or not math.isfinite(scale):
        return None
    q, k = scores.op.args
    if not all(
        len(x.shape) == 4 and x.shape[:2] == weights.shape[:2] and math.prod(x.shape) for x in (q, k, v)
    ):
        return None
    return _attention(call, q, k, v, bias and narrowest(bias), scale=scale, soft_cap=cap, dropout=dropout)
