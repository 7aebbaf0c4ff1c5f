"""Gauss-Newton for the residuals of a stochastic simulator, of which one trial proves nothing.

r   the mean residuals at x, and J their Jacobian, both by regression on the search's trials
e   the noise of one trial. Its *luck* is the gain that a step would promise from e alone.

Probes follow the singular directions of J, each as far as it takes to rise above e. A step is
taken if its trial is where the model expects it, however that trial's value fell.
"""

from __future__ import annotations

from collections import deque
from collections.abc import Sequence
from typing import cast

import numpy as np

from optuna_swarm.algorithms.base import Array, Observation, positions
from optuna_swarm.algorithms.local.differences import Differences
from optuna_swarm.algorithms.local.gauss_newton.damping import GOOD, POOR, LinearModel
from optuna_swarm.algorithms.local.gauss_newton.regression import (
    Regression,
    regress,
    singular_directions,
)
from optuna_swarm.algorithms.local.method import Steps
from optuna_swarm.algorithms.notes import StopReason

_FIRST_PROBE, _LONGEST_PROBE = 0.04, 0.12
_SIGNAL = 4  # times |e|: the rise over a probe
_STRAIGHT = 0.3  # times the root of |e| over the slope: a length at which curvature is below e
_EXPECTED = 2  # times |e|: by how much a trial may miss the model
_CLEAR = 4  # times the luck: a gain that is real
_CALM = 5  # rounds in a row that promise less than the luck, which noise alone does not bring about
_MOST_IDLE = 16  # rounds in a row without a real gain
_MEMORY = 12  # trials for each parameter, and for a step


class StochasticFit:
    """The state of the iterations. ``here`` is the last step that was taken."""

    def __init__(self, differences: Differences, start: Observation, radius: float) -> None:
        self.here, self._radius = start, radius
        self._evaluator, self._free = differences.evaluator, differences.free
        self._read = differences.outputs.read
        self._trials = deque([(start, self._read(start))], _MEMORY * (int(self._free.sum()) + 2))
        self._fit: Regression | None = None
        self._calm = self._idle = 0

    def run(self, known: Sequence[Observation]) -> Steps[StopReason]:
        while self._calm < _CALM:
            self._idle += 1
            self._learn((yield from self._evaluator.probe(self.here, self._probes())))
            while self._fit and (yield from self._step(self._fit)):
                pass
            if self._fit is None or self._idle == _MOST_IDLE:
                return StopReason.STALLED
            if any(self._has_joined(self._fit, optimum) for optimum in known):
                return StopReason.KNOWN
        return StopReason.CONVERGED

    def _probes(self) -> list[Array]:
        region, offsets = (
            self._evaluator.region(self.here.x),
            _FIRST_PROBE * np.eye(self._free.sum()),
        )
        if fit := self._fit:
            slopes, directions = singular_directions(fit.jacobian)
            blurs = fit.noise / slopes
            lengths = np.maximum(_SIGNAL * blurs, _STRAIGHT * np.sqrt(blurs))
            offsets = np.fmin(lengths, _LONGEST_PROBE)[:, None] * directions
        return region.probes(offsets, 0.9) + region.probes(-offsets, 0.9)

    def _learn(self, answers: Sequence[Observation | None]) -> None:
        self._trials += (
            (seen, r) for seen in answers if seen and (r := self._read(seen)) is not None
        )
        others = (pair for pair in self._trials if pair[0] is not self.here)
        trials, rows = zip((self.here, self._read(self.here)), *others, strict=True)
        s = (positions(trials) - self.here.x)[:, self._free]
        self._fit = regress(s, np.array(rows), self._fit.jacobian if self._fit else None)

    def _step(self, fit: Regression) -> Steps[bool]:
        """Tell whether the step has gained so much that the next needs no probes."""
        r, x = fit.residuals, self.here.x[self._free]
        model, cost = LinearModel(fit.jacobian, self._evaluator.region(self.here.x)), float(r @ r)
        p, _ = model.step(r, self._radius)
        predicted, length = cost - model.cost(r, p), model.length(p)
        promised = cost - model.cost(r, model.step(r, max(self._radius, _FIRST_PROBE))[0])
        # Where the data are much noisier than the simulator, so fine a fit means nothing.
        self._calm = self._calm + 1 if promised < max(fit.luck, 1e-3 * cost / len(r)) else 0
        seen = yield from self._evaluator.step(self.here, (x + p).clip(0, 1))
        if seen is None or self._read(seen) is None:
            self._radius = length / 2 or self._radius
            return False
        found = cast(Array, self._read(seen))
        gain = cost + fit.noise**2 - found @ found
        is_expected = np.linalg.norm(found - r - fit.jacobian @ p) < _EXPECTED * fit.noise
        if is_expected or gain > 0:
            self.here = seen
        if is_expected or gain > GOOD * predicted:
            self._radius = min(max(self._radius, 2 * length), 0.5)
        elif gain < POOR * predicted:
            self._radius = length / 2
        self._learn([seen])
        is_real = gain > POOR * predicted and predicted > _CLEAR * fit.luck and not self._calm
        self._idle = 0 if is_real else self._idle
        return bool(is_real)

    def _has_joined(self, fit: Regression, optimum: Observation) -> bool:
        offset = optimum.x - self.here.x
        rise = np.square(fit.jacobian @ offset[self._free]).sum()
        return bool(
            rise < _CLEAR * fit.luck and np.abs(offset[self.here.active]).max() < _LONGEST_PROBE
        )
