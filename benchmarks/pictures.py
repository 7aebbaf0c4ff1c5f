"""Draw the figures of the manual into docs/images: ``python -m benchmarks pictures [NAME ...]``.

Needs playwright, and Chromium on PATH.
"""

from __future__ import annotations

import io
import shutil
import sys

import numpy as np
import optuna
from PIL import Image
from playwright.sync_api import sync_playwright
from sklearn.datasets import load_diabetes, load_wine

from benchmarks.common import IMAGES
from optuna_swarm import (
    APSSampler,
    CLPSOBFGSSampler,
    report,
    report_gradient,
    report_residuals,
    svm,
)

OFFLINE = ["--disable-background-networking", "--disable-component-update", "--disable-sync"]


def himmelblau(x, y):
    return (x**2 + y - 11) ** 2 + (x + y**2 - 7) ** 2


def black_box(trial):
    return himmelblau(trial.suggest_float("x", -6, 6), trial.suggest_float("y", -6, 6))


def with_gradient(trial):
    value = black_box(trial)
    x, y = trial.params["x"], trial.params["y"]
    a, b = x**2 + y - 11, x + y**2 - 7
    report_gradient(trial, {"x": 4 * a * x + 2 * b, "y": 2 * a + 4 * b * y})
    return value


def himmelblau_study(sampler, n_trials):
    study = optuna.create_study(sampler=sampler)
    study.optimize(with_gradient, n_trials=n_trials)
    return study


def search():
    """The figure as it comes, over contours of the function, which a study cannot know."""
    study = himmelblau_study(CLPSOBFGSSampler(seed=0), 200)
    figure = report.plot_search(study)
    ticks = np.linspace(-6.4, 6.4, 200)
    figure.add_contour(
        x=ticks,
        y=ticks,
        z=np.log1p(himmelblau(*np.meshgrid(ticks, ticks)) / 4),
        colorscale=[[0, "#fde9c4"], [0.55, "#fdf8ee"], [1, "#ffffff"]],
        line={"color": "#e6dcc8", "width": 0.7},
        ncontours=14,
        showscale=False,
        showlegend=False,
    )
    title = f"CLPSOBFGSSampler on Himmelblau's function: {len(study.trials)} trials with gradients"
    return figure.update_layout(title_text=title, height=620)


def iterations():
    X, y = load_wine(return_X_y=True)
    study = optuna.create_study(direction="maximize", sampler=APSSampler.paper(seed=0))
    study.optimize(svm.CVAccuracy.paper((X - X.mean(0)) / X.std(0), y), n_trials=64)
    return report.plot_iterations(study)


def diversity():
    return report.plot_diversity(himmelblau_study(CLPSOBFGSSampler.paper(seed=0), 300))


def relevances():
    X, y = load_wine(return_X_y=True, as_frame=True)
    model = svm.SwarmSVC(widths="per_feature", random_state=0).fit(X, y)
    return report.plot_relevances(model.feature_relevances_)


def predictions():
    X, y = load_diabetes(return_X_y=True)
    model = svm.SwarmSVR(random_state=0).fit(X[:300], y[:300])
    answers = model.predict(X[300:]), model.predict_interval(X[300:])
    return report.plot_predictions(y[300:], *answers, name="progression")


def residuals():
    times = np.linspace(0, 10, 120)
    data = np.random.default_rng(0).normal(3 * np.exp(-0.7 * times) + 0.5, 0.05)

    def objective(trial):
        size, rate, level, gain = (trial.suggest_float(name, 0.1, 5) for name in names)
        return report_residuals(trial, gain * size * np.exp(-rate * times) + level - data)

    names = "size", "rate", "level", "gain"
    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
    study.optimize(objective, n_trials=80)
    return report.plot_residuals(study)


def effects():
    def objective(trial):
        value = np.log10(trial.suggest_float("rate", 1e-4, 1, log=True) / 0.01) ** 2
        value += 3 * np.exp(-3 * trial.suggest_float("width", 0, 1))
        value += 2 * (trial.suggest_categorical("unit", ["relu", "tanh", "gelu"]) == "tanh")
        return np.random.default_rng(trial.number).normal(value, 0.3)

    study = optuna.create_study(sampler=CLPSOBFGSSampler(seed=0))
    study.optimize(objective, n_trials=60)
    return report.plot_effects(study)


def comparison():
    samplers = ["clpso-bfgs", "pso", "tpe", "cmaes", "random", "grid"]
    return report.plot_comparison(report.compare(black_box, samplers, n_trials=100, seeds=10))


def front():
    def objective(trial):
        x, y = trial.suggest_float("x", -3, 3), trial.suggest_float("y", -3, 3)
        return (x - 1) ** 2 + y**2, (x + 1) ** 2 + 2 * (y - 1) ** 2 + np.sin(5 * x)

    study = optuna.create_study(directions=["minimize"] * 2, sampler=CLPSOBFGSSampler(seed=0))
    study.optimize(objective, n_trials=70)
    return report.plot_front(study)


def main():
    plots = search, iterations, diversity, relevances, predictions, residuals, comparison, front
    pictures = {plot.__name__: plot for plot in (*plots, effects)}
    IMAGES.mkdir(parents=True, exist_ok=True)
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=shutil.which("chromium"), args=OFFLINE)
        for name in sys.argv[1:] or pictures:
            figure = pictures[name]()
            figure.update_layout(width=800, height=figure.layout.height or 420)
            page = browser.new_page(device_scale_factor=1.5)
            page.set_content(figure.to_html(config={"staticPlot": True}))
            image = Image.open(io.BytesIO(page.locator(".svg-container").screenshot()))
            palette = image.convert("RGB").quantize(256, Image.Quantize.MAXCOVERAGE, kmeans=2)
            palette.save(IMAGES / f"plot-{name}.png", optimize=True)
            page.close()


if __name__ == "__main__":
    main()
