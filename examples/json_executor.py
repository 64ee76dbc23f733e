"""Runs a plan from its JSON alone, with NumPy, a thread for each rank, and unbuffered queues.

python examples/json_executor.py PLAN.json WEIGHTS.safetensors DATA.safetensors STEPS

It never reads a sub-program's `text`. It knows five ops, and SGD with clipping; see docs/plan-format.md.
"""

import json
import queue
import re
import sys
from collections import defaultdict
from concurrent.futures import ThreadPoolExecutor
from typing import Any, NamedTuple

import numpy as np
from safetensors.numpy import load_file

Tensors = dict[str, Any]


class Op(NamedTuple):
    results: list[str]
    name: str
    args: list[str]
    line: str

    def setting(self, key: str, default: float) -> float:
        found = re.search(rf"\b{key} = ([-+.\de]+)", self.line)
        return float(found[1]) if found else default


def parse(line: str) -> Op:
    (results, name, args), *_ = re.findall(r"^(?:(%.*?) = )?([\w.]+)(?:\((.*?)\))?", line)
    return Op(re.findall(r"%([^\s,]+)", results), name, re.findall(r"%([^\s,]+)", args), line)


def probabilities(logits: Any) -> Any:
    powers = np.exp(logits - logits.max(-1, keepdims=True))
    return powers / powers.sum(-1, keepdims=True)


def forward(op: Op, x: Any, other: Any = None) -> list[Any]:
    if op.name == "cross_entropy":
        return [-np.log(np.take_along_axis(probabilities(x), other[..., None], -1)).sum(), other.size]
    rules = {"embedding": lambda: x[other], "linear": lambda: x @ other.T, "add": lambda: x + other}
    return [np.tanh(x) if op.name == "tanh" else rules[op.name]()]


def gradient(op: Op, i: int, dy: Any, x: Any, other: Any = None) -> Any:
    """Of argument i."""
    if op.name == "cross_entropy":
        return dy * (probabilities(x) - np.eye(x.shape[-1])[other])
    if op.name == "embedding":
        return np.eye(len(x))[other.ravel()].T @ dy.reshape(other.size, -1)
    if op.name == "linear":
        return dy.reshape(-1, len(other)).T @ x.reshape(-1, x.shape[-1]) if i else dy @ other
    return dy * (1 - np.tanh(x) ** 2) if op.name == "tanh" else dy


class Rank:
    def __init__(self, plan: Any, rank: int, wires: Any, weights: Tensors, data: Tensors) -> None:
        self.plan, self.rank, self.wires, self.data = plan, rank, wires, data
        self.ops = [parse(line) for line in plan["source"].splitlines() if line.strip()]
        self.programs = {(p["stage"], p["type"]): p for p in plan["programs"]}
        self.weights = {name: x.astype("f8") for name, x in weights.items()}

    def step(self, step: int) -> float:
        self.first_micro_batch = step * self.plan["micro_batches"]
        self.values: dict[int, Tensors] = defaultdict(dict)  # by micro-batch, and so are the next two
        self.gradients: dict[int, Tensors] = defaultdict(dict)
        self.results_gradients: dict[int, Tensors] = defaultdict(dict)
        self.sums: Tensors = {}  # of the gradients of the parameters that this rank has yet to update
        self.shared: Tensors = {"@tally": np.zeros(2)}
        for job in self.plan["ranks"][self.rank]["jobs"]:
            self.run(self.programs[job["stage"], job["type"]], job["micro_batch_id"])
        return float(self.shared["@tally"][0] / self.shared["@tally"][1])

    def run(self, program: Any, batch: int) -> None:
        """A job receives, computes and sends. Only `opt` computes between its messages."""
        has_computed = program["type"] == "opt"
        for message in program["messages"]:
            if message["op"] == "recv":
                wire = self.wires[message["peer_rank"], self.rank]
                name, tensor = wire.get(timeout=30)
                wire.task_done()
                assert name == message["name"] and list(np.shape(tensor)) == message["shape"]
                self.take(name, tensor, batch, program["type"] == "opt")
                continue
            if not has_computed:
                self.compute(program, batch)
            has_computed = True
            wire = self.wires[self.rank, message["peer_rank"]]
            wire.put((message["name"], self.give(message, batch, program["type"] == "opt")))
            wire.join()
        if program["type"] == "opt":
            self.update()
        elif not has_computed:
            self.compute(program, batch)

    def take(self, name: str, tensor: Any, batch: int, in_opt: bool) -> None:
        base, _, kind = name.partition("@")
        if not in_opt:
            (self.gradients if kind else self.values)[batch][base] = tensor
        elif base and kind:  # another rank's share of a tied parameter's gradient
            self.sums[base] = self.sums.get(base, 0) + tensor
        else:
            (self.weights if base else self.shared)[name] = tensor

    def give(self, message: Any, batch: int, in_opt: bool) -> Any:
        name, shape = message["name"], message["shape"]
        base, _, kind = name.partition("@")
        if not in_opt:
            return self.gradients[batch].pop(base) if kind else self.values[batch][base]
        if base and kind:
            return self.sums.pop(base, np.zeros(shape))
        if base:
            self.update()
            return self.weights[base]
        if kind.startswith("squares"):  # one for each of a stage's parameters; only their sum matters
            has_told, self.shared["told"] = "told" in self.shared, True
            return np.full(shape, 0 if has_told else self.squares() / shape[0])
        return self.scale() if kind == "scale" else self.shared[name]

    def compute(self, program: Any, batch: int) -> None:
        ops, values = [self.ops[i] for i in program["source_ops"]], self.values[batch]
        for op in ops if program["type"] == "forward" else ():
            if op.name == "input":
                rows = program["values"][op.results[0]]["shape"][0]
                taken = (self.first_micro_batch + batch) * rows + np.arange(rows)
                values[op.results[0]] = self.data[op.results[0]].take(taken, 0, mode="wrap")
            elif op.name != "param":
                values.update(zip(op.results, forward(op, *self.arguments(op, batch)), strict=True))
        for op in reversed(ops) if program["type"].startswith("backward") else ():
            self.differentiate(op, batch, program["type"])

    def arguments(self, op: Op, batch: int) -> list[Any]:
        return [self.weights[name] if name in self.weights else self.values[batch][name] for name in op.args]

    def differentiate(self, op: Op, batch: int, half: str) -> None:
        gradients, kept = self.gradients[batch], self.results_gradients[batch]
        if op.name == "minimize" and half != "backward_w":
            gradients[op.args[0]] = 1
            self.shared["@tally"] = self.shared["@tally"] + self.arguments(op, batch)
        if not op.results or not op.args:
            return
        if half != "backward_w":
            kept[op.results[0]] = gradients.pop(op.results[0])
        args = self.arguments(op, batch)
        for i, name in enumerate(op.args):
            is_weight = name in self.weights
            if np.asarray(args[i]).dtype.kind == "f" and half != (
                "backward_b" if is_weight else "backward_w"
            ):
                sums = self.sums if is_weight else gradients
                sums[name] = sums.get(name, 0) + gradient(op, i, kept[op.results[0]], *args)

    def squares(self) -> float:
        return float(sum((x * x).sum() for x in self.sums.values()))

    def scale(self) -> Any:
        if "@scale" not in self.shared:
            others = sum(x.sum() for name, x in self.shared.items() if name.startswith("@squares"))
            share = 1 / self.shared["@tally"][1]
            norm = share * np.sqrt(self.squares() + others)
            self.shared["@scale"] = share * min(1, self.ops[-1].setting("clip_norm", np.inf) / (norm + 1e-6))
        return self.shared["@scale"]

    def update(self) -> None:
        rate = self.ops[-1].setting("lr", 0) * self.scale()
        self.weights |= {name: self.weights[name] - rate * x for name, x in self.sums.items()}
        self.sums = {}


def main(plan_file: str, weights: str, data: str, steps: str) -> None:
    with open(plan_file, encoding="utf-8") as file:
        plan = json.load(file)
    count = len(plan["ranks"])
    wires: dict[tuple[int, int], queue.Queue[Any]] = {
        (a, b): queue.Queue() for a in range(count) for b in range(count)
    }
    ranks = [Rank(plan, r, wires, load_file(weights), load_file(data)) for r in range(count)]
    with ThreadPoolExecutor(count) as pool:
        for step in range(int(steps)):
            print(list(pool.map(Rank.step, ranks, [step] * count))[0])


if __name__ == "__main__":
    main(*sys.argv[1:])
