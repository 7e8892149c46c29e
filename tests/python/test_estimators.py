"""The estimators within scikit-learn, their parameters and their results."""

import json
import logging
import pickle
import re
import signal
import subprocess
import sys
import threading
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
import sklearn
from conftest import SMALL, assert_same_weights, command, small
from sklearn.model_selection import GridSearchCV, GroupKFold, cross_val_score, cross_validate
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import mlpc

X = np.random.default_rng(0).normal(size=(120, 3))
SIGN = X[:, 0] > 0
EXPECTED_FAILURES = {
    "check_sample_weight_equivalence_on_dense_data": (
        "repeating a row changes the batches and the split, and a weight does not"
    ),
}


@pytest.mark.filterwarnings("ignore:.*does not inherit")
@pytest.mark.parametrize("kind", [mlpc.Classifier, mlpc.Regressor])
def test_scikit_learns_own_checks(kind):
    estimator = small(kind, steps=200, lr=0.01)
    results = check_estimator(estimator, expected_failed_checks=EXPECTED_FAILURES, on_skip=None)
    assert sum(result["status"] == "passed" for result in results) > 50


def test_the_parameters_are_the_commands_options():
    flags = re.findall(r"^  --([\w-]+)", command("train", "--help"), re.MULTILINE)
    for kind in (mlpc.Classifier, mlpc.Regressor):
        assert list(kind().get_params()) == [*(f.replace("-", "_") for f in flags), "verbose"]


def test_python_values_are_spelled_as_flags():
    options = {"hidden": (8, np.int64(4)), "shuffle": False, "betas": [0.5, 0.75], "out": Path("r")}
    model = small(mlpc.Classifier, class_weights={True: 2.5}, **options).fit(X, SIGN)
    chosen = [model.settings_[name] for name in (*options, "class_weights")]
    assert chosen == ["8,4", "no", "0.5,0.75", "r", "True=2.5"]
    assert len(small(mlpc.Classifier, hidden=()).fit(X, SIGN).model_.weights()) == 1
    assert repr(mlpc.Regressor(lr=0.1)) == "Regressor(lr=0.1)"


def test_pipelines_and_searches():
    pipeline = make_pipeline(StandardScaler(), small(mlpc.Classifier, lr=0.03))
    assert cross_val_score(pipeline, X, SIGN, cv=3, scoring="roc_auc").min() > 0.9
    search = GridSearchCV(small(mlpc.Regressor), {"lr": [1e-9, 0.03]}, cv=2, n_jobs=2)
    assert search.fit(X, X[:, 0]).best_params_ == {"lr": 0.03}
    assert_same_weights(search.best_estimator_, small(mlpc.Regressor, lr=0.03).fit(X, X[:, 0]))


def test_groups_stay_on_one_side():
    groups = np.repeat([f"shop {i}" for i in range(4)], 30)
    model = small(mlpc.Regressor).fit(X, X[:, 0], groups=groups)
    assert model.summary_["split"] == "group" and model.summary_["score"]["rows"] == 30
    frame = pd.DataFrame(X).add_prefix("x").assign(shop=groups)
    assert_same_weights(model, small(mlpc.Regressor, group="shop").fit(frame, X[:, 0]))


def test_a_default_fit_is_the_commands(houses, capfd):
    frame, _, kind = (part[:100] for part in houses)
    frame.assign(kind=kind).to_csv("t.csv", index=False)
    command("train", "t.csv", out="run", threads=1)
    model = mlpc.Classifier(threads=1, verbose=True).fit(frame, kind)
    assert_same_weights(model, mlpc.load("run"))
    shown = capfd.readouterr().err
    assert len(model.candidates_) > 1 and "race: " in shown and "train: " in shown


def test_metadata_routing():
    weights, groups = np.arange(len(X)) % 4, np.arange(len(X)) % 2
    model = small(mlpc.Regressor).set_fit_request(sample_weight=True, groups=False)
    model.set_score_request(sample_weight=False)
    with sklearn.config_context(enable_metadata_routing=True):
        params = {"sample_weight": weights, "groups": groups}
        done = cross_validate(
            model, X, X[:, 0], cv=GroupKFold(2), params=params, return_estimator=True
        )
    assert_same_weights(done["estimator"][0], model.fit(X[::2], X[::2, 0], weights[::2]))


@pytest.mark.parametrize(
    "pair",
    [
        np.array([False, True]),
        np.array([-7, 2**60]),
        np.array([3, 5], np.uint8),
        np.array([1.0, 2.0], np.float32),
        np.array(["10", "9"]),
        np.array(["NA", "None"], object),
        np.array([" a", "b,\n"]),
        np.array(["2020-01-01", "2021-01-01"], "datetime64[D]"),
    ],
    ids=str,
)
def test_classes_keep_their_type(pair):
    y = pair.take(SIGN)
    model = small(mlpc.Classifier, lr=0.03).fit(X, y)
    np.testing.assert_array_equal(model.classes_, pair, strict=True)
    far = [[-2, 0, 0], [2, 0, 0]]
    np.testing.assert_array_equal(model.predict(far), pair, strict=True)
    assert list(model.predict_proba(far).argmax(axis=1)) == [0, 1]


GAPPY = [None if row[1] > 1 else 5 if row[0] > 0 else 2 for row in X]


@pytest.mark.parametrize(
    ("y", "classes"),
    [
        (pd.Categorical(GAPPY, [9, 5, 2]), [2, 5]),
        (pl.Series(GAPPY), [2, 5]),
        (np.array(GAPPY, float), [2.0, 5.0]),
        (pl.Series(GAPPY).cast(str).cast(pl.Enum(["9", "5", "2"])).to_frame(), ["2", "5"]),
    ],
)
def test_labels_with_gaps_and_unused_categories(y, classes):
    model = small(mlpc.Classifier, val_split=0).fit(X, y)
    assert repr(model.classes_.tolist()) == repr(classes)
    assert model.summary_["score"]["rows"] == len(X) - GAPPY.count(None)


def test_a_weighted_fit_goes_on_from_a_model():
    first = small(mlpc.Regressor, lr=0.03).fit(X, pd.Series(X[:, 0], name="price"))
    first.save("m")
    second = mlpc.Regressor(init="m", steps=1, lr=0).fit(X, X[:, 0], sample_weight=1 + SIGN)
    assert second.model_.target_names == ["price"] and second.score(X, X[:, 0]) > 0.9


def test_several_labels_and_quantiles():
    y = pd.DataFrame(
        {"up, or not": np.where(SIGN, "yes", "no"), "far": np.where(X[:, 1] > 0, "on", "off")}
    )
    model = small(mlpc.Classifier, lr=0.03).fit(X, y)
    assert model.predict([[2, -2, 0], [-2, 2, 0]]).tolist() == [["yes", "off"], ["no", "on"]]
    model = small(mlpc.Regressor, lr=0.03, steps=100, quantiles=(0.1, 0.5, 0.9)).fit(X, X[:, :2])
    assert model.predict(X).shape == (len(X), 6) and model.score(X, X[:, :2]) > 0.8


@pytest.mark.parametrize("labels", [["a", "b"], [3, 10], [False, True], [1.0, 2.0], ["007", "1"]])
def test_saving_loading_and_pickling(labels):
    model = small(mlpc.Classifier, members=2).fit(X, np.take(labels, SIGN))
    model.save("m")
    assert Path("m").read_bytes() == model.model_.to_bytes()
    for copy in (mlpc.load(Path("m")), pickle.loads(pickle.dumps(model))):
        assert isinstance(copy, mlpc.Classifier) and repr(copy.classes_.tolist()) == repr(labels)
        np.testing.assert_array_equal(copy.predict_proba(X), model.predict_proba(X))
    with pytest.raises(OSError, match="m exists: pass overwrite=True"):
        model.save("m")
    model.model_.export_c("m.c")
    assert "m_predict" in Path("m.h").read_text() and "2 members" in str(model.model_)


def test_results_are_those_in_the_folder():
    model = small(mlpc.Regressor, out="run").fit(X[:90], X[:90, 0], X_val=X[90:], y_val=X[90:, 0])
    lines = list(map(json.loads, Path("run/metrics.jsonl").read_text().splitlines()))
    assert list(model.history_["step"]) == [line["step"] for line in lines]
    losses = [line.get("val_loss", line.get("loss")) for line in lines]
    np.testing.assert_allclose(model.history_["loss"], losses, rtol=1e-7)
    assert model.summary_["score"]["rows"] == 30
    assert model.summary_["score"]["r2"] == pytest.approx(model.score(X[90:], X[90:, 0]))


def test_a_sweep_reports_its_members():
    sweep = {"hidden": [(4, 4), 8], "lr": [1e-9, 0.03]}
    model = mlpc.Regressor(sweep=sweep, folds=2, steps=40, threads=1).fit(X, X[:, 0])
    assert len(model.candidates_) == 4 and [m["fold"] for m in model.members_] == [0, 1] * 4
    best = min(model.candidates_, key=lambda candidate: candidate["place"])
    assert "--lr 0.03" in best["flags"] and model.settings_["lr"] == "0.03"


def test_notes_are_logged_and_shown_on_request(caplog, capfd):
    frame = pd.DataFrame({"x": X[:, 0], "id": range(len(X))})
    with caplog.at_level(logging.INFO, "mlpc"):
        small(mlpc.Classifier).fit(frame, SIGN)
    assert "left out column id" in caplog.text and capfd.readouterr() == ("", "")
    small(mlpc.Classifier, verbose=True).fit(frame, SIGN)
    shown = capfd.readouterr().err
    assert "left out column id" in shown and "40/40" in shown


def test_ctrl_c_stops_at_a_checkpoint_while_other_threads_run():
    def interrupt():
        metrics = Path("run/metrics.jsonl")
        while not (over.wait(0.01) or metrics.exists() and metrics.stat().st_size):
            pass
        if not over.is_set():
            signal.pthread_kill(threading.main_thread().ident, signal.SIGINT)

    over, thread = threading.Event(), threading.Thread(target=interrupt)
    earlier = signal.signal(signal.SIGINT, signal.default_int_handler)  # a job may ignore it
    model = small(mlpc.Regressor, steps=10**9, out="run", log_every=1, val_split=0)
    thread.start()
    try:
        with pytest.raises(KeyboardInterrupt):
            model.fit(X, X[:, 0])
    finally:
        over.set()
        thread.join()
        signal.signal(signal.SIGINT, earlier)
    assert not hasattr(model, "model_")
    assert mlpc.load("run/checkpoint.safetensors").predict(X).shape == (len(X),)


def test_a_stopped_fit_resumes_to_the_same_bits(monkeypatch):
    def stop(*_):
        raise KeyboardInterrupt

    monkeypatch.setattr("mlpc._training.Bar.update", stop)
    with pytest.raises(KeyboardInterrupt):
        small(mlpc.Classifier, out="run", verbose=True).fit(X, SIGN)
    assert not Path("run/model.safetensors").exists()
    resumed = mlpc.Classifier(resume="run").fit(X, SIGN)
    assert_same_weights(resumed, small(mlpc.Classifier).fit(X, SIGN))


@pytest.mark.parametrize(
    ("options", "arguments", "error", "message"),
    [
        ({"lr": "fast"}, {}, mlpc.UsageError, "--lr takes a number"),
        ({"hidden": "8\0"}, {}, mlpc.UsageError, "holds a NUL"),
        ({"task": "classify"}, {}, mlpc.UsageError, "cannot take task"),
        ({"sweep": {"lr": 0.1}}, {}, mlpc.UsageError, "a list of values for lr"),
        ({"lr": 1e30, "optimizer": "sgd", "clip": 0}, {}, mlpc.DivergedError, "--lr"),
        ({"init": "absent"}, {}, mlpc.FileError, "cannot open absent"),
        ({"weight": 1}, {"sample_weight": SIGN}, mlpc.UsageError, "or name a column"),
        ({}, {"sample_weight": X[:, 1]}, mlpc.DataError, "must be a number from 0"),
        ({}, {"y": X[1:, 0]}, mlpc.UsageError, "120 rows, and the targets 119"),
        ({}, {"y_val": X[:, 0]}, mlpc.UsageError, "X_val with y_val"),
        ({}, {"X": "t.csv"}, mlpc.UsageError, "a file holds its own targets"),
    ],
)
def test_failures_are_exceptions(options, arguments, error, message):
    with pytest.raises(error, match=message):
        small(mlpc.Regressor, **options).fit(**{"X": X, "y": X[:, 0]} | arguments)


def test_serving_imports_nothing_heavy():
    mlpc.Regressor(**SMALL).fit(X, X[:, 0]).save("m")
    code = "import mlpc, sys; mlpc.load('m').predict([[1, 2, 3]]); print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"sklearn", "pyarrow", "pandas", "torch", "tqdm"} & set(modules)
