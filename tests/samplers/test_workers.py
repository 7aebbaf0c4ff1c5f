"""Workers shorten a descent, and the guarantees of sharing hold for every local method."""

from collections import Counter

import numpy as np
import optuna
import pytest
from scipy.optimize import rosen, rosen_der

from benchmarks.samplers.rounds import simulated
from optuna_swarm import CLPSOBFGSSampler, local_optima
from optuna_swarm.samplers import records, search_trace
from tests.samplers.support import (
    CENTRE,
    bowl,
    design,
    distinct,
    fit,
    inexact,
    points,
    report,
    run,
    run_rounds,
    sloped,
    sphere,
    suggest,
)


def new_study(seed=0):
    return optuna.create_study(sampler=CLPSOBFGSSampler(seed=seed))


def plans(study):
    notes = (records.read_note(trial) for trial in study.get_trials(deepcopy=False))
    return [note.claim.plan for note in notes if note.claim]


@pytest.mark.parametrize(("with_gradient", "speed_up"), [(True, 2), (False, 4)])
def test_eight_workers_need_several_times_fewer_rounds(with_gradient, speed_up):
    def objective(trial):
        x = suggest(trial, 5, 2)
        if with_gradient:
            report(trial, rosen_der(x))
        return rosen(x)

    def start():
        study = new_study()
        study.enqueue_trial({f"x{i}": 0.1 * i for i in range(5)})
        return study

    alone = run_rounds(start(), objective, 1, 70 if with_gradient else 330) < 1e-8
    assert alone.any()
    assert run_rounds(start(), objective, 8, (alone.argmax() + 1) // speed_up).min() < 1e-8


@pytest.mark.parametrize(("with_gradient", "rounds"), [(True, 40), (False, 110)])
def test_workers_that_run_freely_wait_for_no_round(with_gradient, rounds):
    """One worker takes about 55 and 250 rounds."""
    assert simulated("freely", 8, with_gradient, 0) < rounds


def test_a_quadratic_is_solved_without_probes():
    def ellipsoid(trial):
        return float((suggest(trial, 5) - CENTRE) ** 2 @ np.logspace(0, 6, 5))

    assert run(CLPSOBFGSSampler(seed=0), ellipsoid, 60).best_value < 1e-8


def test_many_workers_find_several_optima_at_once():
    def objective(trial):
        x, y = suggest(trial, 2)
        return (x * x + y - 11) ** 2 + (x + y * y - 7) ** 2

    study = new_study()
    run_rounds(study, objective, 16, 24)
    assert sum(optimum.value < 1e-3 for optimum in local_optima(study)) >= 3
    assert max(plan.beside for plan in plans(study)) >= 3


def test_workers_that_ask_at_the_same_moment_take_different_slots():
    """The last to be numbered decides first, so none of them sees an earlier one's claim."""
    study, twin = new_study(), new_study()
    for _ in range(8):
        trials = [study.ask() for _ in range(6)]
        for trial, value in [(trial, sloped(trial)) for trial in reversed(trials)]:
            study.tell(trial, value)
    run_rounds(twin, sloped, 6, 8)
    for trials in (study.trials[-6:], twin.trials[-6:]):
        slots = [claim.slot for trial in trials if (claim := records.read_note(trial).claim)]
        assert len(slots) >= 5
        assert slots == sorted(set(slots))


def test_a_search_follows_the_number_of_workers():
    study = new_study()
    run_rounds(study, sloped, 6, 5)
    study.optimize(sloped, n_trials=25)
    assert [plans(study)[0].width, plans(study)[-1].width] == [6, 1]
    assert "superseded" in {step.ended for step in search_trace(study)}


def test_dead_workers_do_not_lengthen_the_wait_for_a_claim():
    study = run(CLPSOBFGSSampler(seed=0, n_startup_trials=5), bowl, 12)
    for _ in range(64):
        bowl(study.ask())
    study.optimize(bowl, n_trials=8)
    assert any(step.search is not None for step in search_trace(study)[-8:])


@pytest.mark.parametrize(("workers", "dimension", "rounds"), [(2, 2, 30), (3, 2, 30), (32, 5, 10)])
def test_an_exact_optimum_is_not_evaluated_again(workers, dimension, rounds):
    study = new_study()
    run_rounds(study, lambda trial: sphere(trial, dimension), workers, rounds)
    assert study.best_value < 1e-20
    assert distinct(study) == workers * rounds


def test_of_searches_that_meet_only_one_goes_on():
    study = new_study()
    run_rounds(study, sphere, 32, 10)
    endings = {note.ended for t in study.trials if (note := records.read_note(t)).ended}
    outcomes = Counter(ending.outcome for ending in endings)
    assert outcomes["converged"] <= 1 < outcomes["known"]


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:The value nan is not acceptable")
@pytest.mark.parametrize("objective", [bowl, sloped, design, fit, inexact])
@pytest.mark.parametrize("workers", [1, 5, 14])
def test_the_next_trial_depends_only_on_the_stored_study(objective, workers):
    """However trials overlap, fail or hang, a warm sampler and a new one agree."""

    def simulate(keep_sampler):
        rng, running, study = np.random.default_rng(workers), [], new_study()
        for number in range(70 + 4 * workers):
            if not keep_sampler and number % 5 == 0:
                study.sampler = CLPSOBFGSSampler(seed=0)
            trial = study.ask()
            value = objective(trial)
            if rng.random() > 0.01:
                running.append((trial, value if rng.random() > 0.02 else float("nan")))
            while len(running) >= workers:
                study.tell(*running.pop(rng.integers(min(len(running), 3))))
        return study

    warm = simulate(keep_sampler=True)
    assert points(warm) == points(simulate(keep_sampler=False))
    assert distinct(warm) == len(warm.trials)
    notes = [records.read_note(trial) for trial in warm.trials]
    claims = Counter((c.plan.index, c.slot) for n in notes if (c := n.claim) and not c.replaces)
    assert set(claims.values()) == {1} or (not claims and any(note.radius for note in notes))
