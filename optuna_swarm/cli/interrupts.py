"""Ctrl-C that takes effect even while a compiled solver is running, or at a safe moment."""

from __future__ import annotations

import _thread
import os
import signal
import socket
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from optuna_swarm.cli.errors import origin, say

_GRACE_SECONDS = 3.0
_MESSAGE = "Stopped. Finished trials are kept, and the same command resumes."


@contextmanager
def deferred_stop() -> Iterator[Callable[[], bool]]:
    """Give a function that tells whether Ctrl-C, SIGTERM or SIGHUP has come, and stop afterwards.

    So no signal lands in the middle of a write to the storage. Only a second Ctrl-C does not wait.
    """
    received: list[int] = []

    def note(number: int, _: object) -> None:
        received.append(number)
        if received.count(signal.SIGINT) > 1:
            raise KeyboardInterrupt(_MESSAGE)

    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in signal.Signals:
            is_stop = number.name in ("SIGINT", "SIGTERM", "SIGHUP")
            if is_stop and signal.getsignal(number) != signal.SIG_IGN:  # as under nohup
                previous[number] = signal.signal(number, note)
    try:
        yield lambda: bool(received)
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)
    if signal.SIGINT in received:
        raise KeyboardInterrupt(_MESSAGE)
    if received:
        say(_MESSAGE)
        raise SystemExit(128 + received[0])


@contextmanager
def prompt_stop() -> Iterator[None]:
    """On Ctrl-C, raise a ``KeyboardInterrupt`` that says how to resume, or failing that exit.

    Python handles a signal only between bytecodes, and one call of LIBSVM can take minutes. So a
    thread hears of the signal too, and ends the process if the block does not end by itself.
    """
    if threading.current_thread() is not threading.main_thread():
        yield  # signals go to the main thread's owner
        return
    listener, announcer = socket.socketpair()
    announcer.setblocking(False)
    heard, ended = threading.Event(), threading.Event()

    def watch() -> None:
        with listener:
            while received := listener.recv(1):
                if received[0] == signal.SIGINT:
                    heard.set()
                    if not ended.wait(_GRACE_SECONDS):
                        say("", _MESSAGE)
                        os._exit(130)

    threading.Thread(target=watch, daemon=True).start()
    previous = signal.set_wakeup_fd(announcer.fileno())
    try:
        with _repeating_lost_interrupts():
            yield
    except (Exception, KeyboardInterrupt) as error:
        # An interrupted database session fails in its own words.
        if heard.is_set() or origin(error, KeyboardInterrupt):
            raise KeyboardInterrupt(_MESSAGE) from None
        raise
    finally:
        ended.set()
        signal.set_wakeup_fd(previous)
        announcer.close()


@contextmanager
def _repeating_lost_interrupts() -> Iterator[None]:
    """Interrupt again if a ``KeyboardInterrupt`` lands in a finaliser, as SQLAlchemy has many.

    Python would print its traceback and carry on.
    """
    previous = sys.unraisablehook
    repeats: list[threading.Timer] = []

    def hook(unraisable: sys.UnraisableHookArgs) -> None:
        if unraisable.exc_type is KeyboardInterrupt:
            repeats.append(threading.Timer(0.1, _thread.interrupt_main))
            repeats[-1].start()  # raised from within this hook, it would be lost again
        else:
            previous(unraisable)

    sys.unraisablehook = hook
    try:
        yield
    finally:
        sys.unraisablehook = previous
        for repeat in repeats:
            repeat.cancel()
