"""mlpc.Learner on host arrays, on arrays that only claim to be on a GPU, and on a real one."""

import os
import weakref

import numpy as np
import pytest
from conftest import assert_same_weights

import mlpc
from mlpc import _learner
from mlpc._library import ffi, lib

RNG = np.random.default_rng(0)
X = RNG.normal(size=(30, 32, 4)).astype(np.float32)
CLASSES = (X[..., 0] > 0).astype(np.int32)
WEIGHTS = RNG.random((30, 32), np.float32)


def learner(**options):
    return mlpc.Learner(4, 2, **{"task": "classify", "hidden": 32, "lr": 0.03} | options)


def test_it_learns_from_host_arrays():
    classifier, regressor = learner(), learner(task="regress", quantiles=(0.1, 0.9))
    for x, y in zip(X, CLASSES):
        classifier.step(x.astype(float), y.tolist())
        regressor.step(x, x[:, :2])
    assert classifier.wait() < 0.2 and regressor.wait() < 0.1
    assert list(classifier.model().predict([[-2, 0, 0, 0], [2, 0, 0, 0]]).argmax(axis=1)) == [0, 1]


class Claimed:
    """NumPy's own capsules, from an exporter that says they are on a GPU."""

    def __init__(self, array, streams=None):
        self.array, self.streams = array, [] if streams is None else streams

    def __dlpack_device__(self):
        return 2, 0

    def __dlpack__(self, *, stream, **version):
        capsule = self.array.__dlpack__(**version)
        self.streams.append(stream)
        return capsule


class OldClaimed(Claimed):
    def __dlpack__(self, *, stream):
        return super().__dlpack__(stream=stream)


class LateQueue:
    """The library, but with a queue that reads its arrays only at the wait, as a GPU may."""

    def __init__(self):
        self.steps, self.streams = [], []

    def __getattr__(self, name):
        return getattr(lib, name)

    def mlpc_learner_queue(self, *arguments):
        *step, stream = arguments
        self.steps.append(step)
        self.streams.append(int(ffi.cast("uintptr_t", stream)))
        return 0

    mlpc_learner_queue_weighted = mlpc_learner_queue

    def mlpc_learner_wait(self, handle, loss):
        for step in self.steps:
            take = lib.mlpc_learner_step if len(step) == 4 else lib.mlpc_learner_step_weighted
            assert take(*step, ffi.NULL) == 0
        self.steps.clear()
        return lib.mlpc_learner_wait(handle, loss)


@pytest.fixture
def queue(monkeypatch):
    monkeypatch.setattr(_learner, "lib", LateQueue())
    return _learner.lib


@pytest.mark.parametrize("exporter", [Claimed, OldClaimed])
@pytest.mark.parametrize("weighted", [False, True])
def test_queued_arrays_live_until_the_wait(queue, exporter, weighted):
    queued, direct, alive = learner(weighted=weighted), learner(weighted=weighted), []
    for batch in zip(*(X, CLASSES, WEIGHTS)[: 2 + weighted]):
        direct.step(*batch)
        copies = [array.copy() for array in batch]
        alive += map(weakref.ref, copies)
        queued.step(*map(exporter, copies))
    assert int(ffi.cast("uintptr_t", queue.steps[-1][1])) == copies[0].ctypes.data
    del copies
    assert all(array() is not None for array in alive)
    assert queued.wait() == direct.wait()
    assert all(array() is None for array in alive)
    assert_same_weights(queued.model(), direct.model())


@pytest.mark.parametrize(("limit", "value"), [("ARRAYS", 8), ("BYTES", 4 * 32 * 5 * 4)])
def test_little_is_held(queue, monkeypatch, limit, value):
    monkeypatch.setattr(_learner, f"MOST_HELD_{limit}", value)
    one = learner()
    for x, y in zip(X, CLASSES):
        one.step(Claimed(x), Claimed(y))
    assert len(queue.steps) == len(X) % 4


def test_the_exporter_and_the_step_get_one_stream(queue):
    one, told = learner(), []
    like_torch, like_cupy = type("", (), {"cuda_stream": 0x70}), type("", (), {"ptr": 0x80})
    for stream in (None, 0, 0x60, like_torch, like_cupy):
        one.step(Claimed(X[0], told), Claimed(CLASSES[0]), stream=stream)
    assert told == [1, 1, 0x60, 0x70, 0x80] and queue.streams == [0, 0, *told[2:]]


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ((X[0, :, :3], CLASSES[0]), r"x has the shape \(32, 3\), and needs \(32, 4\)"),
        ((X[0], CLASSES[0, :9]), r"y has the shape \(9,\)"),
        ((X[0], WEIGHTS[0]), "y must convert to int32"),
        ((X[0], CLASSES[0] + np.int64(2**32)), "beyond int32"),
        ((X[0], CLASSES[0] + 2), "the classes are 0 to 1"),
        ((X[0], CLASSES[0], WEIGHTS[0]), "weighted=True"),
        ((X[0], Claimed(CLASSES[0])), "y is on a GPU, and x is not"),
        ((Claimed(X[0]), CLASSES[0]), "x is on a GPU, and y is not"),
        ((Claimed(X[0]), Claimed(CLASSES[0].astype(int))), "y must be int32, not int64"),
        ((Claimed(X[:, 0]), Claimed(CLASSES[0, :30])), "x must be contiguous"),
        ((Claimed(X[0]), Claimed(CLASSES[0, :9])), r"y has the shape \(9,\)"),
        ((Claimed(X[0]), Claimed(CLASSES[0])), "runs on the CPU: set device to cuda"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_batches_are_refused(arguments, message):
    with pytest.raises(mlpc.UsageError, match=message):
        learner(device="cpu").step(*arguments)


@pytest.fixture
def torch():
    try:
        learner(device="cuda")
        import torch

        assert torch.cuda.is_available(), "PyTorch sees no GPU"
    except (mlpc.Error, ImportError, AssertionError) as error:
        (pytest.fail if os.environ.get("MLPC_REQUIRE_GPU") else pytest.skip)(str(error))
    return torch


def test_on_a_gpu_steps_follow_pytorchs_stream(torch):
    queued, direct = learner(device="cuda"), learner(device="cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        all_x, all_y = torch.from_numpy(X).cuda(), torch.from_numpy(CLASSES).cuda()
        x, busy = torch.zeros_like(all_x[0]), torch.ones(4096, 4096, device="cuda")
        for step in range(len(X)):
            busy @ busy  # so that a step on another stream would come too soon
            x.copy_(all_x[step])
            queued.step(x, all_y[step].clone())
            x.fill_(float("nan"))
    for batch in zip(X, CLASSES):
        direct.step(*batch)
    assert queued.wait() == direct.wait()
    assert_same_weights(queued.model(), direct.model())


@pytest.mark.parametrize("library", ["cupy", "jax.numpy"])
def test_on_a_gpu_other_libraries_arrays_give_the_same_weights(torch, library, monkeypatch):
    monkeypatch.setenv("XLA_PYTHON_CLIENT_PREALLOCATE", "false")
    arrays = pytest.importorskip(library)
    queued, direct = learner(device="cuda"), learner(device="cuda")
    for x, y in zip(X, CLASSES):
        queued.step(arrays.asarray(x), arrays.asarray(y))
        direct.step(x, y)
    assert queued.wait() == direct.wait()
    assert_same_weights(queued.model(), direct.model())
