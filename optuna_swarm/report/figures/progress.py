"""Pictures of a search over time: the swarm's values, and its diversity."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from statistics import fmean
from typing import NamedTuple

from optuna import Study

from optuna_swarm.labels import format_number
from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.style import go
from optuna_swarm.report.trials import improvements, sign_of, value_of
from optuna_swarm.samplers import Step, search_trace
from optuna_swarm.samplers.records import read_note

# At most this many local searches are shaded.
_MOST_SEARCHES = 50
# Where there are no iterations, the best and the mean are of this many trials.
_WINDOW = 10
# Fewer iterations would be a few dots, from which nothing can be read.
_FEWEST_ITERATIONS = 5
# A line of more points is drawn without markers.
_MOST_MARKERS = 50


class _Groups(NamedTuple):
    """The groups of trials whose best and mean are drawn: iterations, or moving windows."""

    title: str
    x_name: str
    members: Mapping[int, Sequence[int]]
    """For each x, the positions of its trials among all that have a value."""


def plot_iterations(study: Study, *, max_points: int = 2000) -> go.Figure:
    """Plot the best and the mean value of each swarm iteration, as Blondin and Saad do.

    A mean near the best shows a swarm that exploits one region; a mean far from it, one that
    explores. A third line is the best of all trials so far, local searches included; on a log
    axis it is hidden until its name is clicked.

    The default sampler has no iterations, and where local searches take most trials there are few.
    The best and the mean are then those of the last ten trials with a value, at each trial.

    Parameters
    ----------
    study : optuna.Study
        Any single-objective study. For another package's sampler, the figure says so.
    max_points : int, default=2000
        The most iterations to draw. More are thinned evenly.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> plot_iterations(study).show()  # doctest: +SKIP
    """
    sign = sign_of(study)
    style.check_max_points(max_points)
    steps = [step for step in search_trace(study) if not math.isnan(value_of(step.trial))]
    losses = [sign * value_of(step.trial) for step in steps]
    title, x_name, groups = _group(steps)
    if not groups:
        return style.empty_figure(title, "No swarm has enough values yet.")

    x = style.thinned(sorted(groups), max_points)
    means = [sign * fmean(losses[i] for i in groups[key]) for key in x]
    bests = [sign * min(losses[i] for i in groups[key]) for key in x]
    least_so_far = list(accumulate(losses, min))
    ends = [max(groups[key]) for key in x]
    ends[-1] = len(losses) - 1  # The last point includes the trials after the last iteration.
    overall_bests = [sign * least_so_far[end] for end in ends]

    x_axis = style.titled(x_name)
    if x[-1] < 10:
        x_axis["dtick"] = 1
    y_axis = style.value_axis(study, [*means, *bests, *overall_bests])
    figure = style.new_figure(title, x_axis, y_axis)
    mode = "lines+markers" if len(x) <= _MOST_MARKERS else "lines"
    style.add_trace(figure, "mean", x, means, mode, line_color=style.SKY)
    style.add_trace(figure, "best", x, bests, mode, line_color=style.BLUE)
    dotted = {"color": style.RED, "dash": "dot"}
    style.add_trace(figure, "best of all trials", x, overall_bests, mode, line=dotted)
    if y_axis["type"] == "log":  # A converged descent would flatten the swarm's lines.
        figure.data[-1].visible = "legendonly"
    return figure.update_layout(hovermode="x unified")


def _group(steps: Sequence[Step]) -> _Groups:
    """Group trials by the swarm's iterations or, if there are too few, by a moving window."""
    iterations = defaultdict(list)
    for position, step in enumerate(steps):
        if step.iteration is not None:
            iterations[step.iteration].append(position)
    phases = {step.phase for step in steps}
    is_default_sampler = "model" in phases or any(read_note(step.trial).source for step in steps)
    is_mostly_local = "line" in phases and len(iterations) < _FEWEST_ITERATIONS
    if not (is_default_sampler or is_mostly_local):
        return _Groups("Best and mean per iteration", "iteration", iterations)
    windows = {}
    if len(steps) >= _WINDOW:
        for position, step in enumerate(steps):
            windows[step.trial.number] = range(max(position + 1 - _WINDOW, 0), position + 1)
    return _Groups(f"Best and mean of the last {_WINDOW} trials", "trial", windows)


def plot_diversity(study: Study, *, max_points: int = 2000) -> go.Figure:
    """Plot the local diversity index against trials, with the local searches shaded.

    The index (Li and Tan's Eq. 17) is the mean distance from the best particle to its two nearest
    neighbours, as a share of the box's diagonal. The default sampler has no swarm that moves, so it
    measures the index among its latest trials, whenever its model places one.

    Parameters
    ----------
    study : optuna.Study
        Any single-objective study. Only ``CLPSOBFGSSampler`` records the index; for other samplers
        the figure says so.
    max_points : int, default=2000
        The most values of the index to draw. More are thinned evenly.

    Returns
    -------
    plotly.graph_objects.Figure

    Examples
    --------
    >>> plot_diversity(study).show()  # doctest: +SKIP
    """
    title = "Diversity and local searches"
    sign = sign_of(study)
    style.check_max_points(max_points)
    steps = search_trace(study)
    measured = style.thinned([step for step in steps if step.diversity is not None], max_points)
    searches = defaultdict(list)
    for step in steps:
        if step.search is not None:
            searches[step.search].append(step.trial)
    if not measured:
        return style.empty_figure(title, "No trial has recorded the index.")

    top = 1.1 * max(step.diversity or 0 for step in measured) or 1
    y_axis = style.titled("local diversity index") | {"range": [0, top]}
    figure = style.new_figure(title, style.titled("trial"), y_axis)
    for index, (start, trials) in enumerate(style.thinned(list(searches.items()), _MOST_SEARCHES)):
        text = f"from #{start}: {len(trials)} trials"
        if better := improvements(trials, sign):
            text += f", reached {format_number(value_of(better[-1]))}"
        span = [trials[0].number - 0.5, trials[-1].number + 0.5]
        style.add_band(figure, "local search", span, 0, top, style.RED, hoverinfo="text")
        # A white outline sets neighbouring searches apart.
        figure.data[-1].update(
            mode="lines",
            line_color="white",
            legendgroup="searches",
            text=text,
            showlegend=index == 0,
        )
    x = [step.trial.number for step in measured]
    y = [step.diversity for step in measured]
    line = {"color": style.BLUE, "width": 1, "shape": "hv"}
    style.add_trace(figure, "diversity", x, y, "lines+markers", line=line, marker_size=4)
    return figure
