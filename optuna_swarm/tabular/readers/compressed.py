"""Opening a file that may be compressed."""

from __future__ import annotations

import bz2
import gzip
import lzma
import zipfile
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from importlib import import_module
from pathlib import Path
from typing import IO, Any

from optuna_swarm.tabular.messages import FileError, count, first_line, listing
from optuna_swarm.tabular.readers.base import MAX_BYTES, check_archive, check_bytes

_MAX_BZ2_BYTES = 250_000_000  # It unpacks several times slower than the others.


def _open_zip(path: Path) -> IO[bytes]:
    check_archive(str(path), path)
    with zipfile.ZipFile(path) as archive:
        # macOS adds hidden files of its own.
        names = [n for n in archive.namelist() if n[-1:] != "/" and Path(n).name[:1] != "."]
        if len(names) != 1:
            held = f"{count(len(names), 'file')} ({listing(names, 4)})"
            raise FileError(f"{path} holds {held}: unpack the one to read")
        return archive.open(names[0])


COMPRESSED: dict[str, Callable[[Path], Any]] = {
    ".gz": gzip.open,
    ".gzip": gzip.open,
    ".bz2": bz2.open,
    ".xz": lzma.open,
    ".zip": _open_zip,
    ".zst": lambda path: import_module("pyarrow").input_stream(path, compression="zstd"),
}


@contextmanager
def unpacked(name: str, path: Path) -> Iterator[tuple[str, IO[bytes]]]:
    """Yield the suffix and the bytes of the file, or of the one inside it."""
    suffix, inner = path.suffix.lower(), path.name
    if suffix in COMPRESSED:
        try:
            with COMPRESSED[suffix](path) as file:  # Only measured, so that it takes no memory.
                inner, size = file.name if suffix == ".zip" else path.stem, 0
                while block := file.read(2**22):
                    size += len(block)
                    check_bytes(name, size, _MAX_BZ2_BYTES if suffix == ".bz2" else MAX_BYTES)
        except (EOFError, RuntimeError, lzma.LZMAError, zipfile.BadZipFile, zlib.error) as error:
            raise FileError(f"cannot unpack {name}: {first_line(error)}") from None
    with COMPRESSED[suffix](path) if suffix in COMPRESSED else path.open("rb") as file:
        yield Path(inner).suffix.lower(), file
