"""Formats that hold a matrix and labels: LIBSVM, npz and scikit-learn's bundled sets."""

from __future__ import annotations

import io
import zipfile
import zlib
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from optuna_swarm.tabular.frames import check_size, column_names, find_column, from_matrix
from optuna_swarm.tabular.messages import FileError, first_line, listing
from optuna_swarm.tabular.read.files import Lines, check_archive

BUNDLED = ("breast_cancer", "digits", "iris", "wine")


def read_libsvm(name: str, lines: Lines) -> pd.DataFrame:
    """Read lines of a label, if any, and ``index:value`` pairs."""
    from sklearn.datasets import load_svmlight_file

    labels = {}
    stream = io.BytesIO()
    for number, line in lines.numbered():
        # scikit-learn would turn labels into floats, and insists on having them.
        if fields := line.partition("#")[0].split():
            labels[number] = "" if ":" in fields[0] else fields.pop(0)
            if "," in labels[number]:
                raise FileError(
                    f"{name}, line {number} has several labels ({labels[number]}), and a model "
                    "gives each row one: make a file for each label"
                )
            stream.write(" ".join(["0", *fields, "\n"]).encode())
    stream.seek(0)
    try:
        X, _ = load_svmlight_file(stream, zero_based=True)
    except (ValueError, OverflowError) as error:
        raise FileError(f"{name} is not valid LIBSVM data: {first_line(error)}") from None
    first = 0 if 0 in X.indices else 1
    check_size(name, X.shape[0], X.shape[1] - first)
    y = np.array(list(labels.values()), dtype=object) if any(labels.values()) else None
    frame = _with_labels(from_matrix(name, X[:, first:].toarray(), first=first), y)
    frame.index = pd.Index(list(labels))
    frame.attrs |= {"sparse": True, "unit": "line"}
    return frame


def read_npz(name: str, path: Path) -> pd.DataFrame:
    """Read the arrays ``X``, ``y`` and ``feature_names``."""
    check_archive(name, path)
    try:
        with np.load(path, allow_pickle=False) as archive:
            present = archive.files
            keys = [find_column(key, present) for key in ("X", "y", "feature_names")]
            X, y, names = (None if key is None else archive[key] for key in keys)
    except (ValueError, EOFError, zipfile.BadZipFile, zlib.error) as error:
        raise FileError(
            f"{name} must hold plain arrays of numbers or text: {first_line(error)}"
        ) from None
    if X is None:
        raise FileError(f"{name} needs arrays X and y, but has {listing(present)}")
    if X.ndim != 2 or X.dtype.kind not in "biufUS":
        raise FileError(f"{name}: X must be a matrix, not {X.dtype} of shape {X.shape}")
    for key, array, size in (("y", y, X.shape[0]), ("feature_names", names, X.shape[1])):
        if array is not None and array.shape not in ((size,), (size, 1)):
            raise FileError(f"{name}: X has shape {X.shape}, but {key} has shape {array.shape}")
    check_size(name, *X.shape)
    return _with_labels(from_matrix(name, X, None if names is None else names.ravel().tolist()), y)


def read_bundled(name: str) -> pd.DataFrame:
    """Read one of the small sets that come with scikit-learn."""
    from sklearn import datasets

    bunch = getattr(datasets, f"load_{name}")()
    labels = np.asarray(bunch.target_names)[bunch.target]
    return _with_labels(from_matrix(name, bunch.data, bunch.feature_names), labels)


def _with_labels(frame: pd.DataFrame, y: NDArray[Any] | None) -> pd.DataFrame:
    """Number the rows from 1, and add the labels as a last column."""
    frame.index = pd.RangeIndex(1, len(frame) + 1)
    if y is not None:
        target = column_names([*frame.columns, "label"])[-1]
        frame[target] = y.ravel().astype(object) if y.dtype.kind == "S" else y.ravel()
        frame.attrs["target"] = target
    return frame
