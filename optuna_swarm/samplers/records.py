"""What is stored with a trial, and how earlier formats are upgraded on reading.

The format is described in docs/reference/formats.md.
"""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any, cast

from optuna import Study, Trial
from optuna.storages import InMemoryStorage
from optuna.trial import FrozenTrial

from optuna_swarm.algorithms.notes import (
    Claim,
    Ending,
    Flight,
    Note,
    Scalarization,
    SearchPlan,
    Source,
    StopReason,
)
from optuna_swarm.samplers import internals

Record = dict[str, Any]

FORMAT = 3
RECORD_KEY = "optuna_swarm:record"
GRADIENT_KEY = "optuna_swarm:gradient"
CONSTRAINTS_KEY = "constraints"
"""Where Optuna's own samplers store what ``constraints_func`` returns."""
MIRROR_KEY = "optuna_swarm:mirrored"
"""Marks a trial whose list of constraints only repeats the worst of its named ones."""
USER_KEY = "swarm"

_SLOPES_PER_PART = 100  # keeps a part under MySQL's 65,535 bytes, even with long names
_SAME_KEYS = ("role", "particle", "iteration", "born", "ant", "diversity", "busy", "radius")
_FIELDS = {key: key for key in (*_SAME_KEYS, "suggestion", "parent")}
_FIELDS |= {"epoch": "restart", "kernel": "gp_hyperparameters"}
"""By key, the fields of a note that are stored as they are, unless they have their defaults."""
_DEFAULTS = Note()


def _upgrade_1(record: Record) -> Record:
    """Format 2 stamps a search with its method, and names the parts of an ending."""
    record = dict(record)
    if "search" in record:
        record["search"] = record["search"] | {"method": "bfgs/1"}
    if "ended" in record:
        record["ended"] = dict(
            zip(("index", "start", "outcome", "end"), record["ended"], strict=True)
        )
    return record


def _upgrade_2(record: Record) -> Record:
    """Format 3 names the source of a trial. A step of the trend counts as one of the model."""
    if "slot" in record:
        return record | {"source": Source.SEARCH}
    if record.get("role") == "model":
        return record | {"source": Source.TRUST_REGION if "radius" in record else Source.MODEL}
    return record


_UPGRADES: dict[int, Callable[[Record], Record]] = {1: _upgrade_1, 2: _upgrade_2}


def read(trial: FrozenTrial, key: str) -> Record:
    """Return one of a trial's records in today's format. It is empty if there is none."""
    record: Record | None = trial.system_attrs.get(key)
    if record is None:
        return {}
    version = record.get("format")
    if version != FORMAT and version not in _UPGRADES:
        raise ValueError(
            f"Trial {trial.number} was stored in format {version}, but this release of "
            f"optuna-swarm reads formats up to {FORMAT}. Upgrade optuna-swarm to use the study."
        )
    # ``add_trial`` copies records. The reports still describe the copy, but the note describes
    # its part in another study. A retry copies them too, to a trial that is yet to run.
    if record["number"] != trial.number and (key == RECORD_KEY or internals.is_retry(trial)):
        return {}
    for earlier in range(record["format"], FORMAT):
        record = _UPGRADES[earlier](record)
    return record


def write(study: Study, trial: Trial | FrozenTrial, key: str, record: Record) -> None:
    stamped = {"format": FORMAT, "number": trial.number, **record}
    internals.set_system_attr(study, trial, key, stamped)


def to_record(note: Note) -> Record:
    record: Record = {"source": note.source.value} if note.source else {}
    for key, name in _FIELDS.items():
        if (value := getattr(note, name)) != getattr(_DEFAULTS, name):
            record[key] = value
    if flight := note.flight:
        record["velocity"] = flight.velocity
        if flight.exemplars:
            record |= {"exemplars": flight.exemplars, "stalled": flight.stalled}
    if claim := note.claim:
        record |= {"search": _plan_record(claim.plan), "slot": claim.slot, "aim": claim.aim}
        if claim.replaces:
            record["replaces"] = claim.replaces
    if note.ended:
        record["ended"] = _fields(note.ended) | {"outcome": note.ended.outcome.value}
    return record


def to_note(record: Record) -> Note:
    note = Note(**{_FIELDS[key]: value for key, value in record.items() if key in _FIELDS})
    if "source" in record:
        note.source = Source(record["source"])
    if "velocity" in record:
        exemplars = record.get("exemplars", ())
        note.flight = Flight(record["velocity"], exemplars, record.get("stalled", 0))
    if "slot" in record:
        plan = _plan(**record["search"])
        note.claim = Claim(plan, record["slot"], record.get("aim"), record.get("replaces", ()))
    if ended := record.get("ended"):
        note.ended = Ending(**ended | {"outcome": StopReason(ended["outcome"])})
    return note


def _fields(part: SearchPlan | Ending | Scalarization) -> Record:
    """Return the fields that differ from their defaults."""
    given = ((field, getattr(part, field.name)) for field in dataclasses.fields(part))
    return {field.name: value for field, value in given if value != field.default}


def _plan_record(plan: SearchPlan) -> Record:
    return _fields(plan) | ({"goal": _fields(plan.goal)} if plan.goal else {})


def _plan(goal: Record | None = None, idle: Sequence[int] = (), **fields: Any) -> SearchPlan:
    stored = Scalarization(tuple(goal["weights"]), tuple(goal["ideal"])) if goal else None
    return SearchPlan(goal=stored, idle=tuple(idle), **fields)


def write_note(study: Study, trial: FrozenTrial, note: Note) -> None:
    write(study, trial, RECORD_KEY, to_record(note))


def read_note(trial: FrozenTrial) -> Note:
    return to_note(read(trial, RECORD_KEY))


def has_note(trial: FrozenTrial) -> bool:
    return bool(trial.system_attrs.get(RECORD_KEY, {}).get("number") == trial.number)


def write_label(study: Study, trial: FrozenTrial, note: Note) -> None:
    """Set the user attribute, which optuna-dashboard shows and no sampler reads."""
    internals.set_user_attr(study, trial, USER_KEY, {"phase": note.role, "particle": note.particle})


def write_gradient(
    trial: Trial | FrozenTrial,
    slopes: Mapping[str, float],
    value: float | None,
    study: Study | None = None,
    objective: int = 0,
) -> None:
    study = study or cast(Trial, trial).study
    items = list(slopes.items())
    starts = range(0, max(len(items), 1), _SLOPES_PER_PART)
    for part, start in enumerate(starts):
        record = {
            "parts": len(starts),
            "value": value,
            "slopes": dict(items[start : start + _SLOPES_PER_PART]),
        }
        write(study, trial, f"{_gradient_key(objective)}:{part}", record)


def read_gradient(trial: FrozenTrial, objective: int = 0) -> tuple[dict[str, float], float | None]:
    """Return the reported derivatives by name, and the value that they belong to, if given."""
    parts = read_parts(trial, _gradient_key(objective))
    slopes = {name: slope for part in parts for name, slope in part.get("slopes", {}).items()}
    return slopes, parts[0]["value"] if parts else None


def _gradient_key(objective: int) -> str:
    return f"{GRADIENT_KEY}_{objective}" if objective else GRADIENT_KEY


def read_parts(trial: FrozenTrial, key: str) -> list[Record]:
    count = read(trial, f"{key}:0").get("parts", 0)
    return [read(trial, f"{key}:{part}") for part in range(count)]


def read_constraints(trial: FrozenTrial) -> dict[str, float]:
    """Return the constraints by name. Those of a list are named by their places, as in Optuna 5."""
    named: dict[str, float] | None = getattr(trial, "constraints", None)
    if named is None:
        return {str(i): c for i, c in enumerate(trial.system_attrs.get(CONSTRAINTS_KEY) or ())}
    return {k: v for k, v in named.items() if k != "0" or MIRROR_KEY not in trial.system_attrs}


def mirror_constraints(study: Study, trial: FrozenTrial) -> None:
    """Store the worst of ``set_constraint``'s values in the list that optuna-dashboard reads.

    Optuna then shows it in ``trial.constraints`` as "0", which a study in memory is spared.
    """
    named = read_constraints(trial)
    if named and "0" not in named and not isinstance(internals.identity(study)[0], InMemoryStorage):
        worst = min(max(-sys.float_info.max, *named.values()), sys.float_info.max)
        internals.set_system_attr(study, trial, MIRROR_KEY, True)
        internals.set_system_attr(study, trial, CONSTRAINTS_KEY, [worst])


def violation(trial: FrozenTrial) -> float:
    """Return the sum of the violated constraints, added in an order that no storage changes."""
    return float(sum(sorted(value for value in read_constraints(trial).values() if value > 0)))
