"""An op that has no rule, as torch spells it in simpler ones."""

import functools
from typing import Any

import torch
from torch._decomp import core_aten_decompositions
from torch.fx import GraphModule
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils import _pytree as pytree

from .call import RULES, Unsupported, require, torch_dtype
from .graph import Value

_KEEP_STATISTICS = ("batch_norm", "instance_norm")  # they write to buffers without saying so


@functools.cache
def _table() -> dict[Any, Any]:
    known = core_aten_decompositions().items()
    return {op: spelling for op, spelling in known if op.__name__.split(".")[0] not in RULES}


def decomposed(target: Any, args: Any, kwargs: Any) -> tuple[GraphModule, list[Any]]:
    """The graph, and its inputs."""
    is_pure = not target._schema.is_mutable and torch.Tag.nondeterministic_seeded not in target.tags
    require(is_pure and not any(name in target.__name__ for name in _KEEP_STATISTICS), "")
    leaves, layout = pytree.tree_flatten((args, kwargs))
    places = [i for i, x in enumerate(leaves) if isinstance(x, Value | torch.Tensor)]
    inputs = [leaves[i] for i in places]

    def call(*tensors: torch.Tensor) -> Any:
        given = dict(zip(places, tensors, strict=True))
        own, named = pytree.tree_unflatten([given.get(i, x) for i, x in enumerate(leaves)], layout)
        return target(*own, **named)

    examples = [
        torch.empty(x.shape, dtype=torch_dtype(x.dtype) if isinstance(x, Value) else x.dtype) for x in inputs
    ]
    try:
        module = make_fx(call, _table(), tracing_mode="fake")(*examples)
    except (RuntimeError, NotImplementedError):
        raise Unsupported from None
    require(all(node.target is not target for node in module.graph.nodes), "")
    return module, inputs
