"""A step's loss and gradients from our own kernels. The update is left to the user's optimizer."""

import json
import socket
import tempfile
import warnings
from collections.abc import Hashable
from dataclasses import dataclass, field
from typing import Any

import torch

from .._library import Error, checksum
from ..compiler import Plan, split
from ..engine import Engine
from ..holdings import give_room
from ..settings import Recent, setting_of
from ..torch_engine.batches import MicroBatch, micro_batches_of
from ..torch_engine.checkpointing import inlining_checkpoints, schedule_with
from ..torch_import import Gradients, import_gradients
from ..torch_import.habits import refuse_hooks
from .ranks import Ranks

_ALIGNMENT = 64
_GRADIENT = "@gradient"


@dataclass(eq=False)
class _Compiled:
    imported: Gradients
    plan: Plan
    users: dict[str, set[int]] = field(default_factory=dict)  # the ranks that read each tensor
    makers: dict[str, int] = field(default_factory=dict)  # the rank that ends with each gradient

    def __post_init__(self) -> None:
        rank_of = {stage: rank for rank, stages in self.plan.stages.items() for stage in stages}
        for program in json.loads(self.plan.to_json())["programs"]:
            for name in (*program["inputs"], *program["outputs"]):
                if name in self.imported.tensors:
                    self.users.setdefault(name, set()).add(rank_of[program["stage"]])
                elif name.endswith(_GRADIENT) and program["type"] == "opt":
                    self.makers[name.removesuffix(_GRADIENT)] = rank_of[program["stage"]]


def _even_count(rows: int, wanted: int, dp: int) -> int:
    """A plan's micro-batches are all of one size, so there may have to be more than were asked for."""
    share = dp if rows % dp == 0 else 1
    return next(n for n in range(min(wanted, rows), rows + 1) if rows % n == 0 and n % share == 0)


def _lendable(x: torch.Tensor) -> torch.Tensor:
    give_room(x)
    if not x.is_contiguous() or x.data_ptr() % _ALIGNMENT:
        x.data = x.data.clone(memory_format=torch.contiguous_format)
    return x


@dataclass(eq=False)
class NativeEngine(Engine):
    """Plans stay compiled. Only the latest for training and the latest for evaluation hold memory."""

    def __post_init__(self) -> None:
        world = self.world
        if world.device.type != "cpu" or len(set(world.gather(socket.gethostname()))) > 1:
            raise Error('the native engine runs on the CPUs of one host; engine="torch" can do more', "usage")
        self._imported: Recent[tuple[Gradients, bool]] = Recent()
        self._compiled: Recent[_Compiled] = Recent()
        self._open: dict[bool, tuple[Hashable, Ranks]] = {}
        self._gradients: dict[str, torch.Tensor] = {}
        self._store = (
            tempfile.TemporaryDirectory(prefix="pipesplit-", ignore_cleanup_errors=True)
            if world.size > 1
            else None
        )
        self._folder = world.gather(self._store and self._store.name)[0]

    def _import(self, example: MicroBatch, trains: bool) -> tuple[Gradients, bool]:
        """With whether to recompute."""
        model, loss, batch = self.objective.model, self.objective.loss, example.holding(example.tensors)
        own = {id(x) for x in model.parameters()}
        if any(x.requires_grad and id(x) not in own for x in self.objective.parameters()):
            raise Error("a parameter that is trained is not the model's")
        if not isinstance(batch, dict) and (loss is None or len(batch) != 2):
            raise ValueError(
                "a batch is a dict of forward's arguments; or (inputs, target), which needs `loss`"
            )
        inputs, target = (batch, None) if isinstance(batch, dict) else (batch[:1], batch[1])
        checkpoints: list[str] = []
        with inlining_checkpoints(checkpoints.append):
            made = import_gradients(model, inputs, loss, target, trains, not self.holdings.unread)
        if len(made.inputs) != len(example.tensors):
            raise Error(
                "the batch has tensors inside a list or a dict of its own, or arrays that are not torch's"
            )
        return made, trains and (self.recompute or bool(checkpoints))

    def _compile(self, example: MicroBatch, trains: bool, count: int, dp: int) -> _Compiled:
        key = (example.form, trains, setting_of(self.objective, checksum))
        try:
            if trains:
                refuse_hooks(self.objective)
            imported = self._imported.get(key, lambda: self._import(example, trains))
        except Error as cause:
            advice = 'The native engine cannot run this, but engine="torch" can.'
            raise Error(f"{cause}\n{advice}", cause.kind) from None
        return self._compiled.get((key, count, dp), lambda: self._split(*imported, trains, count, dp))

    def _split(self, imported: Gradients, recompute: bool, trains: bool, count: int, dp: int) -> _Compiled:
        schedule = self.schedule if trains and count % (self.micro_batches * dp) == 0 else "1f1b"
        schedule = schedule_with(schedule, recompute)
        layout: dict[str, Any] = {"dp": dp, "recompute": recompute, "precision": self.objective.precision}
        with warnings.catch_warnings():
            if not trains:
                warnings.filterwarnings("ignore", ".*no trainable parameter")
            return _Compiled(
                imported, split(imported.program, self.world.pp, count // dp, schedule, **layout)
            )

    def _ranks_for(self, compiled: _Compiled, trains: bool, is_alone: bool, seed: int) -> Ranks:
        world = self.world
        lent = {name: _lendable(compiled.imported.tensors[name]) for name in compiled.users}
        for name in compiled.makers:
            if name not in self._gradients or self._gradients[name].shape != lent[name].shape:
                self._gradients[name] = torch.empty_like(lent[name], requires_grad=False)
            lent[name + _GRADIENT] = self._gradients[name]
        key = (compiled, is_alone, seed, *(x.data_ptr() for x in lent.values()))
        if trains in self._open and any(world.gather(self._open[trains][0] != key)):
            self._open.pop(trains)[1].close()
        if trains not in self._open:
            rank = world.ranks[0] * world.replicas + world.replica
            place = None if is_alone else (rank, world.size, f"{self._folder}/{int(trains)}")
            self._open[trains] = (
                key,
                Ranks(compiled.plan, lent, place, seed=seed % 2**64, timeout=world.timeout),
            )
        return self._open[trains][1]

    def run(self, batch: Any, trains: bool, dp: int, seed: int, steps: int) -> float:
        """Returns the loss. If it trains, the parameters that this process owns then have their `grad`."""
        world, holdings = self.world, self.holdings
        whole = micro_batches_of(batch, 1, world.device)[0]
        count = _even_count(whole.rows, self.micro_batches * dp, dp)
        # Replicas run one plan, so rows that they cannot share evenly are computed by every process.
        is_alone = world.size == 1 or count % dp != 0
        example = micro_batches_of(batch, count, world.device)[0]
        compiled = self._compile(example, trains, count, 1 if is_alone else dp)
        tensors = compiled.imported.tensors
        known_as = {id(x): name for name, x in self.objective.tensors().items()}
        for name, users in compiled.users.items():
            if id(tensors[name]) in known_as:
                holdings.bring(
                    known_as[id(tensors[name])], tensors[name], range(world.pp) if is_alone else sorted(users)
                )
        ranks = self._ranks_for(compiled, trains, is_alone, seed)
        try:
            given = zip(compiled.imported.inputs, whole.tensors, strict=True)
            loss = ranks.step({name: x for name, x in given if name}, steps)
        except Error:
            del self._open[trains]
            raise
        world.gather(None)  # none may leave, and so stop the others, before all have finished
        for name, maker in compiled.makers.items():
            owner = holdings.prepare_update(known_as[id(tensors[name])], tensors[name], maker)
            world.move(self._gradients[name], maker, owner)
            if owner in world.ranks:
                tensors[name].grad = self._gradients[name]
        self.plan = compiled.plan if trains else self.plan
        return loss

    def update(self, optimizer: torch.optim.Optimizer) -> None:
        """Where the user has left the choice to torch, Adam takes its kernel that makes one pass."""
        is_adam = type(optimizer) in (torch.optim.Adam, torch.optim.AdamW)
        free = [
            group
            for group in (optimizer.param_groups if is_adam else ())
            if group["fused"] is None and group["foreach"] is None and not group["differentiable"]
        ]
        try:
            for group in free:
                group["fused"] = True
            optimizer.step()
        finally:
            for group in free:
                group["fused"] = None
