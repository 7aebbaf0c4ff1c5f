"""Writing a file that a flag asks for: checked before the work starts, replaced in one step."""

from __future__ import annotations

import os
import uuid
from pathlib import Path

from optuna_swarm.cli.errors import UserError


def check_writable(flag: str, name: str | Path, *inputs: str | None) -> None:
    """Refuse a destination that cannot be written, or that is one of the command's inputs."""
    path = Path(name).expanduser().resolve()
    if path.exists() and not path.is_file():
        raise UserError(f"{flag} {name} is a folder or a device, not a file")
    if not path.parent.is_dir():
        raise UserError(f"{flag} {name}: there is no folder {path.parent}")
    if not os.access(path.parent, os.W_OK):
        raise UserError(f"{flag} {name}: no permission to write in {path.parent}")
    for other in inputs:
        if other and Path(other.removeprefix("sqlite:///")).expanduser().resolve() == path:
            raise UserError(f"{flag} {name} would overwrite {other}")


def write_atomically(name: str | Path, content: bytes) -> None:
    """Leave either the old file or the whole new one, whatever happens."""
    path = Path(name).expanduser().resolve()
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise UserError(f"cannot write {name}: {error.strerror or error}") from None
    finally:
        draft.unlink(missing_ok=True)
