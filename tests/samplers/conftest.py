import pytest

from tests.samplers.support import SAMPLERS


@pytest.fixture(params=SAMPLERS, ids=lambda cls: cls.__name__)
def sampler_class(request):
    """Each of our samplers. A sampler added to ``SAMPLERS`` gets the whole contract suite."""
    return request.param


@pytest.fixture(params=["plain", "paper"])
def make(request, sampler_class):
    """Each sampler's two constructors."""
    return sampler_class if request.param == "plain" else sampler_class.paper
