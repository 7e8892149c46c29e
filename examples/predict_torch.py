#!/usr/bin/env python3
"""Load an mlpc model into PyTorch and predict, as `mlpc predict` does.

    predict_torch.py run/model.safetensors data.csv

It needs the mlpc package and torch. The library only reads the file: the encoding, the nets and
their mean all run in PyTorch.
"""

import csv
import sys

import torch

import mlpc


def write(predictions: torch.Tensor, model: mlpc.Model) -> None:
    writer, names = csv.writer(sys.stdout, lineterminator="\n"), model.output_names
    if model.shape["classify"] or model.shape["multilabel"]:
        writer.writerow([*model.target_names, *(f"p_{name}" for name in names)])
    else:
        writer.writerow(names)
    pairs = model.label_names
    for row in predictions.tolist():
        chosen = [names[row.index(max(row))]] if model.shape["classify"] else []
        writer.writerow([*chosen, *(pair[p > 0.5] for pair, p in zip(pairs, row)), *row])


def main(path: str, table: str) -> None:
    model = mlpc.Model.load(path)
    module = model.to_torch()
    with torch.no_grad():
        write(module(torch.from_numpy(model.rows(table))), model)


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(sys.argv[1], sys.argv[2])
