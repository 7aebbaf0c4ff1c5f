"""Stating results over seeds, and which differences the seeds can bear out."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from statistics import median

from scipy.stats import mannwhitneyu

from optuna_swarm.labels import format_number

SIGNIFICANCE = 0.05
# Medians this close, relatively, agree in the digits that a table shows, and count as a tie.
_TIE_TOLERANCE = 1e-6
# Up to this many seeds the test is exact. With ties, SciPy would switch to an approximation that is
# too quick to call a difference significant.
_MOST_SEEDS_FOR_EXACT_TEST = 8


def describe(values: Sequence[float], spec: str) -> str:
    """Return ``"median (lowest to highest)"`` of the values that are not NaN."""
    known = [value for value in values if not math.isnan(value)]
    if not known:
        return "-"
    middle, low, high = (format_number(pick(known), spec) for pick in (median, min, max))
    return middle if low == high else f"{middle} ({low} to {high})"


def as_loss(value: float, sign: int) -> float:
    """Make smaller better. A run with no value is worse than any other."""
    return math.inf if math.isnan(value) else sign * value


def verdict(losses: Mapping[str, Sequence[float]]) -> str:
    """Say which sampler has the best median, and how far the seeds set each other one apart."""
    order = sorted(losses, key=lambda name: median(losses[name]))
    best = median(losses[order[0]])
    if math.isinf(best):
        return "no sampler has a usable value in most of its runs."
    leaders = [
        name for name in order if math.isclose(median(losses[name]), best, rel_tol=_TIE_TOLERANCE)
    ]
    groups: dict[str, list[str]] = {}
    for name in order[len(leaders) :]:
        groups.setdefault(_relation(losses[order[0]], losses[name]), []).append(name)

    claim = "has the best median" if len(leaders) == 1 else "share the best median"
    sentences = [f"{_listed(leaders)} {claim}."]
    for relation, names in groups.items():
        sentences.append(f"The difference to {_listed(names)} {relation}.")
    return " ".join(sentences)


def _relation(leader: Sequence[float], other: Sequence[float]) -> str:
    """Return the end of the sentence "The difference to ...", from two samplers' losses."""
    if len(leader) == 1:
        return "may be chance: one seed shows no spread"
    method = "exact" if len(leader) <= _MOST_SEEDS_FOR_EXACT_TEST else "asymptotic"
    if mannwhitneyu(leader, other, method=method).pvalue < SIGNIFICANCE:
        return "is beyond the spread over seeds"
    if max(leader) < min(other):
        return f"holds in every run, but {len(leader)} seeds are too few to rule out chance"
    return "is within the spread over seeds"


def _listed(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
