"""Stored model files give the answers that they gave when they were written."""

import json

import numpy as np
import pytest

from optuna_swarm.model_file.model import FORMAT
from optuna_swarm.tabular import load_model
from tests.tabular.formats import FIXTURES, answers

EXPECTED = {
    name: stored
    for version in range(2, FORMAT + 1)  # Those of format 1 are with the command's tests.
    for name, stored in json.loads((FIXTURES / f"format-{version}.json").read_text()).items()
}


@pytest.mark.filterwarnings("ignore::optuna_swarm.tabular.OutOfRangeWarning")
@pytest.mark.parametrize("name", EXPECTED)
def test_a_stored_model_and_its_copy_give_the_stored_answers(name, tmp_path):
    load_model(FIXTURES / name).save(tmp_path / "copy")
    for path in (FIXTURES / name, tmp_path / "copy"):
        found = answers(load_model(path))
        assert found["predict"] == pytest.approx(EXPECTED[name]["predict"])
        np.testing.assert_allclose(found["more"], EXPECTED[name]["more"], rtol=1e-4, atol=1e-6)
