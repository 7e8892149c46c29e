"""One run, from its data to its model and its results."""

import contextlib
import sys
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from ._library import Call, Handle, as_dict, check, ffi, lib, option_names, text
from ._model import Model
from ._tables import Table, open_data

Split = tuple[Table, Table | None]  # inputs and targets


class Bar:
    """Draws progress on a terminal or in a notebook."""

    def __init__(self) -> None:
        from tqdm.auto import tqdm

        self._tqdm = tqdm
        self._bar: Any = None
        self._stage = ""

    def write(self, lines: str) -> None:
        self._tqdm.write(lines, file=sys.stderr)

    def update(self, progress: Handle) -> None:
        stage = text(progress.stage)
        if self._bar is None or stage != self._stage:
            self.close()
            self._stage, self._bar = (
                stage,
                self._tqdm(desc=stage, total=progress.steps, unit="step"),
            )
        losses = {"loss": progress.loss}
        if progress.validated_step:
            losses["val_loss"] = progress.val_loss
        self._bar.set_postfix(losses, refresh=False)
        self._bar.update(progress.step - self._bar.n)

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()


def listed(kind: str, found: Callable[[int, Handle], bool]) -> list[dict[str, Any]]:
    place = ffi.new(f"mlpc_{kind} *")
    items: list[dict[str, Any]] = []
    while found(len(items), place):
        items.append(as_dict(place[0]))
    return items


def results(run: Handle, model: Handle) -> dict[str, Any]:
    summary = ffi.new("mlpc_summary *")
    check(lib.mlpc_run_score(run, model, summary, ffi.NULL, ffi.NULL))
    names = option_names(lib.MLPC_FOR_TRAIN)
    chosen = {name: lib.mlpc_run_get(run, name.replace("_", "-").encode()) for name in names}
    records = listed("record", lambda i, record: lib.mlpc_run_record(run, i, record))
    fields = [name for name, _ in ffi.typeof("mlpc_record").fields]
    return {
        "model_": Model(model),
        "summary_": as_dict(summary[0]) | {"device": text(lib.mlpc_run_progress(run).device)},
        "settings_": {name: text(value) for name, value in chosen.items() if value},
        "history_": {name: np.array([record[name] for record in records]) for name in fields},
        "members_": listed("member", lambda i, at: not lib.mlpc_run_member(run, i, at)),
        "candidates_": listed("candidate", lambda i, at: not lib.mlpc_run_candidate(run, i, at)),
    }


def train(
    options: Mapping[str, Any], data: Split, validation: Split | None, verbose: bool
) -> dict[str, Any]:
    """Returns an estimator's fitted attributes."""
    bar = Bar() if verbose else None
    call = Call(options, bar.write if bar else None)

    # Needed without a bar too: Python acts on Ctrl-C only while it runs.
    def go_on(progress: Handle, _: Handle) -> bool:
        if bar:
            bar.update(progress)
        return True

    rows = open_data(call, *data)
    held_out = open_data(call, *validation, option="val") if validation else ffi.NULL
    with contextlib.ExitStack() as stack:
        if bar:
            stack.callback(bar.close)
        run = stack.enter_context(call.new("run", lib.mlpc_run_open, rows, held_out, call.settings))
        call.check(lib.mlpc_train(run, call.callback("mlpc_callback", go_on, False), ffi.NULL))
        return results(run, call.new("model", lambda place: lib.mlpc_run_model(run, place)))
