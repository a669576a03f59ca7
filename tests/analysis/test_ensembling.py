import json
import shutil

import numpy as np
import pytest

from analysis import ensemble
from analysis.plots.charts import plot_ensemble_size
from benchmarks.fake_runs import add_noise, create_fake_run, generate_fake_log_probs
from bidaf import Run, UserError, evaluate, predict
from bidaf.data.dummy import generate_dummy_questions
from bidaf.data.synthetic import generate_synthetic_split
from tests.helpers import SHORT_BUDGET, run_command, run_local_search, write_questions


@pytest.mark.parametrize("combine", ["log_probability", "probability"])
@pytest.mark.parametrize("method", ["ranked", "greedy", "top"])
def test_export_scores_as_reported(asha_run, grid_run, tmp_path, method, combine):
    result = ensemble([asha_run, grid_run], tmp_path, method=method, size=4, combine=combine)
    assert len(result.members) <= 4 and sum(result.members.values()) == pytest.approx(1)
    scores = evaluate("synthetic/dev", predict(tmp_path, "synthetic/dev"))
    assert scores["f1"] == pytest.approx(result.scores["final"]["f1"], abs=0.05)
    mean_nll = sum(row["weight"] * row["nll"] for row in result.build_member_rows())
    assert result.scores["nll"] <= mean_nll + 1e-5
    assert "synthetic" in (tmp_path / "README.md").read_text()


def test_export_without_inputs_cache_or_run_scores_as_reported(tmp_path, monkeypatch):
    monkeypatch.setenv("BIDAF_CACHE", str(tmp_path / "deleted/cache"))
    (tmp_path / "deleted").mkdir()
    (tmp_path / "deleted/pieces.txt").write_text("son\nburg\nville\n")
    train = write_questions(
        tmp_path / "deleted/train.jsonl", generate_synthetic_split("synthetic/test")
    )
    subwords = {
        "encoder": "cnn",
        "method": "morphemes",
        "file": str(tmp_path / "deleted/pieces.txt"),
    }
    overrides = {"data.train": str(train), "model.subwords": subwords, "seeds": 2}
    run_local_search(tmp_path / "run", "fast", overrides)
    shutil.rmtree(tmp_path / "deleted")
    reported_f1 = ensemble(tmp_path / "run", tmp_path / "model", method="top").scores["final"]["f1"]
    shutil.rmtree(tmp_path / "run")
    model = (tmp_path / "model").rename(tmp_path / "moved")
    run_command("bidaf", "predict", model, "synthetic/dev", "--out", tmp_path / "out.json")
    assert evaluate("synthetic/dev", tmp_path / "out.json")["f1"] == pytest.approx(
        reported_f1, abs=0.05
    )
    assert (len(list(model.glob("weights/*"))), len(list(model.glob("assets/*")))) == (2, 4)
    assert not (tmp_path / "deleted").exists()
    assert not any(str(tmp_path).encode() in p.read_bytes() for p in model.rglob("*.*"))


@pytest.fixture(scope="module")
def large_dev(tmp_path_factory):
    return str(
        write_questions(
            tmp_path_factory.mktemp("dev") / "dev.jsonl", generate_dummy_questions(2240)
        )
    )


@pytest.mark.parametrize(("seed", "noise"), [(0, 0.1), (1, 0.5), (2, 1.0)])
def test_ensemble_of_noisy_copies_has_no_significant_gain(tmp_path, large_dev, seed, noise):
    def make_model(dev, rank):
        base_log_probs = generate_fake_log_probs(dev, np.random.default_rng(seed))
        return (
            add_noise(base_log_probs, np.random.default_rng([seed, rank]), noise)
            if rank
            else base_log_probs
        )

    run = create_fake_run(tmp_path, {"budget.trials": 51, "data.dev": large_dev}, 51, make_model)
    for method in ("ranked", "greedy"):
        result = ensemble(run, method=method)
        assert "no significant gain" in result.verdict and result.scores["gain"]["f1"] < 0.5


@pytest.mark.parametrize("combine", ["log_probability", "probability"])
def test_ensemble_of_independent_models_gains_and_excludes_weak_ones(tmp_path, large_dev, combine):
    def make_model(dev, rank):
        return generate_fake_log_probs(dev, np.random.default_rng(rank), 5 if rank % 2 else -2)

    run = create_fake_run(tmp_path, {"budget.trials": 8, "data.dev": large_dev}, 8, make_model)
    for method in ("ranked", "greedy"):
        result = ensemble(run, method=method, size=4, combine=combine)
        assert result.scores["gain"]["low"] > 5 and "no significant" not in result.verdict
        assert set(result.members) == {str(trial.number) for trial, _ in run.rank_trials()[1::2]}


@pytest.mark.parametrize(("method", "seed"), [("ranked", 0), ("ranked", 1), ("greedy", 2)])
def test_ensemble_size_chart_marks_the_maximum_of_its_curve(tmp_path, method, seed):
    def make_model(dev, rank):  # Such similar models make the curve almost flat.
        base_log_probs = generate_fake_log_probs(dev, np.random.default_rng(seed))
        return add_noise(base_log_probs, np.random.default_rng([seed, rank]), 0.5)

    result = ensemble(create_fake_run(tmp_path, {"budget.trials": 8}, 8, make_model), method=method)
    datasets = plot_ensemble_size(result).spec["datasets"]
    tuned_rows = [row for row in datasets["rows"] if row["threshold"] != "untuned"]
    best_row = max(tuned_rows, key=lambda row: row["f1"])
    assert len(tuned_rows) >= 8 and datasets["selected"] == [{"size": best_row["size"]}]
    assert best_row["f1"] == pytest.approx(result.scores["final"]["f1"], abs=0.005)


def test_score_rows_name_best_tuned_and_best_untuned_model_separately(tmp_path, large_dev):
    def make_model(dev, rank):
        log_probs = generate_fake_log_probs(dev, np.random.default_rng(0), 5 + rank)
        log_probs.values[:, log_probs.bounds[:-1]] += 2.5 * rank  # A null bias on the better model.
        return log_probs.normalize()

    run = create_fake_run(tmp_path, {"budget.trials": 2, "data.dev": large_dev}, 2, make_model)
    unbiased, null_biased = (str(trial.number) for trial, _ in run.rank_trials())
    untuned_scores = {
        name: ensemble(run, members=[name]).scores["untuned"] for name in (unbiased, null_biased)
    }
    assert untuned_scores[unbiased]["f1"] > untuned_scores[null_biased]["f1"]
    untuned, tuned, *_ = ensemble(run).build_score_rows()
    assert (
        untuned == {"score": f"Best single model ({unbiased}), untuned"} | untuned_scores[unbiased]
    )
    assert f"({null_biased})" in tuned["score"]


def test_ensemble_scores_test_split_only_on_request_and_records_it(grid_run, tmp_path):
    run = shutil.copytree(grid_run.directory.local, tmp_path / "run")
    assert "test" not in ensemble(run, tmp_path / "model").scores
    assert not Run(run).count_test_evaluations()
    result = ensemble(run, tmp_path / "model", test=True)
    scores = evaluate("synthetic/test", predict(tmp_path / "model", "synthetic/test"))
    assert result.scores["test"]["f1"] == pytest.approx(scores["f1"])
    assert Run(run).count_test_evaluations() == 1


def test_export_without_force_overwrites_nothing(grid_run, tmp_path):
    ensemble(grid_run, tmp_path / "model", members="0,1")
    original_manifest = (tmp_path / "model/model.json").read_text()
    for out, message in (
        (tmp_path / "model", "--force"),
        (tmp_path, "not a model"),
        (grid_run, "is a run"),
    ):
        with pytest.raises(UserError, match=message):
            ensemble(grid_run, out, members="2")
    assert (tmp_path / "model/model.json").read_text() == original_manifest
    ensemble(grid_run, tmp_path / "model", members="2", force=True)
    (member,) = json.loads((tmp_path / "model/model.json").read_text())["members"]
    assert list(tmp_path.glob("model/weights/*")) == [tmp_path / "model" / member["weights_file"]]


def test_export_with_corrupt_weights_raises_and_writes_nothing(tmp_path):
    run_local_search(tmp_path / "run", "fast", SHORT_BUDGET | {"seeds": 1})
    next(tmp_path.glob("run/trials/*/weights-*")).write_bytes(b"truncated")
    with pytest.raises(UserError, match="corrupt"):
        ensemble(tmp_path / "run", tmp_path / "model")
    assert not (tmp_path / "model").exists()
