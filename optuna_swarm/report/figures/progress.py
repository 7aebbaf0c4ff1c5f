"""Pictures of a search over time: the swarm's values, and its diversity."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from itertools import accumulate
from statistics import fmean

from optuna import Study

from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.style import go
from optuna_swarm.report.trials import improvements, sign_of, value_of
from optuna_swarm.samplers import Step, search_trace
from optuna_swarm.samplers.records import read_note

MAX_SEARCHES = 50
WINDOW = 10  # trials
LEAST_ITERATIONS = 5  # Fewer are a few dots, from which nothing can be read.


def plot_iterations(study: Study, *, max_points: int = 2000) -> go.Figure:
    """Plot the best and the mean value of each swarm iteration, as Blondin and Saad do.

    A mean near the best shows a swarm that exploits one region; a mean far from it, one that
    explores. A third line is the best of all trials so far, local searches included; on a log
    axis it is hidden until its name is clicked.

    The default sampler has no iterations, and where local searches take most trials there are few.
    The best and the mean are then those of the last ten trials with a value, at each trial.

    Parameters
    ----------
    study : Study
        Any single-objective study. For another package's sampler, the figure says so.
    max_points : int
        The most iterations to draw. More are thinned evenly.

    Examples
    --------
    >>> plot_iterations(study).show()  # doctest: +SKIP
    """
    sign = sign_of(study)
    style.check_max_points(max_points)
    steps = [step for step in search_trace(study) if not math.isnan(value_of(step.trial))]
    losses = [sign * value_of(step.trial) for step in steps]
    title, unit, groups = _groups(steps)
    if not groups:
        return style.empty_figure(title, "No swarm has enough values yet.")

    x = style.thinned(sorted(groups), max_points)
    records = list(accumulate(losses, min))
    ends = [*(max(groups[key]) for key in x[:-1]), -1]  # The last point takes in all trials.
    lines = {
        "mean": ([fmean(losses[i] for i in groups[key]) for key in x], style.SKY),
        "best": ([min(losses[i] for i in groups[key]) for key in x], style.BLUE),
        "best of all trials": ([records[end] for end in ends], style.RED),
    }
    values = [sign * loss for line, _ in lines.values() for loss in line]
    x_axis = style.titled(unit) | ({"dtick": 1} if x[-1] < 10 else {})
    figure = style.new_figure(title, x_axis, style.value_axis(study, values))
    for name, (line, colour) in lines.items():
        mode = "lines+markers" if len(x) <= 50 else "lines"
        look = {"color": colour, "dash": "dot" if colour == style.RED else "solid"}
        style.add_trace(figure, name, x, [sign * loss for loss in line], mode, line=look)
    if figure.layout.yaxis.type == "log":  # A converged descent would flatten the swarm's lines.
        figure.data[-1].visible = "legendonly"
    return figure.update_layout(hovermode="x unified")


def _groups(steps: Sequence[Step]) -> tuple[str, str, Mapping[int, Sequence[int]]]:
    """Return the title, the unit of x and, for each x, the places of its steps."""
    iterations = defaultdict(list)
    for place, step in enumerate(steps):
        if step.iteration is not None:
            iterations[step.iteration].append(place)
    phases = {step.phase for step in steps}
    is_default_sampler = "model" in phases or any(read_note(step.trial).source for step in steps)
    if is_default_sampler or ("line" in phases and len(iterations) < LEAST_ITERATIONS):
        ends = range(len(steps) if len(steps) >= WINDOW else 0)
        windows = {steps[i].trial.number: range(max(i + 1 - WINDOW, 0), i + 1) for i in ends}
        return f"Best and mean of the last {WINDOW} trials", "trial", windows
    return "Best and mean per iteration", "iteration", iterations


def plot_diversity(study: Study, *, max_points: int = 2000) -> go.Figure:
    """Plot the local diversity index against trials, with the local searches shaded.

    The index (Li and Tan's Eq. 17) is the mean distance from the best particle to its two nearest
    neighbours, as a share of the box's diagonal. The default sampler has no swarm that moves, so it
    measures the index among its latest trials, whenever its model places one.

    Parameters
    ----------
    study : Study
        Any single-objective study. Only ``CLPSOBFGSSampler`` records the index; for other samplers
        the figure says so.
    max_points : int
        The most values of the index to draw. More are thinned evenly.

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
    for index, (start, trials) in enumerate(style.thinned(list(searches.items()), MAX_SEARCHES)):
        span = [trials[0].number - 0.5, trials[-1].number + 0.5]
        best = improvements(trials, sign)
        reached = f", reached {value_of(best[-1]):.6g}" if best else ""
        look = {"mode": "lines", "line_color": "white", "legendgroup": "searches"}
        style.add_band(figure, "local search", span, 0, top, style.RED, hoverinfo="text")
        text = f"from #{start}: {len(trials)} trials{reached}"
        figure.data[-1].update(look, text=text, showlegend=index == 0)
    x, y = zip(*((step.trial.number, step.diversity) for step in measured), strict=True)
    line = {"color": style.BLUE, "width": 1, "shape": "hv"}
    style.add_trace(figure, "diversity", x, y, "lines+markers", line=line, marker_size=4)
    return figure
