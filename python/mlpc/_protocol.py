"""What scikit-learn asks of every estimator.

Its BaseEstimator would give this too, but importing that takes many times as long as importing
this package, loading a model and predicting. So scikit-learn is imported only when it calls us.
"""

import copy
from dataclasses import dataclass, fields
from typing import TYPE_CHECKING, Any

from ._library import UsageError
from ._options import Options

if TYPE_CHECKING:
    from typing_extensions import Self

METADATA = {"fit": ["sample_weight", "groups", "X_val", "y_val"], "score": ["sample_weight"]}


@dataclass(kw_only=True, eq=False, repr=False)
class Parameters(Options):
    verbose: bool = False
    "show the library's notes and a progress bar"

    def __post_init__(self) -> None:
        self._requests: dict[tuple[str, str], bool | str | None] = {}

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        return {field.name: getattr(self, field.name) for field in fields(self)}

    def set_params(self, **params: Any) -> "Self":
        if unknown := params.keys() - self.get_params().keys():
            raise UsageError(f"{type(self).__name__} has no parameter {min(unknown)}")
        vars(self).update(params)
        return self

    def __repr__(self) -> str:
        given = (f.name for f in fields(self) if getattr(self, f.name) is not f.default)
        return f"{type(self).__name__}({', '.join(f'{n}={getattr(self, n)!r}' for n in given)})"

    def __sklearn_clone__(self) -> "Self":
        clone = type(self)(**copy.deepcopy(self.get_params()))
        clone._requests = dict(self._requests)
        return clone

    def __sklearn_tags__(self) -> Any:
        from sklearn.utils import InputTags, Tags, TargetTags

        targets = TargetTags(required=True, multi_output=True)
        return Tags(None, targets, input_tags=InputTags(allow_nan=True))

    def _request(self, method: str, requests: dict[str, bool | str | None]) -> "Self":
        if unknown := requests.keys() - METADATA[method]:
            raise TypeError(f"{method} takes no {min(unknown)}")
        self._requests |= {(method, name): request for name, request in requests.items()}
        return self

    def set_fit_request(self, **requests: bool | str | None) -> "Self":
        """Says what metadata routing is to pass to `fit`, as in groups=True."""
        return self._request("fit", requests)

    def set_score_request(self, **requests: bool | str | None) -> "Self":
        return self._request("score", requests)

    def get_metadata_routing(self) -> Any:
        from sklearn.utils.metadata_routing import MetadataRequest

        routing = MetadataRequest(owner=type(self).__name__)
        for method, names in METADATA.items():
            for name in names:
                alias = self._requests.get((method, name))
                getattr(routing, method).add_request(param=name, alias=alias)
        return routing
