"""A loss as the terms of `minimize`, so that a step is one pass over the whole batch.

A count is a number that sums or averages the data over the batch, and has no gradient. Wherever a quotient
by one reaches the loss through linear ops alone, the division is taken out, and left to the whole step.
"""

import itertools
import math
import warnings
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from .._library import Error
from .graph import Graph, Op, Value, narrowest

_TINY = 1e-4  # at most this may be added to a count, to keep it from 0
_MOST_SUMS = 12
_MOVES = ("reshape", "transpose", "slice", "broadcast", "scale", "sum", "mean")
_ADDS = ("add", "sub", "concat")


@dataclass(frozen=True)
class Term:
    total: Value
    count: Value | None = None  # None where the micro-batches count alike


def _folds_rows(op: Op) -> bool:
    if op.name == "matmul":
        return len(op.args[0].shape) == 1
    return op.name == "cross_entropy" or op.name in ("sum", "mean") and 0 in op.attrs["axes"]


def _is_number(x: Value) -> bool:
    return math.prod(x.shape) == 1


class Terms:
    def __init__(self, graph: Graph, loss: Value, rows: int) -> None:
        self._graph, self._loss, self._rows = graph, loss, rows
        self._from_data: set[Value] = set()
        self._from_weights: set[Value] = set()  # or from dropout: so unknown before the forward pass
        self._trained: set[Value] = set()
        self._statistics: set[Value] = set()  # of the batch: they depend on its rows only through reductions
        self._parts: dict[Value, list[Term]] = {}  # of each value that is linear in quotients by counts
        for op in graph.needed_by(loss.op):
            self._trace(op)
            if parts := self._parts_of_result(op):
                self._parts[op.results[0]] = parts
        for op in graph.ops:  # also those that were just made
            self._trace(op)
        self._terms = [
            part if part.count is None else Term(part.total, self._additive(part.count))
            for term in self._parts.get(loss, [Term(loss)])
            for part in ([term] if term.count else map(Term, self._addends(term.total)))
        ]
        for op in graph.ops:
            self._trace(op)
        self._summed: Sequence[Term] = ()

    def _trace(self, op: Op) -> None:
        for x in op.results:
            counts_labels = op.name == "cross_entropy" and x is op.results[1]
            args = op.args[1:] if counts_labels else op.args
            from_data = self._from_data.intersection(args)
            if op.name == "input" or from_data:
                self._from_data.add(x)
            if from_data and (_folds_rows(op) or from_data <= self._statistics):
                self._statistics.add(x)
            if op.name in ("param", "dropout") or self._from_weights.intersection(args):
                self._from_weights.add(x)
            passes_on = op.name != "stop_gradient" and x.dtype == "f32" and self._trained.intersection(args)
            if passes_on or op.name == "param" and op.attrs.get("trainable", True):
                self._trained.add(x)

    def _is_count(self, x: Value) -> bool:
        return x in self._statistics and x not in self._trained

    def _with(self, op: Op, args: Sequence[Value]) -> Value:
        self._graph.scope = op.scope
        return self._graph.add_op(
            op.name, args, [(x.dtype, x.shape) for x in op.results], **op.attrs
        ).results[0]

    def _parts_of_result(self, op: Op) -> list[Term]:
        graph, args, parts = self._graph, list(op.args), self._parts
        shape = op.results[0].shape
        if op.name == "div" and self._is_count(args[1]) and args[0] not in parts:
            return [Term(graph.broadcast(args[0], shape), narrowest(args[1]))]
        if op.name == "pow" and op.attrs["exponent"] == -1 and self._is_count(args[0]):
            return [Term(graph.constant(1, "f32", shape), args[0])]
        divided = [i for i, x in enumerate(args) if x in parts]
        if divided and op.name in ("where", "masked_fill") and self._is_count(args[op.name == "masked_fill"]):
            kept = args[divided[0]]  # a guard against a count of 0, which gives 0 anyway
            return parts[kept] if len(divided) == 1 and kept.shape == shape else []
        is_linear = (
            op.name in _MOVES
            or op.name in ("mul", "matmul") and len(divided) == 1
            or op.name == "div" and divided == [0]
            or op.name == "masked_fill" and not op.attrs["value"]
        )  # fmt: skip
        if divided and is_linear:
            i = divided[0]
            return [
                Term(self._with(op, [*args[:i], t.total, *args[i + 1 :]]), t.count) for t in parts[args[i]]
            ]
        if not divided or op.name not in _ADDS:
            return []
        totals = [{t.count: t.total for t in parts.get(x, [Term(x)])} for x in args]
        return [
            Term(
                self._with(
                    op,
                    [
                        by.get(count) or graph.constant(0, x.dtype, x.shape)
                        for x, by in zip(args, totals, strict=True)
                    ],
                ),
                count,
            )
            for count in dict.fromkeys(count for by in totals for count in by)
        ]

    def _additive(self, count: Value) -> Value:
        """The count without a guard against 0. It must be one that micro-batches' counts add up to."""
        op, args = count.op, count.op.args
        varying = [x for x in args if x in self._from_data and x.dtype != "bool"]
        bounds = [op.attrs.get("min"), op.attrs.get("value"), *(x.number for x in args)]
        is_guard = op.name in ("clamp", "maximum", "where", "masked_fill") and "max" not in op.attrs
        if is_guard and len(varying) == 1 and any(bound is not None and 0 <= bound <= 1 for bound in bounds):
            return self._additive(varying[0])
        if _is_number(count) and op.name in ("cast", "reshape") and _is_number(args[0]):
            inner = self._additive(args[0])
            return self._graph.cast(inner, count.dtype) if op.name == "cast" else inner
        if _is_number(count) and self._is_linear(count):
            return count
        raise Error(
            "the loss is divided by a statistic of the batch that micro-batches' own do not add up to; "
            "divide each term by one plain sum, such as mask.sum(), for a count of 0 gives a loss of 0"
        )

    def _is_linear(self, x: Value) -> bool:
        op = x.op
        varying = [arg for arg in op.args if arg in self._from_data]
        if _folds_rows(op) and not self._statistics.issuperset(varying):
            return True
        if op.name in ("add", "sub"):  # what a sum is taken from is the number of the batch's elements
            fixed = [arg for arg in op.args[op.name == "sub" :] if arg not in varying]
            if any(arg.number is None or abs(arg.number) > _TINY for arg in fixed):
                return False
        elif op.name not in (*_MOVES, "cast", "stop_gradient") and not self._scales(op):
            return False
        return all(map(self._is_linear, varying))

    def _scales(self, op: Op) -> bool:
        """By a number that is the same for the whole step, as a count that the caller has for it."""
        fixed = [x not in self._from_data or x.made_by("input") and _is_number(x) for x in op.args]
        return op.name == "mul" and any(fixed) or op.name == "div" and fixed[1]

    def _addends(self, x: Value) -> list[Value]:
        """Numbers whose sum is the sum of x's elements."""
        graph, op = self._graph, x.op
        if x.number == 0:
            return []
        if op.name == "concat" and all(map(_is_number, op.args)) or op.name == "reshape":
            return [part for arg in op.args for part in self._addends(arg)]
        if (
            op.name in ("sum", "mean")
            and x.source.made_by("concat")
            and all(map(_is_number, x.source.op.args))
        ):
            by = 1 / len(x.source.op.args) if op.name == "mean" else 1
            return [graph.scale(part, by) for part in self._addends(x.source)]
        if _folds_rows(op) or x.dtype != "f32" or not all(map(_is_number, op.args)):
            return [x]
        if op.name in ("add", "sub"):
            by = 1 if op.name == "add" else -1
            return self._addends(op.args[0]) + [graph.scale(part, by) for part in self._addends(op.args[1])]
        if op.name == "scale" or self._scales(op):
            i = int(op.name == "mul" and (op.args[0] not in self._from_data or op.args[0].made_by("input")))
            return [
                self._with(op, [*op.args[:i], graph.reshape(part, op.args[i].shape), *op.args[i + 1 :]])
                for part in self._addends(op.args[i])
            ]
        return [x]

    def _factor_of_sum(self, x: Value) -> float | None:
        """Where x is a multiple of a sum, which may or may not run over the batch."""
        op = x.op
        if op.name in ("sum", "cross_entropy", "matmul"):
            return 1
        if op.name == "mean":
            inner = self._factor_of_sum(x.source)
            return inner if x.source in self._statistics else None
        if op.name == "div" and op.args[1].made_by("cross_entropy"):  # a mean, though its labels are constant
            return None
        if op.name in ("reshape", "scale") or self._scales(op):
            inner = self._factor_of_sum(next((a for a in op.args if a in self._statistics), op.args[0]))
            by = op.attrs.get("by", op.args[-1].number or 1)
            return inner and inner * (1 / by if op.name == "div" else by)
        return None

    @property
    def _sums(self) -> list[Term]:
        """A graph has its sizes as numbers, so it does not tell `x.sum()` from `x.sum() / len(x)`."""
        return [t for t in self._terms if not t.count and t.total in self._from_data]

    @property
    def _quotients(self) -> list[Term]:
        return [t for t in self._terms if t.count and not t.count.made_by("cross_entropy")]

    def probes(self) -> list[Value]:
        """What `settle` needs to know on the example."""
        quotients = [
            self._graph.combine("div", t.total, self._graph.cast(t.count, "f32"))
            for t in self._quotients
            if t.count
        ]
        return [t.total for t in self._sums] + quotients

    def settle(self, values: Sequence[float], growth: float, tolerance: float) -> None:
        """`values` are those of the probes, and the loss rises by `growth` when each row is there twice."""
        sums = self._sums
        telling = [i for i in range(len(sums)) if abs(values[i]) > 2 * tolerance]
        choices = [telling, ()] if len(telling) > _MOST_SUMS else _subsets(telling)
        best = min(choices, key=lambda chosen: abs(growth - sum(values[i] for i in chosen)))
        left = growth - sum(values[i] for i in best)
        if not abs(left) > tolerance:
            self._summed = [
                t for i, t in enumerate(sums) if i in best or i not in telling and self._looks_summed(t)
            ]
        elif any(abs(left - share * x) <= tolerance for x in values[len(sums) :] for share in (1, -0.5)):
            raise Error("the loss divides a sum by a mean, or a mean by a sum; write it as a sum over a sum")
        else:  # something mixes the rows
            self.settle_by_form()

    def settle_by_form(self) -> None:
        self._summed = [t for t in self._sums if self._looks_summed(t)]

    def _looks_summed(self, term: Term) -> bool:
        """It is a mean if it is divided by a multiple of the batch's rows; but a half is just a half."""
        if not (factor := self._factor_of_sum(term.total)):
            return False
        rows = abs(1 / factor) / self._rows
        return rows * self._rows < 2.5 or rows < 0.5 or abs(rows - round(rows)) > 1e-4 * rows

    def minimize(self, attrs: dict[str, Any]) -> Op:
        graph = self._graph
        groups: dict[tuple[Value | None, bool], Value] = {}
        for term in self._terms:
            key = (term.count, term in self._summed)
            groups[key] = graph.combine("add", groups[key], term.total) if key in groups else term.total
        if any(
            not t.count and t.total in self._statistics and not self._is_linear(t.total) for t in self._terms
        ):
            warnings.warn(
                "the loss is not linear in its sums over the batch, so it sees one micro-batch at a time, "
                "as in gradient accumulation",
                stacklevel=3,
            )
        if summed := [k for k, (_, is_summed) in enumerate(groups) if is_summed]:
            attrs = attrs | {"summed": summed}
        if len(groups) <= 1 and not any(count for count, _ in groups):
            return graph.add_op("minimize", [self._loss], [], **attrs)
        if len(groups) > 1 and any(_origin(count) in self._from_weights for count, _ in groups if count):
            raise Error(
                "a term of the loss is divided by a count that depends on parameters, buffers or "
                "dropout, but with several terms it may depend only on inputs; pass what it needs as one"
            )
        args = [x for (count, _), total in groups.items() for x in (total, count or graph.constant(1))]
        return graph.add_op("minimize", args, [], **attrs)


def _origin(x: Value) -> Value:
    return _origin(x.source) if x.made_by("cast") else x


def _subsets(items: Sequence[int]) -> list[Sequence[int]]:
    return [chosen for size in range(len(items) + 1) for chosen in itertools.combinations(items, size)]
