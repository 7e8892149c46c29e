"""Writes the package's declarations from mlpc.h, and its parameters from the table of options.

    generate.py PACKAGE HEADER...

PACKAGE is a folder that holds libmlpc.so.
"""

import re
import sys
from pathlib import Path
from typing import Any

import cffi

OPTIONS = '''"""Written by python/generate.py."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from typing import Any, Literal


@dataclass(kw_only=True, eq=False, repr=False)
class Options:
    """The options of `mlpc train`. None leaves the choice to the library."""

'''
# By what --help says that an option takes.
TYPES = {
    "": "bool",
    "yes|no": "bool",
    "N": "int",
    "K": "int",
    "F": "float",
    "S": "float",
    "COL": "str | int",
    "COL,...": "str | int | Sequence[str | int]",
    "FILE": "str | PathLike[str]",
    "RUN": "str | PathLike[str]",
    "N,...": "str | int | Sequence[int]",
    "Q,...": "str | float | Sequence[float]",
    "A,B": "str | Sequence[float]",
    "SPEC": "str | Sequence[float] | Mapping[Any, float]",
    "NAME=A,B": "str | Sequence[str] | Mapping[str, Sequence[Any]]",
}


def declarations(header: str) -> str:
    """cffi reads plain C, with no preprocessor."""
    header = re.sub(r"#ifdef __cplusplus.*?#endif", "", header, flags=re.DOTALL)
    return re.sub(r"^#.*", "", header, flags=re.MULTILINE)


def type_of(value: str) -> str:
    if value in TYPES:
        return TYPES[value]
    if "|" in value:
        words = [word for word in value.split("|") if word not in ("yes", "no")]
        return f"Literal{words}" + (" | bool" if "yes" in value.split("|") else "")
    return "str | float | Sequence[str | float]" if value.endswith(",...") else "str"


def options_source(ffi: Any, lib: Any) -> str:
    lines = []
    index = 0
    while option := lib.mlpc_option_at(index):
        index += 1
        if option.commands & lib.MLPC_FOR_TRAIN:
            name, value, about = (
                ffi.string(text).decode() if text else ""
                for text in (option.name, option.value, option.help)
            )
            lines.append(f"    {name.replace('-', '_')}: {type_of(value)} | None = None\n")
            lines.append(f"    {about!r}\n")
    return OPTIONS + "".join(lines)


def main(package: str, *headers: str) -> None:
    ffi = cffi.FFI()
    for header in headers:
        ffi.cdef(declarations(Path(header).read_text()))
    lib = ffi.dlopen(str(Path(package, "libmlpc.so").resolve()))
    Path(package, "_options.py").write_text(options_source(ffi, lib))
    ffi.set_source("_ffi", None)
    ffi.compile(tmpdir=package)
    Path(package, "_ffi.pyi").write_text("from typing import Any\n\nffi: Any\n")


if __name__ == "__main__":
    main(*sys.argv[1:])
