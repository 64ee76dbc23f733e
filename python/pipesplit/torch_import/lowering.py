"""Walks an exported graph. What needs no input or parameter is computed now; the rest goes by the rules."""

import operator
from collections.abc import Sequence
from typing import Any

import torch
from torch.fx import GraphModule, Node
from torch.fx.node import map_aggregate, map_arg

from . import convolution_rules, index_rules, layer_rules, line_rules, loss_rules, tensor_rules  # noqa: F401  (they fill RULES)
from .aliases import Aliases, op_name, writes, written_through
from .call import RULES, Call, Constants, Unsupported, dtype_name, require
from .decomposing import decomposed
from .graph import Graph, Value

_IGNORED = ("_assert_tensor_metadata",)
# Blocks under no_grad or autocast: how many settings come before the block, and which one switches it on.
_BLOCKS = {"wrap_with_set_grad_enabled": (1, 0), "wrap_with_autocast": (4, 2)}


def _leaves(nested: Any) -> list[Any]:
    found: list[Any] = []
    map_aggregate(nested, found.append)
    return found


def _is_live(nested: Any) -> bool:
    return any(isinstance(leaf, Value) for leaf in _leaves(nested))


def _scope_of(node: Node) -> str:
    """The innermost module's path. Export sees the model as the attribute `model` of a wrapper."""
    stack = list(node.meta.get("nn_module_stack", {}).values())
    return str(stack[-1][0] + "." if stack else "").removeprefix("model.").removesuffix(".")


def _all_arguments(node: Any, args: Any, kwargs: Any) -> list[Any]:
    rest = node.target._schema.arguments[len(args) :]
    return [*args, *(kwargs.get(arg.name, arg.default_value) for arg in rest)]


class Lowering:
    def __init__(self, graph: Graph, constants: Constants, scope: str = "") -> None:
        self._graph, self._constants, self._scope = graph, constants, scope
        #: Each op that has no rule, with the modules that use it.
        self.unsupported: dict[str, list[str]] = {}

    def run(self, module: GraphModule, inputs: Sequence[Any]) -> Any:
        nodes = list(module.graph.nodes)
        aliases = Aliases(nodes)
        known: dict[Node, Any] = dict(
            zip((node for node in nodes if node.op == "placeholder"), inputs, strict=True)
        )
        for node in nodes:
            if node.op == "get_attr":
                known[node] = operator.attrgetter(node.target)(module)
            elif node.op == "call_function":
                self._graph.scope = self._scope or _scope_of(node)
                args, kwargs = map_arg((node.args, node.kwargs), known.__getitem__)
                try:
                    if writes(node):
                        aliases.check_write(node)
                    known[node] = self._lower(node, args, kwargs)
                    if writes(node) and _is_live((args, kwargs, known[node])):
                        self._spread_write(node, aliases, known)
                except Unsupported as cause:
                    known[node] = self._pass_over(node, str(cause))
        return map_arg(nodes[-1].args[0], known.__getitem__)

    def _spread_write(self, node: Node, aliases: Aliases, known: dict[Node, Any]) -> None:
        """Gives the base of what was written its new value, and takes the views that are read later anew."""
        if not (outdated := aliases.outdated_by(node)):
            return
        value = Call(self._graph, self._constants, "write", None).value
        new = value(known[node])
        for view in aliases.way_to_base(node)[:-1]:
            base, *settings = _all_arguments(view, *map_arg((view.args, view.kwargs), known.__getitem__))
            new = written_through(self._graph, view, settings, value(base), new)
        known[outdated[0]] = new
        for view in outdated[1:]:
            args, kwargs = map_arg((view.args, view.kwargs), known.__getitem__)
            known[view] = args[0] if writes(view) else self._lower(view, args, kwargs)

    def _pass_over(self, node: Node, cause: str) -> Any:
        """Notes the op, and stands in for its results, so that one walk finds all such ops."""
        scopes = self.unsupported.setdefault(f"{node.target} {cause}".strip(), [])
        if self._graph.scope not in scopes:
            scopes.append(self._graph.scope)

        def stand_in(example: Any) -> Value:
            shape = tuple(size if isinstance(size, int) else 1 for size in getattr(example, "shape", ()))
            try:
                dtype = dtype_name(getattr(example, "dtype", torch.float32))
            except Unsupported:
                dtype = "f32"
            return self._graph.add_op("unsupported", (), [(dtype, shape)]).results[0]

        return map_aggregate(node.meta.get("val"), stand_in)

    def _lower(self, node: Node, args: Any, kwargs: Any) -> Any:
        target: Any = node.target
        name, is_live = op_name(node), _is_live((args, kwargs))
        if target is operator.getitem:
            return args[0][args[1]]
        if name in _IGNORED:
            return None
        if name in _BLOCKS:
            return self._lower_block(name, args)
        schema = getattr(target, "_schema", None)
        if not is_live and torch.Tag.nondeterministic_seeded not in getattr(target, "tags", ()):
            return target(*args, **kwargs)
        name = name if not schema or target.namespace == "aten" else f"{target.namespace}.{name}"
        if not schema:
            raise Unsupported
        examples = _leaves(node.meta["val"])
        require(
            all(isinstance(size, int) for x in examples for size in getattr(x, "shape", [None])),
            "with a size that the data decides",
        )
        if name not in RULES:
            return self._lower_in_parts(target, args, kwargs)
        call = Call(self._graph, self._constants, name, node.meta["val"])
        lowered = RULES[name](call, *_all_arguments(node, args, kwargs))
        if isinstance(lowered, Value):  # an op in place keeps its first argument's element type
            return self._graph.cast(lowered, call.dtype)
        return lowered

    def _lower_in_parts(self, target: Any, args: Any, kwargs: Any) -> Any:
        inner = Lowering(self._graph, self._constants, self._graph.scope)
        results = inner.run(*decomposed(target, args, kwargs))
        require(not inner.unsupported, "")
        return results

    def _lower_block(self, name: str, args: Any) -> Any:
        settings, switch = _BLOCKS[name]
        is_autocast = name == "wrap_with_autocast"
        require(not (is_autocast and args[switch]), "with autocast enabled")
        results = self.run(args[settings], args[settings + 1 :])
        if is_autocast or args[switch]:
            return results
        return map_aggregate(
            results, lambda x: self._graph.pure("stop_gradient", x) if isinstance(x, Value) else x
        )
