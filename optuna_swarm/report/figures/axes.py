"""From a study's parameters to the two axes of a picture."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from optuna import Study
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial

from optuna_swarm.report.figures import style
from optuna_swarm.report.trials import svm_mark, value_of

# This share of a range is added at each end, so that markers there are drawn whole.
_MARGIN_SHARE = 0.03
# If all trials lie within this share of a range, the axis zooms in on them.
_ZOOM_SHARE = 0.25


@dataclass(frozen=True)
class PlotAxis:
    """One axis of a picture of trials."""

    name: str
    """What it shows, neither shortened nor escaped."""
    layout: dict[str, Any]
    """Plotly's settings."""
    coordinate: Callable[[FrozenTrial], float]
    """Gives a trial's coordinate, which is NaN if it has none."""

    def annotation_coordinate(self, trial: FrozenTrial) -> float:
        """Return a trial's coordinate for an annotation, which on a log axis is the logarithm."""
        coordinate = self.coordinate(trial)
        if self.layout.get("type") == "log":
            return math.log10(max(coordinate, 1e-300))
        return coordinate


def choose_axes(
    study: Study, trials: Sequence[FrozenTrial], params: Sequence[str] | None
) -> tuple[PlotAxis, PlotAxis] | None:
    """Return axes for two parameters, or for one and the value; None if there is no parameter."""
    if params is not None and (isinstance(params, str) or len(params) not in (1, 2)):
        raise ValueError(f"params must be a list of one or two parameter names, not {params!r}.")
    # For each parameter, the number of trials that had each of its distributions.
    ranges: dict[str, Counter[BaseDistribution]] = {}
    for trial in trials:
        for name, distribution in trial.distributions.items():
            ranges.setdefault(name, Counter())[distribution] += 1
    if not ranges:
        return None
    if params is None:
        params = sorted(ranges, key=lambda name: (_preference(ranges[name]), name))[:2]
        params = [name for name in params if not _is_constant(ranges[name])] or params
    for name in params:
        if name not in ranges:
            raise ValueError(f"The study has no parameter {name!r}; it has {sorted(ranges)}.")

    # An SVM's widths are called after their columns.
    features = svm_mark(study).get("features", [])
    widths = {f"gamma_{k}": f"gamma of {feature}" for k, feature in enumerate(features)}
    titles = [widths.get(name, name) for name in params]
    axes = []
    for name, title, label in zip(params, titles, style.distinct(titles), strict=True):
        layout = style.labelled(label) | _scale(name, list(ranges[name]), trials)
        axes.append(PlotAxis(title, layout, partial(_coordinate, name)))
    if len(axes) == 1:
        layout = style.value_axis(study, map(value_of, trials))
        axes.append(PlotAxis(style.value_name(study), layout, value_of))
    return axes[0], axes[1]


def _is_constant(distributions: Iterable[BaseDistribution]) -> bool:
    return all(distribution.single() for distribution in distributions)


def _preference(distributions: Counter[BaseDistribution]) -> tuple[bool, bool, bool, int]:
    """Return a key that sorts first the continuous parameters, and those that most trials have."""
    first = next(iter(distributions))
    is_continuous = isinstance(first, FloatDistribution) and first.step is None
    return (
        _is_constant(distributions),
        not is_continuous,
        isinstance(first, CategoricalDistribution),
        -distributions.total(),
    )


def _coordinate(name: str, trial: FrozenTrial) -> float:
    """Return a parameter's value, or the index of its choice; NaN if the trial lacks it."""
    if name not in trial.params:
        return math.nan
    return float(trial.distributions[name].to_internal_repr(trial.params[name]))


def _scale(
    name: str, distributions: list[BaseDistribution], trials: Sequence[FrozenTrial]
) -> dict[str, Any]:
    """Return the type, the range and the ticks of a parameter's axis."""
    if isinstance(distributions[0], CategoricalDistribution):
        choices = distributions[0].choices
        return {
            "tickvals": list(range(len(choices))),
            "ticktext": style.distinct(choices),
            "range": [-0.5, len(choices) - 0.5],
        }

    numeric = [d for d in distributions if isinstance(d, FloatDistribution | IntDistribution)]
    low = min(distribution.low for distribution in numeric)
    high = max(distribution.high for distribution in numeric)
    tried = [_coordinate(name, trial) for trial in trials if name in trial.params]
    layout: dict[str, Any] = {}
    # An enqueued value can be out of range, and so not positive.
    if all(distribution.log for distribution in numeric) and min(tried) > 0:
        layout["type"] = "log"
        low = math.log10(low)
        high = math.log10(high)
        tried = [math.log10(value) for value in tried]
    zooms_in = 0 < max(tried) - min(tried) < _ZOOM_SHARE * (high - low)
    if low < high and not zooms_in:
        margin = _MARGIN_SHARE * (high - low)
        layout["range"] = [low - margin, high + margin]
    return layout
