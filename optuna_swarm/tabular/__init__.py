"""Tables as people save them: reading files, encoding their columns, and the model file."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from optuna_swarm.data.errors import OutOfRangeWarning, WildCellWarning
from optuna_swarm.tabular.messages import (
    AmbiguityError,
    CellError,
    ColumnError,
    DependentRowsWarning,
    FileError,
    LimitError,
    ModelFileError,
    Notice,
    Option,
    TableError,
    TableWarning,
)

if TYPE_CHECKING:
    from optuna_swarm.tabular.encoder import TableEncoder
    from optuna_swarm.tabular.read import read_table

    Model: Any
    load_model: Any

__all__ = [
    "AmbiguityError",
    "CellError",
    "ColumnError",
    "DependentRowsWarning",
    "FileError",
    "LimitError",
    "Model",
    "ModelFileError",
    "Notice",
    "Option",
    "OutOfRangeWarning",
    "TableEncoder",
    "TableError",
    "TableWarning",
    "WildCellWarning",
    "load_model",
    "read_table",
]

# Loaded on first use, so that catching an error needs neither pandas nor scikit-learn. The model
# file lies above this package: it is offered here, and no module here uses it.
_HOMES = {
    "Model": "model_file.model",
    "TableEncoder": "tabular.encoder",
    "load_model": "svm.models.loading",
    "read_table": "tabular.read",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"optuna_swarm.{_HOMES[name]}"), name)
