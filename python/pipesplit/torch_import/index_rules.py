"""Rules for the ops that read or write at indices."""

import math
from typing import Any

import torch

from .call import Call, require, rule
from .graph import Graph, Value, joined_shape, narrowest


def take_rows(call: Call, table: Value, ids: Any) -> Value:
    """Rows of a matrix. Constant ids that count upwards, such as positions, make a slice."""
    graph, shape = call.graph, (*ids.shape, table.shape[1])
    if isinstance(ids, torch.Tensor) and ids.numel():
        first = int(ids.flatten()[0])
        rising = torch.arange(first, first + ids.numel())
        if torch.equal(ids.flatten().long().cpu(), rising) and 0 <= first <= table.shape[0] - ids.numel():
            return graph.reshape(graph.slice(table, 0, first, first + ids.numel()), shape)
    if table.dtype == "f32":
        return graph.pure("embedding", table, call.value(ids), shape=shape)
    places = _for_each_column(graph, call.value(ids), table)
    return graph.reshape(graph.pure("gather", table, places, shape=places.shape, axis=0), shape)


def _for_each_column(graph: Graph, ids: Value, table: Value) -> Value:
    count = math.prod(ids.shape)
    return graph.broadcast(graph.reshape(ids, (count, 1)), (count, table.shape[1]))


def _row_numbers(call: Call, sizes: list[int], indices: list[Any]) -> Any:
    """Negative indices count from the end. One that is out of range gives a row that is so too."""
    kinds = {str(ids.dtype) for ids in indices}
    require(kinds <= {"i32", "i64", "torch.int32", "torch.int64"}, "with a mask")
    if all(isinstance(ids, torch.Tensor) for ids in indices):
        return torch.arange(math.prod(sizes)).reshape(sizes)[tuple(ids.cpu() for ids in indices)]
    graph = call.graph
    rows = zero = graph.constant(0, "i64")
    is_outside = graph.constant(0, "bool")
    for size, given in zip(sizes, indices, strict=True):
        ids, end = call.value(given, "i64"), graph.constant(size, "i64")
        ids = graph.where(graph.compare(ids, "lt", zero), graph.combine("add", ids, end), ids)
        for relation, bound in (("lt", zero), ("ge", end)):
            is_outside = graph.combine("add", is_outside, graph.compare(ids, relation, bound))
        rows = graph.combine("add", graph.combine("mul", rows, end), ids)
    return graph.masked_fill(rows, is_outside, math.prod(sizes))


def _as_table(graph: Graph, x: Value, axes: list[int]) -> tuple[Value, list[int]]:
    """With a row for each place along those axes; and the other axes."""
    others = [axis for axis in range(len(x.shape)) if axis not in axes]
    shape = [math.prod(x.shape[axis] for axis in part) for part in (axes, others)]
    return graph.reshape(graph.transpose(x, axes + others), shape), others


def _indexed_axes(indices: list[Any]) -> list[int]:
    return [axis for axis, ids in enumerate(indices) if ids is not None]


def _axes_before_indices(axes: list[int]) -> int:
    """The indices' axes replace those that they index, if these are neighbours, or else come first."""
    return axes[0] if axes[-1] - axes[0] < len(axes) else 0


@rule("index _unsafe_index")
def _index(call: Call, x: Any, indices: list[Any]) -> Value:
    graph, x, axes = call.graph, call.value(x), _indexed_axes(indices)
    table, others = _as_table(graph, x, axes)
    rows = _row_numbers(call, [x.shape[axis] for axis in axes], [indices[axis] for axis in axes])
    taken = graph.reshape(take_rows(call, table, rows), (*rows.shape, *(x.shape[axis] for axis in others)))
    count, before = len(rows.shape), _axes_before_indices(axes)
    order = [*range(count, count + before), *range(count), *range(count + before, len(taken.shape))]
    return graph.transpose(taken, order)


@rule("index_select")
def _index_select(call: Call, x: Any, axis: int, ids: Any) -> Value:
    return call.graph.reshape(_index(call, x, [None] * (axis % len(x.shape)) + [ids]), call.shape)


def _is_overwritten(graph: Graph, places: Value, axis: int) -> Value:
    """Whether a later one along the axis is the same."""
    axis, narrow = axis % len(places.shape), narrowest(places)
    if len(narrow.shape) == len(places.shape) and narrow.shape[axis] == places.shape[axis]:
        places = narrow
    before, count, after = places.shape[:axis], places.shape[axis], places.shape[axis + 1 :]
    shapes = (*before, count, 1, *after), (*before, 1, count, *after)
    own, other = (graph.reshape(places, shape) for shape in shapes)
    numbers = graph.pure("iota", shape=(count,), dtype="i64")
    first, second = (graph.reshape(numbers, (*pair, *[1] * len(after))) for pair in ((count, 1), (1, count)))
    later = graph.combine("mul", graph.compare(own, "eq", other), graph.compare(first, "lt", second))
    return graph.reshape(graph.cast(graph.reduce("sum", later, [axis + 1]), "bool"), places.shape)


def _scattered(graph: Graph, x: Value, axis: int, places: Value, new: Value, adds: bool) -> Value:
    """Of several that are written to one place the last stays, and all get its gradient, as in torch."""
    if adds:
        return graph.pure("scatter_add", x, places, new, axis=axis)
    wide = "f32" if x.dtype == "f32" else "i64"
    zeros, ones = graph.constant(0, wide, x.shape), graph.constant(1, wide, places.shape)
    is_written = graph.cast(graph.pure("scatter_add", zeros, places, ones, axis=axis), "bool")
    if new.number is not None:
        return graph.masked_fill(x, is_written, new.number)
    new = graph.cast(new, wide)
    nothing = graph.combine("sub", new, graph.pure("stop_gradient", new))
    last = graph.where(_is_overwritten(graph, places, axis), nothing, new)
    return graph.where(
        is_written, graph.cast(graph.pure("scatter_add", zeros, places, last, axis=axis), x.dtype), x
    )


@rule("index_put")
def _index_put(call: Call, x: Any, indices: list[Any], new: Any, adds: bool) -> Value:
    graph, x, new, axes = call.graph, call.value(x), call.value(new, call.dtype), _indexed_axes(indices)
    if (
        len(indices) == 1
        and str(indices[0].dtype).endswith("bool")
        and math.prod(new.shape) == 1
        and not adds
    ):
        mask = call.value(indices[0])
        mask = graph.reshape(mask, mask.shape + (1,) * (len(x.shape) - len(mask.shape)))
        return call.graph.where(mask, graph.reshape(new, ()), x)
    table, others = _as_table(graph, x, axes)
    rows = call.value(_row_numbers(call, [x.shape[axis] for axis in axes], [indices[axis] for axis in axes]))
    sizes, before = [x.shape[axis] for axis in others], _axes_before_indices(axes)
    shape = (*sizes[:before], *rows.shape, *sizes[before:])
    new = graph.reshape(graph.broadcast(new, joined_shape(new.shape, shape)), shape)
    lines = _as_table(graph, new, list(range(before, before + len(rows.shape))))[0]
    table = _scattered(graph, table, 0, _for_each_column(graph, rows, table), lines, adds)
    order = axes + others
    spread = graph.reshape(table, [x.shape[axis] for axis in order])
    return graph.transpose(spread, [order.index(axis) for axis in range(len(order))])


@rule("index_copy index_add")
def _index_copy(call: Call, x: Any, axis: int, ids: Any, new: Any, alpha: float = 1) -> Value:
    require(alpha == 1, "with alpha")
    return _index_put(call, x, [None] * (axis % len(x.shape)) + [ids], new, call.name == "index_add")


def _cut_to(graph: Graph, x: Value, places: Value, but: int | None = None) -> Value:
    """torch's indices may be shorter than their tensor along any axis."""
    for axis, size in enumerate(places.shape):
        if but is None or axis != but % len(x.shape):
            x = graph.slice(x, axis, 0, size)
    return x


@rule("gather")
def _gather(call: Call, x: Any, axis: int, index: Any, _sparse: bool) -> Value:
    places = call.value(index)
    lined_up = _cut_to(call.graph, call.value(x), places, axis)
    return call.graph.pure("gather", lined_up, places, shape=call.shape, axis=axis)


@rule("scatter scatter_add")
def _scatter(call: Call, x: Any, axis: int, index: Any, new: Any, reduction: str | None = None) -> Value:
    graph, x, places, new = call.graph, call.value(x), call.value(index), call.value(new, call.dtype)
    require(reduction is None, "with reduce")
    require(_cut_to(graph, x, places, axis) is x, "with indices for a part of its tensor")
    new = _cut_to(graph, new, places) if new.shape else graph.broadcast(new, places.shape)
    return _scattered(graph, x, axis, places, new, call.name == "scatter_add")


@rule("one_hot")
def _one_hot(call: Call, ids: Value, _classes: int) -> Value:
    graph = call.graph
    places = graph.reshape(ids, (*ids.shape, 1))
    return _scattered(
        graph, graph.constant(0, "i64", call.shape), -1, places, graph.constant(1, "i64", places.shape), False
    )


@rule("histc")
def _histogram(call: Call, x: Value, bins: int, low: float, high: float) -> Value:
    require(low < high, "with no bounds")
    graph = call.graph
    x = graph.reshape(graph.cast(x, "f32"), (math.prod(x.shape),))
    above = graph.scale(graph.combine("sub", x, graph.constant(low)), bins)
    places = graph.pure("clamp", graph.combine("div", above, graph.constant(high - low)), min=0, max=bins - 1)
    is_inside = graph.combine(
        "mul", graph.compare(x, "ge", graph.constant(low)), graph.compare(x, "le", graph.constant(high))
    )
    zeros = graph.constant(0, "f32", call.shape)
    return _scattered(graph, zeros, 0, graph.cast(places, "i64"), graph.cast(is_inside, "f32"), True)
