"""A convolution, as one product over all of its windows."""

import math
from typing import Any

import torch

from .call import Call, require, rule
from .graph import Value
from .index_rules import take_rows


def _windows(sizes: tuple[int, ...], kernel: tuple[int, ...], *settings: list[int]) -> torch.Tensor:
    """For each window, its places in the image, counted from 1. Padding is place 0."""
    stride, padding, dilation = (each * (len(sizes) // len(each)) for each in settings)
    places = torch.arange(1, math.prod(sizes) + 1).reshape(sizes)
    places = torch.nn.functional.pad(places, [width for width in reversed(padding) for _ in "lr"])
    for axis, size in enumerate(kernel):
        places = places.unfold(axis, (size - 1) * dilation[axis] + 1, stride[axis])[..., :: dilation[axis]]
    return places.reshape(-1, math.prod(kernel))


@rule("conv1d conv2d conv3d")
def _convolution(
    call: Call,
    x: Any,
    weight: Any,
    bias: Any,
    stride: list[int],
    padding: Any,
    dilation: list[int],
    groups: int,
) -> Value:
    require(
        isinstance(padding, list) and len(x.shape) == len(weight.shape), "with no batch, or padding by name"
    )
    graph, x, weight = call.graph, call.value(x), call.value(weight)
    (rows, channels), outputs, depth = x.shape[:2], weight.shape[0], math.prod(weight.shape[1:])
    windows = _windows(x.shape[2:], weight.shape[2:], stride, padding, dilation)
    pixels = graph.swap(graph.reshape(x, (rows * channels, math.prod(x.shape[2:]))), 0, 1)
    table = graph.concat([graph.constant(0, "f32", (1, rows * channels)), pixels], 0)
    taken = graph.reshape(take_rows(call, table, windows), (*windows.shape, rows, groups, channels // groups))
    patches = graph.reshape(graph.transpose(taken, [2, 3, 4, 1, 0]), (rows, groups, depth, len(windows)))
    filters = graph.reshape(weight, (groups, outputs // groups, depth))
    y = graph.reshape(
        graph.matmul(filters, patches, (rows, groups, outputs // groups, len(windows))), call.shape
    )
    if bias is None:
        return y
    return graph.combine("add", y, graph.reshape(call.value(bias), (outputs, *[1] * (len(x.shape) - 2))))
