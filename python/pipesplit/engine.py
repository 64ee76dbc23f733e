"""What a Trainer tells the engine that takes its steps."""

from dataclasses import dataclass, field

from .compiler import Plan
from .holdings import Holdings
from .torch_engine.tracing import Objective
from .torch_engine.world import World


@dataclass(eq=False)
class Engine:
    objective: Objective
    world: World
    holdings: Holdings
    micro_batches: int
    schedule: str
    recompute: bool
    plan: Plan | None = field(default=None, init=False)  # of the latest step
