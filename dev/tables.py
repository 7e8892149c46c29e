#!/usr/bin/env python3
"""Score mlpc on real tables, as a ratio to CatBoost's default log loss or RMSE on the same split.

    tables.py build/mlpc FOLDER [NAME ...] [--catboost] [-- MLPC FLAGS]

FOLDER holds NAME.csv.gz for each table, with a header and the target last, and tables.json:
    {"airfoil": {"task": "regress", "catboost": 1.4111}}

Each table is split 80/20. --catboost trains and times CatBoost too, in place of its stored loss.
Needs pandas.
"""

import argparse
import io
import json
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd


def split(table: pd.DataFrame) -> tuple[pd.DataFrame, pd.DataFrame]:
    order = np.random.default_rng(0).permutation(len(table))
    cut = len(table) * 4 // 5
    return table.iloc[order[:cut]], table.iloc[order[cut:]]


def loss_of(guess: pd.DataFrame, truth: pd.Series, task: str) -> float:
    """`guess` has the columns that `mlpc predict` prints."""
    if task == "regress":
        errors = guess.iloc[:, 0].to_numpy() - truth.astype(float).to_numpy()
        return float(np.mean(errors**2) ** 0.5)
    columns = [guess.columns.get_loc(f"p_{label}") for label in truth]
    chance = guess.to_numpy()[np.arange(len(truth)), columns].astype(float)
    return float(-np.log(chance.clip(1e-15)).mean())


def run_mlpc(mlpc: str, file: Path, task: str, flags: list[str]) -> tuple[float, float]:
    train, test = split(pd.read_csv(file, dtype=str, keep_default_na=False))
    with tempfile.TemporaryDirectory() as work:
        rows, run = f"{work}/train.csv", f"{work}/run"
        train.to_csv(rows, index=False)
        start = time.perf_counter()
        command = [mlpc, "train", rows, "--task", task, "--out", run, *flags]
        done = subprocess.run(command, capture_output=True, text=True)
        seconds = time.perf_counter() - start
        if done.returncode:
            sys.exit(f"{file.name}: {done.stderr.strip()}")
        inputs = test.iloc[:, :-1].to_csv(index=False).encode()
        printed = subprocess.check_output(
            [mlpc, "predict", run, "-"], input=inputs, stderr=subprocess.DEVNULL
        )
    return loss_of(pd.read_csv(io.BytesIO(printed)), test.iloc[:, -1], task), seconds


def run_catboost(file: Path, task: str) -> tuple[float, float]:
    import catboost

    table = pd.read_csv(file)
    words = list(table.iloc[:, :-1].select_dtypes(exclude="number"))
    table[words] = table[words].fillna("").astype(str)
    train, test = split(table)
    kind = catboost.CatBoostRegressor if task == "regress" else catboost.CatBoostClassifier
    model = kind(cat_features=words, verbose=False, allow_writing_files=False)
    start = time.perf_counter()
    model.fit(train.iloc[:, :-1], train.iloc[:, -1])
    seconds = time.perf_counter() - start
    if task == "regress":
        guess = pd.DataFrame(model.predict(test.iloc[:, :-1]))
    else:
        names = [f"p_{label}" for label in model.classes_]
        guess = pd.DataFrame(model.predict_proba(test.iloc[:, :-1]), columns=names)
    return loss_of(guess, test.iloc[:, -1], task), seconds


def main() -> None:
    cut = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("mlpc")
    parser.add_argument("folder", type=Path)
    parser.add_argument("names", nargs="*")
    parser.add_argument("--catboost", action="store_true")
    args = parser.parse_intermixed_args(sys.argv[1:cut])
    tables = json.loads((args.folder / "tables.json").read_text())
    ratios, ours, theirs = [], 0.0, 0.0
    for name in args.names or tables:
        file, task = args.folder / f"{name}.csv.gz", tables[name]["task"]
        loss, seconds = run_mlpc(args.mlpc, file, task, sys.argv[cut + 1 :])
        peer, peer_seconds = (
            run_catboost(file, task) if args.catboost else (tables[name]["catboost"], 0.0)
        )
        ratios.append(loss / peer)
        ours, theirs = ours + seconds, theirs + peer_seconds
        beside = f"  CatBoost {peer:10.5g} {peer_seconds:6.1f} s" if args.catboost else ""
        print(f"{name:18} {loss:10.5g}  {ratios[-1]:.3f}  {seconds:6.1f} s{beside}", flush=True)
    beside = f", against {theirs:.1f} s" if args.catboost else ""
    mean = statistics.geometric_mean(ratios)
    print(f"{mean:.3f} of CatBoost's loss, worst {max(ratios):.2f}, in {ours:.1f} s{beside}")


if __name__ == "__main__":
    main()
