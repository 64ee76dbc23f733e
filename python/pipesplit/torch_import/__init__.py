"""PyTorch models as programs, through torch.export."""

import inspect
import itertools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch
from torch.export.graph_signature import InputKind

from .._library import Error
from .._tensors import Array, to_numpy
from ..compiler import Program
from .call import Call, Constants, Unsupported, dtype_name
from .graph import Graph, Names, Op, Value, lines_of
from .lowering import Lowering
from .optimizers import minimize_attrs, param_attrs

Loss = Callable[..., torch.Tensor]


class UnsupportedOps(Error):
    """`ops` has every op of the model that cannot be imported, with the modules that use it."""

    def __init__(self, ops: Mapping[str, Sequence[str]]) -> None:
        lines = ["pipesplit cannot import these ops; replace them, or compute them before the model:"]
        for op, scopes in ops.items():
            more = f", and {len(scopes) - 8} more" if len(scopes) > 8 else ""
            lines.append(f"  {op}, in {', '.join(scope or 'the top module' for scope in scopes[:8])}{more}")
        super().__init__("\n".join(lines))
        self.ops = ops


def _tensors_in(output: Any, name: str) -> dict[str, torch.Tensor]:
    if isinstance(output, torch.Tensor):
        return {name: output}
    parts: dict[str, Any] = {}
    if isinstance(output, Mapping):
        parts = {str(key) if name == "output" else f"{name}.{key}": part for key, part in output.items()}
    elif isinstance(output, list | tuple):
        parts = {f"{name}.{i}": part for i, part in enumerate(output)}
    return {key: x for inner, part in parts.items() for key, x in _tensors_in(part, inner).items()}


class _Wrapper(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """The model as a function from tensors to tensors: its loss, or else all that it returns."""

    def __init__(
        self, model: torch.nn.Module, inputs: Any, loss: Loss | None, target: Any, trains: bool
    ) -> None:
        super().__init__()
        parameters = inspect.signature(model.forward).parameters
        if isinstance(inputs, Mapping):
            given, self.positional = dict(inputs), 0
        else:
            values = list(inputs) if isinstance(inputs, list | tuple) else [inputs]
            plain = itertools.takewhile(lambda p: p.kind <= p.POSITIONAL_OR_KEYWORD, parameters.values())
            names = [parameter.name for parameter in plain]
            given = {names[i] if i < len(names) else f"input{i}": x for i, x in enumerate(values)}
            self.positional = len(values)
        if "use_cache" in parameters:  # Hugging Face's cache serves only generation
            given.setdefault("use_cache", False)
        examples = {name: x for name, x in given.items() if hasattr(x, "__array__")}
        if target is not None and "target" in examples:
            raise ValueError("the loss's input is named 'target', and so is one of the model's")
        examples |= {} if target is None else {"target": target}
        # Export would take one tensor that is given twice, as ids and labels often are, for one input.
        self.examples = {name: torch.as_tensor(x).detach().clone() for name, x in examples.items()}
        self.model, self.given, self.loss, self.trains = model, given, loss, trains
        self.has_target = target is not None
        # Export undoes changes to a module's attributes, but not those made through a function.
        names_seen: list[str] = []
        self.note_name, self.output_names = names_seen.append, names_seen.copy

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        traced = dict(zip(self.examples, tensors, strict=True))
        targets = [traced.pop("target")] if self.has_target else []
        items = list((self.given | traced).items())
        output = self.model(*(x for _, x in items[: self.positional]), **dict(items[self.positional :]))
        outputs = (
            _tensors_in(output, "output") if self.loss is None else {"loss": self.loss(output, *targets)}
        )
        if self.trains:
            loss = outputs.get("loss", next(iter(outputs.values()), None))
            if loss is None or loss.numel() != 1:
                raise ValueError("the model returns no loss to train on; give it labels, or pass `loss`")
            outputs = {"loss": loss}
        for name in outputs:
            self.note_name(name)
        return tuple(outputs.values())


def _type_of(name: str, tensor: torch.Tensor) -> tuple[str, tuple[int, ...]]:
    try:
        return dtype_name(tensor.dtype), tuple(tensor.shape)
    except Unsupported:
        raise Error(
            f"{name} is {tensor.dtype}, which pipesplit cannot compute; convert it, as with .float()"
        ) from None


class _Import:
    def __init__(self, wrapper: _Wrapper, attrs: Mapping[int, Mapping[str, Any]]) -> None:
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
        self.graph.scope = ""
        return [Call(self.graph, self.constants, "output", None).value(x) for x in results]

    def minimize(self, loss: Value, attrs: Mapping[str, Any]) -> Op:
        """A mean over labels is divided once a step, so that it is the whole batch's mean."""
        args = loss.op.args
        is_mean = (
            loss.made_by("div") and args[0].made_by("cross_entropy") and list(args) == args[0].op.results
        )
        return self.graph.add_op("minimize", args if is_mean else [loss], [], **attrs)

    def output(self, results: list[Value]) -> Op:
        named = []
        for name, x in zip(self.wrapper.output_names(), results, strict=True):
            if x.name:
                x = self.graph.add_op("stop_gradient", [x], [(x.dtype, x.shape)]).results[0]
            x.name = self.names.claim(name)
            named.append(x)
        if not named:
            raise Error("the model returns no tensor")
        return self.graph.add_op("output", named, [])

    def state(self, used: set[Value]) -> dict[str, Any]:
        state = {}
        for key, x in self.wrapper.model.state_dict(keep_vars=True).items():
            value = self.parameters.get(id(x))
            state[key] = value.name if value and value in used else x.detach() if torch.is_tensor(x) else x
        return state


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
    attrs = None if optimizer is None else minimize_attrs(optimizer) | given
    job = _Import(
        _Wrapper(model, example_inputs, loss, target, attrs is not None), param_attrs(model, optimizer)
    )
    results = job.lower()
    ops = job.graph.needed_by(job.output(results) if attrs is None else job.minimize(results[0], attrs))
    marks = _stage_marks(ops, [split_at] if isinstance(split_at, str) else split_at)
    text = "".join(lines_of(ops, job.names, marks))
    used = {value for op in ops for value in op.results}
    tensors = {job.parameters[id(p)]: p for p in model.parameters()} | job.constants.tensors
    weights = {str(value.name): to_numpy(x).copy() for value, x in tensors.items() if value in used}
    return Program(text, f"<{type(model).__name__}>", job.state(used)), weights
