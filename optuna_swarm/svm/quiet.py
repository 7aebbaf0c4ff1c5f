"""Keeps Optuna's line for each trial out of an estimator's output."""

from __future__ import annotations

import logging
import threading
from collections.abc import Iterator
from contextlib import contextmanager

import optuna

_lock = threading.Lock()
_holders = 0  # Fits in several threads overlap, and the last to end restores the level.


@contextmanager
def quiet(*, unless: bool = False) -> Iterator[None]:
    """Raise Optuna's level from its default, INFO, to WARNING inside the block."""
    global _holders
    with _lock:
        holds = not unless and (_holders > 0 or optuna.logging.get_verbosity() == logging.INFO)
        if holds:
            _holders += 1
            optuna.logging.set_verbosity(logging.WARNING)
    try:
        yield
    finally:
        with _lock:
            _holders -= holds
            if holds and not _holders and optuna.logging.get_verbosity() == logging.WARNING:
                optuna.logging.set_verbosity(logging.INFO)
