"""Calls into libmlpc: its errors, handles, settings and callbacks. Each call releases the GIL."""

import ctypes
import itertools
import logging
import os
from collections.abc import Callable, Iterable, Mapping
from typing import Any

import numpy as np

from ._ffi import ffi as ffi

# Bound lazily, some calls could reach our OpenMP runtime and others one that PyTorch loads later.
lib = ffi.dlopen(os.path.join(os.path.dirname(__file__), "libmlpc.so"), ffi.RTLD_NOW)
logger = logging.getLogger("mlpc")

Handle = Any  # cffi's pointers have no static types


class Error(Exception):
    """A failure of the library, with its message."""


class UsageError(Error, ValueError):
    """A wrong call or parameter."""


class DataError(Error, ValueError):
    """The data, or a model's file, is wrong or past a limit."""


class FileError(Error, OSError):
    """The system refused a read or a write."""


class OutOfMemoryError(Error, MemoryError):
    """Host or device memory ran out."""


class DeviceError(Error, RuntimeError):
    """The GPU or one of its libraries failed."""


class DivergedError(Error, ArithmeticError):
    """Training left the finite numbers."""


ERRORS = {
    lib.MLPC_USAGE: UsageError,
    lib.MLPC_DATA: DataError,
    lib.MLPC_IO: FileError,
    lib.MLPC_MEMORY: OutOfMemoryError,
    lib.MLPC_DEVICE: DeviceError,
    lib.MLPC_DIVERGED: DivergedError,
}


def text(pointer: Handle) -> str:
    return str(ffi.string(pointer), errors="replace")


def version() -> str:
    return text(lib.mlpc_version())


def backends() -> list[str]:
    """The back ends that were built in: cpu, and perhaps cuda."""
    return text(lib.mlpc_backends()).split(", ")


def check(status: int) -> None:
    if status:
        message = text(lib.mlpc_error())
        raise ERRORS[status](message.replace("pass --overwrite", "pass overwrite=True"))


def c_string(value: str | os.PathLike[str]) -> bytes:
    encoded = os.fsencode(value)
    if b"\0" in encoded:
        raise UsageError(f"{value!r} holds a NUL")
    return encoded


def as_dict(struct: Handle) -> dict[str, Any]:
    values = {}
    for name, field in ffi.typeof(struct).fields:
        value = getattr(struct, name)
        if field.type.kind == "struct":
            value = as_dict(value)
        elif field.type.cname == "char *":
            value = text(value) if value else None
        values[name] = value
    return values


def copy_array(pointer: Handle, rows: int, columns: int) -> np.ndarray:
    item = ffi.typeof(pointer).item
    memory = ffi.buffer(pointer, rows * columns * ffi.sizeof(item))
    dtype = {"float": np.float32, "double": np.float64}[item.cname]
    return np.frombuffer(memory, dtype).reshape(rows, columns).copy()


_capsule_call = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
# Not through cffi, since this needs the GIL. A capsule of another name raises ValueError.
capsule_pointer = _capsule_call(("PyCapsule_GetPointer", ctypes.pythonapi))


def option_names(command: int) -> list[str]:
    """As Python spells them, for one of the MLPC_FOR_ bits."""
    options = itertools.takewhile(bool, map(lib.mlpc_option_at, itertools.count()))
    return [text(o.name).replace("-", "_") for o in options if o.commands & command]


def spell(value: Any) -> str:
    """A value as the command line has it."""
    if isinstance(value, str | os.PathLike):
        return os.fspath(value)
    if isinstance(value, bool | np.bool_):
        return "yes" if value else "no"
    if isinstance(value, Mapping):
        return ",".join(f"{key}={spell(item)}" for key, item in value.items())
    if isinstance(value, Iterable):
        return ",".join(map(spell, value)) or "none"
    return str(value)


def spell_sweep(sweep: Any) -> list[str]:
    if not isinstance(sweep, Mapping):
        return list(map(spell, sweep)) if isinstance(sweep, list | tuple) else [spell(sweep)]
    axes = []
    for name, values in sweep.items():
        if isinstance(values, str) or not isinstance(values, Iterable):
            raise UsageError(f"sweep takes a list of values for {name}, not {values!r}")
        words = list(map(spell, values))
        divider = "/" if any("," in word for word in words) else ","
        axes.append(f"{name.replace('_', '-')}={divider.join(words)}")
    return axes


class Call:
    """The settings and callbacks of some calls, which it must outlive.

    An exception cannot pass through C, so one from a callback, such as KeyboardInterrupt, waits
    here until the library has returned.
    """

    def __init__(self, options: Mapping[str, Any], show: Callable[[str], None] | None = None):
        self._raised: list[BaseException] = []
        self.kept: list[object] = []
        self.settings = self.new("settings", lib.mlpc_settings_new)
        for name, value in options.items():
            self.set(name, value)

        def log(lines: Handle, _: Handle) -> None:
            notes = text(lines).rstrip("\n")
            logger.info("%s", notes)
            if show:
                show(notes)

        if show or logger.isEnabledFor(logging.INFO):
            lib.mlpc_set_log(self.settings, self.callback("mlpc_log", log), ffi.NULL)

    def set(self, name: str, value: Any) -> None:
        if value is None:
            return
        for word in spell_sweep(value) if name == "sweep" else [spell(value)]:
            check(lib.mlpc_set(self.settings, c_string(name.replace("_", "-")), c_string(word)))

    def callback(self, kind: str, function: Callable[..., Any], failure: Any = None) -> Handle:
        """The library gets `failure` if the function raises."""
        raised = self._raised
        made = ffi.callback(kind, function, failure, lambda _, error, __: raised.append(error))
        self.kept.append(made)
        return made

    def check(self, status: int = 0) -> None:
        if self._raised:
            raise self._raised.pop()
        check(status)

    def new(self, kind: str, function: Callable[..., int], *arguments: Any) -> Handle:
        """Calls a function that makes an mlpc_KIND, which is freed with its last reference."""
        place = ffi.new(f"mlpc_{kind} **")
        status = function(place, *arguments)
        handle = owned(kind, place)
        self.check(status)
        return handle


def owned(kind: str, place: Handle) -> Handle:
    return ffi.gc(place[0], getattr(lib, f"mlpc_{kind}_free"))
