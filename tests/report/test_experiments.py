"""The page of ``suggest --report``, as Chromium draws it."""

import numpy as np
import pytest

from optuna_swarm.cli import main

pytestmark = [pytest.mark.browser, pytest.mark.slow]

NAME = "</script><img src=x onerror=alert(1)>"
PROBLEM = f"""maximize = "<b>yield"
[parameters]
heat = {{ low = 20, high = 80 }}
dose = {{ low = 0.01, high = 10, log = true }}
"{NAME}" = {{ choices = ["<i>a", "b"] }}
"""
PHONE = {"viewport": {"width": 375, "height": 700}, "is_mobile": True, "has_touch": True}


@pytest.mark.parametrize(("page", "count"), [({}, 30), (PHONE, 30), ({}, 3)], indirect=["page"])
def test_the_page_is_offline_fits_and_has_each_parameter(page, count, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    rng = np.random.default_rng(0)
    lines = [f"heat,dose,{NAME},<b>yield"]
    for i, (heat, dose) in enumerate(rng.uniform([20, -2], [80, 1], (count, 2))):
        lines.append(f"{heat:.1f},{10**dose:.4f},{['<i>a', 'b'][i % 2]},{heat + 9 * dose:.2f}")
    (tmp_path / "p.toml").write_text(PROBLEM)
    (tmp_path / "s.csv").write_text("\n".join(lines))
    assert main(["suggest", "p.toml", "s.csv", "--rows", "2", "--report", "r.html"]) == 0

    page.set_content((tmp_path / "r.html").read_text("utf-8"))
    page.locator("#figure-3 .gtitle").wait_for()
    assert {"<b>yield", "heat", "dose", NAME} == set(page.locator(".gtitle").all_text_contents())
    assert page.locator(".legendtext", has_text="expected").count() == (3 if count > 3 else 0)
    assert page.locator("#figure-0 .point").count() == count
    assert "The best so far is row" in page.inner_text("body")
    assert page.locator("tr").count() == 3
    assert page.locator("body img, body b, body i").count() == 0
    assert page.evaluate("document.documentElement.scrollWidth") <= page.viewport_size["width"]
    assert not page.errors
    assert not page.refused
