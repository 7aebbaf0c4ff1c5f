import moocore
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

from optuna_swarm.algorithms.archive import Archive
from optuna_swarm.algorithms.base import Observation
from optuna_swarm.algorithms.gp.acquisition import HypervolumeImprovement, reference_point
from optuna_swarm.algorithms.gp.surrogate import Prediction
from optuna_swarm.algorithms.gp.targets import Targets


def observe(rows, violations=None):
    nowhere, violations = np.zeros(0), violations or [0] * len(rows)
    return [
        Observation(n, nowhere, nowhere > 0, row[0], violation, values=tuple(row))
        for n, (row, violation) in enumerate(zip(rows, violations, strict=True))
    ]


def filled(trials):
    archive = Archive()
    for trial in trials:
        archive.tell(trial)
    return archive


@given(
    st.lists(st.tuples(*[st.integers(0, 3)] * 3, st.integers(0, 1)), min_size=1, max_size=25),
    st.randoms(use_true_random=False),
)
def test_the_members_are_the_least_infeasible_front_in_any_order(rows, random):
    trials = observe([row[:3] for row in rows], [row[3] for row in rows])
    among = [t for t in trials if t.violation == min(row[3] for row in rows)]

    def beats(a, b):
        return np.less_equal(a.values, b.values).all() and (a.values, a.number) < (
            b.values,
            b.number,
        )

    expected = [b for b in among if not any(beats(a, b) for a in among)]
    assert filled(random.sample(trials, len(trials))).members == expected


def test_lonely_members_are_drawn_more_often():
    places = [0, *np.linspace(0.1, 0.12, 20), 0.6, 1]
    archive, rng = filled(observe([(t, 1 - t) for t in places])), np.random.default_rng(0)
    drawn = [archive.draw(rng, 1)[0].values[0] for _ in range(300)]
    assert sum(t in (0, 0.6, 1) for t in drawn) > 240


def test_certain_outcomes_are_ranked_by_the_hypervolume_that_they_add():
    front = np.array([(0, 1), (0.1, 0.5), (0.7, 0.3), (1, 0)])
    new = np.array([(0.2, 0.1), (0.3, 0.35), (0.6, 0.42), (0.9, 0.9)])
    trials = observe([*front, *new])
    archive, rng = filled(trials[:4]), np.random.default_rng(0)
    reference = reference_point(archive, trials, rng)
    targets = Targets(trials, 2, archive.unscale(reference))
    certain = {i: Prediction(column.y[4:], np.zeros(4)) for i, column in targets.columns.items()}
    scores = HypervolumeImprovement(archive, targets, reference, rng).score(certain, 0)
    added = [moocore.hypervolume([*front, point], ref=1.1) for point in new]
    assert np.argsort(scores).tolist() == np.argsort(added).tolist()
