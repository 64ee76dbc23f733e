"""What a model does that torch.export leaves out of its graph without a word."""

from collections.abc import Callable, Iterable, Iterator, Mapping
from typing import Any

import torch
from torch.overrides import TorchFunctionMode
from torch.utils._pytree import tree_map_only
from torch.utils.checkpoint import CheckpointFunction

from .._library import Error
from .generators import GeneratorWatch

_HOOKS = (torch.Tensor.register_hook, torch.Tensor.register_post_accumulate_grad_hook)
_NO_HOOKS = "pipesplit calls no backward hook; remove it, or write its effect into forward with detach()"


def _backward_nodes(outputs: Iterable[torch.Tensor]) -> set[Any]:
    found: set[Any] = set()
    waiting = [x.grad_fn for x in outputs]
    while waiting:
        node = waiting.pop()
        if node is not None and node not in found:
            found.add(node)
            waiting += [earlier for earlier, _ in node.next_functions]
    return found


def attributes_of(model: torch.nn.Module) -> dict[str, Any]:
    """Each buffer, and each tensor or number that a module keeps beside them, also in a dict or a list."""
    found: dict[str, Any] = {}
    for path, module in model.named_modules():
        for name, held in vars(module).items():
            inner = (
                held.items() if isinstance(held, dict) else enumerate(held) if isinstance(held, list) else ()
            )
            found |= {f"{path}.{name}": held, **{f"{path}.{name}.{key}": x for key, x in inner}}
    return {name.lstrip("."): x for name, x in found.items() if isinstance(x, torch.Tensor | int | float)}


class Watch(TorchFunctionMode):  # type: ignore[misc, unused-ignore]
    """Looks on while export traces the model."""

    def __init__(self, model: torch.nn.Module) -> None:
        super().__init__()
        self._ids = {name: id(x) for name, x in model.named_parameters()}
        self._traced: dict[int, torch.Tensor] = {}  # what stands for each, which a closure would not know
        self.output_names: list[str] = []
        #: Each autograd.Function that was applied. Its backward may well be the derivative of its forward.
        self.functions: set[Any] = set()
        self.generators = GeneratorWatch()
        self._assigned: list[str] = []
        self._hooks = self._infers = False

    def __torch_function__(self, func: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.generators.look()
        self._hooks |= func in _HOOKS
        self._infers |= torch.is_inference_mode_enabled()
        args, kwargs = tree_map_only(torch.Tensor, lambda x: self._traced.get(id(x), x), (args, kwargs or {}))
        return func(*args, **kwargs)

    def over(
        self, model: torch.nn.Module, forward: Callable[[], Mapping[str, torch.Tensor]]
    ) -> tuple[torch.Tensor, ...]:
        before = dict(model.named_buffers(remove_duplicate=False))
        self._traced = {self._ids[name]: x for name, x in model.named_parameters() if name in self._ids}
        with self.generators.watching(), self:
            outputs = forward()
        self._traced = {}
        after = dict(model.named_buffers(remove_duplicate=False))
        self._assigned = [name for name, x in before.items() if after.get(name) is not x]
        self.output_names = list(outputs)
        self.functions = {
            node._forward_cls
            for node in _backward_nodes(outputs.values())
            if isinstance(node, torch.autograd.function.BackwardCFunction)
        }
        return tuple(outputs.values())

    def _objections(self, trains: bool) -> Iterator[str]:
        if self._assigned:
            yield (
                f"forward assigns the buffer {', '.join(self._assigned)}, but a program's buffers are "
                "constant; take that out of forward"
            )
        if trains and self._hooks:
            yield f"forward registers a hook on a tensor, but {_NO_HOOKS}"
        if trains and self._infers:
            yield "forward uses torch.inference_mode, which export does not record; use torch.no_grad"
        if trains and CheckpointFunction in self.functions:
            yield (
                "forward uses reentrant checkpointing, which export takes for no_grad; pass "
                "use_reentrant=False, or turn it off and split with recompute=True"
            )

    def refuse_what_was_lost(self, trains: bool) -> None:
        if objections := list(self._objections(trains)):
            raise Error("\n".join(objections))


def refuse_hooks(model: torch.nn.Module) -> None:
    hooked = [
        f"the parameter {name}"
        for name, p in model.named_parameters()
        if p.requires_grad and (p._backward_hooks or p._post_accumulate_grad_hooks)
    ] + [
        f"the module {name or type(model).__name__}"
        for name, module in model.named_modules()
        if module._backward_hooks or module._backward_pre_hooks
    ]
    shared = torch.nn.modules.module
    if shared._global_backward_hooks or shared._global_backward_pre_hooks:
        hooked.append("every module")
    if hooked:
        raise Error(f"{hooked[0]} has a backward hook, but {_NO_HOOKS}")
