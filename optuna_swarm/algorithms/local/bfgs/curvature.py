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
    """``shape`` is the Hessian up to a factor, as far as it is known.

    Without a ``guess`` at that factor, the shape is an estimate from earlier trials. The first
    step takes it at its word, and shows its scale.
    """

    def __init__(self, shape: Array, guess: float | None, *, is_dear: bool, renews: bool) -> None:
        self.hessian = Hessian(shape * (1.0 if guess is None else guess))
        self._shape, size = shape, len(shape)
        self._renewals = _RENEWALS * size * (renews and is_dear and size >= _FEWEST)
        share = _RENEWED_SHARE if self._renewals else _FIRST_SHARE
        self._share = share if is_dear and guess is not None else 1.0
        self._steps: list[tuple[Array, Array]] = []
        self.is_fresh = True
        """Whether it has taken in no step yet."""

    def update(self, s: Array, y: Array) -> None:
        steps = self._steps
        is_renewed = len(steps) < self._renewals
        if s @ y > 0 and (is_renewed or self.is_fresh):
            guess = self._shape * self._share * (s @ y) / (self._shape @ s @ s)
            self.hessian = Hessian(guess, steps)
        self.hessian.update(s, y, gives_way=not is_renewed)
        if is_renewed:
            steps.append((s, y))
        self.is_fresh = False
