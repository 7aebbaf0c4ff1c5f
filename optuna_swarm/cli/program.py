"""One run of the user's program: its arguments, its processes, and the results that it prints."""

from __future__ import annotations

import json
import math
import os
import re
import signal
import subprocess
import tempfile
import threading
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import IO, Any

import psutil

from optuna_swarm.cli.errors import UserError
from optuna_swarm.cli.problem_file import Params, spelled

INTERRUPTED = "it was interrupted"
"""The failure of a run that was ended from outside, which says nothing of its setting."""

# Only this many bytes of the end of each stream are held, which limits the line of results too.
_MOST_BYTES = 2**20
# A failed trial keeps this many characters of the end of each stream.
_KEPT_CHARACTERS = 2000
_MOST_EXTRA_RESULTS = 100
_POLL_SECONDS = 0.1
# How long to wait for output that is under way, and for a process to end when it is asked to.
_GRACE_SECONDS = 1.0

# A text in quotes, or a number as C, awk or Fortran writes it: .5, +1., 1.0D+03, 0.1+101, -nan.
_TOKEN = re.compile(
    r'"(?:\\.|[^"\\])*+"?'
    r"|(?P<number>[-+]?(?:\d*\.\d+[-+][1-3]\d\d|(?:\d+\.?\d*|\.\d+)(?:[edq][-+]?\d+)?"
    r"|nan|inf(?:inity)?))",
    re.IGNORECASE,
)


@dataclass(frozen=True)
class Call:
    """All that a thread, or a worker of a cluster, needs to run one trial."""

    command: Sequence[str]
    params: Params
    number: int
    results: Sequence[str]
    timeout: float | None
    folder: str

    def arguments(self) -> list[str]:
        """Fill in each ``{name}``. Other braces, such as those of awk or JSON, stay as they are."""
        values = self.params | {"trial": self.number}
        placeholder = re.compile(r"\{(" + "|".join(map(re.escape, values)) + r")\}")
        return [placeholder.sub(lambda name: spelled(values[name[1]]), a) for a in self.command]


@dataclass(frozen=True)
class Outcome:
    results: dict[str, float]
    failure: str = ""
    stdout: str = ""
    stderr: str = ""


def run_program(call: Call, is_stopped: Callable[[], bool]) -> Outcome:
    """Run the program until it ends, its time is up or ``is_stopped``. No child outlives it."""
    process = _start(call)
    stdout, stderr = _Tail(process.stdout), _Tail(process.stderr)
    waiter = threading.Thread(target=process.wait, daemon=True)  # a timed wait() would poll
    waiter.start()
    deadline = time.monotonic() + (call.timeout or math.inf)
    failure = ""
    try:
        while waiter.is_alive() and not failure:
            if is_stopped():
                failure = INTERRUPTED
            elif time.monotonic() > deadline:
                failure = f"it ran for more than {call.timeout:g} seconds"
            else:
                waiter.join(_POLL_SECONDS)
        if not failure:
            stdout.join(_GRACE_SECONDS)  # a child, such as tee, may still be passing it on
    finally:
        _end_processes(process)
    stdout.join(_GRACE_SECONDS)
    stderr.join(_GRACE_SECONDS)

    if process.returncode and not failure:
        # A batch system signals every process of a job at once.
        failure = INTERRUPTED if is_stopped() else _exit_in_words(process.returncode)
    if not failure:
        try:
            return Outcome(parse_results(stdout.last_line(), call.results))
        except ValueError as error:
            failure = str(error)
    return Outcome(
        {}, failure, stdout.text()[-_KEPT_CHARACTERS:], stderr.text()[-_KEPT_CHARACTERS:]
    )


def parse_results(line: str, names: Sequence[str]) -> dict[str, float]:
    """Return the results in a line, ``names`` first. Raise ``ValueError`` if one is unusable."""
    try:
        printed = json.loads(_TOKEN.sub(_as_json, line))
    except (ValueError, RecursionError):
        printed = None
    if isinstance(printed, float) and len(names) == 1:
        printed = {names[0]: printed}
    if not isinstance(printed, dict):
        example = json.dumps(dict.fromkeys(names, 1.5), ensure_ascii=False)
        wanted = "a number, or a JSON object" if len(names) == 1 else "a JSON object"
        raise ValueError(f"its last line is not {wanted} such as {example}")
    numbers = {n: v for n, v in printed.items() if isinstance(v, float) and math.isfinite(v)}
    for name in names:
        if name not in printed:
            raise ValueError(f"its results lack {name!r}")
        if name not in numbers:
            raise ValueError(
                f"its {name!r} is {json.dumps(printed[name]):.40}, not a finite number"
            )
    extra = [name for name in numbers if name not in names][:_MOST_EXTRA_RESULTS]
    return {name: numbers[name] for name in [*names, *extra]}


def _as_json(token: re.Match[str]) -> str:
    if not token["number"]:
        return token[0]
    return json.dumps(float(re.sub(r"[dDqQ]|(?<=\d)(?=[-+])", "e", token["number"])))


def _start(call: Call) -> subprocess.Popen[bytes]:
    arguments = call.arguments()
    try:
        # A pipe would block, or break, if the program never reads its input.
        with tempfile.TemporaryFile() as stdin:
            stdin.write(f"{json.dumps(call.params)}\n".encode())
            stdin.seek(0)
            return subprocess.Popen(
                arguments,
                bufsize=0,
                stdin=stdin,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE,
                cwd=call.folder if os.path.isdir(call.folder) else None,  # a cluster may lack it
                start_new_session=True,
            )
    except (OSError, ValueError) as error:
        reason = str(getattr(error, "strerror", None) or error)
        if isinstance(error, FileNotFoundError) and os.path.isfile(arguments[0]):
            reason += "; for a file in this folder write ./ before its name, and check its #! line"
        elif isinstance(error, FileNotFoundError) and " " in arguments[0]:
            reason += "; there is no shell, so give each argument as a word of its own"
        raise UserError(f"cannot start {arguments[0]!r}: {reason}") from None


def _end_processes(process: subprocess.Popen[bytes]) -> None:
    """Ask the program and its children to end, and then kill those that have not.

    A child may have left the process group, as under mpirun, or have outlived its parent.
    """
    family = []
    if process.returncode is None:
        with suppress(psutil.Error):
            parent = psutil.Process(process.pid)
            family = [parent, *parent.children(recursive=True)]
    for member in family:
        with suppress(psutil.Error):
            member.terminate()
    for member in psutil.wait_procs(family, _GRACE_SECONDS)[1]:
        with suppress(psutil.Error):
            member.kill()
    if os.name == "posix":
        with suppress(OSError):
            os.killpg(process.pid, signal.SIGKILL)


def _exit_in_words(status: int) -> str:
    if status < 0:
        return f"it was ended by signal {-status} ({signal.strsignal(-status)})"
    return f"it exited with status {status}"


class _Tail(threading.Thread):
    """Reads a pipe until it closes, and holds only the end."""

    def __init__(self, pipe: IO[bytes] | None) -> None:
        super().__init__(daemon=True)
        self._pipe: Any = pipe
        self._end = bytearray()
        self._is_cut = False
        self.start()

    def run(self) -> None:
        with self._pipe:
            while chunk := self._pipe.read(2**16):
                self._end += chunk
                self._is_cut |= len(self._end) > _MOST_BYTES
                del self._end[:-_MOST_BYTES]

    def text(self) -> str:
        return bytes(self._end).decode("utf-8-sig", errors="replace").rstrip()

    def last_line(self) -> str:
        """Return the last line that is not blank. A progress bar ends its lines with CR alone."""
        _, line_break, line = self.text().replace("\r", "\n").rpartition("\n")
        if self._is_cut and not line_break:
            raise ValueError(f"its last line is longer than {_MOST_BYTES // 2**20} MB")
        if not line:
            raise ValueError("it printed nothing to standard output")
        return line
