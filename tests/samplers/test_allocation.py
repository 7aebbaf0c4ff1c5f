"""Who gets a trial of the default sampler, and what that gains on spaces as people write them."""

import collections
import math

import numpy as np
import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st

from optuna_swarm import CLPSOBFGSSampler, local_optima
from optuna_swarm.algorithms.base import Observation
from optuna_swarm.algorithms.hybrid.allocator import choose
from optuna_swarm.algorithms.hybrid.gains import Gains
from optuna_swarm.algorithms.hybrid.state import Bid
from optuna_swarm.algorithms.notes import Note, Source
from optuna_swarm.samplers import records
from tests.samplers.support import constrain, points, run, sphere, suggest
from tests.samplers.test_algorithm_contract import proposals_after_shuffles


def sources(study):
    return [records.read_note(trial).source for trial in study.get_trials(deepcopy=False)]


def shares(bids):
    rng = np.random.default_rng(0)
    counts = collections.Counter(choose(bids, rng) for _ in range(2000))
    return {source: counts[source] / 2000 for source in bids}


def test_the_fastest_source_takes_its_claim_and_a_slower_one_does_not():
    rivals = {Source.MODEL: Bid(pace=1.0, floor=1.0)}
    assert shares({Source.SEARCH: Bid(2.0, claim=1.0)} | rivals)[Source.SEARCH] == 1
    assert shares({Source.SEARCH: Bid(0.5, claim=1.0)} | rivals)[Source.SEARCH] == 0
    half = shares({Source.SEARCH: Bid(2.0, claim=0.5)} | rivals)
    assert half[Source.SEARCH] == pytest.approx(0.5, abs=0.04)


def test_the_lot_favours_the_source_that_gains_and_keeps_a_floor():
    found = shares({Source.MODEL: Bid(floor=0.1), Source.STEP: Bid(rate=3.0, floor=0.1)})
    assert found[Source.MODEL] == pytest.approx(0.1 / 1.2, abs=0.02)


@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 2), st.sampled_from(Source)), max_size=25),
    st.randoms(),
)
def test_gains_do_not_depend_on_the_order_of_the_trials(outcomes, random):
    x, active = np.zeros(1), np.ones(1, dtype=bool)
    trials = [
        Observation(number, x, active, value, violation, note=Note("model", source=source))
        for number, (value, violation, source) in enumerate(outcomes)
    ]
    measured = []
    for order in (trials, random.sample(trials, len(trials))):
        gains = Gains()
        for trial in order:
            gains.tell(trial)
            gains.long_run_rate(Source.MODEL, len(trials))  # fills the cache
        rates = [gains.long_run_rate(source, len(trials)) for source in Source]
        measured.append((gains.records, gains.is_level, rates))
    assert measured[0] == measured[1]


def test_the_best_particle_gains_among_many_bits():
    couplings = np.triu(np.random.default_rng(1).normal(size=(30, 30)), 1)

    def energy(trial):
        spins = np.array([trial.suggest_categorical(f"s{i}", [-1, 1]) for i in range(30)])
        return float(spins @ couplings @ spins)

    study = run(CLPSOBFGSSampler(seed=0), energy, 130)
    random = run(optuna.samplers.RandomSampler(0), energy, 130)
    values = np.minimum.accumulate([trial.value for trial in study.trials])
    assert Source.FLIP in [sources(study)[i + 1] for i in np.flatnonzero(np.diff(values))]
    assert study.best_value < 1.3 * random.best_value < 0


def test_differences_do_not_swallow_a_rugged_space_of_many_floats():
    centre = np.random.default_rng(0).uniform(-3, 3, 30)

    def terraces(trial):
        offsets = suggest(trial, 30) - centre
        return float(np.floor(2 * np.abs(offsets)).sum() + 1e-3 * offsets @ offsets)

    study = run(CLPSOBFGSSampler(seed=0), terraces, 200)
    assert sources(study).count(Source.SEARCH) < 100
    assert study.best_value < 0.7 * min(trial.value for trial in study.trials[:10])


@pytest.mark.parametrize("seed", range(3))
def test_a_design_with_whole_numbers_is_feasible_and_good_early(seed):
    def shelf(trial):
        ribs, layers = trial.suggest_int("ribs", 1, 30), trial.suggest_int("layers", 1, 8)
        depth, gauge = trial.suggest_float("depth", 1, 20), trial.suggest_float("gauge", 0.1, 4)
        stiffness = ribs * gauge * depth**3 * layers**0.5
        constrain(trial, 9000 / stiffness - 1, depth / gauge - 12, ribs * gauge - 9)
        return ribs * depth * gauge + 6 * layers

    study = run(CLPSOBFGSSampler(seed=seed), shelf, 30)
    costs = [trial.value for trial in study.trials if records.violation(trial) == 0]
    assert min(costs) < 1.4 * 33.4  # the least cost, at one rib of depth 18.1 and one layer


def test_trials_spread_evenly_while_all_values_are_equal():
    study = run(CLPSOBFGSSampler(seed=0), lambda trial: 0 * sphere(trial, 2), 45)
    x = np.array([[*trial.params.values()] for trial in study.trials])
    assert np.abs(x).max() < 5
    assert np.histogram2d(*x.T, bins=4, range=[[-5, 5]] * 2)[0].min() >= 1


def test_choices_that_are_numbers_are_searched_by_their_order():
    sizes = [2**power for power in (5, 0, 9, 3, 7, 1, 8, 2, 6, 4)]

    def objective(trial):
        powers = [math.log2(trial.suggest_categorical(name, sizes)) for name in "abcd"]
        return float(np.square(np.subtract(powers, [2, 7, 4, 5])).sum())

    assert (
        np.median([run(CLPSOBFGSSampler(seed=s), objective, 30).best_value for s in range(3)]) == 0
    )


@pytest.mark.parametrize("kind", ["number", "choice"])
def test_the_other_parameters_are_chosen_for_an_enqueued_one(kind):
    def objective(trial):
        if kind == "number":
            load = trial.suggest_float("load", 0, 1)
        else:
            load = {"low": 0, "high": 1}[trial.suggest_categorical("load", ["low", "high"])]
        trial.set_user_attr("miss", (trial.suggest_float("speed", 0, 1) - 0.1 - 0.8 * load) ** 2)
        return trial.user_attrs["miss"] + load

    study, rng = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0)), np.random.default_rng(0)
    for load in rng.random(40).tolist():
        study.enqueue_trial({"load": load if kind == "number" else ["low", "high"][load > 0.5]})
        study.optimize(objective, n_trials=1)
    assert np.median([trial.user_attrs["miss"] for trial in study.trials[-15:]]) < 0.005


def with_idle(trial):
    x = suggest(trial, 5, 2)
    trial.suggest_int("threads", 1, 64), trial.suggest_categorical("log", ["off", "on", "all"])
    return float((1 - x[0]) ** 2 + 5 * (x[1] - x[0] ** 2) ** 2)


@pytest.fixture(scope="module")
def idle_study():
    return run(CLPSOBFGSSampler(seed=0), with_idle, 130)


def test_idle_parameters_keep_varying_and_cost_no_probes(idle_study):
    best = sorted(idle_study.trials, key=lambda trial: trial.value)[:13]
    assert np.std([trial.params["x4"] for trial in best]) > 0.3
    claims = [claim for t in idle_study.trials if (claim := records.read_note(t).claim)]
    names = sorted(best[0].params)
    assert {names[i] for i in claims[-1].plan.idle} >= {"x2", "x3", "x4"}
    assert idle_study.best_value < 1e-10


def test_idle_parameters_make_no_further_optima_and_resume_exactly(idle_study):
    assert [optimum.converged for optimum in local_optima(idle_study)] == [True]
    assert len(proposals_after_shuffles(idle_study)) == 1
    parts = optuna.create_study()
    for _ in range(7):
        parts.sampler = CLPSOBFGSSampler(seed=0)
        parts.optimize(with_idle, n_trials=10)
    assert points(parts) == points(idle_study)[:70]


@pytest.mark.parametrize("seed", range(2))
def test_a_parameter_with_a_slight_effect_is_not_taken_for_idle(seed):
    def objective(trial):
        x = suggest(trial, 3)
        return float(x[0] ** 2 + x[1] ** 2 + 1e-5 * (x[2] - 1) ** 2)

    study = run(CLPSOBFGSSampler(seed=seed), objective, 90)
    assert study.best_params["x2"] == pytest.approx(1, abs=1e-2)


def test_misleading_related_studies_cost_little_more_than_their_own_trials():
    worst = [run(optuna.samplers.RandomSampler(s), lambda t: -sphere(t), 30) for s in range(4)]
    samplers = (CLPSOBFGSSampler(seed=seed, related=worst) for seed in range(3))
    misled = np.median([run(sampler, sphere, 29).best_value for sampler in samplers])
    assert misled < 0.1
