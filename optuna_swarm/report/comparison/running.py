"""Running several samplers on one objective with equal budgets and seeds."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from importlib import import_module
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import optuna
from optuna import Study, Trial
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage
from optuna.trial import FrozenTrial

from optuna_swarm.report.comparison.grid import Grid, NoGrid, steady_space
from optuna_swarm.report.comparison.results import Comparison
from optuna_swarm.report.comparison.runs import INTERRUPTED, Run, measure, spent_trials
from optuna_swarm.report.fronts import BestFront
from optuna_swarm.report.trials import losses_of
from optuna_swarm.samplers import SAMPLER_NAMES, make_sampler

GRID = "grid"
ALL_SAMPLERS = (*SAMPLER_NAMES, GRID)

NSGA2 = "nsga2"

Objective = Callable[[Trial], float | Sequence[float]]
Factory = Callable[..., BaseSampler]


def compare(
    objective: Objective,
    samplers: Sequence[str] | Mapping[str, str | Factory] = ALL_SAMPLERS,
    *,
    n_trials: int = 100,
    seeds: int | Iterable[int] = 5,
    direction: str | None = None,
    directions: Sequence[str] | None = None,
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
        An Optuna objective.
    samplers : list of str, or dict
        Any of "clpso-bfgs", "clpso", "pso", "aps", "tpe", "cmaes", "random" and "grid"; by default
        all, with "nsga2" in place of "cmaes" if there are several objectives. Or a dict from labels
        to such names, or to what makes a sampler when called with ``seed=``, such as
        ``optuna.samplers.GPSampler`` or ``PSOSampler.paper``.
    n_trials : int
        The budget of each run. Failed and pruned trials count; interrupted ones do not.
    seeds : int or list of int
        The seeds, or how many to take from 0 up.
    direction : "minimize" or "maximize", optional
        By default the objective's ``direction`` attribute, or else "minimize".
    directions : list of str, optional
        In place of ``direction``, for several objectives. Runs are then compared by hypervolume.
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
    if direction is not None and directions is not None:
        raise ValueError("Give direction or directions, not both.")
    if directions is None:
        directions = [direction or getattr(objective, "direction", "minimize")]
    is_front = len(optuna.create_study(directions=directions).directions) > 1
    if is_front and test_error is not None:
        raise ValueError("test_error needs one objective: a front has no one best trial to test.")
    if is_front and samplers is ALL_SAMPLERS:
        samplers = [NSGA2 if name == "cmaes" else name for name in ALL_SAMPLERS]
    factories = _factories(samplers, n_trials, is_front=is_front)
    storage = optuna.storages.get_storage(storage)

    def run(label: str, seed: int, factory: Factory, budget: int, key: str) -> _Spent:
        name = f"{study_name or 'compare'}/{key}/seed-{seed}"
        study = _open(storage, name, directions, factory, seed)
        if claim := getattr(objective, "claim", None):
            claim(study)  # The SVM objectives refuse a study of other data, even a finished one.
        if (missing := budget - len(spent_trials(study))) > 0:
            marking = partial(_marking_interruptions, objective, catch)
            study.optimize(marking, n_trials=missing, catch=catch, callbacks=callbacks)
        return _Spent(label, seed, study, budget)

    # Seed by seed, so that a change in the machine's load falls on all samplers alike.
    runs = [
        run(label, seed, factory, n_trials, label)
        for seed in seeds
        for label, factory in factories.items()
        if factory is not None
    ]
    notes = []
    for label in (label for label, factory in factories.items() if factory is None):
        grid = partial(Grid, steady_space(_examples(runs, objective, directions, catch)), n_trials)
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
    front = None
    if is_front:
        front = BestFront.of(np.concatenate([losses_of(r.study, r.trials) for r in runs]))
    results = (_tested(measure(*spent, front), test_error) for spent in runs)
    return Comparison(tuple(results), n_trials, tuple(notes), test_metric, front)


class _Spent(NamedTuple):
    """A study that has used up its budget."""

    label: str
    seed: int
    study: Study
    budget: int

    @property
    def trials(self) -> list[FrozenTrial]:
        return spent_trials(self.study)[: self.budget]


def _tested(run: Run, test_error: Callable[[dict[str, Any]], float] | None) -> Run:
    if test_error is None or math.isnan(run.best_value):
        return run
    return replace(run, test_error=float(test_error(dict(run.best_params))))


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
    samplers: Sequence[str] | Mapping[str, str | Factory], budget: int, *, is_front: bool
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
        if source == NSGA2:
            source = optuna.samplers.NSGAIISampler
        if source == "cmaes":
            if is_front:
                raise ValueError(f"CMA-ES takes one objective only. Use {NSGA2!r} in its place.")
            import_module("cmaes")  # Optuna would miss it only in the middle of the comparison.
        if source == GRID:
            factories[label] = None
            continue
        if isinstance(source, str) and source not in ALL_SAMPLERS:
            known = ", ".join([*ALL_SAMPLERS, NSGA2])
            raise ValueError(f"Unknown sampler {source!r}: choose from {known}.")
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


def _open(
    storage: BaseStorage, name: str, directions: Sequence[Any], factory: Factory, seed: int
) -> Study:
    wanted = optuna.create_study(directions=directions).directions
    study = optuna.create_study(
        storage=storage,
        study_name=name,
        directions=directions,
        sampler=factory(seed=seed),
        load_if_exists=True,
    )
    if study.directions != wanted:
        listed = ", ".join(direction.name.lower() for direction in wanted)
        raise ValueError(
            f"The stored study {name!r} has another direction than {listed}. "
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
) -> float | Sequence[float]:
    """Evaluate the objective. A trial that ends the whole run, as Ctrl-C does, costs no budget."""
    try:
        return objective(trial)
    except BaseException as error:
        if not isinstance(error, (optuna.TrialPruned, *catch)):
            trial.set_user_attr(INTERRUPTED, True)
        raise


def _examples(
    runs: list[_Spent],
    objective: Objective,
    directions: Sequence[Any],
    catch: tuple[type[Exception], ...],
) -> list[FrozenTrial]:
    """Return trials that show the objective's parameters, which Optuna only learns by running."""
    if runs:
        return [trial for run in runs for trial in run.trials]
    study = optuna.create_study(
        directions=directions, sampler=optuna.samplers.RandomSampler(seed=0)
    )
    study.optimize(objective, n_trials=1, catch=catch)
    return study.trials
