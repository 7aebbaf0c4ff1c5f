"""What the user knows beforehand: a guess, and the best settings of related studies.

Both are stored with the study, so that a sampler without them goes on in the same way. The format
is described in docs/reference/formats.md.
"""

from __future__ import annotations

import itertools
import math
import warnings
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from optuna import Study
from optuna.distributions import BaseDistribution, CategoricalDistribution, FloatDistribution
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial, TrialState

from optuna_swarm.samplers import internals, records
from optuna_swarm.samplers.space import Axis, storable

Params = dict[str, Any]

FORMAT = 1
KEY = "optuna_swarm:priors"

# Each related setting costs a trial, which is lost if the studies mislead.
_MAX_RELATED_SETTINGS = 8
# A guessed name may belong to an untried choice, so trials get time to try up to this many.
_MAX_AWAITED_CHOICES = 20


@dataclass(frozen=True)
class Priors:
    guess: Params = field(default_factory=dict)
    studies: list[str] = field(default_factory=list)
    """The names of the related studies."""
    settings: list[Params] = field(default_factory=list)
    """The best settings of the related studies."""
    directions: list[str] = field(default_factory=list)
    """The directions of the related studies."""

    @classmethod
    def given(cls, guess: Mapping[str, Any] | None, related: Iterable[Study]) -> Priors:
        """Check a sampler's arguments, and read the related studies once."""
        studies = [] if isinstance(related, Study | str | None) else list(related)
        if isinstance(related, Study | str) or not all(isinstance(s, Study) for s in studies):
            raise TypeError(f"related must be a list of Optuna studies, got {related!r}.")
        for study in studies[1:]:
            _check_directions(study.study_name, _directions(study), _directions(studies[0]))
        settings: list[Params] = []
        for best in itertools.chain(*itertools.zip_longest(*map(_best_settings, studies))):
            if best and best not in settings:
                settings.append(best)
        names = [study.study_name for study in studies]
        directions = _directions(studies[0]) if studies else []
        return cls(_checked_guess(guess), names, settings[:_MAX_RELATED_SETTINGS], directions)

    @classmethod
    def stored(cls, attrs: Mapping[str, Any]) -> Priors:
        """Read the priors from a study's system attributes."""
        return cls(**internals.read_long_record(attrs, KEY, FORMAT) or {})

    def store(self, study: Study) -> None:
        internals.write_long_record(study, KEY, FORMAT, vars(self))

    def merged_with(self, stored: Priors, study: Study) -> Priors:
        """Return these priors, with ``stored`` for whatever the sampler was not given.

        Related studies of the same names keep their stored settings, even if they have new trials.
        """
        if self.studies:
            _check_directions(self.studies[0], self.directions, _directions(study))
        is_new = self.settings and (self.studies != stored.studies or not stored.settings)
        return replace(self if is_new else stored, guess=self.guess or stored.guess)

    def suggestions(self) -> dict[int, Params]:
        """Return the settings to try first, by checksum."""
        settings = filter(None, (self.guess, *self.settings))
        return {internals.checksum_of(params): params for params in settings}


def check_ranges(guess: Params, distributions: Mapping[str, BaseDistribution]) -> None:
    for name in guess.keys() & distributions.keys():
        axis = Axis(distributions[name])
        if axis.covers(guess[name]):
            continue
        wanted = f"in the range {axis.low} to {axis.high}. It must be a finite number there"
        if isinstance(axis.distribution, CategoricalDistribution):
            wanted = f"one of {list(axis.distribution.choices)}"
        raise ValueError(f"The guess {name}={guess[name]!r} is not {wanted}.")


def check_names(
    guess: Params, known: Mapping[str, BaseDistribution], trials: Sequence[FrozenTrial]
) -> bool:
    """Refuse a name that the objective does not have. Return False if it is too early to tell.

    A name may belong to a branch that no trial has taken yet.
    """
    if not (unknown := sorted(guess.keys() - known.keys())):
        return True
    others = known.keys() - guess.keys()
    switches = [Axis(known[n]) for n in others if not isinstance(known[n], FloatDistribution)]
    choices = min(sum(axis.choices for axis in switches), _MAX_AWAITED_CHOICES)
    patience = 3 + 2 * choices if switches else 1
    is_branched = any(trial.params.keys() != trials[0].params.keys() for trial in trials)
    if len(trials) < patience:
        return False
    message = f"The guess names {unknown}, but the objective suggests only {sorted(known)}."
    if not is_branched:
        raise ValueError(message)
    warnings.warn(f"{message} The guess is used if a later trial has them.", stacklevel=2)
    return True


def _checked_guess(guess: Mapping[str, Any] | None) -> Params:
    if guess is None:
        return {}
    if not isinstance(guess, Mapping) or not all(isinstance(name, str) for name in guess):
        raise TypeError(f"guess must map names to values, such as {{'x': 0.1}}, got {guess!r}.")
    return {name: storable(value) for name, value in guess.items()}


def _directions(study: Study) -> list[str]:
    return [direction.name.lower() for direction in study.directions]


def _check_directions(name: str, found: list[str], wanted: list[str]) -> None:
    if found != wanted:
        raise ValueError(
            f"The related study {name!r} has the directions {found}, not {wanted}. A related "
            "study must have the same objectives, on other data."
        )


def _best_settings(study: Study) -> list[Params]:
    """Return the parameters of the best feasible trial in each objective."""
    complete = study.get_trials(deepcopy=False, states=[TrialState.COMPLETE])
    trials = [trial for trial in complete if all(map(math.isfinite, trial.values))]
    signs = [-1 if d == StudyDirection.MAXIMIZE else 1 for d in study.directions]
    bests = (
        min(trials, key=lambda t: (records.violation(t), sign * t.values[i]), default=None)
        for i, sign in enumerate(signs)
    )
    return [storable(best.params) for best in bests if best]
