"""A model, its example and its loss as one module."""

import inspect
import itertools
from collections.abc import Callable, Mapping
from typing import Any

import torch

from .habits import Watch

Loss = Callable[..., torch.Tensor]


def _tensors_in(output: Any, name: str) -> dict[str, torch.Tensor]:
    if isinstance(output, torch.Tensor):
        return {name: output}
    parts: dict[str, Any] = {}
    if isinstance(output, Mapping):
        parts = {str(key) if name == "output" else f"{name}.{key}": part for key, part in output.items()}
    elif isinstance(output, list | tuple):
        parts = {f"{name}.{i}": part for i, part in enumerate(output)}
    return {key: x for inner, part in parts.items() for key, x in _tensors_in(part, inner).items()}


class Wrapper(torch.nn.Module):  # type: ignore[misc, unused-ignore]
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
        # Export undoes changes to a module's attributes, but not those inside a plain object.
        self.watch = Watch(model)

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self.watch.over(self.model, lambda: self.outputs(*tensors))

    def outputs(self, *tensors: torch.Tensor) -> dict[str, torch.Tensor]:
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
        return outputs
