"""Running a plan on arrays in memory."""

import concurrent.futures
import ctypes
import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from ._library import PathLike, decode, options, runtime_library
from ._tensors import Array, TensorList, copy_of
from .compiler import Plan, Program

#: NumPy arrays or torch tensors by name, or the path of a safetensors file.
Tensors = Mapping[str, Any] | PathLike


@dataclass
class Result:
    """What a run gave. With several processes, only that of rank 0 is filled."""

    losses: list[float] = field(default_factory=list)
    weights: dict[str, Array] = field(default_factory=dict, repr=False)
    #: The values of `output(...)`, micro-batch after micro-batch along axis 0.
    outputs: dict[str, Array] = field(default_factory=dict, repr=False)
    program: Program | None = field(default=None, repr=False)

    def state_dict(self) -> dict[str, Any]:
        """The weights as torch tensors, for `load_state_dict` of the model that was imported."""
        import torch

        state = self.program.state if self.program else None
        if state is None:
            state = {name: name for name in self.weights}
        return {
            key: torch.from_numpy(self.weights[held]) if isinstance(held, str) else held
            for key, held in state.items()
        }


class _Collector:
    """The callbacks of a run. An exception cannot cross C, so one stops the run and is raised after it."""

    def __init__(self, plan: Plan, on_step: Callable[[int, float | None], object] | None) -> None:
        self.result, self.on_step = Result(program=plan.program), on_step
        self.called_back = plan._context.called_back
        self.outputs: dict[str, list[Array]] = {}
        self.raised: BaseException | None = None

    def guarded(self, function: Callable[..., None]) -> Callable[..., bool]:
        def callback(_user: object, *arguments: Any) -> bool:
            self.called_back.add(threading.get_ident())
            try:
                function(*arguments[:-1], arguments[-1].contents)
            except BaseException as raised:
                self.raised = raised
                return False
            finally:
                self.called_back.discard(threading.get_ident())
            return True

        return callback

    def step(self, step: Any) -> None:
        if step.has_loss:
            self.result.losses.append(step.loss)
        if self.on_step:
            self.on_step(step.step, step.loss if step.has_loss else None)

    def output(self, _step: int, _micro_batch: int, tensor: Any) -> None:
        self.outputs.setdefault(decode(tensor.name), []).append(np.atleast_1d(copy_of(tensor)))

    def parameter(self, tensor: Any) -> None:
        self.result.weights[decode(tensor.name)] = copy_of(tensor)


def _give_tensors(given: Tensors | None, path: str, prefix: str, fields: dict[str, Any]) -> TensorList | None:
    if not isinstance(given, Mapping):
        fields[path] = given
        return None
    tensors = TensorList(given)
    fields.update({f"{prefix}_tensors": tensors.items, f"{prefix}_count": tensors.count})
    return tensors


def _call_interruptibly(call: Callable[[], None], interrupt: ctypes.c_int) -> None:
    """Python handles Ctrl-C only between its own instructions, so the call gets a thread of its own."""
    with concurrent.futures.ThreadPoolExecutor(1) as pool:
        try:
            pool.submit(call).result()
        finally:
            interrupt.value = 1


def run(
    plan: Plan,
    data: Tensors | None = None,
    weights: Tensors | None = None,
    *,
    steps: int | None = None,
    evaluate: bool = False,
    transport: str = "threads",
    resume: PathLike | None = None,
    on_step: Callable[[int, float | None], object] | None = None,
    **more: Any,
) -> Result:
    """Trains, or runs forward only, as `pipesplit run` does. `data` may also be "random".

    Micro-batches take rows of each input in order, wrapping round. Without `steps`, training takes one step,
    and a forward-only run goes through the data once. So does `evaluate`, whose one loss is over all rows.
    `on_step(step, loss)` runs on another thread. `more` are any other fields of `ps_run_options`, such as
    `tokens`, `seed`, `device`, `save` and `checkpoint`.
    """
    if steps is not None and steps < 1:
        raise ValueError(f"steps is {steps}, but must be 1 or more")
    if weights is None and resume is None and plan.program and plan.program.state is not None:
        raise ValueError("an imported model needs its weights; pass those that from_torch gave")
    if isinstance(weights, Mapping) and not weights and not (plan.program and plan.program.state is not None):
        raise ValueError("`weights` is empty; pass None to start from the program's `init`")
    collector = _Collector(plan, on_step)
    interrupt = ctypes.c_int()
    random_data = isinstance(data, str) and data == "random"
    fields: dict[str, Any] = {}
    held = [
        _give_tensors(None if random_data else data, "data", "data", fields),
        _give_tensors(weights, "weights", "weight", fields),
    ]
    chosen = options(
        "ps_run_options",
        steps=steps,
        transport=transport,
        interrupt=ctypes.pointer(interrupt),
        evaluate=evaluate,
        random_data=random_data,
        resume=resume,
        on_step=collector.guarded(collector.step),
        on_output=collector.guarded(collector.output),
        on_parameter=collector.guarded(collector.parameter),
        **fields,
        **more,
    )

    def call(_tensors_outlive_the_call: object = held) -> None:
        plan._context.call(runtime_library().ps_run, plan._handle, ctypes.byref(chosen))

    try:
        _call_interruptibly(call, interrupt)
    finally:
        if collector.raised:
            raise collector.raised from None
    if evaluate:
        del collector.result.losses[:-1]
    collector.result.outputs = {name: np.concatenate(parts) for name, parts in collector.outputs.items()}
    return collector.result
