"""The extra processes of ``--workers``.

A worker gets its estimator and rows on standard input, so the storage's password is in no further
command line. It stops when that pipe closes, which also happens if the leading process is killed.
"""

from __future__ import annotations

import _thread
import os
import pickle
import signal
import subprocess
import sys
import threading
import time
import warnings
from collections.abc import Iterator
from contextlib import contextmanager, suppress

from optuna_swarm.cli.data import Examples
from optuna_swarm.cli.errors import UserError, hide_passwords, say
from optuna_swarm.cli.fitting import calling_library, with_deadline
from optuna_swarm.cli.interrupts import prompt_stop
from optuna_swarm.cli.storage import open_storage
from optuna_swarm.svm.tuning.base import TunedEstimator

_GRACE_SECONDS = 1.5


@contextmanager
def extra_workers(
    total: int, estimator: TunedEstimator, train: Examples, location: str, deadline: float | None
) -> Iterator[None]:
    """Set ``total - 1`` processes to work on the search, and wait for them after the block.

    They end by themselves when the search is over. If the block raises, they are interrupted.
    """
    message = pickle.dumps((estimator, train, location, deadline))
    leaving = threading.Event()
    processes: list[subprocess.Popen[bytes]] = []

    def supply(process: subprocess.Popen[bytes]) -> None:
        assert process.stdin is not None
        with suppress(OSError), process.stdin:
            process.stdin.write(message)
            process.stdin.flush()
            leaving.wait()

    try:
        for _ in range(total - 1):
            process = subprocess.Popen(
                [sys.executable, "-P", "-m", __name__],
                stdin=subprocess.PIPE,
                stdout=subprocess.DEVNULL,
                env=os.environ | {"PYTHONPATH": os.pathsep.join(filter(None, sys.path))},
                start_new_session=True,  # Ctrl-C is for the leader, which then stops the others
            )
            processes.append(process)
            threading.Thread(target=supply, args=[process], daemon=True).start()
        yield
        if lost := sum(process.wait() != 0 for process in processes):
            say(f"Warning: {lost} of {total} workers ended early; the others did their share.")
    finally:
        leaving.set()
        deadline = time.monotonic() + _GRACE_SECONDS
        for process in processes:
            with suppress(subprocess.TimeoutExpired):
                process.wait(max(0.0, deadline - time.monotonic()))
            process.kill()
            process.wait()


def _work() -> int:
    """Be a worker. The pickle comes from the leader's pipe, never from a file or a storage."""
    warnings.simplefilter("ignore")  # the leader gives the same ones
    signal.signal(signal.SIGINT, signal.default_int_handler)
    try:
        estimator, train, location, deadline = pickle.load(sys.stdin.buffer)
    except (EOFError, pickle.UnpicklingError):  # the leader was stopped
        return 0

    stopped = threading.Event()

    def stop_with_leader() -> None:
        os.read(sys.stdin.fileno(), 1)
        stopped.set()
        _thread.interrupt_main()  # Optuna then marks the running trial as failed
        time.sleep(_GRACE_SECONDS)
        os._exit(0)

    try:
        threading.Thread(target=stop_with_leader, daemon=True).start()
        with prompt_stop(), open_storage(location) as storage, calling_library():
            with_deadline(estimator, deadline, storage=storage).search(**train.arguments)
    except UserError as error:
        if not stopped.is_set():
            say(f"A worker stopped: {hide_passwords(str(error))}")
        return 1
    except KeyboardInterrupt:
        pass
    return 0


if __name__ == "__main__":
    os._exit(_work())  # at once, so that the interrupt cannot land in Python's shutdown
