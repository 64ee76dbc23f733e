"""Runs a program and its model on the example, to catch whatever else export may have changed."""

import contextlib
import copy
import pickle
import random
import re
import warnings
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_map

from .._library import Error
from .._tensors import Array
from ..compiler import Plan, Program, split
from ..running import Result, run
from .functions import recording, require_true_backward
from .habits import attributes_of
from .wrapper import Wrapper

#: A step of SGD at this rate leaves little but the gradient in a weight. torch's backward pass starts from it
#: too, which shows up one that clips.
LARGE = 2.0**24
_CLOSE, _CLOSE_GRADIENT = 1e-3, 1e-2  # far above rounding, even where it moves an element across a kink


class NoDropout(TorchDispatchMode):  # type: ignore[misc, unused-ignore]
    def __torch_dispatch__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if func is torch.ops.aten.bernoulli_.float:  # dropout goes on to divide its mask by this
            return args[0].fill_(args[1] if len(args) > 1 else 0.5)
        return func(*args, **(kwargs or {}))


class _InFloat64(TorchFunctionMode):  # type: ignore[misc, unused-ignore]
    """Keeps a model from rounding to float32, as Hugging Face's do before their loss."""

    def __init__(self, narrow: torch.nn.Module, wide: torch.nn.Module) -> None:
        super().__init__()
        pairs = zip(narrow.parameters(), wide.parameters(), strict=True)  # which a closure may hold
        self._wider = {id(torch.float32): torch.float64} | {id(x): copied for x, copied in pairs}

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        args, kwargs = tree_map(lambda x: self._wider.get(id(x), x), (args, kwargs or {}))
        return (torch.Tensor.double if func is torch.Tensor.float else func)(*args, **kwargs)


def _free_memory() -> int:
    sizes = re.findall(r"MemAvailable: *(\d+)", Path("/proc/meminfo").read_text())
    free = int(sizes[0]) * 1024
    with contextlib.suppress(OSError, ValueError):  # there may be no such limit
        group = Path("/sys/fs/cgroup")
        used = re.findall(r"^anon (\d+)", (group / "memory.stat").read_text(), re.MULTILINE)
        free = min(free, int((group / "memory.max").read_text()) - int(used[0]))
    return free


def _state_of_generators() -> bytes:
    return pickle.dumps((random.getstate(), np.random.get_state()))  # noqa: NPY002


def _differs(found: torch.Tensor, expected: torch.Tensor, share: float, floor: float) -> bool:
    if not expected.is_floating_point():
        return bool((found != expected).float().mean() > share)
    finite = expected.isfinite()
    error = (found - expected).where(finite, 0).norm()
    return not error <= share * expected.where(finite, 0).norm() + floor


class Comparison:
    def __init__(self, wrapper: Wrapper, weights: Mapping[str, Array] | None, inputs: Sequence[str]) -> None:
        on_host = all(x.is_cpu for x in (*wrapper.parameters(), *wrapper.examples.values()))
        self._wrapper = wrapper if on_host else copy.deepcopy(wrapper).cpu()
        self._examples = [x.cpu() for x in wrapper.examples.values()]
        self._weights, self._data = weights, dict(zip(inputs, self._examples, strict=True))
        self._functions = ", ".join(sorted(function.__name__ for function in wrapper.watch.functions))

    def plan_if_it_fits(self, text: str) -> Plan | None:
        if self._weights is None:
            return None
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # the program's own split will give them
            plan = split(Program(text, "<the imported model>"))
        peak: int = plan._document["ranks"][0]["peak_bytes"]
        return plan if 3 * peak < _free_memory() else None

    def in_pipesplit(self, plan: Plan) -> Result:
        with warnings.catch_warnings():
            warnings.simplefilter("ignore")  # of weights and inputs that this part has no use for
            return run(plan, self._data, self._weights or None, steps=1)

    @contextlib.contextmanager
    def _leaving_no_trace(self) -> Iterator[None]:
        kept = [(held, dict(held)) for m in self._wrapper.modules() for held in (vars(m), m._buffers)]
        try:
            with torch.inference_mode(False), torch.enable_grad(), NoDropout():
                yield
        finally:
            for held, before in kept:
                held.clear()
                held.update(before)

    def _in_torch(self, copies: int = 1) -> list[torch.Tensor]:
        inputs = (torch.cat([x] * copies) if x.dim() else x.clone() for x in self._examples)
        return list(self._wrapper.outputs(*inputs).values())

    def losses_of_once_and_twice_the_rows(self) -> tuple[float, float] | None:
        with (
            self._leaving_no_trace(),
            contextlib.suppress(RuntimeError, ValueError, AssertionError, IndexError),
        ):
            return self._in_torch()[0].item(), self._in_torch(2)[0].item()
        return None

    def _settled_outputs(self) -> list[torch.Tensor]:
        """The first call may fill a cache. What the second one changes too is state."""
        first = [x.detach() for x in self._in_torch()]
        before, generators = attributes_of(self._wrapper.model), _state_of_generators()
        outputs = self._in_torch()
        if _state_of_generators() != generators:
            raise Error(
                "forward draws from Python's or NumPy's random generator, but a program would keep one "
                "draw for ever; make what varies an input"
            )
        changed = [
            name
            for name, now in attributes_of(self._wrapper.model).items()
            if name in before and now is not before[name] and not _is_same(now, before[name])
        ]
        if changed:
            raise Error(
                f"each call of forward changes {', '.join(changed[:4])}, but a program keeps no state beside "
                "its parameters; take that out of forward"
            )
        if any(_differs(x.detach(), y, _CLOSE, 0) for x, y in zip(outputs, first, strict=True)):
            raise Error(
                "two calls of the model on the example give different results, but a program keeps no state "
                "and has no randomness beside dropout; make what varies an input"
            )
        return outputs

    def require_same_outputs(self, plan: Plan, names: Sequence[str]) -> None:
        with self._leaving_no_trace():
            expected = [x.detach() for x in self._settled_outputs()]
        found = self.in_pipesplit(plan).outputs
        for name, x in zip(names, expected, strict=True):
            if _differs(torch.from_numpy(found[name]).reshape(x.shape), x, _CLOSE_GRADIENT, 1e-4):
                raise self._mismatch(f"its {name} is not torch's")

    def _precise_steps(self, names: Sequence[str]) -> dict[str, torch.Tensor]:
        """On a pretrained model, torch's own gradients in float32 may be a hundredth off."""
        with self._leaving_no_trace(), contextlib.suppress(RuntimeError, TypeError):
            wide = copy.deepcopy(self._wrapper).double()
            with _InFloat64(self._wrapper, wide):
                inputs = (x.double() if x.is_floating_point() else x.clone() for x in self._examples)
                (loss,) = wide.outputs(*inputs).values()
            wanted = [wide.model.get_parameter(name) for name in names]
            steps = torch.autograd.grad(loss, wanted, torch.full_like(loss, LARGE), allow_unused=True)
            return {name: x.to_dense().float() for name, x in zip(names, steps, strict=True) if x is not None}
        return {}

    def require_same_training(self, plan: Plan, trained: Mapping[str, str]) -> None:
        """`plan` takes a step of SGD at the rate LARGE. `trained` gives parameters' names in the program."""
        parameters = dict(self._wrapper.model.named_parameters())
        with self._leaving_no_trace():
            with recording(self._wrapper.watch.functions) as calls:
                (loss,) = self._settled_outputs()
            for function, args in calls.items():
                require_true_backward(function, args)
            expected: Sequence[torch.Tensor | None] = [None] * len(trained)
            if loss.requires_grad and trained:
                wanted = [parameters[name] for name in trained]
                expected = torch.autograd.grad(loss, wanted, torch.full_like(loss, LARGE), allow_unused=True)
        steps = [None if x is None else x.to_dense() for x in expected]
        if not all(x.isfinite().all() for x in (loss, *steps) if x is not None):
            self.pass_over("torch's loss or gradients are not finite on the example")
            return
        result = self.in_pipesplit(plan)
        if abs(result.losses[0] - loss.item()) > _CLOSE * abs(loss.item()) + 1e-5:
            raise self._mismatch(f"its loss is {result.losses[0]:.6g}, and torch's is {loss.item():.6g}")
        floor = 1e-5 * max((x.norm().item() for x in steps if x is not None), default=0)
        floor = max(floor, 1e-5 * LARGE)  # at an optimum, all of them are rounding
        precise: dict[str, torch.Tensor] | None = None
        for (name, known_as), step in zip(trained.items(), steps, strict=True):
            start = parameters[name].detach()
            end = torch.from_numpy(result.weights[known_as]) if known_as in result.weights else start
            if _differs(
                start - end, torch.zeros_like(start) if step is None else step, _CLOSE_GRADIENT, floor
            ):
                precise = self._precise_steps(list(trained)) if precise is None else precise
                if name not in precise or _differs(start - end, precise[name], _CLOSE_GRADIENT, floor):
                    raise self._mismatch(f"the gradient of {name} is not torch's")
            if self._functions and step is not None and not step.any():
                self.pass_over(f"the gradient of {name} is 0 on the example")

    def pass_over(self, why: str) -> None:
        if self._functions and self._wrapper.trains:
            raise Error(
                f"export drops the backward of the autograd.Function {self._functions}, and {why}, so it "
                "cannot be shown to be the derivative of its forward; write it with plain ops and detach()"
            )
        warnings.warn(f"the program was not compared with the model, since {why}", stacklevel=2)

    def _mismatch(self, what: str) -> Error:
        cause = (
            f"export drops the backward of the autograd.Function {self._functions}; write it with plain ops "
            "and detach()"
            if self._functions
            else "look for what forward does behind export's back, as through .data, a hook or Python's state"
        )
        return Error(f"the program would not compute what the model does: on the example, {what}; {cause}")


def _is_same(a: Any, b: Any) -> bool:
    a, b = torch.as_tensor(a).detach(), torch.as_tensor(b).detach()
    return a.shape == b.shape and bool(((a == b) | (a != a) & (b != b)).all())
