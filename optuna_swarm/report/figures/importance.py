"""The picture of which parameters an objective depends on."""

from __future__ import annotations

from functools import partial

from optuna import Study
from optuna.importance import get_param_importances
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial

from optuna_swarm.importance import SwarmImportanceEvaluator
from optuna_swarm.report.figures import style
from optuna_swarm.report.figures.style import go
from optuna_swarm.report.fronts import has_values

TITLE = "Parameter importance over the whole space"
LEAST_TRIALS = 10  # Fewer give a ranking that is mostly chance.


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
    if top < 1:
        raise ValueError(f"top must be at least 1, not {top}.")
    if (
        sum(has_values(t) and bool(t.params) for t in study.get_trials(deepcopy=False))
        < LEAST_TRIALS
    ):
        return style.empty_figure(TITLE, f"No ranking before {LEAST_TRIALS} complete trials.")
    evaluator = SwarmImportanceEvaluator()
    shares = [
        get_param_importances(study, evaluator=evaluator, target=partial(_loss, i, direction))
        for i, direction in enumerate(study.directions)
    ]
    ranked = sorted(shares[0], key=lambda name: -max(share.get(name, 0.0) for share in shares))
    names = ranked[:top]
    labels, rows = style.distinct(names), list(range(len(names)))
    figure = style.new_figure(
        TITLE if len(ranked) <= top else f"{TITLE} (top {top} of {len(ranked):,})",
        style.titled("share of the total") | {"tickformat": ".1~%"},
        {"tickvals": rows, "ticktext": labels, "autorange": "reversed", "showgrid": False},
    )
    colours = (style.BLUE, style.RED, *style.PALETTE[2:])
    for i, (objective, share) in enumerate(zip(style.objective_names(study), shares, strict=True)):
        figure.add_bar(
            name=objective,
            x=style.rounded(share.get(name) for name in names),
            y=rows,
            orientation="h",
            marker={"color": colours[i % len(colours)]},
            hoverinfo="text+x",
            hovertext=labels,
        )
    return figure.update_layout(showlegend=len(shares) > 1)


def _loss(objective: int, direction: StudyDirection, trial: FrozenTrial) -> float:
    value: float = trial.values[objective]
    return -value if direction == StudyDirection.MAXIMIZE else value
