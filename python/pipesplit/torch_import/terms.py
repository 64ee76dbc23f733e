"""A loss as the terms of `minimize`, so that a step is one pass over the whole batch."""

import itertools
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any

from .._library import Error
from .graph import Graph, Op, Value

_TINY = 1e-4  # at most this may be added to a count, to keep it from 0
_MOST_SUMS = 12


@dataclass(frozen=True)
class Term:
    total: Value
    count: Value | None = None  # None where the micro-batches count alike
    is_sum: bool = False  # it ends in a sum, which may or may not run over the batch


class Terms:
    def __init__(self, graph: Graph, loss: Value) -> None:
        self._graph, self._loss = graph, loss
        self._from_data: set[Op] = set()
        self._from_weights: set[Op] = set()  # or from dropout: so unknown before the forward pass
        self._trained: set[Op] = set()
        for op in graph.needed_by(loss.op):
            self._trace(op)
        self._terms = list(self._split(loss))
        self._summed: Sequence[Term] = ()

    def _trace(self, op: Op) -> None:
        sources = {arg.op for arg in op.args}
        if op.name == "input" or sources & self._from_data:
            self._from_data.add(op)
        if op.name in ("param", "dropout") or sources & self._from_weights:
            self._from_weights.add(op)
        passes_on = op.name not in ("stop_gradient", "compare") and sources & self._trained
        if passes_on or op.name == "param" and op.attrs.get("trainable", True):
            self._trained.add(op)

    def _reduction(self, x: Value) -> str | None:
        """ "sum" or "mean", where `x` is a linear combination of such reductions of the data."""
        op = x.op
        if op.name in ("sum", "mean", "cross_entropy") and any(math.prod(a.shape) > 1 for a in op.args):
            return "mean" if op.name == "mean" else "sum"
        if op.name in ("reshape", "cast", "scale", "stop_gradient", "sum", "mean"):
            return self._reduction(x.source)
        if op.name == "div" and op.args[1].op not in self._from_data:
            return self._reduction(x.source)
        if op.name in ("add", "sub", "mul"):
            kinds = [self._reduction(a) for a in op.args if not self._drops_out(a, op)]
            is_linear = len(kinds) == 1 or op.name != "mul" and len(set(kinds)) == 1
            return kinds[0] if is_linear else None
        return None

    def _drops_out(self, x: Value, user: Op) -> bool:
        if user.name == "mul":
            return x.op not in self._from_data
        return x.number is not None and abs(x.number) <= _TINY

    def _quotient(self, x: Value) -> Iterator[Term]:
        """Of two reductions, as a masked sum over its mask's sum."""
        pairs = [x.op.args] if x.made_by("div") else []
        if x.made_by("mul"):
            orders = (x.op.args, x.op.args[::-1])
            pairs = [(a, b.source) for a, b in orders if b.made_by("pow") and b.op.attrs["exponent"] == -1]
        for total, count in pairs:
            counts = count.made_by("cross_entropy") and count is count.op.results[1]
            kinds = self._reduction(total), self._reduction(count)
            if not (counts or count.op in self._from_data and count.op not in self._trained) or not all(
                kinds
            ):
                continue
            if kinds[0] != kinds[1]:
                raise Error(f"the loss divides a {kinds[0]} by a {kinds[1]}; write it as a sum over a sum")
            yield Term(total, count)

    def _split(self, x: Value) -> Iterator[Term]:
        graph, op = self._graph, x.op
        fixed = [arg for arg in op.args if arg.op not in self._from_data]

        def within(part: Value, change: Callable[[Value], Value]) -> Iterator[Term]:
            return (replace(term, total=change(term.total)) for term in self._split(part))

        if op not in self._from_data or x.dtype != "f32" or any(math.prod(a.shape) > 1 for a in op.args):
            yield Term(x, is_sum=op in self._from_data and self._reduction(x) == "sum")
        elif quotient := next(self._quotient(x), None):
            yield quotient
        elif op.name in ("reshape", "sum", "mean") and x.source.dtype == "f32":
            yield from self._split(x.source)
        elif op.name in ("add", "sub"):
            yield from self._split(op.args[0])
            yield from within(op.args[1], lambda total: graph.scale(total, 1 if op.name == "add" else -1))
        elif op.name == "scale":
            yield from within(x.source, lambda total: graph.scale(total, op.attrs["by"]))
        elif op.name == "mul" and fixed or op.name == "div" and fixed == [op.args[1]]:
            part = next(arg for arg in op.args if arg is not fixed[0])
            yield from within(part, lambda total: graph.combine(op.name, total, fixed[0]))
        elif op.name == "div" and op.args[1].made_by("input"):  # a count that the caller has for the step
            yield from within(x.source, lambda total: graph.combine("div", total, op.args[1]))
        elif op.name == "concat" and len(op.args) == 1:
            yield from self._split(x.source)
        else:
            yield Term(x)

    @property
    def sums(self) -> list[Value]:
        """A graph has its sizes as numbers, so it does not tell `x.sum()` from `x.sum() / len(x)`."""
        return [term.total for term in self._terms if term.is_sum]

    def find_summed(self, values: Sequence[float], growth: float, tolerance: float) -> None:
        """`values` are those of `sums`, and the loss rises by `growth` when each row is there twice."""
        sums = [term for term in self._terms if term.is_sum]
        choices = [range(len(sums)), ()] if len(sums) > _MOST_SUMS else _subsets(len(sums))
        best = min(choices, key=lambda chosen: abs(growth - sum(values[i] for i in chosen)))
        if abs(growth - sum(values[i] for i in best)) <= tolerance:
            self._summed = [sums[i] for i in best]

    def assume_summed(self) -> None:
        """Where the model takes no other batch size: a sum that nothing divides is one over the batch."""
        self._summed = [t for t in self._terms if t.is_sum and self._is_bare_sum(t.total)]

    def _is_bare_sum(self, x: Value) -> bool:
        return x.op.name in ("sum", "cross_entropy") or x.made_by("reshape") and self._is_bare_sum(x.source)

    def minimize(self, attrs: dict[str, Any]) -> Op:
        graph = self._graph
        groups: dict[tuple[Value | None, bool], Value] = {}
        for term in self._terms:
            key = (term.count, term in self._summed)
            groups[key] = graph.combine("add", groups[key], term.total) if key in groups else term.total
        if summed := [k for k, (_, is_summed) in enumerate(groups) if is_summed]:
            attrs = attrs | {"summed": summed}
        if len(groups) == 1 and not any(count for count, _ in groups):
            return graph.add_op("minimize", [self._loss], [], **attrs)
        for count, _ in groups:
            if len(groups) > 1 and count and self._needs_weights(count):
                raise Error(
                    "a term of the loss is divided by a count that depends on parameters, buffers or "
                    "dropout, but with several terms it may depend only on inputs; pass what it needs as one"
                )
        args = [x for (count, _), total in groups.items() for x in (total, count or graph.constant(1))]
        return graph.add_op("minimize", args, [], **attrs)

    def _needs_weights(self, x: Value) -> bool:
        if x.made_by("cross_entropy") and x is x.op.results[1]:
            return x.op.args[1].op in self._from_weights
        return x.op in self._from_weights


def _subsets(count: int) -> list[Sequence[int]]:
    return [chosen for size in range(count + 1) for chosen in itertools.combinations(range(count), size)]
