"""PyTorch models as programs, through torch.export."""

import dataclasses
import math
from collections.abc import Mapping, Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind

from .._library import Error
from .._tensors import Array, to_numpy
from ..compiler import Program
from .call import Call, Constants, Unsupported, dtype_name
from .comparison import LARGE, Comparison
from .graph import Graph, Names, Op, Value, text_of
from .habits import refuse_hooks
from .lowering import Lowering
from .optimizers import minimize_attrs, param_attrs
from .terms import Terms
from .wrapper import Loss, Wrapper


class UnsupportedOps(Error):
    """`ops` has every op of the model that cannot be imported, with the modules that use it."""

    def __init__(self, ops: Mapping[str, Sequence[str]]) -> None:
        lines = ["pipesplit cannot import these ops; replace them, or compute them before the model:"]
        for op, scopes in ops.items():
            more = f", and {len(scopes) - 8} more" if len(scopes) > 8 else ""
            lines.append(f"  {op}, in {', '.join(scope or 'the top module' for scope in scopes[:8])}{more}")
        super().__init__("\n".join(lines))
        self.ops = ops


def _type_of(name: str, tensor: torch.Tensor) -> tuple[str, tuple[int, ...]]:
    try:
        return dtype_name(tensor.dtype), tuple(tensor.shape)
    except Unsupported:
        raise Error(
            f"{name} is {tensor.dtype}, which pipesplit cannot compute; convert it, as with .float()"
        ) from None


class _Import:
    def __init__(
        self, wrapper: Wrapper, attrs: Mapping[int, Mapping[str, Any]], has_values: bool = True
    ) -> None:
        self._has_values = has_values
        self.wrapper, self.graph, self.names = wrapper, Graph(), Names()
        self.constants = Constants(self.graph, self.names)
        self.inputs = [self._declare("input", name, x, {}) for name, x in wrapper.examples.items()]
        # A tied parameter has one name here: its first.
        self.parameters = {
            id(p): self._declare("param", name, p, attrs[id(p)])
            for name, p in wrapper.model.named_parameters()
        }

    def _declare(self, op: str, name: str, tensor: torch.Tensor, attrs: Mapping[str, Any]) -> Value:
        return self.graph.named(op, self.names.claim(name), *_type_of(name, tensor), **attrs)

    def lower(self) -> list[Value]:
        with torch.enable_grad():  # without it, nn.TransformerEncoder takes a path that cannot train
            exported = torch.export.export(self.wrapper, tuple(self.wrapper.examples.values()), strict=False)
        self.wrapper.watch.refuse_what_was_lost(self.wrapper.trains)
        inputs, held = iter(self.inputs), {**exported.state_dict, **exported.constants}
        parameters = dict(self.wrapper.named_parameters(remove_duplicate=False))
        placeholders: list[Any] = []
        for spec in exported.graph_signature.input_specs:
            if spec.kind == InputKind.USER_INPUT:
                placeholders.append(next(inputs))
            elif spec.kind == InputKind.PARAMETER and id(parameters[str(spec.target)]) in self.parameters:
                placeholders.append(self.parameters[id(parameters[str(spec.target)])])
            else:
                placeholders.append(held[str(spec.target)])
        lowering = Lowering(self.graph, self.constants)
        with torch.no_grad():
            results = lowering.run(exported.graph_module, placeholders)
        if lowering.unsupported:
            raise UnsupportedOps(lowering.unsupported)
        if any(op.name == "dropout" or op.attrs.get("dropout") for op in self.graph.ops):
            self.wrapper.watch.generators.refuse_if_set()
        self.graph.scope = ""
        return [Call(self.graph, self.constants, "output", None).value(x) for x in results]

    def output(self, names: Sequence[str], results: Sequence[Value]) -> Op:
        named = []
        for name, x in zip(names, results, strict=True):
            if x.name or self.wrapper.trains:
                x = self.graph.add_op("stop_gradient", [x], [(x.dtype, x.shape)]).results[0]
            x.name = self.names.claim(name)
            named.append(x)
        if not named:
            raise Error("the model returns no tensor")
        return self.graph.add_op("output", named, [])

    def tensors(self, last: Op) -> dict[str, torch.Tensor]:
        used = {value for op in self.graph.needed_by(last) for value in op.results}
        tensors = {self.parameters[id(p)]: p for p in self.wrapper.model.parameters()}
        return {str(v.name): x for v, x in (tensors | self.constants.tensors).items() if v in used}

    def weights(self, last: Op) -> dict[str, Array]:
        """They share the model's memory."""
        return {name: to_numpy(x) for name, x in self.tensors(last).items()}

    def _plain_text(self, last: Op) -> str:
        """With no dropout and no weight decay."""

        def plain(op: Op) -> Op:
            if op.name == "dropout":
                return dataclasses.replace(op, name="scale", attrs={"by": 1.0})
            return dataclasses.replace(
                op, attrs={k: x for k, x in op.attrs.items() if k not in ("weight_decay", "dropout")}
            )

        return text_of([plain(op) for op in self.graph.needed_by(last)], self.names, {})

    def _comparison(self, last: Op) -> Comparison:
        weights = self.weights(last) if self._has_values else None
        return Comparison(self.wrapper, weights, [str(x.name) for x in self.inputs])

    def terms_of(self, loss: Value) -> Terms:
        terms = Terms(self.graph, loss, next((x.shape[0] for x in self.inputs if x.shape), 1))
        if not (probes := terms.probes()):
            return terms
        probe = self.output(["probe"] * len(probes), probes)
        comparison = self._comparison(probe)
        plan = comparison.plan_if_it_fits(self._plain_text(probe))
        if plan and (losses := comparison.losses_of_once_and_twice_the_rows()):
            outputs = comparison.in_pipesplit(plan).outputs
            values = [outputs[str(x.name)].item() for x in probe.args]
            size = sum(abs(x) for x in (*losses, *values) if math.isfinite(x))
            terms.settle(values, losses[1] - losses[0], 1e-5 * size)
        else:
            terms.settle_by_form()
        return terms

    def compare(self, last: Op) -> None:
        if self.wrapper.trains:
            last = self.graph.add_op("minimize", last.args, [], optimizer="sgd", lr=LARGE)
        comparison = self._comparison(last)
        plan = comparison.plan_if_it_fits(self._plain_text(last))
        if plan is None:
            why = "the two do not fit in this host's memory"
            comparison.pass_over(why if self._has_values else "this process holds only a part of the weights")
        elif self.wrapper.trains:
            declared = {name: self.parameters[id(p)] for name, p in self.wrapper.model.named_parameters()}
            trained = {name: str(x.name) for name, x in declared.items() if x.op.attrs.get("trainable", True)}
            comparison.require_same_training(plan, trained)
        else:
            comparison.require_same_outputs(plan, [str(x.name) for x in last.args])

    def state(self, used: Mapping[str, Array]) -> dict[str, Any]:
        state = {}
        for key, x in self.wrapper.model.state_dict(keep_vars=True).items():
            value = self.parameters.get(id(x))
            state[key] = (
                value.name if value and value.name in used else x.detach() if torch.is_tensor(x) else x
            )
        return state


@dataclasses.dataclass(frozen=True)
class Gradients:
    """A program that leaves each trained parameter's gradient, and updates nothing."""

    program: Program
    inputs: list[str | None]  # None for one that it has no use for
    tensors: dict[str, torch.Tensor]  # the model's own parameters, and the folded constants


def import_gradients(
    model: torch.nn.Module, inputs: Any, loss: Loss | None, target: Any, trains: bool, has_values: bool
) -> Gradients:
    """Unless it `trains`, the program only finds the loss."""
    job = _Import(Wrapper(model, inputs, loss, target, True), param_attrs(model, None), has_values)
    last = job.terms_of(job.lower()[0]).minimize({"optimizer": "none", "lr": 0})
    job.compare(last)
    for parameter in () if trains else job.parameters.values():
        parameter.op.attrs["trainable"] = False
    ops = job.graph.needed_by(last)
    program = Program(text_of(ops, job.names, {}), f"<{type(model).__name__}>")
    return Gradients(program, [x.name if x.op in ops else None for x in job.inputs], job.tensors(last))


def _stage_marks(ops: Sequence[Op], split_at: Sequence[str]) -> dict[Op, int]:
    marks = {}
    remaining = (op for op in ops if op.args)
    for stage, module in enumerate(split_at, 1):
        first = next((op for op in remaining if f"{op.scope}.".startswith(f"{module}.")), None)
        if first is None:
            raise ValueError(f"split_at names {module!r}, but no such module runs after the cut before it")
        marks[first] = stage
    return marks


def from_torch(
    model: torch.nn.Module,
    example_inputs: Any,
    *,
    optimizer: torch.optim.Optimizer | str | None = None,
    loss: Loss | None = None,
    target: Any = None,
    split_at: Sequence[str] = (),
    **training: float | str,
) -> tuple[Program, dict[str, Array]]:
    """The model as a program, and a copy of its weights.

    `example_inputs` is one micro-batch: a tensor, a tuple, or a mapping of keyword arguments. With
    `optimizer` (a torch optimizer, "sgd" or "adamw") the program minimizes the loss that the model returns,
    or else `loss(output, target)`; `training` adds attributes of `minimize`, such as `lr` and `clip_norm`.
    Without it, the program runs forward only. Each module named in `split_at` starts a stage.
    """
    if optimizer is None and training:
        raise TypeError(f"{', '.join(training)}: these set up training, which needs `optimizer`")
    if target is not None and loss is None:
        raise TypeError("`target` is the second argument of `loss`, which is not given")
    given = {key: x.item() if hasattr(x, "item") else x for key, x in training.items()}
    attrs = None if optimizer is None else minimize_attrs(optimizer, given)
    if attrs is not None:
        refuse_hooks(model)
    wrapper = Wrapper(model, example_inputs, loss, target, attrs is not None)
    job = _Import(wrapper, param_attrs(model, optimizer))
    results = job.lower()
    if attrs is None:
        last = job.output(wrapper.watch.output_names, results)
    else:
        last = job.terms_of(results[0]).minimize(attrs)
    ops = job.graph.needed_by(last)
    text = text_of(ops, job.names, _stage_marks(ops, [split_at] if isinstance(split_at, str) else split_at))
    job.compare(last)
    weights = {name: x.copy() for name, x in job.weights(last).items()}
    return Program(text, f"<{type(model).__name__}>", job.state(weights)), weights
