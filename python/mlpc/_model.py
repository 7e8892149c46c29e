"""A trained model, as mlpc.h has it."""

import itertools
import json
import os
from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np

from ._library import Call, Handle, as_dict, c_string, check, copy_array, ffi, lib, text
from ._tables import Table, as_table, c_table, is_path, narrowed, open_data

if TYPE_CHECKING:
    import torch


class Model:
    """One or more nets with their encoding. It never changes, so threads may share it.

    `options` are those of `mlpc predict`, such as threads or missing.
    """

    def __init__(self, handle: Handle) -> None:
        self._handle = handle
        self.shape = as_dict(lib.mlpc_model_shape(handle))

    @classmethod
    def load(cls, path: str | os.PathLike[str], **options: Any) -> "Model":
        """From a model's file or a run's folder. With device="cuda", it predicts on the GPU."""
        call = Call(options)
        return cls(call.new("model", lib.mlpc_model_load, c_string(path), call.settings))

    @classmethod
    def from_bytes(cls, data: bytes, **options: Any) -> "Model":
        call, memory = Call(options), ffi.from_buffer(data)
        return cls(call.new("model", lib.mlpc_model_from_bytes, memory, len(memory), call.settings))

    def to_bytes(self) -> bytes:
        """What `save` would write."""
        place, size = ffi.new("void **"), ffi.new("size_t *")
        check(lib.mlpc_model_to_bytes(self._handle, place, size))
        with ffi.gc(place[0], lib.mlpc_free) as memory:
            return bytes(ffi.buffer(memory, size[0]))

    def __reduce__(self) -> tuple[Callable[[bytes], "Model"], tuple[bytes]]:
        return self.from_bytes, (self.to_bytes(),)

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        check(lib.mlpc_model_save(self._handle, c_string(path), overwrite))

    def export_c(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Writes `path`, which ends in .c, and the header beside it."""
        check(lib.mlpc_model_export(self._handle, c_string(path), overwrite))

    def __str__(self) -> str:
        call, lines = Call({}), []
        log = call.callback("mlpc_log", lambda more, _: lines.append(text(more)))
        call.check(lib.mlpc_model_describe(self._handle, log, ffi.NULL))
        return "".join(lines).rstrip()

    def _names(self, name_of: Callable[[Handle, int], Handle]) -> list[str]:
        names = (name_of(self._handle, index) for index in itertools.count())
        return list(map(text, itertools.takewhile(bool, names)))

    @property
    def input_names(self) -> list[str]:
        """The columns that it reads."""
        return self._names(lib.mlpc_input_name)

    @cached_property
    def _matched_names(self) -> list[str]:
        """None at all if it takes columns by position."""
        return self.input_names if self.encoding()["header"] else []

    def _table(self, X: Any) -> Table:
        return as_table(narrowed(X, self._matched_names))

    @property
    def output_names(self) -> list[str]:
        """Its classes, its labels, its targets, or each target's quantiles."""
        return self._names(lib.mlpc_output_name)

    @property
    def target_names(self) -> list[str]:
        return self._names(lib.mlpc_target_name)

    @property
    def label_names(self) -> list[list[str]]:
        """For each target of a multilabel model, how it spells absent and present."""
        labels = range(self.shape["targets"] if self.shape["multilabel"] else 0)
        return [[text(lib.mlpc_label_name(self._handle, i, on)) for on in (0, 1)] for i in labels]

    def category(self, column: int, name: str) -> int:
        """The number that stands for a category in `rows`; -1 if the model never saw it."""
        return int(lib.mlpc_category(self._handle, column, c_string(name)))

    def predict(self, X: Any, **options: Any) -> np.ndarray:
        """[rows, outputs]: probabilities, or targets in their own units."""
        call, table, filled = Call(options), self._table(X), 0
        # A file or a stream does not say how many rows it has.
        outputs = np.empty((getattr(table, "shape", [0])[0], self.shape["outputs"]))

        def take(batch: Handle, _: Handle) -> Any:
            nonlocal filled
            first, filled = filled, filled + batch.rows
            if filled > len(outputs):
                outputs.resize((filled, outputs.shape[1]), refcheck=False)
            ffi.memmove(outputs[first:], batch.outputs, outputs[first:filled].nbytes)
            return lib.MLPC_OK

        if is_path(table):
            predict, rows = lib.mlpc_predict_data, open_data(call, table)
        else:
            predict, rows = lib.mlpc_predict_table, c_table(call, table)
        sink = call.callback("mlpc_sink", take, lib.MLPC_USAGE)
        call.check(predict(self._handle, rows, call.settings, sink, ffi.NULL))
        return outputs[:filled]

    def rows(self, X: Any, **options: Any) -> np.ndarray:
        """[rows, inputs]: the table in numbers, as `to_torch` and exported C take it."""
        call, place, count = Call(options), ffi.new("double **"), ffi.new("size_t *")
        data = open_data(call, self._table(X), model=self._handle)
        status = lib.mlpc_input_rows(self._handle, data, call.settings, place, count)
        with ffi.gc(place[0], lib.mlpc_free) as memory:
            call.check(status)
            return copy_array(memory, count[0], self.shape["inputs"])

    def net(self, member: int = 0) -> dict[str, Any]:
        """A member's count of layers, its activation and its share, as in mlpc_net."""
        net = ffi.new("mlpc_net *")
        check(lib.mlpc_model_net(self._handle, member, net))
        return as_dict(net[0])

    def weights(self, member: int = 0) -> list[tuple[np.ndarray, np.ndarray]]:
        """Copies of each layer's weight [outputs, inputs] and bias [outputs]."""
        layers, layer = [], ffi.new("mlpc_layer *")
        for index in range(self.net(member)["layers"]):
            check(lib.mlpc_model_layer(self._handle, member, index, layer))
            padded = copy_array(layer.weight, layer.outputs, layer.stride)
            bias = copy_array(layer.bias, 1, layer.outputs)[0]
            layers.append((np.ascontiguousarray(padded[:, : layer.inputs]), bias))
        return layers

    def encoding(self, member: int = 0) -> dict[str, Any]:
        """How columns become a member's inputs, and what its outputs mean."""
        place = ffi.new("char **")
        check(lib.mlpc_model_encoding(self._handle, member, place))
        with ffi.gc(place[0], lib.mlpc_free) as memory:
            return dict(json.loads(ffi.string(memory)))

    def to_torch(self) -> "torch.nn.Module":
        """A module from what `rows` gives to what `predict` gives."""
        from ._torch import Blend

        return Blend(self).eval()
