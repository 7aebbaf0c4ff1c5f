"""Stating results over seeds, and which differences the seeds can bear out."""

from __future__ import annotations

import math
from collections.abc import Mapping, Sequence
from statistics import median

from scipy.stats import mannwhitneyu

SIGNIFICANCE = 0.05
SAME = 1e-6  # Medians this close, relatively, agree in the digits that a table shows.


def describe(values: Sequence[float], spec: str) -> str:
    """Return ``"median (lowest to highest)"`` of the values that are not NaN."""
    known = [value for value in values if not math.isnan(value)]
    if not known:
        return "-"
    middle, low, high = (format(pick(known), spec) for pick in (median, min, max))
    return middle if low == high else f"{middle} ({low} to {high})"


def as_losses(values: Sequence[float], sign: int) -> list[float]:
    """Make smaller better. A run with no value is worse than any other."""
    return [math.inf if math.isnan(value) else sign * value for value in values]


def verdict(losses: Mapping[str, Sequence[float]]) -> str:
    """Say which sampler has the best median, and how far the seeds set each other one apart."""
    order = sorted(losses, key=lambda name: median(losses[name]))
    best = median(losses[order[0]])
    if math.isinf(best):
        return "no sampler has a usable value in most of its runs."
    leaders = [name for name in order if math.isclose(median(losses[name]), best, rel_tol=SAME)]
    groups: dict[str, list[str]] = {}
    for name in order[len(leaders) :]:
        groups.setdefault(_relation(losses[order[0]], losses[name]), []).append(name)

    claim = "has the best median" if len(leaders) == 1 else "share the best median"
    sentences = [f"{_listed(leaders)} {claim}."]
    for relation, names in groups.items():
        sentences.append(f"The difference to {_listed(names)} {relation}.")
    return " ".join(sentences)


def _relation(leader: Sequence[float], other: Sequence[float]) -> str:
    if len(leader) == 1:
        return "may be chance: one seed shows no spread"
    # Ties among a few seeds would switch SciPy to an approximation that is too quick to decide.
    method = "exact" if len(leader) <= 8 else "asymptotic"
    if mannwhitneyu(leader, other, method=method).pvalue < SIGNIFICANCE:
        return "is beyond the spread over seeds"
    if max(leader) < min(other):
        return f"holds in every run, but {len(leader)} seeds are too few to rule out chance"
    return "is within the spread over seeds"


def _listed(names: Sequence[str]) -> str:
    return names[0] if len(names) == 1 else f"{', '.join(names[:-1])} and {names[-1]}"
