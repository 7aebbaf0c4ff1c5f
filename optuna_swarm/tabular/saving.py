"""Writing a file in one step."""

from __future__ import annotations

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import BinaryIO

from optuna_swarm.tabular.messages import FileError


@contextmanager
def replacing(name: str | os.PathLike[str]) -> Iterator[BinaryIO]:
    """Give a file to write. Whatever happens, the old one stays or the whole new one is there.

    The new file has the old one's permissions, from before its first byte.
    """
    path = Path(name).expanduser().resolve()
    if path.exists() and not path.is_file():
        raise FileError(f"cannot write {name}: it is a folder or a device")
    draft = path.with_name(f".{uuid.uuid4().hex}.tmp")
    try:
        with draft.open("xb") as file:
            if path.exists():
                shutil.copymode(path, draft)
            yield file
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    except OSError as error:
        raise FileError(f"cannot write {name}: {error.strerror or error}") from None
    finally:
        draft.unlink(missing_ok=True)
