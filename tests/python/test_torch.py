"""to_torch against the library, and through ONNX. tests/tables.py covers the other losses."""

import json

import numpy as np
import pytest
from conftest import small

import mlpc

torch = pytest.importorskip("torch")


def assert_close(got, expected):
    assert got.shape == expected.shape
    np.testing.assert_array_less(abs(got - expected).max(axis=0), 1e-5 * np.ptp(expected, axis=0))


def with_rare_districts(frame):
    """Each fold then has categories of its own."""
    frame.loc[:199, "district"] = [f"place {i // 2}" for i in range(200)]
    return frame


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("task", ["classes", "quantiles"])
def test_a_model_passes_through_torch_and_onnx(houses, task):
    runtime = pytest.importorskip("onnxruntime")
    frame, price, kind = houses
    if task == "classes":
        model = small(mlpc.Classifier, folds=2).fit(with_rare_districts(frame), kind)
    else:
        model = small(mlpc.Regressor, quantiles=(0.4, 0.6), activation="gelu").fit(frame, price)
    frame.loc[0, "district"] = "never seen"
    rows, expected = model.rows(frame), model.model_.predict(frame)
    module = model.to_torch()
    assert_close(module(torch.from_numpy(rows)).detach().numpy(), expected)

    example, any_count = (torch.from_numpy(rows[:2]),), [{0: torch.export.Dim("count")}]
    torch.onnx.export(module, example, "m.onnx", dynamo=True, dynamic_shapes=any_count)
    assert_close(runtime.InferenceSession("m.onnx").run(None, {"rows": rows})[0], expected)


def test_a_nonnegative_target_is_raised_to_zero(monkeypatch):
    x = np.random.default_rng(0).normal(size=(100, 2))
    model = small(mlpc.Regressor, lr=0.03, quantiles=(0.2, 0.8)).fit(x, x).model_
    encoding, expected = model.encoding(), model.predict(x)
    assert "nonnegative" not in json.dumps(encoding) and expected.min(axis=0).max() < 0
    encoding["targets"][1]["nonnegative"] = True
    expected[:, 2:] = expected[:, 2:].clip(0)
    monkeypatch.setattr(model, "encoding", lambda member: encoding)
    assert_close(model.to_torch()(torch.from_numpy(x)).detach().numpy(), expected)
