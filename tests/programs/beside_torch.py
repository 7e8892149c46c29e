"""Trains with mlpc and multiplies with PyTorch in one process. The argument is imported first."""

import importlib
import sys

import numpy as np

x = np.random.default_rng(0).normal(size=(4000, 16))


def trained(threads):
    mlpc = importlib.import_module("mlpc")
    assert mlpc.__file__.startswith(sys.prefix), "this is not the installed package"
    return mlpc.Regressor(plain=True, hidden=256, steps=20, threads=threads).fit(x, x[:, 0])


def use_torch():
    torch = importlib.import_module("torch")
    assert (torch.ones(512, 512) @ torch.ones(512, 512)).eq(512).all()
    return torch


if sys.argv[1] == "torch":
    use_torch()
before = trained(2)
torch = use_torch()
assert trained(2).model_.to_bytes() == trained(1).model_.to_bytes() == before.model_.to_bytes()
theirs = before.to_torch()(torch.from_numpy(x)).detach()[:, 0]
np.testing.assert_allclose(theirs, before.predict(x), atol=1e-5)
