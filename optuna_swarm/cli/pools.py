"""Where the programs of ``run`` are started: on this machine, or on a Dask cluster."""

from __future__ import annotations

import logging
from collections.abc import Callable, Iterator
from concurrent.futures import CancelledError, Future, ThreadPoolExecutor
from contextlib import contextmanager
from typing import Protocol

from optuna_swarm.cli.errors import UserError, say
from optuna_swarm.cli.program import Call, Outcome, run_program

_CONNECT_SECONDS = 10


class Pool(Protocol):
    def size(self) -> int:
        """Return how many programs are to run at once."""

    def submit(self, call: Call) -> Future[Outcome]: ...

    def outcome(self, future: Future[Outcome]) -> Outcome: ...

    def close(self) -> None:
        """End the programs that are still running."""


class LocalPool:
    def __init__(self, workers: int, is_stopped: Callable[[], bool]) -> None:
        self._workers = workers
        self._is_stopped = is_stopped
        self._is_closed = False
        self._threads = ThreadPoolExecutor(workers)

    def size(self) -> int:
        return self._workers

    def submit(self, call: Call) -> Future[Outcome]:
        return self._threads.submit(
            run_program, call, lambda: self._is_closed or self._is_stopped()
        )

    def outcome(self, future: Future[Outcome]) -> Outcome:
        return future.result()

    def close(self) -> None:
        self._is_closed = True
        self._threads.shutdown()


class DaskPool:
    """Only the programs run on the cluster, so its workers need no access to the storage.

    Without ``workers``, it follows the number of the cluster's threads. If a worker dies, Dask
    starts its trials again on another.
    """

    def __init__(self, address: str, workers: int | None) -> None:
        try:
            from distributed import Client
        except ImportError:
            raise UserError(
                '--dask needs Dask: run pip install ".[dask]" in the optuna-swarm clone'
            ) from None
        # Dask logs tracebacks for a lost connection, and gives its client's logger its own level.
        for name in ("distributed", "distributed.client", "tornado.application"):
            logging.getLogger(name).setLevel(logging.CRITICAL)
        self._address = address
        self._workers = workers
        self._was_empty = False
        with self._connection():
            self._client = Client(address, timeout=_CONNECT_SECONDS, set_as_default=False)
        self._executor = self._client.get_executor(pure=False)

    def size(self) -> int:
        with self._connection():
            threads: int = sum(self._client.nthreads().values())
        if not threads and not self._was_empty:
            say(f"Waiting for a worker to join {self._address}.")
        self._was_empty = not threads
        return self._workers or threads

    def submit(self, call: Call) -> Future[Outcome]:
        with self._connection():
            future: Future[Outcome] = self._executor.submit(_run_on_worker, call)
        return future

    def outcome(self, future: Future[Outcome]) -> Outcome:
        from distributed import KilledWorker

        with self._connection():
            try:
                return future.result()
            except KilledWorker:
                return Outcome({}, "several Dask workers died while they ran it")

    def close(self) -> None:
        self._client.close()

    @contextmanager
    def _connection(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # Dask has many, and passes on those of its workers
            reason = "the connection was lost" if isinstance(error, CancelledError) else error
            raise UserError(f"cannot use the Dask cluster {self._address}: {reason}") from None


def _run_on_worker(call: Call) -> Outcome:
    """Dask cannot end a thread, so the task looks whether it is still wanted."""
    from distributed import get_worker

    worker = get_worker()
    task = worker.state.tasks[worker.get_current_task()]
    return run_program(
        call, lambda: task.state == "cancelled" or worker.status.name in ("closing", "closed")
    )
