"""``optuna-swarm tune`` from the file to the study, the summary and the model."""

import shlex
import sys
from pathlib import Path

import numpy as np
import optuna
import pytest
from sklearn.datasets import load_iris

from optuna_swarm import local_optima
from optuna_swarm.samplers import SAMPLER_NAMES
from optuna_swarm.svm import KernelSVC
from tests.cli.support import HEADER, load, sample_rows, studies, write

TABLE = [HEADER, *sample_rows()]


def test_the_plain_command_fills_a_sqlite_file_that_the_printed_command_names(command):
    result = command("tune", "breast_cancer")
    assert result.status == 0
    for text in ("569 rows, 30 features", "Model: ", "relevant features"):
        assert text in result.out
    assert float(result.out.partition("Error estimate: ")[2].partition("%")[0]) < 8
    assert "Trial 1: stage 1 tunes" in result.err
    assert [path.name for path in Path().iterdir()] == ["optuna-swarm.db"]

    program, url = shlex.split(result.out.splitlines()[-1])
    assert program == "optuna-dashboard"
    trials = [trial for study in studies(url).values() for trial in study.trials]
    assert f"tuned in {len(trials)} trials" in result.out
    assert {trial.state.name for trial in trials} == {"COMPLETE"}
    assert any(trial.user_attrs.get("swarm", {}).get("phase") == "line" for trial in trials)


def test_the_terms_of_the_search_need_verbose_and_no_value_is_called_best(tune, clean_file):
    flags = ["--target", "length", "--trials", 12]
    plain = tune(clean_file, *flags)
    verbose = tune(clean_file, *flags, "--verbose", "--storage", "verbose.log")
    assert len(plain["members"]) > 1
    for term in ("in its own terms", plain["metric"], "matern on values", "optima", "gamma"):
        assert term in verbose["told"]
        assert term not in plain["told"]
    assert "stage 2 tunes" in plain["told"]
    assert "best" not in (plain["told"] + verbose["told"]).lower()
    assert plain.keys() == verbose.keys()


def test_the_json_agrees_with_the_study_and_with_a_refit(tune):
    result = tune("iris", "--trials", 16, "--holdout", 0.5)
    assert (result["rows"], result["features"], result["trials"]) == (150, 4, 16)
    assert result["classes"] == ["setosa", "versicolor", "virginica"]
    stored = studies("study.log")
    assert list(stored) == result["studies"]
    study = stored[result["study_name"]]
    assert result["best_value"] in [trial.value for trial in study.trials]
    assert [o["params"] for o in result["optima"]] == [o.params for o in local_optima(study)]

    iris = load("iris", "--holdout", 0.5)
    model = KernelSVC(**result["best_params"]).fit(iris.X_train, iris.y_train)
    assert result["error_estimate"] == pytest.approx(1 - model.score(iris.X_test, iris.y_test))
    assert result["error_interval"][0] <= result["error_estimate"] < result["error_interval"][1]
    errors = sum(tally["errors"] for tally in result["class_errors"].values())
    assert errors == round(75 * result["error_estimate"])


def test_relevances_are_by_column_and_find_the_one_that_matters(tune, clean_file):
    result = tune(clean_file, "--widths", "per_feature")
    assert len(result["best_params"]["gamma"]) == len(result["inputs"]) == 5
    assert next(iter(result["relevances"])) == "length"
    assert sorted(result["relevances"]) == ["colour", "length", "mass"]
    assert sum(result["relevances"].values()) == pytest.approx(1)


def test_one_width_ranks_no_features(tune, clean_file):
    result = tune(clean_file, "--widths", "shared", "--drop", "colour", "--trials", 3)
    assert isinstance(result["best_params"]["gamma"], float)
    assert result["relevances"] is None


def test_the_same_command_resumes_and_a_larger_budget_tops_up(tune, clean_file):
    first = tune(clean_file, "--trials", 6)
    again = tune(clean_file, "--trials", 6)
    assert (again["new_trials"], again["best_params"]) == (0, first["best_params"])
    assert "Resuming study" in again["told"]
    more = tune(clean_file, "--trials", 10)
    assert (more["trials"], more["new_trials"]) == (10, 4)


def test_other_data_or_settings_never_continue_a_study(tune, refusal, clean_file, tmp_path):
    first = tune(clean_file, "--trials", 2)
    assert tune(clean_file, "--trials", 2, "--loss", "hinge")["new_trials"] == 2
    write(tmp_path / "clean.csv", [HEADER, *sample_rows(seed=1)])
    assert tune(clean_file, "--trials", 2)["new_trials"] == 2

    before = {name: study.trials for name, study in studies("study.log").items()}
    flags = ["--storage", "study.log", "--study-name", first["studies"][0]]
    assert "other data" in refusal("tune", clean_file, *flags)
    assert {name: study.trials for name, study in studies("study.log").items()} == before


def test_a_users_own_study_is_not_taken_over(refusal):
    study = optuna.create_study(storage="sqlite:///mine.db", study_name="mine")
    study.optimize(lambda trial: trial.suggest_float("x", 0, 1), n_trials=1)
    assert "another" in refusal("tune", "iris", "--storage", "mine.db", "--study-name", "mine")
    assert (len(study.trials), study.user_attrs) == (1, {})


def test_test_rows_are_scored_and_change_nothing_else(tune):
    frame = load_iris(as_frame=True).frame
    frame[::2].to_csv("train.csv", index=False)
    frame[1::2].to_csv("right.csv", index=False)
    frame[1::2].assign(target=0).to_csv("wrong.csv", index=False)
    right, wrong = (
        tune("train.csv", "--test", f"{name}.csv", "--trials", 8, "--study-name", name)
        for name in ("right", "wrong")
    )
    assert right["best_params"] == wrong["best_params"]
    assert (right["training_rows"], right["test_rows"]) == (75, 75)
    assert right["error_estimate"] < 0.15 < 0.6 < wrong["error_estimate"]


def test_labels_of_pure_noise_get_an_honest_estimate(tune):
    rng = np.random.RandomState(0)
    np.savez("noise.npz", X=rng.normal(size=(300, 8)), y=rng.randint(2, size=300))
    assert tune("noise.npz", "--holdout", 0.6, "--trials", 12)["error_estimate"] > 0.38


@pytest.mark.parametrize(
    "flags",
    [
        *(["--sampler", name] for name in SAMPLER_NAMES[1:]),
        ["--objective", "cv", "--folds", "3", "--scoring", "f1_macro"],
        ["--loss", "hinge", "--class-weight", "balanced"],
        ["--scoring", "roc_auc"],
    ],
    ids=" ".join,
)
def test_each_setting_gives_a_model_that_predicts(flags, tune, command, clean_file):
    assert tune(clean_file, "--trials", 4, "--model", "m", *flags)["trials"] == 4
    assert command("predict", "m", clean_file).out.splitlines() == [row[3] for row in TABLE[1:]]


def test_a_timeout_still_gives_a_result(tune, clean_file):
    assert tune(clean_file, "--timeout", 1e-9, "--trials", 500)["trials"] == 1


def test_tuning_on_a_sample_is_said_once_with_the_flag(tune):
    result = tune("iris", "--max-rows", 45, "--trials", 3)
    assert (result["tuning_rows"], result["training_rows"]) == (45, 120)
    assert "--max-rows" in result["told"]
    assert "max_samples" not in result["told"]


def test_awkward_names_and_a_class_of_one_row(tune, tmp_path):
    header = ["c=red", "<script>\x1b[2J", "c", "=1+1"]
    data = write(tmp_path / "a b's.csv", [header, *TABLE[1:], ["4", "950", "red", "Typo"]])
    result = tune(data, "--trials", 6, "--widths", "per_feature", "--model", "m")
    assert set(result["relevances"]) == set(header[:3])
    assert "<script>\\x1b[2J" in result["told"]
    assert "\x1b" not in result["told"]
    assert "too few training rows to validate on: 'Typo' (1)" in result["told"]


@pytest.mark.parametrize(
    ("arguments", "cause"),
    [
        (["missing.csv"], "missing.csv: no such file"),
        (["."], "cannot read"),
        (["clean.csv", "--target", "nope"], "no column 'nope'"),
        (["clean.csv", "--task", "regress"], "'label' holds no numbers, as --task regress needs"),
        (["clean.csv", "--target", "mass", "--loss", "hinge"], "--loss is for classes"),
        (["clean.csv", "--target", "mass", "--scoring", "f1"], "--scoring f1 is for classes"),
        (["clean.csv", "--group", "label"], "--group names the target"),
        (["clean.csv", "--time", "colour"], "'red' is neither a number nor a date"),
        (["clean.csv", "--test", "clean.csv", "--cross-validate"], "not allowed with"),
        (["one.csv"], "only one class"),
        (["clean.csv", "--test", "missing.csv"], "no such file"),
        (["clean.csv", "--model", "nowhere/m"], "no folder"),
        (["clean.csv", "--model", "clean.csv"], "would overwrite"),
        (["clean.csv", "--scoring", "nope"], "not one of scikit-learn's scorers"),
        (["iris", "--scoring", "roc_auc"], "does not suit these 3 classes"),
        (["clean.csv", "--trials", "0"], "--trials"),
        (["clean.csv", "--timeout", "nan"], "--timeout"),
        (["clean.csv", "--sampler", "nope"], "--sampler"),
    ],
)
def test_a_refusal_is_one_line_and_leaves_no_file(arguments, cause, refusal, clean_file, tmp_path):
    write(tmp_path / "one.csv", [HEADER, *TABLE[1::2]])
    assert cause in refusal("tune", *arguments)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["clean.csv", "one.csv"]


def test_the_librarys_refusals_name_flags(refusal):
    np.savez("wide.npz", X=np.eye(20, 600), y=np.arange(20) % 2)
    line = refusal("compare", "wide.npz", "--widths", "per_feature")
    assert "--widths per_feature takes at most" in line
    assert "--widths shared" in line


def test_a_missing_extra_names_the_install_command(refusal, monkeypatch):
    monkeypatch.delitem(sys.modules, "optuna_swarm.cli.data", raising=False)
    monkeypatch.setitem(sys.modules, "pandas", None)
    assert 'pandas is missing: run pip install ".[all]"' in refusal("tune", "iris")
