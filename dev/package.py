#!/usr/bin/env python3
"""Time the installed Python package on the CPU, beside the command, the C call and its peers.

    dev/package.py start row million fit
    dev/package.py sklearn --tables tables.json

start    a process that imports, and one that also loads and predicts a row, against CatBoost
row      predict on one row, against CatBoost
million  predict on a million rows, against mlpc_predict
fit      fit on a million rows, against `mlpc train` on the same rows in a file
sklearn  fit against scikit-learn's MLP, with the same inputs, net, batch and epochs

tables.json lies beside the files that it lists, and counts their columns from 1:
    {"wine.csv": {"target": 12, "task": "regress", "header": true, "sep": ";"}}

Each figure is the least of several trials, taken in turn with the other's. Under
OMP_NUM_THREADS=1 it is processor time, which other programs disturb less, and otherwise wall time.
Under PATIENCE=S, a figure starts no more trials after S seconds.
"""

import argparse
import importlib.util
import json
import os
import resource
import subprocess
import sys
import tempfile
import time
import warnings
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
from sklearn.neural_network import MLPClassifier, MLPRegressor
from sklearn.preprocessing import scale

import mlpc
from mlpc._library import check, ffi, lib

Work = Callable[[], object]
ONE_NET: dict[str, Any] = {"device": "cpu", "race": "no", "refit": "no"}


def clock() -> float:
    if os.environ.get("OMP_NUM_THREADS") != "1":
        return time.perf_counter()
    children = resource.getrusage(resource.RUSAGE_CHILDREN)
    return time.process_time() + children.ru_utime + children.ru_stime


def compare(title: str, ours: Work, theirs: Work, trials: int = 5, calls: int = 1) -> None:
    best, deadline = [np.inf, np.inf], clock() + float(os.environ.get("PATIENCE", "inf"))
    for _ in range(trials):
        for side, work in enumerate((ours, theirs)):
            start = clock()
            for _ in range(calls):
                work()
            best[side] = min(best[side], 1e3 * (clock() - start) / calls)
        if clock() > deadline:
            break
    print(f"{title:58} {best[0]:9.3f} ms, against {best[1]:9.3f}: {best[0] / best[1]:.3f}")


def made_up(rows: int) -> tuple[dict[str, Any], np.ndarray]:
    """Sixteen numbers as an array, and as a frame with a column of words too; and a target."""
    rng = np.random.default_rng(0)
    x = rng.normal(size=(rows, 16)).round(4)
    frame = pd.DataFrame(x).add_prefix("x").assign(word=rng.choice(list("abcdefgh"), rows))
    return {"array": x.astype(np.float32), "frame": frame}, np.sin(x[:, 0]) + x[:, 1] * x[:, 2]


def both_models(x: Any, y: np.ndarray) -> tuple[Any, Any]:
    """With the default net, and the default trees."""
    from catboost import CatBoostRegressor

    words = ["word"] if isinstance(x, pd.DataFrame) else None
    trees = CatBoostRegressor(cat_features=words, verbose=False, allow_writing_files=False)
    return mlpc.Regressor(steps=10, **ONE_NET).fit(x, y), trees.fit(x, y)


def python(code: str) -> Work:
    return partial(subprocess.run, [sys.executable, "-c", code], check=True)


def time_start() -> None:
    compare("import", python("import mlpc"), python("import catboost"))
    inputs, y = made_up(2000)
    ours, theirs = both_models(inputs["array"], y)
    ours.save("ours")
    theirs.save_model("theirs")
    compare(
        "import, load and predict",
        python("import mlpc; mlpc.load('ours').predict([[0.5] * 16])"),
        python("import catboost as c; c.CatBoost().load_model('theirs').predict([[0.5] * 16])"),
    )


def time_row() -> None:
    inputs, y = made_up(2000)
    for name, x in inputs.items():
        ours, theirs = (partial(model.predict, x[:1]) for model in both_models(x, y))
        compare(f"one row, {name}", ours, theirs, trials=15, calls=50)


def bare_predict(model: mlpc.Model, rows: np.ndarray) -> None:
    x, y = (ffi.from_buffer("float[]", a) for a in (rows, np.empty(len(rows), np.float32)))
    check(lib.mlpc_predict(model._handle, y, x, len(rows)))


def time_million() -> None:
    inputs, y = made_up(1_000_000)
    inputs["Arrow"] = pa.table(inputs["frame"])
    if importlib.util.find_spec("polars"):
        inputs["Polars"] = importlib.import_module("polars").from_arrow(inputs["Arrow"])
    nets: dict[str, dict[str, Any]] = {"default net": {}, "64,64": {"hidden": (64, 64), "bins": 0}}
    for name, x in inputs.items():
        for net, options in nets.items():
            model = mlpc.Regressor(steps=10, **options, **ONE_NET).fit(x[:5000], y[:5000])
            bare = partial(bare_predict, model.model_, model.rows(x).astype(np.float32))
            compare(f"a million rows, {name}, {net}", partial(model.predict, x), bare)


def time_fit() -> None:
    inputs, y = made_up(1_000_000)
    inputs["frame"].assign(y=y).to_csv("t.csv", index=False)
    np.save("x.npy", inputs["array"])
    np.save("y.npy", y)
    options = {"hidden": "64,64", "epochs": 1, **ONE_NET}
    flags = [f"--{name}={value}" for name, value in options.items()]
    for name, files in {"array": ["x.npy", "--labels=y.npy"], "frame": ["t.csv"]}.items():
        words = ["mlpc", "train", *files, "--out=run", "--overwrite", *flags]
        command = partial(subprocess.run, words, check=True, capture_output=True)
        compare(f"fit, {name}", partial(mlpc.Regressor(**options).fit, inputs[name], y), command)


def time_table(path: Path, table: dict[str, Any], nets: list[tuple[int, ...]]) -> None:
    """Both get the same standardised, one-hot array."""
    skipped, classify = int(table["header"]), table["task"] == "classify"
    frame = pd.read_csv(path, header=None, skiprows=skipped, sep=table.get("sep", ",")).dropna()
    y = frame.pop(table["target"] - 1).to_numpy()
    x, y = scale(pd.get_dummies(frame).to_numpy(float)), y if classify else scale(y)
    ours, theirs = (mlpc.Classifier, MLPClassifier) if classify else (mlpc.Regressor, MLPRegressor)
    epochs = 200_000 // len(x)
    for hidden in nets:
        net = ours(plain=True, hidden=hidden, activation="relu", batch=200, epochs=epochs, lr=1e-3,
                   shuffle=True, device="cpu")  # fmt: skip
        peer = theirs(
            hidden_layer_sizes=hidden, batch_size=200, max_iter=epochs, n_iter_no_change=epochs
        )
        for dtype in (np.float64, np.float32):
            data = x.astype(dtype), y if classify else y.astype(dtype)
            title = f"{path.name} {hidden} {dtype.__name__}, {epochs} epochs"
            compare(title, partial(net.fit, *data), partial(peer.fit, *data), trials=3)


def time_sklearn(listing: Path, hidden: list[str]) -> None:
    warnings.filterwarnings("ignore", ".*Maximum iterations")
    nets = [tuple(map(int, widths.split(","))) for widths in hidden]
    for name, table in json.loads(listing.read_text()).items():
        time_table(listing.parent / name, table, nets)


def main() -> None:
    parts = {"start": time_start, "row": time_row, "million": time_million, "fit": time_fit}
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("parts", nargs="+", choices=[*parts, "sklearn"])
    parser.add_argument("--tables", type=lambda path: Path(path).resolve())
    parser.add_argument("--hidden", nargs="+", default=["100", "256,256,256"])
    args = parser.parse_args()
    if "sklearn" in args.parts and not args.tables:
        parser.error("sklearn needs --tables")
    with tempfile.TemporaryDirectory() as scratch:
        os.chdir(scratch)
        for part in args.parts:
            parts.get(part, partial(time_sklearn, args.tables, args.hidden))()


if __name__ == "__main__":
    main()
