"""What is stored with a trial, and every call to Optuna's private interface.

The format is described in docs/sharing.md.
"""

from __future__ import annotations

import itertools
from collections.abc import Collection, Mapping
from typing import Any

from optuna import Study, Trial
from optuna.distributions import BaseDistribution
from optuna.storages import BaseStorage, GrpcStorageProxy, _CachedStorage
from optuna.trial import BaseTrial, FrozenTrial

from optuna_swarm.algorithms.base import Note

FORMAT = 1
RECORD_KEY = "optuna_swarm:record"
GRADIENT_KEY = "optuna_swarm:gradient"
USER_KEY = "swarm"

_SLOPES_PER_PART = 100  # keeps a part under MySQL's 65,535 bytes, even with long names


def write_note(study: Study, trial: FrozenTrial, note: Note) -> None:
    record = {"format": FORMAT, "number": trial.number, **note}
    study._storage.set_trial_system_attr(trial._trial_id, RECORD_KEY, record)


def write_label(study: Study, trial: FrozenTrial, note: Note) -> None:
    """Set the user attribute, which optuna-dashboard shows and no sampler reads."""
    label = {"phase": note["role"], "particle": note.get("particle")}
    study._storage.set_trial_user_attr(trial._trial_id, USER_KEY, label)


def read_note(trial: FrozenTrial) -> Note:
    """Return a trial's note, which is empty if none of our samplers placed the trial."""
    return _own(trial, RECORD_KEY)


def has_note(trial: FrozenTrial) -> bool:
    return bool(trial.system_attrs.get(RECORD_KEY, {}).get("number") == trial.number)


def distributions_of(trial: BaseTrial) -> Mapping[str, BaseDistribution]:
    """Return what a trial has suggested, without the deep copy that ``Trial`` makes."""
    return (trial._cached_frozen_trial if isinstance(trial, Trial) else trial).distributions


def write_gradient(trial: Trial, slopes: Mapping[str, float], value: float | None) -> None:
    items = list(slopes.items())
    starts = range(0, max(len(items), 1), _SLOPES_PER_PART)
    for part, start in enumerate(starts):
        record = {
            "format": FORMAT,
            "number": trial.number,
            "parts": len(starts),
            "value": value,
            "slopes": dict(items[start : start + _SLOPES_PER_PART]),
        }
        trial.storage.set_trial_system_attr(trial._trial_id, f"{GRADIENT_KEY}:{part}", record)


def read_gradient(trial: FrozenTrial) -> tuple[dict[str, float], float | None]:
    """Return the reported derivatives by name, and the value that they belong to, if given."""
    first = _own(trial, f"{GRADIENT_KEY}:0")
    slopes: dict[str, float] = {}
    for part in range(first.get("parts", 0)):
        slopes |= _own(trial, f"{GRADIENT_KEY}:{part}").get("slopes", {})
    return slopes, first.get("value")


def _own(trial: FrozenTrial, key: str) -> dict[str, Any]:
    record: dict[str, Any] | None = trial.system_attrs.get(key)
    if record is None:
        return {}
    if record.get("format") != FORMAT:
        raise ValueError(
            f"Trial {trial.number} was stored in format {record.get('format')}, but this "
            f"release of optuna-swarm reads format {FORMAT}. Upgrade optuna-swarm to use the study."
        )
    # A retry and ``add_trial`` copy the record to a trial that it does not describe.
    return record if record["number"] == trial.number else {}


def violation(trial: FrozenTrial) -> float:
    """Return the sum of the violated constraints. Optuna 4 stores only the list form."""
    constraints = getattr(trial, "constraints", None)
    values = trial.system_attrs.get("constraints") if constraints is None else constraints.values()
    return float(sum(value for value in values or () if value > 0))


def is_partly_fixed(trial: FrozenTrial) -> bool:
    """Tell whether an enqueued or retried trial brings some of its parameters along."""
    given = any(not distribution.single() for distribution in trial.distributions.values())
    return given or bool(trial.system_attrs.get("fixed_params"))


def identity(study: Study) -> tuple[BaseStorage, int]:
    return study._storage, study._study_id


def read_trial(study: Study, number: int) -> FrozenTrial | None:
    """Return a trial by number. This sees past the bracket that ``HyperbandPruner`` shows."""
    storage = study._storage
    try:
        trial_id = storage.get_trial_id_from_study_id_trial_number(study._study_id, number)
        return storage.get_trial(trial_id)
    except KeyError:
        return None


def read_trials(
    study: Study, numbers: Collection[int], start: int, own: int | None
) -> list[FrozenTrial]:
    """Return the trials ``numbers`` and all from ``start`` on, in order, except trial ``own``.

    The cost does not grow with the study, unless one query for everything is the cheaper way.
    """
    storage = study._storage
    has_client_cache = isinstance(storage, _CachedStorage | GrpcStorageProxy)
    expected = len(numbers) + (own or 0) - start
    if own is None or expected > (2 if has_client_cache else 64):
        trials = storage.get_all_trials(study._study_id, deepcopy=False)
        return [t for t in trials if t.number != own and (t.number >= start or t.number in numbers)]
    found = [read_trial(study, number) for number in sorted(numbers) if number != own]
    newer = (read_trial(study, number) for number in itertools.count(start) if number != own)
    return [trial for trial in found if trial] + [t for t in itertools.takewhile(bool, newer) if t]
