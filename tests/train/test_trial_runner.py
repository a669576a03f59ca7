import shutil

import numpy as np
import pytest
import torch
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

from analysis import ensemble
from bidaf import Predictor, UserError, evaluate, predict
from bidaf.data.synthetic import generate_synthetic_split
from bidaf.errors import NoEvaluatedTrialError
from bidaf.inference.decoding import SpanLogProbs
from bidaf.search import train
from tests.helpers import SHORT_BUDGET, make_question, write_questions


def test_evaluations_are_recorded_and_logged_to_tensorboard(grid_run):
    trial = grid_run.trials[0]
    assert len(trial.curve) > 1 and trial.curve[0].epochs < 1
    assert all(
        None not in evaluation.model_dump(exclude={"rung"}).values() for evaluation in trial.curve
    )
    events = EventAccumulator(str(grid_run.directory.local / trial.directory)).Reload()
    logged_points = [(event.step, event.value) for event in events.Scalars("dev/nll")]
    assert logged_points == [
        (evaluation.examples, pytest.approx(evaluation.nll)) for evaluation in trial.curve
    ]
    losses, rates, norms = (events.Scalars(f"train/{n}") for n in ("loss", "lr", "gradient_norm"))
    assert len(losses) == len(rates) == len(norms) >= trial.curve[-1].step // 10
    assert losses[0].value > losses[-1].value > 0 and all(event.value > 0 for event in norms)
    rate_by_examples = {event.step: event.value for event in rates}
    assert all(rate_by_examples[e.examples] == pytest.approx(e.lr) for e in trial.curve)


def test_train_nll_on_dev_data_equals_dev_nll(tmp_path):
    run = train("fast", SHORT_BUDGET | {"data.train": "synthetic/dev"}, out=tmp_path, demo=True)
    assert run.trials[0].curve[0].train_nll == pytest.approx(run.trials[0].curve[0].nll, abs=1e-5)


def test_train_with_resources_cpus_sets_and_restores_thread_count(tmp_path):
    run = train("fast", {"budget.epochs": 0.02, "resources.cpus": 3}, out=tmp_path, demo=True)
    assert run.trials[0].device.endswith("3 thread(s)") and torch.get_num_threads() == 1


def test_trial_on_divergence_reports_non_finite_loss(tmp_path):
    with pytest.raises(NoEvaluatedTrialError, match="not finite"):
        train("fast", {"train.lr": 1e30}, out=tmp_path, demo=True)


def test_cyclic_trial_snapshots_can_be_ensemble_members(tmp_path):
    overrides = {"train.schedule": {"kind": "cyclic", "cycles": 3}, "budget.epochs": 1}
    run = train("fast", overrides, out=tmp_path / "run", demo=True)
    assert [evaluation.step for evaluation in run.trials[0].curve if evaluation.snapshot] == [
        25,
        50,
        75,
    ]
    result = ensemble(run, tmp_path / "model", method="top", size=3)
    assert len(result.members) == 3
    scores = evaluate("synthetic/dev", predict(tmp_path / "model", "synthetic/dev"))
    assert scores["f1"] == pytest.approx(result.scores["final"]["f1"], abs=0.05)


def test_trial_with_long_contexts_scores_the_same_as_prediction(tmp_path):
    prefix = "Nothing else happened then. " * 12
    questions = [
        question._replace(
            context=prefix + question.context,
            answers=tuple(
                answer._replace(start=answer.start + len(prefix)) for answer in question.answers
            ),
        )
        for question in generate_synthetic_split("synthetic/dev")
    ]
    data_path = write_questions(tmp_path / "long.jsonl", questions)
    overrides = {
        "data.train": str(data_path),
        "data.dev": str(data_path),
        "model.window": 48,
        "budget.epochs": 3,
    }
    best = train("fast", overrides, out=tmp_path / "run", demo=True).rank_trials()[0][1]
    assert best.examples > 2 * 3 * len(questions) * best.epochs / 3
    predictions = predict(tmp_path / "run", data_path)
    ensemble_scores = ensemble(tmp_path / "run").scores
    assert ensemble_scores["untuned"]["f1"] == pytest.approx(best.f1)
    assert evaluate(data_path, predictions)["f1"] == pytest.approx(ensemble_scores["final"]["f1"])


def read_vocabulary(run):
    return run.assets.get(run.trials[0].assets["vocabulary"]).get_column("words").to_pylist()


def test_fine_tuning_starts_from_pretrained_weights_and_extends_the_vocabulary(tmp_path):
    pretraining_overrides = {
        "model.words.trainable_copy": True,
        "model.subwords.encoder": "cnn",
        "budget.epochs": 3,
    }
    pretrained = train("fast", pretraining_overrides, out=tmp_path / "pretrained", demo=True)
    ensemble(pretrained, tmp_path / "model")
    context = "Ωmega Dason built the mill in 1702. Kibo Rez retired to Tavuford."
    questions = [*generate_synthetic_split("synthetic/test")[:100], make_question(context, "Ωmega")]
    train_path = write_questions(tmp_path / "new.jsonl", questions)
    overrides = {"data.train": str(train_path), "budget.epochs": 2}
    fine_tuning_overrides = overrides | {"train.init_from": str(tmp_path / "model")}
    fine_tuned = train("fast", fine_tuning_overrides, out=tmp_path / "fine-tuned", demo=True)
    control = train("fast", overrides, out=tmp_path / "control", demo=True)
    trial, best = fine_tuned.rank_trials()[0]
    assert best.f1 > control.rank_trials()[0][1].f1 + 25
    base_words, extended_words = read_vocabulary(pretrained), read_vocabulary(fine_tuned)
    assert extended_words[: len(base_words)] == base_words
    assert "Ωmega" in extended_words[len(base_words) :]

    # The exported model must reproduce the trial's predictions after its sources are deleted.
    ensemble(fine_tuned, tmp_path / "exported")
    expected = SpanLogProbs.from_asset(fine_tuned.load_asset(trial.get_log_probs_path(best.step)))
    expected_values = expected.values.copy()
    for name in ("model", "pretrained", "fine-tuned"):
        shutil.rmtree(tmp_path / name)
    predictor = Predictor(tmp_path / "exported")
    log_probs = predictor.predict_log_probs(control.load_split("dev"))
    np.testing.assert_allclose(log_probs.values, expected_values, atol=1e-3)
    assert predictor.ask("Who built the mill?", context).text == "Ωmega Dason"

    with pytest.raises(UserError, match="decides this"):
        train("fast", {"train.init_from": str(tmp_path / "exported"), "model.hidden": 8}, demo=True)


def test_train_with_holdout_splits_one_file(tmp_path):
    data_path = write_questions(tmp_path / "all.jsonl", generate_synthetic_split("synthetic/dev"))
    overrides = SHORT_BUDGET | {"data": {"train": str(data_path), "dev": {"holdout": 0.25}}}
    run = train("fast", overrides, out=tmp_path / "run", demo=True)
    assert (len(run.load_split("train")), len(run.load_split("dev"))) == (360, 120)
