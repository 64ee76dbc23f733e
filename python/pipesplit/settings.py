"""What a trace takes for constant: if any of it changes between steps, the model is traced again."""

import functools
import types
from collections.abc import Callable, Hashable, Iterable, Iterator
from typing import Any, Generic, TypeVar

import torch

_PLAIN = (int, float, str, type(None))
_HOOKS = ("_forward_hooks", "_forward_pre_hooks", "_backward_hooks", "_backward_pre_hooks")
_DEPTH = 4  # how many functions and containers are looked through
_Kept = TypeVar("_Kept")


def _read_by(function: types.FunctionType) -> Iterator[Any]:
    yield from function.__defaults__ or ()
    for cell in function.__closure__ or ():
        yield cell.cell_contents if cell != types.CellType() else None
    codes = [function.__code__]
    for code in codes:
        codes += [inner for inner in code.co_consts if isinstance(inner, types.CodeType)]
        yield from (function.__globals__.get(name) for name in code.co_names)


def _parts_of(x: Any) -> Iterable[Any]:
    if isinstance(x, dict | list | tuple):
        return x.values() if isinstance(x, dict) else x
    if isinstance(x, types.FunctionType):
        is_library = x.__module__ and x.__module__.partition(".")[0] in ("torch", "transformers")
        return () if is_library else _read_by(x)
    if isinstance(x, types.MethodType):
        return x.__func__, x.__self__
    if isinstance(x, functools.partial):
        return x.func, *x.args, *x.keywords.values()
    if isinstance(x, type | types.ModuleType):
        return ()
    return [part for part in getattr(x, "__dict__", {}).values() if isinstance(part, (*_PLAIN, torch.Tensor))]


def setting_of(objective: torch.nn.Module, of_constant: Callable[[torch.Tensor], Hashable]) -> Hashable:
    """The modules and their hooks, and the numbers and tensors that they and the user's functions hold."""
    found: list[Hashable] = []
    stored = {id(x) for x in objective.parameters()}
    seen: dict[int, Any] = {}

    def visit(x: Any, depth: int) -> None:
        if isinstance(x, _PLAIN):
            found.append(x if x == x else "nan")
        elif isinstance(x, dict | list | tuple) or id(x) not in seen:  # export leaves copies of shared ones
            seen[id(x)] = x
            if isinstance(x, torch.Tensor):
                own = id(x) if id(x) in stored else of_constant(x)
                found.append((own, x.requires_grad, x.dtype, x.shape, *(x._backward_hooks or ())))
            elif isinstance(x, torch.nn.Module):
                found.append((id(x), type(x), *(key for hooks in _HOOKS for key in getattr(x, hooks))))
                for part in (*vars(x).values(), type(x).forward):
                    visit(part, _DEPTH)
            elif depth:
                found.append(x.__code__ if isinstance(x, types.FunctionType) else None)
                for part in _parts_of(x):
                    visit(part, depth - 1)

    visit(objective, _DEPTH)
    return tuple(found)


class Recent(Generic[_Kept]):
    """A cache that forgets what was used longest ago, since a number may change at every step."""

    MOST = 256

    def __init__(self) -> None:
        self._kept: dict[Hashable, _Kept] = {}

    def get(self, key: Hashable, make: Callable[[], _Kept]) -> _Kept:
        self._kept[key] = kept = self._kept.pop(key) if key in self._kept else make()
        if len(self._kept) > self.MOST:
            del self._kept[next(iter(self._kept))]
        return kept
