"""Running the search of ``tune``, alone or with other processes."""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from optuna.storages import BaseStorage

from optuna_swarm.cli.errors import library_refusals
from optuna_swarm.cli.workers import extra_workers
from optuna_swarm.report import DashboardPanels
from optuna_swarm.svm import SwarmSVC
from optuna_swarm.svm.search import Callback


@dataclass(frozen=True)
class Search:
    """One search, in a form that can be handed to another process."""

    X: NDArray[np.float64]
    y: NDArray[np.int64]
    names: list[str]
    location: str  # of the storage
    settings: dict[str, Any]  # for SwarmSVC
    deadline: float | None  # by time.time(), which all processes share

    def lead(self, storage: BaseStorage, workers: int, progress: Callback) -> SwarmSVC:
        """Search with so many processes, draw the panels, and return the fitted estimator."""
        panels = DashboardPanels()
        if workers > 1:  # The choice waits for the others' last trials.
            with extra_workers(self, workers):
                self.contribute(storage, [progress, panels])
        with self._estimator(storage, [progress, panels]) as estimator:
            estimator.fit(self._frame(), self.y)
        for study in estimator.studies_:
            panels.update(study)
        return estimator

    def contribute(self, storage: BaseStorage, callbacks: Sequence[Callback] = ()) -> None:
        """Run trials until the search is over."""
        with self._estimator(storage, callbacks) as estimator:
            estimator.fit(self._frame(), self.y)

    def _frame(self) -> pd.DataFrame:
        return pd.DataFrame(self.X, columns=self.names)

    @contextmanager
    def _estimator(self, storage: BaseStorage, callbacks: Sequence[Callback]) -> Iterator[SwarmSVC]:
        with library_refusals(), warnings.catch_warnings():
            # The summary says this, with the flag's name in place of the parameter's.
            warnings.filterwarnings("ignore", "Tuning on a stratified subsample")
            yield SwarmSVC(
                standardize=False,
                storage=storage,
                timeout=self.deadline and max(0.0, self.deadline - time.time()),
                callbacks=callbacks,
                **self.settings,
            )
