"""Hands arrays and frames to the library: NumPy's memory as it is, and all else through Arrow.

pyarrow is imported only where it is needed, since that takes longer than all of this package.
"""

import datetime
import decimal
import numbers
import os
import sys
from typing import Any

import numpy as np

from ._library import Call, Handle, UsageError, capsule_pointer, ffi, lib

Table = Any  # a path, a C-ordered array of numbers, or anything with __arrow_c_stream__
Column = Any  # a pyarrow Array or ChunkedArray
CELLS = (str, numbers.Real, decimal.Decimal, np.bool_, datetime.date, datetime.time)
FLOATS = {2: "MLPC_HALF", 4: "MLPC_FLOAT", 8: "MLPC_DOUBLE"}


def is_pandas(value: Any, kind: str) -> bool:
    pandas = sys.modules.get("pandas")
    return pandas is not None and isinstance(value, getattr(pandas, kind))


def is_path(value: Any) -> bool:
    return isinstance(value, str | os.PathLike)


def cell_text(cell: Any) -> str | None:
    """For a column that mixes types."""
    if isinstance(cell, CELLS):
        return str(cell) if cell == cell else None
    if cell is None or cell is getattr(sys.modules.get("pandas"), "NA", None):
        return None
    raise TypeError(f"each cell of the argument must be a string, a number or a date, not {cell!r}")


def as_column(values: Any) -> Column:
    """From a pandas Series or a vector."""
    import pyarrow as pa

    if not isinstance(values, np.ndarray):  # pyarrow takes several times as long over a Series
        values = values.values if isinstance(values.dtype, np.dtype) else values.array
    try:
        # The library knows a float's NaN for a gap, so no pass need look for them.
        column = pa.array(values, from_pandas=values.dtype.kind != "f")
    except (pa.ArrowException, TypeError, OverflowError):
        return pa.array(map(cell_text, values), pa.string())
    # Such as pd.cut's intervals and periods, of which the library would see only the storage.
    if isinstance(getattr(column.type, "value_type", column.type), pa.ExtensionType):
        return pa.array(values.astype("string"))
    return column


def as_array(values: Any, name: str) -> np.ndarray:
    if hasattr(values, "toarray"):
        raise TypeError(
            f"{name} is sparse: pass {name}.toarray(), or the path of a LIBSVM file. Words need no"
            " one-hot encoder"
        )
    array = np.asarray(values)
    if not array.ndim:
        raise UsageError(f"{name} must be an array or a frame, not {type(values).__name__}")
    if hasattr(values, "filled") and np.ma.is_masked(values):
        array = array if array.dtype.kind in "biuf" else array.astype(object)
        array = np.where(values.mask, np.nan, array)
    if array.dtype.kind == "c":
        raise UsageError(f"Complex data not supported, and {name} is complex")
    return array.astype(object) if array.dtype.kind == "T" else array  # which pyarrow may not know


def arrow_table(columns: list[Column], names: list[str]) -> Table:
    import pyarrow as pa

    return pa.Table.from_arrays(columns, names)


def as_table(X: Any) -> Table:
    if is_pandas(X, "DataFrame"):
        return arrow_table(
            [as_column(column) for _, column in X.items()], list(map(str, X.columns))
        )
    if is_path(X) or (hasattr(X, "__arrow_c_stream__") and len(getattr(X, "shape", "XY")) == 2):
        return X
    array = as_array(X, "X")
    if array.ndim < 2:
        raise UsageError(
            f"X has the shape {array.shape}, and needs rows and columns. Reshape your data with"
            " X.reshape(-1, 1) if it is one column, or X.reshape(1, -1) if it is one row"
        )
    if not array.size:
        lacking = "feature(s)" if len(array) else "sample(s)"
        raise UsageError(
            f"X has 0 {lacking} (shape={array.shape}) while a minimum of 1 is required."
        )
    array = array.reshape(len(array), -1)
    if array.dtype.kind not in "biuf":
        return arrow_table(list(map(as_column, array.T)), [""] * array.shape[1])
    dtype = array.dtype.newbyteorder("=") if array.itemsize <= 8 else np.float64
    if array.dtype == dtype and array.flags.c_contiguous and array.flags.aligned:
        return array
    return np.array(array, dtype, order="C")


def narrowed(X: Any, names: list[str]) -> Any:
    """A frame with only these columns, if it has them all and more. The rest may hold anything."""
    arrow = hasattr(X, "column_names")
    if not (arrow or is_pandas(X, "DataFrame") or hasattr(X, "get_columns")):  # the last is Polars
        return X
    own = X.column_names if arrow else X.columns
    if not 0 < len(names) < len(own) == len(set(own)) or not set(own) >= set(names):
        return X
    return X.select(names) if arrow else X[names]


def named_columns(values: Any, name: str) -> list[tuple[str, Column]]:
    """The columns of a frame, a matrix or a vector. Those with no name take `name`."""
    import pyarrow as pa

    if hasattr(values, "columns"):
        table = pa.table(as_table(values))
        return list(zip(table.column_names, table.columns))
    if isinstance(getattr(values, "name", None), str) and values.name.strip():
        name = values.name
    if is_pandas(values, "Series") or is_pandas(values, "Categorical"):
        return [(name, as_column(sys.modules["pandas"].Series(values)))]
    if hasattr(values, "__arrow_c_stream__"):
        return [(name, pa.chunked_array(values))]
    array = as_array(values, "y" if name == "label" else name)
    if array.ndim > 2 or not array.size:
        raise UsageError(f"{name} has the shape {array.shape}, and needs a row for each row of X")
    if array.size == len(array):
        return [(name, as_column(array.reshape(-1)))]
    return [(f"{name}{i}", as_column(column)) for i, column in enumerate(array.T, 1)]


def c_table(call: Call, table: Table) -> Handle:
    made = ffi.new("mlpc_table *")
    if isinstance(table, np.ndarray):
        kind, size = table.dtype.kind, table.itemsize
        whole = f"MLPC_{'INT' if kind == 'i' else 'UINT'}{8 * size}"
        made.array.type = getattr(lib, FLOATS[size] if kind == "f" else whole)
        made.array.values = memory = ffi.from_buffer(table)
        made.rows, made.array.columns = table.shape
    else:
        memory = table.__arrow_c_stream__()  # a capsule, which releases the stream when it goes
        made.stream = ffi.cast("void *", capsule_pointer(memory, b"arrow_array_stream"))
    call.kept.append(memory)
    return made


def open_data(
    call: Call, X: Table, y: Table | None = None, model: Handle = ffi.NULL, option: str = "data"
) -> Handle:
    """The data set lasts no longer than the call. A path becomes a setting instead."""
    if is_path(X):
        if y is not None:
            raise UsageError("a file holds its own targets: name them with target or labels")
        call.set(option, X)
        return ffi.NULL
    inputs, targets = c_table(call, X), ffi.NULL if y is None else c_table(call, y)
    return call.new("data", lib.mlpc_data_from_tables, inputs, targets, model, call.settings)
