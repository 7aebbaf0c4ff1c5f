"""Data and published figures for the SVM benchmarks."""

from __future__ import annotations

import csv
from pathlib import Path

import numpy as np

from benchmarks.common import load

PUBLISHED = Path(__file__).parent / "published"


def published(name: str) -> list[dict[str, str]]:
    """Return the rows of a published table."""
    with (PUBLISHED / f"{name}.csv").open(newline="") as file:
        return list(csv.DictReader(file))


def to_unit_range(X: np.ndarray, reference: np.ndarray | None = None) -> np.ndarray:
    """Scale so that each column of the reference, by default X itself, spans [-1, 1]."""
    reference = X if reference is None else reference
    span = np.ptp(reference, axis=0)
    return 2 * (X - reference.min(axis=0)) / np.where(span > 0, span, 1) - 1


def partition(name: str, index: int = 0) -> list[np.ndarray]:
    """Return a stored partition's training and test inputs, then their labels."""
    data = load(name)
    train, test = (np.atleast_2d(data[part])[index] for part in ("train", "test"))
    return [data["X"][train], data["X"][test], data["y"][train], data["y"][test]]


def case_study(name: str) -> list[np.ndarray]:
    """Return a split of Li and Tan's Tables 3-6, scaled over all rows as they did."""
    X, X_test, y, y_test = partition(f"case_study/{name}")
    both = np.vstack([X, X_test])
    return [to_unit_range(X, both), to_unit_range(X_test, both), y, y_test]


def mean_and_sd(values: list[float] | np.ndarray) -> str:
    """Format a sample."""
    return f"{np.mean(values):.2f} ± {np.std(values, ddof=len(values) > 1):.2f}"
