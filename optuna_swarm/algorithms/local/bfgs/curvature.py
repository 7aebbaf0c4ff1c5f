"""What a descent has learned of the curvature since it last started afresh.

s   a step, and y the change of the gradient over it

BFGS starts from a guess for the directions that it has not yet tried, and is slow to lower one
that is too high. L-BFGS renews the guess at every iteration (Nocedal and Wright, Numerical
Optimization, 2nd edition, (7.20)). Doing so without forgetting any step costs an update for each
earlier one, which is little beside the trials of a finite difference.
"""

from __future__ import annotations

from optuna_swarm.algorithms.base import Array
from optuna_swarm.algorithms.local.hessian import Hessian

# A step meets the highest curvatures that are left, so the guess is a share of what it met. Too
# low a guess costs line steps and too high a one iterations, so it pays where gradients are dear.
_FIRST_SHARE, _RENEWED_SHARE = 0.1, 0.3
_FEWEST = 3  # parameters; with two, the second step leaves no direction to guess at
_RENEWALS = 8  # for each parameter, which bounds the cost of an iteration


class Curvature:
    """``scales`` are the relative curvatures along the axes, as far as they are known."""

    def __init__(self, scales: Array, guess: float, *, is_dear: bool, renews: bool) -> None:
        self.hessian = Hessian(scales * guess)
        self._scales, self._is_dear = scales, is_dear
        self._renewals = _RENEWALS * len(scales) * (renews and is_dear and len(scales) >= _FEWEST)
        self._steps: list[tuple[Array, Array]] = []
        self.is_fresh = True
        """Whether it has taken in no step yet."""

    def update(self, s: Array, y: Array) -> None:
        scales, steps = self._scales, self._steps
        if len(steps) < self._renewals:
            steps.append((s, y))
            if s @ y > 0:
                self.hessian = Hessian(scales * _RENEWED_SHARE * (s @ y) / (scales * s @ s))
            for step in steps if s @ y > 0 else steps[-1:]:
                self.hessian.update(*step, gives_way=False)
        else:
            if self.is_fresh and s @ y > 0:
                share = _FIRST_SHARE if self._is_dear else 1.0
                self.hessian = Hessian(scales * share * (s @ y) / (scales * s @ s))
            self.hessian.update(s, y)
        self.is_fresh = False
