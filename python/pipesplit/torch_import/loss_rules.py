"""Rules for losses."""

from typing import Any

from .call import Call, require, rule
from .graph import Graph, Value
from .index_rules import take_rows
from .tensor_rules import softplus

_NONE, _MEAN, _SUM = range(3)  # torch's numbers for a loss's reduction


def _reduced(call: Call, losses: Value, reduction: int, weights: Value | None = None) -> Value:
    graph, axes = call.graph, range(len(losses.shape))
    if reduction == _MEAN and weights:
        losses = graph.combine("div", graph.reduce("sum", losses, axes), graph.reduce("sum", weights, axes))
    elif reduction != _NONE:
        losses = graph.reduce("mean" if reduction == _MEAN else "sum", losses, axes)
    return graph.reshape(losses, call.shape)


def _classes_last(graph: Graph, x: Value) -> Value:
    return graph.transpose(x, [0, *range(2, len(x.shape)), 1]) if len(x.shape) > 2 else x


def _log_probabilities(graph: Graph, logits: Value) -> Value:
    total = graph.pure("logsumexp", logits, shape=(*logits.shape[:-1], 1), axis=-1, keep=True)
    return graph.combine("sub", logits, total)


def _mixed(graph: Graph, own: Value, logs: Value, smoothing: float) -> Value:
    """Each row's loss, from its label's log probability and those of all classes."""
    own = graph.scale(own, smoothing - 1)
    return (
        graph.combine("sub", own, graph.scale(graph.reduce("mean", logs, [-1]), smoothing))
        if smoothing
        else own
    )


def _of_labels(
    call: Call,
    logs: Value,
    labels: Value,
    weight: Any,
    reduction: int,
    ignore_index: int,
    smoothing: float = 0,
) -> Value:
    graph = call.graph
    labels = graph.reshape(labels, (*logs.shape[:-1], 1))
    is_ignored = graph.compare(labels, "eq", graph.constant(ignore_index, labels.dtype))
    places = graph.masked_fill(labels, is_ignored, 0)
    shares = graph.constant(1, "f32", labels.shape)
    if weight is not None:
        logs = graph.combine("mul", logs, call.value(weight))
        table = graph.reshape(call.value(weight), (logs.shape[-1], 1))
        shares = graph.reshape(take_rows(call, table, places), labels.shape)
    own = graph.pure("gather", logs, places, shape=places.shape, axis=-1)
    losses = graph.masked_fill(_mixed(graph, own, logs, smoothing), is_ignored, 0)
    counted = graph.combine("mul", shares, graph.cast(graph.negation(is_ignored), "f32"))
    return _reduced(call, losses, reduction, counted)


@rule("nll_loss nll_loss_nd")
def _negative_log_likelihood(call: Call, logs: Any, labels: Any, *settings: Any) -> Value:
    return _of_labels(call, _classes_last(call.graph, call.value(logs)), call.value(labels), *settings)


@rule("cross_entropy_loss")
def _cross_entropy(
    call: Call, logits: Any, labels: Any, weight: Any, reduction: int, ignore_index: int, smoothing: float
) -> Value:
    graph, labels = call.graph, call.value(labels)
    logits = _classes_last(graph, call.value(logits))
    if labels.dtype == "f32":
        logs = _log_probabilities(graph, logits)
        logs = logs if weight is None else graph.combine("mul", logs, call.value(weight))
        own = graph.reduce("sum", graph.combine("mul", logs, _classes_last(graph, labels)), [-1])
        return _reduced(call, _mixed(graph, own, logs, smoothing), reduction)
    if weight is not None or smoothing or reduction == _NONE:
        logs = _log_probabilities(graph, logits)
        return _of_labels(call, logs, labels, weight, reduction, ignore_index, smoothing)
    if logits.made_by("reshape") and logits.source.shape[-1:] == logits.shape[-1:]:
        logits = logits.source  # which saves a copy of the largest tensor of a language model
    args = [logits, graph.reshape(labels, logits.shape[:-1])]
    total, count = graph.add_op("cross_entropy", args, [("f32", ())] * 2, ignore_index=ignore_index).results
    return total if reduction == _SUM else graph.combine("div", total, count)


@rule("binary_cross_entropy_with_logits")
def _binary_cross_entropy(
    call: Call, x: Any, target: Any, weight: Any, of_positives: Any, reduction: int
) -> Value:
    require(of_positives is None, "with pos_weight")
    graph, x = call.graph, call.value(x)
    losses = graph.combine("sub", softplus(graph, x), graph.combine("mul", x, call.value(target, "f32")))
    return _reduced(
        call, losses if weight is None else graph.combine("mul", losses, call.value(weight)), reduction
    )


@rule("mse_loss")
def _squared_error(call: Call, x: Any, target: Any, reduction: int) -> Value:
    error = call.graph.combine("sub", call.value(x, "f32"), call.value(target, "f32"))
    return _reduced(call, call.graph.combine("mul", error, error), reduction)
