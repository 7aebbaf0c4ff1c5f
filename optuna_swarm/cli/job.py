"""The search of ``tune``, in a form that can be handed to another process."""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import pandas as pd
from numpy.typing import NDArray
from optuna.storages import BaseStorage

from optuna_swarm.cli.errors import UserError, flag, worded
from optuna_swarm.svm import SwarmSVC
from optuna_swarm.svm.errors import OptionError, SmallClassWarning, SubsampleWarning
from optuna_swarm.svm.tuning.runner import Callback
from optuna_swarm.tabular.messages import Option


@dataclass(frozen=True)
class Job:
    """The training rows, and how to search on them."""

    X: NDArray[Any]
    y: NDArray[Any]
    names: list[str]
    location: str  # of the storage
    settings: dict[str, Any]  # for the estimator
    deadline: float | None  # by time.time(), which all processes share

    def fit(self, storage: BaseStorage, callbacks: Sequence[Callback] = ()) -> SwarmSVC:
        """Run the trials that are missing, and return the fitted estimator."""
        with calling_library():
            estimator = self._estimator(storage, callbacks)
            return estimator.fit(pd.DataFrame(self.X, columns=self.names), self.y)

    def contribute(self, storage: BaseStorage, callbacks: Sequence[Callback] = ()) -> None:
        """Run trials until the search is over, and fit no model."""
        with calling_library():
            estimator = self._estimator(storage, callbacks)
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


@contextmanager
def calling_library() -> Iterator[None]:
    """Turn the library's refusals into one line, and mute what the commands say themselves."""
    with warnings.catch_warnings():
        for kind in (SmallClassWarning, SubsampleWarning):
            warnings.simplefilter("ignore", kind)
        try:
            yield
        except OptionError as error:
            refused = flag(Option(error.option, error.value))
            remedy = " --widths shared takes any number." * (error.option == "widths")
            raise UserError(f"{refused} {error.reason}{remedy}") from None
        except ValueError as error:
            raise UserError(worded(error)) from None
