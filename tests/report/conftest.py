import shutil
import threading
from contextlib import ExitStack
from socketserver import ThreadingMixIn
from urllib.parse import urlsplit
from wsgiref.simple_server import WSGIRequestHandler, WSGIServer, make_server

import pytest

from optuna_swarm import CLPSOBFGSSampler
from tests.report.helpers import himmelblau, run

CHROMIUM_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-gpu",
    "--disable-quic",
    "--disable-sync",
    "--no-first-run",
]


@pytest.fixture(scope="session")
def hybrid_study():
    """A finished search with particles, probes and line steps. Do not change it."""
    return run(himmelblau, CLPSOBFGSSampler(seed=0), 300)


@pytest.fixture(scope="module")
def browser():
    if not (chromium := shutil.which("chromium")):
        pytest.skip("chromium is not on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=chromium, args=CHROMIUM_FLAGS)


@pytest.fixture
def page(browser, request):
    """A tab that reaches only loopback, and lists its ``errors`` and ``refused`` addresses.

    It is 1280 px wide, unless a test parametrizes it with other options.
    """

    def refuse(route):
        page.refused.append(route.request.url)
        route.abort()

    options = {"viewport": {"width": 1280, "height": 700}} | getattr(request, "param", {})
    with browser.new_page(**options) as page:
        page.set_default_timeout(60_000)
        page.errors, page.refused = [], []
        page.route(lambda url: urlsplit(url).hostname != "127.0.0.1", refuse)
        page.on("pageerror", lambda error: page.errors.append(str(error)))
        yield page


class Server(ThreadingMixIn, WSGIServer):
    daemon_threads = True


class QuietHandler(WSGIRequestHandler):
    def log_message(self, *args):
        pass


@pytest.fixture
def serve():
    """Serve a WSGI application on a free loopback port, and return its address."""
    with ExitStack() as stack:

        def start(app):
            server = stack.enter_context(make_server("127.0.0.1", 0, app, Server, QuietHandler))
            threading.Thread(target=server.serve_forever, daemon=True).start()
            stack.callback(server.shutdown)
            return f"http://127.0.0.1:{server.server_port}"

        yield start
