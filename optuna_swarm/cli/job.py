"""The search of ``tune``, in a form that can be handed to another process."""

from __future__ import annotations

import time
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from optuna.storages import BaseStorage

from optuna_swarm.cli.errors import UserError, flag, worded
from optuna_swarm.data.errors import (
    NearCopyWarning,
    OptionError,
    SmallClassWarning,
    SubsampleWarning,
)
from optuna_swarm.data.ranges import already_checked
from optuna_swarm.svm import SwarmSVC, SwarmSVR
from optuna_swarm.svm.tuning.base import TunedEstimator
from optuna_swarm.svm.tuning.inputs import Encoded
from optuna_swarm.svm.tuning.runner import Callback
from optuna_swarm.tabular import TableEncoder
from optuna_swarm.tabular.messages import Option
from optuna_swarm.tabular.training.problem import EncodedRows, Problem
from optuna_swarm.tabular.training.targets import REGRESS

_PROBABILITY_SCORES = ("neg_log_loss", "neg_brier_score", "d2_log_loss", "d2_brier", "roc_auc_ov")


@dataclass(frozen=True)
class Job:
    """The training rows, and how to search on them."""

    task: str
    rows: EncodedRows
    encoder: TableEncoder
    location: str  # of the storage
    settings: dict[str, Any]  # for the estimator
    deadline: float | None  # by time.time(), which all processes share

    @classmethod
    def of(
        cls, problem: Problem, location: str, settings: dict[str, Any], seconds: float | None
    ) -> Job:
        deadline = None if seconds is None else time.time() + seconds
        task, rows = problem.data.target.task, problem.train
        if problem.data.roles.group and rows.groups is None:  # No near copies are guessed then.
            rows = rows._replace(groups=np.arange(len(rows.y)))
        return cls(
            task,
            rows,
            TableEncoder.of(problem.data.schema, problem.encoding),
            location,
            settings,
            deadline,
        )

    def fit(
        self, storage: BaseStorage | None, callbacks: Sequence[Callback] = ()
    ) -> TunedEstimator:
        """Run the trials that are missing, and return the fitted estimator."""
        with calling_library():
            return self._estimator(storage, callbacks).fit(**_arguments(self.rows, self.encoder))

    def contribute(self, storage: BaseStorage, callbacks: Sequence[Callback] = ()) -> None:
        """Run trials until the search is over, and fit no model."""
        with calling_library():
            self._estimator(storage, callbacks).search(**_arguments(self.rows, self.encoder))

    def _estimator(
        self, storage: BaseStorage | None, callbacks: Sequence[Callback]
    ) -> TunedEstimator:
        timeout = self.deadline and max(0.0, self.deadline - time.time())
        given = {"storage": storage, "timeout": timeout, "callbacks": callbacks, **self.settings}
        if self.task == REGRESS:
            return SwarmSVR(standardize=False, **given)
        probability = self.settings["scoring"].startswith(_PROBABILITY_SCORES)
        return SwarmSVC(standardize=False, probability=probability, **given)


def refit(estimator: TunedEstimator, problem: Problem) -> None:
    """Fit a job's estimator on all rows of the data, with the parameters that it found."""
    encoding, rows = problem.everything()
    with calling_library():
        estimator.refit(**_arguments(rows, TableEncoder.of(problem.data.schema, encoding)))


def _arguments(rows: EncodedRows, encoder: TableEncoder) -> dict[str, Any]:
    return rows._asdict() | {"X": Encoded(encoder, rows.X)}


@contextmanager
def calling_library() -> Iterator[None]:
    """Turn the library's refusals into one line, and mute what the commands say themselves."""
    with warnings.catch_warnings(), already_checked():
        for kind in (NearCopyWarning, SmallClassWarning, SubsampleWarning):
            warnings.simplefilter("ignore", kind)
        try:
            yield
        except OptionError as error:
            refused = "DATA" if error.option == "X" else flag(Option(error.option, error.value))
            remedy = " --widths shared takes any number." * (error.option == "widths")
            raise UserError(f"{refused} {error.reason}{remedy}") from None
        except ValueError as error:
            raise UserError(worded(error)) from None
