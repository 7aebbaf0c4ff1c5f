"""Boosted trees beside the kernels, for the thresholds and the interactions that those round off.

Each of five folds grows trees until its own test rows gain no more. Their mean is the model, and
those rows give it a weight. The trees are scikit-learn's, copied into arrays for the model file.
"""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, fields, replace
from typing import Any, Self

import numpy as np
from joblib import effective_n_jobs
from numpy.typing import NDArray
from scipy.special import log_softmax
from threadpoolctl import threadpool_limits

from optuna_swarm.data.arrays import Floats, Indices, blocks
from optuna_swarm.data.dependence import Dependence, first_rows
from optuna_swarm.model_file.arrays import StoredArrays
from optuna_swarm.svm.models.average import HeldOut

_DEPTH = 6
_SETTINGS = {
    "learning_rate": 0.08,
    "max_iter": 400,
    "max_depth": _DEPTH,
    "max_leaf_nodes": 16,
    "min_samples_leaf": 8,
    "max_features": 0.3,
    "l2_regularization": 2.0,
    "n_iter_no_change": 15,
}
_FOLDS = 5
# The weights that are tried for the trees.
_WEIGHTS = np.linspace(0, 0.9, 19)
# The penalty, in log likelihood, on the squared distance of that weight from one half.
_WEIGHT_PENALTY = 8.0
# Trees that get less weight, in the first fold or in all, do not repay their time.
_LEAST_WEIGHT = 0.15


@dataclass(frozen=True, eq=False)
class Trees:
    """A sum of trees: values for a quantity, and logits for classes. A leaf is its own child."""

    weight: float  # Their share of the model.
    bias: Floats
    roots: Indices
    outputs: Indices  # The one that each tree adds to.
    features: Indices
    thresholds: Floats
    children: Indices  # For each node: where a row goes up to the threshold, and beyond it.
    values: Floats

    @classmethod
    def fit(
        cls,
        X: Floats,
        y: NDArray[Any],
        weights: Floats,
        dependence: Dependence,
        kernels: HeldOut,
        n_jobs: int | None,
    ) -> tuple[Self | None, HeldOut]:
        """Return trees if they add to the kernels' outputs, and the outputs of both together.

        ``y`` holds floats for a quantity, and otherwise the classes' numbers.
        """
        strata = None if y.dtype.kind == "f" else y
        own = np.full((len(X), kernels.outputs.shape[1]), np.nan)
        models: list[Any] = []
        splits = dependence.folds(_FOLDS, strata)[::-1]  # The latest period comes first.
        with threadpool_limits(effective_n_jobs(n_jobs or 1), "openmp"):
            for train, test in splits:
                models.append(_boost(X, y, weights, train, test, len(models)))
                own[test] = cls._of(models[-1:]).predict(X[test])
                known = ~np.isnan(own[kernels.rows, 0])
                rows = kernels.rows[known]
                of_kernels = kernels.outputs[known]
                if not len(rows):
                    continue
                weight = _best_weight(of_kernels, own[rows], y[rows], weights[rows])
                if weight < _LEAST_WEIGHT:
                    return None, kernels
            if not len(rows):
                return None, kernels
            if dependence.is_ordered:  # No fold has learnt from the latest rows.
                models = [_boost(X, y, weights, np.arange(len(X)), None, 0, models[0].n_iter_)]
        together = HeldOut(rows, (1 - weight) * of_kernels + weight * own[rows])
        return replace(cls._of(models), weight=weight), together

    @classmethod
    def _of(cls, models: Sequence[Any]) -> Self:
        """Copy the mean of some fitted models. scikit-learn has no public view of their trees."""
        is_binary = len(getattr(models[0], "classes_", ())) == 2  # Its trees favour the second.
        bias = np.mean([model._baseline_prediction.ravel() for model in models], axis=0)
        found = [pair for model in models for step in model._predictors for pair in enumerate(step)]
        nodes = np.concatenate([tree.nodes for _, tree in found])
        sizes = np.array([len(tree.nodes) for _, tree in found])
        roots = sizes.cumsum() - sizes
        children = np.column_stack([nodes["left"], nodes["right"]]) + roots.repeat(sizes)[:, None]
        leaves = np.flatnonzero(nodes["is_leaf"])
        children[leaves] = leaves[:, None]
        return cls(
            1.0,
            np.r_[0.0, bias] if is_binary else bias,
            roots,
            np.array([output + is_binary for output, _ in found]),
            nodes["feature_idx"].astype(np.intp),
            nodes["num_threshold"].copy(),
            children,
            nodes["value"] / len(models),
        )

    def predict(self, X: Floats) -> Floats:
        """Return their outputs, without their weight."""
        found = np.empty((len(X), len(self.bias)))
        to_outputs = np.eye(len(self.bias))[self.outputs]
        for rows in blocks(len(X), 4 * len(self.roots)):
            cells, nodes = X[rows].ravel(), self.roots
            starts = np.arange(0, len(cells), X.shape[1])[:, None]
            for _ in range(_DEPTH):
                values = cells.take(starts + self.features.take(nodes))
                is_beyond = values > self.thresholds.take(nodes)
                nodes = self.children.take(2 * nodes + is_beyond)
            found[rows] = self.values.take(nodes) @ to_outputs
        return found + self.bias

    def beside(self, kernels: Floats, X: Floats) -> Floats:
        """Return the weighted mean of the kernels' outputs for some rows, and of their own."""
        return (1 - self.weight) * kernels + self.weight * self.predict(X)

    def to_arrays(self) -> dict[str, NDArray[Any]]:
        return {
            f"trees_{field.name}": np.array(getattr(self, field.name)) for field in fields(self)
        }

    @classmethod
    def from_arrays(cls, stored: StoredArrays, n_features: int, n_outputs: int) -> Self | None:
        """Return the trees that `to_arrays` described, if any, or raise ``ValueError``."""
        if not any(name.startswith("trees_") for name in stored.arrays):
            return None
        stored = replace(stored, prefix="trees_")
        values, n_trees = stored.read("values", "f", None), len(stored.read("roots", "i", None))

        def places(name: str, limit: int, *shape: int) -> Indices:
            found = stored.read(name, "i", *shape)
            stored.require(name, found.size and found.min() >= 0 and found.max() < limit)
            return found

        return cls(
            stored.read("weight", "f").item(),
            stored.read("bias", "f", n_outputs),
            places("roots", len(values), n_trees),
            places("outputs", n_outputs, n_trees),
            places("features", n_features, len(values)),
            stored.read("thresholds", "f", len(values)),
            places("children", len(values), len(values), 2),
            values,
        )


def _boost(
    X: Floats,
    y: NDArray[Any],
    weights: Floats,
    train: Indices,
    test: Indices | None,
    seed: int,
    steps: int | None = None,
) -> Any:
    """Fit until the test rows gain no more, or else for so many steps."""
    from sklearn import ensemble  # It takes long to import, and prediction needs none of it.

    kind = ensemble.HistGradientBoostingRegressor
    if y.dtype.kind != "f":
        kind = ensemble.HistGradientBoostingClassifier
        # The trees need every class, so one row of a class that only the test rows have trains too.
        first = first_rows(y)
        train = np.append(train, first[~np.isin(y[first], y[train])])
    settings = _SETTINGS | ({"max_iter": steps} if steps else {})
    model = kind(**settings, early_stopping=test is not None, random_state=seed)
    weights = weights / weights.mean()
    validation = {}
    if test is not None:
        validation = {"X_val": X[test], "y_val": y[test], "sample_weight_val": weights[test]}
    if (
        y.dtype.kind == "f"
    ):  # The default tolerance is absolute, and would stop at once in small units.
        model.set_params(tol=1e-7 * y.var())
    return model.fit(X[train], y[train], weights[train] if np.ptp(weights) else None, **validation)


def _best_weight(kernels: Floats, trees: Floats, y: NDArray[Any], weights: Floats) -> float:
    """Return the trees' weight with the greatest penalised likelihood."""
    losses = _WEIGHT_PENALTY * (_WEIGHTS - 0.5) ** 2
    for k, weight in enumerate(_WEIGHTS):
        outputs = (1 - weight) * kernels + weight * trees
        if y.dtype.kind == "f":
            mean = np.log(np.average((outputs[:, 0] - y) ** 2, weights=weights) + 1e-300) / 2
        else:
            mean = -np.average(log_softmax(outputs, axis=1)[np.arange(len(y)), y], weights=weights)
        losses[k] += len(y) * mean
    return round(float(_WEIGHTS[losses.argmin()]), 2)
