"""Cross-entropy in chunks of rows. torch's own makes up to four more tensors as large as the logits."""

import operator
from collections.abc import Iterator
from typing import Any

import torch
from torch.fx import Graph, Node

from .statistics import aten

_SUM = 2  # among ATen's reductions
_CHUNK_ON_CPU, _CHUNK = 1 << 19, 1 << 26  # elements: to stay in cache, or to be worth a launch
_VIEWS = (aten.view.default, aten._unsafe_view.default, aten.alias.default, aten.detach.default)

_library = torch.library.Library("pipesplit", "FRAGMENT")
_library.define("cross_entropy(Tensor logits, Tensor labels, int ignored) -> Tensor")
_library.define(
    "cross_entropy_backward(Tensor gradient, Tensor logits, Tensor labels, int ignored) -> Tensor"
)


def _chunks(labels: torch.Tensor, *like_logits: torch.Tensor) -> Iterator[tuple[torch.Tensor, ...]]:
    tables = [x.reshape(len(labels), -1) for x in like_logits]
    rows = max(1, (_CHUNK_ON_CPU if labels.is_cpu else _CHUNK) // tables[0].shape[1])
    return zip(*(x.split(rows) for x in (labels, *tables)), strict=True)


def _forward(logits: torch.Tensor, labels: torch.Tensor, ignored: int) -> torch.Tensor:
    losses = [
        torch.nn.functional.cross_entropy(x.float(), own, ignore_index=ignored, reduction="none")
        for own, x in _chunks(labels, logits)
    ]
    return torch.cat(losses).sum()


def _backward(
    gradient: torch.Tensor, logits: torch.Tensor, labels: torch.Tensor, ignored: int
) -> torch.Tensor:
    result = logits.new_empty(logits.shape)
    for own, x, out in _chunks(labels[:, None], logits, result):
        counts = own != ignored
        shares = x.float().softmax(1)
        shares.scatter_(1, own * counts, shares.gather(1, own * counts) - 1)
        out.copy_(shares.mul_(gradient * counts))
    return result


_library.impl("cross_entropy", _forward, "CompositeExplicitAutograd")
_library.impl("cross_entropy_backward", _backward, "CompositeExplicitAutograd")


def _past_views(node: Node) -> list[Node]:
    """Its users, or theirs where they only look at it."""
    return [x for user in node.users for x in (_past_views(user) if user.target in _VIEWS else [user])]


def _before_cast(logits: Node, gradient: Node) -> tuple[Node, Node]:
    """The logits before they were widened, and their gradient; or else the two as they are."""
    cast: Any = logits
    while cast.target in _VIEWS:
        cast = cast.args[0]
    back, *others = _past_views(gradient) or [gradient]
    if others or not cast.target is back.target is aten._to_copy.default:
        return logits, gradient
    narrow, theirs = cast.args[0].meta["val"], back.meta["val"]
    is_alike = (narrow.dtype, narrow.shape, narrow.device) == (theirs.dtype, theirs.shape, theirs.device)
    is_alike = is_alike and narrow.device == cast.meta["val"].device and narrow.element_size() < 4
    return (cast.args[0], back) if is_alike and theirs.is_contiguous() else (logits, gradient)


def _replace(graph: Graph, old: Node, target: Any, *args: Any) -> None:
    with graph.inserting_before(old):
        new = graph.call_function(target, args)
    new.meta = old.meta
    old.replace_all_uses_with(new)


def _fuse(graph: Graph, logarithms: Node) -> None:
    users = _past_views(logarithms)
    kinds: dict[Any, Any] = {user.target: user for user in users}
    loss = kinds.get(aten.nll_loss_forward.default)
    example = logarithms.meta["val"]
    if not loss or loss.args[0] is not logarithms or loss.args[2:4] != (None, _SUM) or logarithms.args[2]:
        return
    is_large = all(isinstance(n, int) for n in example.shape) and example.numel() > _CHUNK_ON_CPU
    if (
        not is_large
        or example.dim() != 2
        or example.dtype != torch.float32
        or logarithms.args[1] not in (1, -1)
    ):
        return
    logits: Any = logarithms.args[0]
    labels, ignored = loss.args[1], loss.args[4]
    if len(users) > 1:
        first, second = (
            kinds.get(aten.nll_loss_backward.default),
            kinds.get(aten._log_softmax_backward_data.default),
        )
        if len(users) != 3 or not first or not second or list(first.users) != [second]:
            return
        logits, gradient = _before_cast(logits, second)
        _replace(
            graph,
            gradient,
            torch.ops.pipesplit.cross_entropy_backward.default,
            first.args[0],
            logits,
            labels,
            ignored,
        )
    for total in [user for user in loss.users if user.target is operator.getitem and not user.args[1]]:
        _replace(graph, total, torch.ops.pipesplit.cross_entropy.default, logits, labels, ignored)


def fuse_cross_entropies(graph: Graph) -> None:
    """What they replace stays in the graph, with nothing to need it."""
    for node in graph.find_nodes(op="call_function", target=aten._log_softmax.default):
        _fuse(graph, node)
