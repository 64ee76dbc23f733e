"""Takes an attention mask apart into what the op has its own terms for, and which needs no square matrix."""

import math
from collections.abc import Iterator
from typing import Any

import torch

from .call import Call
from .graph import Value, narrowest


def _factors(mask: Value) -> Iterator[Value]:
    mask = narrowest(mask)
    if mask.made_by("mul") and mask.dtype == "bool":
        for factor in mask.op.args:
            yield from _factors(factor)
    else:
        yield mask


def _band(seen: torch.Tensor, queries: int, keys: int) -> dict[str, Any] | None:
    """The attributes that hide just what a constant mask does."""
    if seen.all():
        return {}
    seen = seen.cpu().expand(*seen.shape[:-2], queries, keys)
    first = seen[(0,) * (seen.dim() - 2)]
    window, causal = max(int(first[:, 0].sum()), int(first[0].sum())), int(first[0].sum()) == 1
    band = torch.ones(queries, keys, dtype=torch.bool).tril(0 if causal else window - 1).triu(1 - window)
    if not window or not (seen == band).all():
        return None
    return {"causal": causal} | ({} if causal and window == queries else {"window": window})


def _documents(factor: Value, batch: int, time: int) -> Value | None:
    """The numbers, where the factor compares each query's with each key's."""
    if not factor.made_by("compare") or factor.op.attrs["relation"] != "eq":
        return None
    sides = {_in_four_axes(x): x.source if x.made_by("reshape") else x for x in factor.op.args}
    by_query, by_key = sides.get((batch, 1, time, 1)), sides.get((batch, 1, 1, time))
    return by_key if by_key and by_key is by_query and by_key.dtype not in ("f32", "bool") else None


def _in_four_axes(x: Value) -> tuple[int, ...]:
    return (1,) * (4 - len(x.shape)) + x.shape


def _as_seen(mask: torch.Tensor) -> torch.Tensor | None:
    """A bias of 0 and the least float hides keys, unless it would hide all of a query's."""
    if mask.dtype == torch.bool:
        return mask
    seen = mask == 0
    return seen if (seen | (mask <= torch.finfo(mask.dtype).min)).all() and seen.any(-1).all() else None


def mask_terms(call: Call, mask: Any, scores: tuple[int, ...]) -> tuple[list[Value], dict[str, Any]]:
    """The arguments and attributes of `attention`. `scores` is [batch, heads, queries, keys]."""
    graph, (batch, _, queries, keys) = call.graph, scores
    attrs: dict[str, Any] = {}
    padding = documents = rest = None
    for factor in [] if mask is None else [mask] if torch.is_tensor(mask) else _factors(mask):
        constant = factor if torch.is_tensor(factor) else call.constants.tensors.get(factor)
        seen = None if constant is None or attrs else _as_seen(constant)
        if seen is not None and (band := _band(seen, queries, keys)) is not None:
            attrs = band
            continue
        factor = narrowest(call.value(factor))
        if factor.dtype != "bool":
            return [factor], {}
        if _in_four_axes(factor)[1:3] == (1, 1):
            own = graph.broadcast(graph.reshape(factor, _in_four_axes(factor)[::3]), (batch, keys))
            padding = graph.combine("mul", padding, own) if padding else own
        elif not documents and queries == keys and (found := _documents(factor, batch, keys)):
            documents = graph.reshape(found, (batch, keys))
        else:
            rest = graph.combine("mul", rest, factor) if rest else factor
    bias = rest and graph.masked_fill(graph.constant(0), graph.negation(rest), -math.inf)
    return [x for x in (padding, documents, bias) if x], attrs
