"""A pipeline-parallel compiler and runtime. docs/pytorch.md is the manual of this package."""

from typing import TYPE_CHECKING, Any

from ._library import Error, version
from .clusters import Layouts, plan
from .compiler import Job, Plan, Program, schedule, split, verify
from .running import Result, run

if TYPE_CHECKING:
    from .torch_import import UnsupportedOps as UnsupportedOps
    from .torch_import import from_torch as from_torch
    from .torch_pipelining import torch_schedule as torch_schedule
    from .trainer import Trainer as Trainer

__all__ = [
    "Error",
    "Job",
    "Layouts",
    "Plan",
    "Program",
    "Result",
    "plan",
    "run",
    "schedule",
    "split",
    "verify",
    "version",
]

_NEED_TORCH = {
    "Trainer": "trainer",
    "from_torch": "torch_import",
    "UnsupportedOps": "torch_import",
    "torch_schedule": "torch_pipelining",
}


def __getattr__(name: str) -> Any:
    """torch is optional and slow to import, so what needs it is loaded on first use."""
    if name not in _NEED_TORCH:
        raise AttributeError(f"module 'pipesplit' has no attribute {name!r}")
    import importlib.util

    if importlib.util.find_spec("torch") is None:
        raise ImportError(f"pipesplit.{name} needs PyTorch; run `pip install torch`")
    return getattr(importlib.import_module(f".{_NEED_TORCH[name]}", __name__), name)
