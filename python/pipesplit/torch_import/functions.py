"""Export keeps only the forward of an autograd.Function, so its backward must be the derivative."""

import contextlib
from collections.abc import Collection, Iterator, Sequence
from typing import Any
from unittest import mock

import torch

from .._library import Error

_SCALES = (1, 1e-2, 30)  # of the arguments: a backward may clip, or pass gradients only in a range


@contextlib.contextmanager
def recording(functions: Collection[Any]) -> Iterator[dict[Any, Sequence[Any]]]:
    """Gives the arguments of each function's latest call."""
    calls: dict[Any, Sequence[Any]] = {}

    def recorder(function: Any) -> Any:
        forward = function.forward

        def record(*args: Any) -> Any:
            calls[function] = args[1:]
            return forward(*args)

        return staticmethod(record)

    with contextlib.ExitStack() as stack:
        for function in filter(_takes_context, functions):
            stack.enter_context(mock.patch.object(function, "forward", recorder(function)))
        yield calls


def _takes_context(function: Any) -> bool:
    return bool(function.setup_context is torch.autograd.Function.setup_context)


def _gradients(outputs: Any, wanted: Sequence[torch.Tensor], size: float) -> torch.Tensor:
    random = torch.Generator().manual_seed(0)
    floats = [y for y in (outputs if isinstance(outputs, tuple) else [outputs]) if torch.is_tensor(y)]
    total = sum((y * size * torch.randn(y.shape, generator=random)).sum() for y in floats)
    if not isinstance(total, torch.Tensor) or not total.requires_grad:
        return torch.zeros(sum(x.numel() for x in wanted))
    return torch.cat([g.flatten() for g in torch.autograd.grad(total, wanted, materialize_grads=True)])


def require_true_backward(function: Any, args: Sequence[Any]) -> None:
    for scale in _SCALES:
        given = [
            (x.detach() * scale).requires_grad_() if torch.is_tensor(x) and x.requires_grad else x
            for x in args
        ]
        wanted = [x for x in given if torch.is_tensor(x) and x.requires_grad]
        if not wanted:
            return

        def copies(given: Sequence[Any] = given) -> list[Any]:
            return [x.clone() if torch.is_tensor(x) else x for x in given]

        own = _gradients(function.apply(*copies()), wanted, scale**3)
        derivative = _gradients(function.forward(mock.Mock(), *copies()), wanted, scale**3)
        if (own - derivative).nan_to_num(0).norm() > 1e-3 * derivative.nan_to_num(0).norm():
            raise Error(
                f"export drops the backward of the autograd.Function {function.__name__}, which is not the "
                "derivative of its forward; write it with plain ops and detach()"
            )
