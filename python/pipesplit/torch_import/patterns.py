"""Recognises, in a product, the layers that models spell out piece by piece."""

import math
from collections.abc import Callable

import torch

from .graph import Graph, Value

_PROBE = torch.cat([torch.linspace(-6, 6, 49), torch.tensor([-100.0, -20.0, 20.0, 100.0])]).double()
_ACTIVATIONS = [
    ("gelu", {}, torch.nn.functional.gelu(_PROBE)),
    ("gelu", {"approximate": "tanh"}, torch.nn.functional.gelu(_PROBE, approximate="tanh")),
    ("silu", {}, torch.nn.functional.silu(_PROBE)),
]
# Smooth functions only: a short formula of these that agrees at every probe agrees between them too.
_FUNCTIONS: dict[str, Callable[..., torch.Tensor]] = {
    "add": torch.add,
    "sub": torch.sub,
    "mul": torch.mul,
    "div": torch.div,
    "tanh": torch.tanh,
    "erf": torch.erf,
    "sigmoid": torch.sigmoid,
    "scale": lambda x, by: x * by,
    "pow": lambda x, exponent: x**exponent,
}
_LONGEST_FORMULA = 9


def _evaluate(y: Value, x: Value, depth: int) -> torch.Tensor | None:
    """y at the probes, if it is an element-wise formula of x alone."""
    if y is x:
        return _PROBE
    if y.number is not None:
        return torch.full_like(_PROBE, y.number)
    if not depth or y.op.name not in _FUNCTIONS:
        return None
    args = [_evaluate(arg, x, depth - 1) for arg in y.op.args]
    return None if any(arg is None for arg in args) else _FUNCTIONS[y.op.name](*args, **y.op.attrs)


def _activation(graph: Graph, y: Value) -> Value | None:
    """Formulas are compared by value, so it does not matter how a model arranged its own."""
    for x in [*y.op.args, *(inner for arg in y.op.args for inner in arg.op.args)]:
        values = _evaluate(y, x, _LONGEST_FORMULA) if x.shape == y.shape else None
        for name, attrs, expected in _ACTIVATIONS:
            if values is not None and torch.allclose(values, expected, rtol=0, atol=1e-7):
                return graph.pure(name, x, shape=None, dtype=None, **attrs)
    return None


def _is_square(y: Value, x: Value) -> bool:
    return (y.made_by("mul") and y.op.args == (x, x)) or _power_of(y, 2) is x


def _power_of(y: Value, exponent: float) -> Value | None:
    return y.source if y.made_by("pow") and y.op.attrs["exponent"] == exponent else None


def _normalized(graph: Graph, x: Value, total: Value | None) -> Value | None:
    """rms_norm(x), if `total` is mean(x ** 2) + eps over the last axis."""
    if total is None or not total.made_by("add"):
        return None
    for mean, eps in (total.op.args, total.op.args[::-1]):
        over_last = mean.made_by("mean") and mean.op.attrs["axes"] == [len(x.shape) - 1]
        if over_last and _is_square(mean.source, x) and eps.number is not None and 0 <= eps.number < math.inf:
            return graph.pure("rms_norm", x, graph.constant(1, "f32", x.shape[-1:]), eps=eps.number)
    return None


def _rms_norm(graph: Graph, y: Value) -> Value | None:
    if y.made_by("div"):
        return _normalized(graph, y.source, _power_of(y.op.args[1], 0.5))
    for a, b in (y.op.args, y.op.args[::-1]):
        if a.made_by("rms_norm") and a.op.args[1].number == 1 and b.shape == a.shape[-1:]:
            return graph.pure("rms_norm", a.source, b, eps=a.op.attrs["eps"])
        if found := _normalized(graph, a, _power_of(b, -0.5)):
            return found
    return None


def _swiglu(graph: Graph, y: Value) -> Value | None:
    for gate, up in (y.op.args, y.op.args[::-1]) if y.made_by("mul") else ():
        if gate.made_by("silu") and gate.shape == up.shape:
            return graph.pure("swiglu", gate.source, up)
    return None


def recognise(graph: Graph, y: Value) -> Value:
    """One op that computes `y`, where there is one; else y."""
    if y.dtype != "f32" or y.op.name not in ("mul", "div", "scale"):
        return y
    found = (
        _activation(graph, y) or (None if y.made_by("scale") else _rms_norm(graph, y)) or _swiglu(graph, y)
    )
    return found if found and found.shape == y.shape else y
