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
_ADDED_AT_ONCE = 1 << 17  # elements; on a CPU, torch first widens all that it is given
#: Their results are tensors of their own, which a sum may start in.
MAKERS = (aten.mm.default, aten._to_copy.default, aten.embedding_dense_backward.default)


def steady_nodes(trace: Trace) -> set[Node]:
    """Those with one value for all of a step's micro-batches, such as a weight's cast."""
    steady = trace.stored.keys() - trace.writes - trace.moved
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
    """Adds an op's result to a parameter's gradient, if it can do so with no tensor of that size between."""
    if target is aten.mm.default:
        total.addmm_(*args)
    elif (
        target is aten._to_copy.default
        and args[0].dim()
        and args[0].element_size() < total.element_size()
        and args[0].device == total.device
    ):
        rows = max(1, _ADDED_AT_ONCE * len(total) // max(1, total.numel())) if total.is_cpu else len(total)
        for part, narrow in zip(total.split(rows), args[0].split(rows), strict=True):
            part += narrow
    elif (
        target is aten.embedding_dense_backward.default and not args[4] and total.is_cpu
    ):  # a GPU has no fixed order
        gradient, ids, _, padding, _ = args
        ids, gradient = ids.flatten(), gradient.reshape(-1, total.shape[1])
        total.index_add_(0, ids, gradient.masked_fill((ids == padding)[:, None], 0))
    else:
        return False
    return True
