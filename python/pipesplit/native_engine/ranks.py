"""A ps_trainer that borrows torch's tensors."""

import ctypes
import os
import weakref
from collections.abc import Mapping
from typing import Any
from unittest import mock

import torch

from .._library import Context, options, runtime_library
from .._tensors import TensorList
from ..compiler import Plan


def _abandon(handle: ctypes.c_void_p, interrupt: ctypes.c_int, _held: tuple[Context, Any, Any]) -> None:
    """It must not wait for other processes, which need not be doing the same."""
    interrupt.value = 1
    runtime_library().ps_trainer_close(handle)


class Ranks:
    """`place` has this process's rank, their number and a folder to meet in; or None, for threads."""

    def __init__(
        self, plan: Plan, lent: Mapping[str, torch.Tensor], place: tuple[int, int, str] | None, **more: Any
    ) -> None:
        tensors, interrupt = TensorList(lent), ctypes.c_int()
        self._context, self._handle = plan._context, ctypes.c_void_p()
        variables = {}
        if place:
            more |= {"transport": "sockets", "store": place[2]}
            variables = dict.fromkeys(("RANK", "LOCAL_RANK"), str(place[0]))
            variables |= dict.fromkeys(("WORLD_SIZE", "LOCAL_WORLD_SIZE"), str(place[1]))
        chosen = options(
            "ps_run_options",
            lent_tensors=tensors.items,
            lent_count=tensors.count,
            interrupt=ctypes.pointer(interrupt),
            **more,
        )
        with mock.patch.dict(os.environ, variables):
            self._context.call(
                runtime_library().ps_trainer_open,
                plan._handle,
                ctypes.byref(chosen),
                ctypes.byref(self._handle),
            )
        self._closer = weakref.finalize(
            self, _abandon, self._handle, interrupt, (self._context, tensors, chosen)
        )

    def step(self, data: Mapping[str, torch.Tensor], steps_before: int) -> float:
        library, given, result = runtime_library(), TensorList(data), options("ps_run_step")
        self._context.call(library.ps_trainer_set_steps, self._handle, ctypes.c_int64(steps_before))
        arguments = (given.items, ctypes.c_size_t(given.count), ctypes.byref(result))
        self._context.call(library.ps_trainer_step, self._handle, None, *arguments)
        return float(result.loss)

    def close(self) -> None:
        """Together with the other processes."""
        if _held := self._closer.detach():
            self._context.call(runtime_library().ps_trainer_close, self._handle)
