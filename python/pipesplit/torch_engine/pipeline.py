"""Runs a plan's job lists on a trace, with torch's kernels."""

import json
import operator
import threading
from collections import Counter
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any

import torch
from torch.fx import Node
from torch.fx.node import map_arg

from .._library import Error
from ..compiler import Program, split
from . import shortcuts
from .batches import MicroBatch
from .checkpointing import schedule_with
from .program import Line, lines_of
from .statistics import MARK, ancestors_of
from .tracing import Trace, is_random
from .world import Stopped, World

_drawing = threading.Lock()  # torch has one generator for all threads


@dataclass
class Sums:
    """What a step's micro-batches add to."""

    losses: torch.Tensor  # one for each
    counts: torch.Tensor  # a row for each, from a pass that was given none
    #: By parameter and the number of the part, with the rank that has it.
    gradients: dict[tuple[str, int, int], torch.Tensor] = field(default_factory=dict)


def _constant(trace: Trace, node: Node, stored: Mapping[str, torch.Tensor]) -> Any:
    return (
        stored[trace.stored[node]]
        if node in trace.stored
        else operator.attrgetter(str(node.target))(trace.module)
    )


def counts_of(trace: Trace, batch: MicroBatch, stored: Mapping[str, torch.Tensor]) -> list[torch.Tensor]:
    """Each is this micro-batch's part of the whole batch's."""
    values: dict[Node, Any] = dict(zip(trace.inputs, batch.tensors, strict=True))
    needed = ancestors_of(trace.counts)
    for node in (node for node in trace.module.graph.nodes if node in needed and node not in values):
        args, kwargs = map_arg((node.args, node.kwargs), values.__getitem__)
        target: Any = node.target
        values[node] = (
            target(*args, **kwargs) if node.op == "call_function" else _constant(trace, node, stored)
        )
    return [values[node].double() * (1 if node.args[1] == "sum" else batch.share) for node in trace.counts]


@dataclass
class _Step:
    """One run of a node. Its value and its arguments are held under keys: a node itself, unless repeated."""

    node: Node
    key: Hashable
    sources: dict[Node, Hashable]


def _steps_of(programs: Sequence[Any], lines: Sequence[Line]) -> dict[tuple[int, str], list[_Step]]:
    """A stage's backward pass uses its own results of the forward ops that it runs again."""
    again = {
        (p["stage"], node): (node,)
        for p in programs
        for i in p["source_ops"]
        for node in lines[i].nodes
        if lines[i].is_repeatable and p["type"] != "forward"
    }

    def step(p: Any, node: Node) -> _Step:
        keys = {} if p["type"] == "forward" else again
        sources: dict[Node, Hashable] = {x: keys.get((p["stage"], x), x) for x in node.all_input_nodes}
        return _Step(node, keys.get((p["stage"], node), node), sources)

    return {
        (p["stage"], p["type"]): [step(p, node) for i in p["source_ops"] for node in lines[i].nodes]
        for p in programs
    }


class Pipeline:
    """A trace, and its plan for so many micro-batches."""

    def __init__(self, trace: Trace, pp: int, micro_batches: int, schedule: str, recompute: bool) -> None:
        lines = lines_of(trace, recompute)
        recompute = any(line.is_repeatable for line in lines)
        self.trace = trace
        self.plan = split(
            Program("".join(f"{line.text}\n" for line in lines), "<the model's trace>"),
            pp,
            micro_batches,
            schedule_with(schedule, recompute),
            recompute=recompute,
        )
        document = json.loads(self.plan.to_json())
        self.named = {node.name: node for node in trace.module.graph.nodes}
        self.jobs = {rank["rank"]: rank["jobs"][:-1] for rank in document["ranks"]}
        self.steps = _steps_of(document["programs"], lines)
        self.messages = {(p["stage"], p["type"]): p["messages"] for p in document["programs"]}
        self.parts: dict[Node, list[tuple[str, int]]] = {}
        for name, gradient in trace.gradients.items():
            for k, part in enumerate(gradient):
                self.parts.setdefault(part, []).append((name, k))
        self.written = {new: trace.stored[buffer] for buffer, new in trace.writes.items()}
        # A rank runs the same nodes for each micro-batch, whichever jobs hold them.
        self.rank_of: dict[Node, int] = {}
        self.uses: dict[int, Counter[Hashable]] = {rank: Counter() for rank in self.jobs}
        for rank, jobs in self.jobs.items():
            for kind in ((j["stage"], j["type"]) for j in jobs if not j["micro_batch_id"]):
                self.rank_of |= {step.node: rank for step in self.steps[kind]}
                self.uses[rank].update(x for step in self.steps[kind] for x in step.sources.values())
                self.uses[rank].update(
                    self.named[m["name"]] for m in self.messages[kind] if m["op"] == "send"
                )
        # For each node that is computed once a step, whether anything but its like in its own job needs it.
        self.steady: dict[Node, bool] = {}
        steady = shortcuts.steady_nodes(trace)
        for steps in self.steps.values():
            own = steady.intersection(step.node for step in steps)
            self.steady |= {node: not own.issuperset(node.users) for node in own}
        self.draws = {node: i for i, node in enumerate(filter(is_random, trace.module.graph.nodes))}

    def users_of_tensors(self) -> dict[str, list[int]]:
        """The ranks that need each parameter and buffer."""
        return {
            name: [rank for rank, uses in self.uses.items() if node in uses]
            for node, name in self.trace.stored.items()
        }

    def run(
        self,
        world: World,
        stored: Mapping[str, torch.Tensor],
        batches: Sequence[MicroBatch],
        counts: Sequence[torch.Tensor] | None,
        seed: int,
        sums: Sums,
    ) -> None:
        wires = world.wires()
        ranks = [_Rank(self, rank, wires, stored, batches, counts, seed, sums) for rank in world.ranks]
        if len(ranks) == 1:
            return ranks[0].run()
        with ThreadPoolExecutor(len(ranks)) as pool:
            try:
                for done in [pool.submit(rank.run) for rank in ranks]:
                    done.result()
            finally:
                wires.stop()


@dataclass
class _Rank:
    pipeline: Pipeline
    rank: int
    wires: Any
    stored: Mapping[str, torch.Tensor]
    batches: Sequence[MicroBatch]
    counts: Sequence[torch.Tensor] | None
    seed: int
    sums: Sums

    def run(self) -> None:
        self.values = [self._start(batch) for batch in self.batches]
        self.uses = [self.pipeline.uses[self.rank].copy() for _ in self.batches]
        self.posted: list[dict[Hashable, Callable[[], Any]]] = [{} for _ in self.batches]
        self.steady: dict[Node, Any] = {}
        where = "the start"
        try:
            with torch.no_grad():
                for job in self.pipeline.jobs[self.rank]:
                    number = self.batches[job["micro_batch_id"]].number
                    where = f"{job['type']} (stage {job['stage']}, micro-batch {number})"
                    self._run_job((job["stage"], job["type"]), job["micro_batch_id"])
                for i, unused in enumerate(self.posted):
                    self._await(list(unused), i)
                self.wires.finish()
        except Stopped:
            pass
        except BaseException as cause:
            self.wires.stop()
            if not isinstance(cause, Exception):
                raise
            raise Error(f"rank {self.rank} failed in {where}: {cause}", "run") from cause

    def _start(self, batch: MicroBatch) -> dict[Hashable, Any]:
        trace = self.pipeline.trace
        values: dict[Hashable, Any] = dict(zip(trace.inputs, batch.tensors, strict=True))
        values[trace.share] = torch.tensor(batch.share, device=batch.tensors[0].device)
        for node in self.pipeline.uses[self.rank]:
            if isinstance(node, Node) and (node in trace.stored or node.op == "get_attr"):
                values[node] = _constant(trace, node, self.stored).detach()
        return values

    def _release(self, key: Hashable, i: int) -> None:
        self.uses[i][key] -= 1
        if not self.uses[i][key]:
            del self.values[i][key]

    def _await(self, keys: Iterable[Hashable], i: int) -> None:
        for key in keys:
            if arrived := self.posted[i].pop(key, None):
                self.values[i][key] = arrived()

    def _run_job(self, kind: tuple[int, str], i: int) -> None:
        messages = self.pipeline.messages[kind]
        self.wires.begin(kind)
        carried = [(m["op"], self.pipeline.named[m["name"]], m["peer_rank"]) for m in messages]
        for node, peer in ((node, peer) for op, node, peer in carried if op == "recv"):
            self.posted[i][node] = self.wires.receive(node.meta.get("val"), self.rank, peer)
        for step in self.pipeline.steps[kind]:
            self._await(step.sources.values(), i)
            self._run_step(step, i)
        for node, peer in ((node, peer) for op, node, peer in carried if op == "send"):
            self._await([node], i)
            self.wires.send(self.values[i][node], node.meta.get("val"), self.rank, peer)
            self._release(node, i)

    def _compute(self, node: Node, batch: MicroBatch, args: Any, kwargs: Any) -> Any:
        trace = self.pipeline.trace
        target: Any = node.target
        if node in trace.counts and self.counts is None:
            own = args[0].double() * (1 if node.args[1] == "sum" else batch.share)
            self.sums.counts[batch.number, trace.counts.index(node)] = own
        elif node in trace.counts and self.counts is not None:
            whole = self.counts[trace.counts.index(node)] * (batch.share if node.args[1] == "sum" else 1)
            return whole.to(args[0].dtype if args[0].is_floating_point() else torch.float32)
        if target is MARK:
            return args[0] / batch.share if node in trace.gains else args[0]
        if node in trace.guards:
            args = (args[0], args[1] * batch.share, *args[2:])
        if node not in self.pipeline.draws:
            return shortcuts.call(target, args, kwargs)
        with _drawing:
            key = hash((self.seed, batch.number, self.pipeline.draws[node])) % 2**63
            device = batch.tensors[0].device
            generators = torch.cuda.default_generators if device.type == "cuda" else [torch.default_generator]
            generators[device.index or 0].manual_seed(key)
            return target(*args, **kwargs)

    def _run_step(self, step: _Step, i: int) -> None:
        pipeline, node, values, batch = self.pipeline, step.node, self.values[i], self.batches[i]
        for buffer in pipeline.trace.writes.keys() & step.sources:
            if values[buffer].data_ptr() == self.stored[pipeline.trace.stored[buffer]].data_ptr():
                values[buffer] = values[buffer].clone()  # later micro-batches change it
        result: Any
        args, kwargs = map_arg((node.args, node.kwargs), lambda x: values[step.sources[x]])
        parts = [(name, k, self.rank) for name, k in pipeline.parts.get(node, ())]
        is_only_added = len(parts) == 1 and node not in pipeline.steady and not self.uses[i][node]
        total = self.sums.gradients.get(parts[0]) if is_only_added else None
        if total is not None and shortcuts.add_in_place(total, node.target, args):
            result, parts = None, []
        elif node in self.steady:
            result = self.steady[node]
        else:
            result = self._compute(node, batch, args, kwargs)
            if node in pipeline.steady:
                self.steady[node] = result if pipeline.steady[node] or node in pipeline.parts else None
        if self.uses[i][step.key]:
            values[step.key] = result
        for used in step.sources.values():
            self._release(used, i)
        if node is pipeline.trace.loss:
            self.sums.losses[batch.number] = result.double() * batch.share
        if node in pipeline.written:
            self.stored[pipeline.written[node]].copy_(result)
        for part in parts:
            if (total := self.sums.gradients.get(part)) is None:
                is_own = is_only_added and node.target in shortcuts.MAKERS
                self.sums.gradients[part] = result if is_own else result.clone()
            else:
                total += result
