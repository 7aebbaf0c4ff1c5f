"""Gives a model file its kernel machine."""

from __future__ import annotations

import os

from optuna_swarm.model_file.model import Model, read_model
from optuna_swarm.svm.models.classifier import KernelSVC
from optuna_swarm.svm.models.regressor import KernelSVR


def load_model(path: str | os.PathLike[str]) -> Model:
    """Read a file that ``optuna-swarm tune --model`` or an estimator's ``save`` wrote.

    Raises
    ------
    ModelFileError
        If the file is no model, is damaged, or comes from a newer release.

    Examples
    --------
    >>> load_model("flowers.model").predict(pd.read_csv("new.csv"))  # doctest: +SKIP
    array(['setosa', 'virginica'], dtype=object)
    """
    return read_model(path, KernelSVC.from_arrays, KernelSVR.from_arrays)
