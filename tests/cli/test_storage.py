"""Opening a storage, and keeping its password out of sight."""

import shlex
import socket
import sqlite3
import sys
from contextlib import closing
from urllib.parse import quote

import optuna
import pytest
from hypothesis import given
from hypothesis import strategies as st
from optuna.storages import RDBStorage
from sqlalchemy.exc import OperationalError

from optuna_swarm.cli import storage
from optuna_swarm.cli.errors import UserError, hide_passwords


@pytest.fixture
def closed_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


@pytest.mark.parametrize("location", ["sqlite:///my study.db", "é.sqlite3", "study.log"])
def test_the_dashboard_command_names_the_same_storage_from_anywhere(location, tmp_path):
    with storage.open_storage(location) as opened:
        optuna.create_study(study_name="kept", storage=opened)
    program, argument = shlex.split(storage.dashboard_hint(location)[1])
    assert program == "optuna-dashboard"
    assert str(tmp_path) in argument
    with storage.open_storage(argument) as opened:
        assert optuna.get_all_study_names(opened) == ["kept"]


def test_only_a_new_sqlite_file_gets_a_write_ahead_log(tmp_path):
    with closing(sqlite3.connect("old.db")) as connection:
        connection.execute("CREATE TABLE mine (x)")
    for name, mode in (("old.db", "delete"), ("new.db", "wal")):
        with storage.open_storage(name) as opened:
            optuna.create_study(storage=opened)
        with closing(sqlite3.connect(name)) as connection:
            assert connection.execute("PRAGMA journal_mode").fetchall() == [(mode,)]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.db", "old.db"]


@pytest.mark.parametrize("dialect", ["postgresql+psycopg2", "mysql+pymysql"])
def test_an_unreachable_database(dialect, closed_port, refusal):
    pytest.importorskip(dialect.partition("+")[2])
    url = f"{dialect}://ann:s3cret@127.0.0.1:{closed_port}/studies"
    line = refusal("tune", "iris", "--storage", url)
    assert f"cannot use the storage {url.replace('s3cret', '***')}" in line
    assert "refused" in line
    assert "s3cret" not in line


@pytest.mark.parametrize(
    ("error", "status", "message"),
    [
        (OperationalError("", (), OSError("server gone")), 1, "cannot use the storage"),
        (KeyboardInterrupt(), 130, "same command resumes"),
    ],
)
def test_trouble_while_a_result_is_stored_is_one_line(error, status, message, command, monkeypatch):
    def fail(*args, **kwargs):
        raise error

    def fail_from_now_on(*args, **kwargs):
        monkeypatch.setattr(RDBStorage, "get_trial", fail)
        fail()

    monkeypatch.setattr(RDBStorage, "set_trial_state_values", fail_from_now_on)
    result = command("compare", "iris", "--samplers", "random")
    assert result.status == status
    assert message in result.err.splitlines()[-1]


def test_a_message_keeps_what_follows_a_hidden_password():
    message = "db://ann:***@host/x: access denied for 'ann'@'localhost'"
    assert hide_passwords(message) == message


def test_a_missing_driver(closed_port, monkeypatch):
    monkeypatch.setitem(sys.modules, "psycopg2", None)
    url = f"postgresql+psycopg2://127.0.0.1:{closed_port}/studies"
    with pytest.raises(UserError, match="pip install psycopg2-binary"), storage.open_storage(url):
        pass


@pytest.mark.parametrize(
    "arguments",
    [
        ["iris", "--storage", "nosuchdb://ann:s3cret@/x"],
        ["iris", "--storage", "nosuchdb://ann:p@s3cret@/x"],
        ["iris", "--storage", "nosuchdb:///x?password=s3cret"],
        ["iris", "--storage", "nosuchdb://ann:s3cret/x"],
        ["iris", "--storage", "ann:s3cret@x"],
        ["iris", "--storgae", "nosuchdb://ann:s3cret@/x"],
        ["nosuchdb://ann:s3cret@/x"],
    ],
    ids=range(7),
)
def test_no_mistake_shows_the_password(arguments, refusal):
    assert "s3cret" not in refusal("tune", *arguments)


@given(st.text(st.characters(codec="utf-8", exclude_characters="\n"), min_size=1))
def test_any_password_is_hidden(password):
    assert hide_passwords(f"db://ann:{password}@host/x") == "db://ann:***@host/x"
    url = f"postgresql://ann:{quote(password, safe='')}@host/x"
    assert storage.shown(url) == "postgresql://ann:***@host/x"


@pytest.mark.parametrize(
    ("location", "message"),
    [
        ("sqlite:///nowhere/a.db", "unable to open"),
        ("sqlite:///notes.db", "not a database"),
        ("notes.log", "not an Optuna journal"),
        ("sqlite://", "needs a file"),
        ("study", "must be a URL"),
    ],
)
def test_unusable_files_are_refused_and_left_alone(location, message, tmp_path):
    for name in ("notes.db", "notes.log"):
        (tmp_path / name).write_text("my own notes\n" * 20)
    with pytest.raises(UserError, match=message), storage.open_storage(location):
        pass
    assert {path.read_text() for path in tmp_path.iterdir()} == {"my own notes\n" * 20}
