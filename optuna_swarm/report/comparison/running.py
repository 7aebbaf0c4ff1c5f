"""Running several samplers on one objective with equal budgets and seeds, and the result."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from importlib import import_module
from numbers import Integral
from typing import Any, NamedTuple

import numpy as np
import optuna
from optuna import Study, Trial
from optuna.samplers import BaseSampler
from optuna.storages import BaseStorage
from optuna.study import StudyDirection
from optuna.trial import FrozenTrial

from optuna_swarm.report.comparison.grid import Grid, NoGrid, fixed_ranges, grid_axes
from optuna_swarm.report.comparison.page import render_page
from optuna_swarm.report.comparison.runs import (
    INTERRUPTED,
    ComparisonData,
    Run,
    measure_run,
    spent_trials,
)
from optuna_swarm.report.comparison.summary import as_text
from optuna_swarm.report.hypervolume import BestFront
from optuna_swarm.report.trials import losses_of
from optuna_swarm.samplers import SAMPLER_NAMES, make_sampler

_GRID = "grid"
_NSGA2 = "nsga2"
ALL_SAMPLERS = (*SAMPLER_NAMES, _GRID)

Objective = Callable[[Trial], float | Sequence[float]]
Factory = Callable[..., BaseSampler]
Callback = Callable[[Study, FrozenTrial], None]


@dataclass(frozen=True)
class Comparison(ComparisonData):
    """What :func:`compare` returns.

    Attributes
    ----------
    runs : tuple of Run
        One for each sampler and seed. ``pandas.DataFrame(map(vars, runs))`` makes a table of them.
    n_trials : int
        The budget of each run.
    notes : tuple of str
        What else a reader should know, such as the size of the grid.
    test_metric : str or None
        The name of the runs' ``test_error``, such as "RMSE", if it is no error rate.
    front : object or None
        With several objectives, the front of all runs, by which each run's hypervolume is scaled.

    Examples
    --------
    >>> print(comparison.summary())  # doctest: +SKIP
    >>> Path("report.html").write_text(comparison.to_html(), encoding="utf-8")  # doctest: +SKIP
    """

    def summary(self) -> str:
        """Return a table of the samplers, best first, and what can be concluded from it.

        Returns
        -------
        str
            Text for a terminal.
        """
        return as_text(self)

    def to_html(
        self,
        title: str = "Sampler comparison",
        *,
        warnings: Sequence[str] = (),
        about_data: Sequence[str] = (),
    ) -> str:
        """Return the summary, figures and every run as one page that needs no network.

        Parameters
        ----------
        title : str, default="Sampler comparison"
            The page's heading.
        warnings : list of str, optional
            Reasons to doubt the result. They stand above the verdict, as plain text.
        about_data : list of str, optional
            Lines of plain text about the data, for a section of their own.

        Returns
        -------
        str
            The HTML, of about 5 MB.
        """
        return render_page(self, title, warnings, about_data)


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
    callbacks: Sequence[Callback] = (),
) -> Comparison:
    """Run each sampler with each seed on one objective, as a study of its own.

    Parameters
    ----------
    objective : callable
        An Optuna objective.
    samplers : list of str, or dict, optional
        Any of "clpso-bfgs", "clpso", "pso", "aps", "tpe", "cmaes", "random" and "grid"; by default
        all, with "nsga2" in place of "cmaes" if there are several objectives. Or a dict from labels
        to such names, or to what makes a sampler when called with ``seed=``, such as
        ``optuna.samplers.GPSampler`` or ``PSOSampler.paper``.
    n_trials : int, default=100
        The budget of each run. Failed and pruned trials count; interrupted ones do not.
    seeds : int or list of int, default=5
        The seeds, or how many to take from 0 up.
    direction : {"minimize", "maximize"}, optional
        By default the objective's ``direction`` attribute, or else "minimize".
    directions : list of str, optional
        In place of ``direction``, for several objectives. Runs are then compared by hypervolume.
    test_error : callable, optional
        Gives the error rate, from 0 to 1, of a run's best parameters on data that the objective
        does not see. It is reported, and never used to choose.
    test_metric : str, optional
        The name of what ``test_error`` gives, such as "RMSE", if that is no error rate.
    storage : str or optuna.storages.BaseStorage, optional
        Where to keep the studies. The same call then resumes, and runs only what is missing.
    study_name : str, optional
        Studies are named ``"{study_name}/{sampler}/seed-{seed}"``. It is required with ``storage``.
        Use one name for one objective: only the SVM objectives notice a change of data.
    catch : tuple of exception types, optional
        A trial that raises one of these fails, and the run goes on, as in ``Study.optimize``.
    callbacks : list of callable, optional
        Each is called with the study and the trial after every trial, as in ``Study.optimize``.

    Returns
    -------
    Comparison
        The runs, with methods that summarise them as text and as a page.

    Notes
    -----
    Each cell of the summary is the median over seeds, with the lowest and the highest. The trials
    and seconds "to best" are small for a run that stalls early, so read them with the best value. A
    difference to the leader is "beyond the spread" if a two-sided Mann-Whitney test gives p < 0.05,
    which takes at least four seeds. There is no correction for the number of samplers, and a real
    difference may be too small to matter.

    The grid is the finest that fits in the budget, with points at the centres of equal cells and
    every choice. If two values of each number do not fit, it is left out with a note.

    You can add samplers, seeds or trials to a stored comparison, from one process at a time.
    Optuna's samplers cannot resume their random sequence, so they continue with a new seed. The
    swarm samplers take the budget as a hint, so a run that you extend can differ from one that had
    the larger budget from the start.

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
    study_directions = _checked_directions(objective, direction, directions)
    is_front = len(study_directions) > 1
    if is_front and test_error is not None:
        raise ValueError("test_error needs one objective: a front has no one best trial to test.")
    if is_front and samplers is ALL_SAMPLERS:
        samplers = [_NSGA2 if name == "cmaes" else name for name in ALL_SAMPLERS]
    factories = _factories(samplers, n_trials, is_front=is_front)
    runner = _Runner(
        objective,
        study_directions,
        optuna.storages.get_storage(storage),
        study_name or "compare",
        catch,
        callbacks,
    )

    # Seed by seed, so that a change in the machine's load falls on all samplers alike.
    finished = [
        runner.run(label, seed, factory, n_trials)
        for seed in seeds
        for label, factory in factories.items()
        if factory is not None
    ]
    # Grids come last, since they learn the search space from the other samplers' trials.
    notes = []
    for label, factory in factories.items():
        if factory is None:
            grid_runs, note = _run_grid(runner, label, seeds, n_trials, finished)
            finished += grid_runs
            notes.append(note)

    front = None
    if is_front:
        front = BestFront.of(np.concatenate([losses_of(r.study, r.trials) for r in finished]))
    runs = [measure_run(r.label, r.seed, r.study, r.budget, front) for r in finished]
    tested = tuple(_with_test_error(run, test_error) for run in runs)
    return Comparison(tested, n_trials, tuple(notes), test_metric, front)


class _FinishedStudy(NamedTuple):
    """A study that has used up its budget."""

    label: str
    seed: int
    study: Study
    budget: int

    @property
    def trials(self) -> list[FrozenTrial]:
        """The trials that count. A resumed study may have more."""
        return spent_trials(self.study)[: self.budget]


@dataclass(frozen=True)
class _Runner:
    """ComparisonData the studies of one comparison."""

    objective: Objective
    directions: list[StudyDirection]
    storage: BaseStorage
    prefix: str
    catch: tuple[type[Exception], ...]
    callbacks: Sequence[Callback]

    def run(
        self, label: str, seed: int, factory: Factory, budget: int, suffix: str = ""
    ) -> _FinishedStudy:
        """Run the trials that one study lacks. ``suffix`` follows the label in the study's name."""
        study = self._open(f"{self.prefix}/{label}{suffix}/seed-{seed}", factory, seed)
        if claim := getattr(self.objective, "claim", None):
            claim(study)  # The SVM objectives refuse a study of other data, even a finished one.
        n_missing = budget - len(spent_trials(study))
        if n_missing > 0:
            study.optimize(self._evaluate, n_missing, catch=self.catch, callbacks=self.callbacks)
        return _FinishedStudy(label, seed, study, budget)

    def example_trials(self) -> list[FrozenTrial]:
        """Run one trial in memory, since Optuna learns an objective's parameters only by that."""
        sampler = optuna.samplers.RandomSampler(seed=0)
        study = optuna.create_study(directions=self.directions, sampler=sampler)
        study.optimize(self.objective, n_trials=1, catch=self.catch)
        return study.trials

    def _open(self, name: str, factory: Factory, seed: int) -> Study:
        study = optuna.create_study(
            storage=self.storage,
            study_name=name,
            directions=self.directions,
            sampler=factory(seed=seed),
            load_if_exists=True,
        )
        if study.directions != self.directions:
            listed = ", ".join(direction.name.lower() for direction in self.directions)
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

    def _evaluate(self, trial: Trial) -> float | Sequence[float]:
        """Call the objective. A trial that ends the whole run, as Ctrl-C does, costs no budget."""
        try:
            return self.objective(trial)
        except BaseException as error:
            if not isinstance(error, (optuna.TrialPruned, *self.catch)):
                trial.set_user_attr(INTERRUPTED, True)
            raise


def _run_grid(
    runner: _Runner, label: str, seeds: list[int], budget: int, others: list[_FinishedStudy]
) -> tuple[list[_FinishedStudy], str]:
    """Return the grid's studies and a note on its size, or no studies and a note on why not."""
    if others:
        space = fixed_ranges(trial for other in others for trial in other.trials)
    else:
        space = fixed_ranges(runner.example_trials())
    try:
        counts = [len(values) for values in grid_axes(space, budget).values()]
    except NoGrid as reason:
        if not others:
            raise ValueError(f"There is no grid to run: {reason}.") from None
        return [], f"The grid is left out: {reason}."
    size = math.prod(counts)
    shape = "x".join(map(str, counts))
    factory = partial(Grid, space, budget)
    studies = [runner.run(label, seed, factory, size, suffix=f"-{shape}") for seed in seeds]
    return studies, f"The grid has {size:,} points ({shape}); seeds change only their order."


def _with_test_error(run: Run, test_error: Callable[[dict[str, Any]], float] | None) -> Run:
    if test_error is None or math.isnan(run.best_value):
        return run
    return replace(run, test_error=float(test_error(dict(run.best_params))))


def _checked_directions(
    objective: Objective, direction: str | None, directions: Sequence[str] | None
) -> list[StudyDirection]:
    if direction is not None and directions is not None:
        raise ValueError("Give direction or directions, not both.")
    given: Any = directions
    if directions is None:
        given = [direction or getattr(objective, "direction", "minimize")]
    # Optuna checks and converts them, on a study in memory.
    return optuna.create_study(directions=given).directions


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
        if source == _NSGA2:
            source = optuna.samplers.NSGAIISampler
        if source == "cmaes":
            if is_front:
                raise ValueError(f"CMA-ES takes one objective only. Use {_NSGA2!r} in its place.")
            import_module("cmaes")  # Optuna would miss it only in the middle of the comparison.
        if source == _GRID:
            factories[label] = None
            continue
        if isinstance(source, str) and source not in ALL_SAMPLERS:
            known = ", ".join([*ALL_SAMPLERS, _NSGA2])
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
