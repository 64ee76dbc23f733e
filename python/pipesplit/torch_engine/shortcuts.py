"""Work that a trace has, and that eager torch would do without or that once a step is enough for."""

import functools
from collections.abc import Mapping
from typing import Any

import torch
from torch.fx import Node

from .statistics import MARK, aten
from .tracing import Trace, is_random

#: With the place of `is_causal` among the arguments, which follows dropout's.
_ATTENTIONS = {
    aten._scaled_dot_product_flash_attention_for_cpu.default: 4,
    aten._scaled_dot_product_flash_attention_for_cpu_backward.default: 7,
}


def steady_nodes(trace: Trace) -> set[Node]:
    """Those with one value for all of a step's micro-batches, such as a weight's cast."""
    steady = {
        node for node, name in trace.stored.items() if node not in trace.writes and "running_" not in name
    }
    for node in trace.module.graph.nodes:
        is_pure = node.op == "call_function" and node.target is not MARK and not is_random(node)
        if node.op == "get_attr" or is_pure and steady.issuperset(node.all_input_nodes):
            steady.add(node)
    return steady


@functools.lru_cache(1)
def _causal_mask(size: int, dtype: torch.dtype) -> torch.Tensor:
    return torch.full((size, size), -torch.inf, dtype=dtype).triu(1)


def call(target: Any, args: Any, kwargs: Mapping[str, Any]) -> Any:
    """A model that is traced cannot see that its mask is only causal, which halves attention's work."""
    mask = kwargs.get("attn_mask") if target in _ATTENTIONS else None
    if mask is not None and mask.shape[-2] == mask.shape[-1] > 1:
        causal = _causal_mask(mask.shape[-1], mask.dtype)
        if torch.equal(mask, causal.expand_as(mask)):
            return target(*(*args, 0.0)[: _ATTENTIONS[target]], True, **{**kwargs, "attn_mask": None})
    return target(*args, **kwargs)


def add_in_place(total: torch.Tensor, target: Any, args: Any) -> bool:
    """Adds an embedding's gradient with no table between. On a GPU that would have no fixed order."""
    if target is not aten.embedding_dense_backward.default or args[4] or not total.is_cpu:
        return False
    rows, ids, _, padding, _ = args
    ids, rows = ids.flatten(), rows.reshape(-1, total.shape[1])
    total.index_add_(0, ids, rows.masked_fill((ids == padding)[:, None], 0))
    return True
