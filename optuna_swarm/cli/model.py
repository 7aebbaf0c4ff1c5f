"""The model file: a NumPy archive with a JSON description and the classifier's arrays.

Nothing in it is a pickle. Every format that was ever written must stay readable. The stored
categories are values of ``cells.key``, so a change there is a change of format.
"""

from __future__ import annotations

import io
import json
import zipfile
import zlib
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np
import pandas as pd

from optuna_swarm import __version__
from optuna_swarm.cli.columns import NUMERIC
from optuna_swarm.cli.errors import UserError, first_line
from optuna_swarm.cli.files import check_archive
from optuna_swarm.cli.output import write_atomically
from optuna_swarm.cli.preprocessing import Preprocessor
from optuna_swarm.cli.schema import Schema
from optuna_swarm.svm import KernelSVC

FORMAT = 1
MAX_UNPACKED_BYTES = 2_000_000_000

_DESCRIPTION = "optuna_swarm_model"
_SVM = "svm."


@dataclass(frozen=True)
class Model:
    """All that ``predict`` needs. The classifier predicts positions in ``classes``."""

    schema: Schema
    classes: list[str]
    preprocessor: Preprocessor
    classifier: KernelSVC

    def predict(self, features: pd.DataFrame) -> list[str]:
        positions = self.classifier.predict(self.preprocessor.transform(features))
        return [self.classes[position] for position in positions]

    def save(self, name: str) -> None:
        description = {
            "format": FORMAT,
            "written_by": f"optuna-swarm {__version__}",
            "schema": asdict(self.schema),
            "classes": self.classes,
            "preprocessing": self.preprocessor.to_json(),
        }
        arrays = {_SVM + key: array for key, array in self.classifier.to_arrays().items()}
        arrays[_DESCRIPTION] = np.array(json.dumps(description).encode())
        content = io.BytesIO()
        np.savez_compressed(content, **arrays)  # type: ignore[arg-type]
        write_atomically(name, content.getvalue())

    @classmethod
    def load(cls, name: str) -> Model:
        path = Path(name).expanduser()
        try:
            with path.open("rb") as file:
                is_archive = file.read(2) == b"PK"
            if is_archive:
                check_archive(name, path, MAX_UNPACKED_BYTES)
                with np.load(path, allow_pickle=False) as archive:
                    if _DESCRIPTION in archive:
                        return cls._from_archive(name, archive)
        except OSError as error:
            raise UserError(f"cannot read the model {name}: {error.strerror or error}") from None
        except (
            AttributeError,
            EOFError,
            LookupError,
            TypeError,
            ValueError,
            zipfile.BadZipFile,
            zlib.error,
        ) as error:
            raise UserError(f"the model {name} is damaged: {first_line(error)}") from None
        raise UserError(f"{name} is not a model file; `optuna-swarm tune DATA --model` writes one")

    @classmethod
    def _from_archive(cls, name: str, archive: np.lib.npyio.NpzFile) -> Model:
        description = json.loads(archive[_DESCRIPTION].item())
        if description["format"] > FORMAT:
            raise UserError(
                f"{name} is a model of format {description['format']}, and this version reads "
                f"formats up to {FORMAT}: upgrade optuna-swarm"
            )
        arrays = {key.removeprefix(_SVM): archive[key] for key in archive if key.startswith(_SVM)}
        model = cls(
            Schema(**description["schema"]),
            [str(label) for label in description["classes"]],
            Preprocessor.from_json(description["preprocessing"]),
            KernelSVC.from_arrays(arrays),
        )
        kinds = model.schema.kinds
        numeric = {column for column in kinds if kinds[column] == NUMERIC}
        if not (
            {column for _, column in model.preprocessor.inputs} == set(kinds)
            and numeric == set(description["preprocessing"]["numbers"])
            and set(kinds) <= set(model.schema.columns) - {model.schema.target}
            and model.classifier.n_features_in_ == len(model.preprocessor.inputs)
            and model.classifier.classes_.dtype.kind == "i"
            and model.classifier.classes_.tolist() == list(range(len(model.classes)))
        ):
            raise ValueError("its parts do not fit together")
        return model
