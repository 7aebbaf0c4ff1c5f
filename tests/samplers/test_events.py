"""Whatever happens to a study, a sampler stays valid, repeats nothing, and equals a new one."""

import contextlib
import copy
import functools
import math
import sys
from pathlib import Path

import optuna
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from optuna.samplers import PartialFixedSampler
from optuna.trial import TrialState

import optuna_swarm
from optuna_swarm import CLPSOBFGSSampler
from tests.samplers.support import (
    SAMPLERS,
    constrain,
    fit,
    mixed,
    phases,
    points,
    run,
    suggest,
)

PACKAGE = str(Path(optuna_swarm.__file__).parent)
VALUES = {"nan": math.nan, "inf": math.inf, "-inf": -math.inf, "sentinel": 1e9}
OUTCOMES = [*["complete"] * 6, *VALUES, "crash", "outage", "pruned", "stopped", "infeasible"]
CHANGES = ["leave", "finish", "narrow", "widen", "fix", "free", "add", "enqueue"]


class User:
    """Does to a study what the events say. ``sampler`` is called before each of them."""

    def __init__(self, sampler, is_mixed):
        self.study, self.sampler, self.is_mixed = optuna.create_study(), sampler, is_mixed
        self.high, self.fixed, self.running = 5.0, {}, []

    def objective(self, trial):
        value = (trial.suggest_float("x", -5, self.high) - 1) ** 2
        value += math.log(trial.suggest_float("rate", 1e-3, 1, log=True) / 0.1) ** 2
        if self.is_mixed and trial.suggest_categorical("kind", ["a", "b", None]) != "a":
            value += abs(trial.suggest_int("n", 0, round(2 * self.high)) - 7) / 9
        return value

    def act(self, event):
        sampler = self.sampler()
        self.study.sampler = PartialFixedSampler(self.fixed, sampler) if self.fixed else sampler
        if event in ("narrow", "widen"):
            self.high = self.high / 2 if event == "narrow" else 6.0
        elif event in ("fix", "free"):
            self.fixed = {"rate": 0.5} if event == "fix" else {}
        elif event == "enqueue":
            self.study.enqueue_trial({"x": -1 / (1 + len(self.study.trials))})
        elif event == "add":
            other = run(optuna.samplers.RandomSampler(len(self.study.trials)), self.objective, 1)
            self.study.add_trials(other.trials)
        elif event == "finish" and self.running:
            self.study.tell(*self.running.pop(0))
        else:
            self.try_once(event)

    def try_once(self, event):
        trial = self.study.ask()
        value = math.nan if event == "outage" else self.objective(trial)
        if event == "infeasible":
            constrain(trial, 1.0)
        if event == "pruned":
            trial.report(value + 1, 0)
        if event == "leave":
            self.running.append((trial, value))
        elif event in ("crash", "outage"):
            self.study.tell(trial, state=TrialState.FAIL)
        elif event in ("pruned", "stopped", "infeasible"):
            self.study.tell(trial, state=TrialState.PRUNED)
        else:
            self.study.tell(trial, VALUES.get(event, value))


@pytest.mark.filterwarnings("ignore::UserWarning", "error::RuntimeWarning")
@settings(max_examples=20)
@given(
    st.sampled_from([CLPSOBFGSSampler] * 5 + SAMPLERS),
    st.booleans(),
    st.sampled_from([0, 8, 16]),
    st.lists(st.sampled_from(OUTCOMES + CHANGES), min_size=15, max_size=30),
)
def test_any_sequence_of_events(sampler_class, is_mixed, clean, events):
    make = functools.partial(sampler_class, seed=len(events))
    kept, renewed = User(functools.cache(make), is_mixed), User(make, is_mixed)
    for event in ["complete"] * clean + events:
        kept.act(event)
        renewed.act(event)
    assert points(kept.study) == points(renewed.study)
    parts = zip(points(kept.study), phases(kept.study), strict=True)
    tried = [point for point, phase in parts if point and phase != "repeat"]
    assert len(set(tried)) == len(tried)
    for trial in kept.study.trials:
        for name, value in trial.params.items():
            distribution = trial.distributions[name]
            assert distribution._contains(distribution.to_internal_repr(value))


def traced(study, objective, on_line):
    """Run a trial, and call ``on_line`` before each line of the package that it executes."""

    def trace(frame, event, argument):
        if event == "line":
            on_line((frame.f_code.co_filename, frame.f_lineno))
        return trace if frame.f_code.co_filename.startswith(PACKAGE) else None

    earlier = sys.gettrace()
    sys.settrace(trace)
    try:
        study.optimize(objective, n_trials=1)
    finally:
        sys.settrace(earlier)


def in_circle(trial):
    x = suggest(trial, 2)
    constrain(trial, 1e4 * (x @ x - 3), -x[0] - 4)
    return float(x.sum())


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("stride", [150, pytest.param(1, marks=pytest.mark.slow)])
@pytest.mark.parametrize(
    ("objective", "before", "phase"),
    [(in_circle, 5, "line"), (fit, 5, "line"), (mixed, 5, "model")],
)
def test_an_interrupt_at_any_line_leaves_the_sampler_as_good_as_new(
    objective, before, phase, stride
):
    whole = run(CLPSOBFGSSampler(seed=0), objective, 12)
    earlier = run(CLPSOBFGSSampler(seed=0), objective, phases(whole).index(phase, before) - 1)

    def warm():
        study = copy.deepcopy(earlier)
        study.optimize(objective, n_trials=1)
        return study

    lines, expected = {}, {}
    traced(warm(), objective, lines.setdefault)
    assert len(lines) > 500
    for line in list(lines)[::stride]:
        pending = {line}

        def interrupt(reached, pending=pending):
            if reached in pending:
                pending.clear()
                raise KeyboardInterrupt

        # Optuna turns an interrupt of after_trial into the second of these.
        with contextlib.suppress(KeyboardInterrupt, UnboundLocalError):
            traced(study := warm(), objective, interrupt)
        last = study.get_trials(deepcopy=False)[-1]
        left = repr((last.state, last.params, last.system_attrs))
        if left not in expected:
            fresh = copy.deepcopy(study)  # a copy of a sampler holds only its settings
            fresh.optimize(objective, n_trials=1)
            expected[left] = points(fresh)
        study.optimize(objective, n_trials=1)
        assert points(study) == expected[left], line
