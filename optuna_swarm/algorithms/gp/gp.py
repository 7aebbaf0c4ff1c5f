"""A Gaussian process on numbers and categories (Rasmussen and Williams, GPML, 2006).

x       points, one to a row; NaN marks a parameter that a point lacks
y       their standardised values
w       a weight for each coordinate, and then one for the order of each that has ranked choices
r       the distance: r^2 is the sum of w (x - x')^2 over numbers, and of w over unequal choices
k       the kernel: 1, plus a Matern 5/2 function of r, plus terms in one coordinate each
theta   the logarithms of w, of the amplitudes of those two parts, of the noise, and of s
s       the variance of the further error of a y that is only an estimate, and of their shared bias

The one-coordinate terms are a parabola for each number and an effect for each choice. They carry
what a few trials say about one parameter to places where no trial has been.
"""

from __future__ import annotations

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import lapack
from scipy.optimize import minimize

from optuna_swarm.algorithms.base import Array, Cube, Mask

_JITTER = 1e-6
# This gives a parabola's square about the variance of its linear term.
_CURVATURE = 3.0
# Theta stays within this many deviations of its prior mean.
_BOUND = 4.0

# The log-normal prior: medians, and deviations of the logarithm. The weights hold for up to
# _FEW parameters; with more, each matters less (Hvarfner, Hellsten and Nardi, ICML 2024).
_FEW = 4
_NUMBER_WEIGHT, _CHOICE_WEIGHT, _SWITCH_WEIGHT, _WEIGHT_DEVIATION = 2.0, 0.3, 1.0, 1.5
_AMPLITUDES, _AMPLITUDE_DEVIATIONS = (1.0, 0.3, 0.02, 0.01), (0.7, 1.0, 2.0, 1.0)
# Choices that are numbers are expected to act mostly by their order, and this much as labels.
_RANKED_AS_CHOICE = 0.2
CHOICE_AS_NUMBER = _NUMBER_WEIGHT / _CHOICE_WEIGHT
"""Turns a choice's weight into that of a number which matters as much."""
AMPLITUDES = len(_AMPLITUDES)
"""How many entries of ``theta`` follow the weights."""


class Features(NamedTuple):
    """Points as columns, so that the kernel is made of matrix products."""

    columns: Array
    """Each number, and a 0/1 column for each choice."""
    terms: Array
    """The same columns, and each number's square."""


class Observations(NamedTuple):
    """What a process is fitted to."""

    x: Features
    y: Array
    estimated: Mask
    variances: Array | float = 0.0
    """Those that were reported with ``y``. The fitted noise comes on top."""

    def errors(self, noise: float, s: float) -> Array:
        """Return the covariance of the errors of ``y``."""
        matrix = s * np.outer(self.estimated, self.estimated)
        matrix.flat[:: len(self.y) + 1] += noise + _JITTER + s * self.estimated + self.variances
        return np.asarray(matrix)


class FeatureMap:
    """Turns points into features. A missing number sits in the middle of its range."""

    def __init__(self, cube: Cube, x: Array) -> None:
        """Only the choices that occur in ``x`` get columns."""
        numbers = np.flatnonzero(cube.ordered)
        self._numbers = np.array([*numbers, *cube.ranked], dtype=int)
        self._choices = cube.choices
        self._box = cube.box
        categorical = np.flatnonzero(cube.choices)
        stride = cube.choices.max(initial=0) + 1
        codes = np.unique(self._levels(x, categorical) + stride * categorical).astype(int)
        self._owners, self._codes = np.divmod(codes, stride)
        self.ordered = np.append(cube.ordered, np.ones(len(cube.ranked), dtype=bool))
        """Marks the weights that belong to numbers."""
        self.owners = np.concatenate([np.flatnonzero(self.ordered), self._owners])
        """The weight that each column belongs to."""
        self.term_owners = np.concatenate([self.owners, np.flatnonzero(self.ordered)])

    def _levels(self, x: Array, among: NDArray[np.intp]) -> Array:
        """Number the choices from 1. A missing one is 0."""
        return np.asarray(np.fmax(np.floor(x[:, among] * self._choices[among]) + 1, 0.0))

    def features(self, x: Array) -> Features:
        numbers = x[:, self._numbers]
        if self._box:  # the prior's lengths are shares of what is allowed, not of the ranges
            low, high = (corner[self._numbers] for corner in self._box)
            numbers = (numbers - low) / (high - low)
        numbers -= 0.5
        missing = np.isnan(numbers)
        numbers[missing] = 0.0
        choices = (self._levels(x, self._owners) == self._codes) * math.sqrt(0.5)
        squares = _CURVATURE * (numbers * numbers - 1 / 12 * ~missing)
        terms = np.concatenate([numbers, choices, squares], axis=1)
        return Features(terms[:, : len(self.owners)], terms)


class GaussianProcess:
    """The posterior, given ``theta``."""

    def __init__(self, inputs: FeatureMap, theta: Array, data: Observations) -> None:
        w, x, self._y = np.exp(theta[:-AMPLITUDES]), data.x, data.y
        self._smooth, additive, noise, s = np.exp(theta[-AMPLITUDES:])
        self.noise = float(noise)
        """The variance of a value's noise."""
        self._column_weights = 5 * w[inputs.owners]
        self._number_weights = self._column_weights * inputs.ordered[inputs.owners]
        self._choice_norm = 2.5 * w[~inputs.ordered].sum()  # also for choices without a column
        self._term_weights = additive * w[inputs.term_owners]
        self._norms = self._norms_of(x)
        self._columns = (-2 * x.columns * self._column_weights).T
        self._terms = (x.terms * self._term_weights).T
        self._whitener = _inverse_factor(self._kernel(x) + data.errors(noise, s)).T
        self._whitened = data.y @ self._whitener

    @property
    def evidence(self) -> float:
        """The logarithm of the marginal likelihood, up to a constant: (2.30)."""
        return float(np.log(self._whitener.diagonal()).sum() - self._whitened @ self._whitened / 2)

    def predict(self, x: Features) -> tuple[Array, Array]:
        """Return the mean and the deviation at each point: (2.25) and (2.26)."""
        cross = self._kernel(x) @ self._whitener
        prior = 1 + self._smooth + x.terms**2 @ self._term_weights
        variance = prior - np.einsum("ij,ij->i", cross, cross)
        return cross @ self._whitened, np.sqrt(np.maximum(variance, 1e-12))

    def leave_one_out(self) -> tuple[Array, Array]:
        """Return the mean and the deviation of each ``y``, given all the others: (5.12)."""
        precision = np.einsum("ij,ij->i", self._whitener, self._whitener)
        return self._y - self._whitener @ self._whitened / precision, precision**-0.5

    def covariance(self, x: Features) -> Array:
        """Return the covariance of the noise-free values at some points: (2.24)."""
        norms, cross = self._norms_of(x), self._kernel(x) @ self._whitener
        squared = norms[:, None] + norms - 2 * (x.columns * self._column_weights) @ x.columns.T
        np.fill_diagonal(squared, 0.0)
        smooth = _matern(np.abs(squared), self._smooth)[0]
        return np.asarray(1 + smooth + (x.terms * self._term_weights) @ x.terms.T - cross @ cross.T)

    def _norms_of(self, x: Features) -> Array:
        return np.asarray(x.columns**2 @ self._number_weights + self._choice_norm)

    def _kernel(self, x: Features) -> Array:
        squared = x.columns @ self._columns  # 5 r^2, built in place
        squared += self._norms
        squared += self._norms_of(x)[:, None]
        matrix = _matern(np.abs(squared, out=squared), self._smooth)[0]
        matrix += x.terms @ self._terms
        matrix += 1
        return matrix


def _matern(squared: Array, amplitude: float) -> tuple[Array, Array]:
    """Return (4.17) at ``squared`` = 5 r^2, which is overwritten, and -6 times its derivative."""
    slope = np.sqrt(squared)
    decay = np.exp(math.log(amplitude) - slope)
    slope += 1
    slope *= decay
    squared *= decay
    squared /= 3
    squared += slope
    return squared, slope


def _inverse_factor(matrix: Array) -> Array:
    """Return the inverse of the lower Cholesky factor. ``matrix`` is overwritten."""
    if not matrix.size:
        return matrix
    factor = lapack.dpotrf(matrix.T, lower=True, overwrite_a=True)[0]
    return np.asarray(lapack.dtrtri(factor, lower=True, overwrite_c=True)[0])


class Prior(NamedTuple):
    """A normal distribution of ``theta``."""

    mean: Array
    deviation: Array


def prior(cube: Cube, x: Array, switches: Mask, noise: float = 1.0) -> Prior:
    """``switches`` marks the parameters that decide which others a trial has.

    ``noise`` is a factor on the noise that is expected.
    """
    used = ~np.isnan(x)
    # For each coordinate, how many parameters the trials that have it have.
    company = np.minimum((used.sum(axis=1) @ used + 1) / (used.sum(axis=0) + 1e-9), cube.size)
    w = np.where(cube.ordered, _NUMBER_WEIGHT, _CHOICE_WEIGHT) * _FEW / np.maximum(company, _FEW)
    ranked = list(cube.ranked)
    as_numbers = w[ranked] * CHOICE_AS_NUMBER
    w[ranked] *= _RANKED_AS_CHOICE
    w[switches] = _SWITCH_WEIGHT
    w = np.append(w, as_numbers)
    deviation = np.array([*np.full(len(w), _WEIGHT_DEVIATION), *_AMPLITUDE_DEVIATIONS])
    return Prior(np.log([*w, *np.multiply(_AMPLITUDES, (1, 1, noise, 1))]), deviation)


def fit(inputs: FeatureMap, data: Observations, belief: Prior, start: Array, effort: int) -> Array:
    """Return the most probable ``theta``, as far as about ``effort`` evaluations find it."""
    x, y, estimated = data.x, data.y, data.estimated
    size = len(inputs.ordered)

    def loss(z: Array) -> tuple[float, Array]:
        theta = np.exp(belief.mean + belief.deviation * z)
        w, (smooth, additive, noise, s) = theta[:size], theta[size:]
        scaled = x.columns * np.sqrt(5 * w[inputs.owners])
        products = scaled @ scaled.T
        norms = products.diagonal()
        matern, slope = _matern(np.abs(norms[:, None] + norms - 2 * products), smooth)
        terms = x.terms * np.sqrt(additive * w[inputs.term_owners])
        whitener = _inverse_factor(matern + terms @ terms.T + 1 + data.errors(noise, s))
        inverse = whitener.T @ whitener
        alpha = inverse @ y
        value = y @ alpha / 2 - np.log(whitener.diagonal()).sum() + z @ z / 2  # (5.8)

        m = (inverse - alpha[:, None] * alpha) / 2  # (5.9): a derivative is the sum of m dK
        by_term = np.einsum("ij,ij->j", m @ terms, terms)
        slope *= m
        by_column = np.einsum("ij,ij->j", slope @ scaled, scaled) - slope.sum(axis=0) @ scaled**2
        by_weight = np.bincount(inputs.owners, by_column / 3, size)
        by_weight += np.bincount(inputs.term_owners, by_term, size)
        by_estimate = (m @ estimated + m.diagonal()) @ estimated
        rest = [np.vdot(m, matern), by_term.sum(), noise * m.trace(), s * by_estimate]
        return value, np.concatenate([by_weight, rest]) * belief.deviation + z

    def bounded(z: Array) -> tuple[float, Array]:
        """Continue the loss with the prior alone, which is cheaper than giving SciPy bounds."""
        inside = z.clip(-_BOUND, _BOUND)
        value, gradient = loss(inside)
        return value + (z @ z - inside @ inside) / 2, np.where(inside == z, gradient, z)

    z = (start - belief.mean) / belief.deviation
    options = {"maxfun": effort, "maxls": 5, "ftol": 1e-4}
    z = minimize(bounded, z, jac=True, method="L-BFGS-B", options=options).x
    return np.asarray(belief.mean + belief.deviation * z.clip(-_BOUND, _BOUND))
