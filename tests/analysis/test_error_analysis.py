import pytest

from analysis.error_analysis import classify_prediction, extract_question_types


@pytest.mark.parametrize(
    ("prediction", "answers", "expected"),
    [
        ("the Mill", ["mill"], "exact match"),
        ("old mill", ["mill"], "overlapping span"),
        ("tower", ["mill"], "wrong span"),
        ("", ["mill"], "no answer to an answerable question"),
        ("mill", [], "answer to an unanswerable question"),
        ("", [], "correct no-answer"),
    ],
)
def test_classify_prediction_returns_expected_category(prediction, answers, expected):
    assert classify_prediction(prediction, answers, "en") == expected


def test_extract_question_types_returns_wh_word_or_first_word():
    assert extract_question_types(["To whom?", "In what year?", "Somehow?"], "en") == [
        "who",
        "what",
        "other",
    ]
    assert extract_question_types(["¿Quién?", ""], "es") == ["quién", "other"]
