"""Training on batches that the caller makes as it goes."""

import threading
import weakref
from collections.abc import Sequence
from typing import Any

import numpy as np

from ._dlpack import Borrowed, on_gpu, stream_handle
from ._library import Call, Handle, UsageError, check, ffi, lib
from ._model import Model

# Only a wait shows that the GPU has read a batch, so a step waits once this much is held.
MOST_HELD_ARRAYS, MOST_HELD_BYTES = 512, 1 << 28


class HostArray:
    def __init__(self, values: Any, name: str, dtype: str) -> None:
        if on_gpu(values):
            raise UsageError(f"{name} is on a GPU, and x is not")
        given = np.asarray(values)
        if given.dtype.kind not in ("biu" if dtype == "int32" else "biuf"):
            raise UsageError(f"{name} must convert to {dtype}, which {given.dtype} does not")
        array = np.require(given, dtype, ["C", "A"])
        if dtype == "int32" and given.dtype != dtype and (array != given).any():
            raise UsageError(f"{name} holds a class beyond int32")
        self.shape = array.shape
        self._memory = ffi.from_buffer(array)
        self.pointer = ffi.cast("void *", self._memory)


def close(handle: Handle, held: list[Borrowed]) -> None:
    ffi.release(handle)  # which waits for the steps that read `held`
    held.clear()


class Learner:
    """Takes one step for each batch, in NumPy or on a GPU. Nothing is scaled or encoded.

    `outputs` counts classes or targets. `options` are the command's, with task="classify" for
    classes, `batch` as the most rows in a step, and device="cuda" for arrays on a GPU.
    """

    def __init__(self, inputs: int, outputs: int, *, weighted: bool = False, **options: Any):
        self._call = call = Call(options)
        make = lib.mlpc_learner_open_weighted if weighted else lib.mlpc_learner_open
        self._handle = call.new("learner", make, inputs, outputs, call.settings)
        self._weighted, self._lock = weighted, threading.RLock()
        self._held: list[Borrowed] = []
        self._held_bytes = 0
        weakref.finalize(self, close, self._handle, self._held).atexit = False
        shape = self.model().shape
        self._widths = {"x": inputs, "y": shape["targets"], "weights": 1}
        self._dtypes = {"x": "float32", "y": "int32" if shape["classify"] else "float32"}

    def step(self, x: Any, y: Any, weights: Any = None, *, stream: Any = None) -> None:
        """x is [rows, inputs], y is classes [rows] or targets [rows, outputs], and weights [rows].

        On a GPU, the step joins `stream` as a kernel would, and the call does not wait for it. The
        default is PyTorch's or CuPy's current stream, or else CUDA's default stream.
        """
        if self._weighted != (weights is not None):
            raise UsageError("a Learner takes weights if and only if it has weighted=True")
        given = {"x": x, "y": y} | ({"weights": weights} if self._weighted else {})
        named = [(array, name, self._dtypes.get(name, "float32")) for name, array in given.items()]
        if not on_gpu(x):
            arrays = [HostArray(*one) for one in named]
            step = lib.mlpc_learner_step_weighted if self._weighted else lib.mlpc_learner_step
            with self._lock:
                self._call.check(step(self._handle, *self._arguments(arrays), ffi.NULL))
            return
        handle = stream_handle(stream, x)
        borrowed = [Borrowed(*one, handle) for one in named]
        arguments = self._arguments(borrowed)
        queue = lib.mlpc_learner_queue_weighted if self._weighted else lib.mlpc_learner_queue
        with self._lock:
            self._held += borrowed
            self._held_bytes += sum(array.nbytes for array in borrowed)
            check(queue(self._handle, *arguments, ffi.cast("void *", handle)))
            if len(self._held) >= MOST_HELD_ARRAYS or self._held_bytes >= MOST_HELD_BYTES:
                self.wait()

    def _arguments(self, arrays: Sequence[HostArray | Borrowed]) -> list[Any]:
        """The library sees only pointers, so it cannot check the shapes."""
        rows = arrays[0].shape[0] if arrays[0].shape else 0
        for array, (name, width) in zip(arrays, self._widths.items()):
            if array.shape != (rows, width) and (array.shape != (rows,) or width != 1):
                raise UsageError(f"{name} has the shape {array.shape}, and needs {(rows, width)}")
        return [*(array.pointer for array in arrays), rows]

    def wait(self) -> float:
        """Waits for the steps, raises what went wrong in them, and gives the last one's loss."""
        loss = ffi.new("float *")
        with self._lock:
            status = lib.mlpc_learner_wait(self._handle, loss)
            if status != lib.MLPC_DEVICE:  # the steps may then be unfinished
                self._held.clear()
                self._held_bytes = 0
            check(status)
        return float(loss[0])

    def model(self) -> Model:
        """Waits, and copies out the current weights."""
        with self._lock:
            self.wait()
            return Model(self._call.new("model", lambda m: lib.mlpc_learner_model(self._handle, m)))
