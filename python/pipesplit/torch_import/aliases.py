"""Which nodes of an exported graph share memory, and what a write through a view does to its base."""

import operator
from collections.abc import Sequence
from typing import Any

from torch.fx import Node

from .call import Unsupported, require
from .graph import Graph, Value

_RESHAPES = ("view", "unsqueeze", "squeeze", "alias")
#: These never copy, unlike `reshape` or `contiguous`.
_SURE_VIEWS = (*_RESHAPES, "slice", "select", "narrow", "transpose")
_REFUSAL = "in place, on a tensor that has other views"


def op_name(node: Node) -> str:
    name: str = getattr(node.target, "__name__", str(node.target)).split(".")[0]
    return name if name.endswith("__") else name.removesuffix("_")


def writes(node: Node) -> bool:
    return bool(getattr(getattr(node.target, "_schema", None), "is_mutable", False))


def _is_view(node: Any) -> bool:
    returns = node.target._schema.returns if hasattr(node.target, "_schema") else []
    if op_name(node) == "dropout" and not (node.args[1] and node.args[2]):
        return True
    return bool(returns) and returns[0].alias_info is not None


class Aliases:
    def __init__(self, nodes: Sequence[Node]) -> None:
        self._position = {node: i for i, node in enumerate(nodes)}
        self._owner: dict[Node, Node] = {}
        self._sharers: dict[Node, list[Node]] = {}
        for node in nodes:
            shares = _is_view(node) or node.target is operator.getitem and _is_view(node.args[0])
            self._owner[node] = self._owner[node.all_input_nodes[0]] if shares else node
            self._sharers.setdefault(self._owner[node], []).append(node)

    def check_write(self, node: Node) -> None:
        owner = self._owner[node.all_input_nodes[0]]
        require(owner.op != "placeholder", "in place, on an input, parameter or buffer")

    def way_to_base(self, node: Node) -> list[Node]:
        """The node, what it is a view of, and so on."""
        way = [node]
        while way[-1] is not self._owner[way[-1]]:
            view: Any = way[-1]
            is_plain = writes(view) and not {tag.name for tag in view.target.tags} & {"inplace_view"}
            require(is_plain or op_name(view) in _SURE_VIEWS and not writes(view), _REFUSAL)
            way.append(view.all_input_nodes[0])
        return way

    def outdated_by(self, node: Node) -> list[Node]:
        """The earlier nodes that are read after this write to their memory, and what they are views of."""
        now = self._position[node]
        earlier = [x for x in self._sharers[self._owner[node.all_input_nodes[0]]] if self._position[x] < now]
        read = [x for x in earlier if any(self._position[user] > now for user in x.users)]
        return sorted({x for view in read for x in self.way_to_base(view)}, key=self._position.__getitem__)


def written_through(graph: Graph, view: Node, settings: Sequence[Any], base: Value, part: Value) -> Value:
    """The base after its view has become `part`. `settings` are the view's other arguments."""
    name = op_name(view)
    if writes(view) or name in _RESHAPES:
        return graph.reshape(part, base.shape)
    if name == "transpose":
        return graph.swap(part, *settings)
    axis = settings[0] % len(base.shape)
    if name == "slice" and settings[3] != 1:
        raise Unsupported(_REFUSAL)
    start = slice(settings[1], None).indices(base.shape[axis])[0]
    if name == "select":
        part = graph.reshape(part, (*base.shape[:axis], 1, *base.shape[axis + 1 :]))
    after = graph.slice(base, axis, start + part.shape[axis], base.shape[axis])
    return graph.concat([graph.slice(base, axis, 0, start), part, after], axis)
