"""NumPy arrays and torch tensors, to and from ps_named_tensor."""

import ctypes
from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from ._library import encode
from ._structs import struct

Array = NDArray[Any]

# In the order of ps_dtype.
_DTYPES = ["bool", "uint8", "int8", "int32", "int64", "float16", "bfloat16", "float32", "float64"]


def to_numpy(value: Any) -> Array:
    if hasattr(value, "detach"):
        value = value.detach().cpu()
        value = (value.float() if str(value.dtype) == "torch.bfloat16" else value).numpy(force=True)
    return np.asarray(value)


def _dense(name: str, value: Any) -> Array:
    array = to_numpy(value)
    if array.dtype.name in ("int16", "uint16", "uint32"):
        array = array.astype(np.int64)
    if array.dtype.name not in _DTYPES:
        raise TypeError(f"{name} holds {array.dtype.name}; convert it to one of {', '.join(_DTYPES)}")
    return np.require(array, array.dtype.newbyteorder("="), ["C", "A"])


class TensorList:
    """An array of ps_named_tensor, with the memory that it points to."""

    def __init__(self, tensors: Mapping[str, Any]) -> None:
        self._arrays = {name: _dense(name, value) for name, value in tensors.items()}
        self.count = len(self._arrays)
        self.items = (struct("ps_named_tensor") * self.count)()
        for item, (name, array) in zip(self.items, self._arrays.items(), strict=True):
            item.name, item.dtype, item.rank = encode(name), _DTYPES.index(array.dtype.name), array.ndim
            item.shape = (ctypes.c_int64 * array.ndim)(*array.shape)
            item.data = array.ctypes.data


def copy_of(tensor: Any) -> Array:
    """NumPy has no bfloat16, so that comes as float32."""
    name = _DTYPES[tensor.dtype]
    array = np.empty(tensor.shape[: tensor.rank], np.uint16 if name == "bfloat16" else name)
    ctypes.memmove(array.ctypes.data, tensor.data, array.nbytes)
    return (array.astype(np.uint32) << 16).view(np.float32) if name == "bfloat16" else array
