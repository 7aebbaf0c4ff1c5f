"""Running several samplers on one objective with equal budgets and seeds."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from numbers import Integral
from typing import Any

import numpy as np
import optuna
from optuna import Study, Trial
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial

from optuna_swarm.report.comparison.grid import Grid, NoGrid, steady_space
from optuna_swarm.report.comparison.results import Comparison
from optuna_swarm.report.comparison.runs import INTERRUPTED, Run, measure, spent_trials
from optuna_swarm.samplers import SAMPLER_NAMES, make_sampler

GRID = "grid"
ALL_SAMPLERS = (*SAMPLER_NAMES, GRID)

Objective = Callable[[Trial], float]
Factory = Callable[..., BaseSampler]


def compare(
    objective: Objective,
    samplers: Sequence[str] | Mapping[str, str | Factory] = ALL_SAMPLERS,
    *,
    n_trials: int = 100,
    seeds: int | Iterable[int] = 5,
    direction: str | None = None,
    test_error: Callable[[dict[str, Any]], float] | None = None,
    test_metric: str | None = None,
    storage: str | BaseStorage | None = None,
    study_name: str | None = None,
    catch: tuple[type[Exception], ...] = (),
    callbacks: Sequence[Callable[[Study, FrozenTrial], None]] = (),
) -> Comparison:
    """Run each sampler with each seed on one objective, as a study of its own.

    Parameters
    ----------
    objective : callable
        An Optuna objective with one value.
    samplers : list of str, or dict
        Any of "clpso-bfgs", "clpso", "pso", "aps", "tpe", "cmaes", "random" and "grid"; by default
        all. Or a dict from labels to such names, or to what makes a sampler when called with
        ``seed=``, such as ``optuna.samplers.GPSampler`` or ``PSOSampler.paper``.
    n_trials : int
        The budget of each run. Failed and pruned trials count; interrupted ones do not.
    seeds : int or list of int
        The seeds, or how many to take from 0 up.
    direction : "minimize" or "maximize", optional
        By default the objective's ``direction`` attribute, or else "minimize".
    test_error : callable, optional
        Gives the error rate, from 0 to 1, of a run's best parameters on data that the objective
        does not see. It is reported, and never used to choose.
    test_metric : str, optional
        The name of what ``test_error`` gives, such as "RMSE", if that is no error rate.
    storage : str or BaseStorage, optional
        Where to keep the studies. The same call then resumes, and runs only what is missing.
    study_name : str, optional
        Studies are named ``"{study_name}/{sampler}/seed-{seed}"``. Required with ``storage``, and
        to be used for one objective only.
    catch, callbacks
        As in ``Study.optimize``.

    Returns
    -------
    Comparison

    Examples
    --------
    >>> def objective(trial):
    ...     return (trial.suggest_float("x", -5, 5) - 1) ** 2
    >>> comparison = compare(objective, ["clpso-bfgs", "random"], n_trials=30, seeds=2)
    >>> [(run.sampler, run.seed) for run in comparison.runs]
    [('clpso-bfgs', 0), ('random', 0), ('clpso-bfgs', 1), ('random', 1)]
    """
    if not isinstance(n_trials, Integral) or n_trials < 1:
        raise ValueError(f"n_trials must be a whole number, 1 or more, not {n_trials!r}.")
    if storage is not None and not study_name:
        raise ValueError(
            "With a storage, give a study_name: it keeps this objective's studies apart from "
            "those of other comparisons."
        )
    seeds = _checked_seeds(seeds)
    factories = _factories(samplers, n_trials)
    direction = direction or getattr(objective, "direction", "minimize")
    storage = optuna.storages.get_storage(storage)

    def run(label: str, seed: int, factory: Factory, budget: int, key: str) -> Run:
        name = f"{study_name or 'compare'}/{key}/seed-{seed}"
        study = _open(storage, name, direction, factory, seed)
        if claim := getattr(objective, "claim", None):
            claim(study)  # The SVM objectives refuse a study of other data, even a finished one.
        if (missing := budget - len(spent_trials(study))) > 0:
            marking = partial(_marking_interruptions, objective, catch)
            study.optimize(marking, n_trials=missing, catch=catch, callbacks=callbacks)
        result = measure(label, seed, study, budget)
        if test_error is None or math.isnan(result.best_value):
            return result
        return replace(result, test_error=float(test_error(dict(result.best_params))))

    # Seed by seed, so that a change in the machine's load falls on all samplers alike.
    runs = [
        run(label, seed, factory, n_trials, label)
        for seed in seeds
        for label, factory in factories.items()
        if factory is not None
    ]
    notes = []
    for label in (label for label, factory in factories.items() if factory is None):
        grid = partial(Grid, steady_space(_examples(runs, objective, catch)), n_trials)
        try:
            counts = {name: len(values) for name, values in grid(seed=0).axes.items()}
        except NoGrid as reason:
            if not runs:
                raise ValueError(f"There is no grid to run: {reason}.") from None
            notes.append(f"The grid is left out: {reason}.")
            continue
        size, shape = math.prod(counts.values()), "x".join(map(str, counts.values()))
        runs += [run(label, seed, grid, size, f"{label}-{shape}") for seed in seeds]
        notes.append(f"The grid has {size:,} points ({shape}); seeds change only their order.")
    return Comparison(tuple(runs), n_trials, tuple(notes), test_metric)


def _checked_seeds(seeds: int | Iterable[int]) -> list[int]:
    listed = list(seeds if isinstance(seeds, Iterable) else range(seeds))
    valid = all(isinstance(seed, Integral) and 0 <= int(seed) < 2**32 for seed in listed)
    if not listed or not valid or len(set(listed)) < len(listed):
        raise ValueError(
            "seeds must be a count of 1 or more, or a list of different whole numbers from 0 to "
            f"2**32 - 1, not {seeds!r}."
        )
    return [int(seed) for seed in listed]


def _factories(
    samplers: Sequence[str] | Mapping[str, str | Factory], budget: int
) -> dict[str, Factory | None]:
    """Return what makes each sampler (None for the grid), tried once before any trial runs."""
    if not isinstance(samplers, Mapping):
        if isinstance(samplers, str) or not all(isinstance(name, str) for name in samplers):
            raise TypeError(
                "samplers must be a list of names, or a dict such as "
                f"{{'gp': optuna.samplers.GPSampler}}, not {samplers!r}."
            )
        samplers = {name: name for name in samplers}
    if not samplers:
        raise ValueError("samplers is empty: there is nothing to compare.")
    factories: dict[str, Factory | None] = {}
    for label, source in samplers.items():
        if source == "cmaes":
            import_module("cmaes")  # Optuna would miss it only in the middle of the comparison.
        if source == GRID:
            factories[label] = None
            continue
        if isinstance(source, str) and source not in ALL_SAMPLERS:
            raise ValueError(f"Unknown sampler {source!r}: choose from {', '.join(ALL_SAMPLERS)}.")
        factory = (
            partial(make_sampler, source, budget=budget) if isinstance(source, str) else source
        )
        if not callable(factory) or not isinstance(factory(seed=0), BaseSampler):
            raise TypeError(
                f"samplers[{label!r}] must be a name, or make a new sampler when called with "
                f"seed=, as a sampler's class does; it is {source!r}."
            )
        factories[label] = factory
    return factories


def _open(storage: BaseStorage, name: str, direction: Any, factory: Factory, seed: int) -> Study:
    wanted = optuna.create_study(direction=direction).direction
    study = optuna.create_study(
        storage=storage,
        study_name=name,
        direction=direction,
        sampler=factory(seed=seed),
        load_if_exists=True,
    )
    if study.directions != [wanted]:
        raise ValueError(
            f"The stored study {name!r} has another direction than {wanted.name.lower()}. "
            "Use another study_name."
        )
    n_stored = len(study.get_trials(deepcopy=False))
    if n_stored and not type(study.sampler).__module__.startswith("optuna_swarm."):
        # Other samplers would replay their first random points, and waste budget on them.
        new_seed = np.random.SeedSequence([seed, n_stored]).generate_state(1)[0]
        study.sampler = factory(seed=int(new_seed))
    return study


def _marking_interruptions(
    objective: Objective, catch: tuple[type[Exception], ...], trial: Trial
) -> float:
    """Evaluate the objective. A trial that ends the whole run, as Ctrl-C does, costs no budget."""
    try:
        return objective(trial)
    except BaseException as error:
        if not isinstance(error, (optuna.TrialPruned, *catch)):
            trial.set_user_attr(INTERRUPTED, True)
        raise


def _examples(
    runs: list[Run], objective: Objective, catch: tuple[type[Exception], ...]
) -> list[FrozenTrial]:
    """Return trials that show the objective's parameters, which Optuna only learns by running."""
    if runs:
        return [trial for run in runs for trial in spent_trials(run.study)[: run.n_trials]]
    study = optuna.create_study(sampler=optuna.samplers.RandomSampler(seed=0))
    study.optimize(objective, n_trials=1, catch=catch)
    return study.trials
