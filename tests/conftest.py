import gc
import os
import sqlite3
from pathlib import Path

import optuna
import pytest
from hypothesis import settings
from sqlalchemy import event
from sqlalchemy.engine import Engine
from threadpoolctl import threadpool_limits

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=25, database=None)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _quiet_and_single_threaded():
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    with threadpool_limits(1):
        yield


@event.listens_for(Engine, "connect")
def _do_not_wait_for_the_disk(connection, record):
    if isinstance(connection, sqlite3.Connection):
        connection.execute("PRAGMA synchronous = OFF")


def pytest_collection_finish():
    gc.freeze()  # so that no collection walks through all that the tests import
    gc.set_threshold(20_000)  # Optuna copies many small objects


@pytest.fixture(scope="session")
def data_dir():
    """The folder of benchmark data, which is not part of the project."""
    folder = os.environ.get("OPTUNA_SWARM_DATA")
    if not folder:
        pytest.skip("OPTUNA_SWARM_DATA is not set")
    return Path(folder)


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    """CI provides the servers and the browser, so there their tests must not skip."""
    report = yield
    is_provided = item.get_closest_marker("server") or item.get_closest_marker("browser")
    if report.skipped and is_provided and os.environ.get("OPTUNA_SWARM_NO_SKIPS"):
        report.outcome = "failed"
    return report
