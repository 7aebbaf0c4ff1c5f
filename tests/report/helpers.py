import json
import re

import optuna
from optuna_dashboard._custom_plot_data import get_plotly_graph_objects

HOSTILE = [
    "<script>window.hacked=1</script>",
    "<b>bold</b> &amp; $x^2$",
    "=1+1",
    '<a href="x">%{x}</a>',
]


def himmelblau(trial):
    x, y = trial.suggest_float("x", -6, 6), trial.suggest_float("y", -6, 6)
    return (x**2 + y - 11) ** 2 + (x + y**2 - 7) ** 2


def hostile(trial):
    choice = trial.suggest_categorical(HOSTILE[1], HOSTILE)
    return trial.suggest_float(HOSTILE[0], -1, 1) ** 2 + HOSTILE.index(choice)


def run(objective, sampler, n_trials, **options):
    study = optuna.create_study(sampler=sampler, **options)
    study.optimize(objective, n_trials=n_trials)
    return study


def traces(figure):
    return {trace.name: trace for trace in figure.data}


def paths(trace):
    """Split a trace at its gaps into lists of points."""
    found = [[]]
    for x, y in zip(trace.x, trace.y, strict=True):
        if x is None:
            found.append([])
        else:
            found[-1].append((x, y))
    return found[:-1]


def lines_of(result):
    """Return the text of a result panel, given as Plotly's JSON."""
    text = "\n".join(result["data"][0]["cells"]["values"][0])
    return re.sub("</?b>", "", text).replace("\xa0", " ")


def by_name(figures):
    """Parse panels that are given as JSON by their ids."""
    return {
        key.removeprefix("optuna-swarm-") or "result": json.loads(text)
        for key, text in figures.items()
    }


def stored_panels(study):
    """Return a study's panels by their names, as the dashboard's server reads them."""
    return by_name(get_plotly_graph_objects(study._storage.get_study_system_attrs(study._study_id)))


def whole_result(panels):
    """Return the text of all parts of the result."""
    parts = [name for name in panels if name.startswith("result") and panels[name]["data"]]
    return "\n".join(lines_of(panels[name]) for name in sorted(parts, key=lambda n: (len(n), n)))
