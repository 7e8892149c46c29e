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
from datetime import UTC, datetime
from typing import Any

import torch
from safetensors import safe_open

Column = dict[str, Any]
MISSING = {"", "?", "n/a", "nan", "null", "#n/a", "<na>", "\\n"}  # in any case
ACTIVATIONS = {
    "gelu": torch.nn.GELU(),
    "gelu-tanh": torch.nn.GELU(approximate="tanh"),
    "relu": torch.nn.ReLU(),
}


def load(path: str) -> tuple[torch.nn.Sequential, dict[str, Any]]:
    with safe_open(path, "pt") as file:
        metadata = file.metadata()
        state = {name: file.get_tensor(name) for name in file.keys()}
    layers: list[torch.nn.Module] = []
    for index in range(0, len(state), 2):
        outputs, inputs = state[f"{index}.weight"].shape
        layers += [torch.nn.Linear(inputs, outputs), ACTIVATIONS[metadata["activation"]]]
    net = torch.nn.Sequential(*layers[:-1])
    net.load_state_dict(state)
    return net.eval(), json.loads(metadata["encoding"])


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


def main(model: str, table: str) -> None:
    net, encoding = load(model)
    with open(table, newline="", encoding="utf-8-sig") as file:
        rows = [[c.strip() for c in row] for row in csv.reader(file, skipinitialspace=True) if row]
    header = rows.pop(0) if encoding["header"] else []
    gaps = {key_of(word.strip()) for word in encoding.get("missing", "").split(",")}
    rows = [["" if key_of(c) in gaps else c for c in row] for row in rows]
    inputs = []
    for column in encoding["features"]:
        index = header.index(column["name"]) if header else column["position"]
        inputs.append(encode([row[index] for row in rows], column).float())
    with torch.no_grad():
        outputs = net(torch.cat(inputs, dim=1)).double()

    targets, writer = encoding["targets"], csv.writer(sys.stdout, lineterminator="\n")
    if encoding["task"] == "classify":
        classes = targets[0]["categories"]
        writer.writerow([targets[0]["name"], *(f"p_{name}" for name in classes)])
        writer.writerows([classes[row.argmax()], *row.tolist()] for row in outputs.softmax(dim=1))
    else:
        writer.writerow(target["name"] for target in targets)
        writer.writerows(
            [t["center"] + (y / t["scale"] if t["scale"] else 0) for y, t in zip(row, targets)]
            for row in outputs.tolist()
        )


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2])
