"""to_torch against the library, and through ONNX. tests/tables.py covers the other losses."""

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


def test_an_ensemble_of_a_nonnegative_target(houses):
    frame, price, _ = (part[:200] for part in houses)
    model = mlpc.Regressor(ensemble=True, hidden=16, steps=60, threads=1)
    model.fit(frame, (price - 250).clip(0))
    frame["area"] -= 30
    members = range(model.model_.shape["members"])
    assert len({model.model_.net(member)["share"] for member in members}) > 1
    assert model.model_.encoding()["targets"][0]["nonnegative"]
    got = model.to_torch()(torch.from_numpy(model.rows(frame))).detach().numpy()
    assert got.min() == 0
    assert_close(got, model.model_.predict(frame))
