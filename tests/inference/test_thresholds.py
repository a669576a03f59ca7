"""A model that never answers must not rank first, and a tuned threshold must allow answers."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from analysis import ensemble, leaderboard, report
from benchmarks.fake_runs import create_fake_run, generate_fake_log_probs
from bidaf import evaluate, predict
from bidaf.data.dummy import generate_dummy_questions
from bidaf.data.synthetic import generate_synthetic_split
from bidaf.inference.decoding import ALWAYS_ANSWER
from bidaf.inference.thresholds import MIN_ANSWER_RATIO, ThresholdScorer, tune_threshold
from bidaf.runs.retention import list_retained_evaluations
from bidaf.runs.schema import Evaluation, Trial
from bidaf.search import train
from tests.helpers import make_split, run_command, write_questions


def make_evaluation(step, nll, f1, answerable_f1, **fields):
    """Return an evaluation on a dev split of which half is unanswerable."""
    parts = {"answerable_f1": answerable_f1, "unanswerable_em": 2 * f1 - answerable_f1}
    scores = {"nll": nll, "train_nll": nll, "f1": f1, "em": f1, "avna": f1} | parts
    return Evaluation(step=step, examples=step, epochs=step, rung=0, **scores, **fields)


def make_trial(*curve):
    return Trial(number=0, state="completed", params={}, settings={}, assets={}, curve=curve)


def make_tuned_fields(f1, beats_no_answer):
    return {"tuned_f1": f1, "tuned_em": f1, "threshold": 0, "beats_no_answer": beats_no_answer}


def write_unlearnable_dev(directory):
    """Write random text, with two thirds of the questions unanswerable."""
    questions = [
        q._replace(answers=()) if i % 3 else q for i, q in enumerate(generate_dummy_questions(1400))
    ]
    return write_questions(directory / "dev.jsonl", questions)


def test_tune_threshold_separates_gains_from_losses():
    null_score_diff, answerable = np.linspace(-5, 5, 1001), np.arange(1001) < 300
    for shift in -12, 0, 12:
        threshold = tune_threshold(
            null_score_diff + shift, np.where(answerable, 1.0, -1.0), answerable
        )
        assert threshold == pytest.approx(shift - 2, abs=0.06)
    assert tune_threshold(null_score_diff - 6, np.ones(1001), answerable) == 0
    assert tune_threshold(null_score_diff, np.zeros(1001), np.ones(1001, bool)) == ALWAYS_ANSWER


@given(st.integers(0, 99), st.integers(2, 300), st.floats(-100, 100), st.floats(0, 10))
def test_tune_threshold_useless_model_still_answers(seed, question_count, mean, deviation):
    rng, answerable = np.random.default_rng(seed), np.arange(question_count) % 2 == 0
    null_score_diff = rng.normal(mean, deviation, question_count)
    threshold = tune_threshold(null_score_diff, np.where(answerable, 0.0, -1.0), answerable)
    assert (null_score_diff <= threshold).sum() >= MIN_ANSWER_RATIO * answerable.sum()


@pytest.mark.parametrize(("skill", "expected"), [(5, True), (-2, False)])
def test_beats_no_answer_requires_significant_gain(skill, expected):
    dev = make_split(*generate_dummy_questions(2240))
    scorer = ThresholdScorer(
        generate_fake_log_probs(dev, np.random.default_rng(0), skill).decode_best_spans(15), dev
    )
    assert scorer.beats_no_answer(scorer.score_out_of_fold().f1) == expected


@pytest.mark.parametrize("metric", ["f1", "em"])
@pytest.mark.parametrize(
    "never_answers_fields", [make_tuned_fields(46, False), {}], ids=["new", "release 0.7.0"]
)
def test_best_checkpoint_is_not_the_one_that_never_answers(metric, never_answers_fields):
    never_answers = make_evaluation(1, 6.97, 50, 0, **never_answers_fields)
    weak = make_evaluation(2, 4.18, 45, 30, **make_tuned_fields(49, False))
    strong = make_evaluation(3, 4.5, 47, 40, **make_tuned_fields(56, True))
    assert list_retained_evaluations(make_trial(never_answers, weak), metric) == [weak]
    assert list_retained_evaluations(make_trial(never_answers, weak, strong), metric) == [strong]
    low, middle, high = (e.get_signed_metric(metric) for e in (never_answers, weak, strong))
    assert low < middle < high  # Schedulers and samplers rank by these.


def test_best_checkpoint_of_release_0_7_record_is_the_stored_one():
    never_answers, weak = make_evaluation(1, 6.97, 50, 0), make_evaluation(2, 4.18, 45, 30)
    assert make_trial(never_answers, weak).get_best_evaluation("f1") is never_answers
    assert not never_answers.is_above_baseline and make_evaluation(3, 3, 60, 55).is_above_baseline


@pytest.mark.parametrize("method", ["ranked", "greedy"])
def test_ensemble_prefers_a_weak_model_to_one_that_never_answers(tmp_path, method):
    def make_model(dev, rank):
        log_probs = generate_fake_log_probs(dev, np.random.default_rng(rank), 1 if rank else -9)
        log_probs.values[:, log_probs.bounds[:-1]] += 0 if rank else 20
        return log_probs.normalize()

    data = write_unlearnable_dev(tmp_path)
    run = create_fake_run(
        tmp_path / "run", {"budget.trials": 2, "data.dev": str(data)}, 2, make_model
    )
    result = ensemble(run, method=method, size=1)
    assert list(result.members) == [str(run.rank_trials()[1][0].number)]
    assert (result.predictions.spans.null_score_diff <= result.threshold).any()
    assert "does not beat" in result.describe_baseline()


def test_outputs_report_when_no_model_beats_no_answer_baseline(tmp_path):
    data = write_unlearnable_dev(tmp_path)
    overrides = {"budget.epochs": 0.2, "data.dev": str(data)}
    run = train("fast", overrides, out=tmp_path / "run", demo=True)
    baseline = evaluate(data, dict.fromkeys(run.load_split("dev").question_ids, ""))["f1"]
    report(run, tmp_path / "report.html")
    for text in (
        run_command("bidaf.search", "status", run.directory).stdout,
        run_command("analysis", "leaderboard", run.directory).stdout,
        (tmp_path / "report.html").read_text(),
    ):
        assert f"Always predicting no answer scores {baseline:.2f} F1. No model beats that" in text
    (row,) = leaderboard(run)
    assert (row["no_answer_f1"], row["beats_no_answer"]) == (baseline, False)
    assert any(prediction.text for prediction in predict(run, data).values())


def test_model_of_all_answerable_long_documents_always_answers(tmp_path):
    padding = " Nothing else happened then." * 40
    questions = [q for q in generate_synthetic_split("synthetic/dev")[:60] if q.answers]
    documents = [q._replace(context=q.context + padding) for q in questions]
    data = str(write_questions(tmp_path / "data.jsonl", documents))
    overrides = {"data.train": data, "data.dev": data, "model.window": 32, "budget.epochs": 3}
    run = train("fast", overrides, out=tmp_path / "run", demo=True)
    ensemble(run, tmp_path / "model")
    for model in run, tmp_path / "model":
        scores = evaluate(data, predict(model, data))
        assert scores["AvNA"] == 100 and scores["f1"] == pytest.approx(run.rank_trials()[0][1].f1)
    assert "It always answers." in (tmp_path / "model/README.md").read_text()
