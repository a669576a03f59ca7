"""The inputs and options of `Predictor`, and the files that they give."""

import json

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from bidaf import Predictor, Question, UserError, evaluate, predict
from bidaf.data.synthetic import generate_synthetic_split
from bidaf.inference.metrics import compute_em_and_f1
from tests.helpers import run_command

DEV = "synthetic/dev"
CONTEXT = "Bado Kimson retired to Rafoburg. Some 431 workers came from Dekaford."
QUESTIONS = ["How many workers came?", "Where did Bado Kimson retire?"]
ROWS = [{"question": question, "context": CONTEXT} for question in QUESTIONS]


@pytest.fixture(scope="module")
def predictor(asha_run):
    return Predictor(asha_run)


def test_predictor_with_each_pipeline_call_form_gives_the_same_answers(predictor):
    expected = [predictor.ask(question, CONTEXT).text for question in QUESTIONS]
    assert expected == ["431", "Rafoburg"]
    for answer in predictor(ROWS[0]), predictor(**ROWS[0]), predictor(QUESTIONS[0], CONTEXT):
        assert answer.text == expected[0]
    for answers in (
        predictor(ROWS),
        predictor(row | {"id": 7} for row in ROWS),
        predictor(question=QUESTIONS, context=CONTEXT),
        predictor({"question": QUESTIONS, "context": [CONTEXT] * 2}),
        predictor.predict(ROWS),
        predictor.predict([Question("", question, CONTEXT) for question in QUESTIONS]),
    ):
        assert [answer.text for answer in answers] == expected
    assert predictor([]) == [] and len(predictor(ROWS[:1])) == 1


@pytest.mark.parametrize(
    ("args", "options", "message"),
    [
        ((), {}, "got NoneType and NoneType"),
        (("dev.json",), {}, "bidaf.predict for a file"),
        (([ROWS[0], {"question": "Who?"}],), {}, "Input 1 has no key 'context'"),
        (([("Who?", CONTEXT)],), {}, "Input 0 .* got tuple"),
        ((ROWS, CONTEXT), {}, "its own context"),
        ((QUESTIONS, [CONTEXT]), {}, "2 questions but 1 contexts"),
        (([ROWS[0] | {"question": "Who? " * 501}],), {}, "over 500 words"),
        ((ROWS,), {"top_k": 0}, "top_k must"),
        ((ROWS,), {"top_k": 2.0}, "top_k must"),
        ((ROWS,), {"threshold": -0.8}, "from 0 to 1"),
        ((ROWS,), {"threshold": float("nan")}, "from 0 to 1"),
        ((ROWS,), {"threshold": 0.5, "always_answer": True}, "cannot be combined"),
        ((ROWS,), {"handle_impossible_answer": True}, "Valid: top_k"),
    ],
)
def test_predictor_with_invalid_call_names_the_cause(predictor, args, options, message):
    with pytest.raises(UserError, match=message):
        predictor(*args, **options)
    with pytest.raises(UserError, match=message):
        list(predictor.predict(*args, **options))


VALUES = st.recursive(
    st.none() | st.floats() | st.binary(max_size=2) | st.just("Who?"),
    lambda inner: (
        st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(list(ROWS[0])), inner)
    ),
    max_leaves=4,
)


@given(
    VALUES,
    VALUES,
    st.dictionaries(st.sampled_from(["top_k", "threshold", "always_answer"]), VALUES, max_size=1),
)
def test_predictor_with_any_arguments_answers_or_raises_user_error(
    predictor, question, context, options
):
    for call in predictor, predictor.ask:
        try:
            assert call(question, context, **options) is not None
        except UserError as error:
            assert str(error).endswith(".")


@pytest.mark.parametrize(("model", "device"), [(None, None), (["model"], None), ("run", 7)])
def test_predictor_with_invalid_model_or_device_raises(asha_run, model, device):
    with pytest.raises(UserError, match=r"model must be|no device"):
        Predictor(asha_run if model == "run" else model, device)


@pytest.mark.parametrize(
    "options", [{}, {"threshold": 0}, {"threshold": 0.5}, {"always_answer": True}]
)
def test_top_k_starts_with_the_prediction_and_ranks_the_spans(predictor, options):
    questions = generate_synthetic_split(DEV)[:40]
    span_lists = predictor(questions, top_k=4, always_answer=True)
    results = zip(
        predictor(questions, **options),
        predictor(questions, top_k=4, **options),
        span_lists,
        strict=True,
    )
    for answer, ranked, spans in results:
        assert ranked[0] == answer and len(ranked) == len({(s.start, s.end) for s in spans}) == 4
        assert [entry for entry in ranked if entry.text] in (spans, spans[:3])
        assert np.all(np.diff([span.probability for span in spans]) <= 0)
        assert (answer.best_span or answer).text == spans[0].text != ""
        if "threshold" in options:
            assert (answer.no_answer_probability > options["threshold"]) == (not answer.text)


def test_ask_with_blank_context_gives_only_no_answer(predictor):
    (answer,) = predictor.ask("Who?", " ", top_k=3, always_answer=True)
    assert (answer.text, answer.best_span, answer.no_answer_probability) == ("", None, 1)


def search_best_threshold(texts, probabilities):
    """Return (best_f1, best_f1_thresh) as the official script defines them."""
    golds = {q.id: [answer.text for answer in q.answers] for q in generate_synthetic_split(DEV)}
    answered = np.array(
        [compute_em_and_f1(texts[id_], gold, "en")[1] for id_, gold in golds.items()]
    )
    unanswered = np.array([not gold for gold in golds.values()])
    values = np.array([probabilities[id_] for id_ in golds])
    return max((100 * np.where(values > t, unanswered, answered).mean(), t) for t in values)


def test_no_answer_file_gives_the_tuned_score_and_a_usable_threshold(asha_run, tmp_path):
    paths = tmp_path / "predictions.json", tmp_path / "no_answer.json"
    args = "--out", paths[0], "--no-answer-out", paths[1], "--always-answer"
    run_command("bidaf", "predict", asha_run.directory, DEV, *args)
    texts, probabilities = (json.loads(path.read_text()) for path in paths)
    assert all(texts.values())
    best_f1, threshold = search_best_threshold(texts, probabilities)
    assert evaluate(DEV, predict(asha_run, DEV, threshold=threshold))["f1"] == pytest.approx(
        best_f1
    )
    assert -1e-9 <= best_f1 - evaluate(DEV, predict(asha_run, DEV))["f1"] < 1


def test_predict_with_top_k_writes_lists_that_evaluate_scores(asha_run, tmp_path):
    ranked = predict(
        asha_run, DEV, tmp_path / "out.json", top_k=2, no_answer_out=tmp_path / "p.json"
    )
    stored = json.loads((tmp_path / "out.json").read_text())
    assert {len(answers) for answers in stored.values()} == {2}
    expected = evaluate(DEV, {id_: answers[0].text for id_, answers in ranked.items()})
    assert evaluate(DEV, tmp_path / "out.json") == evaluate(DEV, stored) == expected
    assert evaluate(DEV, ranked) == expected
    with pytest.raises(UserError, match="CSV has one answer"):
        predict(asha_run, DEV, tmp_path / "out.csv", top_k=2)


def test_ask_command_with_top_k_prints_list_with_best_span(asha_run):
    args = "--context", CONTEXT, "--question", QUESTIONS[0], "--top-k", "2", "--threshold", "0"
    no_answer, answer = json.loads(run_command("bidaf", "ask", asha_run.directory, *args).stdout)
    assert (no_answer["text"], no_answer["best_span"]["text"], answer["text"]) == ("", "431", "431")
