"""Rankings as bars: the features that a model relies on, and the parameters that matter."""

from __future__ import annotations

from collections.abc import Mapping
from functools import partial
from itertools import cycle

import numpy as np
from optuna import Study
from optuna.importance import get_param_importances
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial

from optuna_swarm.importance import SwarmImportanceEvaluator
from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.style import go
from optuna_swarm.report.trials import attr, has_values, holds_result, improvements, sign_of

RELEVANCE = "Feature relevance"
IMPORTANCE = "Parameter importance over the whole space"
LEAST_TRIALS = 10  # Fewer give a ranking that is mostly chance.


def plot_relevances(source: Study | Mapping[str, float], *, top: int = 20) -> go.Figure:
    """Plot the most relevant features as bars.

    Parameters
    ----------
    source : Study or dict
        An estimator's ``result_study_`` or ``feature_relevances_``, or a study of per-feature
        widths. For any other study, and for equal widths, the figure says why it has no bars.
    top : int
        The most features to show.

    Examples
    --------
    >>> plot_relevances({"length": 0.7, "width": 0.3}).data[0].x
    (0.7, 0.3)
    """
    relevances = _stored(source) if isinstance(source, Study) else source
    if relevances is None:
        return _bars(RELEVANCE, {}, top, "No finished trial has a width per feature.")
    shares = {} if _are_equal(relevances) else {"relevance": relevances}
    return _bars(RELEVANCE, shares, top, "All features have the same width: there is no ranking.")


def plot_importances(study: Study, *, top: int = 20) -> go.Figure:
    """Plot the importances of `SwarmImportanceEvaluator` as bars, one for each objective.

    Parameters
    ----------
    study : Study
    top : int
        The most parameters to show.

    Examples
    --------
    >>> plot_importances(study).show()  # doctest: +SKIP
    """
    shares, trials = {}, study.get_trials(deepcopy=False)
    if sum(has_values(t) and bool(t.params) for t in trials) >= LEAST_TRIALS:
        for i, objective in enumerate(style.objective_names(study)):
            loss = partial(_loss, i, study.directions[i])
            evaluator = SwarmImportanceEvaluator()
            shares[objective] = get_param_importances(study, evaluator=evaluator, target=loss)
    return _bars(IMPORTANCE, shares, top, f"No ranking before {LEAST_TRIALS} complete trials.")


def _bars(title: str, shares: Mapping[str, Mapping[str, float]], top: int, lack: str) -> go.Figure:
    """Draw each ranking of the same names in its own colour, or say ``lack`` if there is none."""
    if top < 1:
        raise ValueError(f"top must be at least 1, not {top}.")
    if not shares:
        return style.empty_figure(title, lack)
    rankings = list(shares.values())
    ranked = sorted(rankings[0], key=lambda name: -max(each.get(name, 0.0) for each in rankings))
    labels = style.distinct(ranked)[:top]
    rows = list(range(len(labels)))  # Not categories: Plotly would merge or parse some names.
    figure = style.new_figure(
        title if len(ranked) <= top else f"{title} (top {top} of {len(ranked):,})",
        style.titled("share of the total") | {"tickformat": ".1~%"},
        {"tickvals": rows, "ticktext": labels, "autorange": "reversed", "showgrid": False},
    )
    for kind, colour in zip(shares, cycle([style.BLUE, style.RED, *style.PALETTE[2:]])):
        figure.add_bar(
            name=kind,
            x=style.rounded(shares[kind].get(name) for name in ranked[:top]),
            y=rows,
            orientation="h",
            marker={"color": colour},
            hoverinfo="text+x",
            hovertext=labels,
        )
    return figure.update_layout(showlegend=len(shares) > 1)


def _loss(objective: int, direction: StudyDirection, trial: FrozenTrial) -> float:
    value: float = trial.values[objective]
    return -value if direction == StudyDirection.MAXIMIZE else value


def _stored(study: Study) -> Mapping[str, float] | None:
    """Return the relevances of the chosen model, or else those of the best trial; {} if equal."""
    if holds_result(study) and "relevances" in study.user_attrs:
        return dict(attr(study, "relevances"))
    mark = attr(study, "swarm_svm")
    if not mark.get("features"):
        return None
    if not (records := improvements(study.get_trials(deepcopy=False), sign_of(study))):
        return None
    widths = [records[-1].params.get(f"gamma_{k}", 1.0) for k in range(len(mark["features"]))]
    weights = np.multiply(widths, mark["variances"])
    if np.ptp(widths) == 0 or not weights.any():
        return {}
    return dict(zip(mark["features"], (weights / weights.sum()).tolist(), strict=True))


def _are_equal(relevances: Mapping[str, float]) -> bool:
    """Whether one width gave all that vary the same share."""
    shares = [share for share in relevances.values() if share]
    return not shares or (len(shares) > 1 and np.allclose(shares, shares[0], rtol=1e-6, atol=0))
