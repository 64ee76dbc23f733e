"""What makes micro-batches' losses add up to the whole batch's.

A micro-batch's loss counts by its share of the rows, which is right for a mean. Two things then need more:

- A count that divides, such as that of the labels, is replaced by that share of the whole batch's count.
- A sum over the rows that nothing divides has a gain of 1 over the share.

Tracing marks each number that a sum or mean gives. The graph then shows which marks are of either kind.
"""

import inspect
import math
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.fx import Graph, Node
from torch.nn import functional
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only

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
_GUARDS = (aten.add.Tensor, aten.clamp.default, aten.clamp_min.default, aten.maximum.default)
_DIVISIONS = (aten.div.Tensor, aten.true_divide.Tensor)


class Marking(TorchFunctionMode):  # type: ignore[misc, unused-ignore]
    """`traced` has, by its id, what stands for each of the model's tensors, which a closure may hold too."""

    def __init__(self, traced: Mapping[int, torch.Tensor]) -> None:
        super().__init__()
        self._traced = traced

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map_only(torch.Tensor, lambda x: self._traced.get(id(x), x), (args, kwargs or {}))
        if func is functional.embedding:
            kwargs["sparse"] = False
        if len(args) == 1 and not kwargs and (kept := _kept_by_mean(func, args[0])) is not None:
            return _total(args[0].where(kept, 0).sum(), args[0]) / MARK(kept.sum(), "sum")
        if func in _LABELLED:
            given = inspect.signature(func).bind(*args, **kwargs).arguments
            if given["target"].dtype == torch.uint8:
                given["target"] = given["target"].long()
            if given.get("reduction", "mean") == "mean" and not given["target"].is_floating_point():
                return _total(func(**given | {"reduction": "sum"}), given["input"]) / _count_of_labels(given)
        result = func(*args, **kwargs)
        if not isinstance(result, torch.Tensor) or result.dim() or not args:
            return result
        if func in _SUMS or func is torch.Tensor.matmul or kwargs.get("reduction") == "sum":
            return _total(result, args[0])
        return MARK(result, "mean") if func in _MEANS and not result.requires_grad else result


def _kept_by_mean(func: Any, x: Any) -> torch.Tensor | None:
    """For a mean over as many elements as the data decides."""
    if func in (torch.nanmean, torch.Tensor.nanmean):
        return ~x.isnan()
    if func in _MEANS and not isinstance(x.numel(), int):
        return torch.ones_like(x, dtype=torch.bool)
    return None


def _total(result: torch.Tensor, summed: torch.Tensor) -> torch.Tensor:
    if not result.requires_grad:
        return MARK(result, "sum")  # type: ignore[no-any-return, unused-ignore]
    return result * MARK(
        result.detach().new_ones(()), f"gain {math.prod(n for n in summed.shape if isinstance(n, int))}"
    )  # type: ignore[no-any-return, unused-ignore]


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


def _is_fixed(x: Any) -> bool:
    if isinstance(x, Node):
        return not any(node.op == "placeholder" for node in ancestors_of([x]))
    return isinstance(x, int | float)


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


def find_late_counts(graph: Graph, inputs: Sequence[Node]) -> list[Node]:
    """The marks that divide, and count elements of the batch, whatever tells them which."""
    return [
        mark
        for mark in marks_in(graph, "sum")
        if not mark.meta["val"].is_floating_point()
        and any(_divides(node, user) for node in _numbers_from(mark) for user in node.users)
        and ancestors_of([mark]).intersection(inputs)
        and not any(node.target is MARK for node in ancestors_of(mark.all_input_nodes))
    ]


def divides_by_counts_of_columns(loss: Node, inputs: Sequence[Node]) -> bool:
    """Such a count is a micro-batch's own, as in a loss that balances experts."""
    for node in ancestors_of([loss]):
        divisor: Any = node.args[1] if node.target in _DIVISIONS else None
        while isinstance(divisor, Node) and divisor.target in (*_GUARDS, aten._to_copy.default):
            divisor = divisor.args[0]
        sums_rows = getattr(divisor, "target", None) is aten.sum.dim_IntList and 0 in (divisor.args[1] or [0])
        if sums_rows and ancestors_of([divisor]).intersection(inputs):
            return True
    return False


def find_guards(counts: Sequence[Node]) -> list[Node]:
    """What keeps a count from 0, as `+ 1e-8` or `.clamp(min=1)`. Its number must shrink with the count."""
    near = [node for count in counts if count.args[1] == "sum" for node in _numbers_from(count)]
    return [node for node in near if node.target in _GUARDS and _is_fixed(node.args[1])]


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
