"""A trace as a program of opaque ops, for the library to cut, schedule and prove."""

import math
import operator
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node
from torch.utils.flop_counter import flop_registry

from .checkpointing import checkpointed_parts
from .shortcuts import steady_nodes
from .statistics import ancestors_of
from .tracing import Trace, statistics_moved_by

DTYPES = {torch.bool: "bool", torch.uint8: "u8", torch.int8: "i8", torch.int32: "i32", torch.int64: "i64"}
DTYPES |= {torch.float16: "f16", torch.bfloat16: "bf16", torch.float32: "f32", torch.float64: "f64"}
_FORWARD, _BACKWARD, _OPTIMIZE = '"forward"', '"backward"', '"optimize"'
# Only their ratios matter to the cuts and the order.
_FLOPS_PER_MICROSECOND, _BYTES_PER_MICROSECOND, _MICROSECONDS_PER_OP = 8e4, 2e4, 5
_SPEED_OF_HALVES, _SPEED_OF_ATTENTION = 3.5, 0.8  # against products in 32 bits
_FLOPS_PER_LOGIT = 100
# The C library maps a block of this size anew each time, and then each page faults.
_MAPPED_BYTES, _MAPPED_BYTES_PER_MICROSECOND = 32 << 20, 2e3


@dataclass
class Line:
    """One op of the program, and the nodes that it stands for."""

    text: str
    nodes: list[Node] = field(default_factory=list)
    is_repeatable: bool = False


def is_static(example: Any) -> bool:
    return torch.is_tensor(example) and all(isinstance(n, int) for n in (*example.shape, *example.stride()))


def _elements(example: Any) -> int:
    return math.prod(n if isinstance(n, int) else 1 for n in example.shape)


def _type_of(node: Node) -> str:
    example = node.meta.get("val")
    if not torch.is_tensor(example):
        return "u8[8]"
    if example.dtype not in DTYPES:
        return f"f32[{math.ceil(_elements(example) * example.element_size() / 4)}]"
    return f"{DTYPES[example.dtype]}[{_elements(example)}]"


def _microseconds(node: Node) -> float:
    target: Any = node.target
    if not hasattr(target, "_schema") or target.is_view or "_unsafe_view" in target.__name__:
        return _MICROSECONDS_PER_OP
    args, kwargs, result = torch.fx.node.map_arg((node.args, node.kwargs, node), lambda x: x.meta.get("val"))
    tensors = [x for x in torch.utils._pytree.tree_leaves((args, kwargs, result)) if torch.is_tensor(x)]
    flops = 0.0
    if all(map(is_static, tensors)) and "scaled_dot_product" in target.__name__:
        flops = 4 * args[0].numel() * args[1].shape[-2] / _SPEED_OF_ATTENTION
    elif "cross_entropy" in target.__name__:
        flops = _FLOPS_PER_LOGIT * _elements(args[0])
    elif all(map(is_static, tensors)) and target.overloadpacket in flop_registry:
        flops = flop_registry[target.overloadpacket](*args, **kwargs, out_val=result)
        flops /= _SPEED_OF_HALVES if tensors[0].element_size() == 2 else 1
    moved = sum(_elements(x) * x.element_size() for x in tensors["embedding" in target.__name__ :])
    made = _elements(result) * result.element_size() if torch.is_tensor(result) and result.is_cpu else 0
    faults = made / _MAPPED_BYTES_PER_MICROSECOND if made >= _MAPPED_BYTES else 0
    return _MICROSECONDS_PER_OP + flops / _FLOPS_PER_MICROSECOND + moved / _BYTES_PER_MICROSECOND + faults


def _hints(group: list[Node]) -> str:
    """Attention's backward pass makes its scores again."""
    time, backward = sum(map(_microseconds, group)), 3 if "scaled_dot_product" in str(group[0].target) else 2
    return f", ps.forward = {time:.1f}, ps.backward = {backward * time:.1f}"


def _groups(nodes: list[Node], trace: Trace) -> list[list[Node]]:
    """No cut may part a tuple from its items, nor a buffer's first use from its change."""
    place = {node: i for i, node in enumerate(nodes)}
    ends = [
        max(
            (place[user] for user in node.users if user.target is operator.getitem and user in place),
            default=0,
        )
        for node in nodes
    ]
    for buffer, new in trace.writes.items():
        if new in place:
            touching = [place[node] for node in (new, *buffer.users) if node in place]
            ends[min(touching)] = max(ends[min(touching)], *touching)
    groups: list[list[Node]] = []
    end = -1
    for i, node in enumerate(nodes):
        if i > end:
            groups.append([])
        groups[-1].append(node)
        end = max(end, ends[i])
    return groups


def _repeatable(trace: Trace, forward: set[Node], recompute: bool) -> set[Node]:
    """A checkpointed part's results are kept. So is what touches a buffer that changes."""
    parts = checkpointed_parts(trace.module.graph)
    nodes = set(forward) if recompute else forward.intersection(node for part in parts for node in part)
    if not nodes:
        return nodes
    for part in parts:
        nodes -= {node for node in part if forward.intersection(node.users) - part}
    nodes -= set(filter(statistics_moved_by, nodes))
    steady = steady_nodes(trace)
    return nodes - steady - {user for x in trace.stored.keys() - steady for user in x.users}


def lines_of(trace: Trace, recompute: bool) -> list[Line]:
    parts = [part for gradient in trace.gradients.values() for part in gradient]
    ends = [trace.loss, *trace.writes.values()]
    needed, forward = ancestors_of([*ends, *parts]), ancestors_of(ends)
    computed = [node for node in trace.module.graph.nodes if node in needed and node.op == "call_function"]
    first_backward = computed.index(trace.loss) + 1
    forward.update(computed[:first_backward])
    kept = {*ends, *parts}
    repeatable = _repeatable(trace, forward, recompute) - kept
    lines = [Line(f"%{x.name} = input : {_type_of(x)}") for x in trace.inputs]
    named = set(trace.inputs)
    for role in (_FORWARD, _BACKWARD):
        for group in _groups([node for node in computed if (node in forward) == (role == _FORWARD)], trace):
            inside = set(group)
            args = [
                x for x in dict.fromkeys(x for node in group for x in node.all_input_nodes) if x not in inside
            ]
            spelled = [f"%{x.name}" for x in args if x in named]
            # Each use has a `param` of its own: the ranks that use a tensor each have a copy of it.
            for x in (x for x in args if x in trace.stored and role == _FORWARD):
                spelled.append(f"%{x.name}.{len(lines)}")
                lines.append(Line(f"{spelled[-1]} = param : {_type_of(x)}"))
            results = [n for n in group if n in kept or any(u in needed and u not in inside for u in n.users)]
            named.update(results)
            name = "torch." + getattr(group[0].target, "__name__", "op").split(".")[0].strip("_<>")
            is_repeatable = repeatable.issuperset(group)
            hint = (_hints(group) if role == _FORWARD else "") + ", repeatable = true" * is_repeatable
            text = f"{name}({', '.join(spelled or [f'%{trace.inputs[0].name}'])}) {{role = {role}{hint}}}"
            if results:
                names = ", ".join(f"%{x.name}" for x in results)
                text = f"{names} = {text} : {', '.join(map(_type_of, results))}"
            lines.append(Line(text, group, is_repeatable))
        if role == _FORWARD:
            lines.append(Line(f"output(%{trace.loss.name}) {{role = {_FORWARD}}}"))
    return lines + [
        Line(f"torch.update(%{part.name}) {{role = {_OPTIMIZE}}}") for part in dict.fromkeys(parts)
    ]
