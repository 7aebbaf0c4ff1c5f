"""Pictures of a search over time: the swarm's values, and its diversity."""

from __future__ import annotations

import math
from collections import defaultdict
from collections.abc import Iterator, Sequence
from itertools import count
from statistics import fmean

from optuna import Study

from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.style import go
from optuna_swarm.report.trials import improvements, sign_of, value_of
from optuna_swarm.samplers import Step, search_trace

MAX_SEARCHES = 50


def plot_iterations(study: Study, *, max_points: int = 2000) -> go.Figure:
    """Plot the best and the mean value of each swarm iteration, as Blondin and Saad do.

    A mean near the best shows a swarm that exploits one region; a mean far from it, one that
    explores. A third line is the best of all trials so far, local searches included; on a log
    axis it is hidden until its name is clicked.

    Parameters
    ----------
    study : Study
        Any single-objective study. Without particles or ants, the figure says that there are none.
    max_points : int
        The most iterations to draw. More are thinned evenly.

    Examples
    --------
    >>> plot_iterations(study).show()  # doctest: +SKIP
    """
    title = "Best and mean per iteration"
    sign = sign_of(study)
    style.check_max_points(max_points)
    losses = defaultdict(list)
    best_so_far, best, latest = {}, math.inf, None
    for step, iteration in _with_iterations(search_trace(study)):
        loss = sign * value_of(step.trial)
        if math.isnan(loss):
            continue
        best = min(best, loss)
        if iteration is not None:
            losses[iteration].append(loss)
            latest = max(iteration, latest or 0)
        if latest is not None:
            best_so_far[latest] = best
    if not losses:
        return style.empty_figure(title, "No particle or ant has a value yet.")

    iterations = style.thinned(sorted(losses), max_points)
    records = style.thinned(sorted(best_so_far), max_points)
    lines = {
        "mean": (iterations, [sign * fmean(losses[i]) for i in iterations], style.SKY),
        "best": (iterations, [sign * min(losses[i]) for i in iterations], style.BLUE),
        "best of all trials": (records, [sign * best_so_far[i] for i in records], style.RED),
    }
    values = [value for _, line, _ in lines.values() for value in line]
    x_axis = style.titled("iteration") | ({"dtick": 1} if iterations[-1] < 10 else {})
    figure = style.new_figure(title, x_axis, style.value_axis(study, values))
    for name, (x, y, colour) in lines.items():
        figure.add_scatter(
            name=name,
            x=x,
            y=style.rounded(y),
            mode="lines+markers" if len(x) <= 50 else "lines",
            line={"color": colour, "dash": "dot" if colour == style.RED else "solid"},
        )
    if figure.layout.yaxis.type == "log":  # A converged descent would flatten the swarm's lines.
        figure.data[-1].visible = "legendonly"
    return figure.update_layout(hovermode="x unified")


def _with_iterations(steps: Sequence[Step]) -> Iterator[tuple[Step, int | None]]:
    """Where a model picks the swarm's moves, an iteration is one trial for each particle."""
    size = len({step.particle for step in steps if step.phase == "particle"})
    is_guided, moves = size and any(step.phase == "model" for step in steps), count()
    for step in steps:
        is_move = is_guided and step.phase in ("particle", "model")
        yield step, next(moves) // size if is_move else step.iteration


def plot_diversity(study: Study, *, max_points: int = 2000) -> go.Figure:
    """Plot the local diversity index against trials, with the local searches shaded.

    The index (Li and Tan's Eq. 17) is the mean distance from the best particle to its two nearest
    neighbours, as a share of the box's diagonal.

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
        return style.empty_figure(title, "No particle of CLPSOBFGSSampler has recorded the index.")

    top = 1.1 * max(step.diversity or 0 for step in measured) or 1
    y_axis = style.titled("local diversity index") | {"range": [0, top]}
    figure = style.new_figure(title, style.titled("trial"), y_axis)
    for index, (start, trials) in enumerate(style.thinned(list(searches.items()), MAX_SEARCHES)):
        left, right = trials[0].number - 0.5, trials[-1].number + 0.5
        best = improvements(trials, sign)
        reached = f", reached {value_of(best[-1]):.6g}" if best else ""
        figure.add_scatter(
            name="local search",
            legendgroup="searches",
            showlegend=index == 0,
            x=[left, left, right, right],
            y=style.rounded([0, top, top, 0]),
            mode="lines",
            line={"color": "white", "width": 1},
            fill="toself",
            fillcolor=style.translucent(style.RED, 0.18),
            hoverinfo="text",
            text=f"from #{start}: {len(trials)} trials{reached}",
        )
    figure.add_scatter(
        name="diversity",
        x=[step.trial.number for step in measured],
        y=style.rounded(step.diversity for step in measured),
        mode="lines+markers",
        line={"color": style.BLUE, "width": 1, "shape": "hv"},
        marker={"size": 4},
    )
    return figure
