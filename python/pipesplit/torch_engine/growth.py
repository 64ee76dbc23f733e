"""Holds a trace's idea of how the loss grows with the rows against the model itself."""

import contextlib
import operator
import warnings
from typing import Any

import torch
from torch.fx.node import map_arg

from .._library import Error
from ..torch_import.comparison import NoDropout
from .batches import MicroBatch
from .checkpointing import inlining_checkpoints
from .statistics import ancestors_of, divides_by_counts_of_columns, marks_in
from .tracing import Objective, Trace

_CLOSE = {"f32": 1e-3, "bf16": 3e-2}


def _eager_loss(objective: Objective, batch: MicroBatch) -> float:
    buffers = {name: x.clone() for name, x in objective.named_buffers()}
    given = (batch.holding([x.clone() for x in batch.tensors]), batch.tensors[0].device.type)
    return float(torch.func.functional_call(objective, buffers, given))


def _traced_loss(objective: Objective, trace: Trace, batch: MicroBatch, gain: float) -> float:
    tensors, parameters = objective.tensors(), dict(objective.named_parameters())
    values: dict[Any, Any] = dict(zip(trace.inputs, batch.tensors, strict=True))
    values |= {
        node: tensors[name] if name in parameters else tensors[name].clone()
        for node, name in trace.stored.items()
    }
    needed = ancestors_of([trace.loss])
    for node in (node for node in trace.module.graph.nodes if node in needed and node not in values):
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        values[node] = (
            operator.attrgetter(node.target)(trace.module)
            if node.op == "get_attr"
            else node.target(*args, **kwargs)
        )
        if node in trace.gains:
            values[node] = values[node] * gain
    return float(values[trace.loss])


def _measure(objective: Objective, trace: Trace, batch: MicroBatch) -> str:
    once, twice = _eager_loss(objective, batch), _eager_loss(objective, batch.doubled())
    tolerance = _CLOSE[objective.precision] * (abs(once) + abs(twice))
    expected = 0.0
    if trace.gains:
        expected = _traced_loss(objective, trace, batch, 2) - _traced_loss(objective, trace, batch, 1)
    if not abs(twice - once - expected) > tolerance:
        return "as traced"
    later = _eager_loss(objective, batch.doubled().doubled()) - twice
    if abs(later - 2 * (twice - once)) > 0.1 * abs(later):
        return "as traced"  # it mixes the rows, as a contrastive loss does
    return "summed" if abs(twice - 2 * once) <= tolerance and not trace.counts else "partly summed"


def growth_of(objective: Objective, trace: Trace, batch: MicroBatch) -> str:
    """ "summed" where all of the loss is a sum over the rows that the trace took for a mean."""
    device = batch.tensors[0].device
    with (
        torch.no_grad(),
        torch.random.fork_rng([device] if device.type == "cuda" else []),
        NoDropout(),
        inlining_checkpoints(lambda _: None),
        contextlib.suppress(RuntimeError, ValueError, AssertionError, IndexError),  # it takes no other rows
    ):
        return _measure(objective, trace, batch)
    return "as traced"


def settle_gains(trace: Trace, growth: str) -> None:
    if growth == "partly summed":
        raise Error(
            "a part of the loss grows with the batch's rows in a way that micro-batches cannot add up to; "
            "write each such term as a plain x.sum() of its own"
        )
    if growth == "summed":
        trace.gains = marks_in(trace.module.graph, "whole")
    if divides_by_counts_of_columns(trace.loss, trace.inputs):
        warnings.warn(
            "the loss is divided by a count for each column, so it sees one micro-batch at a time, as in "
            "gradient accumulation",
            stacklevel=2,
        )
