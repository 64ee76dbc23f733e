"""A torch optimizer as the attributes of `minimize` and of each `param`."""

import gc
from collections.abc import Mapping
from typing import Any

import torch

from .._library import Error

_OFF = ("amsgrad", "nesterov", "maximize", "dampening")


def _settings(optimizer: torch.optim.Optimizer, group: dict[str, Any]) -> dict[str, Any]:
    for key in _OFF:
        if group.get(key):
            raise ValueError(f"pipesplit's optimizers have no {key}; turn it off")
    if type(optimizer) is torch.optim.SGD:
        return {"optimizer": "sgd", "lr": float(group["lr"]), "momentum": float(group["momentum"])}
    is_adamw = type(optimizer) is torch.optim.AdamW or (
        type(optimizer) is torch.optim.Adam
        and (group.get("decoupled_weight_decay") or not group["weight_decay"])
    )
    if not is_adamw:
        raise ValueError(
            f"pipesplit has SGD, AdamW, and Adam without weight decay, not {type(optimizer).__name__}"
        )
    beta1, beta2 = map(float, group["betas"])
    return {
        "optimizer": "adamw",
        "lr": float(group["lr"]),
        "beta1": beta1,
        "beta2": beta2,
        "eps": float(group["eps"]),
    }


def _has_scheduler(optimizer: torch.optim.Optimizer) -> bool:
    """Most leave a mark on the optimizer, but ReduceLROnPlateau does not."""
    schedulers = (x for x in gc.get_objects() if issubclass(type(x), torch.optim.lr_scheduler.LRScheduler))
    return any("initial_lr" in group for group in optimizer.param_groups) or any(
        getattr(scheduler, "optimizer", None) is optimizer for scheduler in schedulers
    )


def minimize_attrs(optimizer: torch.optim.Optimizer | str, given: Mapping[str, Any]) -> dict[str, Any]:
    if isinstance(optimizer, str):
        return {"optimizer": optimizer, **given}
    if "lr" not in given and _has_scheduler(optimizer):
        raise Error(
            "the optimizer has a scheduler, which a program cannot call; give from_torch the schedule "
            "instead, as lr and warmup_steps, decay_steps or min_lr"
        )
    if optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks:
        raise Error("the optimizer has a step hook, which a program cannot call; remove it (see clip_norm)")
    if any(optimizer.state.values()):
        raise ValueError(
            "this optimizer has taken steps, and its state cannot be carried over; pass a new one"
        )
    first, *others = (_settings(optimizer, group) for group in optimizer.param_groups)
    if any(other != first for other in others):
        raise ValueError("the optimizer's parameter groups may differ only in weight_decay")
    return {**first, **given}


def param_attrs(
    model: torch.nn.Module, optimizer: torch.optim.Optimizer | str | None
) -> dict[int, dict[str, Any]]:
    """By the id of each parameter."""
    trained: dict[int, dict[str, Any]] = {id(p): {} for p in model.parameters()}
    if isinstance(optimizer, torch.optim.Optimizer):
        decays = {
            id(p): float(group["weight_decay"]) for group in optimizer.param_groups for p in group["params"]
        }
        if not decays.keys() <= trained.keys():
            raise ValueError("the optimizer holds parameters that are not this model's")
        trained = {key: {"weight_decay": decay} if decay else {} for key, decay in decays.items()}
    return {
        id(p): trained[id(p)] if p.requires_grad and id(p) in trained else {"trainable": False}
        for p in model.parameters()
    }
