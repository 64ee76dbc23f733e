"""Reads the benchmark programs: just the ops and the plain spelling that they use."""

import json
import math
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

LINE = re.compile(r"(?:%([\w.]+)[^=]*= *)?(\w+)(?:\((.*?)\))? *(?:\{(.*)\})? *(?:: *\w+(\[.*\]))?")


@dataclass
class Op:
    result: str
    kind: str
    args: list[str]
    attrs: dict[str, Any]
    shape: list[int]  # of an input or a parameter


@dataclass
class Program:
    micro_batches: int
    sources: dict[str, Op]  # inputs and parameters
    ops: list[Op]

    @property
    def inputs(self) -> list[Op]:
        """The model's input, then the target."""
        return [op for op in self.sources.values() if op.kind == "input"]

    def matrix_flops(self, op: Op) -> int:
        """For one micro-batch, forward and backward, without attention's masked half."""
        first = self.inputs[0]
        rows = math.prod(first.shape) if first.result == "tokens" else first.shape[0]
        if op.kind == "linear":
            products = 2 if op.args[0] == first.result else 3
            return products * 2 * rows * math.prod(self.sources[op.args[1]].shape)
        if op.kind == "attention":
            return 6 * rows * first.shape[1] * self.sources["wte"].shape[1]
        return 0


def read_op(line: str) -> Op:
    match = LINE.fullmatch(line)
    if not match:
        raise SystemExit(f"the benchmark cannot read this line: {line}")
    result, kind, args, attrs, shape = (part or "" for part in match.groups())
    pairs = re.findall(r"(\w+) *= *([^,]+)", attrs)
    names = re.findall(r"%([\w.]+)", args)
    return Op(result, kind, names, {key: json.loads(text) for key, text in pairs}, json.loads(shape or "[]"))


def read_program(path: Path) -> Program:
    heading, *lines = path.read_text().splitlines()
    ops = [read_op(line) for line in lines if line and not line.startswith("#")]
    sources = {op.result: op for op in ops if op.kind in ("input", "param")}
    micro_batches = int(re.findall(r"--micro-batches (\d+)", heading)[0])
    return Program(micro_batches, sources, [op for op in ops if op.result not in sources])
