"""Residuals: Levenberg-Marquardt, and the standard errors of its optima."""

import json
import math
import warnings
from fractions import Fraction

import numpy as np
import optuna
import pytest
from scipy.integrate import solve_ivp
from scipy.optimize import curve_fit

from benchmarks.local import fits
from optuna_swarm import CLPSOBFGSSampler, local_optima, report_residuals
from optuna_swarm.report import plot_residuals
from optuna_swarm.samplers.reports import arrays
from tests.samplers.support import (
    DECAY,
    TIMES,
    decay,
    fit,
    phases,
    points,
    run,
    run_rounds,
    suggest_decay,
)

NAMES = ["size", "rate", "level"]
BEST, COVARIANCE = curve_fit(lambda _, *b: decay(*b), TIMES, 0 * TIMES, [3, 1, 0], xtol=1e-14)
ERRORS = COVARIANCE.diagonal() ** 0.5
LEAST = (decay(*BEST) ** 2).sum()


def errors(study):
    return [local_optima(study)[0].standard_errors[name] for name in NAMES]


def with_jacobian(trial, sign=1):
    size, rate, level = suggest_decay(trial)
    fall = np.exp(-rate * TIMES)
    columns = {"size": fall, "rate": -sign * size * TIMES * fall, "level": 1.0}
    return report_residuals(trial, decay(size, rate, level), jacobian=columns)


@pytest.mark.parametrize(
    ("objective", "n_trials"),
    [(fit, 60), (with_jacobian, 25), (lambda t: with_jacobian(t, -1), 100)],
    ids=["differences", "jacobian", "wrong jacobian"],
)
def test_the_fit_and_its_errors_agree_with_scipys(objective, n_trials):
    optimum = local_optima(run(CLPSOBFGSSampler(seed=0), objective, n_trials))[0]
    assert optimum.value == pytest.approx(LEAST, rel=1e-8)
    assert [optimum.standard_errors[name] for name in NAMES] == pytest.approx(ERRORS, rel=1e-3)
    correlations = [[optimum.correlations[a][b] for b in NAMES] for a in NAMES]
    assert correlations == pytest.approx(COVARIANCE / np.outer(ERRORS, ERRORS), abs=1e-3)
    assert optimum.undetermined == ()


@pytest.mark.parametrize("name", ["Misra1a", "Thurber", "Lanczos3", "Bennett5"])
def test_nists_certified_values(name, data_dir):
    trials, misses = zip(*(fits.run("ours", name, seed) for seed in range(5)), strict=True)
    assert np.median(trials) < 400
    assert max(misses) < 0.01


def test_parameters_that_the_data_do_not_determine_are_flagged():
    def objective(trial):
        size, rate, level = suggest_decay(trial)
        factor, faint = trial.suggest_float("factor", 0.5, 2), trial.suggest_float("faint", 0, 1)
        trial.suggest_float("unused", 0, 1)
        return report_residuals(trial, decay(factor * size, rate, level) + 1e-4 * faint * TIMES**2)

    optimum = local_optima(run(CLPSOBFGSSampler(seed=0), objective, 130))[0]
    assert optimum.undetermined == ("factor", "faint", "size", "unused")
    assert optimum.standard_errors["factor"] == math.inf
    assert optimum.standard_errors["rate"] < 0.1


def test_a_point_that_is_no_fit_has_no_errors():
    study = run(optuna.samplers.RandomSampler(0), with_jacobian, 10)
    assert local_optima(study)[0].standard_errors is None


@pytest.mark.parametrize(
    ("transform", "direction"),
    [(lambda s: (s / 12) ** 0.5, "minimize"), (lambda s: -6 * math.log(s), "maximize")],
    ids=["root mean square", "log-likelihood"],
)
def test_the_value_may_be_any_rising_function_of_the_sum(transform, direction):
    study = run(CLPSOBFGSSampler(seed=0), lambda t: transform(fit(t)), 60, direction=direction)
    assert study.best_value == pytest.approx(transform(LEAST), rel=1e-8)


def test_a_value_with_a_penalty_is_what_counts():
    def penalised(trial):
        return fit(trial) + (trial.params["level"] - 1) ** 2

    def exact(trial):
        b = suggest_decay(trial)
        return report_residuals(trial, np.r_[decay(*b), b[2] - 1])

    least = run(CLPSOBFGSSampler(seed=0), exact, 60).best_value
    assert run(CLPSOBFGSSampler(seed=0), penalised, 130).best_value == pytest.approx(least)


def _by_ode_solver(size, rate, level):
    return solve_ivp(lambda _, y: -rate * y, (0, 4), [size], t_eval=TIMES, rtol=1e-5).y[0] + level


@pytest.mark.parametrize(
    "model",
    [
        lambda *b: decay(*np.float32(b)) + DECAY,
        lambda *b: np.float32(decay(*b) + DECAY),
        lambda *b: np.round(decay(*b) + DECAY, 5),
        _by_ode_solver,
    ],
    ids=["float32 inputs", "float32 values", "printed", "ODE solver"],
)
def test_an_inexact_model_is_fitted(model):
    def objective(trial):
        return report_residuals(trial, model(*suggest_decay(trial)) - DECAY)

    optimum = local_optima(run(CLPSOBFGSSampler(seed=0), objective, 100))[0]
    assert optimum.value == pytest.approx(LEAST, rel=2e-3)
    assert [optimum.standard_errors[name] for name in NAMES] == pytest.approx(ERRORS, rel=0.05)


def test_a_model_that_fails_in_places_is_fitted():
    def objective(trial):
        b = suggest_decay(trial)
        return report_residuals(trial, decay(*b) * (np.nan if b[1] > 1 else 1))

    assert run(CLPSOBFGSSampler(seed=0), objective, 90).best_value == pytest.approx(LEAST)


def test_a_fit_keeps_its_errors_in_another_study():
    source, merged = run(CLPSOBFGSSampler(seed=0), fit, 50), run(CLPSOBFGSSampler(seed=1), fit, 1)
    merged.add_trials(source.trials)
    assert errors(merged) == pytest.approx(ERRORS, rel=1e-3)


def test_every_float_is_named():
    def objective(trial):
        trial.suggest_float("stepped", 0, 1, step=0.5), trial.suggest_float("single", 2, 2)
        trial.suggest_float("held", 0, 1)
        return fit(trial)

    with warnings.catch_warnings(action="ignore"):
        sampler = optuna.samplers.PartialFixedSampler({"held": 0.3}, CLPSOBFGSSampler(seed=0))
    optimum = local_optima(study := run(sampler, objective, 60))[0]
    assert errors(study) == pytest.approx(ERRORS, rel=1e-3)
    others = [optimum.standard_errors[name] for name in ("stepped", "held", "single")]
    assert others == pytest.approx([math.nan, math.nan, 0], nan_ok=True)
    assert optimum.correlations.keys() == optimum.params.keys()


@pytest.mark.parametrize("absolute", [False, True])
def test_deviations_are_taken_as_curve_fit_takes_them(absolute):
    options = {"sigma": 0.01 + 0.02 * TIMES, "absolute_sigma": absolute}
    covariance = curve_fit(lambda _, *b: decay(*b), TIMES, 0 * TIMES, BEST, **options)[1]
    study = run(
        CLPSOBFGSSampler(seed=0),
        lambda trial: report_residuals(trial, decay(*suggest_decay(trial)), **options),
        60,
    )
    assert errors(study) == pytest.approx(covariance.diagonal() ** 0.5, rel=1e-3)


@pytest.mark.parametrize(
    "with_gaps",
    [
        lambda r: np.r_[r, np.nan, np.nan],
        lambda r: np.ma.masked_equal(np.r_[r, np.full(30, -999)], -999),
    ],
    ids=["NaN", "masked"],
)
def test_missing_measurements_are_left_out_with_one_warning(with_gaps):
    def objective(trial):
        return report_residuals(trial, with_gaps(decay(*suggest_decay(trial))))

    with pytest.warns(UserWarning, match="left out") as caught:
        study = run(CLPSOBFGSSampler(seed=0), objective, 50)
    assert len(caught) == 1
    assert errors(study) == pytest.approx(ERRORS, rel=1e-3)
    assert objective(optuna.trial.FixedTrial(study.best_params)) == study.best_value


def test_a_model_gains_nothing_by_giving_nan():
    study = optuna.create_study()
    trial = study.ask()
    with pytest.warns(UserWarning, match="1 of 3"):
        assert report_residuals(trial, [1, 2, np.nan]) == 5
    study.tell(trial, 5)
    assert math.isnan(report_residuals(study.ask(), [1, np.nan, np.nan]))
    trial = study.ask()
    assert report_residuals(trial, [1, 2, 3]) == 14
    study.tell(trial, 14)
    assert math.isnan(report_residuals(study.ask(), [1, 2, np.nan]))


@pytest.mark.parametrize("sigma", [0, [1, -1], [1, 2, 3], math.inf])
def test_bad_deviations_are_refused(sigma):
    with pytest.raises(ValueError, match="sigma"):
        report_residuals(optuna.create_study().ask(), [1, 2], sigma=sigma)


def stored(residuals, **options):
    """Return the sum of squares, and the residuals as they are read back."""
    study = optuna.create_study()
    trial = study.ask()
    trial.suggest_float("x", 0, 1)
    total = report_residuals(trial, residuals, **options)
    (trial,) = study.trials
    return total, arrays.read_residuals(trial) if arrays.has_residuals(trial) else None


def test_complex_residuals_are_fitted_as_their_stacked_parts():
    noise = np.random.default_rng(0).normal(0, 0.01, (2, len(TIMES)))
    data = 2 * np.exp((1.5j - 0.4) * TIMES) + noise[0] + 1j * noise[1]

    def study_of(arrange):
        def objective(trial):
            size, turn = trial.suggest_float("size", 0, 5), trial.suggest_float("turn", 1, 2)
            return report_residuals(trial, arrange(size * np.exp((1j * turn - 0.4) * TIMES) - data))

        return run(CLPSOBFGSSampler(seed=0), objective, 40)

    whole, parts = study_of(lambda z: z), study_of(lambda z: np.r_[z.real, z.imag])
    assert points(whole) == points(parts)
    best = local_optima(whole)[0]
    assert best.params == pytest.approx({"size": 2, "turn": 1.5}, abs=0.02)
    assert best.standard_errors == local_optima(parts)[0].standard_errors
    assert 0 < best.standard_errors["turn"] < 0.01
    assert len(plot_residuals(whole).data[1].y) == 2 * len(TIMES)


@pytest.mark.parametrize(
    ("residuals", "expected"),
    [
        (np.complex64([1 + 2j, 3 - 4j]), [1, 3, 2, -4]),
        ([1 + 2j, 3], [1, 3, 2, 0]),
        ([Fraction(1), np.complex64(2j)], [1, 0, 0, 2]),
        (np.array([[1, 2j], [3, 4j]]).T, [1, 3, 0, 0, 0, 0, 2, 4]),
        (np.array([1, 2], dtype=complex), [1, 2, 0, 0]),
        (3 + 4j, [3, 4]),
    ],
    ids=["complex64", "list", "objects", "matrix", "no imaginary part", "scalar"],
)
def test_complex_residuals_come_in_any_form(residuals, expected):
    total, report = stored(residuals)
    assert report.values.tolist() == expected
    assert total == np.square(expected).sum()


@pytest.mark.parametrize(("sigma", "divisors"), [([1, 2], [1, 2, 1, 2]), (2 + 4j, [2, 2, 4, 4])])
@pytest.mark.parametrize(
    ("jacobian", "column"),
    [
        ({"x": [1j, 2]}, [0, 2, 1, 0]),
        (np.array([[1j], [2]]), [0, 2, 1, 0]),
        ({"x": 1}, [1, 1, 0, 0]),
    ],
)
def test_the_jacobian_and_sigma_follow_complex_residuals(jacobian, column, sigma, divisors):
    _, report = stored([1 + 2j, 3 + 4j], jacobian=jacobian, sigma=sigma)
    assert (report.values * divisors).tolist() == [1, 3, 2, 4]
    assert (report.columns["x"] * divisors).tolist() == column


def test_a_complex_sigma_needs_complex_residuals_and_two_positive_parts():
    with pytest.raises(TypeError, match="sigma must be"):
        stored([1, 2], sigma=1 + 1j)
    with pytest.raises(ValueError, match="in both parts"):
        stored([1, 2j], sigma=1 + 0j)


@pytest.mark.parametrize(
    "residuals",
    [
        [1j, 2, complex(math.nan, 7)],
        [1j, 2, complex(7, math.nan)],
        np.ma.array([1j, 2, 7 + 7j], mask=[False, False, True]),
    ],
)
def test_a_missing_complex_measurement_is_left_out_whole(residuals):
    with pytest.warns(UserWarning, match="left out"):
        total, report = stored(residuals)
    assert (total, report.left_out) == (5, [2, 5])


@pytest.mark.parametrize("overflow", [complex(0, math.inf), complex(math.inf, math.nan)])
def test_an_infinite_complex_residual_is_not_taken_for_a_missing_one(overflow):
    total, report = stored([1j, 2, overflow])
    assert not math.isfinite(total)
    assert report is None


@pytest.mark.parametrize("seed", range(4))
def test_a_stochastic_simulator_is_calibrated_on_average(seed):
    rng = np.random.default_rng(seed)

    def objective(trial):
        return report_residuals(trial, rng.normal(decay(*suggest_decay(trial)), 0.015))

    optimum = local_optima(study := run(CLPSOBFGSSampler(seed=seed), objective, 120))[0]
    assert (np.abs([optimum.params[name] for name in NAMES] - BEST) < ERRORS).all()
    assert errors(study) == pytest.approx(1.25 * ERRORS, rel=0.4)


@pytest.mark.parametrize("seed", range(4))
def test_a_lucky_trial_is_no_optimum(seed):
    """Each run is noisier than the change over a short step, so that luck stops a plain descent."""
    rng = np.random.default_rng(seed)

    def objective(trial):
        return report_residuals(trial, rng.normal(decay(*suggest_decay(trial)), 0.1))

    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=seed))
    for _ in range(3):
        study.optimize(objective, 30)
        for optimum in local_optima(study):
            excess = (decay(*map(optimum.params.get, NAMES)) ** 2).sum() - LEAST
            assert not optimum.converged or excess < 3 * 0.1**2


def test_workers_shorten_a_fit():
    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
    assert run_rounds(study, fit, 6, 12).min() == pytest.approx(LEAST)


def test_ten_thousand_residuals_fit_in_mysqls_attributes_and_come_back_exactly(tmp_path):
    residuals = np.random.default_rng(0).standard_normal(10_000)
    storage = f"sqlite:///{tmp_path}/study.db"
    run(CLPSOBFGSSampler(), lambda t: report_residuals(t, residuals), 1, storage=storage)
    (trial,) = optuna.load_study(study_name=None, storage=storage).trials
    assert max(len(json.dumps(value)) for value in trial.system_attrs.values()) < 65_535
    assert (arrays.read_residuals(trial).values == residuals).all()


@pytest.mark.parametrize(
    ("residuals", "jacobian", "error", "message"),
    [
        ([], None, ValueError, "1 to 100,000 residuals"),
        (np.broadcast_to(0.0, 10**11), None, ValueError, "1 to 100,000 residuals"),
        (["wide"], None, TypeError, "residuals must be"),
        (np.zeros(50_001, complex), None, ValueError, "1 to 100,000 residuals"),
        ([1j, None], None, TypeError, "residuals must be"),
        ([1, 2], {"x": [1, 2j]}, TypeError, "real numbers"),
        ([1, 2], np.array([[1], [2j]]), TypeError, "real numbers"),
        ([1, 2], {"z": [1, 2]}, ValueError, "has not suggested"),
        ([1, 2], {"x": [1, 2, 3]}, ValueError, r"has shape \(3,\)"),
        ([1, 2], np.ones((2, 2)), ValueError, "for each float"),
    ],
)
def test_bad_residuals_are_refused_whole(residuals, jacobian, error, message):
    study = optuna.create_study(sampler=CLPSOBFGSSampler())
    trial = study.ask()
    trial.suggest_float("x", 0, 1)
    before = study.trials
    with pytest.raises(error, match=message):
        report_residuals(trial, residuals, jacobian=jacobian)
    assert study.trials == before


def test_residuals_are_harmless_elsewhere():
    study = run(optuna.samplers.TPESampler(seed=0), fit, 12)
    plain = run(
        optuna.samplers.TPESampler(seed=0), lambda t: sum(decay(*suggest_decay(t)) ** 2), 12
    )
    assert points(study) == points(plain)
    assert set(phases(study)) == {None}
    assert fit(optuna.trial.FixedTrial(study.best_params)) == study.best_value
