"""A model's forward and backward pass on one micro-batch, as one graph of ATen ops with no side effects."""

import contextlib
import pickle
import random
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch
from torch.fx import GraphModule, Node
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

from .._library import Error
from ..torch_import import aliases
from ..torch_import.generators import GeneratorWatch
from .batches import MicroBatch
from .checkpointing import inlining_checkpoints, mark_in_trace
from .cross_entropy import fuse_cross_entropies
from .statistics import (
    MARK,
    Marking,
    ancestors_of,
    aten,
    find_counts,
    find_guards,
    find_late_counts,
    marks_in,
    weigh_sums,
)


class Objective(torch.nn.Module):  # type: ignore[misc, unused-ignore]
    """From a batch to its loss."""

    def __init__(self, model: torch.nn.Module, loss: Callable[..., Any] | None, precision: str) -> None:
        super().__init__()
        self.model, self.loss, self.precision = model, loss, precision
        self.others = torch.nn.Module()

    def adopt(self, optimizer: torch.optim.Optimizer) -> None:
        """Its parameters that neither module has, such as a temperature that a loss function closes over."""
        known = {id(x) for x in self.parameters()}
        given = (x for group in optimizer.param_groups for x in group["params"] if id(x) not in known)
        for x in given:
            self.others._parameters[str(len(self.others._parameters))] = x

    def tensors(self) -> dict[str, torch.Tensor]:
        """A tied one has its first name."""
        return dict(self.named_parameters()) | dict(self.named_buffers())

    def forward(self, batch: Any, device: str) -> Any:
        with torch.autocast(device, torch.bfloat16, self.precision == "bf16", cache_enabled=False):
            if isinstance(batch, dict):
                output = self.model(**batch)
                output = self.loss(output) if self.loss else output
            elif self.loss is None or len(batch) != 2:
                raise ValueError(
                    "a batch is a dict of forward's arguments; or (inputs, target), which needs `loss`"
                )
            else:
                output = self.loss(self.model(batch[0]), batch[1])
        loss = (
            output.get("loss")
            if hasattr(output, "get")
            else output[0]
            if isinstance(output, tuple)
            else output
        )
        if not torch.is_tensor(loss) or loss.numel() != 1:
            raise ValueError("the model returns no loss to train on; give it labels, or pass `loss`")
        return loss.reshape(())


@dataclass
class Trace:
    module: GraphModule
    stored: dict[Node, str]  # the parameters and buffers
    inputs: list[Node]
    share: Node
    loss: Node
    #: Each trained parameter's gradient, as the parts that its uses give.
    gradients: dict[str, list[Node]]
    writes: dict[Node, Node]  # for each buffer that forward changes, its new value
    moved: set[Node]  # the buffers that batch norm changes in place
    counts: list[Node] = field(default_factory=list)
    counts_late: bool = False  # some are known only after the forward pass
    guards: list[Node] = field(default_factory=list)
    gains: list[Node] = field(default_factory=list)


def numbers_of(model: torch.nn.Module) -> dict[str, Any]:
    """What the modules keep in Python, such as their mode or a temperature. A trace has them as constants."""
    return {
        f"{path}.{name}": x
        for path, module in model.named_modules()
        for name, x in vars(module).items()
        if isinstance(x, int | float | str)
    }


@contextlib.contextmanager
def _refusing_python_state(objective: Objective) -> Iterator[None]:
    def generators() -> bytes:
        return pickle.dumps((random.getstate(), np.random.get_state()))

    before, drawn = numbers_of(objective), generators()
    kept = [(vars(module), dict(vars(module))) for module in objective.modules()]
    try:
        yield
        after = numbers_of(objective)
        changed = [name for name, x in before.items() if after.get(name) != x and not isinstance(x, str)]
        changed += [
            name
            for held, was in kept
            for name, x in was.items()
            if torch.is_tensor(x) and held.get(name) is not x
        ]
    finally:
        for held, was in kept:
            held.clear()
            held.update(was)
    if changed:
        raise Error(f"forward changes {', '.join(changed[:4])}, which a trace cannot keep; make it a buffer")
    if generators() != drawn:
        raise Error("forward draws from Python's or NumPy's generator, which a trace cannot do; use torch's")


class _LookingAtDraws(TorchDispatchMode):  # type: ignore[misc, unused-ignore]
    supports_higher_order_operators = True  # so as to name them

    def __init__(self, generators: GeneratorWatch) -> None:
        super().__init__()
        self._generators = generators

    def __torch_dispatch__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        if isinstance(func, torch._ops.HigherOrderOperator):
            raise Error(
                f"forward uses torch's {func.name()}, which has a graph inside it; write it with plain ops"
            )
        if torch.Tag.nondeterministic_seeded in func.tags:
            self._generators.look()
        return func(*args, **(kwargs or {}))


def _joint(objective: Objective, batch: MicroBatch, trains: bool) -> GraphModule:
    real = objective.tensors()
    device = batch.tensors[0].device

    generators = GeneratorWatch()

    def step(stored: list[torch.Tensor], inputs: list[torch.Tensor], share: torch.Tensor) -> Any:
        given = dict(zip(real, stored, strict=True))
        trained = {name: x for name, x in given.items() if real[name].requires_grad}
        for name, x in trained.items():
            for hook in (real[name]._backward_hooks or {}).values():
                x.register_hook(hook)
        with Marking({id(real[name]): x for name, x in given.items()}):
            loss = torch.func.functional_call(objective, given, (batch.holding(inputs), device.type))
        loss = loss * MARK(torch.ones((), dtype=loss.dtype, device=loss.device), "whole")
        marked = MARK(loss.detach(), "loss")
        gradients: Any = [None] * len(trained)
        if trains and loss.requires_grad:
            gradients = torch.autograd.grad(
                loss, list(trained.values()), share.to(loss.dtype), allow_unused=True
            )
        for old, new in zip(stored, given.values(), strict=True):
            if new is not old:
                old.detach().copy_(new.detach())
        return marked, *gradients

    def watched_step(stored: list[torch.Tensor], inputs: list[torch.Tensor], share: torch.Tensor) -> Any:
        with _LookingAtDraws(generators):
            return step(stored, inputs, share)

    examples = (
        [x.detach().requires_grad_(x.requires_grad) for x in real.values()],
        batch.tensors,
        torch.ones((), device=device),
    )
    with (
        _refusing_python_state(objective),
        generators.watching(),
        inlining_checkpoints(mark_in_trace),
        torch.enable_grad(),
    ):
        module: GraphModule = make_fx(watched_step, tracing_mode="fake", _allow_non_fake_inputs=True)(
            *examples
        )
    draws = list(filter(is_random, module.graph.nodes))
    if draws:
        generators.refuse_if_set()
    if any(_arguments_of(node).get("generator") is not None for node in draws):
        raise Error(
            "forward draws from a torch.Generator of its own, which a trace cannot keep; leave it out"
        )
    if any(map(aliases.writes, module.graph.nodes)):
        plain = ([x.detach() for x in real.values()], *examples[1:])
        module = make_fx(torch.func.functionalize(module), tracing_mode="fake", _allow_non_fake_inputs=True)(
            *plain
        )
    return module


def _parts_of(gradient: Node) -> list[Node]:
    """Autograd adds up a tied parameter's gradients, which may well be made on different ranks."""
    operands = gradient.all_input_nodes
    if gradient.target is aten.t.default and operands[0].target is aten.t.default:
        return _parts_of(operands[0].all_input_nodes[0])
    is_plain_sum = gradient.target is aten.add.Tensor and len(operands) == 2 and not gradient.kwargs
    if not is_plain_sum or any(x.meta["val"].shape != gradient.meta["val"].shape for x in operands):
        return [gradient]
    return [part for x in operands for part in _parts_of(x)]


def _trace(objective: Objective, batch: MicroBatch, trains: bool) -> Trace:
    try:
        module = _joint(objective, batch, trains)
    except torch.fx.experimental.symbolic_shapes.GuardOnDataDependentSymNode as cause:
        raise Error(
            "forward branches on the values in a tensor, so it has no one graph; use torch.where, or decide "
            "outside the model"
        ) from cause
    fuse_cross_entropies(module.graph)
    real, nodes = objective.tensors(), list(module.graph.nodes)
    given = [node for node in nodes if node.op == "placeholder"]
    stored = dict(zip(given, real, strict=False))
    loss, *gradients = nodes[-1].args[0]
    trained = [name for name, x in real.items() if x.requires_grad]
    writes = {n.args[0]: n.args[1] for n in nodes if n.target is aten.copy_.default and n.args[0] in stored}
    parts = {name: _parts_of(x) for name, x in zip(trained, gradients, strict=True) if x is not None}
    moved = ancestors_of([x for node in nodes for x in statistics_moved_by(node)]).intersection(stored)
    made = Trace(module, stored, given[len(real) : -1], given[-1], loss, parts, writes, moved)

    def is_known_early(node: Node) -> bool:
        is_state = node in stored and (isinstance(real[stored[node]], torch.nn.Parameter) or node in writes)
        return not is_state and not is_random(node)

    reaching = ancestors_of([loss])
    made.counts = [node for node in find_counts(module.graph, is_known_early) if node in reaching]
    late = [node for node in find_late_counts(module.graph, made.inputs) if node in reaching]
    made.counts_late = any(node not in made.counts for node in late)
    made.counts = list(dict.fromkeys(made.counts + late))
    made.guards = find_guards(made.counts)
    return made


def _arguments_of(node: Node) -> dict[str, Any]:
    target: Any = node.target
    names = [argument.name for argument in target._schema.arguments]
    return dict(zip(names, node.args, strict=False)) | dict(node.kwargs)


def is_random(node: Node) -> bool:
    is_tagged = torch.Tag.nondeterministic_seeded in getattr(node.target, "tags", ())
    return is_tagged and bool(_arguments_of(node).get("dropout_p", True))


def statistics_moved_by(node: Node) -> list[Node]:
    """Batch norm changes them without saying so."""
    if not isinstance(node.target, torch._ops.OpOverload) or "batch_norm" not in node.target.__name__:
        return []
    given = _arguments_of(node)
    moves = given.get("training", True) and "backward" not in node.target.__name__
    return [x for name, x in given.items() if moves and name.startswith("running_") and x is not None]


def trace(objective: Objective, batch: MicroBatch, trains: bool) -> Trace:
    """Only a trace of more rows tells `x.sum()` from `x.sum() / len(x)`."""
    made = _trace(objective, batch, trains)
    if sums := weigh_sums(made.module.graph, made.loss, made.counts):
        larger = _trace(objective, batch.doubled(), False)
        twice = weigh_sums(larger.module.graph, larger.loss, larger.counts)
        pairs = zip(marks_in(made.module.graph, "gain"), marks_in(larger.module.graph, "gain"), strict=False)
        made.gains = [a for a, b in pairs if a in sums and abs(twice.get(b, 0)) > 1.5 * abs(sums[a])]
    return made
