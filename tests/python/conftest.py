import subprocess
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import mlpc

COMMAND = Path(mlpc.__file__).parents[1] / "bin/mlpc"
SMALL = {"hidden": 16, "steps": 40, "threads": 1, "device": "cpu", "race": "no", "refit": "no"}


def small(kind, **options):
    return kind(**SMALL | options)


def command(*words, **options):
    flags = [f"--{name.replace('_', '-')}={value}" for name, value in options.items()]
    done = subprocess.run([COMMAND, *words, *flags], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


def assert_same_weights(a, b):
    a, b = (getattr(model, "model_", model) for model in (a, b))
    assert a.shape == b.shape
    for member in range(a.shape["members"]):
        np.testing.assert_equal(a.weights(member), b.weights(member))


@pytest.fixture(autouse=True)
def in_scratch_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def houses():
    """A frame with every kind of column and gaps in most, and a price and a class for each row."""
    rng, rows = np.random.default_rng(0), 600  # over two of the reader's blocks
    start = pd.Timestamp("1968-05-01")
    frame = pd.DataFrame(
        {
            "area": rng.normal(80, 20, rows),
            "rooms": pd.array(rng.integers(1, 7, rows), "Int64"),
            "district": rng.choice(["harbour", "old town, the north side", "Zürich", "7"], rows),
            "heating": pd.Categorical(rng.choice(["gas", "oil"], rows), ["wood", "oil", "gas"]),
            "garden": pd.array(rng.random(rows) < 0.5, "boolean"),
            "built": start + pd.to_timedelta(rng.integers(0, 9000, rows), "D"),
            "sold": start + pd.to_timedelta(rng.integers(0, 10**11, rows), "ms"),
        }
    )
    price = (3 * frame.area + 50 * (frame.district == "harbour")).rename("price")
    kind = pd.Series(np.where(price > 250, "dear", "cheap"), name="kind")
    return frame.mask(rng.random(frame.shape) < 0.05), price, kind
