"""The model file: a NumPy archive with a JSON description and the kernel machine's arrays.

Nothing in it is a pickle. Every format that was ever written must stay readable.
"""

from __future__ import annotations

import json
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Literal, TypeAlias

import numpy as np
from numpy.typing import NDArray

from optuna_swarm import __version__
from optuna_swarm.data.arrays import Floats
from optuna_swarm.model_file.explanation import Explanation
from optuna_swarm.model_file.upgrade import upgraded
from optuna_swarm.tabular.encoder import TableEncoder
from optuna_swarm.tabular.messages import ModelFileError, Notice, TableError, first_line, warn_of
from optuna_swarm.tabular.read import Reading, read_cells
from optuna_swarm.tabular.read.files import check_archive
from optuna_swarm.tabular.saving import replacing
from optuna_swarm.tabular.schema import Schema

Restore: TypeAlias = Callable[[Mapping[str, NDArray[Any]]], Any]  # A predictor from its arrays.

FORMAT = 4
MAX_UNPACKED_BYTES = 4_000_000_000  # The largest table's two members take less.

_DESCRIPTION = "optuna_swarm_model"
_SVM = "svm."


@dataclass(frozen=True)
class Model:
    """A tuned model that takes raw tables. `load_model` returns one.

    Its methods take a frame, a matrix, a dict or a file's path. It gives labels as text.

    Attributes
    ----------
    encoder : TableEncoder
        What turns the table's columns into the predictor's inputs.
    predictor : KernelSVC or KernelSVR
        It takes the encoder's outputs.
    classes : list of str or None
        The label of each of the predictor's classes; None if it predicts numbers.
    target : str
        The name of the column that is predicted.
    """

    encoder: TableEncoder
    predictor: Any
    classes: Sequence[str] | None
    target: str = "label"

    def predict(self, X: Any) -> NDArray[Any]:
        """Return the label or number of each row of a frame, matrix or file, or of a dict."""
        return self.answers(self._inputs(X))

    def predict_proba(self, X: Any) -> Floats:
        """Return each row's calibrated probability of each of ``classes``."""
        self.check_offers("probabilities")
        return self.probabilities(self._inputs(X))

    def predict_interval(self, X: Any, coverage: float = 0.9) -> Floats:
        """Return a lower and an upper bound for each row, which hold that share of new values."""
        self.check_offers("intervals")
        return self.intervals(self._inputs(X), coverage)

    def explain(self, X: Any) -> Explanation:
        """Return each column's contribution to each row's prediction."""
        return self.explanation(self._inputs(X))

    def check_offers(self, what: Literal["probabilities", "intervals"]) -> None:
        """Raise a `TableError` that says why, unless the model gives these."""
        if (self.classes is None) != (what == "intervals"):
            has = "numbers, with intervals" if self.classes is None else "classes"
            raise TableError(f"the model has no {what}: it predicts {has}")
        if what == "probabilities" and not hasattr(self.predictor, "predict_proba"):
            raise TableError(
                "the model was saved without probabilities: save it again with optuna-swarm tune "
                "--model, or from SwarmSVC(probability=True), with two rows or more of each class"
            )

    def answers(self, inputs: Floats) -> NDArray[Any]:
        """As `predict`, for the encoder's outputs."""
        return self._labelled(self._apply(self._unchecked.predict, inputs))

    def explanation(self, inputs: Floats) -> Explanation:
        """As `explain`, for the encoder's outputs."""
        found = Explanation.of(self.predictor, inputs, self.encoder.input_columns_)
        return replace(found, predictions=self._labelled(found.predictions))

    def probabilities(self, inputs: Floats) -> Floats:
        """As `predict_proba`, for the encoder's outputs."""
        return self._apply(self._unchecked.predict_proba, inputs, len(self.classes or ()))

    def intervals(self, inputs: Floats, coverage: float) -> Floats:
        """As `predict_interval`, for the encoder's outputs."""
        return self._apply(partial(self._unchecked.predict_interval, coverage=coverage), inputs, 2)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model file. An older file is replaced in one step, and only on success."""
        schema = self.encoder.schema_
        if not schema.target:  # The encoder was fitted on features alone.
            schema = schema.with_target(self.target, self.encoder.header_)
        description = {
            "format": FORMAT,
            "written_by": f"optuna-swarm {__version__}",
            "schema": schema.to_json(),
            "classes": None if self.classes is None else list(map(str, self.classes)),
            "preprocessing": self.encoder.to_json(),
        }
        arrays = {_SVM + key: array for key, array in self.predictor.to_arrays().items()}
        if self.classes is not None:
            arrays[_SVM + "classes"] = np.arange(len(self.classes))
        arrays[_DESCRIPTION] = np.array(json.dumps(description).encode())
        with replacing(path) as file:
            np.savez_compressed(file, **arrays)

    @property
    def _unchecked(self) -> Any:
        """The predictor, for rows that the encoder has checked in the table's own units."""
        return self.predictor.unchecked()

    def _labelled(self, found: NDArray[Any]) -> NDArray[Any]:
        if self.classes is None:
            return found
        labels = np.array(self.classes, dtype=object)
        return labels[np.searchsorted(self.predictor.classes_, found) if len(found) else []]

    @staticmethod
    def _apply(method: Callable[[Floats], Any], inputs: Floats, *width: int) -> NDArray[Any]:
        return np.asarray(method(inputs)) if len(inputs) else np.empty((0, *width))

    def _inputs(self, X: Any) -> Floats:
        about_file: list[Notice] = []
        if isinstance(X, str | os.PathLike):
            X = read_cells(X, Reading(), about_file, self.encoder.schema_.columns)
        inputs, notices = self.encoder.inputs_of(X)
        warn_of([*about_file, *notices])
        return inputs


def read_model(path: str | os.PathLike[str], classifier: Restore, regressor: Restore) -> Model:
    """Read a model file, or raise `ModelFileError`."""
    name = os.fspath(path)
    path = Path(path).expanduser()
    try:
        file = path.open("rb")
    except OSError as error:
        raise ModelFileError(f"cannot read the model {name}: {error.strerror or error}") from None
    try:
        with file:
            if file.read(2) == b"PK":
                check_archive(name, path, MAX_UNPACKED_BYTES)
                file.seek(0)
                with np.load(file, allow_pickle=False) as archive:
                    if _DESCRIPTION in archive:
                        return _from_archive(name, archive, classifier, regressor)
    except TableError as error:
        raise ModelFileError(*error.args) from None
    except Exception as error:  # zipfile, zlib, NumPy and json each have several for damage
        raise ModelFileError(f"the model {name} is damaged: {first_line(error)}") from None
    raise ModelFileError(f"{name} is not a model file of optuna-swarm")


def _from_archive(
    name: str, archive: Mapping[str, NDArray[Any]], classifier: Restore, regressor: Restore
) -> Model:
    description = json.loads(archive[_DESCRIPTION].item())
    if description["format"] > FORMAT:
        raise ModelFileError(
            f"{name} is a model of format {description['format']}, and this version reads "
            f"formats up to {FORMAT}: upgrade optuna-swarm"
        )
    description = upgraded(description)
    schema = Schema.from_json(description["schema"])
    encoder = TableEncoder.from_json(schema, description["preprocessing"])
    arrays = {key.removeprefix(_SVM): archive[key] for key in archive if key.startswith(_SVM)}
    classes = description["classes"]
    predictor = (regressor if classes is None else classifier)(arrays)
    has_its_labels = classes is None or (
        classes == list(map(str, classes))
        and predictor.classes_.tolist() == list(range(len(classes)))
    )
    if predictor.n_features_in_ != len(encoder.input_columns_) or not has_its_labels:
        raise ValueError("its parts do not fit together")
    return Model(encoder, predictor, classes, schema.target)
