"""A step's batch as micro-batches."""

from collections.abc import Hashable
from dataclasses import dataclass
from typing import Any

import torch
from torch.utils import _pytree as pytree


@dataclass
class MicroBatch:
    number: int  # in the step
    leaves: list[Any]
    layout: Any
    rows: int
    share: float  # of the step's rows

    @property
    def tensors(self) -> list[torch.Tensor]:
        return [x for x in self.leaves if torch.is_tensor(x)]

    def holding(self, tensors: list[torch.Tensor]) -> Any:
        """In the batch's own form, with other tensors."""
        given = iter(tensors)
        return pytree.tree_unflatten(
            [next(given) if torch.is_tensor(x) else x for x in self.leaves], self.layout
        )

    @property
    def form(self) -> Hashable:
        """What a trace depends on."""
        return str(self.layout), *((x.shape, x.dtype) if torch.is_tensor(x) else repr(x) for x in self.leaves)

    def doubled(self) -> "MicroBatch":
        leaves = [torch.cat([x, x]) if _has_rows(x, self.rows) else x for x in self.leaves]
        return MicroBatch(self.number, leaves, self.layout, 2 * self.rows, self.share)


def _has_rows(x: Any, rows: int) -> bool:
    return bool(torch.is_tensor(x) and x.dim() and len(x) == rows)


def micro_batches_of(batch: Any, count: int, device: torch.device) -> list[MicroBatch]:
    """The longer ones come first. There are fewer than `count` where there are fewer rows."""
    leaves, layout = pytree.tree_flatten(dict(batch) if hasattr(batch, "keys") else tuple(batch))
    rows = next((len(x) for x in leaves if torch.is_tensor(x) and x.dim()), 0)
    if not rows:
        raise ValueError("the batch has no tensor with rows")
    count = min(count, rows)
    leaves = [x.to(device) if torch.is_tensor(x) else x for x in leaves]
    parts = [x.tensor_split(count) if _has_rows(x, rows) else [x] * count for x in leaves]
    sizes = [rows // count + (i < rows % count) for i in range(count)]
    return [
        MicroBatch(
            i, [x.contiguous() if torch.is_tensor(x) else x for x in own], layout, sizes[i], sizes[i] / rows
        )
        for i, own in enumerate(zip(*parts, strict=True))
    ]
