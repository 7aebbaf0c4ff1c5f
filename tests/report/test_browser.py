"""The real optuna-dashboard and the report, as headless Chromium draws them."""

import itertools
import json
import re
import shlex
import socket
import subprocess
import sysconfig
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import numpy as np
import optuna
import optuna_dashboard
import pandas as pd
import pytest
from optuna.samplers import RandomSampler
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend
from sklearn.datasets import load_iris

from optuna_swarm import (
    CLPSOBFGSSampler,
    PSOSampler,
    advise,
    local_optima,
    recommend,
    report_residuals,
)
from optuna_swarm.advice.result import format_estimates
from optuna_swarm.cli import main
from optuna_swarm.report import DashboardPanels, compare, plot_confusion, plot_predictions
from optuna_swarm.report.dashboard import save_panel
from optuna_swarm.svm import RadiusMarginBound
from tests.report.helpers import HOSTILE, himmelblau, hostile

pytestmark = [pytest.mark.browser, pytest.mark.slow]

RIGHT_EDGES = "all => all.map(item => item.getBoundingClientRect().right)"
BOTTOM_EDGES = "all => all.map(item => item.getBoundingClientRect().bottom)"


def panel(page, name):
    found = page.locator(f'[id="user-defined-plot:optuna-swarm-{name}"]')
    found.locator(".gtitle").wait_for()
    return found


def result_parts(page):
    """Return the panels of the result in their order. The first panel of all must be its start."""
    first = page.locator('[id^="user-defined-plot:"]').first
    first.locator(".table").wait_for()
    count = re.search(r"part 1 of (\d+)$", first.locator(".gtitle").text_content())
    return [
        first,
        *(panel(page, f"result-{i + 1}") for i in range(1, int(count[1]) if count else 1)),
    ]


def result_text(page):
    """Return the text of the result, all of which must lie within its frames."""
    lines = "all => all.map(cell => [...cell.childNodes].map(line => line.textContent).join(' '))"
    texts = []
    for part in result_parts(page):
        assert_within(part, ".cell-text")
        box, cells = part.bounding_box(), part.locator(".cell-text")
        assert max(cells.evaluate_all(BOTTOM_EDGES)) <= box["y"] + box["height"]
        texts += cells.evaluate_all(lines)
    return " ".join(" ".join(texts).replace("\u200b", "").split()).replace(" :", ":")


def assert_within(frame, selector):
    box = frame.bounding_box()
    assert 0 < max(frame.locator(selector).evaluate_all(RIGHT_EDGES)) <= box["x"] + box["width"]


def overlap(items):
    """Tell whether any two elements cover each other by more than a pixel."""
    boxes = items.evaluate_all("all => all.map(item => item.getBoundingClientRect().toJSON())")
    return any(
        min(a["right"], b["right"]) - max(a["left"], b["left"]) > 1
        and min(a["bottom"], b["bottom"]) - max(a["top"], b["top"]) > 1
        for a, b in itertools.combinations(boxes, 2)
    )


def tooltip(page, mark):
    """Point at a mark of a figure, and return the text that appears."""
    page.mouse.move(0, 0)
    shown = page.locator(".hovertext")
    shown.wait_for(state="detached")
    mark.hover(force=True)
    return shown.text_content()


def page_width(page):
    return page.evaluate("document.documentElement.scrollWidth")


@pytest.fixture
def show(page, serve, tmp_path):
    """Run an objective with panels in a new stored study, and open that in the dashboard."""
    storage = JournalStorage(JournalFileBackend(str(tmp_path / "studies.log")))
    address, numbers = serve(optuna_dashboard.wsgi(storage)), itertools.count()

    def start(objective, sampler, n_trials):
        study = optuna.create_study(sampler=sampler, storage=storage)
        study.optimize(objective, n_trials=n_trials, catch=ArithmeticError)
        DashboardPanels().update(study)
        page.goto(f"{address}/dashboard/studies/{next(numbers)}")
        return study

    return start


def test_the_dashboard_shows_trials_phases_and_panels_and_text_stays_text(page, show):
    X, y = load_iris(return_X_y=True)
    objective = RadiusMarginBound(pd.DataFrame(X, columns=HOSTILE), y, widths="per_feature")
    sampler = CLPSOBFGSSampler(seed=0, population_size=4, n_startup_trials=12)
    study = show(objective, sampler, 24)
    search = panel(page, "search")
    legend = search.locator(".legendtext").all_text_contents()
    assert legend[:2] == ["trials", "BFGS descents"]
    assert search.locator(".scatterlayer .trace").first.locator(".point").count() == 24
    assert panel(page, "iterations").locator(".scatterlayer .js-line").count() >= 2
    assert panel(page, "diversity").locator(".scatterlayer .js-fill").count() >= 1
    relevances = panel(page, "relevances")
    assert relevances.locator(".barlayer .point").count() == 4
    assert sorted(relevances.locator(".ytick").all_text_contents()) == sorted(HOSTILE)

    page.locator('a[href$="/studies/0/trials"]').click()
    line_step = next(t for t in study.trials if t.user_attrs["swarm"]["phase"] == "line")
    page.get_by_text(f"Trial {line_step.number}", exact=True).click()
    page.get_by_text('"phase": "line"').wait_for()
    assert page.evaluate("window.hacked") is None
    assert page.errors == []


def limited(trial):
    x, y = trial.suggest_float("x", 0, 4), trial.suggest_float("y", 0.1, 4, log=True)
    trial.set_user_attr("excess", 1 - x * y)
    return x + y


def history(page):
    """Return the values in each trace of the dashboard's own History plot."""
    plot = page.locator(".js-plotly-plot").first
    return plot.evaluate("plot => plot.data.map(trace => trace.y)")


def test_the_best_feasible_trial_is_named_however_the_constraint_is_set(page, show):
    def with_set_constraint(trial):
        value = limited(trial)
        trial.set_constraint("excess", trial.user_attrs["excess"])
        return value

    sampler = CLPSOBFGSSampler(seed=0, constraints_func=lambda t: [t.user_attrs["excess"]])
    study = show(limited, sampler, 40)
    feasible = [trial for trial in study.trials if trial.user_attrs["excess"] <= 0]
    best, text = min(feasible, key=lambda trial: trial.value), result_text(page)
    assert min(trial.value for trial in study.trials) < best.value
    assert f"Best feasible trial: #{best.number}, with {best.value:.6g}" in text
    assert f"x = {best.params['x']:.6g}, y = {best.params['y']:.6g}" in text
    assert f"Feasible trials: {len(feasible)} of 40" in text
    lowest = min(study.trials, key=lambda trial: trial.value)
    page.get_by_text(f"Best Trial (number={lowest.number})").wait_for()
    assert text.startswith(
        f'Beware: the dashboard\'s "Best Trial", #{lowest.number}, is infeasible.'
    )
    assert panel(page, "iterations").locator(".trace").first.locator(".point").count() >= 10

    star = panel(page, "search").locator(".scatterlayer .trace").last.locator(".point").last
    star.hover(force=True)
    tooltip = panel(page, "search").locator(".hovertext").text_content()
    assert tooltip == f"best, #{best.number}: {best.value:.6g}"

    expected = history(page)
    show(with_set_constraint, CLPSOBFGSSampler(seed=0), 40)
    assert "draws infeasible trials as feasible" not in result_text(page)
    assert history(page) == expected
    assert [trial.value for trial in feasible] in expected


def test_a_constrained_study_that_is_resumed_with_another_range_has_one_answer(page, show):
    def objective(trial, low=-5):
        x, y = trial.suggest_float("x", low, 5), trial.suggest_float("y", -5, 5)
        trial.set_user_attr("excess", x * x + y * y - 2)
        return -x - y

    sampler = CLPSOBFGSSampler(seed=0, constraints_func=lambda t: [t.user_attrs["excess"]])
    study = show(objective, sampler, 40)
    before = recommend(study)
    assert f"Best feasible trial: #{before.number}," in result_text(page)

    study.enqueue_trial({"x": 1.3, "y": 0.0})
    study.optimize(lambda trial: objective(trial, low=1.2), n_trials=8)
    DashboardPanels().update(study)
    page.reload()
    best, text = recommend(study), result_text(page)
    assert before.params["x"] < 1.2
    assert ("outside today's ranges" in text) == (best.params["x"] < 1.2)
    assert study.trials[best.number].user_attrs["excess"] <= 0
    assert re.findall(r"(?:Best feasible trial|Recommended): #(\d+)", text) == [str(best.number)]
    assert "As of trial 47: 48 complete" in text
    star = panel(page, "search").evaluate("plot => plot.data.at(-1).x.at(-1)")
    assert star == pytest.approx(best.params["x"], rel=1e-6)


PHONE = {"viewport": {"width": 390, "height": 700}, "is_mobile": True, "has_touch": True}


@pytest.mark.parametrize("page", [{}, PHONE], ids=["1280 px", "phone"], indirect=True)
def test_a_long_result_is_all_in_sight_and_is_not_drawn_again_on_a_poll(page, show):
    names = [f"regularisation_of_layer_{i}" for i in range(20)]
    names += ["MAXIMUM_WIDTH_OF_MEMORY_WINDOW", "四半期ごとの顧客満足度調査の平均値", HOSTILE[0]]

    def objective(trial):
        x = [trial.suggest_float(name, 0, 1) for name in names]
        trial.suggest_categorical("path", ["/data/" + "measurements_" * 8])
        if x[2] > 0.7:
            raise ArithmeticError
        return np.random.default_rng(trial.number).normal(x[0] + x[1], 0.1)

    study = show(objective, RandomSampler(seed=0), 60)
    text, parts = result_text(page), result_parts(page)
    assert len(parts) > 1
    assert text.count(" = ") >= len(names) + 1
    assert all(name in text.replace(" ", "") for name in names[:-1])
    findings = advise(study)
    assert findings
    assert all(advice.text in text for advice in findings)
    assert text.endswith("not what matters.")

    parts[0].evaluate("plot => plot.on('plotly_beforeplot', () => window.redrawn = true)")
    parts[0].evaluate("plot => plot.on('plotly_react', () => window.polled = true)")
    page.wait_for_function("window.polled")
    assert page.evaluate("window.redrawn") is None
    assert (page.evaluate("window.hacked"), page.errors) == (None, [])


def test_there_is_no_star_without_a_feasible_trial(page, show):
    show(limited, CLPSOBFGSSampler(seed=0, constraints_func=lambda trial: [1 + trial.number]), 6)
    assert "No feasible trial yet: the nearest, #0," in result_text(page)
    search = panel(page, "search")
    assert "No feasible trial yet" in search.locator(".gtitle").text_content()
    assert search.locator(".legendtext").all_text_contents()[-1] == "no usable value"


def test_the_recommendation_the_advice_and_the_effects(page, show):
    def objective(trial):
        rate = trial.suggest_float(HOSTILE[0], 1e-4, 1, log=True)
        value = np.log10(rate / 0.01) ** 2 - 3 * trial.suggest_float("width", 0, 1)
        value += 2 * (trial.suggest_categorical("kind", ["a", "b"]) == "a")
        return np.random.default_rng(trial.number).normal(value, 0.4)

    study = show(objective, CLPSOBFGSSampler(seed=0), 60)
    best, text = recommend(study), result_text(page)
    assert f"Recommended: #{best.number}," in text
    assert f"expect {format_estimates([best.value], [best.error])}" in text
    assert "If width can go past 1, widen the range." in text
    effects = panel(page, "effects")
    titles = effects.locator(".xtitle, .x2title, .x3title").all_text_contents()
    assert {"width", "kind"} < set(titles)
    bands = effects.evaluate("plot => plot.data.filter(trace => trace.fill == 'toself').length")
    assert bands == effects.locator(".errorbar").count() == 2
    assert page.evaluate("window.hacked") is None


def test_a_fits_estimates_are_whole_and_its_band_is_as_wide_as_it_says(page, show):
    times = np.linspace(0, 10, 60)
    data = np.random.default_rng(0).normal(3 * np.exp(-0.7 * times), 0.05)

    def objective(trial):
        size, rate = (
            trial.suggest_float(name, 0.1, 5) for name in ("MAXIMUM_" * 6, "decay_constant")
        )
        return report_residuals(trial, size * np.exp(-rate * times) - data)

    best = local_optima(show(objective, CLPSOBFGSSampler(seed=0), 30))[0]
    value, error = best.params["decay_constant"], best.standard_errors["decay_constant"]
    residuals = panel(page, "residuals")
    for text in (result_text(page), residuals.locator(".annotation").text_content()):
        assert f"decay_constant = {format_estimates([value], [error])}" in text
    assert_within(residuals, ".annotation-text")
    edge = residuals.evaluate("plot => Math.max(...plot.data[0].y)")
    assert residuals.locator(".legendtext").text_content().startswith(f"±{edge:.3g},")


@pytest.fixture
def dashboard():
    """Run a dashboard command on a free loopback port, and return its address once it listens."""
    with ExitStack() as stack:

        def start(command):
            with socket.create_server(("127.0.0.1", 0)) as free:
                port = free.getsockname()[1]
            program, *arguments = shlex.split(command)
            argv = [
                Path(sysconfig.get_path("scripts"), program),
                *arguments,
                "-q",
                f"--port={port}",
            ]
            process = stack.enter_context(subprocess.Popen(argv))
            stack.callback(process.kill)
            while process.poll() is None:
                with (
                    suppress(ConnectionRefusedError),
                    socket.create_connection(("127.0.0.1", port)),
                ):
                    return f"http://127.0.0.1:{port}"
                time.sleep(0.2)
            pytest.fail(f"{command} ended with status {process.returncode}")

        yield start


def test_the_command_that_tune_prints_opens_its_trials_and_panels(
    page, dashboard, tmp_path, capsys
):
    X, y = load_iris(return_X_y=True)
    pd.DataFrame(X, columns=HOSTILE).assign(label=y).to_csv(tmp_path / "a.csv", index=False)
    flags = ["--widths=per_feature", "--study-name=<i>", f"--storage={tmp_path / 'my study.db'}"]
    assert main(["tune", str(tmp_path / "a.csv"), *flags]) == 0

    out = capsys.readouterr().out
    result = re.search(r"The result is in study (\S+)\. ", out)[1]
    address = dashboard(out.splitlines()[-1])
    page.goto(address)
    page.get_by_text(re.compile(f"{re.escape(result)}$")).click()
    assert "BFGS descents" in panel(page, "search").locator(".legendtext").all_text_contents()
    ranking = re.findall(r"(?m)^ +[\d.]+%  (.*)", out)
    assert sorted(ranking) == sorted(HOSTILE)
    assert panel(page, "relevances").locator(".ytick").all_text_contents() == ranking
    shown = result_text(page)
    assert "Verdict: better than guessing" in shown
    assert re.search(r"Error estimate(: \S+)", out)[1] in shown
    assert "no error estimate" in shown
    assert sum(map(int, panel(page, "test").locator(".heatmap-label").all_text_contents())) == 30
    page.get_by_text("Best Trial").first.wait_for()

    page.goto(f"{address}/dashboard/studies/1")
    assert f"Result: in study {result}" in result_text(page)
    assert page.evaluate("window.hacked") is None


def test_long_names_and_repeated_patients(page, serve, tmp_path, capsys):
    rng, pad = np.random.default_rng(0), "answer_to_the_quarterly_survey_of_our_customers_about_"
    X = rng.normal(size=(20, 3)).repeat(4, axis=0) + 0.3 * rng.normal(size=(80, 3))
    names = [f"{pad}price_{pad}", f"{pad}speed_{pad}", "四半期ごとの顧客満足度調査の平均値" * 3]
    frame = pd.DataFrame(X, columns=names).assign(patient_id=np.arange(80) // 4)
    frame.assign(label=X @ [2, 1, 1] > 0).to_csv(tmp_path / "a.csv", index=False)
    log = str(tmp_path / "a.log")
    flags = ["--widths=per_feature", "--kernel=rbf", "--storage", log, "--json"]
    assert main(["tune", str(tmp_path / "a.csv"), *flags]) == 0

    result, storage = json.loads(capsys.readouterr().out), JournalStorage(JournalFileBackend(log))
    number = storage.get_study_id_from_name(result["result_study"])
    page.goto(f"{serve(optuna_dashboard.wsgi(storage))}/dashboard/studies/{number}")
    (doubt,) = result["doubts"]
    assert "--group patient_id" in doubt
    assert doubt in result_text(page)
    labels = panel(page, "relevances").locator(".ytick").all_text_contents()
    assert [sum(word in label for label in labels) for word in ("price", "speed", "四")] == [1] * 3
    assert page_width(page) == 1280
    bars = panel(page, "relevances").locator(".barlayer .point")
    assert names[2] not in labels
    assert any(names[2] in tooltip(page, bar) for bar in bars.all())


def test_twelve_long_class_names_leave_room_for_the_confusion_matrix(page, show):
    classes = [f"Complaint about the delivery, reason {k:03}" for k in range(12)]
    study = show(himmelblau, RandomSampler(seed=0), 1)
    matrix = 120 * np.eye(12, dtype=int) + 3
    save_panel(study, "test", lambda _: plot_confusion(matrix, classes))
    page.reload()
    confusion = panel(page, "test")
    assert {len(name) for name in classes} == {40}
    cells = confusion.locator(".heatmaplayer image").bounding_box()
    assert min(cells["width"], cells["height"]) > 280
    numbers = [f"({k})" for k in range(1, 13)]
    assert confusion.locator(".xtick text").all_text_contents() == numbers
    rows = [f"{number} {name}" for number, name in zip(numbers, classes, strict=True)]
    assert confusion.locator(".ytick text").all_text_contents() == rows
    for selector in (".xtick text", ".ytick text", ".heatmap-label text"):
        assert not overlap(confusion.locator(selector))
    counts = confusion.locator(".heatmap-label text")
    assert counts.count() == 144
    assert counts.first.bounding_box()["height"] >= 10
    assert tooltip(page, counts.nth(1)).startswith(f"{classes[0]}taken for{classes[1]}3 rows")


def test_prices_have_plain_ticks_and_a_long_name_is_whole_on_hover(page, show):
    name = "sale_price_of_the_house_in_dollars_after_all_fees_and_taxes"

    def objective(trial):
        budget = trial.suggest_float(name, 20_000, 400_000)
        rent = trial.suggest_float("rent", 1e4, 3e6, log=True)
        return 200_000 + abs(budget - 100_000) + 30_000 * abs(np.log(rent / 1e5))

    study = show(objective, PSOSampler(seed=0), 30)
    prices = np.linspace(20_000, 400_000, 9)
    save_panel(study, "test", lambda _: plot_predictions(prices, 0.9 * prices, name=name))
    page.reload()
    for figure in ("test", "search", "iterations", "effects"):
        ticks = panel(page, figure).locator('[class$="tick"] text').all_text_contents()
        assert any(re.fullmatch(r"\d{3},\d{3}", tick) for tick in ticks)
        assert all(re.fullmatch(r"[\d,]+", tick) for tick in ticks)
    assert "e+" not in result_text(page)
    for figure in ("test", "search", "effects"):
        assert name in tooltip(page, panel(page, figure).locator(".scatterlayer .point").first)


def test_the_report_draws_itself_offline_and_text_stays_text(page, serve):
    samplers = dict(zip(HOSTILE, ["clpso-bfgs", "pso", "random", "grid"], strict=True))
    html = compare(hostile, samplers, n_trials=20, seeds=2, study_name="wine-" * 12).to_html(
        HOSTILE[0]
    )
    requests = []

    def app(environ, start_response):
        requests.append(environ["PATH_INFO"])
        start_response("200 OK", [("Content-Type", "text/html")])
        return [html.encode()]

    page.on("console", lambda message: message.type == "error" and page.errors.append(message.text))
    page.goto(serve(app))
    page.locator("#figure-5 .point").first.wait_for(state="attached")
    assert page.locator("h1").text_content() == page.title() == HOSTILE[0]
    first_column = page.locator("table").first.locator("td:first-child")
    assert sorted(first_column.all_text_contents()) == sorted(HOSTILE)
    assert page.locator("#figure-0 .legendtext").all_text_contents() == HOSTILE
    assert page.locator("#figure-0 .scatterlayer .js-line").count() == 4
    assert page.locator("#figure-2 .xtitle").text_content() == HOSTILE[0]
    assert page.locator("#figure-2 .ytick").all_text_contents() == HOSTILE
    assert page_width(page) == 1280
    assert_within(page.locator("body"), "td")
    assert page.evaluate("window.hacked") is None
    assert (requests, page.refused, page.errors) == (["/"], [], [])


def test_on_a_phone_titles_and_all_columns_are_in_sight_and_a_swipe_scrolls(browser):
    html = compare(himmelblau, ["clpso-bfgs", "random"], n_trials=12, seeds=2).to_html()
    size = {"width": 390, "height": 700}
    with browser.new_context(viewport=size, is_mobile=True, has_touch=True, offline=True) as phone:
        page = phone.new_page()
        page.set_content(html)
        page.locator("#figure-3 .point").first.wait_for(state="attached")
        assert not any(bar.is_visible() for bar in page.locator(".modebar").all())
        assert_within(page.locator("html"), "td, .gtitle, .legend")
        assert page_width(page) == size["width"]
        winner = page.locator("td").first.text_content()
        assert page.locator("h1 + p").text_content().startswith(f"Best value: {winner} has the")

        page.evaluate("document.getElementById('figure-0').scrollIntoView()")
        before, touch = page.evaluate("scrollY"), phone.new_cdp_session(page)
        for kind, y in [("Start", 280), *(("Move", y) for y in range(260, 80, -20)), ("End", 0)]:
            points = [{"x": 220, "y": y}] if y else []
            touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
        deadline = time.monotonic() + 20
        while page.evaluate("scrollY") < before + 100:
            assert time.monotonic() < deadline
            time.sleep(0.1)
