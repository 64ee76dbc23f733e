"""The structs of the public headers for ctypes, read from the headers themselves."""

import ctypes
import functools
import re
from pathlib import Path
from typing import Any

_PLAIN: dict[str, Any] = {
    "void": None,
    "bool": ctypes.c_bool,
    "char": ctypes.c_char,
    "double": ctypes.c_double,
    "int": ctypes.c_int,
    "sig_atomic_t": ctypes.c_int,
    "int64_t": ctypes.c_int64,
    "uint64_t": ctypes.c_uint64,
    "size_t": ctypes.c_size_t,
}


@functools.cache
def _headers() -> str:
    package = Path(__file__).resolve().parent
    installed = package / "native" / "include"
    folder = (installed if installed.is_dir() else package.parent.parent / "include") / "pipesplit"
    text = "".join(path.read_text(encoding="utf-8") for path in sorted(folder.glob("*.h")))
    return re.sub(r"/\*.*?\*/|\b(const|volatile)\b", "", text, flags=re.DOTALL)


def _type(name: str, stars: str, is_called_back: bool = False) -> Any:
    if name in _PLAIN:
        held = _PLAIN[name]
    elif f"enum {name} " in _headers():
        held = ctypes.c_int
    else:
        held = struct(name) if f"struct {name} {{" in _headers() else None
    if not stars:
        return held
    if held is ctypes.c_char:  # a callback's bytes come with a length, and need not end in a NUL
        return ctypes.c_void_p if is_called_back else ctypes.c_char_p
    return ctypes.POINTER(held) if held else ctypes.c_void_p


def _fields(declaration: str) -> list[tuple[str, Any]]:
    if function := re.fullmatch(r"(\w+) (\**)\(\*(\w+)\)\((.*)\)", declaration):
        result, stars, name, parameters = function.groups()
        types = [_type(kind, mark, True) for kind, mark in re.findall(r"(\w+) (\**)\w+", parameters)]
        return [(name, ctypes.CFUNCTYPE(_type(result, stars), *types))]
    kind, names = declaration.split(" ", 1)
    return [(name, _type(kind, stars)) for stars, name in re.findall(r"(\**)(\w+)", names)]


@functools.cache
def struct(name: str) -> Any:
    """The class of a struct, such as "ps_layout"."""
    (body,) = re.findall(rf"struct {name} {{(.*?)}}", _headers(), flags=re.DOTALL)
    fields = [field for line in body.split(";")[:-1] for field in _fields(" ".join(line.split()))]
    return type(name, (ctypes.Structure,), {"_fields_": fields})
