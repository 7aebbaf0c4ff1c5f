"""A small table with every kind of column, and ways to read it."""

import argparse
from types import SimpleNamespace

import numpy as np
import optuna

from optuna_swarm.cli import options
from optuna_swarm.cli.data import describe, describe_uses
from optuna_swarm.cli.data import load as load_data
from optuna_swarm.cli.fitting import calling_library
from optuna_swarm.cli.storage import open_storage
from optuna_swarm.tabular import TableEncoder

HEADER = ["length", "mass", "colour", "label"]


def sample_rows(n=40, seed=0):
    """Rows whose label follows from the length, with a wide margin."""
    rng = np.random.RandomState(seed)
    return [
        [
            f"{rng.uniform(1, 3) + 5 * (i % 2):.2f}",
            f"{rng.uniform(900, 3000):.1f}",
            ["red", "green", "café"][i % 3],
            ["Short", "Très long"][i % 2],
        ]
        for i in range(n)
    ]


def as_text(rows, separator=","):
    return "".join(separator.join(row) + "\n" for row in rows)


def write(path, content):
    """Write rows, text or bytes, and return the path as a string."""
    if isinstance(content, list):
        content = as_text(content)
    path.write_bytes(content if isinstance(content, bytes) else content.encode())
    return str(path)


def load(data, *flags, seed=0):
    """Return what the commands read, in one flat object. Refusals are worded as they word them."""
    parser = argparse.ArgumentParser()
    options.add_data_arguments(parser)
    args = parser.parse_args([str(data), *map(str, flags)], argparse.Namespace(seed=seed))
    with calling_library():
        data = load_data(args)
    train, test, encoder = data.train, data.test, TableEncoder()
    X_train = encoder.learn(train.X, train.y.to_numpy(), groups=train.groups, times=train.steps)
    return SimpleNamespace(
        data=data,
        train=train,
        test=test,
        encoder=encoder,
        X_train=X_train,
        y_train=train.y.to_numpy(),
        X_test=encoder.inputs_of(test.X)[0],
        y_test=test.y.to_numpy(),
        rows=len(data.examples.y),
        schema=encoder.schema_,
        classes=data.target.classes,
        input_names=encoder.get_feature_names_out().tolist(),
        study_name=data.study_name,
        description=[*describe(data, args), *describe_uses(encoder.uses_)],
    )


def studies(location):
    """Return copies of the stored studies, by name."""
    with open_storage(location) as storage:
        copies = optuna.storages.InMemoryStorage()
        for name in optuna.get_all_study_names(storage):
            optuna.copy_study(from_study_name=name, from_storage=storage, to_storage=copies)
    names = optuna.get_all_study_names(copies)
    return {name: optuna.load_study(study_name=name, storage=copies) for name in names}


def told(problem):
    return "\n".join(problem.description)


def assert_same_data(problem, expected):
    assert problem.classes == expected.classes
    assert list(problem.schema.kinds.values()) == list(expected.schema.kinds.values())
    for part in ("X_train", "y_train", "X_test", "y_test"):
        np.testing.assert_allclose(getattr(problem, part), getattr(expected, part), atol=1e-9)
