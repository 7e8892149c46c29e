"""Between a caller's labels and a model's classes, which are text."""

from typing import Any

import numpy as np

from ._library import UsageError
from ._tables import Column


def find_distinct(column: Column) -> tuple[Column, np.ndarray]:
    """Each row's index, or null where it has no label, and the different labels."""
    import pyarrow as pa

    if isinstance(column, pa.ChunkedArray):
        column = column.combine_chunks()
    if pa.types.is_dictionary(column.type):
        indices, used = find_distinct(column.indices)
        return indices, column.dictionary.to_numpy(zero_copy_only=False)[used]
    if pa.types.is_floating(column.type):
        column = pa.array(column.to_numpy(zero_copy_only=False), from_pandas=True)  # NaN to null
    encoded = column.dictionary_encode()
    return encoded.indices, encoded.dictionary.to_numpy(zero_copy_only=False)


def spell_labels(column: Column) -> tuple[Column, np.ndarray]:
    """The column as text, and its different labels in their own type."""
    import pyarrow as pa

    indices, labels = find_distinct(column)
    if labels.dtype.kind == "f" and not (np.isfinite(labels) & (labels == labels.round())).all():
        raise UsageError("Unknown label type: y is continuous; use Regressor, or make it classes")
    names = list(map(class_name, labels))
    if "" in names or len(set(names)) < len(names):
        raise UsageError("y has a blank label, or two that differ only in the spaces round them")
    return pa.DictionaryArray.from_arrays(indices, pa.array(names, pa.string())), labels


def class_name(label: Any) -> str:
    return str(label).strip(" \xa0")


def read_labels(names: list[str]) -> np.ndarray:
    """Booleans, integers or floats if Python spells them so, and otherwise the names."""
    for kind in ("True".__eq__, int, float):
        try:
            labels = list(map(kind, names))
        except ValueError:
            continue
        if list(map(str, labels)) == names:
            return np.array(labels)
    return np.array(names, dtype=object)


def find_labels(names: list[str], given: np.ndarray | None) -> np.ndarray:
    """The label for each name, from among those that were given if they are all there."""
    places = {class_name(label): i for i, label in enumerate([] if given is None else given)}
    if given is None or not places.keys() >= set(names):
        return read_labels(names)
    return given[[places[name] for name in names]]
