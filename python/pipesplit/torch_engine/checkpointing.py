"""torch.utils.checkpoint in a trace: its function is only called, and the plan does the recomputing."""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.fx import Graph, Node
from torch.utils import checkpoint
from torch.utils._pytree import tree_map, tree_map_only

from .statistics import MARK, marks_in

_NOT_REENTRANT = [name for name in vars(checkpoint) if name.startswith("_checkpoint_without_reentrant")]


def _followed(result: Any) -> Any:
    """A reentrant checkpoint's backward pass does not look for tensors in a list or a dict."""
    return result if torch.is_tensor(result) else tree_map_only(torch.Tensor, torch.Tensor.detach, result)


@contextlib.contextmanager
def inlining_checkpoints(tell: Callable[[str], object]) -> Iterator[None]:
    """`tell` hears "enter" and "leave" round each. A graph cannot hold what torch does to the generator."""

    def reentrant(function: Callable[..., Any], _keeps_generator: bool, *args: Any) -> Any:
        tell("enter")
        # As in torch, only an input that needs a gradient leads backward into it.
        is_reached = any(torch.is_tensor(x) and x.requires_grad for x in args)
        with contextlib.nullcontext() if is_reached else torch.no_grad():
            result = function(*args)
        tell("leave")
        return tree_map(_followed, result, is_leaf=lambda x: x is not result or not isinstance(x, tuple))

    def other(*args: Any, **kwargs: Any) -> Iterator[None]:
        make_contexts = kwargs.get("context_fn") or (args[2] if len(args) > 2 and callable(args[2]) else None)
        context = make_contexts()[0] if make_contexts else None
        tell("enter")
        # torch's own context only chooses what to keep.
        with (
            contextlib.nullcontext()
            if not context or type(context).__module__ == checkpoint.__name__
            else context
        ):
            yield
        tell("leave")

    others: dict[str, Any] = dict.fromkeys(_NOT_REENTRANT, other)
    with (
        mock.patch.object(checkpoint.CheckpointFunction, "apply", reentrant),
        mock.patch.multiple(checkpoint, **others),
    ):
        yield


def mark_in_trace(kind: str) -> None:
    MARK(torch.ones(()), kind)


def checkpointed_parts(graph: Graph) -> list[set[Node]]:
    """The nodes of each outermost one."""
    enters, leaves = set(marks_in(graph, "enter")), set(marks_in(graph, "leave"))
    parts: list[set[Node]] = []
    depth = 0
    for node in graph.nodes:
        if node in enters and not depth:
            parts.append(set())
        depth += (node in enters) - (node in leaves)
        if depth:
            parts[-1].add(node)
    return parts


def schedule_with(schedule: str, recomputes: bool) -> str:
    """`auto` puts off the weights' gradients, which would hold on to all that was made again."""
    return "1f1b" if recomputes and schedule == "auto" else schedule
