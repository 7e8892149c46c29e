"""Trains multilayer perceptrons on a CPU or a GPU, with the same bits on every run.

model = mlpc.Classifier().fit(frame, y)
model.predict_proba(new)
"""

from ._estimators import Classifier, Regressor, load
from ._learner import Learner
from ._library import (
    DataError,
    DeviceError,
    DivergedError,
    Error,
    FileError,
    OutOfMemoryError,
    UsageError,
    backends,
)
from ._library import version as _version
from ._model import Model

__version__ = _version()
__all__ = [
    "Classifier",
    "DataError",
    "DeviceError",
    "DivergedError",
    "Error",
    "FileError",
    "Learner",
    "Model",
    "OutOfMemoryError",
    "Regressor",
    "UsageError",
    "backends",
    "load",
]
