"""How good the model of ``tune`` is, in a newcomer's words. All come from the JSON object."""

from __future__ import annotations

from typing import Any, TypeAlias

import numpy as np

from optuna_swarm.cli.errors import visible
from optuna_swarm.cli.estimate import COVERAGE
from optuna_swarm.tabular.messages import count, listing

Result: TypeAlias = dict[str, Any]

# With fewer independent test rows or groups, the seed moves a hold-out's error by several points.
_FEW_UNITS = 200
# Fewer test groups do not show how much groups differ.
_FEW_GROUPS = 5
# A confusion matrix of more classes does not fit a terminal.
_MOST_CLASSES = 12
# With a longer label, the matrix gets numbered columns.
_LONGEST_LABEL = 20
# If the model misses this share of a rare class's rows, weighting the classes is worth a try.
_MISSED_SHARE = 0.75
# Fewer test rows cannot show a drift, or that intervals are too narrow.
_ENOUGH_ROWS = 40
# Sound 90% intervals seldom hold a smaller share of that many rows.
_POOR_COVERAGE = 0.75
# If the training mean has a lower R² on the test rows, chance does not explain the shift.
_SHIFTED_BASELINE_R2 = -0.5
# From this AUC, the model ranks rows well enough that another threshold may help.
_USEFUL_AUC = 0.6


def describe(result: Result) -> list[str]:
    """Return the verdict, the figures behind it, and what the user might do next."""
    lines = [
        f"Verdict: {_verdict(result)}.",
        f"Error estimate: {_error(result)}.",
        f"  Measured {_measured(result)}.",
        *(f"  Beware: {doubt}" for doubt in result["doubts"]),
        *(f"  {line}" for line in _advice(result)),
    ]
    details = _confusion(result) if result["classes"] else []
    return [*lines, "", *details, *(f"{name}: {text}" for name, text in _scores(result).items())]


def facts(result: Result) -> dict[str, str]:
    """Return the same in short, for the dashboard."""
    lead = {"verdict": _verdict(result), "error": _error(result), "measured": _measured(result)}
    lead |= {"beware": " ".join(result["doubts"]), "advice": " ".join(_advice(result))}
    return {name: text for name, text in (lead | _scores(result)).items() if text}


def _verdict(result: Result) -> str:
    text = "better than guessing" if result["verdict"] == "better" else "no better than guessing"
    if result["verdict_by"] == "balanced accuracy":
        text += f", with all classes counted alike ({_percent(result['balanced_accuracy'])} right)"
    if result["verdict"] == "unclear":
        return f"{text}, as far as these test rows can tell"
    if result["doubts"] and result["verdict"] == "better":
        return f"{text} on these rows, but new ones may fare far worse"
    if result["verdict"] == "better" and _has_drifted(result):
        return f"{text}, but it does not follow the drift in these rows"
    return text


def _has_drifted(result: Result) -> bool:
    if result["r2"] is None or result["test_rows"] < _ENOUGH_ROWS:
        return False
    return bool(result["r2"] < 0 and result["baseline_r2"] < _SHIFTED_BASELINE_R2)


def _percent(share: float) -> str:
    return f"{share:.2%}" if 0 < share < 0.005 else f"{share:.1%}"


def _amount(result: Result, error: float) -> str:
    return _percent(error) if result["classes"] else _number(error)


def _number(value: float) -> str:
    return f"{value:,.0f}" if 1000 <= abs(value) < 1e12 else f"{value:.4g}"


def _error(result: Result) -> str:
    error, baseline = (_amount(result, result[key]) for key in ("error_estimate", "baseline_error"))
    if result["classes"]:
        return f"{error}, against {baseline} for always answering the commonest class"
    return f"RMSE {error}, against {baseline} for always answering the mean"


def _measured(result: Result) -> str:
    rows = count(result["test_rows"], "row")
    if result["test_file"]:
        rows = f"the {rows} of {result['test_file']}"
    elif result["estimate"] == "cross-validation":
        rows += f" in {count(result['test_folds'], 'fold')}, each with a search of its own"
    else:
        rows += " held out"
    low, high = (_amount(result, end) for end in result["error_interval"])
    return f"on {rows} (95% interval: {low} to {high})"


def _advice(result: Result) -> list[str]:
    lines = _about_missed_classes(result) if result["classes"] else _about_shifts(result)
    units = result["test_rows" if result["time"] and not result["group"] else "test_units"]
    if result["group"] and units < _FEW_GROUPS:
        lines.append(f"They are of {count(units, 'group')}: others may lie outside that interval.")
    if result["estimate"] == "hold-out" and units < _FEW_UNITS:
        lines.append("So few leave much to luck: --cross-validate gives a steadier estimate.")
    return lines


def _about_shifts(result: Result) -> list[str]:
    """Say when the test rows are unlike the training rows, as later ones often are."""
    if result["test_rows"] < _ENOUGH_ROWS:
        return []
    lines = []
    if _has_drifted(result):
        lines.append(
            "R² is below 0: these rows lie at another level than the training rows, and their own "
            "mean would beat the model."
        )
    if result["interval_coverage"] < _POOR_COVERAGE:
        lines.append("The prediction intervals are too narrow for these rows.")
    return lines


def _about_missed_classes(result: Result) -> list[str]:
    matrix, classes = np.array(result["confusion_matrix"]), result["classes"]
    sizes = matrix.sum(axis=1)
    answered = np.flatnonzero(matrix.sum(axis=0))
    is_rare = (sizes > 0) & (1.5 * sizes < sizes.max())
    is_missed = matrix.diagonal() <= (1 - _MISSED_SHARE) * sizes
    missed = np.flatnonzero(is_rare & (sizes >= 3) & is_missed)
    if len(answered) == 1 and np.count_nonzero(sizes) > 1:
        found = f"The model always answers {classes[answered[0]]!r}."
    elif len(missed):
        found = f"The model misses most rows of {listing((repr(classes[k]) for k in missed), 4)}."
    else:
        return []
    if (result["auc"] or 0) < _USEFUL_AUC:
        found += " Nor does it rank the rows much better than chance."
    else:
        found += f" It does rank the rows (AUC {result['auc']:.2f}): see --recall, --cost and "
        found += "predict --probabilities."
    if result["verdict_by"] == "balanced accuracy" or not is_rare.any():
        return [found]
    return [found, "--class-weight balanced makes rare classes count as much as common ones."]


def _scores(result: Result) -> dict[str, str]:
    if result["classes"]:
        tested = sum(bool(tally["rows"]) for tally in result["class_errors"].values())
        accuracy, guess = _percent(result["balanced_accuracy"]), 1 / max(tested, 1)
        found = {"Balanced accuracy": f"{accuracy} (guessing: {guess:.1%})"}
        if result["auc"] is not None:
            found["AUC"] = f"{result['auc']:.3f} (guessing: 0.5)"
    else:
        found = {"MAE": f"{_number(result['mae'])} (guessing: {_number(result['baseline_mae'])})"}
        if result["r2"] is not None:
            found["R²"] = f"{result['r2']:.4f} (guessing: {result['baseline_r2']:z.2f}; perfect: 1)"
        found[f"{COVERAGE:.0%} intervals"] = f"hold {result['interval_coverage']:.1%} of the values"
    found |= _threshold(result)
    if scoring := result["scoring"]:
        score = result["score"]
        found[scoring] = "undefined on these rows" if score is None else f"{score:.4g}"
    return found


def _threshold(result: Result) -> dict[str, str]:
    """Say what ``--cost`` or ``--recall`` chose, and what it comes to on the test rows."""
    found, classes = {}, result["classes"]
    if (threshold := result["threshold"]) is not None:
        found["Threshold"] = f"answers {classes[1]!r} from a probability of {threshold:.3g}"
    for label, share in (result["recall"] or {}).items():
        matrix, k = np.array(result["confusion_matrix"]), classes.index(label)
        hits, rows, answers = matrix[k, k], matrix[k].sum(), matrix[:, k].sum()
        found["Recall"] = (
            f"finds {hits:,} of {count(rows, 'row')} of {label!r} (wanted: {share:.0%}), "
            f"with {count(answers - hits, 'false alarm')}"
        )
    if result["costs"]:
        matrix = np.array(result["confusion_matrix"])
        costs = np.array([result["costs"].get(label, 1.0) for label in classes]) / max(
            matrix.sum(), 1
        )
        whole = costs * matrix.sum(axis=1)
        ours, guess = whole.sum() - costs @ matrix.diagonal(), whole.sum() - whole.max()
        found["Cost"] = f"{ours:.3g} a row (always giving the cheapest answer: {guess:.3g})"
    return found


def _confusion(result: Result) -> list[str]:
    if len(result["classes"]) > _MOST_CLASSES:
        tallies = sorted(result["class_errors"].items(), key=lambda item: -item[1]["errors"])
        errors = [
            f"{label} ({t['errors']:,} of {t['rows']:,})" for label, t in tallies if t["rows"]
        ]
        return [f"Errors by class: {listing(errors, _MOST_CLASSES)}"]
    labels = [visible(label) for label in result["classes"]]
    heads = labels
    if max(map(len, labels)) > _LONGEST_LABEL or sum(map(len, labels)) > 3 * _LONGEST_LABEL:
        heads = [f"({number})" for number in range(1, len(labels) + 1)]
        labels = [f"{head} {label}" for head, label in zip(heads, labels, strict=True)]
    counts = ([f"{n:,}" for n in row] for row in result["confusion_matrix"])
    rows = [["", *heads], *([label, *row] for label, row in zip(labels, counts, strict=True))]
    first, *widths = (max(map(len, column)) for column in zip(*rows, strict=True))
    lines = ["  ".join(["", row[0].ljust(first), *map(str.rjust, row[1:], widths)]) for row in rows]
    return ["Confusion matrix (a row for each actual class, a column for each answer):", *lines]
