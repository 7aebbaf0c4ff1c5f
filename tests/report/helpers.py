import re

import optuna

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
