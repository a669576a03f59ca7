import unicodedata

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from bidaf import evaluate
from bidaf.data.alignment import locate_answers
from bidaf.data.types import Answer
from tests.helpers import make_question, make_split, write_questions

PIECES = st.lists(st.sampled_from(["é", "e\u0301", "한", "😀", "ﬁ", "я", "\r\n", "\n", " ", "x"]))
NORMAL_FORMS = st.sampled_from([None, "NFC", "NFD", "NFKC", "NFKD"])
UNIT_BYTES = {"utf-8": 1, "utf-16-le": 2, "utf-32-le": 4}


@settings(max_examples=150)
@given(
    PIECES,
    PIECES,
    NORMAL_FORMS,
    st.sampled_from([None, "\n", "\r\n"]),
    st.sampled_from(list(UNIT_BYTES)),
)
def test_locate_answers_any_convention_finds_labelled_occurrence(
    filler, inner, normal_form, line_break, encoding
):
    def convert(text):
        if line_break:
            text = text.replace("\r\n", "\n").replace("\n", line_break)
        return unicodedata.normalize(normal_form, text) if normal_form else text

    text = f"A{''.join(inner)}n"
    prefix = f"{text} {''.join(filler) * 20} "
    start = len(convert(prefix).encode(encoding)) // UNIT_BYTES[encoding]
    labels = [(Answer(convert(text), start), f"{prefix}{text}.")]
    assert locate_answers(labels) == [(len(prefix), len(prefix + text))]


def test_locate_answers_offset_without_carriage_returns_beats_nearer_occurrence():
    context = "a\r\n" * 6 + "7 or 7"
    start = context.replace("\r", "").rindex("7")
    assert locate_answers([(Answer("7", start), context)]) == [(len(context) - 1, len(context))]


def test_locate_answers_conflicting_conventions_are_decided_by_other_answers():
    # The offset 8 is the first "7" in UTF-8, and the second one in UTF-16.
    disputed = Answer("7", 8), "😀яя7яяя7"
    assert locate_answers([disputed]) == [None]
    assert locate_answers([disputed, (Answer("b", 5), "😀 b")])[0] == (3, 4)
    assert locate_answers([disputed, (Answer("b", 3), "😀 b")])[0] == (7, 8)


@pytest.mark.parametrize(
    ("text", "context", "expected"),
    [
        ("Zoe\u0308", "By Zoë.", (3, 6)),
        ("Zoë", "By Zoe\u0308.", (3, 7)),
        ("a\nb", "So a\r\nb.", (3, 7)),
        ("Ann Lee", "By Ann\u00a0Lee.", (3, 10)),
        (" Ann ", "By Ann.", (3, 6)),
        ("Zoe\u0308", "Zoë or Zoë", None),
        ("Zoe", "By Zoë.", None),
    ],
)
def test_locate_answers_no_offset_finds_only_occurrence(text, context, expected):
    assert locate_answers([(Answer(text, None), context)]) == [expected]


def test_tokenize_answer_in_other_normal_form_is_counted_and_scored(tmp_path):
    question = make_question("By Zoë Lee, in May.", "Zoe\u0308 Lee", 3)
    split = make_split(question)
    assert split.get_span_text(0, *split.spans[0]) == "Zoë Lee"
    assert (split.asset.meta["moved"], split.contexts) == (["q"], [question.context])
    assert split.answers == [["Zoe\u0308 Lee", "Zoë Lee"]]
    data = write_questions(tmp_path / "data.jsonl", [question])
    assert evaluate(data, {"q": "Zoë Lee"})["exact"] == 100
