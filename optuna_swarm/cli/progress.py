"""Showing how far the search of ``tune`` has come, over all its studies and workers."""

from __future__ import annotations

import sys
import time
from typing import Any

import optuna
from optuna import Study
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial
from tqdm import tqdm

from optuna_swarm.cli.errors import say
from optuna_swarm.report.figures.style import value_name
from optuna_swarm.svm.tuning.runner import complete_trials
from optuna_swarm.tabular.messages import count

_BAR_SECONDS = 0.25
_LINE_SECONDS = 10.0


class Progress:
    """An Optuna callback: a bar on a terminal, and elsewhere a line now and then.

    Each stage of the search is a study with an objective of its own, so the values of two stages
    cannot be compared. They are shown only if ``verbose``, and none is called the best.
    """

    def __init__(
        self, storage: BaseStorage, name: str, total: int | None, *, verbose: bool = False
    ) -> None:
        self._studies = {
            stored: optuna.load_study(study_name=stored, storage=storage)
            for stored in optuna.get_all_study_names(storage)
            if f"{stored}:".startswith(f"{name}:")
        }
        self._total = total
        self._verbose = verbose
        self._bar: tqdm[Any] | None = None
        self._due = 0.0

    def finished_trials(self) -> int:
        return sum(len(complete_trials(study)) for study in self._studies.values())

    def __call__(self, study: Study, trial: FrozenTrial) -> None:
        is_new = study.study_name not in self._studies
        self._studies[study.study_name] = study
        if not (is_new or time.monotonic() >= self._due) or not complete_trials(study):
            return
        done = self.finished_trials()
        status = self._status(study)
        if sys.stderr.isatty():
            if self._bar is None:
                self._bar = tqdm(total=self._total, initial=done, unit=" trials", leave=False)
            self._bar.n = done
            self._bar.set_postfix_str(status)
            self._due = time.monotonic() + _BAR_SECONDS
        else:
            say(f"Trial {done}{f' of {self._total}' if self._total else ''}: {status}")
            self._due = time.monotonic() + _LINE_SECONDS

    def _status(self, study: Study) -> str:
        stage = list(self._studies).index(study.study_name) + 1
        status = f"stage {stage} tunes {count(len(study.best_params), 'parameter')}"
        if self._verbose:
            status += f", and has reached {study.best_value:.5g} ({value_name(study)})"
        return status

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
