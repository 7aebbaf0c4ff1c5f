"""Stores reported arrays, as their bytes in base64: residuals, and the gradients of constraints.

The format is described in docs/reference/formats.md.
"""

from __future__ import annotations

import base64
import json
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from optuna import Study, Trial
from optuna.trial import FrozenTrial

from optuna_swarm.algorithms.base import Array
from optuna_swarm.samplers import records

CONSTRAINT_GRADIENTS_KEY = "optuna_swarm:constraint_gradients"
RESIDUALS_KEY = "optuna_swarm:residuals"

# MySQL stores at most 65,535 bytes in an attribute.
_CHARACTERS_PER_PART = 64_000

Slopes = dict[str, float]


class Residuals(NamedTuple):
    values: Array
    columns: dict[str, Array]
    """The reported columns of the Jacobian, by parameter."""
    left_out: Sequence[int] = ()
    """The places of the missing measurements among those that were reported."""
    is_absolute: bool = False
    """Whether each residual has been divided by its measurement's true deviation."""


def write_constraint_gradients(
    study: Study, trial: Trial | FrozenTrial, gradients: Mapping[str, Slopes]
) -> None:
    names = sorted({name for slopes in gradients.values() for name in slopes})
    rows = [[slopes.get(name, np.nan) for name in names] for slopes in gradients.values()]
    labels = {"constraints": list(gradients), "parameters": names}
    _write_table(study, trial, CONSTRAINT_GRADIENTS_KEY, labels, np.array(rows))


def read_constraint_gradients(trial: FrozenTrial) -> dict[str, Slopes]:
    if not _has(trial, CONSTRAINT_GRADIENTS_KEY):
        return {}
    labels, numbers = _read_table(trial, CONSTRAINT_GRADIENTS_KEY)
    names, keys = labels["parameters"], labels["constraints"]
    rows = numbers.reshape(len(keys), len(names)).tolist()
    return {key: dict(zip(names, row, strict=True)) for key, row in zip(keys, rows, strict=True)}


def write_residuals(study: Study, trial: Trial | FrozenTrial, residuals: Residuals) -> None:
    rows = np.array([residuals.values, *residuals.columns.values()])
    optional = {"left_out": residuals.left_out, "absolute": residuals.is_absolute}
    labels = {"parameters": list(residuals.columns)} | {k: v for k, v in optional.items() if v}
    _write_table(study, trial, RESIDUALS_KEY, labels, rows)


def has_residuals(trial: FrozenTrial) -> bool:
    return _has(trial, RESIDUALS_KEY)


def read_residuals(trial: FrozenTrial) -> Residuals:
    labels, numbers = _read_table(trial, RESIDUALS_KEY)
    values, *columns = numbers.reshape(1 + len(labels["parameters"]), -1)
    by_name = dict(zip(labels["parameters"], columns, strict=True))
    return Residuals(values, by_name, labels.get("left_out", ()), labels.get("absolute", False))


def _write_table(
    study: Study, trial: Trial | FrozenTrial, key: str, labels: dict[str, Any], rows: Array
) -> None:
    blob = json.dumps(labels).encode() + b"\n" + rows.astype("<f8").tobytes()
    text = base64.b64encode(blob).decode()
    starts = range(0, len(text), _CHARACTERS_PER_PART)
    # Part 0 is written last, so that a reader who finds it finds the others too.
    for part, start in reversed(list(enumerate(starts))):
        record = {"parts": len(starts), "data": text[start : start + _CHARACTERS_PER_PART]}
        records.write(study, trial, f"{key}:{part}", record)


def _read_table(trial: FrozenTrial, key: str) -> tuple[dict[str, Any], Array]:
    blob = base64.b64decode("".join(part["data"] for part in records.read_parts(trial, key)))
    labels, _, numbers = blob.partition(b"\n")
    return json.loads(labels), np.frombuffer(numbers, "<f8").astype(float)


def _has(trial: FrozenTrial, key: str) -> bool:
    return bool(records.read(trial, f"{key}:0"))
