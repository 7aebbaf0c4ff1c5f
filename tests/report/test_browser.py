"""The real optuna-dashboard and the report, as headless Chromium draws them."""

import re
import shlex
import socket
import subprocess
import sysconfig
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import optuna
import optuna_dashboard
import pandas as pd
import pytest
from sklearn.datasets import load_iris

from optuna_swarm import CLPSOBFGSSampler
from optuna_swarm.cli import main
from optuna_swarm.report import DashboardPanels, compare
from optuna_swarm.svm import RadiusMarginBound
from tests.report.helpers import HOSTILE, himmelblau, hostile, run

pytestmark = [pytest.mark.browser, pytest.mark.slow]


def panel(page, name):
    found = page.locator(f'[id="user-defined-plot:optuna-swarm-{name}"]')
    found.locator(".gtitle").wait_for()
    return found


def test_the_dashboard_shows_trials_phases_and_panels_and_text_stays_text(page, serve, tmp_path):
    X, y = load_iris(return_X_y=True)
    objective = RadiusMarginBound(pd.DataFrame(X, columns=HOSTILE), y, widths="per_feature")
    sampler = CLPSOBFGSSampler(seed=0, population_size=4, n_startup_trials=12)
    storage = optuna.storages.RDBStorage(f"sqlite:///{tmp_path}/studies.db")
    study = run(objective, sampler, 24, storage=storage)
    DashboardPanels().update(study)

    page.goto(f"{serve(optuna_dashboard.wsgi(storage))}/dashboard/studies/1")
    search = panel(page, "search")
    legend = search.locator(".legendtext").all_text_contents()
    assert legend[:3] == ["particle paths", "trials", "BFGS descents"]
    assert search.locator(".scatterlayer .trace").nth(1).locator(".point").count() == 24
    assert panel(page, "iterations").locator(".scatterlayer .js-line").count() >= 2
    assert panel(page, "diversity").locator(".scatterlayer .js-fill").count() >= 1
    relevances = panel(page, "relevances")
    assert relevances.locator(".barlayer .point").count() == 4
    assert sorted(relevances.locator(".ytick").all_text_contents()) == sorted(HOSTILE)

    page.locator('a[href$="/studies/1/trials"]').click()
    line_step = next(t for t in study.trials if t.user_attrs["swarm"]["phase"] == "line")
    page.get_by_text(f"Trial {line_step.number}", exact=True).click()
    page.get_by_text('"phase": "line"').wait_for()
    assert page.evaluate("window.hacked") is None
    assert page.errors == []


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
    shown = panel(page, "result").locator(".textpoint").text_content()
    assert "Verdict: better than guessing" in shown
    assert re.search(r"Error estimate(: \S+)", out)[1] in shown
    assert sum(map(int, panel(page, "test").locator(".heatmap-label").all_text_contents())) == 30
    page.get_by_text("Best Trial").first.wait_for()

    page.goto(f"{address}/dashboard/studies/1")
    assert f"Result: in study {result}" in panel(page, "result").text_content()
    assert page.evaluate("window.hacked") is None


def test_the_report_draws_itself_offline_and_text_stays_text(page, serve):
    samplers = dict(zip(HOSTILE, ["clpso-bfgs", "pso", "random", "grid"], strict=True))
    html = compare(hostile, samplers, n_trials=20, seeds=2).to_html(HOSTILE[0])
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
        edges = "all => all.map(item => item.getBoundingClientRect().right)"
        assert 0 < max(page.eval_on_selector_all("td, .gtitle, .legend", edges)) <= size["width"]
        assert page.evaluate("document.documentElement.scrollWidth") == size["width"]

        page.evaluate("document.getElementById('figure-0').scrollIntoView()")
        before, touch = page.evaluate("scrollY"), phone.new_cdp_session(page)
        for kind, y in [("Start", 280), *(("Move", y) for y in range(260, 80, -20)), ("End", 0)]:
            points = [{"x": 220, "y": y}] if y else []
            touch.send("Input.dispatchTouchEvent", {"type": f"touch{kind}", "touchPoints": points})
        deadline = time.monotonic() + 20
        while page.evaluate("scrollY") < before + 100:
            assert time.monotonic() < deadline
            time.sleep(0.1)
