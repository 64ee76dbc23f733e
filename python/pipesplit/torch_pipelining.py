"""Our schedules in torch.distributed.pipelining."""

import itertools
import tempfile
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from torch.distributed.pipelining import schedules

from . import compiler


def _keep_backward_whole_without_input_gradients(stage: Any, micro_batches: int) -> None:
    """torch finds a stage's weight gradients on the way to those of its inputs, so after a frozen stage its
    split backward finds none. There, the whole pass runs as the first half."""
    backward, nothing, passes = stage.backward_maybe_with_nosync, object(), itertools.count(1)

    def guarded(kind: str, arguments: dict[str, Any], last_backward: bool = False) -> Any:
        if kind == "weight" and arguments["param_groups"] is nothing:
            return None, None
        if kind != "input" or any(getattr(x, "requires_grad", False) for x in arguments["input_values"]):
            return backward(kind, arguments, last_backward=last_backward)
        gradients = arguments["output_grads"] or [None] * len(arguments["stage_output"])  # for a loss
        is_last = next(passes) % micro_batches == 0  # when DDP sums over its replicas
        return backward("full", arguments | {"output_grads": gradients}, last_backward=is_last)[0], nothing

    stage.backward_maybe_with_nosync = guarded


def torch_schedule(
    stages: Any,
    n_microbatches: int,
    loss_fn: Callable[..., Any] | None = None,
    *,
    schedule: str | compiler.Plan = "auto",
    costs: compiler.Costs | None = None,
    objective: str | None = None,
    **torch_options: Any,
) -> Any:
    """A schedule object to use in place of `Schedule1F1B(stage, n_microbatches, loss_fn)` and its kin.

    `stages` is this rank's PipelineStage, or a list of them. All ranks must give the same other arguments.
    """
    local: list[Any] = list(stages) if isinstance(stages, Sequence) else [stages]
    if not local or local[0].num_stages != len(local) * local[0].group_size:
        raise ValueError("every rank must hold the same number of stages, and pass all of its own")
    ranks, rank = local[0].group_size, local[0].group_rank
    plan = schedule
    if not isinstance(plan, compiler.Plan):
        plan = compiler.schedule(
            ranks, n_microbatches, plan, chunks=len(local), costs=costs, objective=objective
        )
    if (len(plan.stages), plan.micro_batches) != (ranks, n_microbatches):
        raise ValueError(f"{plan} is not for {ranks} ranks and {n_microbatches} micro-batches")
    held = sorted(stage.stage_index for stage in local)
    if plan.stages[rank] != held:
        raise ValueError(
            f"the schedule puts stages {plan.stages[rank]} on rank {rank}, which holds {held}; make a "
            "plan with pipesplit.schedule, build each rank's stages from plan.stages, and pass the plan as "
            "`schedule`"
        )
    for stage in local:
        _keep_backward_whole_without_input_gradients(stage, n_microbatches)
    runtime = schedules._PipelineScheduleRuntime(local, n_microbatches, loss_fn=loss_fn, **torch_options)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "schedule.csv"
        path.write_text(plan.to_torch_csv())
        runtime._load_csv(str(path))
    return runtime
