"""A model's starting weights in safetensors files, which are read a tensor at a time when it is needed."""

import functools
import json
from collections.abc import Callable
from pathlib import Path

import torch
from safetensors import SafetensorError, safe_open

from ._library import Error

_CHUNK_BYTES = 4 << 20


def _files_of(path: Path) -> list[Path]:
    if path.is_file():
        return [path]
    for index in sorted(path.glob("*.safetensors.index.json")):
        names = json.loads(index.read_text(encoding="utf-8-sig"))["weight_map"].values()
        return [path / name for name in sorted(set(names))]
    return sorted(path.glob("*.safetensors"))


def _list(path: Path) -> dict[str, tuple[Path, list[int]]]:
    listed: dict[str, tuple[Path, list[int]]] = {}
    file = path
    try:
        for file in _files_of(path):
            with safe_open(file, "pt") as opened:
                listed |= {key: (file, opened.get_slice(key).get_shape()) for key in opened.keys()}  # noqa: SIM118
    except (SafetensorError, OSError, ValueError, KeyError, TypeError, AttributeError) as cause:
        raise Error(f"cannot read the weights in {file} ({cause}); fetch them again", "io") from None
    if not listed:
        raise Error(f"{path} holds no checkpoint, and no safetensors file", "io")
    return listed


def _read(file: Path, key: str, tensor: torch.Tensor) -> None:
    """What has been read stays in memory for as long as the file is open."""
    rows = max(1, _CHUNK_BYTES // max(1, tensor[:1].nbytes)) if tensor.dim() else 1
    for first in range(0, len(tensor) if tensor.dim() else 1, rows):
        part = slice(first, min(first + rows, len(tensor))) if tensor.dim() else ...
        with safe_open(file, "pt") as opened:
            tensor.detach()[part] = opened.get_slice(key)[part]


def readers_for(model: torch.nn.Module, path: Path) -> dict[int, Callable[[torch.Tensor], None]]:
    """By each tensor's id. Beside tensors on the meta device, those that have values may be left out."""
    listed, readers = _list(path), {}
    state = {name: x for name, x in model.state_dict(keep_vars=True).items() if torch.is_tensor(x)}
    prefix = f"{getattr(model, 'base_model_prefix', '')}."  # Hugging Face's files may be of the base model
    for name, x in state.items():
        key = name if name in listed else name.removeprefix(prefix)
        if key in listed and id(x) not in readers:
            file, shape = listed[key]
            if shape != list(x.shape):
                raise Error(f"{file} has {key} as {shape}, but the model's is {list(x.shape)}")
            readers[id(x)] = functools.partial(_read, file, key)
    needed = {name: x for name, x in state.items() if x.is_meta} or state
    if missing := [name for name, x in needed.items() if id(x) not in readers]:
        raise Error(f"{path} lacks {len(missing)} of the model's tensors: {', '.join(missing[:4])}")
    return dict(readers)
