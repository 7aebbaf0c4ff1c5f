"""Central differences on logarithmic scales."""

import numpy as np
import pytest


def log_slope(function, point, k, step=1e-3):
    shift = np.exp(step * np.eye(len(point))[k])
    return (function(point * shift) - function(point / shift)) / (2 * step)


def assert_gradient_over_the_box(objective, n_points):
    for point in np.exp(np.random.default_rng(1).uniform(-10, 10, (n_points, 2))) * [1, 0.5]:
        result = objective.evaluate(C=point[0], gamma=point[1])
        for k, name in enumerate(["C", "gamma"]):
            slope = log_slope(lambda p: objective.evaluate(C=p[0], gamma=p[1]).value, point, k)
            assert result.gradient[name] * point[k] == pytest.approx(
                slope, rel=1e-3, abs=1e-6 * result.value
            )
