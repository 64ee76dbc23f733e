"""One of two ranks that train a benchmark program with torch.distributed.pipelining, on gloo.

usage: step_torch.py PROGRAM RANK MEETING_FILE STEPS SCHEDULE...
Prints a line of JSON after each step.
"""

import json
import resource
import sys
import time
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from torch.distributed.pipelining import PipelineStage, Schedule1F1B, ScheduleGPipe
from torch.nn import functional

from step_program import Op, Program, read_program

SCHEDULES = {"1f1b": Schedule1F1B, "gpipe": ScheduleGPipe}
FILLS = {"normal": lambda shape: 0.02 * torch.randn(shape), "zeros": torch.zeros, "ones": torch.ones}


def attention(q: Any, k: Any, v: Any, heads: int, causal: bool) -> Any:
    parts = (x.unflatten(2, (heads, -1)).transpose(1, 2) for x in (q, k, v))
    return functional.scaled_dot_product_attention(*parts, is_causal=causal).transpose(1, 2).flatten(2)


FUNCTIONS: dict[str, Any] = {
    "add": torch.add,
    "attention": attention,
    "embedding": lambda table, ids: functional.embedding(ids, table),
    "gelu": functional.gelu,
    "layer_norm": lambda x, w, b: functional.layer_norm(x, w.shape, w, b),
    "linear": functional.linear,
    "relu": functional.relu,
}


class Stage(torch.nn.Module):  # type: ignore[misc]
    def __init__(self, program: Program, ops: list[Op], first: str) -> None:
        super().__init__()
        self.ops, self.first = ops, first
        sources = [program.sources[name] for op in ops for name in op.args if name in program.sources]
        used = {op.result: op for op in sources if op.kind == "param"}
        self.names = list(used)
        self.weights = torch.nn.ParameterList(
            FILLS[op.attrs.get("init", "normal")](op.shape) for op in used.values()
        )
        self.last_use = {name: op for op in ops for name in op.args}

    def forward(self, x: Any) -> Any:
        values = {self.first: x, **dict(zip(self.names, self.weights, strict=True))}
        for op in self.ops:
            if op.kind == "slice":
                # One split for q, k and v, as a model written for torch has it: its gradient is cheaper.
                whole, size = op.args[0], op.attrs["end"] - op.attrs["start"]
                if not isinstance(values[whole], tuple):
                    values[whole] = values[whole].split(size, op.attrs["axis"])
                x = values[whole][op.attrs["start"] // size]
            else:
                x = FUNCTIONS[op.kind](*(values[name] for name in op.args), **op.attrs)
            values[op.result] = x
            for name in op.args:
                if self.last_use[name] is op:
                    del values[name]
        return x


def build_stage(program: Program, rank: int) -> Stage:
    """Cuts where only one value crosses, and the matrix work is most nearly halved."""
    target = program.inputs[1].result
    ops = program.ops[: next(i for i, op in enumerate(program.ops) if target in op.args)]
    flops = [program.matrix_flops(op) for op in ops]

    def crossing(cut: int) -> set[str]:
        return {op.result for op in ops[:cut]} & {name for op in ops[cut:] for name in op.args}

    cuts = [cut for cut in range(len(ops), 0, -1) if len(crossing(cut)) == 1]
    cut = min(cuts, key=lambda cut: max(sum(flops[:cut]), sum(flops[cut:])))
    if rank == 0:
        return Stage(program, ops[:cut], program.inputs[0].result)
    return Stage(program, ops[cut:], crossing(cut).pop())


def cross_entropy(logits: Any, labels: Any) -> Any:
    return functional.cross_entropy(logits.flatten(0, 1), labels.flatten())


def train(path: Path, rank: int, steps: int, schedules: list[str]) -> None:
    program = read_program(path)
    model = build_stage(program, rank)
    settings = {key: program.ops[-1].attrs[key] for key in ("lr", "weight_decay")}
    optimizer = torch.optim.AdamW(model.parameters(), fused=True, **settings)
    rows, width = program.inputs[rank].shape
    shape, table = (rows * program.micro_batches, width), program.sources.get("wte")
    loss = cross_entropy if table else functional.mse_loss
    for name in schedules:
        stage = PipelineStage(model, rank, 2, torch.device("cpu"))
        schedule = SCHEDULES[name](stage, program.micro_batches, loss_fn=loss)
        for step in range(1, steps + 1):
            batch = torch.randint(table.shape[0], shape) if table else torch.randn(shape)
            start = time.perf_counter()
            if rank == 0:
                schedule.step(batch)
            else:
                schedule.step(target=batch, return_outputs=False)
            optimizer.step()
            optimizer.zero_grad()
            seconds = time.perf_counter() - start
            peak = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss
            print(json.dumps({"schedule": name, "step": step, "seconds": seconds, "peak": peak}), flush=True)


def main() -> None:
    path, rank, meeting, steps, *schedules = sys.argv[1:]
    torch.set_num_threads(1)
    dist.init_process_group("gloo", store=dist.FileStore(meeting, 2), rank=int(rank), world_size=2)
    train(Path(path), int(rank), int(steps), schedules)
    dist.barrier()
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
