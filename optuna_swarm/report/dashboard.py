"""The callback that keeps this package's figures in optuna-dashboard."""

from __future__ import annotations

import math
import threading
import time
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from itertools import count
from typing import Any

from optuna import Study
from optuna.trial import FrozenTrial

from optuna_swarm.report.figures.effects import plot_effects
from optuna_swarm.report.figures.front import plot_front, plot_hypervolume
from optuna_swarm.report.figures.progress import plot_diversity, plot_iterations
from optuna_swarm.report.figures.rankings import RELEVANCE_TITLE, plot_importances, plot_relevances
from optuna_swarm.report.figures.residuals import plot_residuals
from optuna_swarm.report.figures.result import result_pages
from optuna_swarm.report.figures.search import plot_search
from optuna_swarm.report.figures.style import empty_figure, go, stamp
from optuna_swarm.report.snapshot import Snapshot
from optuna_swarm.report.storage import PanelStorage, fits_one_attribute
from optuna_swarm.report.trials import holds_result, is_stage, svm_mark

# The dashboard fetches every panel again on each poll, so a panel has at most this many points.
_MOST_POINTS = 400
# A panel that is too large to store is thinned further, but not below this.
_FEWEST_POINTS = 25
# Refreshing may take at most this share of a run's time.
_TIME_SHARE = 0.05
# The dashboard draws panels in the order of a set of their ids, which changes at each start.
# Only the empty string has the same hash in every process, 0, which puts it first.
_FIRST_PANEL = ""


class DashboardPanels:
    """An Optuna callback that shows the search as panels on optuna-dashboard's History page.

    The panels are those of :func:`plot_result`, :func:`plot_search`, :func:`plot_iterations`,
    :func:`plot_diversity`, :func:`plot_residuals`, :func:`plot_relevances`,
    :func:`plot_importances` and :func:`plot_effects`; one with nothing to show is left out. With
    several objectives, :func:`plot_front` and :func:`plot_hypervolume` take the search's place.
    Each panel names the last trial that it knows of, and a long result is split into several. Any
    number of workers may write the same study's panels.

    The study's note and user attributes are not touched. If a refresh fails, it gives a warning
    and the study goes on.

    Parameters
    ----------
    params : list of str, optional
        The one or two parameters of the search panel, as in :func:`plot_search`.
    interval : float, default=5.0
        The least number of seconds between refreshes, and before the first. The wait grows where
        refreshing would take more than 5% of the time.

    Notes
    -----
    The first panel is the result, and the dashboard shuffles the others each time that it starts. A
    panel holds at most 400 trials, evenly thinned, since the dashboard fetches it on every poll.
    Panels are system attributes of the study.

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
        """Refresh the panels if that is due, and no other thread is refreshing them."""
        if time.monotonic() >= self._due and self._lock.acquire(blocking=False):
            try:
                self._refresh(study)
            finally:
                self._lock.release()

    def update(self, study: Study) -> None:
        """Refresh the panels now. Call it after ``optimize``, or on any stored study.

        Parameters
        ----------
        study : optuna.Study
            The study whose panels are stored. It may have any sampler.
        """
        with self._lock:
            shown = self._refresh(study)
            # A worker that finished a trial meanwhile may have stored newer panels, which these
            # have just replaced.
            with _failure_as_warning("result"):
                trials = study.get_trials(deepcopy=False)
                if shown is not None and shown < sum(t.state.is_finished() for t in trials):
                    self._refresh(study)

    def __reduce__(self) -> tuple[Any, ...]:
        """Copy and pickle the settings only, for scikit-learn's ``clone`` and worker processes."""
        return partial(type(self), interval=self._interval), (self._params,)

    def _refresh(self, study: Study) -> int | None:
        """Store all panels. Return how many finished trials they show, or None if none was read."""
        start = time.monotonic()
        n_finished = None
        with _failure_as_warning("result"):  # If the study cannot be read, no panel can be drawn.
            snapshot = Snapshot(study)
            storage = PanelStorage(study)
            n_finished = len(snapshot.finished)
            last_trial = max(snapshot.finished, default=None)
            with _failure_as_warning("result"):
                _save_result(storage, result_pages(snapshot), last_trial)
            for name, plot in self._plots(snapshot).items():
                with _failure_as_warning(name):
                    _save(storage, _panel_id(name), plot(), last_trial)
        end = time.monotonic()
        self._due = end + max(self._interval, (end - start) / _TIME_SHARE)
        return n_finished

    def _plots(self, snapshot: Snapshot) -> dict[str, Callable[[], go.Figure]]:
        """Return a function that draws each of a study's panels but the result, by its name."""
        study = snapshot.study
        plots: dict[str, Callable[[], go.Figure]]
        if len(study.directions) > 1:
            plots = {
                "front": partial(_small_enough, plot_front, snapshot),
                "hypervolume": partial(plot_hypervolume, study),
            }
        else:
            plots = {
                "search": partial(_small_enough, plot_search, snapshot, self._params),
                "iterations": partial(_small_enough, plot_iterations, study),
                "diversity": partial(_small_enough, plot_diversity, study),
                "residuals": partial(_small_enough, plot_residuals, snapshot),
                "relevances": partial(_relevances, snapshot),
            }
        # An SVM's widths are ranked by column instead, as relevances.
        if not is_stage(study) and "features" not in svm_mark(study):
            plots["importances"] = partial(plot_importances, snapshot)
            plots["effects"] = partial(plot_effects, snapshot)
        return plots


def save_panel(study: Study, name: str, plot: Callable[[Study], go.Figure]) -> None:
    """Draw a panel and store it, unless it has nothing to show. A failure is only a warning."""
    with _failure_as_warning(name):
        _save(PanelStorage(study), _panel_id(name), plot(study), last_trial=None)


@contextmanager
def _failure_as_warning(name: str) -> Iterator[None]:
    try:
        yield
    except Exception as error:  # A picture is never worth a study.
        message = f"The dashboard's {name} panel was not refreshed: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=5)


def _panel_id(name: str) -> str:
    return f"optuna-swarm-{name}"


def _save(storage: PanelStorage, panel: str, figure: go.Figure, last_trial: int | None) -> None:
    """Store a figure with data. An empty one only replaces a panel, since none can be removed."""
    if figure.data or storage.has(panel):
        if last_trial is not None:
            stamp(figure, last_trial)
        storage.write(panel, figure)


def _save_result(storage: PanelStorage, pages: list[go.Figure], last_trial: int | None) -> None:
    """Store the pages of the result, and empty those that an earlier, longer result left."""
    for number in count(1):
        panel = _FIRST_PANEL if number == 1 else _panel_id(f"result-{number}")
        if number <= len(pages):
            _save(storage, panel, pages[number - 1], last_trial)
        elif storage.has(panel):
            unused = empty_figure("Result", "It no longer needs this part.")
            _save(storage, panel, unused, last_trial)
        else:
            break
    # A study from an earlier release has its result under this id, where it would now be stale.
    moved = empty_figure("Result", "It is in the first panel.")
    _save(storage, _panel_id("result"), moved, last_trial=None)


def _small_enough(plot: Callable[..., go.Figure], *arguments: Any) -> go.Figure:
    """Draw a figure with as many points as can be stored in one step."""
    max_points = _MOST_POINTS
    figure = plot(*arguments, max_points=max_points)
    while max_points > _FEWEST_POINTS and not fits_one_attribute(figure):
        max_points //= 2
        figure = plot(*arguments, max_points=max_points)
    return figure


def _relevances(snapshot: Snapshot) -> go.Figure:
    """Draw the relevances. Of an estimator's studies, only that of the result has them."""
    if is_stage(snapshot.study) and not holds_result(snapshot.study):
        return empty_figure(RELEVANCE_TITLE, "The ranking is in the study of the result.")
    return plot_relevances(snapshot)
