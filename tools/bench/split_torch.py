"""Times torch's pipeline() on the residual network of bench_split.py.

usage: split_torch.py OPS STAGES
Prints the seconds for all of it, and for the part that is torch.export.
"""

import sys
import time
from typing import Any

import torch
from torch import nn
from torch.distributed.pipelining import Pipe, SplitPoint, pipeline


class Block(nn.Module):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__()
        self.norm, self.up, self.down = nn.RMSNorm(64), nn.Linear(64, 256), nn.Linear(256, 64, bias=False)

    def forward(self, x: Any) -> Any:
        return x + 0.5 * self.down(nn.functional.gelu(self.up(self.norm(x))))


def split(blocks: int, stages: int) -> tuple[float, float]:
    model = nn.Sequential(*(Block() for _ in range(blocks)))
    cuts = {str(blocks * stage // stages): SplitPoint.BEGINNING for stage in range(1, stages)}
    export, exporting = Pipe._trace_with_export, []

    def timed_export(*arguments: Any) -> Any:
        start = time.perf_counter()
        program = export(*arguments)
        exporting.append(time.perf_counter() - start)
        return program

    Pipe._trace_with_export = timed_export
    start = time.perf_counter()
    pipe = pipeline(model, (torch.zeros(8, 64),), split_spec=cuts)
    seconds = time.perf_counter() - start
    Pipe._trace_with_export = export
    assert pipe.num_stages == stages
    return seconds, exporting[0]


if __name__ == "__main__":
    ops, stages = map(int, sys.argv[1:])
    split(stages, stages)  # the first call imports much of torch
    print(*split(ops // 10, stages))
