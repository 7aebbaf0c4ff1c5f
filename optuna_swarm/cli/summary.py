"""What ``tune`` read and found, as the object of ``--json``, as text and in the dashboard."""

from __future__ import annotations

from itertools import islice
from typing import Any

import numpy as np

from optuna_swarm.cli import verdict
from optuna_swarm.cli.data import Data, describe_uses
from optuna_swarm.cli.errors import worded
from optuna_swarm.cli.estimate import Answers
from optuna_swarm.report import DashboardPanels, plot_confusion, plot_predictions
from optuna_swarm.report.dashboard import save_panel
from optuna_swarm.report.figures.style import empty_figure, value_name
from optuna_swarm.svm.objectives.identity import Identity, gamma_of, relevances
from optuna_swarm.svm.tuning.base import TunedEstimator
from optuna_swarm.svm.tuning.results import set_attr
from optuna_swarm.svm.tuning.runner import complete_trials
from optuna_swarm.tabular.messages import DependentRowsWarning, TableWarning, count

_DISCARDED = "only a hint: weighting the columns so did not improve the model"
_MOST_OPTIMA = 5
_MOST_FEATURES = 10
_MOST_BARS = 20
# The dashboard fetches every panel again on each poll, so a panel must be small.
_MOST_POINTS = 400
# Discarded widths that differ by less than this factor would rank noise.
_LEAST_WIDTH_RATIO = 1.25


def collect(data: Data, estimator: TunedEstimator, earlier_trials: int) -> dict[str, Any]:
    """Gather all but the estimate, in JSON's types."""
    trials = sum(len(complete_trials(study)) for study in estimator.studies_)
    notices = [*data.notices, *data.test_notices]
    drawn = "hold-out" if len(data.test.y) else "cross-validation"
    return {
        "task": data.target.task,
        "rows": len(data.examples.y),
        "features": len(data.kinds),
        "feature_names": list(data.kinds),
        "inputs": estimator.encoder_.get_feature_names_out().tolist(),
        "uses": estimator.encoder_.uses_,
        "target": data.target.name,
        "classes": data.target.classes or None,
        "group": data.group,
        "time": data.time,
        "warnings": [worded(n) for n in notices if isinstance(n, TableWarning)],
        "doubts": [worded(n) for n in notices if isinstance(n, DependentRowsWarning)],
        "training_rows": len(data.train_rows),
        "tuning_rows": estimator.n_samples_tuned_,
        "max_rows": estimator.max_samples,
        "best_params": {
            "C": float(estimator.best_params_["C"]),
            "gamma": np.asarray(estimator.best_params_["gamma"]).tolist(),
        },
        "members": [
            vars(member) | {"gamma": np.asarray(member.gamma).tolist()}
            for member in estimator.members_
        ],
        "trees_weight": estimator.trees_weight_,
        **_threshold(estimator, data.target.classes),
        "best_value": float(estimator.best_value_),
        "metric": value_name(estimator.study_),
        "validation_score": _finite(estimator.validation_score_),
        "optima": [
            {"trial": optimum.trial_number, "value": optimum.value, "params": optimum.params}
            for optimum in estimator.optima_
        ],
        **_relevances(estimator),
        "trials": trials,
        "new_trials": trials - earlier_trials,
        "study_name": estimator.study_.study_name,
        "result_study": estimator.result_study_.study_name,
        "studies": [study.study_name for study in estimator.studies_],
        "estimate": "test file" if data.test_path else drawn,
        "test_file": data.test_path,
    }


def describe(result: dict[str, Any], *, verbose: bool = False) -> list[str]:
    """Return the features that matter and what the model is; if ``verbose``, also the search."""
    lines = [*_relevance_lines(result), "", *_model_lines(result), *describe_uses(result["uses"])]
    if verbose:
        lines += ["", *_search_lines(result)]
    return lines


def publish(
    estimator: TunedEstimator, result: dict[str, Any], answers: Answers, panels: DashboardPanels
) -> None:
    """Put the estimate and its picture into the study of the result, and into no other."""
    if classes := result["classes"]:
        figure = plot_confusion(result["confusion_matrix"], classes)
    else:
        values = answers.actual, answers.predicted, answers.details
        figure = plot_predictions(*values, name=result["target"], max_points=_MOST_POINTS)
    for study in estimator.studies_:
        if study.study_name == result["result_study"]:
            facts = verdict.facts(result)
            if result["relevances"] and not result["relevances_used"]:
                facts["relevances"] = _DISCARDED
                set_attr(
                    study, "relevances", dict(islice(result["relevances"].items(), _MOST_BARS))
                )
            set_attr(study, "estimate", facts)
            save_panel(study, "test", lambda _: figure)
            panels.update(study)
        elif study.user_attrs.get("estimate"):  # It held the result of a shorter search.
            set_attr(study, "estimate", None)
            moved = empty_figure("Test rows", "They are in the study of the result.").add_scatter()
            save_panel(study, "test", lambda _: moved)  # noqa: B023


def _model_lines(result: dict[str, Any]) -> list[str]:
    n_members = len(result["members"])
    model = "one SVM" if n_members == 1 else f"an average of {n_members} SVMs"
    if share := result["trees_weight"]:
        model += f" ({1 - share:.0%}) and boosted trees ({share:.0%})"
    elif n_members == 1:
        model += f" with {_parameters(result['best_params'])}"
    trials = count(result["trials"], "trial")
    if result["new_trials"] < result["trials"]:
        trials += f" ({result['new_trials']:,} new)"
    lines = [f"Model: {model}, tuned in {trials}."]
    if result["tuning_rows"] == result["max_rows"] < result["training_rows"]:
        lines.append(
            f"  Tuned on a sample of {result['tuning_rows']:,} rows (see --max-rows), "
            f"then fitted on all {result['training_rows']:,}."
        )
    return lines


def _search_lines(result: dict[str, Any]) -> list[str]:
    lines = [
        f"Study {result['study_name']} reached {result['best_value']:.5g} ({result['metric']})",
        *_optima_lines(result),
        f"Chosen parameters: {_parameters(result['best_params'])}",
    ]
    if len(members := result["members"]) > 1:
        lines.append(f"The model averages {len(members)} machines:")
        lines += (f"  {_member(member)}" for member in members)
    title = "The search, in its own terms (values may include penalties, and estimate no error):"
    return [title, *(f"  {line}" for line in lines)]


def _threshold(estimator: TunedEstimator, classes: list[str]) -> dict[str, Any]:
    given = {option: getattr(estimator, option, None) for option in ("costs", "recall")}
    named = {
        key: found and {classes[k]: v for k, v in found.items()} for key, found in given.items()
    }
    return named | {"threshold": getattr(estimator, "threshold_", None)}


def _finite(number: float) -> float | None:
    """JSON has no NaN, which is what a scorer gives where it is undefined."""
    return float(number) if np.isfinite(number) else None


def _relevances(estimator: TunedEstimator) -> dict[str, Any]:
    """Return each column's share, largest first: by the model's widths, or by discarded ones."""
    are_used = bool(estimator.result_study_.user_attrs.get("relevances"))
    shares = {}
    if are_used:
        shares = {name: estimator.feature_relevances_[name] for name in estimator.encoder_.kinds_}
    for study in estimator.studies_:
        mark = Identity.of(study)
        if shares or not (mark and mark.features and complete_trials(study)):
            continue
        gamma = gamma_of(study.best_params, len(mark.features))
        if np.max(gamma) > _LEAST_WIDTH_RATIO * np.min(gamma):
            # The study may have shortened the names.
            columns = estimator.encoder_.input_columns_
            names = columns if len(columns) == len(mark.features) else mark.features
            shares = relevances(names, gamma, np.array(mark.variances))
    ranking = dict(sorted(shares.items(), key=lambda item: -item[1]))
    return {"relevances": ranking or None, "relevances_used": are_used}


def _member(member: dict[str, Any]) -> str:
    numbers = _parameters({key: member[key] for key in ("C", "gamma")})
    return f"{member['weight']:4.0%} {member['kernel']} on {member['inputs']}: {numbers}"


def _parameters(params: dict[str, Any]) -> str:
    """Name each parameter, but give only the range of per-feature widths."""
    widths = [value for name, value in params.items() if name.startswith("gamma_")]
    parts = []
    for name, value in params.items():
        if isinstance(value, list):
            widths += value
        elif not name.startswith("gamma_"):
            parts.append(f"{name} = {value:.4g}")
    if widths:
        parts.append(f"a gamma for each input ({min(widths):.3g} to {max(widths):.3g})")
    return ", ".join(parts)


def _optima_lines(result: dict[str, Any]) -> list[str]:
    optima = result["optima"]
    lines = [f"Distinct optima in that study: {len(optima):,}"]
    for optimum in optima[:_MOST_OPTIMA]:
        where = _parameters(optimum["params"])
        lines.append(f"  {optimum['value']:.5g} at trial {optimum['trial']}: {where}")
    return lines


def _relevance_lines(result: dict[str, Any]) -> list[str]:
    if result["relevances"] is None:
        return ["Most relevant features: no ranking, as the model treats all columns alike."]
    top = list(result["relevances"].items())[:_MOST_FEATURES]
    source = "" if result["relevances_used"] else f" ({_DISCARDED})"
    return [f"Most relevant features{source}:", *(f"  {share:6.1%}  {name}" for name, share in top)]
