"""Classifier and Regressor, which follow scikit-learn's conventions."""

import contextlib
import os
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from ._labels import find_distinct, find_labels, spell_labels
from ._library import UsageError, lib, option_names
from ._model import Model
from ._protocol import Parameters
from ._tables import Column, Table, arrow_table, as_table, is_path, named_columns
from ._training import train

if TYPE_CHECKING:
    import torch
    from typing_extensions import Self

READING = [n for n in option_names(lib.MLPC_FOR_PREDICT) if n in Parameters.__dataclass_fields__]
Columns = list[tuple[str, Column]]


def joined(columns: Columns) -> Table | None:
    for name, column in columns:
        if len(column) != len(columns[0][1]):
            raise UsageError(f"{name} has {len(column)} rows, and y has {len(columns[0][1])}")
    return arrow_table([c for _, c in columns], [name for name, _ in columns]) if columns else None


def add_column(columns: Columns, values: Any, name: str, taken: list[str]) -> str:
    """Returns the new column's name. The library would prefer an input of the same name."""
    found = named_columns(values, name)
    if len(found) != 1:
        raise UsageError(f"{name} needs one value for each row")
    while name.lower() in {other.lower() for other in [*taken, *dict(columns)]}:
        name += "_"
    columns.append((name, found[0][1]))
    return name


class Estimator(Parameters):
    _tasks: tuple[str, str]  # for one target and for several
    _width: int | None  # of the X that `fit` had, whether the model reads it all or not

    model_: Model
    summary_: dict[str, Any]
    settings_: dict[str, str]
    history_: dict[str, np.ndarray]
    members_: list[dict[str, Any]]
    candidates_: list[dict[str, Any]]
    n_features_in_: int
    feature_names_in_: np.ndarray

    def fit(
        self,
        X: Any,
        y: Any = None,
        sample_weight: Any = None,
        groups: Any = None,
        *,
        X_val: Any = None,
        y_val: Any = None,
    ) -> "Self":
        """Trains a new model.

        X is an array, a frame, an Arrow table or a file's path. y may be None where `target` names
        columns of X. Validation keeps each group's rows together, unless X_val gives its rows.
        """
        options = self.get_params()
        del options["verbose"]
        table, names = as_table(X), []
        if not (is_path(table) or isinstance(table, np.ndarray)):
            import pyarrow as pa

            table = pa.table(table)  # a stream can be read only once
            names = table.column_names
        if y is None and not (is_path(X) or self.target):
            raise UsageError("fit requires y to be passed, but the target y is None")
        targets, labels = self._targets(y)
        self._name_task(options, [name for name, _ in targets])
        self._add_extras(options, targets, names, sample_weight, groups)
        validation = None
        if X_val is not None or y_val is not None:
            if X_val is None or (y_val is None) != (y is None) or self.val is not None:
                raise UsageError("give X_val with y_val, as X is with y; or a file in val")
            validation = as_table(X_val), joined(self._targets(y_val)[0])
        fitted = train(options, (table, joined(targets)), validation, self.verbose)

        vars(self).pop("feature_names_in_", None)
        vars(self).update(fitted)
        self._adopt(labels)
        if not is_path(table) and y is not None:
            self.n_features_in_ = self._width = table.shape[1]
            if any(names):
                self.feature_names_in_ = np.array(names, dtype=object)
        return self

    def _targets(self, y: Any) -> tuple[Columns, list[np.ndarray]]:
        """The columns for the library, and each one's different labels."""
        return [] if y is None else named_columns(y, "label"), []

    def _add_extras(
        self, options: dict[str, Any], targets: Columns, taken: list[str], weights: Any, groups: Any
    ) -> None:
        """Puts the rows' weights and groups beside the targets, and names them in the options."""
        extras = [("weight", "sample_weight", weights), ("group", "groups", groups)]
        extras = [extra for extra in extras if extra[2] is not None]
        if extras and self.init is not None:  # its targets are then found only by their names
            with contextlib.suppress(UsageError):  # a bare state_dict has none
                own = Model.load(self.init).target_names
                if len(own) == len(targets) and set(own) != dict(targets).keys():
                    targets[:] = zip(own, dict(targets).values())
        for option, name, values in extras:
            if not targets or options.get(option) is not None:
                raise UsageError(f"pass y and {name}, or name a column of X in {option}")
            options[option] = add_column(targets, values, name, taken)
        if weights is not None and not np.asarray(weights).any():
            raise UsageError("sample_weight is zero in every row")

    def _name_task(self, options: dict[str, Any], targets: list[str]) -> None:
        """Leaves the library nothing to guess that the class and the call have said."""
        if self.task not in (None, "auto", *self._tasks):
            raise UsageError(f"{type(self).__name__} cannot take task={self.task!r}")
        if self.target is None and len(targets) > 1 and self.init is None:
            # Or one that looks like an ID would be left out.
            options["target"] = [i if "," in name else name for i, name in enumerate(targets, 1)]
        chosen = options["target"]
        several = "," in chosen if isinstance(chosen, str) else np.size(chosen) > 1
        if self.task in (None, "auto") and self.resume is None:
            options["task"] = self._tasks[several or (chosen is None and len(targets) > 1)]

    def _adopt(self, labels: list[np.ndarray]) -> None:
        """Sets the attributes that follow from `model_`."""
        self._width = None
        self.n_features_in_ = self.model_.shape["inputs"]
        if self.model_._matched_names:
            self.feature_names_in_ = np.array(self.model_._matched_names, dtype=object)

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "model_")

    def _fitted(self) -> Model:
        if not self.__sklearn_is_fitted__():
            from sklearn.exceptions import NotFittedError

            raise NotFittedError(f"this {type(self).__name__} has no model yet: call fit first")
        return self.model_

    def _reading(self) -> dict[str, Any]:
        return {name: value for name in READING if (value := getattr(self, name)) is not None}

    def _outputs(self, X: Any) -> np.ndarray:
        model = self._fitted()
        table = model._table(X)
        if isinstance(table, np.ndarray) and self._width not in (None, table.shape[1]):
            raise UsageError(
                f"X has {table.shape[1]} features, but {type(self).__name__} is expecting"
                f" {self._width} features as input"
            )
        return model.predict(table, **self._reading())

    def save(self, path: str | os.PathLike[str], overwrite: bool = False) -> None:
        """Writes a model.safetensors, for `load`, the command and the C library."""
        self._fitted().save(path, overwrite)

    def rows(self, X: Any) -> np.ndarray:
        """The table in numbers, as `to_torch` takes it."""
        return self._fitted().rows(X, **self._reading())

    def to_torch(self) -> "torch.nn.Module":
        """A module with the encoding and every member. It gives `model_.output_names`."""
        return self._fitted().to_torch()


@dataclass(kw_only=True, eq=False, repr=False)
class Classifier(Estimator):
    """Learns classes, or several labels at once from a y of several columns.

    Its parameters are the options of `mlpc train --help`, with _ for -.
    """

    _tasks = ("classify", "multilabel")

    def _targets(self, y: Any) -> tuple[Columns, list[np.ndarray]]:
        columns, labels = super()._targets(y)
        if len(columns) > 1 or self.task == "multilabel":
            return columns, [find_distinct(column)[1] for _, column in columns]
        for index, (name, column) in enumerate(columns):
            spelled, own = spell_labels(column)
            columns[index] = name, spelled
            labels.append(own.astype(y.dtype) if isinstance(y, np.ndarray) else own)
        return columns, labels

    def _adopt(self, labels: list[np.ndarray]) -> None:
        super()._adopt(labels)
        model = self.model_
        spellings = model.label_names or [model.output_names]
        given = labels if len(labels) == len(spellings) else [None] * len(spellings)
        self._labels = [find_labels(names, own) for names, own in zip(spellings, given)]
        if model.shape["multilabel"]:
            self.classes_ = self._order = np.arange(len(spellings))
        else:
            self._order = np.argsort(self._labels[0])
            self.classes_ = self._labels[0][self._order]

    def predict_proba(self, X: Any) -> np.ndarray:
        """[rows, classes] in the order of `classes_`, or [rows, labels]."""
        outputs = self._outputs(X)
        return outputs if (self._order[1:] > self._order[:-1]).all() else outputs[:, self._order]

    def predict(self, X: Any) -> np.ndarray:
        outputs = self._outputs(X)
        if not self.model_.shape["multilabel"]:
            return self._labels[0].take(outputs.argmax(axis=1))
        return np.stack([pair.take(p > 0.5) for pair, p in zip(self._labels, outputs.T)], axis=1)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The accuracy."""
        from sklearn.metrics import accuracy_score

        return float(accuracy_score(y, self.predict(X), sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import ClassifierTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.classifier_tags = "classifier", ClassifierTags(multi_label=True)
        return tags


@dataclass(kw_only=True, eq=False, repr=False)
class Regressor(Estimator):
    """Learns one or more amounts, or their quantiles.

    Its parameters are the options of `mlpc train --help`, with _ for -.
    """

    _tasks = ("regress", "regress")

    def predict(self, X: Any) -> np.ndarray:
        """[rows] for one output, and otherwise [rows, `model_.output_names`]."""
        outputs = self._outputs(X)
        return outputs[:, 0] if outputs.shape[1] == 1 else outputs

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """R squared; among quantiles, of the nearest to the median."""
        from sklearn.metrics import r2_score

        outputs, shape = self._outputs(X), self.model_.shape
        central = outputs[:, shape["central"] :: shape["quantiles"] or 1]
        return float(r2_score(y, central, sample_weight=sample_weight))

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import RegressorTags

        tags = super().__sklearn_tags__()
        tags.estimator_type, tags.regressor_tags = "regressor", RegressorTags()
        return tags


def load(path: str | os.PathLike[str], **options: Any) -> Any:
    """A fitted Classifier or Regressor, from a model's file or a run's folder.

    `options` become its parameters. With device="cuda", it predicts on the GPU.
    """
    model = Model.load(path, **options)
    kind = Classifier if model.shape["classify"] or model.shape["multilabel"] else Regressor
    estimator = kind(**options)
    estimator.model_ = model
    estimator._adopt([])
    return estimator
