"""Borrows arrays on a GPU through DLPack: https://dmlc.github.io/dlpack/latest/python_spec.html"""

import math
import sys
from typing import Any

import numpy as np

from ._library import Handle, UsageError, capsule_pointer, ffi

CUDA, CUDA_MANAGED = 2, 13  # device types
CODES = {0: "int", 1: "uint", 2: "float", 4: "bfloat", 5: "complex", 6: "bool"}
LEGACY_STREAM = 1  # DLPack's number for CUDA's stream 0


def on_gpu(array: Any) -> bool:
    if isinstance(array, np.ndarray) or not hasattr(array, "__dlpack_device__"):
        return False
    return array.__dlpack_device__()[0] in (CUDA, CUDA_MANAGED)


def stream_handle(stream: Any, array: Any) -> int:
    """By default, the current stream of the array's library, whose later work may overwrite it."""
    if stream is None:
        torch, cupy = sys.modules.get("torch"), sys.modules.get("cupy")
        if torch and isinstance(array, torch.Tensor):
            stream = torch.cuda.current_stream(array.device)
        elif cupy and isinstance(array, cupy.ndarray):
            stream = cupy.cuda.get_current_stream()
        else:
            return 0
    handle = getattr(stream, "cuda_stream", getattr(stream, "ptr", stream))
    if not isinstance(handle, int) or handle < 0:
        raise UsageError(f"stream takes a PyTorch or CuPy stream, or its address, not {stream!r}")
    return handle


class Borrowed:
    """An array that is ready in a stream's order.

    We leave its capsule unconsumed, so the capsule keeps the memory and frees it when it goes.
    """

    def __init__(self, array: Any, name: str, dtype: str, stream: int) -> None:
        if not on_gpu(array):
            raise UsageError(f"x is on a GPU, and {name} is not")
        stream = stream or LEGACY_STREAM
        try:
            self._capsule = array.__dlpack__(stream=stream, max_version=(1, 0))
        except TypeError:  # a library from before DLPack 1.0
            self._capsule = array.__dlpack__(stream=stream)
        tensor = self._tensor()
        found = f"{CODES.get(tensor.code, 'type')}{tensor.bits}"
        if found != dtype or tensor.lanes != 1:
            raise UsageError(f"on a GPU, {name} must be {dtype}, not {found}")
        self.shape = tuple(tensor.shape[axis] for axis in range(tensor.ndim))
        for axis, size in enumerate(self.shape if tensor.strides else ()):
            if size > 1 and tensor.strides[axis] != math.prod(self.shape[axis + 1 :]):
                raise UsageError(f"on a GPU, {name} must be contiguous and row-major")
        self.pointer = ffi.cast("void *", tensor.data + tensor.byte_offset)
        self.nbytes = math.prod(self.shape) * tensor.bits // 8

    def _tensor(self) -> Handle:
        try:
            address = capsule_pointer(self._capsule, b"dltensor_versioned")
        except ValueError:
            return ffi.cast("DLTensor *", capsule_pointer(self._capsule, b"dltensor"))
        managed = ffi.cast("DLManagedTensorVersioned *", address)
        if managed.major != 1:
            raise UsageError(f"the array came in DLPack {managed.major}, and mlpc reads version 1")
        return managed.tensor
