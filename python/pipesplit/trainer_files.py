"""What a Trainer's checkpoint holds: the model, the optimizer's state, and the rest as JSON in one tensor."""

import json
from collections.abc import Callable
from pathlib import Path
from typing import Any

import torch

from . import checkpoints
from ._library import Error, checksum

_FACTS = "@trainer"


def _plain(x: Any) -> Any:
    return x.item() if hasattr(x, "item") else list(x)


def stored_name(name: str) -> str:
    """The model's tensors have their own names, and those of the loss are set apart."""
    return name.removeprefix("model.") if name.startswith("model.") else f"~{name}"


def _contents(tensors: dict[str, torch.Tensor]) -> dict[str, str]:
    return {name: checksum(x) for name, x in tensors.items()}


class TrainerFiles:
    """Frozen parameters are written once, to a checkpoint in the subfolder `frozen` that later ones name."""

    def __init__(self, objective: torch.nn.Module, optimizer: torch.optim.Optimizer) -> None:
        self.objective, self.optimizer = objective, optimizer
        self._latest: dict[str, str] = {}  # the checksums of what was last saved or loaded
        self._frozen: tuple[Path, Any, int] | None = None  # the folder, what they were like, and the step

    def _tensors(self) -> tuple[dict[str, torch.Tensor], dict[str, torch.Tensor]]:
        """Each once, under its first name: those that may change, and the frozen ones."""
        unique = {
            id(x): (stored_name(name), x)
            for name, x in reversed(self.objective.state_dict(keep_vars=True).items())
            if torch.is_tensor(x)
        }
        frozen = {
            name: x
            for name, x in unique.values()
            if isinstance(x, torch.nn.Parameter) and not x.requires_grad
        }
        return {name: x for name, x in unique.values() if name not in frozen}, frozen

    def require_unchanged(self, folder: Path) -> None:
        changing, frozen = self._tensors()
        if _contents(changing | frozen) != self._latest:
            raise Error(
                f"{folder} has this step already, from before the model was changed; name another folder"
            )

    def optimizer_state(self) -> dict[str, dict[str, Any]]:
        return {
            stored_name(name): self.optimizer.state[x]
            for name, x in self.objective.named_parameters()
            if x in self.optimizer.state
        }

    def save(self, folder: Path, state: dict[str, dict[str, Any]], facts: dict[str, Any]) -> None:
        tensors, frozen = self._tensors()
        likeness = _contents(frozen)
        latest = _contents(tensors) | likeness
        if frozen and (not self._frozen or self._frozen[:2] != (folder, likeness)):
            earlier = checkpoints.newest(folder / "frozen")
            number = int(earlier.name[5:]) + 1 if earlier else 0
            folder.mkdir(parents=True, exist_ok=True)
            checkpoints.save(folder / "frozen", number, frozen)
            self._frozen = (folder, likeness, number)
        tensors |= {
            f"{name}@{key}": x for name, own in state.items() for key, x in own.items() if torch.is_tensor(x)
        }
        facts = facts | {
            "frozen": self._frozen[2] if frozen and self._frozen else None,
            "optimizer": type(self.optimizer).__name__,
            "state": {
                name: {key: x for key, x in own.items() if not torch.is_tensor(x)}
                for name, own in state.items()
            },
            "groups": [
                {key: x for key, x in group.items() if key != "params"}
                for group in self.optimizer.param_groups
            ],
        }
        text = json.dumps(facts, default=_plain).encode()
        checkpoints.save(
            folder, facts["steps"], tensors | {_FACTS: torch.frombuffer(bytearray(text), dtype=torch.uint8)}
        )
        self._latest = latest

    def load(self, checkpoint: Path, make_room: Callable[[], None]) -> dict[str, Any]:
        """It changes nothing unless all fits."""
        saved = checkpoints.load(checkpoint)
        if _FACTS not in saved:
            raise Error(f"{checkpoint} was not saved by a Trainer; `pipesplit reshard` gives its weights")
        facts: dict[str, Any] = json.loads(saved.pop(_FACTS).numpy().tobytes())
        if facts["frozen"] is not None:
            frozen = checkpoint.parent / "frozen" / f"step-{facts['frozen']:08d}"
            if not checkpoints.newest(frozen):
                raise Error(f"{checkpoint} needs {frozen}, which has its frozen parameters")
            kept_apart = checkpoints.load(frozen)
            saved |= kept_apart
        own = dict(item for part in self._tensors() for item in part.items())
        for name in sorted(own.keys() | {name for name in saved if "@" not in name}):
            if name not in own or name not in saved or own[name].shape != saved[name].shape:
                raise Error(
                    f"{checkpoint} and the model differ in {name}; load it into the model that saved it"
                )
        if facts["optimizer"] != type(self.optimizer).__name__:
            raise Error(f"{checkpoint} was trained with {facts['optimizer']}; give the Trainer one too")
        if len(facts["groups"]) != len(self.optimizer.param_groups):
            raise Error(
                f"{checkpoint} has {len(facts['groups'])} parameter groups, and the optimizer has not"
            )
        make_room()
        for name, x in own.items():
            x.detach().copy_(saved[name])
        self._load_optimizer(saved, facts)
        self._latest = _contents(own)
        if facts["frozen"] is not None:
            self._frozen = (checkpoint.parent, _contents(kept_apart), facts["frozen"])
        return facts

    def _load_optimizer(self, saved: dict[str, torch.Tensor], facts: dict[str, Any]) -> None:
        for full, x in saved.items():
            name, _, key = full.rpartition("@")
            if name:
                facts["state"][name][key] = x
        names = {x: stored_name(name) for name, x in self.objective.named_parameters()}
        held = [names.get(x) for group in self.optimizer.param_groups for x in group["params"]]
        groups = [
            group | {key: tuple(x) if isinstance(group.get(key), tuple) else x for key, x in was.items()}
            for group, was in zip(self.optimizer.state_dict()["param_groups"], facts["groups"], strict=True)
        ]
        state = {i: facts["state"][name] for i, name in enumerate(held) if name in facts["state"]}
        self.optimizer.load_state_dict({"state": state, "param_groups": groups})
