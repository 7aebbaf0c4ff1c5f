"""The callback that keeps this package's figures in optuna-dashboard."""

from __future__ import annotations

import math
import threading
import time
import warnings
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from optuna import Study
from optuna.trial import FrozenTrial

from optuna_swarm.report.figures.effects import plot_effects
from optuna_swarm.report.figures.front import plot_front, plot_hypervolume
from optuna_swarm.report.figures.progress import plot_diversity, plot_iterations
from optuna_swarm.report.figures.rankings import RELEVANCE, plot_importances, plot_relevances
from optuna_swarm.report.figures.residuals import plot_residuals
from optuna_swarm.report.figures.result import plot_result
from optuna_swarm.report.figures.search import plot_search
from optuna_swarm.report.figures.style import empty_figure, go
from optuna_swarm.report.trials import attr, holds_result
from optuna_swarm.samplers.internals import identity

MAX_POINTS = 400  # The dashboard fetches every panel again on each poll.
TIME_SHARE = 0.05  # The most of a run's time that refreshing may take.
# The dashboard draws panels in the order of a set of their ids, which changes at each start.
# Only the empty string has the same hash in every process, 0, which puts it first. The
# dashboard's public function refuses that id.
_FIRST = ""
_KEY = "dashboard:plot_data:"


class DashboardPanels:
    """An Optuna callback that shows the search as panels on optuna-dashboard's History page.

    The panels are those of `plot_result`, `plot_search`, `plot_iterations`, `plot_diversity`,
    `plot_residuals`, `plot_relevances`, `plot_importances` and `plot_effects`; one with nothing to
    show is left out. With several objectives, `plot_front` and `plot_hypervolume` take the
    search's place.
    The study's note and user attributes are not touched. If a refresh fails, it gives a warning
    and the study goes on.

    Parameters
    ----------
    params : list of str, optional
        The one or two parameters of the search panel, as in `plot_search`.
    interval : float
        The least number of seconds between refreshes, and before the first. The wait grows where
        refreshing would take more than 5% of the time.

    Examples
    --------
    >>> panels = DashboardPanels()
    >>> study.optimize(objective, n_trials=200, callbacks=[panels])  # doctest: +SKIP
    >>> panels.update(study)  # doctest: +SKIP
    """

    def __init__(self, params: Sequence[str] | None = None, *, interval: float = 5.0) -> None:
        if not 0 <= interval < math.inf:
            raise ValueError(f"interval must be a number of seconds, 0 or more, not {interval}.")
        if params is not None and (isinstance(params, str) or len(params) not in (1, 2)):
            raise ValueError(f"params must be a list of one or two names, not {params!r}.")
        self._params = params
        self._interval = interval
        self._due = time.monotonic() + interval
        self._lock = threading.Lock()

    def __call__(self, study: Study, trial: FrozenTrial) -> None:
        """Refresh the panels if that is due, and no other thread is at it."""
        if time.monotonic() >= self._due and self._lock.acquire(blocking=False):
            try:
                self._refresh(study)
            finally:
                self._lock.release()

    def update(self, study: Study) -> None:
        """Refresh the panels now. Call it after ``optimize``, or on any stored study."""
        with self._lock:
            self._refresh(study)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy and pickle the settings only, for scikit-learn's ``clone`` and worker processes."""
        return partial(type(self), interval=self._interval), (self._params,)

    def _refresh(self, study: Study) -> None:
        start = time.monotonic()
        panels: dict[str, Callable[[Study], go.Figure]] = {
            "search": partial(plot_search, params=self._params, max_points=MAX_POINTS),
            "iterations": partial(plot_iterations, max_points=MAX_POINTS),
            "diversity": partial(plot_diversity, max_points=MAX_POINTS),
            "residuals": partial(plot_residuals, max_points=MAX_POINTS),
            "relevances": _relevances,
        }
        if len(study.directions) > 1:
            panels = {
                "front": partial(plot_front, max_points=MAX_POINTS),
                "hypervolume": plot_hypervolume,
            }
        if "stage" not in study.user_attrs and "features" not in attr(study, "swarm_svm"):
            # An SVM's widths are ranked by column instead.
            panels |= {"importances": plot_importances, "effects": plot_effects}
        for name, plot in ({"result": plot_result} | panels).items():
            save_panel(study, name, plot)
        end = time.monotonic()
        self._due = end + max(self._interval, (end - start) / TIME_SHARE)


def save_panel(study: Study, name: str, plot: Callable[[Study], go.Figure]) -> None:
    """Draw a panel and store it, unless it has nothing to show. A failure is only a warning."""
    try:
        import optuna_dashboard  # Slow to import, and not needed for figures alone.

        figure, (storage, study_id) = plot(study), identity(study)
        panel = f"optuna-swarm-{name}"
        # An earlier panel can only be replaced, not removed.
        is_stored = f"{_KEY}{panel}:0" in storage.get_study_system_attrs(study_id)
        if name == "result" and figure.data:
            save = optuna_dashboard._custom_plot_data.save_graph_object_json
            save(storage, study_id, f"{_KEY}{_FIRST}:", figure.to_json())
            figure = empty_figure("Result", "It is in the first panel.")
        if figure.data or is_stored:
            optuna_dashboard.save_plotly_graph_object(study, figure, graph_object_id=panel)
    except Exception as error:  # A picture is never worth a study.
        message = f"The dashboard's {name} panel was not refreshed: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=4)


def _relevances(study: Study) -> go.Figure:
    """Of an estimator's studies, only that of the result ranks the features."""
    if "stage" in study.user_attrs and not holds_result(study):
        return empty_figure(RELEVANCE, "The ranking is in the study of the result.")
    return plot_relevances(study)
