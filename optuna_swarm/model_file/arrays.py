"""Checked access to the arrays of a stored model, which may be damaged or forged."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray


@dataclass(frozen=True)
class StoredArrays:
    """The arrays whose names begin with ``prefix``."""

    arrays: Mapping[str, ArrayLike]
    prefix: str = ""

    def read(self, name: str, kinds: str, *shape: int | None) -> NDArray[Any]:
        """Return a finite array of one of NumPy's kinds. None stands for any length."""
        if self.prefix + name not in self.arrays:
            raise ValueError(f"The stored SVM lacks {self.prefix + name!r}.")
        array = np.asarray(self.arrays[self.prefix + name])
        self.require(
            name,
            array.dtype.kind in kinds
            and array.ndim == len(shape)
            and all(n in (None, m) for n, m in zip(shape, array.shape, strict=True))
            and (array.dtype.kind != "f" or np.isfinite(array).all()),
        )
        return array

    def require(self, name: str, is_right: Any) -> None:
        """Refuse an array that has failed a check."""
        if not is_right:
            raise ValueError(
                f"The stored SVM's {self.prefix + name!r} has a wrong type, shape or value."
            )

    def version(self, newest: int) -> int:
        """Return the format, unless it is newer than this release's."""
        version: int = self.read("format", "iu").item()
        if version > newest:
            raise ValueError(f"The stored SVM has format {version}. Upgrade optuna-swarm.")
        return version

    def gamma(self, n_features: int) -> NDArray[Any]:
        """Return one width, or one for each feature."""
        is_shared = np.ndim(self.arrays.get(self.prefix + "gamma", 0.0)) == 0
        return self.read("gamma", "f", *([] if is_shared else [n_features]))
