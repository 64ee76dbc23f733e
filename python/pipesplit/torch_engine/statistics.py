"""What makes micro-batches' losses add up to the whole batch's.

A micro-batch's loss counts by its share of the rows, which is right for a mean. Two things then need more:

- A count that divides, such as that of the labels, is replaced by that share of the whole batch's count.
- A sum over the rows that nothing divides has a gain of 1 over the share.

Tracing marks each number that a sum or mean gives. The graph then shows which marks are of either kind.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.nn import functional
from torch.overrides import TorchFunctionMode

aten = torch.ops.aten
_library = torch.library.Library("pipesplit", "FRAGMENT")
_library.define("mark(Tensor x, str kind) -> Tensor")
_library.impl("mark", lambda x, _kind: x.clone(), "CompositeExplicitAutograd")
torch.library.register_fake("pipesplit::mark", lambda x, _kind: torch.empty_like(x), lib=_library)
MARK = torch.ops.pipesplit.mark.default

_SUMS = (
    torch.sum,
    torch.Tensor.sum,
    torch.count_nonzero,
    torch.Tensor.count_nonzero,
    torch.dot,
    torch.Tensor.dot,
)
_MEANS = (torch.mean, torch.Tensor.mean)
_LABELLED = (functional.cross_entropy, functional.nll_loss)
_DIVISIONS = (aten.div.Tensor, aten.true_divide.Tensor)


class Marking(TorchFunctionMode):  # type: ignore[misc, unused-ignore]
    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        kwargs = kwargs or {}
        if func in _LABELLED:
            given = inspect.signature(func).bind(*args, **kwargs).arguments
            if given.get("reduction", "mean") == "mean" and not given["target"].is_floating_point():
                return _total(func(**given | {"reduction": "sum"}), given["input"]) / _count_of_labels(given)
        result = func(*args, **kwargs)
        if not isinstance(result, torch.Tensor) or result.dim() or not args:
            return result
        if func in _SUMS or func is torch.Tensor.matmul or kwargs.get("reduction") == "sum":
            return _total(result, args[0])
        return MARK(result, "mean") if func in _MEANS and not result.requires_grad else result


def _total(result: torch.Tensor, summed: torch.Tensor) -> torch.Tensor:
    if not result.requires_grad:
        return MARK(result, "sum")  # type: ignore[no-any-return, unused-ignore]
    return result * MARK(result.detach().new_ones(()), f"gain {summed.numel()}")  # type: ignore[no-any-return, unused-ignore]


def _count_of_labels(given: dict[str, Any]) -> torch.Tensor:
    counts = given["target"] != given.get("ignore_index", -100)
    if given.get("weight") is not None:
        counts = given["weight"][given["target"] * counts] * counts
    return MARK(counts.sum(), "sum").to(
        given["input"].dtype if given["input"].dtype == torch.float64 else torch.float32
    )  # type: ignore[no-any-return, unused-ignore]


def marks_in(graph: Graph, *kinds: str) -> list[Node]:
    return [n for n in graph.nodes if n.target is MARK and str(n.args[1]).split()[0] in kinds]


def ancestors_of(nodes: Sequence[Node]) -> set[Node]:
    found, waiting = set(nodes), list(nodes)
    while waiting:
        new = set(waiting.pop().all_input_nodes) - found
        found |= new
        waiting += new
    return found


def _is_number(node: Node) -> bool:
    return torch.is_tensor(example := node.meta.get("val")) and not example.dim()


def _numbers_from(mark: Node) -> list[Node]:
    found = [mark]
    for node in found:
        found += [
            user for user in node.users if _is_number(user) and user not in found and not _divides(node, user)
        ]
    return found


def _divides(node: Node, user: Node) -> bool:
    inverts = user.target in (aten.reciprocal.default, aten.pow.Tensor_Scalar)
    return inverts or user.target in _DIVISIONS and user.args[1] is node


def find_counts(graph: Graph, is_known_early: Callable[[Node], bool]) -> list[Node]:
    """The marks that divide, and that need nothing but the batch itself."""
    return [
        mark
        for mark in marks_in(graph, "sum", "mean")
        if any(_divides(node, user) for node in _numbers_from(mark) for user in node.users)
        and all(
            is_known_early(node) and node.target is not MARK for node in ancestors_of(mark.all_input_nodes)
        )
    ]


def find_guards(counts: Sequence[Node]) -> list[Node]:
    """What keeps a count from 0, as `+ 1e-8` or `.clamp(min=1)`. Its number must shrink with the count."""
    guards = (aten.add.Tensor, aten.clamp.default, aten.clamp_min.default)
    near = [node for count in counts if count.args[1] == "sum" for node in _numbers_from(count)]
    return [node for node in near if node.target in guards and isinstance(node.args[1], int | float)]


def _degrees(graph: Graph, counts: Sequence[Node]) -> dict[Node, int]:
    """For each node, the power of the batch's counts that it is in proportion to."""
    degrees: dict[Node, int] = {}
    for node in graph.nodes:
        own = [degrees[x] for x in node.all_input_nodes]
        if node in counts:
            degrees[node] = int(node.args[1] == "sum")
        elif node.target in _DIVISIONS and len(own) == 2:
            degrees[node] = own[0] - own[1]
        elif node.target is aten.reciprocal.default:
            degrees[node] = -own[0]
        else:
            degrees[node] = sum(own) if node.target is aten.mul.Tensor else max(own, key=abs, default=0)
    return degrees


def weigh_sums(graph: Graph, loss: Node, counts: Sequence[Node]) -> dict[Node, float]:
    """Each gain whose sum no count divides on its way to the loss, with that term's constant factor."""
    degrees, found = _degrees(graph, counts), {}
    ways = {loss: (0, 1.0)}  # what multiplies a node on that way: a power of the counts, and a number
    for node in reversed(graph.nodes):
        degree, factor = ways.get(node, (0, 0.0))
        if not factor or not torch.is_tensor(example := node.meta.get("val")) or example.numel() > 64:
            continue
        others = [x for x in node.args if isinstance(x, int | float)] if node.args else []
        for i, x in enumerate(node.all_input_nodes):
            rest = sum(degrees[y] for y in node.all_input_nodes if y is not x)
            if node.target is aten.mul.Tensor:
                ways[x] = (degree + rest, factor * math.prod(others))
            elif node.target in _DIVISIONS and not i:
                ways[x] = (degree - rest, factor / math.prod(others))
            elif node.target not in _DIVISIONS:
                ways[x] = (degree, factor)
    for mark in marks_in(graph, "gain"):
        degree, factor = ways.get(mark, (0, 0.0))
        if factor and degree == 0:
            found[mark] = factor * int(str(mark.args[1]).split()[1])
    return found
