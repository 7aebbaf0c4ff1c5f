"""From a study's parameters to the two axes of a picture."""

from __future__ import annotations

import math
from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from optuna import Study
from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.trial import FrozenTrial

from optuna_swarm.report.figures.style import distinct, titled, value_axis
from optuna_swarm.report.trials import svm_mark, value_of

MARGIN = 0.03  # This share of a range is added at each end, so that markers there are drawn whole.
ZOOM = 0.25  # Trials within this share of a range get the whole axis to themselves.


@dataclass(frozen=True)
class PlotAxis:
    """Plotly's settings for an axis, and a trial's place on it (NaN if it has none)."""

    layout: dict[str, Any]
    place: Callable[[FrozenTrial], float]

    def position(self, trial: FrozenTrial) -> float:
        """Return the place as annotations take it. A log axis has none for 0."""
        place = self.place(trial)
        return math.log10(max(place, 1e-300)) if self.layout.get("type") == "log" else place


def choose_axes(
    study: Study, trials: Sequence[FrozenTrial], params: Sequence[str] | None
) -> tuple[PlotAxis, PlotAxis] | None:
    """Return axes for two parameters, or for one and the value; None if there is no parameter."""
    seen: dict[str, Counter[BaseDistribution]] = {}
    for trial in trials:
        for name, distribution in trial.distributions.items():
            seen.setdefault(name, Counter())[distribution] += 1
    if params is None:
        params = sorted(seen, key=lambda name: (_preference(seen[name]), name))[:2]
        params = [name for name in params if not all(d.single() for d in seen[name])] or params
    elif isinstance(params, str) or len(params) not in (1, 2):
        raise ValueError(f"params must be a list of one or two parameter names, not {params!r}.")
    if not seen:
        return None
    for name in params:
        if name not in seen:
            raise ValueError(f"The study has no parameter {name!r}; it has {sorted(seen)}.")
    axes = [_parameter_axis(name, list(seen[name]), trials) for name in params]
    features = svm_mark(study).get("features", [])
    widths = {f"gamma_{k}": f"gamma of {feature}" for k, feature in enumerate(features)}
    for axis, title in zip(axes, distinct(widths.get(name, name) for name in params), strict=True):
        axis.layout["title"]["text"] = title
    if len(axes) == 1:
        axes.append(PlotAxis(value_axis(study, map(value_of, trials)), value_of))
    return axes[0], axes[1]


def _preference(distributions: Counter[BaseDistribution]) -> tuple[bool, bool, bool, int]:
    """Put first the parameters that BFGS can move, and those that most trials have."""
    first = next(iter(distributions))
    continuous = isinstance(first, FloatDistribution) and first.step is None
    return (
        all(distribution.single() for distribution in distributions),
        not continuous,
        isinstance(first, CategoricalDistribution),
        -distributions.total(),
    )


def _parameter_axis(
    name: str, distributions: list[BaseDistribution], trials: Sequence[FrozenTrial]
) -> PlotAxis:
    def place(trial: FrozenTrial) -> float:
        if name not in trial.params:
            return math.nan
        return float(trial.distributions[name].to_internal_repr(trial.params[name]))

    layout = titled(name)
    if isinstance(distributions[0], CategoricalDistribution):
        choices = distributions[0].choices
        layout["tickvals"] = list(range(len(choices)))
        layout["ticktext"] = distinct(choices)
        return PlotAxis(layout | {"range": [-0.5, len(choices) - 0.5]}, place)

    numeric = [d for d in distributions if isinstance(d, FloatDistribution | IntDistribution)]
    low, high = min(d.low for d in numeric), max(d.high for d in numeric)
    places = [place(trial) for trial in trials if name in trial.params]
    first, last = min(places), max(places)
    if all(d.log and first > 0 for d in numeric):  # An enqueued value can be out of range.
        layout["type"] = "log"
        low, high, first, last = map(math.log10, (low, high, first, last))
    if low < high and not 0 < last - first < ZOOM * (high - low):
        layout["range"] = [low - MARGIN * (high - low), high + MARGIN * (high - low)]
    return PlotAxis(layout, place)
