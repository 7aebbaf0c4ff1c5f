"""Running the search of ``tune``, alone or with other processes."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray
from optuna.storages import BaseStorage

from optuna_swarm.cli.library import calling_library
from optuna_swarm.cli.workers import extra_workers
from optuna_swarm.report import DashboardPanels
from optuna_swarm.svm import SwarmSVC
from optuna_swarm.svm.tuning.runner import Callback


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
        estimator = self._estimator(storage, [progress, panels])
        with calling_library():
            estimator.fit(pd.DataFrame(self.X, columns=self.names), self.y)
        for study in estimator.studies_:
            panels.update(study)
        return estimator

    def contribute(self, storage: BaseStorage, callbacks: Sequence[Callback] = ()) -> None:
        """Run trials until the search is over, and fit no model."""
        estimator = self._estimator(storage, callbacks)
        with calling_library():
            estimator.search(pd.DataFrame(self.X, columns=self.names), self.y)

    def _estimator(self, storage: BaseStorage, callbacks: Sequence[Callback]) -> SwarmSVC:
        timeout = self.deadline and max(0.0, self.deadline - time.time())
        return SwarmSVC(
            standardize=False,
            storage=storage,
            timeout=timeout,
            callbacks=callbacks,
            **self.settings,
        )
