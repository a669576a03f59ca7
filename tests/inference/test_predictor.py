import json
import shutil
from unittest import mock

import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from scipy.special import expit

from bidaf import Predictor, UserError, evaluate, predict
from bidaf.data.synthetic import generate_synthetic_split
from bidaf.inference import predictor as predictor_module
from bidaf.inference.decoding import SpanPredictions
from bidaf.inference.prediction_files import format_predictions_csv
from tests.helpers import run_command

DEV = "synthetic/dev"


@pytest.fixture(scope="module")
def predictor(asha_run):
    return Predictor(asha_run)


@pytest.mark.parametrize("name", ["out.json", "out.csv"])
def test_predict_with_run_uses_its_tuned_threshold(asha_run, tmp_path, name):
    predictions = predict(asha_run, DEV, tmp_path / name, no_answer_out=tmp_path / "no_answer.json")
    (trial, best), dev = asha_run.rank_trials()[0], asha_run.load_split("dev")
    spans = SpanPredictions.from_asset(asha_run.load_asset(trial.get_answers_path(best.step)))
    assert spans.compute_scores(dev).aggregate_metrics()["f1"] == pytest.approx(best.f1)
    expected = spans.compute_scores(dev, best.threshold).aggregate_metrics()["f1"]
    assert evaluate(DEV, tmp_path / name)["f1"] == pytest.approx(expected) and expected >= best.f1
    probabilities = json.loads((tmp_path / "no_answer.json").read_text())
    is_above_threshold = {id_: p > expit(best.threshold) for id_, p in probabilities.items()}
    assert is_above_threshold == {id_: not answer.text for id_, answer in predictions.items()}


@given(st.text(), st.text())
def test_ask_with_any_text_returns_valid_offsets_and_probabilities(predictor, question, noise):
    context = noise and f"{noise} Bado Kimson retired to Rafoburg.{noise}"
    answer = predictor.ask(question, context)
    assert answer.text == context[answer.start : answer.end] == answer.text.strip()
    assert 0 <= answer.start < answer.end <= len(context) or answer.start == answer.end == 0
    assert 0 <= answer.probability <= 1.0001 and 0 <= answer.no_answer_probability <= 1


@given(st.text(), st.text())
@example("e\u0301 \U0001f600\r\n\u00a0 \u0130", "\t\u3000")
def test_ask_with_any_surrounding_text_returns_offsets_of_predicted_span(predictor, prefix, suffix):
    def predict_name_span(split):
        words = [split.words[token] for token in split.tokens]
        start = words.index("Bado") + 1  # Position 0 is the null token.
        log_probs = np.log([[0.5], [1e-30]])
        return SpanPredictions(np.array([start]), np.array([start + 1]), *log_probs)

    with mock.patch.object(predictor, "predict_spans", predict_name_span):
        answer = predictor.ask("Who?", f"{prefix} Bado  Kimson retired.{suffix}")
    assert answer.text == "Bado  Kimson"
    assert (answer.start, answer.end) == (len(prefix) + 1, len(prefix) + 13)
    assert (answer.probability, answer.no_answer_probability) == pytest.approx((0.5, 0))


def test_ask_with_long_context_finds_answer_at_its_end(predictor):
    context = "Bado Kimson retired to Rafoburg. " * 2000 + "Some 431 workers came from Dekaford."
    answer = predictor.ask("How many workers came?", context)
    assert (answer.text, answer.start) == ("431", context.index("431"))


def test_predict_in_small_chunks_gives_same_spans(predictor, monkeypatch):
    questions = generate_synthetic_split(DEV)[:60]
    expected = [(p.start, p.end) for p in predictor.predict(questions)]
    monkeypatch.setattr(predictor_module, "_CHUNK_CHARACTER_COUNT", 700)
    assert [(p.start, p.end) for p in predictor.predict(questions)] == expected


def test_ask_command_prints_json(asha_run):
    context = "Bado Kimson retired to Rafoburg. Some 431 workers came from Dekaford."
    args = "--context", context, "--question", "How many workers came?"
    process = run_command("bidaf", "ask", asha_run.directory, *args)
    assert process.stderr == "This model was trained on synthetic data.\n"
    answer = json.loads(process.stdout)
    assert context[answer["start"] : answer["end"]] == answer["text"] == "431"


def test_csv_output_escapes_formula():
    assert format_predictions_csv({"a": "=1+1"}).splitlines()[1] == "a,'=1+1"


def test_predict_with_input_as_output_raises(asha_run, tmp_path):
    (tmp_path / "data.json").write_text("[]")
    with pytest.raises(UserError, match="would destroy"):
        predict(asha_run, tmp_path / "data.json", tmp_path / "." / "data.json")


def test_predictor_with_corrupt_weights_or_invalid_manifest_raises(asha_run, tmp_path):
    copy = shutil.copytree(asha_run.directory.local, tmp_path / "copy")
    model = json.loads((copy / "model.json").read_text())
    weights = copy / model["members"][0]["weights_file"]
    weights.write_bytes(weights.read_bytes()[:-4] + b"\1\2\3\4")
    with pytest.raises(UserError, match="corrupt"):
        Predictor(copy)
    model["members"][0]["weights_file"] = "../outside"
    (copy / "model.json").write_text(json.dumps(model))
    with pytest.raises(UserError, match="outside it"):
        Predictor(copy)
    (copy / "model.json").write_text(json.dumps(model | {"format": 99}))
    with pytest.raises(UserError, match="upgrade bidaf"):
        Predictor(copy)
