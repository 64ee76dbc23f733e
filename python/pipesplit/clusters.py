"""From a Hugging Face config to the fastest layout that fits a cluster, as `pipesplit plan` finds it."""

import ctypes
import json
from collections.abc import Iterator, Mapping
from typing import Any

from ._library import Context, PathLike, encode, options, runtime_library
from .compiler import Hardware, Plan, _hardware, _is_this, _make_plan


class Layouts:
    """Dicts, as in `pipesplit plan --json`. The fastest that fits is first. It prints as a table."""

    def __init__(self, context: Context, handle: ctypes.c_void_p) -> None:
        self._context, self._handle = context, handle
        self._layouts: list[dict[str, Any]] = json.loads(self.to_json())["layouts"]

    def to_json(self) -> str:
        return self._context.text(self._context.library.ps_layouts_write_json, self._handle)

    def compile(self) -> Plan:
        """The verified plan of the first. Raises Error if it does not fit."""
        return _make_plan(self._context, "ps_layouts_compile", self._handle)

    def __len__(self) -> int:
        return len(self._layouts)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return self._layouts[index]

    def __iter__(self) -> Iterator[dict[str, Any]]:
        return iter(self._layouts)

    def __repr__(self) -> str:
        return self._context.text(self._context.library.ps_layouts_write_table, self._handle)


def plan(
    config: PathLike,
    hardware: Hardware,
    gpus: int = 1,
    *,
    global_batch: int,
    sequence: int | None = None,
    network: float | None = None,
    trainer: str = "pipesplit",
    fix: Mapping[str, object] | None = None,
    top: int | None = None,
) -> Layouts:
    """Searches the layouts of a config.json, or of its folder. `fix` pins some of their keys."""
    if gpus == 0:  # which to the library means the default
        raise ValueError("gpus is 0, but must be 1 or more")
    context = Context()
    chosen = options(
        "ps_cluster_options",
        hardware=_hardware(hardware),
        gpus=gpus,
        global_batch=global_batch,
        sequence=sequence,
        network=network,
        trainer=trainer,
        fix=",".join(f"{key}={value}" for key, value in (fix or {}).items()),
        top=top,
    )
    library = context.library
    arguments = (context.handle, encode(config), ctypes.byref(chosen))
    search = runtime_library().ps_layouts_search_here if _is_this(hardware) else library.ps_layouts_search
    return Layouts(context, context.make(search, library.ps_layouts_destroy, *arguments))
