"""Stored studies outlive the code that made them."""

import json
import shutil
from pathlib import Path

import numpy as np
import optuna
import pytest
from scipy.optimize import least_squares

from optuna_swarm import CLPSOBFGSSampler, local_optima, recommend
from optuna_swarm.algorithms.local import line_search as local_objective
from optuna_swarm.algorithms.local.bfgs import BFGS
from optuna_swarm.samplers import records, search_trace
from tests.samplers import stored, trajectories
from tests.samplers.support import (
    bowl,
    decay,
    design,
    distinct,
    fit,
    mixed,
    needs_constraints,
    open_storage,
    phases,
    run,
    sphere,
    two_bowls,
)

FIXTURES = Path(__file__).parent / "fixtures"
"""Journals written by the release that introduced their format. Never regenerate them."""


def load(journal, name, sampler, folder):
    kept = open_storage(str(shutil.copy(FIXTURES / journal, folder)))
    storage = optuna.storages.InMemoryStorage()  # for speed; the records stay as they are
    optuna.copy_study(from_study_name=name, from_storage=kept, to_storage=storage)
    return optuna.load_study(study_name=name, storage=storage, sampler=sampler)


def endings(study):
    return [step.ended for step in search_trace(study) if step.ended]


@pytest.mark.parametrize("name", trajectories.RUNS)
def test_seeded_runs_are_as_recorded(name):
    recorded = json.loads(trajectories.RECORDED.read_text())[name]
    for params, expected in zip(trajectories.trajectory(name), recorded, strict=True):
        assert params.pop("kind", None) == expected.pop("kind", None)
        assert params == pytest.approx(expected, rel=1e-3, abs=1e-4)


def test_format_1_opens_whole(sampler_class, tmp_path):
    study = load("format-1.log", sampler_class.__name__, sampler_class(seed=0), tmp_path)
    kept = study.trials
    assert [step.phase for step in search_trace(study)][1:] == phases(study)[1:]
    study.optimize(mixed, n_trials=30)
    assert study.trials[: len(kept)] == kept
    assert distinct(study) == len(kept) + 30


def test_format_1_keeps_its_optima(tmp_path):
    optima = local_optima(load("format-1.log", "two wells", None, tmp_path))
    assert sorted(round(o.params["x"], 3) for o in optima if o.converged) == [-1, 1]


UNFINISHED = ["format-1-unfinished.log", "format-2-unfinished.log"]


@pytest.mark.parametrize("journal", UNFINISHED)
def test_a_stored_study_converges_when_continued(journal, sampler_class, tmp_path):
    study = load(journal, sampler_class.__name__, sampler_class(seed=0), tmp_path)
    if sampler_class is CLPSOBFGSSampler:
        study.optimize(bowl, n_trials=70)
        assert study.best_value < 1e-12
    else:
        last = len(study.trials) + 600
        while len(study.trials) < last and study.best_value >= 0.01:
            study.optimize(lambda trial: sphere(trial, 3), n_trials=50)
        assert study.best_value < 0.01  # the best of as many random trials is about 0.4


@pytest.mark.parametrize("journal", UNFINISHED)
def test_a_stored_search_of_the_paper_converges_when_continued(journal, tmp_path):
    study = load(journal, "paper", CLPSOBFGSSampler.paper(0, budget=20), tmp_path)
    study.optimize(bowl, n_trials=90)
    assert study.best_value < 1e-8
    assert "stalled" not in endings(study)


def continued(objective, folder):
    study = load("format-2-unfinished.log", objective.__name__, CLPSOBFGSSampler(seed=0), folder)
    kept = study.trials
    study.optimize(objective, n_trials=80)
    assert study.trials[: len(kept)] == kept
    return study


@needs_constraints  # Optuna 5 stored them, in a form that Optuna 4 does not read.
def test_format_2_goes_on_with_constraints(tmp_path):
    assert continued(design, tmp_path).best_value == pytest.approx(2.0625 - 6**0.5, abs=1e-4)


def test_format_2_goes_on_with_residuals_and_several_objectives(tmp_path):
    least = 2 * least_squares(lambda p: decay(*p), [1, 1, 1]).cost
    assert continued(fit, tmp_path).best_value == pytest.approx(least, rel=1e-6)
    study = continued(two_bowls, tmp_path)
    front = np.abs([trial.values for trial in study.best_trials]) / [9, 9e6]
    assert np.median(np.sqrt(front).sum(axis=1)) < 1.02


def load_format_3(name, folder):
    return load("format-3-unfinished.log", name, CLPSOBFGSSampler(seed=0), folder)


def test_format_3_goes_on_with_a_search_that_leaves_out_an_idle_parameter(tmp_path):
    study = load_format_3("with_idle", tmp_path)
    before = study.trials
    assert records.read_note(before[-1]).claim.plan.idle == (0,)
    study.optimize(stored.with_idle, n_trials=50)
    assert study.trials[: len(before)] == before
    assert study.best_value < 1e-12


def test_format_3_keeps_errors_repeats_and_the_mark_of_known_constraints(tmp_path):
    assert recommend(load_format_3("with_errors", tmp_path)).noise == "noisy"
    study = load_format_3("bits", tmp_path)
    study.optimize(stored.bits, n_trials=10)
    assert phases(study).count("repeat") == 1
    with pytest.raises(ValueError, match="known_constraints"):
        load_format_3("limited", tmp_path).optimize(bowl, n_trials=1)


def test_priors_of_format_1_are_still_tried(tmp_path):
    study = load("priors-1.log", "priors", CLPSOBFGSSampler(seed=0), tmp_path)
    study.optimize(bowl, n_trials=2)
    found = sorted(trial.params["x0"] for trial in study.trials)
    assert found == pytest.approx([-1.0323, 0.4966, 1.0, 1.0276], abs=1e-4)


def test_mixtures_of_format_1_still_hold(tmp_path):
    study = load("mixtures-1.log", "mixtures", CLPSOBFGSSampler(seed=0), tmp_path)
    study.optimize(stored.recipe, n_trials=6)
    for trial in study.trials:
        shares = [trial.params[name] for name in "abc"]
        assert sum(shares) == pytest.approx(1)
        assert 0 in shares
        assert trial.params["m"] + trial.params["n"] == 10


@pytest.mark.parametrize("change", ["stamp", "constant", "setting"])
def test_a_search_that_cannot_be_replayed_is_superseded(change, monkeypatch):
    study = run(CLPSOBFGSSampler(seed=0, n_startup_trials=8), bowl, 25)
    best = study.best_trial.number
    if change == "stamp":
        monkeypatch.setattr(BFGS, "name", "bfgs/1000")
    if change == "constant":
        monkeypatch.setattr(local_objective, "_FIRST_PROBE", 3 * local_objective._FIRST_PROBE)
    study.sampler = CLPSOBFGSSampler(seed=0, initial_step=0.02 if change == "setting" else 0.1)
    study.optimize(bowl, n_trials=70)
    trace = search_trace(study)
    assert (trace[25].ended, trace[26].search) == ("superseded", best)
    assert study.best_value < 1e-12


def test_a_newer_format_is_refused_and_nothing_is_lost(sampler_class):
    study = run(sampler_class(seed=0), bowl, 5)
    newer = {records.RECORD_KEY: {"format": records.FORMAT + 1}}
    study.add_trial(optuna.create_trial(value=1e9, system_attrs=newer))
    before = study.trials
    for read in (local_optima, lambda s: s.optimize(bowl, n_trials=1)):
        with pytest.raises(ValueError, match="Upgrade optuna-swarm"):
            read(study)
    assert study.trials[:6] == before
