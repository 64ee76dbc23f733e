"""Finding the shared libraries, and calling them through a context."""

import ctypes
import functools
import logging
import operator
import os
import threading
import warnings
import weakref
from pathlib import Path
from typing import Any

from ._structs import struct

PathLike = str | os.PathLike[str]

_KINDS = ("ok", "input", "usage", "proof", "memory", "io", "run", "timeout")
_NOTE, _WARNING = 0, 1


class Error(Exception):
    """What the library refused. `kind` is "input", "usage", "proof", "memory", "io", "run" or "timeout"."""

    def __init__(self, message: str, kind: str = "input") -> None:
        super().__init__(message)
        self.kind = kind


def native_file(folder: str, name: str) -> Path:
    """A file of the wheel; or, when this package runs from a checkout, of its build folder."""
    package = Path(__file__).resolve().parent
    installed = package / "native" / folder / name
    built = Path(os.environ.get("PIPESPLIT_BUILD", package.parent.parent / "build")).resolve() / name
    for path in (installed, built):
        if path.is_file():
            return path
    raise ImportError(f"there is no {installed} or {built}; run `pip install .` or `tools/dev build`")


@functools.cache
def compiler_library() -> ctypes.CDLL:
    library = ctypes.CDLL(str(native_file("lib", "libpipesplit.so")))
    library.ps_version.restype = library.ps_context_error.restype = ctypes.c_char_p
    library.ps_context_create.restype = ctypes.c_void_p
    return library


@functools.cache
def runtime_library() -> ctypes.CDLL:
    return ctypes.CDLL(str(native_file("lib", "libpipesplit-runtime.so")))


def checksum(tensor: Any) -> str:
    """Of a torch tensor's bytes, as the attribute `checksum` of a `param` spells it."""
    dense = tensor.detach().cpu().contiguous()
    function = runtime_library().ps_checksum
    function.restype = ctypes.c_uint64
    return f"{function(ctypes.c_void_p(dense.data_ptr()), ctypes.c_size_t(dense.nbytes)):016x}"


def version() -> str:
    """The library's version."""
    return decode(compiler_library().ps_version())


def decode(text: bytes) -> str:
    return text.decode(errors="replace")


def encode(text: PathLike) -> bytes:
    encoded = os.fsencode(text)
    if b"\0" in encoded:
        raise ValueError(f"{text!r} holds a NUL, which no name or path may")
    return encoded


def options(name: str, **fields: Any) -> Any:
    """A struct of the headers. A field given as None keeps its default, and no integer wraps round unseen."""
    filled, kinds = struct(name)(), dict(struct(name)._fields_)
    if "size" in kinds:
        filled.size = ctypes.sizeof(filled)
    for field, value in fields.items():
        if field not in kinds:
            raise TypeError(f"there is no option {field!r}")
        if value is None:
            continue
        kind = kinds[field]
        setattr(
            filled,
            field,
            encode(value) if kind is ctypes.c_char_p else kind(value) if callable(value) else value,
        )
        is_integer = kind in (ctypes.c_int, ctypes.c_int64, ctypes.c_uint64)
        if is_integer and getattr(filled, field) != operator.index(value):
            raise ValueError(f"{field} is {value}, which is out of range")
    return filled


def _release(handles: list[tuple[Any, ctypes.c_void_p]], _callbacks: object) -> None:
    for destroy, handle in reversed(handles):
        destroy(handle)


class Context:
    """A ps_context and all that was made from it. A lock keeps it to one thread at a time."""

    def __init__(self) -> None:
        self.library = compiler_library()
        self._lock = threading.Lock()
        #: The threads that are inside a callback of a run, for which the lock will never come free.
        self.called_back: set[int] = set()
        self._diagnostics: list[tuple[int, str]] = []
        diagnostics = self._diagnostics

        def keep(_user: object, pointer: Any) -> None:
            given = pointer.contents
            place = [decode(given.file)] if given.file else []
            place += [str(given.line)] if given.file and given.line else []
            diagnostics.append((given.severity, ":".join([*place, " "]).lstrip() + decode(given.message)))

        chosen = options("ps_context_options", report=keep)
        address = self.library.ps_context_create(ctypes.byref(chosen))
        if not address:
            raise MemoryError
        self.handle = ctypes.c_void_p(address)
        self._handles = [(self.library.ps_context_destroy, self.handle)]
        # Not at exit, when another thread may still be inside a call.
        weakref.finalize(self, _release, self._handles, chosen).atexit = False

    def call(self, function: Any, *arguments: Any) -> None:
        """Calls a function that returns a ps_status. Notes are logged, and warnings are Python's."""
        if threading.get_ident() in self.called_back:
            raise RuntimeError("this plan is running; use it before or after the run, not in on_step")
        with self._lock:
            status = function(*arguments)
            message = decode(self.library.ps_context_error(self.handle))
            diagnostics, self._diagnostics[:] = self._diagnostics[:], []
        for severity, text in diagnostics:
            if severity == _NOTE:
                logging.getLogger("pipesplit").info("%s", text)
            elif severity == _WARNING:
                warnings.warn(text, stacklevel=4)
        if status:
            raise Error(message, _KINDS[status])

    def make(self, function: Any, destroy: Any, *arguments: Any) -> ctypes.c_void_p:
        """The handle that `function` puts in its last argument. It lives as long as the context."""
        handle = ctypes.c_void_p()
        self._handles.append((destroy, handle))
        self.call(function, *arguments, ctypes.byref(handle))
        return handle

    def text(self, function: Any, *arguments: Any) -> str:
        """What `function` writes to the ps_output in its last argument."""
        parts: list[bytes] = []

        def write(_user: object, start: int, length: int) -> bool:
            parts.append(ctypes.string_at(start, length))
            return True

        self.call(function, *arguments, ctypes.byref(options("ps_output", write=write)))
        return decode(b"".join(parts))
