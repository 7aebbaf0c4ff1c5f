"""Opening the storage that ``--storage`` names, without ever showing its password."""

from __future__ import annotations

import logging
import os
import shlex
import sqlite3
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import optuna
from optuna.exceptions import StorageInternalError
from optuna.storages import BaseStorage, RDBStorage
from sqlalchemy.engine import URL, make_url
from sqlalchemy.exc import ArgumentError, DBAPIError, SQLAlchemyError

from optuna_swarm.cli.errors import UserError, hide_passwords, origin
from optuna_swarm.cli.journal import open_journal
from optuna_swarm.tabular.messages import first_line

_DRIVER_PACKAGES = {
    "MySQLdb": "mysqlclient",
    "psycopg": '"psycopg[binary]"',
    "psycopg2": "psycopg2-binary",
}
_CONNECT_ARGUMENTS = {
    "sqlite": {"timeout": 60},  # how long to wait for another worker's lock
    "postgresql": {"connect_timeout": 10},
    "mysql": {"connect_timeout": 10},
    "mariadb": {"connect_timeout": 10},
}


@contextmanager
def open_storage(location: str) -> Iterator[BaseStorage]:
    """Connect, and create the file or the tables if they are new.

    A database error, on connecting or inside the ``with`` block, becomes a ``UserError``.
    Optuna's own line for each trial is switched off inside the block.
    """
    place = _parse(location)
    verbosity = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    # The pool logs a traceback for each connection that is lost or interrupted.
    logging.getLogger("sqlalchemy.pool").setLevel(logging.CRITICAL)
    try:
        if isinstance(place, Path):
            yield _open_journal(place)
        else:
            database = _open_database(place)
            with ExitStack() as closing:
                closing.callback(database.engine.dispose)  # SQLite then folds its log into the file
                closing.callback(database.remove_session)
                yield optuna.storages.get_storage(database)
    except UserError:
        raise
    except Exception as error:
        if cause := origin(error, SQLAlchemyError, StorageInternalError):
            raise _unusable(place, cause) from None
        raise
    finally:
        optuna.logging.set_verbosity(verbosity)


def shown(location: str) -> str:
    """Return the storage as it may be printed: with an absolute path, without a password."""
    return _shown(_parse(location))


def dashboard_hint(location: str, purpose: str = "To see every trial") -> tuple[str, str]:
    """Return a line of introduction, and the command that opens the storage in the dashboard."""
    command = f"optuna-dashboard {shlex.quote(shown(location))}"
    password = ", with your password in place of ***" if "***" in command else ""
    return f"{purpose}{password}:", f"  {command}"


def _parse(location: str) -> URL | Path:
    """Return a database's URL or a journal's path."""
    if "://" not in location:
        path = Path(location).expanduser().absolute()
        if path.suffix in (".log", ".journal"):
            return path
        if path.suffix in (".db", ".sqlite", ".sqlite3"):
            return URL.create("sqlite", database=str(path))
    try:
        url = make_url(location)
    except (ArgumentError, ValueError):
        # Not echoed: nobody can tell which part of a malformed URL is the password.
        raise UserError(
            "--storage must be a URL such as sqlite:///study.db or "
            "postgresql://user@host/database, a .db file or a .log file"
        ) from None
    if url.password and "@" in f"{url.host}{url.database}":
        raise UserError("the password in --storage holds an @: write it as %40")
    if url.get_backend_name() != "sqlite":
        return url
    if url.database in (None, "", ":memory:"):
        raise UserError("--storage needs a file, such as sqlite:///study.db")
    if "uri" in url.query:
        return url
    return url.set(database=os.path.abspath(os.path.expanduser(str(url.database))))


def _shown(place: URL | Path) -> str:
    if isinstance(place, Path):
        return str(place)
    text = hide_passwords(place.render_as_string(hide_password=True))
    is_plain_file = place.get_backend_name() == "sqlite" and not set("%?") & set(
        str(place.database)
    )
    return unquote(text) if is_plain_file else text


def _open_journal(path: Path) -> BaseStorage:
    try:
        return open_journal(path)
    except (OSError, ValueError) as error:
        raise _unusable(path, error) from None


def _open_database(url: URL) -> RDBStorage:
    defaults = _CONNECT_ARGUMENTS.get(url.get_backend_name(), {})
    if url.drivername.endswith("+pg8000"):
        defaults = {"timeout": 10}
    arguments = {name: value for name, value in defaults.items() if name not in url.query}
    settings: dict[str, Any] = {"connect_args": arguments, "pool_pre_ping": True}
    if url.get_backend_name() == "sqlite":
        settings["pool_events"] = [(_log_ahead, "connect")]
    text = url.render_as_string(hide_password=False)
    try:
        try:
            database = RDBStorage(text, engine_kwargs=settings)
        except DBAPIError as error:
            if error.statement is None:  # it never connected
                raise
            time.sleep(1)  # another command was creating the same tables at the same moment
            database = RDBStorage(text, engine_kwargs=settings)
    except ImportError as error:
        driver = getattr(error.__cause__, "name", None) or error.name or url.get_driver_name()
        package = _DRIVER_PACKAGES.get(driver, driver)
        raise UserError(
            f"{_shown(url)} needs the database driver {driver}: run pip install {package}, "
            f"or name another driver, as in {url.get_backend_name()}+DRIVER://"
        ) from None
    except (RuntimeError, TypeError, ValueError) as error:  # an old schema; a bad option
        raise _unusable(url, error) from None
    return database


def _log_ahead(connection: sqlite3.Connection, _: object) -> None:
    """Give a new SQLite file a write-ahead log; an existing file keeps its mode.

    Optuna commits once for each parameter of each trial. Without the log every commit waits for
    the disk, which takes longer than training the SVM, and a dashboard's reads block the workers.
    """
    if connection.execute("PRAGMA page_count").fetchall() == [(0,)]:
        with suppress(sqlite3.OperationalError):  # another command is creating it too
            connection.execute("PRAGMA journal_mode = WAL").fetchall()
    if connection.execute("PRAGMA journal_mode").fetchall() == [("wal",)]:
        connection.execute("PRAGMA synchronous = NORMAL")


def _unusable(place: URL | Path, error: BaseException) -> UserError:
    while error.__cause__ is not None:  # the driver's own words, without the SQL
        error = error.__cause__
    reason = first_line(error)
    if isinstance(place, URL) and place.password:
        reason = reason.replace(str(place.password), "***")
    return UserError(f"cannot use the storage {_shown(place)}: {reason}")
