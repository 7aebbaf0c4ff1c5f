"""Every call to Optuna's private interface."""

from __future__ import annotations

import itertools
import json
import zlib
from collections.abc import Collection, Mapping
from typing import Any

from optuna import Study, Trial
from optuna.distributions import BaseDistribution
from optuna.samplers import PartialFixedSampler
from optuna.storages import BaseStorage, GrpcStorageProxy, _CachedStorage
from optuna.trial import BaseTrial, FrozenTrial, TrialState

# This many characters of JSON stay under MySQL's 65,535 bytes when they are quoted again.
_PART_LENGTH = 30_000


def set_system_attr(study: Study, trial: Trial | FrozenTrial, key: str, value: Any) -> None:
    study._storage.set_trial_system_attr(trial._trial_id, key, value)


def set_user_attr(study: Study, trial: FrozenTrial, key: str, value: Any) -> None:
    study._storage.set_trial_user_attr(trial._trial_id, key, value)


def set_state(study: Study, trial: FrozenTrial, state: TrialState) -> None:
    """Unlike ``study.tell``, this works on the bracket that ``HyperbandPruner`` shows."""
    study._storage.set_trial_state_values(trial._trial_id, state)


def distributions_of(trial: BaseTrial) -> Mapping[str, BaseDistribution]:
    """Return what a trial has suggested, without the deep copy that ``Trial`` makes."""
    return (trial._cached_frozen_trial if isinstance(trial, Trial) else trial).distributions


def is_retry(trial: FrozenTrial) -> bool:
    return "failed_trial" in trial.system_attrs


def given_params(trial: FrozenTrial) -> dict[str, Any]:
    """Return the parameters that an enqueued or retried trial brings along."""
    retried = {n: trial.params[n] for n, d in trial.distributions.items() if not d.single()}
    return retried | dict(trial.system_attrs.get("fixed_params") or {})


def fixed_params(study: Study) -> dict[str, Any]:
    """Return the parameters that ``PartialFixedSampler`` holds, however often it is nested."""
    fixed: dict[str, Any] = {}
    sampler = study.sampler
    while isinstance(sampler, PartialFixedSampler):
        fixed, sampler = dict(sampler._fixed_params) | fixed, sampler._base_sampler
    return fixed


def study_system_attrs(study: Study) -> dict[str, Any]:
    return study._storage.get_study_system_attrs(study._study_id)


def read_study_record(attrs: Mapping[str, Any], key: str, version: int) -> dict[str, Any] | None:
    """Return one of a study's system attributes, if any. Refuse a format after ``version``."""
    record: dict[str, Any] | None = attrs.get(key)
    if record and record["format"] > version:
        raise ValueError(
            f"The study's attribute {key} was stored in format {record['format']}, but this "
            f"release of optuna-swarm reads formats up to {version}. Upgrade optuna-swarm."
        )
    return record


def read_long_record(attrs: Mapping[str, Any], key: str, version: int) -> Any:
    """Return what ``write_long_record`` has stored, or None."""
    if (head := read_study_record(attrs, key, version)) is None:
        return None
    parts = (attrs[f"{key}:{head['checksum']}:{part}"] for part in range(head["parts"]))
    return json.loads("".join(parts))


def write_long_record(study: Study, key: str, version: int, record: Mapping[str, Any]) -> None:
    """Write a record's parts and then their index, so that no worker reads half of them."""
    text, checksum = json.dumps(record), checksum_of(record)
    starts = range(0, len(text), _PART_LENGTH)
    for part, start in enumerate(starts):
        set_study_system_attr(study, f"{key}:{checksum}:{part}", text[start : start + _PART_LENGTH])
    head = {"format": version, "checksum": checksum, "parts": len(starts)}
    set_study_system_attr(study, key, head)


def checksum_of(record: Mapping[str, Any]) -> int:
    return zlib.crc32(json.dumps(record, sort_keys=True).encode())


def set_study_system_attr(study: Study, key: str, value: Any) -> None:
    study._storage.set_study_system_attr(study._study_id, key, value)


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
    storage, study_id = identity(study)
    has_client_cache = isinstance(storage, _CachedStorage | GrpcStorageProxy)
    expected = len(numbers) + max((own or 0) - start, 0)
    if own is None or expected > (2 if has_client_cache else 64):
        trials = storage.get_all_trials(study_id, deepcopy=False)
        return [t for t in trials if t.number != own and (t.number >= start or t.number in numbers)]
    found = [read_trial(study, number) for number in sorted(numbers) if number != own]
    # Dask logs a traceback for each missing trial, and counts trials without sending them.
    is_optunas = type(storage).__module__.startswith("optuna.")
    later = itertools.count(start) if is_optunas else range(start, storage.get_n_trials(study_id))
    newer = (read_trial(study, number) for number in later if number != own)
    return [trial for trial in found if trial] + [t for t in itertools.takewhile(bool, newer) if t]
