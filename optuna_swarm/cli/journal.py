"""Optuna's journal file, made safe against a write that fails half-way.

Optuna appends each record as a line. If a full disk tears one, the next record would be appended
to that part, and no study in the file could be read again. So whoever holds the lock cuts it off.
"""

from __future__ import annotations

import json
import mmap
import os
import threading
from pathlib import Path
from typing import Any

from optuna.exceptions import StorageInternalError
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend, JournalFileSymlinkLock

from optuna_swarm.cli.errors import say

_RECORD_START = b'{"op_code"'
# The user is told of a wait for the lock after this long.
_PATIENCE_SECONDS = 2.0
# A lock of this age is taken to be left by a stopped process.
_STALE_SECONDS = 30


def open_journal(path: Path) -> JournalStorage:
    """Open or create a journal. Raise ``OSError`` or ``ValueError`` if that cannot be done."""
    with path.open("a+b") as file:
        file.seek(0)
        if not _RECORD_START.startswith(file.read(len(_RECORD_START))):
            raise ValueError("it is not an Optuna journal")
    try:
        return JournalStorage(_Backend(str(path), _TidyLock(path)))
    except json.JSONDecodeError as error:
        lines = enumerate(path.read_text(errors="replace").split("\n"), 1)
        number = next((i for i, line in lines if line == error.doc.rstrip("\n")), "?")
        raise ValueError(
            f"line {number} is damaged, as by a failed write. To get the studies back, delete "
            f"what comes before the last {_RECORD_START.decode()} on that line"
        ) from None


class _Backend(JournalFileBackend):
    def append_logs(self, logs: list[dict[str, Any]]) -> None:
        try:
            super().append_logs(logs)
        except OSError as error:
            raise StorageInternalError(
                f"{error.strerror or error}. Finished trials are kept, and the same command "
                "resumes once the file can be written"
            ) from None


class _TidyLock(JournalFileSymlinkLock):
    """Optuna's lock, which says when it waits, and finds and leaves only whole lines."""

    def __init__(self, path: Path) -> None:
        super().__init__(str(path), grace_period=_STALE_SECONDS)
        self._path = path

    def acquire(self) -> bool:
        waiting = (
            f"Waiting for the lock {self._path}.lock. If a stopped process left it behind, it is "
            f"taken over after {_STALE_SECONDS} seconds; if no other is running, you may delete it."
        )
        notice = threading.Timer(_PATIENCE_SECONDS, say, [waiting])
        if os.path.lexists(f"{self._path}.lock"):
            notice.start()
        try:
            super().acquire()
        finally:
            notice.cancel()
        try:
            self._cut_torn_line()
        except BaseException:
            super().release()
            raise
        return True

    def release(self) -> None:
        try:
            self._cut_torn_line()
        finally:
            super().release()

    def _cut_torn_line(self) -> None:
        with self._path.open("r+b") as file:
            if size := file.seek(0, os.SEEK_END):
                with mmap.mmap(file.fileno(), size, access=mmap.ACCESS_READ) as content:
                    whole = content.rfind(b"\n") + 1
                if whole < size:
                    file.truncate(whole)
