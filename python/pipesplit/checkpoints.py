"""torch tensors in pipesplit's checkpoints."""

import ctypes
import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import torch

from ._library import Context, Error, encode, options, runtime_library
from ._structs import struct

_DTYPES = {"bool": torch.bool, "u8": torch.uint8, "i8": torch.int8, "i32": torch.int32, "i64": torch.int64}
_DTYPES |= {"f16": torch.float16, "bf16": torch.bfloat16, "f32": torch.float32, "f64": torch.float64}


def _as_one_rank(tensors: Mapping[str, torch.Tensor], call: Callable[[Any, Any, Any], int]) -> None:
    parts = (struct("ps_tensor_part") * len(tensors))()
    for part, (name, x) in zip(parts, tensors.items(), strict=True):
        if x.dtype not in _DTYPES.values():
            raise Error(f"{name} is {x.dtype}, which a checkpoint cannot hold")
        part.name, part.dtype, part.rank = encode(name), list(_DTYPES.values()).index(x.dtype), x.dim()
        part.whole, part.data = (ctypes.c_int64 * x.dim())(*x.shape), x.data_ptr()

    @ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_void_p, ctypes.c_void_p, ctypes.c_void_p)  # type: ignore[untyped-decorator, misc, unused-ignore]
    def body(_user: int, _context: int, group: int) -> int:
        return call(ctypes.c_void_p(group), parts, ctypes.c_size_t(len(parts)))

    context = Context()
    context.call(
        runtime_library().ps_launch,
        context.handle,
        ctypes.byref(options("ps_launch_options", ranks=1)),
        body,
        None,
    )


def save(folder: Path, step: int, tensors: Mapping[str, torch.Tensor]) -> None:
    on_host = {name: x.detach().cpu().contiguous() for name, x in tensors.items()}
    _as_one_rank(
        on_host,
        lambda group, *parts: runtime_library().ps_tensors_save(
            group, encode(folder), ctypes.c_int64(step), *parts
        ),
    )


def newest(folder: Path) -> Path | None:
    """`folder` is a checkpoint, or holds some."""
    found = [folder, *sorted(path for path in folder.glob("step-*") if path.name[5:].isdigit())]
    return next((path for path in reversed(found) if (path / "index.json").is_file()), None)


def load(checkpoint: Path) -> dict[str, torch.Tensor]:
    try:
        listed = json.loads((checkpoint / "index.json").read_text(encoding="utf-8-sig"))["tensors"]
        tensors = {name: torch.empty(x["shape"], dtype=_DTYPES[x["type"]]) for name, x in listed.items()}
    except (ValueError, KeyError, TypeError, AttributeError, RuntimeError) as cause:
        raise Error(f"{checkpoint / 'index.json'} is damaged ({cause}); load an earlier checkpoint") from None
    _as_one_rank(
        tensors,
        lambda group, *parts: runtime_library().ps_tensors_load(group, encode(checkpoint), *parts, None),
    )
    return tensors
