"""Training a torch model in a pipeline, from the user's own loop."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import torch

from . import checkpoints
from ._library import Error, PathLike
from .compiler import Plan
from .holdings import Holdings, give_room
from .meta_models import leave_meta
from .native_engine.engine import NativeEngine
from .torch_engine.engine import TorchEngine
from .torch_engine.tracing import Objective
from .torch_engine.world import World
from .trainer_files import TrainerFiles, stored_name

_ENGINES: dict[str, type[TorchEngine | NativeEngine]] = {"torch": TorchEngine, "native": NativeEngine}


@dataclass(frozen=True)
class StepResult:
    loss: float
    grad_norm: float | None = None  #: before clipping; None for an evaluation
    lr: float | None = None  #: of the first parameter group, as the step used it


class Trainer:
    """Each step has the result of the plain torch loop on the whole batch.

    A batch is a dict of `forward`'s keywords, or `(inputs, target)` for `loss(model(inputs), target)`.
    Under torchrun every process makes the same calls, with the same batches, and gets the same results.
    `device` is where a model that is on the meta device is to go.
    """

    def __init__(
        self,
        model: torch.nn.Module,
        optimizer: torch.optim.Optimizer,
        pp: int = 1,
        micro_batches: int = 1,
        engine: str = "torch",
        *,
        loss: Callable[..., Any] | None = None,
        schedule: str = "auto",
        dp: int = 1,
        precision: str = "f32",
        clip_norm: float | None = None,
        recompute: bool = False,
        timeout: float = 600,
        device: torch.device | str | None = None,
    ) -> None:
        if engine not in _ENGINES:
            raise Error(f'there is no engine {engine!r}; use "torch" or "native"', "usage")
        if (
            precision not in ("f32", "bf16")
            or min(pp, micro_batches, dp) < 1
            or not (clip_norm is None or clip_norm > 0)
        ):
            raise ValueError('precision is "f32" or "bf16"; pp, micro_batches, dp and clip_norm are above 0')
        self.model, self.optimizer, self.clip_norm, self._dp = model, optimizer, clip_norm, dp
        #: How many have been taken, those before a checkpoint included.
        self.steps = 0
        self._objective = Objective(model, loss, precision)
        self._objective.adopt(optimizer)
        devices = {x.device for x in self._objective.parameters() if not x.is_meta}
        if len(devices) > 1:
            raise Error("the model's parameters must all be on one device")
        place = devices.pop() if devices else torch.device(device or "cpu")
        self._world = World(pp, dp, place, timeout)
        self._holdings = Holdings(self._objective, self._world)
        self._engine = _ENGINES[engine](
            self._objective, self._world, self._holdings, micro_batches, schedule, recompute
        )
        self._files = TrainerFiles(self._objective, optimizer)
        self._seed: int = self._world.gather(torch.initial_seed())[0]
        self._saved: tuple[Path, int] | None = None

    @property
    def plan(self) -> Plan | None:
        """The proved plan of the latest step."""
        return self._engine.plan

    def _norm(self, owned: list[torch.Tensor]) -> float:
        """Each parameter's comes from one process, so that their sum has one order."""
        norms = torch.zeros(len(owned), dtype=torch.float64, device=self._world.device)
        for i, x in enumerate(owned):
            if x.grad is not None and not self._world.replica:
                norms[i] = torch.linalg.vector_norm(x.grad, dtype=torch.promote_types(x.dtype, torch.float32))
        return float(self._world.sum_all(norms).norm())

    def _run(self, batch: Any, trains: bool) -> float:
        if name := next((name for name, x in self._objective.tensors().items() if x.is_meta), None):
            raise Error(
                f"{name.removeprefix('model.')} is on the meta device; first call load with its files"
            )
        return self._engine.run(batch, trains, self._dp, self._seed, self.steps)

    def step(self, batch: Any) -> StepResult:
        self._objective.adopt(self.optimizer)
        parameters, put_buffers_back = list(self._objective.parameters()), self._holdings.keep_buffers()
        self._objective.zero_grad()
        loss = self._run(batch, True)
        for x in (x for x in parameters if x.grad is not None):
            for hook in (x._post_accumulate_grad_hooks or {}).values():
                hook(x)
        norm = self._norm(parameters)
        if not math.isfinite(loss + norm):
            put_buffers_back()
            raise Error(
                f"step {self.steps + 1} has loss {loss} and gradient norm {norm}; nothing was updated",
                "run",
            )
        if self.clip_norm is not None and norm + 1e-6 > self.clip_norm:
            for gradient in (x.grad for x in parameters if x.grad is not None):
                gradient *= self.clip_norm / (norm + 1e-6)
        rate = float(self.optimizer.param_groups[0]["lr"])
        self._engine.update(self.optimizer)
        self._objective.zero_grad()
        self.steps += 1
        return StepResult(loss, norm, rate)

    def evaluate(self, batch: Any) -> StepResult:
        """The loss with the model in `eval()` mode, and no update."""
        modes = [(module, module.training) for module in self._objective.modules()]
        try:
            self._objective.eval()
            return StepResult(self._run(batch, False))
        finally:
            for module, was_training in modes:
                module.training = was_training

    def state_dict(self) -> dict[str, Any]:
        """The whole model's. Under torchrun this also brings each process's `model` up to date."""
        self._holdings.synchronize()
        return dict(self.model.state_dict())

    def _owned_state(self) -> dict[str, dict[str, Any]]:
        owners = {stored_name(name): rank for name, rank in self._holdings.owners.items()}
        mine = self._world.ranks if not self._world.replica else []
        return {name: x for name, x in self._files.optimizer_state().items() if owners.get(name, 0) in mine}

    def save(self, folder: PathLike) -> None:
        """Adds a checkpoint of this step to the folder. Any that it has must be this training's own."""
        path = Path(folder).resolve()
        self._holdings.synchronize()
        state = {name: x for part in self._world.gather(self._owned_state()) for name, x in part.items()}
        refusal = None
        try:
            if self._world.process == 0 and self._saved == (path, self.steps):
                self._files.require_unchanged(path)
            elif self._world.process == 0:
                if checkpoints.newest(path) and (not self._saved or self._saved[0] != path):
                    raise Error(
                        f"{folder} already holds another run's checkpoint; load it, or name another folder"
                    )
                self._files.save(path, state, {"steps": self.steps, "seed": self._seed})
        except (Error, OSError) as cause:
            refusal = str(cause)
        if refusal := self._world.gather(refusal)[0]:
            raise Error(refusal, "io")
        self._saved = (path, self.steps)

    def _load_weights(self, path: Path) -> None:
        from .weight_files import readers_for  # only this needs safetensors

        readers = readers_for(self.model, path)
        can_wait = {id(x) for x in self.model.parameters() if x.is_meta and self._world.size > 1}
        leave_meta(self.model, self._world.device)
        stored = self._objective.tensors()
        self._holdings.start_from({name: readers[id(x)] for name, x in stored.items() if id(x) in readers})
        for name, x in stored.items():
            if id(x) not in can_wait:
                self._holdings.bring(name, x, self._world.ranks)
        self._saved = None

    def _make_room(self) -> None:
        leave_meta(self.model, self._world.device)
        for x in self.model.parameters():
            give_room(x)

    def load(self, folder: PathLike) -> None:
        """The newest checkpoint in the folder, or the one that it names, of any layout.

        Or else starting weights from its safetensors files, of which each process reads only what it uses.
        """
        checkpoint = checkpoints.newest(Path(folder).resolve())
        if checkpoint is None:
            self._load_weights(Path(folder).resolve())
            return
        facts = self._files.load(checkpoint, self._make_room)
        self._holdings.start_from({})
        self.steps, self._seed = facts["steps"], facts["seed"]
        is_newest = checkpoints.newest(checkpoint.parent) == checkpoint
        self._saved = (checkpoint.parent, self.steps) if is_newest else None
