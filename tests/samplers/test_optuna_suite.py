"""Optuna's own tests for samplers."""

import pytest
from optuna.testing import pytest_samplers


class TestOptunaContract(
    pytest_samplers.BasicSamplerTestCase,
    pytest_samplers.RelativeSamplerTestCase,
    pytest_samplers.MultiObjectiveSamplerTestCase,
):
    @pytest.fixture
    def sampler(self, sampler_class):
        return lambda: sampler_class(seed=0)
