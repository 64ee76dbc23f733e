"""Cuts one device's whole Paddle training program into a pipeline that Paddle's executor runs."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

import paddle
from paddle.base import core
from paddle.base.libpaddle import pir

import pipesplit

from .paddle import PipesplitError, current_place, make_jobs, set_attributes, type_of_job

__all__ = ["cut", "rebuild"]

_Json = dict[str, Any]
_OP = re.compile(r'^    \((.*?)\) = "?([\w.]+)"? \((.*?)\)(.*)$', re.MULTILINE)
_DTYPES = {"f32": "float32", "f64": "float64", "f16": "float16", "bf16": "bfloat16", "i64": "int64"}
_DTYPES |= {"i32": "int32", "i8": "int8", "u8": "uint8", "bool": "bool"}


def cut(program: Any, pp: int, micro_batches: int, schedule: str = "1F1B", **layout: Any) -> _Json:
    """pipesplit's plan for all ranks. `program` is one micro-batch's, with gradients and optimizer."""
    try:
        made = pipesplit.split(
            pipesplit.Program(str(program), "program.txt"), pp, micro_batches, schedule, **layout
        )
    except pipesplit.Error as refusal:
        raise PipesplitError(str(refusal)) from None
    plan: _Json = json.loads(made.to_json())
    return plan


def _setting(line: str, key: str) -> str:
    (found,) = re.findall(rf'[{{,]{key}:"?([^,"}}]+)', line)
    return str(found)


class _Builder:
    """Goes by a sub-program's text: each op is the next of `source_ops`, or one that cutting added."""

    def __init__(self, program: Any, startup: Any, plan: _Json, ranks: Sequence[int]) -> None:
        self.source, self.ops, self.startup, self.ranks = program, program.global_block().ops, startup, ranks
        self.rank_of = {stage: rank["rank"] for rank in plan["ranks"] for stage in rank["stages"]}
        self.left: dict[str, Any] = {}  # by name, each value that a sub-program leaves for others
        self.makers: dict[str, Any] = {}
        self.needs: dict[int, set[str]] = {}  # by sub-program, the names that pass through it

    def _take(self, built: Any, name: str, described: Any = None) -> Any:
        if name not in self.left:  # a sum of gradients
            with paddle.static.program_guard(self.startup):
                self.left[name] = zeros = paddle.full(described["shape"], 0, _DTYPES[described["dtype"]])
                zeros.persistable = True
                paddle._C_ops.set_persistable_value(zeros, name)
        if self.makers.get(name) is built:
            return self.left[name]
        block = built.global_block()
        taken = (
            block.kwargs()[name] if name in block.kwargs() else block.add_kwarg(name, self.left[name].type())
        )
        taken.place_attr = current_place()
        taken.persistable = self.left[name].persistable
        self.needs[id(built)] |= set() if taken.persistable else {name}
        return taken

    def _leave(self, built: Any, name: str, value: Any, is_named: bool = False) -> None:
        if not is_named:
            paddle._C_ops.set_persistable_value(value, name)
        self.left[name], self.makers[name] = value, built
        self.needs[id(built)] |= set() if value.persistable else {name}

    def _add_message(self, built: Any, message: _Json, line: str, args: list[Any]) -> Any:
        ring = int(_setting(line, "ring_id"))
        if message["peer_rank"] in self.ranks:  # a copy at each end, since a variable has one name
            copy = paddle.assign(args[0] if args else self._take(built, message["name"]))
            return self._leave(built, message["name"], copy) if args else copy
        shape = message["shape"]  # Paddle receives no tensor without axes
        if args:
            return paddle._C_ops.send_v2(args[0] if shape else args[0].reshape([1]), ring, 1, True, False)
        dtype = getattr(paddle, _DTYPES[message["dtype"]])
        received = paddle._C_ops.recv_v2(shape or [1], dtype, 0, ring, True, False)
        return received if shape else received.reshape([])

    @staticmethod
    def _add_own(name: str, line: str, args: list[Any]) -> Any:
        if name == "pd_op.full":
            return paddle._C_ops.full([1], float(_setting(line, "value")), paddle.float32, paddle.CPUPlace())
        if name == "pd_op.scale":
            return paddle._C_ops.scale(*args, 0.0, True)
        return getattr(paddle._C_ops, name.removeprefix("pd_op."))(*args)

    def _clone(self, source: Any, args: list[Any], results: list[str]) -> list[Any]:
        mapping = pir.IrMapping()
        for old, new in zip(source.operands_source(), args, strict=True):
            if new is not None:
                mapping.add(old, new)
        made = source.clone(mapping, pir.CloneOptions(True, True, True)).results()
        for value, name in zip(made, results, strict=True):
            if name.endswith("_unwanted"):  # Paddle's gradient kernels skip a result that has no type
                value.set_type(paddle.pir.fake_value().type())
        return list(made)

    def add(self, built: Any, described: _Json) -> Iterator[None]:
        """Yields while it waits for a message that another sub-program has yet to send."""

        def own(name: str) -> str:
            return f"rank{self.rank_of[described['stage']]}_{name}" if name.startswith("var_") else name

        self.needs.setdefault(id(built), set())
        values = {
            f"%kwarg_{name}": self._take(built, own(name), described["values"][name])
            for name in described["inputs"]
        }
        sources, messages = iter(described["source_ops"]), iter(described["messages"])
        for results, name, operands, line in _OP.findall(described["text"]):
            args, named = [values.get(x) for x in operands.split(", ") if x], re.findall(r"[^, ]+", results)
            message = next(messages) if "_v2" in name and "ring_id" in line else None
            while (
                message
                and not args
                and message["peer_rank"] in self.ranks
                and message["name"] not in self.left
            ):
                yield
            with paddle.static.program_guard(built):
                if message:
                    made = [self._add_message(built, message, line, args)]
                elif name == "builtin.shadow_output" and "op_role" not in line:
                    self._leave(built, own(_setting(line, "output_name")), args[0])
                elif results.startswith("%added_"):
                    made = [self._add_own(name, line, args)]
                else:
                    made = self._clone(self.ops[next(sources)], args, named)
                    if name in ("pd_op.data", "builtin.parameter", "builtin.shadow_output"):
                        value: Any = (args or made)[0]
                        self._leave(built, value.name, value, is_named=True)
            values.update(zip(named, made if named else [], strict=True))
            if len(self.ranks) == 1:
                set_attributes(built.global_block().ops[-1], line)


def _in_one_order(plan: _Json, ranks: Sequence[int]) -> Iterator[tuple[_Json, _Json]]:
    """Each job but `opt`, with its sub-program, after the jobs that send it something."""
    programs = {(p["stage"], p["type"]): p for p in plan["programs"]}
    waiting = [plan["ranks"][rank]["jobs"][-2::-1] for rank in ranks]
    sent: set[tuple[str, int]] = set()
    while any(waiting):
        for jobs in filter(None, waiting):
            described, batch = programs[jobs[-1]["stage"], jobs[-1]["type"]], jobs[-1]["micro_batch_id"]
            inner = [(m["op"], (m["name"], batch)) for m in described["messages"] if m["peer_rank"] in ranks]
            if all(key in sent for kind, key in inner if kind == "recv"):
                sent.update(key for _, key in inner)
                yield jobs.pop(), described


def rebuild(program: Any, startup: Any, plan: _Json, rank: int | None = None) -> Any:
    """Paddle's Plan for one rank of what `cut` gave; or, with no rank, for all of them in one process.

    `startup` gains the ops that set the gradients' sums to 0.
    """
    ranks = [rank] if rank is not None else list(range(len(plan["ranks"])))
    builder, programs, order = _Builder(program, startup, plan, ranks), {}, []

    def new_program(kind: str) -> Any:
        programs[kind] = paddle.static.Program()
        programs[kind].set_parameters_from(program)
        return programs[kind]

    for job, described in _in_one_order(plan, ranks):
        kind = f"{job['type']}{job['stage']}" if rank is None else type_of_job(plan, job)
        if kind not in programs:
            list(builder.add(new_program(kind), described))
        order.append((kind, job["micro_batch_id"]))
    optimizer = new_program("optimizer")
    parts = [
        builder.add(optimizer, p)
        for p in plan["programs"]
        if p["type"] == "opt" and builder.rank_of[p["stage"]] in ranks
    ]
    while parts:
        parts = [part for part in parts if next(part, "ended") is None]
    needs = {kind: builder.needs[id(built)] for kind, built in programs.items()}
    return core.Plan(make_jobs(programs, needs, [*order, ("optimizer", 0)]), programs)
