#!/usr/bin/env python3
"""Load an mlpc model into PyTorch and predict, as `mlpc predict` does.

    predict_torch.py run/model.safetensors data.csv

The table is comma-separated, with the training columns, plain numbers, and ISO dates and times.
"""

import csv
import json
import math
import re
import sys
from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any

import torch
from safetensors import safe_open

Column = dict[str, Any]
Encoding = dict[str, Any]
Member = dict[str, Any]
MISSING = {"", "?", "n/a", "nan", "null", "#n/a", "<na>", "\\n"}  # in any case
ACTIVATIONS = {
    "gelu": torch.nn.GELU(),
    "gelu-tanh": torch.nn.GELU(approximate="tanh"),
    "relu": torch.nn.ReLU(),
    "silu": torch.nn.SiLU(),
    "tanh": torch.nn.Tanh(),
}
INVERSE_LINKS: dict[str, Callable[[torch.Tensor], torch.Tensor]] = {
    "poisson": torch.exp,
    "binary-cross-entropy": torch.sigmoid,
    "cross-entropy": lambda logits: logits.softmax(dim=1),
}


def load(path: str) -> list[Member]:
    """Each member's weight, encoding and net. Most models have one member."""
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
        tensors = {name: file.get_tensor(name) for name in file.keys()}
    if "members" not in metadata:
        net = net_of(tensors, metadata["activation"])
        return [{"weight": 1, "encoding": json.loads(metadata["encoding"]), "net": net}]
    members: list[Member] = json.loads(metadata["members"])
    for index, member in enumerate(members):
        prefix = f"members.{index}."
        state = {k.removeprefix(prefix): v for k, v in tensors.items() if k.startswith(prefix)}
        member["net"] = net_of(state, member["activation"])
        # A number stands for what that earlier member has.
        if isinstance(member["encoding"], int):
            member["encoding"] = members[member["encoding"]]["encoding"]
        encoding = member["encoding"]
        if isinstance(encoding["features"], int):
            encoding["features"] = members[encoding["features"]]["encoding"]["features"]
    return members


def net_of(state: dict[str, torch.Tensor], activation: str) -> torch.nn.Sequential:
    layers: list[torch.nn.Module] = []
    for index in range(0, len(state), 2):
        outputs, inputs = state[f"{index}.weight"].shape
        layers += [torch.nn.Linear(inputs, outputs), ACTIVATIONS[activation]]
    net = torch.nn.Sequential(*layers[:-1])
    net.load_state_dict(state)
    return net.eval()


def value_of(cell: str, column: Column) -> float:
    if not cell:
        return math.nan
    if column["type"] == "number":
        return float(cell)
    if column["type"] == "time":
        cell = f"1970-01-01T{cell}"
    moment = datetime.fromisoformat(cell)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp() / 86400


def encode_numbers(values: torch.Tensor, column: Column) -> torch.Tensor:
    """[rows, 1] doubles to [rows, inputs]: the value scaled, its bins, its waves and its flag."""
    missing = values.isnan()
    values = values.masked_fill(missing, column["center"])
    scaled = (values - column["center"]) * column["scale"]
    parts = [scaled / (1 + (scaled / 3) ** 2).sqrt() if column.get("clip") else scaled]
    if "edges" in column:
        edges = torch.tensor(column["edges"], dtype=torch.float64)
        parts.append(((values - edges[:-1]) / edges.diff()).clamp(0, 1) - 0.5)
    for turns in column.get("turns", []):
        angle = 2 * math.pi * (values - column["center"]) * turns
        parts += [angle.sin(), angle.cos()]
    if column.get("flag"):
        parts.append(missing.double())
    return torch.cat(parts, dim=1)


def key_of(cell: str) -> str | float:
    """The cell as a number, if it is one."""
    try:
        return float(cell)
    except ValueError:
        return cell


def category_of(cell: str, names: list[str]) -> int:
    """By its spelling, or else as a whole number or in any case; -1 if it is unknown."""
    if cell in names:
        return names.index(cell)
    cell = unless_marker(cell)
    whole = re.fullmatch(r"-?(0|[1-9]\d{0,14})(\.0+)?", cell)
    same = (i for i, name in enumerate(names) if whole and key_of(name) == key_of(cell))
    loose = (i for i, name in enumerate(names) if name.lower() == cell.lower())
    return next(same, next(loose, -1))


def unless_marker(cell: str) -> str:
    return "" if cell == "NA" or cell.lower() in MISSING else cell


def encode(cells: list[str], column: Column) -> torch.Tensor:
    if column["type"] == "category":
        names = column["categories"]
        index = {cell: category_of(cell, names) for cell in set(cells)}
        return torch.tensor([[index[cell]] for cell in cells]) == torch.arange(len(names))
    cells = [unless_marker(cell) for cell in cells]
    values = torch.tensor([[value_of(cell, column)] for cell in cells], dtype=torch.float64)
    return encode_numbers(values, column)


def decode(outputs: torch.Tensor, encoding: Encoding) -> torch.Tensor:
    loss = encoding.get("loss", "cross-entropy" if encoding["task"] == "classify" else "mse")
    values = INVERSE_LINKS[loss](outputs) if loss in INVERSE_LINKS else outputs
    if encoding["task"] != "regress":
        return values
    targets = encoding["targets"]
    parts = [
        t["center"] + (part.sort().values / t["scale"] if t["scale"] else 0 * part)
        for t, part in zip(targets, values.chunk(len(targets), dim=1))
    ]
    return torch.cat(parts, dim=1)


def predict(members: list[Member], header: list[str], rows: list[list[str]]) -> torch.Tensor:
    inputs: dict[int, torch.Tensor] = {}  # for each list of features
    weighted = []
    for member in members:
        features = member["encoding"]["features"]
        if id(features) not in inputs:
            places = [header.index(c["name"]) if header else c["position"] for c in features]
            parts = [encode([row[i] for row in rows], c).float() for i, c in zip(places, features)]
            inputs[id(features)] = torch.cat(parts, dim=1)
        with torch.no_grad():
            outputs = member["net"](inputs[id(features)]).double()
        weighted.append(member["weight"] * decode(outputs, member["encoding"]))
    total: float = sum(member["weight"] for member in members)
    return torch.stack(weighted).sum(dim=0) / total


def write(predictions: torch.Tensor, encoding: Encoding) -> None:
    targets, writer = encoding["targets"], csv.writer(sys.stdout, lineterminator="\n")
    names = [target["name"] for target in targets]
    if encoding["task"] == "classify":
        classes = targets[0]["categories"]
        writer.writerow([*names, *(f"p_{name}" for name in classes)])
        writer.writerows([classes[row.argmax()], *row.tolist()] for row in predictions)
    elif encoding["task"] == "multilabel":
        pairs = [target.get("categories", "01") for target in targets]
        writer.writerow([*names, *(f"p_{name}" for name in names)])
        for row in predictions.tolist():
            writer.writerow([*(pair[p > 0.5] for pair, p in zip(pairs, row)), *row])
    else:
        suffixes = [f"_q{level}" for level in encoding.get("quantiles", [])] or [""]
        writer.writerow(name + suffix for name in names for suffix in suffixes)
        writer.writerows(predictions.tolist())


def main(model: str, table: str) -> None:
    members = load(model)
    encoding = members[0]["encoding"]
    with open(table, newline="", encoding="utf-8-sig") as file:
        rows = [[c.strip() for c in row] for row in csv.reader(file, skipinitialspace=True) if row]
    header = rows.pop(0) if encoding["header"] else []
    gaps = {key_of(word.strip()) for word in encoding.get("missing", "").split(",")}
    rows = [["" if key_of(c) in gaps else c for c in row] for row in rows]
    write(predict(members, header, rows), encoding)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2])
