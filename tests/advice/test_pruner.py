import math
import pickle

import numpy as np
import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optuna.pruners import NopPruner
from optuna.samplers import RandomSampler
from optuna.trial import TrialState, create_trial

from optuna_swarm import SwarmPruner, report_cost, report_step, should_prune
from optuna_swarm.advice import curves
from tests.advice.support import constrained, run

STEPS = range(1, 13)


def falling(trial, step):
    return trial.suggest_float("x", 0, 1) + 1 / step


def training(curve, steps=STEPS, price=None):
    def objective(trial):
        for step in steps(trial) if callable(steps) else steps:
            if price:
                report_cost(trial, price(trial) * step)
            report_step(trial, value := curve(trial, step), step)
            if should_prune(trial):
                raise optuna.TrialPruned
        return value

    return objective


def pruned(curve, n_trials=40, seed=0, steps=STEPS, **options):
    options = {"pruner": SwarmPruner()} | options
    return run(training(curve, steps), n_trials, RandomSampler(seed), **options)


def lengths(study):
    return [len(trial.intermediate_values) for trial in study.trials]


def regret(study):
    """Return how much better in ``x`` the best of all trials was than the best complete one."""
    return study.best_params["x"] - min(trial.params["x"] for trial in study.trials)


def test_most_steps_are_saved_and_the_best_trial_is_kept():
    studies = [pruned(falling, seed=seed) for seed in range(3)]
    assert np.mean([lengths(study) for study in studies]) < 0.3 * len(STEPS)
    assert [regret(study) for study in studies] == [0] * 3


@settings(max_examples=5)
@given(st.sampled_from([-1e30, -1.0, 1e-9]), st.integers(0, 99))
def test_units_and_direction_change_nothing(factor, seed):
    direction = "minimize" if factor > 0 else "maximize"
    scaled = pruned(lambda *at: factor * falling(*at), 15, seed, direction=direction)
    assert lengths(scaled) == lengths(pruned(falling, 15, seed))


def test_noisy_curves_keep_a_good_trial():
    def noisy(trial, step):
        return falling(trial, step) + rng.normal(0, 0.2) * (step < STEPS[-1])

    rng = np.random.default_rng(0)
    studies = [pruned(noisy, seed=seed) for seed in range(4)]
    assert np.mean([regret(study) for study in studies]) < 0.05
    assert np.mean([lengths(study) for study in studies]) < 0.5 * len(STEPS)


def test_slow_starters_that_end_best_are_kept():
    def crossing(trial, step):
        x = trial.suggest_float("x", 0, 1)
        return x + 3 * (1 - x) * math.exp(-step / 3)

    found = [regret(pruned(crossing, seed=seed)) for seed in range(5)]
    median = [
        regret(pruned(crossing, seed=s, pruner=optuna.pruners.MedianPruner())) for s in range(5)
    ]
    assert np.mean(found) < min(0.03, np.mean(median))


def test_where_trials_return_their_best_report_a_later_rise_does_not_count():
    def objective(trial):
        x, speed = trial.suggest_float("x", 0, 1), trial.suggest_float("speed", 0.5, 3)
        losses = [x + math.log(step * speed / 3) ** 2 for step in STEPS]
        for step, loss in zip(STEPS, losses, strict=True):
            trial.report(loss, step)
            if trial.should_prune():
                raise optuna.TrialPruned
        return min(losses)

    def best(pruner, seed):
        return run(objective, 25, RandomSampler(seed), pruner=pruner).best_value

    assert np.mean([best(SwarmPruner(), s) - best(NopPruner(), s) for s in range(4)]) < 0.01


def test_steps_may_differ_between_trials_and_start_at_0():
    def steps(trial):
        return [*range(0, 60, 3 + trial.number % 5), 60]

    study = pruned(lambda trial, step: falling(trial, step + 5), steps=steps)
    assert len(study.get_trials(states=[TrialState.PRUNED])) > 25
    assert regret(study) < 0.02


@pytest.mark.parametrize("steps", [[2**i for i in range(1, 11)], [i * i for i in STEPS]])
def test_a_longer_step_is_not_taken_for_a_dearer_one(steps):
    def curve(trial, step):
        return falling(trial, 1 + steps.index(step))

    priced = run(training(curve, steps, lambda t: 1), 20, RandomSampler(0), pruner=SwarmPruner())
    assert lengths(priced) == lengths(pruned(curve, 20, steps=steps))
    assert regret(priced) < 0.02


@pytest.mark.parametrize("blank", [math.nan, math.inf, 1e308])
def test_steps_at_which_no_trial_has_a_value_count_as_not_reported(blank):
    study = pruned(lambda trial, step: blank if step < 3 else falling(trial, step), 20)
    without = pruned(falling, 20, steps=STEPS[2:])
    assert lengths(study) == [2 + length for length in lengths(without)]


def test_values_too_large_to_forecast_are_not_pruned():
    assert lengths(pruned(lambda trial, step: 1e300 * falling(trial, step), 6)) == [len(STEPS)] * 6


def test_a_diverged_run_stops_at_once_and_flat_curves_do_no_harm():
    study = pruned(lambda t, step: math.nan if t.number % 3 == 2 else falling(t, step), 12)
    assert lengths(study)[2::3] == [1] * 4
    assert pruned(lambda trial, step: 1.0, 8).best_value == 1


def test_nothing_is_pruned_without_a_curve_to_compare_or_at_the_last_step():
    study = optuna.create_study(pruner=SwarmPruner())
    first = study.ask()
    assert not first.should_prune()
    first.report(0, 1)
    assert not first.should_prune()
    study.tell(first, 0)
    second = study.ask()
    second.report(9, 1)
    assert not second.should_prune()


def test_an_infeasible_trial_is_not_the_one_to_beat():
    sampler = constrained(lambda params: 0.5 - params["x"])
    study = run(training(falling), 40, sampler, pruner=SwarmPruner())
    best = min((t for t in study.trials if t.params["x"] >= 0.5), key=lambda t: t.params["x"])
    assert best.state == TrialState.COMPLETE


def test_a_dear_trial_must_promise_more():
    def stop(price):
        study = run(training(falling, price=lambda t: 1), 12, pruner=NopPruner())
        study.pruner = SwarmPruner()
        study.enqueue_trial({"x": sorted(t.params["x"] for t in study.trials)[1] + 1e-3})
        study.optimize(training(falling, price=lambda t: price), n_trials=1)
        return lengths(study)[-1]

    assert stop(1000) < stop(0.001)


def priced(totals):
    """Return how far a leading trial gets at these costs, where the others' are 1, 2, 3, ..."""
    study = run(training(falling, price=lambda t: 1), 6, pruner=NopPruner())
    study.pruner = SwarmPruner()
    study.enqueue_trial({"x": 0.0})
    trial = study.ask()
    for step, total in zip(STEPS, totals, strict=True):
        report_cost(trial, total)
        trial.report(falling(trial, step), step)
        if trial.should_prune():
            break
    return step


def test_steps_that_grow_ever_dearer_stop_a_trial_before_they_ruin_the_study():
    totals = 2.0 ** np.array(STEPS) / 4
    assert totals[priced(totals) - 1] < 0.02 * totals[-1]


def test_one_slow_step_stops_nothing():
    assert priced([step + 15 * (step >= 5) for step in STEPS]) == len(STEPS)


def test_a_slow_learner_is_kept_though_the_first_trial_has_levelled_out():
    def learning(trial, step):
        x = trial.suggest_float("x", 0, 1)
        return x + (2 - x) * math.exp(-step * (0.12 + x))

    assert np.mean([regret(pruned(learning, 20, s, range(1, 31))) for s in range(4)]) < 0.1


def test_a_study_that_is_loaded_again_is_pruned_as_before():
    study = pruned(falling, 10)
    for _ in range(10):
        study = pickle.loads(pickle.dumps(study))
        study.optimize(training(falling), n_trials=1)
    assert lengths(study) == lengths(pruned(falling, 20))


def test_one_pruner_can_serve_several_studies():
    pruner = SwarmPruner()
    pruned(falling, 15, seed=1, pruner=pruner, direction="maximize")
    assert lengths(pruned(falling, 15, pruner=pruner)) == lengths(pruned(falling, 15))


@pytest.mark.parametrize("pruner", [SwarmPruner(), None, NopPruner()])
def test_several_objectives_keep_their_front(pruner):
    def both(trial, step):
        size = trial.suggest_float("size", 0, 1)
        return falling(trial, step) + 1 - size, -size

    study = pruned(both, 50, directions=["minimize", "maximize"], pruner=pruner)
    complete = study.get_trials(states=[TrialState.COMPLETE])
    assert len(complete) == 50 if isinstance(pruner, NopPruner) else len(complete) < 30
    whole = pruned(both, 50, directions=study.directions, pruner=NopPruner())
    front = {trial.number for trial in whole.best_trials}
    assert len(front & {trial.number for trial in complete}) >= 0.75 * len(front)


def test_should_prune_takes_any_trial_and_nothing_else():
    assert not should_prune(optuna.trial.FixedTrial({}))
    with pytest.raises(TypeError, match="objective's trial"):
        should_prune(3)


def add_curves(study, ends, state=TrialState.COMPLETE, steps=STEPS[:4]):
    for end in ends:
        reports = {step: end + 1 / step - 1 / 4 for step in steps}
        value = end if state == TrialState.COMPLETE else None
        study.add_trial(create_trial(state=state, value=value, intermediate_values=reports))


def is_stopped(study, end):
    trial = study.ask()
    trial.report(end + 1 - 1 / 4, 1)
    return trial.should_prune()


def test_the_best_trial_of_a_long_study_is_remembered():
    study = optuna.create_study(pruner=SwarmPruner())
    add_curves(study, [0, *np.linspace(5, 6, 250)])
    assert is_stopped(study, 4)
    assert not is_stopped(study, -1)


def test_a_trial_that_finishes_after_later_ones_is_still_read():
    study = optuna.create_study(pruner=SwarmPruner())
    slow = study.ask()
    add_curves(study, np.linspace(5, 6, 10))
    assert not is_stopped(study, 4)
    for step in STEPS[:4]:
        slow.report(1 / step - 1 / 4, step)
    study.tell(slow, 0)
    assert is_stopped(study, 4)


def test_all_pruned_trials_count_towards_the_next_that_may_finish():
    """After 50 complete trials, pruned ones must cost 51 times the 3 steps that are left."""
    study = optuna.create_study(pruner=SwarmPruner())
    add_curves(study, np.linspace(0, 1, 50))
    add_curves(study, [5] * 153, TrialState.PRUNED, steps=[1])
    assert is_stopped(study, 5)
    add_curves(study, [5], TrialState.PRUNED, steps=[1])
    assert not is_stopped(study, 5)


@pytest.mark.parametrize("pruner", [SwarmPruner(), None])
def test_a_decision_reads_only_new_trials_and_compares_a_bounded_number(pruner, monkeypatch):
    def on_the_front(trial):
        for step in (1, 4):
            report_step(trial, values := [trial.number + 1 / step, -trial.number], step)
        return values

    def read_curve(trial, original=curves.read_curve):
        read.append(trial.number)
        return original(trial)

    study = run(on_the_front, 300, directions=["minimize"] * 2, pruner=pruner)
    trial, read = study.ask(), []
    report_step(trial, [500, 500], 1)
    assert should_prune(trial)
    study.optimize(on_the_front, n_trials=1)
    monkeypatch.setattr(curves, "read_curve", read_curve)
    monkeypatch.delattr(type(study._storage), "get_all_trials")
    assert should_prune(trial)
    assert read == [300, 301]
    sample = curves.read_sample(study, trial.number)
    assert len(sample.latest) == 100
    assert len(sample.complete) <= 200
